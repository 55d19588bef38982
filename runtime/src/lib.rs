//! Devices, streams, buffers and arrays, and the protocol that keeps host and device copies in step.
//!
//! This crate is internal: only what the manual shows of `ndgraph` is supported API.

mod array;
mod buffer;
mod cache;
mod context;
pub mod cuda;
mod device;
mod dispatch;
mod display;
mod element;
pub mod fallible;
pub mod files;
pub mod fork;
mod host;
pub mod interrupt;
mod mapping;
mod operand;
mod overlap;
pub mod random;

pub use array::{
    BufferId, CallByName, Guard, LendingTerms, NDArray, Nested, OpInput, PrimaryUse, SpecialUse,
};
pub use cache::Cache;
pub use context::LaunchContext;
pub use device::Device;
pub use element::{Element, Scalar};
pub use half::{bf16, f16};
pub use host::HostMemory;
#[doc(hidden)]
pub use ndgraph_shape as shape;
pub use operand::Operand;

/// Returns pooled host and device memory to the system, and unloads compiled kernels.
pub fn release_caches() -> ndgraph_shape::Result<()> {
    host::release_pool();
    cuda::Gpu::opened().iter().try_for_each(|gpu| gpu.release_caches())
}
