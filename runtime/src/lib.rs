//! Devices, streams, buffers and arrays, and the protocol that keeps host and device copies in step.
//!
//! This crate is internal: only what `ndgraph` re-exports is supported API.

mod array;
mod buffer;
mod cache;
mod claim;
pub mod cuda;
mod device;
mod dispatch;
mod display;
mod element;
pub mod files;
pub mod fork;
mod guard;
mod host;
pub mod interrupt;
mod loan;
mod operand;
mod overlap;

pub use array::{BufferId, NDArray};
pub use cache::Cache;
pub use device::{Device, LaunchContext};
pub use element::{Element, Scalar};
pub use guard::{Guard, PrimaryUse, SpecialUse};
pub use half::{bf16, f16};
pub use host::HostMemory;
pub use loan::Terms;
#[doc(hidden)]
pub use ndgraph_shape as shape;
pub use operand::Operand;

/// Returns pooled host and device memory to the system, and unloads compiled kernels.
pub fn release_caches() -> ndgraph_shape::Result<()> {
    host::release_pool();
    cuda::Gpu::opened().iter().try_for_each(|gpu| gpu.release_caches())
}
