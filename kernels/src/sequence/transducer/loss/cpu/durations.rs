//! Lattices whose arcs skip frames.

use super::{IMPOSSIBLE, Lattices, cells::Cell};
use crate::{
    cpu::Real,
    sequence::transducer::{
        Item,
        loss::{Arcs, MOST_DURATIONS},
    },
};

/// One item's weights, from its first row.
pub(super) struct Weights<'a, W> {
    pub item: Item,
    pub arcs: &'a Arcs,
    pub edges: &'a [[W; 2]],
    /// Those of each slot's durations are adjacent.
    pub durations: &'a [W],
}

fn log_sum_exp<W: Real>(terms: &[[f64; 2]]) -> f64 {
    let largest = terms.as_flattened().iter().copied().fold(IMPOSSIBLE, f64::max);
    let shift = if largest == IMPOSSIBLE { 0.0 } else { largest };
    let sum = terms.as_flattened().iter().fold(W::zero(), |sum, term| sum + W::of(term - shift).exp());
    shift + sum.ln().as_f64()
}

impl<'a, W: Real> Weights<'a, W> {
    pub fn of(item: Item, arcs: &'a Arcs, edges: &'a [[W; 2]], durations: &'a [W]) -> Self {
        Self {
            item,
            arcs,
            edges: &edges[item.slots()],
            durations: &durations[item.first_row * arcs.duration_count..],
        }
    }

    fn arc(&self, slot: usize, edge: usize, which: usize) -> f64 {
        self.edges[slot][edge].as_f64() + self.durations[slot * self.arcs.duration_count + which].as_f64()
    }

    /// For each duration, the sums over the paths that leave a cell by a blank and by a label.
    fn leaving(&self, beta: &[f64], frame: usize, step: usize, terms: &mut [[f64; 2]]) {
        let slot = self.item.slot(frame, step);
        for (which, (duration, terms)) in self.arcs.durations().zip(terms).enumerate() {
            let [blank, label] = self.item.after(beta, [frame, step, slot], [duration; 2]);
            *terms = [self.arc(slot, 0, which) + blank, self.arc(slot, 1, which) + label];
        }
    }

    fn cells(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let steps = self.item.steps;
        (0..self.item.frames).flat_map(move |frame| (0..steps).map(move |step| (frame, step)))
    }

    /// Returns the log-likelihood.
    pub fn sweep_beta(&self, beta: &mut [f64]) -> f64 {
        let terms = &mut [[0.0; 2]; MOST_DURATIONS][..self.arcs.duration_count];
        for (frame, step) in self.cells().rev() {
            self.leaving(beta, frame, step, terms);
            beta[self.item.slot(frame, step)] = log_sum_exp::<W>(terms);
        }
        beta.first().copied().unwrap_or(if self.item.steps == 1 { 0.0 } else { IMPOSSIBLE })
    }

    pub fn sweep_alpha(&self, alpha: &mut [f64]) {
        let terms = &mut [[0.0; 2]; MOST_DURATIONS][..self.arcs.duration_count];
        for (frame, step) in self.cells() {
            for (which, (duration, terms)) in self.arcs.durations().zip(&mut *terms).enumerate() {
                let arriving = |edge: usize, exists: bool| match exists && duration <= frame {
                    true => {
                        let slot = self.item.slot(frame - duration, step - edge);
                        alpha[slot] + self.arc(slot, edge, which)
                    }
                    false => IMPOSSIBLE,
                };
                *terms = [arriving(0, duration > 0), arriving(1, step > 0)];
            }
            alpha[self.item.slot(frame, step)] =
                if frame + step == 0 { 0.0 } else { log_sum_exp::<W>(terms) };
        }
    }
}

/// Gives the uses of a cell's blank and label, times `dloss`, and writes the gradient of its durations' scores.
pub(super) fn uses<W: Real>(
    cell: &Cell,
    arcs: &Arcs,
    lattices: &Lattices<'_, W>,
    dloss: W,
    slopes: &mut [W],
) -> [W; 2] {
    let ((alpha, beta), slot) = (lattices.paths.split_at(lattices.edges.len()), cell.slot());
    let terms = &mut [[0.0; 2]; MOST_DURATIONS][..arcs.duration_count];
    let weights = Weights::of(cell.item, arcs, lattices.edges, lattices.durations);
    weights.leaving(&beta[cell.item.slots()], cell.frame, cell.step, terms);
    let (before, mut uses) = (alpha[slot] - lattices.log_likelihoods[cell.index], [W::zero(); 2]);
    for (slope, terms) in slopes.iter_mut().zip(&*terms) {
        let [blank, label] = terms.map(|term| dloss * W::of(before + term).exp());
        (uses, *slope) = ([uses[0] + blank, uses[1] + label], -(blank + label));
    }
    for (slope, &log_prob) in slopes.iter_mut().zip(&lattices.durations[slot * arcs.duration_count..]) {
        *slope += super::share(log_prob, uses[0] + uses[1]);
    }
    uses
}
