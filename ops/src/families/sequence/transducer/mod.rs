//! The transducer (RNN-T) joint and loss. In all four ops, inputs 2 and 3 are each item's lengths.

mod joint;
mod loss;

use ndgraph_kernels::{
    cuda::DeviceIntegers,
    sequence::transducer::{DeviceItems, Item, TransducerLayout},
};

pub use self::loss::split_transducer_loss;
use super::sequence_loss::check_per_item;
use crate::prelude::*;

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

fn cpu_items(k: &CpuKernel<'_>, layout: &TransducerLayout, batch_offset: usize) -> Result<Vec<Item>> {
    let offsets = k.optional(batch_offset).filter(|offsets| offsets.rank() == 1);
    let offsets = offsets.map(|_| k.integers(batch_offset)).transpose()?;
    layout.items([k.integers(2)?, k.integers(3)?], offsets)
}

/// Takes its piece of the workspace. `is_idle` says that no later launch will read the lengths.
fn cuda_items(
    k: &CudaKernel<'_>,
    layout: TransducerLayout,
    batch_offset: usize,
    is_idle: bool,
) -> Result<DeviceItems> {
    let (dtype, len) = DeviceItems::workspace(&layout);
    let offsets = DeviceIntegers::new(k.optional(batch_offset).filter(|offsets| offsets.rank() == 1));
    let workspace = k.take_workspace(dtype, len)?;
    // SAFETY: every shape rule here calls `check_lengths`.
    unsafe {
        DeviceItems::place(k.launcher(), layout, [k.integers(2), k.integers(3)], offsets, workspace, is_idle)
    }
}
