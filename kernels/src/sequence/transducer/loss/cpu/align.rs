//! The best path through a lattice.

use super::{Cells, IMPOSSIBLE, Lattices};
use crate::cpu::Real;

/// Writes the frame of each label on each item's best path, and -1 elsewhere. Of equal paths it takes the one whose labels
/// come first. The lattices must have been swept for the best path.
pub fn trace_back<W: Real>(cells: Cells<'_>, lattices: &Lattices<'_, W>, frames: &mut [i64]) {
    frames.fill(-1);
    let max_labels = frames.len() / cells.items.len().max(1);
    let with_paths =
        cells.items.iter().enumerate().filter(|(index, _)| lattices.log_likelihoods[*index] > IMPOSSIBLE);
    for (index, item) in with_paths {
        let item = cells.arcs.swept(item);
        let leaving = |frame: usize, step: usize, edge: usize| {
            let slot = item.first_row + item.slot(frame, step);
            lattices.paths[slot] + lattices.edges[slot][edge].as_f64()
        };
        let mut frame = item.frames.saturating_sub(1);
        for step in (0..item.steps - 1).rev() {
            while frame > 0 && leaving(frame - 1, step + 1, 0) >= leaving(frame, step, 1) {
                frame -= 1;
            }
            frames[index * max_labels + step] =
                (frame + if cells.arcs.is_modified { step } else { 0 }) as i64;
        }
    }
}
