//! The band of steps that a pruned lattice keeps in each frame (Kuang and others, "Pruned RNN-T", 2022).

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, ensure};

use super::{DeviceItems, Item, items::transducer_module};
use crate::{
    Integers,
    cpu::{Float, Real, parallel::for_each_rows},
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module, WARP},
    launch,
};

static PRUNING: Module = transducer_module!(include_str!("pruning.cu"));

const THREADS: usize = 128;

/// How bands are chosen. `pruning.cu` declares it too.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Ranges {
    /// At most the padded number of steps.
    pub width: usize,
    /// The most steps by which a band may move from one frame to the next.
    pub stride: usize,
    /// How many steps the labels' occupancies have: the padded number, or one less.
    pub label_steps: usize,
}

impl Ranges {
    /// Writes each frame's first step. Occupancies are summed in float64, so that the devices agree on near ties.
    pub fn cpu<T: Float>(
        self,
        items: &[Item],
        [blanks, labels]: [&[T]; 2],
        starts: &mut [i64],
    ) -> Result<()> {
        let (Self { width, stride, label_steps }, frames) = (self, starts.len() / items.len().max(1));
        for_each_rows(starts, frames, |indices, starts| {
            for (index, starts) in indices.zip(starts.chunks_mut(frames)) {
                let item = &items[index];
                let (mut least, mut reaching) = (usize::MAX, 0usize);
                for (frame, start) in starts.iter_mut().enumerate().rev() {
                    let blanks = &blanks[item.row(frame, 0)..][..item.steps];
                    let labels = &labels[(index * frames + frame) * label_steps..][..item.steps - 1];
                    let wanted = match frame + 1 < item.frames {
                        true => best_start(blanks, labels, width, item.pitch - width),
                        false => item.steps.saturating_sub(width),
                    };
                    least = least.min(wanted);
                    reaching = least.max(reaching.saturating_sub(stride));
                    *start = reaching.min(frame.saturating_mul(stride)) as i64;
                }
            }
            Ok(())
        })
    }

    /// The same.
    ///
    /// # Safety
    /// All operands must be dense, prepared for the launcher's stream and shaped as the layout says.
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        items: DeviceItems,
        [blanks, labels, starts]: [Operand<'_>; 3],
    ) -> Result<()> {
        let (by_frame, by_item) =
            (Grid::covering(starts.len() * WARP, THREADS), Grid::new(items.layout.batch, WARP));
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                PRUNING.best_starts[blanks.dtype()],
                by_frame,
                (ByValue(items), ByValue(self), blanks, labels, starts)
            )?;
            launch!(launcher, PRUNING.connect_starts[], by_item, (ByValue(items), ByValue(self), starts))
        }
    }
}

/// The first start up to `last` whose band has the most paths, less those that enter it from below.
fn best_start<T: Float>(blanks: &[T], labels: &[T], width: usize, last: usize) -> usize {
    let value = |occupancy: &T| occupancy.widen().as_f64();
    let mut best = (f64::NEG_INFINITY, 0);
    for start in 0..=last {
        let kept = blanks.iter().skip(start).take(width).map(value).fold(0.0, |sum, term| sum + term);
        let score = kept - start.checked_sub(1).and_then(|below| labels.get(below)).map_or(0.0, value);
        if score > best.0 {
            best = (score, start);
        }
    }
    best.1
}

/// Writes the row that each kept cell reads, among `steps` for each of the items. Past an item's last row it reads that one.
pub fn kept_rows_cpu(
    starts: Integers<'_>,
    [frames, steps, width]: [usize; 3],
    rows: &mut [i64],
) -> Result<()> {
    let most = steps.saturating_sub(width) as i64;
    for (line, (start, rows)) in starts.iter().zip(rows.chunks_mut(width)).enumerate() {
        let index = line / frames;
        ensure!(
            (0..=most).contains(&start),
            Value,
            "`starts` of item {index} has {start}, but must be from 0 to {most}"
        );
        for (row, step) in rows.iter_mut().zip(start as usize..) {
            *row = (index * steps + step.min(steps - 1)) as i64;
        }
    }
    Ok(())
}

/// The same.
///
/// # Safety
/// Both must be dense and prepared for the launcher's stream, and `rows` must have `width` elements for each start.
pub unsafe fn kept_rows_cuda(
    launcher: &Launcher<'_>,
    starts: DeviceIntegers,
    [frames, steps, width]: [usize; 3],
    rows: Operand<'_>,
) -> Result<()> {
    let grid = Grid::covering(rows.len(), THREADS);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, PRUNING.kept_rows[], grid, (starts, frames, steps, width, rows, rows.len(), launcher.fault()))
    }
}
