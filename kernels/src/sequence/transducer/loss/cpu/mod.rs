//! The losses on the CPU. This file has the two passes over the scores.

mod align;
mod cells;
mod durations;
mod sweep;

use ndgraph_shape::Result;

use self::cells::Cell;
pub use self::{
    align::trace_back,
    cells::{Band, Cells},
};
use super::{MOST_DURATIONS, Sweep};
use crate::{
    Integers,
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range, for_each_rows},
        try_with_scratch,
    },
    sequence::sequence_loss::{LossGradient, LossOptions, Normalizer},
    vectorized,
};

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;
/// What a cell costs beside its row, in elements.
const CELL_COST: usize = 32;

/// The inputs of the loss. `x` has rows of `classes` scores, durations included, and `labels` a row for each item.
pub struct Loss<'a, T> {
    pub x: &'a [T],
    pub classes: usize,
    pub labels: Integers<'a>,
    pub cells: Cells<'a>,
    pub options: LossOptions,
}

/// The pieces of [`workspace`](super::workspace).
pub struct Lattices<'a, W> {
    pub normalizers: &'a mut [[W; 2]],
    /// The blank's weight, then the label's.
    pub edges: &'a mut [[W; 2]],
    pub paths: &'a mut [f64],
    pub log_likelihoods: &'a mut [f64],
    pub durations: &'a mut [W],
}

impl<W: Real> Lattices<'_, W> {
    /// The uses of a cell's blank and label, times `dloss`.
    fn uses(&self, cell: &Cell, gradient: LossGradient, dloss: W) -> [W; 2] {
        let ((alpha, beta), slot) = (self.paths.split_at(self.edges.len()), cell.slot());
        let after = cell.item.after(&beta[cell.item.slots()], [cell.frame, cell.step, cell.own_slot], [1, 0]);
        let (edges, before) = (self.edges[slot], alpha[slot] - self.log_likelihoods[cell.index]);
        [0, 1].map(|edge| {
            // The derivative by a probability leaves that probability out of the path.
            let is_left_out = gradient == LossGradient::Probs && edges[edge] != W::neg_infinity();
            let weight = if is_left_out { cell.bonuses[edge] } else { edges[edge].as_f64() };
            dloss * W::of(before + after[edge] + weight).exp()
        })
    }

    /// The gradient at the blank and at the label, and what exp(ℓ) is multiplied by at every other token. That at the
    /// durations goes to `at_durations`.
    fn gradient(
        &self,
        cells: Cells<'_>,
        cell: &Cell,
        gradient: LossGradient,
        dloss: W,
        at_durations: &mut [W],
    ) -> ([W; 2], W) {
        let mut uses = match at_durations {
            [] => self.uses(cell, gradient, dloss),
            _ => durations::uses(cell, cells.arcs, self, dloss, at_durations),
        };
        uses[1] *= W::of(1.0 + cells.arcs.fastemit_lambda);
        let total = if gradient == LossGradient::Logits { uses[0] + uses[1] } else { W::zero() };
        let edges = self.edges[cell.slot()];
        ([0, 1].map(|edge| share(edges[edge] - W::of(cell.bonuses[edge]), total) - uses[edge]), total)
    }
}

fn share<W: Real>(log_prob: W, total: W) -> W {
    if total == W::zero() { W::zero() } else { log_prob.exp() * total }
}

impl<T: Float> Loss<'_, T> {
    /// Fills `lattices`.
    pub fn sum_paths(&self, lattices: &mut Lattices<'_, T::Wide>, sums: Sweep) -> Result<()> {
        for (index, item) in self.cells.items.iter().enumerate() {
            for step in 0..item.steps - 1 {
                self.options.checked_label(self.label(index, step), self.tokens(), index, step)?;
            }
        }
        if self.cells.band.is_some() {
            self.cells.check_band()?;
            lattices.edges.fill([Real::of(IMPOSSIBLE); 2]);
        }
        self.find_edges(lattices)?;
        sweep::sweep(self.cells, lattices, sums)
    }

    fn tokens(&self) -> usize {
        self.classes - self.cells.arcs.duration_count
    }

    fn label(&self, index: usize, step: usize) -> i64 {
        self.labels.get(index * (self.labels.len() / self.cells.items.len()) + step)
    }

    fn scores(&self, row: usize) -> &[T] {
        &self.x[row * self.classes..][..self.classes]
    }

    fn find_edges(&self, lattices: &mut Lattices<'_, T::Wide>) -> Result<()> {
        let (rows, count) = (lattices.normalizers.len(), self.cells.arcs.duration_count);
        let (normalizers, edges) = (SharedSlice::new(lattices.normalizers), SharedSlice::new(lattices.edges));
        let durations = SharedSlice::new(lattices.durations);
        for_each_range(rows, self.classes + CELL_COST, &|rows| {
            try_with_scratch(self.classes, |spare| {
                for (row, cell) in rows.filter_map(|row| Some((row, self.cells.at(row)?))) {
                    let ((scores, of_durations), slot) =
                        (self.scores(row).split_at(self.tokens()), cell.slot());
                    let normalizer = if self.options.apply_softmax {
                        Normalizer::of(T::widened(scores, spare))
                    } else {
                        Normalizer::identity()
                    };
                    let weight = |class: usize, edge: usize| {
                        normalizer.log_prob(scores[class].widen()) + Real::of(cell.bonuses[edge])
                    };
                    let label = if cell.has_label() {
                        weight(self.label(cell.index, cell.step) as usize, 1)
                    } else {
                        Real::of(IMPOSSIBLE)
                    };
                    // SAFETY: each row is visited once, and no two cells share a slot.
                    let log_probs = unsafe {
                        normalizers.part(row..row + 1)[0] = [normalizer.largest, normalizer.log_sum];
                        edges.part(slot..slot + 1)[0] = [weight(self.options.blank, 0), label];
                        durations.part(slot * count..(slot + 1) * count)
                    };
                    if count > 0 {
                        T::widen_slice(of_durations, log_probs);
                        let normalizer = Normalizer::of(log_probs);
                        log_probs.iter_mut().for_each(|score| *score = normalizer.log_prob(*score));
                    }
                }
            })
        })
    }

    /// Writes the gradient, times each item's `dloss`. The lattices must have been filled with α and β.
    pub fn gradient(&self, lattices: &Lattices<'_, T::Wide>, dloss: &[T::Wide], dx: &mut [T]) -> Result<()> {
        let has_path = |cell: &Cell| lattices.log_likelihoods[cell.index] != IMPOSSIBLE;
        for_each_rows(dx, self.classes, |rows, dx| {
            let at_durations = &mut [Real::of(0.0); MOST_DURATIONS][..self.cells.arcs.duration_count];
            try_with_scratch(2 * self.classes, |spare| {
                let (for_x, for_dx) = spare.split_at_mut(self.classes);
                for (row, dx) in rows.zip(dx.chunks_mut(self.classes)) {
                    let Some(cell) = self.cells.at(row).filter(has_path) else {
                        dx.fill(T::default());
                        continue;
                    };
                    let ([blank, label], total) = lattices.gradient(
                        self.cells,
                        &cell,
                        self.options.gradient,
                        dloss[cell.index],
                        at_durations,
                    );
                    if total.as_f64() == 0.0 {
                        dx.fill(T::default());
                    } else {
                        let (scores, [largest, log_sum]) =
                            (T::widened(self.scores(row), for_x), lattices.normalizers[row]);
                        T::write_wide(dx, for_dx, |dx| {
                            spread(scores, Normalizer { largest, log_sum }, total, dx)
                        });
                    }
                    dx[self.options.blank] = T::narrow(blank);
                    if cell.has_label() {
                        dx[self.label(cell.index, cell.step) as usize] = T::narrow(label);
                    }
                    dx[self.tokens()..]
                        .iter_mut()
                        .zip(&*at_durations)
                        .for_each(|(dx, &slope)| *dx = T::narrow(slope));
                }
            })
        })
    }
}

/// Shares `total` among the classes, by their probabilities.
pub(in crate::sequence::transducer) fn spread<W: Real>(
    scores: &[W],
    normalizer: Normalizer<W>,
    total: W,
    dx: &mut [W],
) {
    vectorized! {
        let (normalizer, total) = (normalizer, total);
        for (dx, &score) in dx.iter_mut().zip(scores) {
            *dx = normalizer.log_prob(score).simd_exp() * total;
        }
    }
}
