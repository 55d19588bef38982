//! Starting and compiling programs for the tests' own target, which an emulator may be running.

use std::{env, ffi::OsStr, process::Command};

/// The full path of an emulator. Cargo's runner starts only the tests themselves, not their children.
const RUNNER: &str = "NDGRAPH_TEST_RUNNER";

/// Starts `program`, which was built for the same target as the tests.
pub fn start(program: impl AsRef<OsStr>) -> Command {
    let Some(runner) = env::var_os(RUNNER) else { return Command::new(program) };
    let mut command = Command::new(runner);
    command.arg(program);
    command
}

/// Does [`start`] from a shell that has run `limits`, such as `ulimit -f 1`.
pub fn limited(limits: &str, program: impl AsRef<OsStr>) -> Command {
    let mut shell = Command::new("sh");
    shell.arg("-ec").arg(format!("ulimit -c 0; {limits}; exec \"$0\" \"$@\""));
    shell.args(env::var_os(RUNNER)).arg(program);
    // The stacks of a thread for each core would count as data.
    shell.env("RAYON_NUM_THREADS", "2");
    shell
}

/// The one that `NDGRAPH_TEST_CC` names, or else `cc`. Rust links with that, so it is there.
pub fn c_compiler() -> Command {
    Command::new(env::var_os("NDGRAPH_TEST_CC").unwrap_or("cc".into()))
}
