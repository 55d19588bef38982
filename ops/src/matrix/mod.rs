//! The dtype matrix: every op, in every dtype that it declares and every layout, from the samples in its record.
//!
//! Each case is compared with the same op run on the CPU on dense float64 copies of its inputs. That finds faults
//! of a dtype, a layout or a device. A formula that is wrong everywhere is found by a caller's reference function, or by
//! the tests that compare with NumPy and PyTorch. An op with a gradient has one more cell, which compares that with finite differences.

mod cases;
mod cell;
mod check;
mod dry_run;
mod each_kernel;
mod layout;
mod rehearsal;
mod slopes;
mod typings;

use std::sync::Arc;

pub use cases::example_calls;
pub use cell::{disagreement, tolerance};
pub use check::Check;
pub use dry_run::cuda_kernels;
pub use each_kernel::launch_each_kernel;
pub use layout::Layout;
use ndgraph_runtime::Device;
use ndgraph_shape::DType;
pub use rehearsal::rehearse;
pub use slopes::GradientStatus;
use typings::Typing;

use crate::{Registry, record::Op};

/// The result of one op in one choice of dtypes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cell {
    /// The op's name.
    pub op: String,
    /// The dtypes that were chosen: one for each independent input or dtype arg, to at most two.
    pub dtypes: Vec<DType>,
    /// Whether the record declares these dtypes. If not, the op had to refuse them.
    pub is_declared: bool,
    /// Whether it checks the op's gradient, and not its results.
    pub is_gradient: bool,
    /// The layouts in which at least one case ran.
    pub layouts: Vec<Layout>,
    /// What went wrong; empty if the cell passed.
    pub failures: Vec<String>,
}

/// Checks `ops` on `device`, with as many threads as a kernel would use. `progress` is told how many of the cells are done,
/// and their total.
pub fn run(
    registry: &Registry,
    ops: &[Arc<Op>],
    device: Device,
    progress: &(dyn Fn(usize, usize) + Sync),
) -> Vec<Cell> {
    Check::new().registry(registry).device(device).cells(ops, progress)
}
