//! The native part of the Python package. `ndgraph/_native.pyi` has its types.

mod array;
mod call;
mod check;
mod compiled;
mod dlpack;
mod exchange;
mod failure;
mod graph;
mod group;
mod inputs;
mod interop;
mod process;
mod registry;
mod streams;
mod torch;
mod trainer;
mod values;

use std::path::PathBuf;

use failure::Outcome;
use ndgraph_runtime::cuda::{Gpu, Library};
use ndgraph_shape::error;
use pyo3::prelude::*;

#[pyfunction]
fn seek_cuda_wheels_in(packages: Vec<PathBuf>) {
    Library::seek_wheels_in(packages);
}

/// Returns pooled host and device memory to the system, and drops compiled kernels and library plans.
#[pyfunction]
fn release_caches(py: Python<'_>) -> Outcome<()> {
    Ok(process::detach(py, ndgraph::release_caches)?)
}

/// For benchmarks: the most memory that arrays on a GPU have taken at once since the last call.
#[pyfunction]
fn take_peak_device_bytes(py: Python<'_>, ordinal: u16) -> Outcome<u64> {
    Ok(process::detach(py, || Gpu::get(ordinal)?.take_peak_bytes())?)
}

/// Sets how many threads share a CPU kernel, from 1 to 1024. The default is one for each core.
#[pyfunction]
fn set_threads(py: Python<'_>, count: i64) -> Outcome<()> {
    let negative = |_| error!(Value, "the number of threads must be from 1 to 1024, not {count}");
    Ok(process::detach(py, || ndgraph::set_threads(count.try_into().map_err(negative)?))?)
}

/// Restarts the random stream, so that the random ops which follow draw the same numbers each time.
#[pyfunction]
fn set_seed(seed: u64) {
    ndgraph::set_seed(seed);
}

#[pymodule]
mod _native {
    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use super::{
        array::Array,
        call::{call, synchronize, workspace_bytes},
        check::check,
        compiled::Compiled,
        graph::{Definition, Fragment},
        group::Group,
        inputs::asarray,
        process::{after_fork_in_child, after_fork_in_parent, before_fork},
        registry::{
            describe_op, load_library, op_names, register_cuda_op, register_functions, repeated_input,
        },
        release_caches, seek_cuda_wheels_in, set_seed, set_threads, take_peak_device_bytes,
        torch::TensorOp,
        trainer::Trainer,
    };
}
