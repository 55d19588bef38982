//! Where NVIDIA's libraries may be, other than where the system's loader looks.

use std::{
    env,
    path::{Path, PathBuf},
    sync::OnceLock,
};

/// Where the Python that has loaded ndgraph keeps its packages.
pub(super) static PYTHON_PACKAGES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// The folders in an environment variable. An empty entry would mean the working folder, so it is left out.
pub(super) fn listed(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

/// pip's wheels, in this Python and in each Python installation whose `bin` folder is on the PATH, and then the toolkit.
pub(super) fn usual_folders() -> Vec<PathBuf> {
    let prefixes = listed("PATH").into_iter().filter_map(|bin| bin.parent().map(Path::to_owned));
    let prefixes = prefixes.chain(env::home_dir().map(|home| home.join(".local")));
    let wheels = prefixes.flat_map(|prefix| matches(&prefix, "lib/python3*/*-packages/nvidia/*/lib"));
    let toolkits = [listed("CUDA_HOME"), listed("CUDA_PATH"), vec!["/usr/local/cuda".into()]].concat();
    let own_wheels =
        PYTHON_PACKAGES.get().into_iter().flatten().flat_map(|folder| matches(folder, "nvidia/*/lib"));
    own_wheels.chain(wheels).chain(toolkits.iter().map(|toolkit| toolkit.join("lib64"))).collect()
}

pub(super) fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    glob::glob(&format!("{folder}/{pattern}")).into_iter().flatten().flatten().collect()
}
