//! Each broken installation of CUDA gets an error that names the fault, and leaves the CPU working.
//!
//! The libraries are mocks. Any real ones are out of reach, since the loader stops at an empty file of their name.

use std::fs;

use super::{Folder, PRINTED, reports::lines};
use crate::programs::c_compiler;

/// Of a release that does not exist, so that no machine has its builtins.
const NVRTC: &str = "int nvrtcVersion(int *major, int *minor) { *major = 13; *minor = 77; return 0; }";
const BUILTINS: &str = "libnvrtc-builtins.so.13.77";
const CUDNN_PARTS: [&str; 4] = [
    "libcudnn_graph.so.9",
    "libcudnn_heuristic.so.9",
    "libcudnn_engines_precompiled.so.9",
    "libcudnn_engines_runtime_compiled.so.9",
];
const WHEELS: &str = "venv/lib/python3.12/site-packages/nvidia";

/// Its folder `system` is on the loader's path, `chosen` is in `NDGRAPH_CUDA_PATH`, and `venv/bin` is on the `PATH`.
struct Machine(Folder);

impl Machine {
    fn new() -> Self {
        let folder = Folder::new();
        fs::create_dir(folder.path("system")).unwrap();
        let main = [
            "libcuda.so",
            "libcuda.so.1",
            "libnvrtc.so.13",
            "libcublasLt.so.13",
            "libcudnn.so.9",
            "libcusolver.so.12",
            "libnccl.so.2",
        ];
        main.iter().chain(&CUDNN_PARTS).for_each(|name| folder.write(&format!("system/{name}"), ""));
        Self(folder)
    }

    fn build(&self, file: &str, source: &str) -> &Self {
        let path = self.0.path(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        self.0.write("mock.c", source);
        let soname = format!("-Wl,-soname,{}", path.file_name().unwrap().display());
        let mut compiler = c_compiler();
        assert!(
            compiler
                .args(["-shared", "-fPIC", &soname, "-o"])
                .args([path, self.0.path("mock.c")])
                .status()
                .unwrap()
                .success()
        );
        self
    }

    /// A driver for CUDA `version` with one GPU, which cannot be opened. `status` is what starting it gives.
    fn driver(&self, file: &str, version: u32, status: u32) -> &Self {
        let source = format!(
            "int cuInit(unsigned flags) {{ return {status}; }}
            int cuDriverGetVersion(int *version) {{ *version = {version}; return 0; }}
            int cuDeviceGetCount(int *count) {{ *count = 1; return 0; }}
            int cuDeviceGet(int *device, int ordinal) {{ return 101; }}
            int cuGetErrorString(int status, const char **text) {{ *text = \"the mock's reason\"; return 0; }}"
        );
        self.build(file, &source)
    }

    /// The exit code, stdout and stderr, in which paths are relative to the machine's folder.
    fn outcome(&self, line: &str) -> (Option<i32>, String, String) {
        let root = self.0.path("").canonicalize().unwrap();
        let mut command = self.0.command(line);
        for (variable, folder) in
            [("LD_LIBRARY_PATH", "system"), ("NDGRAPH_CUDA_PATH", "chosen"), ("PATH", "venv/bin")]
        {
            command.env(variable, root.join(folder));
        }
        let output = command.env("HOME", &root).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(&format!("{}/", root.display()), "");
        (output.status.code(), text(output.stdout), text(output.stderr))
    }

    /// Asserts that the CPU works and is chosen, and that asking for CUDA fails with all of `parts`.
    #[track_caller]
    fn assert_cuda_fails(&self, parts: &[&str]) {
        let (code, stdout, stderr) = self.outcome("run graph.json -i x=x.npy");
        assert!(
            code == Some(0) && stdout == PRINTED && stderr.starts_with("device: cpu"),
            "{stdout}{stderr}"
        );
        let (code, stdout, stderr) = self.outcome("run graph.json -i x=x.npy --device cuda");
        assert_eq!((code, stdout.as_str(), stderr.lines().count()), (Some(1), "", 1), "{stderr}");
        assert!(parts.iter().all(|part| stderr.contains(part)), "{stderr} lacks one of {parts:?}");
        self.assert_lists(stderr.trim().strip_prefix("error: ").unwrap());
    }

    /// Asserts that `ndgraph devices` prints this, whatever the spacing.
    #[track_caller]
    fn assert_lists(&self, text: &str) {
        let (code, stdout, _) = self.outcome("devices");
        assert!(
            code == Some(0) && lines(&stdout).iter().any(|line| line.contains(text)),
            "{stdout} lacks {text}"
        );
    }
}

#[test]
fn no_driver_that_can_be_loaded() {
    Machine::new().assert_cuda_fails(&["libcuda.so.1", "file too short", "NVIDIA driver, version 580"]);
}

#[test]
fn a_stub_in_front_of_the_driver() {
    let machine = Machine::new();
    machine.driver("system/libcuda.so.1", 13_000, 0).driver("system/libcuda.so", 13_000, 34);
    machine.assert_cuda_fails(&["the toolkit's stub", "LD_LIBRARY_PATH"]);
}

#[test]
fn an_old_driver_or_one_without_a_gpu() {
    let machine = Machine::new();
    machine.driver("system/libcuda.so.1", 12_040, 0).assert_cuda_fails(&["supports CUDA 12.4", "driver 580"]);
    machine.assert_lists("libcuda.so.1 CUDA 12.4 system/libcuda.so.1");
    machine
        .driver("system/libcuda.so.1", 13_000, 100)
        .assert_cuda_fails(&["no usable GPU", "the mock's reason"]);
}

#[test]
fn wheels_are_found_without_a_driver_and_behind_cuda_12() {
    let machine = Machine::new();
    let cuda_12 = NVRTC.replace("13", "12");
    machine.build("system/libnvrtc.so", &cuda_12).build("system/libnvrtc.so.12", &cuda_12);
    let libraries = [
        ("cu13/lib/libnvrtc.so.13", NVRTC, "13.77"),
        ("cu13/lib/libcublasLt.so.13", "long cublasLtGetVersion() { return 130102; }", "13.1.2"),
        ("cudnn/lib/libcudnn.so.9", "long cudnnGetVersion() { return 91400; }", "9.14.0"),
        (
            "cu13/lib/libcusolver.so.12",
            "int cusolverGetVersion(int *version) { *version = 12104; return 0; }",
            "12.1.4",
        ),
        (
            "nccl/lib/libnccl.so.2",
            "int ncclGetVersion(int *version) { *version = 22809; return 0; }",
            "2.28.9",
        ),
    ];
    for part in CUDNN_PARTS {
        machine.build(&format!("{WHEELS}/cudnn/lib/{part}"), "");
    }
    machine.build(&format!("{WHEELS}/cu13/lib/{BUILTINS}"), "");
    for (file, source, version) in libraries {
        machine
            .build(&format!("{WHEELS}/{file}"), source)
            .assert_lists(&format!(" {version} {WHEELS}/{file}"));
    }
    machine.assert_cuda_fails(&["libcuda.so.1", "NVIDIA driver, version 580"]);
}

#[test]
fn nvrtc_without_its_builtins() {
    for folder in ["system", "chosen"] {
        let machine = Machine::new();
        machine.driver("system/libcuda.so.1", 13_000, 0).build(&format!("{folder}/libnvrtc.so.13"), NVRTC);
        machine.build(&format!("{folder}/libnvrtc-builtins.so.13.76"), "");
        machine.assert_cuda_fails(&[
            &format!("{folder}/libnvrtc.so.13"),
            BUILTINS,
            "not found",
            "pip install nvidia-cuda-nvrtc",
        ]);
        machine.build(&format!("{folder}/{BUILTINS}"), "").assert_cuda_fails(&["cuDeviceGet"]);
    }
}

#[test]
fn another_library_under_the_name() {
    let machine = Machine::new();
    machine.driver("system/libcuda.so.1", 13_000, 0).build("chosen/libnvrtc.so.13", "");
    machine.assert_cuda_fails(&["chosen/libnvrtc.so.13 has no function nvrtcVersion"]);
}

#[test]
fn part_of_cudnn() {
    let machine = Machine::new();
    // As the real one does without its parts.
    machine.build("chosen/libcudnn.so.9", "void abort(void); long cudnnGetVersion() { abort(); }");
    for part in CUDNN_PARTS {
        machine.assert_lists(&format!(
            "libcudnn.so.9 missing chosen/libcudnn.so.9 lacks a part: CUDA needs {part}"
        ));
        assert_eq!(machine.outcome("run graph.json -i x=x.npy").1, PRINTED);
        machine.build(&format!("chosen/{part}"), "");
    }
}
