//! `bench --profile`: the time of each node, and a trace in the Chrome format, which Perfetto opens.

use std::{
    collections::HashMap,
    io::{Read, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use ndgraph::{CompileOptions, Device, Graph, NDArray, Result};
use ndgraph_graph::profile::{Profile, Span};
use ndgraph_runtime::files::{destination, open_regular, write_atomically};
use serde_json::{Value, json};

/// Each node's time is the median of this many runs.
const RUNS: usize = 7;

/// How each of our traces starts.
const TRACE_START: &[u8] = br#"{"producer":"ndgraph","#;

/// `trace.json`, with a number if need be. Nobody named it, so it replaces nothing but an earlier trace.
pub fn default_trace_file() -> PathBuf {
    let is_trace = |path: &Path| {
        let mut start = [0; TRACE_START.len()];
        open_regular(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok()) && start == TRACE_START
    };
    let (mut path, mut number) = (PathBuf::from("trace.json"), 1);
    while path.symlink_metadata().is_ok() && !(is_trace(&path) && destination(&path).is_ok()) {
        number += 1;
        path = format!("trace.{number}.json").into();
    }
    path
}

/// Writes the last run's trace to `path`, and returns each node's time, the longest first.
pub fn measure(
    graph: &Graph,
    device: Device,
    options: CompileOptions,
    feeds: &[(&str, &NDArray)],
    path: &Path,
) -> Result<Vec<Value>> {
    let profile = Arc::<Profile>::default();
    let compiled = graph.compile_with(device, &options.profile(&profile))?;
    let run = || compiled.run(feeds).and_then(|_| profile.take());
    (0..super::WARM_UP_RUNS).try_for_each(|_| run().map(drop))?;
    let runs = (0..RUNS).map(|_| run()).collect::<Result<Vec<_>>>()?;
    let trace =
        json!({"producer": "ndgraph", "traceEvents": runs[RUNS - 1].iter().map(event).collect::<Vec<_>>()});
    write_atomically(path, |file| Ok(file.write_all(trace.to_string().as_bytes())?))?;

    let mut totals = HashMap::<&str, [Duration; RUNS]>::new();
    for (run, spans) in runs.iter().enumerate() {
        spans.iter().for_each(|span| totals.entry(&span.node).or_default()[run] += span.duration);
    }
    let mut medians: Vec<_> =
        totals.into_iter().map(|(node, mut times)| (*times.select_nth_unstable(RUNS / 2).1, node)).collect();
    medians.sort_unstable_by(|a, b| b.cmp(a));
    Ok(medians
        .into_iter()
        .map(|(time, node)| json!({"node": node, "ms": time.as_secs_f64() * 1e3}))
        .collect())
}

fn event(span: &Span) -> Value {
    let [start, duration] = [span.start, span.duration].map(|time| time.as_secs_f64() * 1e6);
    json!({"name": span.node, "cat": span.work, "ph": "X", "ts": start, "dur": duration, "pid": 1, "tid": span.lane + 1})
}

/// The rows of a table of `nodes`, as `measure` gives them.
pub fn rows(nodes: &[Value]) -> Vec<Vec<String>> {
    let ms = |node: &Value| node["ms"].as_f64().unwrap_or(0.0);
    let total = nodes.iter().map(ms).sum::<f64>().max(f64::MIN_POSITIVE);
    let row = |node: &Value| {
        let label = node["node"].as_str().unwrap_or_default().into();
        vec![format!("{:9.4} ms", ms(node)), format!("{:5.1}%", 100.0 * ms(node) / total), label]
    };
    nodes.iter().map(row).collect()
}
