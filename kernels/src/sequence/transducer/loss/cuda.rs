//! The loss's launches.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{Arcs, Sweep};
use crate::{
    cuda::{ByValue, DeviceIntegers, Divisor, Grid, Launcher, Module, PACK_BYTES},
    launch,
    sequence::{
        sequence_loss::LossOptions,
        transducer::{
            DeviceItems,
            items::{STREAMING_HEADER, transducer_module},
        },
    },
};

static SCORES: Module =
    transducer_module!(STREAMING_HEADER, include_str!("lattices.cuh"), include_str!("scores.cu"));
static SWEEP: Module = transducer_module!(include_str!("lattices.cuh"), include_str!("sweep.cu"));
static DURATIONS: Module = transducer_module!(include_str!("lattices.cuh"), include_str!("durations.cu"));

/// Of a block of a pass over the scores.
const THREADS: usize = 128;
const MOST_BYTES_PER_BLOCK: usize = 32 << 10;
/// How many loads each of its threads has in flight.
const PACKS: usize = 4;
/// The most steps that a block sweeps side by side.
const WIDEST_STRIP: usize = 512;

/// `Lattices` in `lattices.cuh`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Lattices {
    items: DeviceItems,
    options: LossOptions,
    arcs: Arcs,
    labels: DeviceIntegers,
    starts: DeviceIntegers,
    max_labels: usize,
    classes: usize,
    score_rows: usize,
    width: usize,
    workspace: [*mut u8; 5],
}

pub struct Loss<'a> {
    x: Operand<'a>,
    lattices: Lattices,
}

impl<'a> Loss<'a> {
    /// With `starts`, `x` is pruned. `workspace` has the pieces that [`workspace`](super::workspace) describes.
    pub fn new(
        [x, labels]: [Operand<'a>; 2],
        starts: Option<Operand<'a>>,
        items: DeviceItems,
        options: LossOptions,
        arcs: Arcs,
        workspace: [*mut u8; 5],
    ) -> Self {
        let (max_labels, classes) = (labels.shape()[1], x.shape()[x.rank() - 1]);
        Self {
            x,
            lattices: Lattices {
                items,
                options,
                arcs,
                labels: DeviceIntegers::new(labels),
                starts: DeviceIntegers::new(starts),
                max_labels,
                classes,
                score_rows: x.len() / classes,
                width: starts.map_or(0, |_| x.shape()[2]),
                workspace,
            },
        }
    }

    /// How many scores a block of a pass over them should have: enough to hide the time that it takes to look
    /// up its cells, unless that would leave multiprocessors idle.
    fn scores_per_block(&self, launcher: &Launcher<'_>) -> usize {
        let most = MOST_BYTES_PER_BLOCK / self.x.dtype().size();
        (self.x.len() / (8 * launcher.properties().multiprocessors)).clamp(most / 8, most)
    }

    /// Fills the workspace, and `losses` if it is given.
    ///
    /// # Safety
    /// All operands must be dense, aligned, prepared for the launcher's stream and shaped as the layout says.
    pub unsafe fn sum_paths(
        &self,
        launcher: &Launcher<'_>,
        losses: Option<Operand<'_>>,
        sums: Sweep,
    ) -> Result<()> {
        let (Self { x, lattices }, layout, dtype) = (self, self.lattices.items.layout, self.x.dtype());
        let group = (lattices.classes * dtype.size() / (PACKS * PACK_BYTES)).next_power_of_two().min(32);
        let rows = (self.scores_per_block(launcher) / lattices.classes)
            .clamp(1, THREADS)
            .next_multiple_of(THREADS / group);
        let (strip, directions) = (
            layout.max_steps.clamp(1, WIDEST_STRIP).next_multiple_of(32),
            1 + usize::from(sums == Sweep::Both),
        );
        let (wide, durations) = (dtype.accumulator(), lattices.arcs.duration_count);
        // SAFETY: the caller's contract.
        unsafe {
            if lattices.width > 0 {
                let grid = Grid::covering(layout.rows, 4 * THREADS);
                launch!(launcher, SCORES.clear_edges[wide], grid, (lattices.workspace[1], layout.rows))?;
            }
            let grid = Grid::new(lattices.score_rows.div_ceil(rows), THREADS);
            launch!(launcher, SCORES.find_edges[dtype, THREADS, group, PACKS, durations], grid, (*x, ByValue(*lattices), rows))?;
            let grid = Grid::new(layout.batch * directions, strip);
            match durations {
                0 => {
                    launch!(launcher, SWEEP.sweep[wide, WIDEST_STRIP, sums == Sweep::BestPath], grid, (ByValue(*lattices), losses))
                }
                _ => {
                    launch!(launcher, DURATIONS.sweep_durations[wide, WIDEST_STRIP, durations], grid, (ByValue(*lattices), losses))
                }
            }
        }
    }

    /// Writes the frame of each label on each item's best path, -1 elsewhere, and the path's score.
    ///
    /// # Safety
    /// As for [`sum_paths`](Self::sum_paths), which must have been queued for the best path. `frames` is shaped as the labels.
    pub unsafe fn trace_back(
        &self,
        launcher: &Launcher<'_>,
        frames: Operand<'_>,
        scores: Operand<'_>,
    ) -> Result<()> {
        let (wide, grid) = (self.x.dtype().accumulator(), Grid::new(self.lattices.items.layout.batch, 32));
        // SAFETY: the caller's contract.
        unsafe { launch!(launcher, SWEEP.trace_back[wide], grid, (ByValue(self.lattices), frames, scores)) }
    }

    /// Writes the gradient, times each item's `dloss` if that is given.
    ///
    /// # Safety
    /// As for [`sum_paths`](Self::sum_paths), which must have been queued for α and β.
    pub unsafe fn gradient(
        &self,
        launcher: &Launcher<'_>,
        dloss: Option<Operand<'_>>,
        dx: Operand<'_>,
    ) -> Result<()> {
        let (Self { x, lattices }, dtype) = (self, self.x.dtype());
        // A block has a thread for each row that it touches, and may start and end within one.
        let most = self.scores_per_block(launcher).min((THREADS - 2) * lattices.classes);
        // Whole packs, and whole sectors of memory.
        let span = most - most % 64;
        let (dloss_dtype, width) =
            (dloss.map_or(dtype, |dloss| dloss.dtype()), Divisor::new(lattices.classes.min(span)));
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                SCORES.write_gradient[dtype, dloss_dtype, THREADS, PACKS, lattices.arcs.duration_count],
                Grid::new(x.len().div_ceil(span), THREADS),
                (*x, dloss, dx, ByValue(*lattices), span, width)
            )
        }
    }
}
