//! The dtype matrix: every op, in every dtype that it declares and every layout, from the samples in its record.
//!
//! Each case is compared with the same op run on the CPU on dense float64 copies of its inputs. That finds faults
//! of a dtype, a layout or a device. A formula that is wrong everywhere is found by the tests that compare with
//! NumPy and PyTorch. An op with a gradient has one more cell, which compares that with finite differences.

mod cases;
mod check;
mod dry_run;
mod each_kernel;
mod layout;
mod rehearsal;
mod slopes;
mod typings;

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

pub use cases::example_calls;
pub use check::{disagreement, tolerance};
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
    // A job without a typing checks the gradient.
    let mut jobs = Vec::<(&Arc<Op>, Option<Typing>)>::new();
    // The ops of the random stream have no sample, since running one would restart it.
    let has_no_cells = |op: &Op| op.is_graph_only() || op.is_impure && op.samples.is_empty();
    for op in ops.iter().filter(|op| !has_no_cells(op)) {
        jobs.extend(typings::all(op).into_iter().map(|typing| (op, Some(typing))));
        let has_derivative =
            GradientStatus::of(registry, op) == GradientStatus::Present && !op.is_gradient_a_surrogate;
        jobs.extend(has_derivative.then_some((op, None)));
    }
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    thread::scope(|threads| {
        for _ in 0..ndgraph_kernels::cpu::parallel::threads() {
            threads.spawn(|| {
                while let position = next.fetch_add(1, Ordering::Relaxed)
                    && let Some((op, typing)) = jobs.get(position)
                {
                    let cell = match typing {
                        Some(typing) => check::cell(registry, op, typing, device),
                        None => slopes::cell(registry, op, device),
                    };
                    let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
                    done.push((position, cell));
                    progress(done.len(), jobs.len());
                }
            });
        }
    });
    let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
    done.sort_by_key(|entry| entry.0);
    done.into_iter().map(|entry| entry.1).collect()
}
