//! Runs a test's cases in child processes with little memory and time, since an abort, a stack overflow or a hang
//! cannot be caught in the process that has it.

use std::{collections::BTreeMap, env, path::Path, sync::Mutex};

use crate::{programs::limited, support::for_each_seed};

/// Set for a child, to `FIRST END FOLDER`.
const ASSIGNMENT: &str = "NDGRAPH_TEST_ASSIGNMENT";
/// 1 GiB, and a minute of processor time, where all of a seed's cases need a few seconds.
const LIMITS: &str = "ulimit -d 1048576; ulimit -t 60";

/// The whole body of the test called `test`. Each seed stands for `per_seed` cases. `try_case` gets a case's number
/// and a folder, which is kept if it fails, and says in a word how the case ended. Each of `outcomes` must occur.
#[track_caller]
pub fn supervise(
    test: &str,
    per_seed: u64,
    outcomes: &[&str],
    mut try_case: impl FnMut(u64, &Path) -> &'static str,
) {
    if let Ok(assignment) = env::var(ASSIGNMENT) {
        let [first, end, folder] = assignment.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!() };
        for case in first.parse().unwrap()..end.parse().unwrap() {
            println!("\nended: {}", try_case(case, folder.as_ref()));
        }
        return;
    }
    let tally = Mutex::new(BTreeMap::<String, u64>::new());
    for_each_seed("0..1", |seed| {
        let (mut next, end, mut reports) = (seed * per_seed, (seed + 1) * per_seed, Vec::new());
        while next < end && reports.len() < 5 {
            let folder = tempfile::tempdir().unwrap();
            let mut child = limited(LIMITS, env::current_exe().unwrap());
            child.env(ASSIGNMENT, format!("{next} {end} {}", folder.path().display()));
            let output = child.args([test, "--exact", "--nocapture", "--include-ignored"]).output().unwrap();
            let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
            for outcome in stdout.lines().filter_map(|line| line.strip_prefix("ended: ")) {
                *tally.lock().unwrap().entry(outcome.into()).or_default() += 1;
                next += 1;
            }
            if next < end {
                let last_words = stderr.rsplit("trying ").next().unwrap().trim();
                let (folder, status) = (folder.keep(), output.status);
                reports.push(format!("case {next}, in {}: {status}\n{last_words:.2000}", folder.display()));
                next += 1;
            }
        }
        // At once, since a long run may be stopped before its end.
        reports.iter().for_each(|report| println!("{report}"));
        println!("after seed {seed}: {:?}", tally.lock().unwrap());
        (!reports.is_empty()).then(|| format!("{} of its cases failed", reports.len()))
    });
    let tally = tally.into_inner().unwrap();
    assert!(
        outcomes.iter().all(|outcome| tally.contains_key(*outcome)),
        "{tally:?} lacks one of {outcomes:?}"
    );
}
