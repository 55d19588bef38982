//! The transducer (RNN-T) joint and losses. In kernels that find their items here, inputs 2 and 3 are the lengths.

mod align;
mod edges;
mod joint;
mod joint_loss;
mod lattice;
mod loss;
mod pruning;
mod simple;

use ndgraph_kernels::{
    cuda::DeviceIntegers,
    sequence::transducer::{DeviceItems, Item, TransducerLayout},
};

use super::sequence_loss::check_per_item;
use crate::prelude::*;

/// Ops for an autograd that calls a loss and then its gradient. The first of each pair leaves its sums over paths to the
/// second, in outputs or in the caller's workspace. They are not registered.
pub fn split_transducer_loss() -> Vec<Op> {
    loss::split().chain(joint_loss::split()).chain([simple::from_occupancies()]).collect()
}

fn lengths(name: &str) -> Input {
    Input::new(name, DTypeSet::INTEGER)
}

fn batch_offset() -> Input {
    lengths("batch_offset").optional()
}

/// Checks the lengths and, if the data is packed, the `batch_offset` at that position. Returns the batch size.
fn check_lengths(call: &Call<'_>, batch: Dim, packed_offset: Option<usize>) -> Result<Dim> {
    check_per_item(call, check_per_item(call, batch, &[2, 3])?, packed_offset.as_slice())
}

fn cpu_items(k: &CpuKernel<'_>, layout: &TransducerLayout, batch_offset: Option<usize>) -> Result<Vec<Item>> {
    let offsets = batch_offset.filter(|&at| k.optional(at).is_some_and(|offsets| offsets.rank() == 1));
    let offsets = offsets.map(|at| k.integers(at)).transpose()?;
    layout.items([k.integers(2)?, k.integers(3)?], offsets)
}

/// Takes its piece of the workspace. `is_idle` says that no later launch will read the lengths.
fn cuda_items(
    k: &CudaKernel<'_>,
    layout: TransducerLayout,
    batch_offset: Option<usize>,
    is_idle: bool,
) -> Result<DeviceItems> {
    let (dtype, len) = DeviceItems::workspace(&layout);
    let offsets =
        DeviceIntegers::new(batch_offset.and_then(|at| k.optional(at)).filter(|offsets| offsets.rank() == 1));
    let workspace = k.take_workspace(dtype, len)?;
    // SAFETY: every shape rule here calls `check_lengths`.
    unsafe {
        DeviceItems::place(k.launcher(), layout, [k.integers(2), k.integers(3)], offsets, workspace, is_idle)
    }
}
