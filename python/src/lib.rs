//! The native part of the Python package. `ndgraph/_native.pyi` has its types.

mod array;
mod call;
mod compiled;
mod dlpack;
mod exchange;
mod failure;
mod graph;
mod group;
mod inputs;
mod registry;
mod streams;
mod torch;
mod values;

use std::path::PathBuf;

use failure::Outcome;
use ndgraph_runtime::cuda::Library;
use pyo3::prelude::*;

#[pyfunction]
fn seek_cuda_wheels_in(packages: Vec<PathBuf>) {
    Library::seek_wheels_in(packages);
}

/// Returns pooled host and device memory to the system, and drops compiled kernels and library plans.
#[pyfunction]
fn release_caches(py: Python<'_>) -> Outcome<()> {
    Ok(py.detach(ndgraph::release_caches)?)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use super::{
        array::{Array, asarray},
        call::{call, synchronize, workspace_bytes},
        compiled::Compiled,
        graph::Definition,
        group::Group,
        registry::{
            check, describe_op, load_library, op_names, register_cuda_op, register_functions, repeated_input,
        },
        release_caches, seek_cuda_wheels_in,
        torch::run_on_tensors,
    };
}
