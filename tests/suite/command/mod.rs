//! The `ndgraph` binary, driven as a user would.

mod bad_input;
mod call;
#[cfg(target_os = "linux")]
mod cuda_installs;
mod grad;
mod graph_files;
mod launchers;
mod limits;
#[cfg(unix)]
mod overwrites;
mod plugins;
mod reports;
mod run;
mod train;
mod writes;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Output},
};

use ndgraph::{Device, NDArray, load_arrays};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    programs::{limited, start},
    support::array,
};

/// A working folder that starts with `x.npy` and, in `graph.json`, [`graph`], and the limits of its commands.
struct Folder(TempDir, Option<String>);

/// `y` is `relu(x + b)`.
fn graph() -> Value {
    json!({
        "ndgraph": 2,
        "inputs": {"x": {"dtype": "float32", "shape": ["batch", 2]}},
        "constants": {"b": {"dtype": "float32", "shape": [2], "data": [0.5, -3]}},
        "nodes": [
            {"op": "relu", "inputs": ["sum"], "outputs": ["y"]},
            {"op": "add", "inputs": ["x", "b"], "outputs": ["sum"]}
        ],
        "outputs": ["y"]
    })
}

/// What running [`graph`] on `x.npy` prints.
const PRINTED: &str = "y: float32[2, 2]\n[[1.5 0. ]\n [3.5 1. ]]\n";

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap(), None);
        folder.write("graph.json", graph().to_string());
        array(Device::Cpu, &[1f32, 2.0, 3.0, 4.0], &[2, 2]).save(folder.path("x.npy")).unwrap();
        folder
    }

    /// Has later commands run under these settings of the shell.
    fn limit(&mut self, limits: impl Into<String>) {
        self.1 = Some(limits.into());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Replaces `graph.json` with an edited [`graph`].
    fn edit_graph(&self, edit: impl FnOnce(&mut Value)) {
        let mut graph = graph();
        edit(&mut graph);
        self.write("graph.json", graph.to_string());
    }

    fn arrays(&self, name: &str) -> Vec<(String, NDArray)> {
        load_arrays(self.path(name)).unwrap()
    }

    /// `line` is split at spaces.
    fn command(&self, line: &str) -> Command {
        let program = env!("CARGO_BIN_EXE_ndgraph");
        let mut command = self.1.as_ref().map_or_else(|| start(program), |limits| limited(limits, program));
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    /// The exit code, stdout and stderr.
    fn outcome(&self, line: &str) -> (Option<i32>, String, String) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    fn succeed(&self, line: &str) -> String {
        let (code, stdout, stderr) = self.outcome(line);
        assert_eq!(code, Some(0), "{line}: {stderr}");
        stdout
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeed(line)).unwrap()
    }

    /// Asserts exit code 1, one error that holds all of `parts`, no other output and no new file.
    #[track_caller]
    fn fail(&self, line: &str, parts: &[&str]) {
        let files = || fs::read_dir(self.0.path()).unwrap().count();
        let before = files();
        let (code, stdout, stderr) = self.outcome(line);
        let messages: Vec<_> = stderr.lines().filter(|line| !line.starts_with("device: ")).collect();
        assert_eq!(
            (code, stdout.as_str(), messages.len(), files()),
            (Some(1), "", 1, before),
            "{line}: {stderr}"
        );
        assert!(messages[0].starts_with("error: "), "{stderr}");
        assert!(parts.iter().all(|part| messages[0].contains(part)), "{stderr} lacks one of {parts:?}");
    }
}
