//! α and β.

use std::ops::Range;

use ndgraph_shape::Result;

use super::{CELL_COST, Cells, IMPOSSIBLE, Lattices, durations::Weights};
use crate::{
    cpu::{
        Real,
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
    },
    sequence::{
        sequence_loss::log_add_exp_in,
        transducer::{Item, loss::Sweep},
    },
    vectorized,
};

pub(super) fn sweep<W: Real>(cells: Cells<'_>, lattices: &mut Lattices<'_, W>, sums: Sweep) -> Result<()> {
    let Cells { items, arcs, .. } = cells;
    for item in items.iter().filter(|item| arcs.shears(item)).map(|item| arcs.swept(item)) {
        if let Some(last) = item.frames.checked_sub(1) {
            lattices.edges[item.first_row + item.slot(last, item.steps - 1)] = [W::zero(), W::neg_infinity()];
        }
    }
    let (edges, durations) = (&*lattices.edges, &*lattices.durations);
    let (rows, directions) = (edges.len(), 1 + usize::from(sums == Sweep::Both));
    let (paths, log_likelihoods) =
        (SharedSlice::new(lattices.paths), SharedSlice::new(lattices.log_likelihoods));
    for_each_range(items.len() * directions, CELL_COST * rows / items.len().max(1), &|tasks| {
        for task in tasks {
            let (index, gives_loss) = (task / directions, task % directions == 0);
            // With durations it is β that gives the loss, since the end has several arcs and the start is one cell.
            let (item, is_beta) = (arcs.swept(&items[index]), gives_loss == (arcs.duration_count > 0));
            let (first, weights) =
                (usize::from(is_beta) * rows + item.first_row, Weights::of(item, arcs, edges, durations));
            // SAFETY: items do not overlap, and only this task has this direction of this one.
            let own = unsafe { paths.part(first..first + item.cells()) };
            let log_likelihood = match (is_beta, gives_loss) {
                (false, true) if sums == Sweep::BestPath => {
                    sweep_alpha::<W, true>(&item, weights.edges, own)?
                }
                (false, true) => sweep_alpha::<W, false>(&item, weights.edges, own)?,
                (true, true) => weights.sweep_beta(own),
                (true, false) => {
                    sweep_beta(&item, weights.edges, own)?;
                    continue;
                }
                (false, false) => {
                    weights.sweep_alpha(own);
                    continue;
                }
            };
            // SAFETY: as above.
            unsafe { log_likelihoods.part(index..index + 1)[0] = log_likelihood };
        }
        Ok(())
    })
}

/// It passes NaN on.
#[inline(always)]
fn larger(a: f64, b: f64) -> f64 {
    if a > b || a.is_nan() { a } else { b }
}

/// The steps that each diagonal crosses, and its slots from the item's first.
fn diagonals(item: &Item) -> impl DoubleEndedIterator<Item = (Range<usize>, Range<usize>)> {
    let Item { frames, steps, .. } = *item;
    (0..if frames == 0 { 0 } else { frames + steps - 1 }).map(move |diagonal| {
        let (first, end) = ((diagonal + 1).saturating_sub(frames), steps.min(diagonal + 1));
        let line = diagonal % frames * steps;
        (first..end, line + first..line + end)
    })
}

/// Returns the log-likelihood, or with `BEST` that of the best path.
fn sweep_alpha<W: Real, const BEST: bool>(item: &Item, edges: &[[W; 2]], alpha: &mut [f64]) -> Result<f64> {
    try_with_scratch(2 * item.steps + 1, |arriving: &mut [f64]| {
        arriving.fill(IMPOSSIBLE);
        let (by_blank, by_label) = arriving.split_at_mut(item.steps);
        by_blank[0] = 0.0;
        vectorized! {
            for (steps, slots) in diagonals(item) {
                let (alpha, edges) = (&mut alpha[slots.clone()], &edges[slots]);
                let by_blank = &mut by_blank[steps.clone()];
                for (alpha, (&a, &b)) in alpha.iter_mut().zip(by_blank.iter().zip(&by_label[steps.start..])) {
                    *alpha = if BEST { larger(a, b) } else { log_add_exp_in::<W, f64>(a, b) };
                }
                let leaving = by_blank.iter_mut().zip(&mut by_label[steps.start + 1..]);
                for ((by_blank, by_label), (alpha, [blank, label])) in leaving.zip(alpha.iter().zip(edges)) {
                    (*by_blank, *by_label) = (alpha + blank.as_f64(), alpha + label.as_f64());
                }
            }
        }
        by_blank[item.steps - 1]
    })
}

fn sweep_beta<W: Real>(item: &Item, edges: &[[W; 2]], beta: &mut [f64]) -> Result<()> {
    try_with_scratch(item.steps + 1, |later: &mut [f64]| {
        later.fill(IMPOSSIBLE);
        later[item.steps - 1] = 0.0;
        vectorized! {
            for (steps, slots) in diagonals(item).rev() {
                let (beta, edges) = (&mut beta[slots.clone()], &edges[slots]);
                let after = later[steps.start..].iter().zip(&later[steps.start + 1..]);
                for ((beta, [blank, label]), (after_blank, after_label)) in beta.iter_mut().zip(edges).zip(after) {
                    *beta = log_add_exp_in::<W, f64>(after_blank + blank.as_f64(), after_label + label.as_f64());
                }
                later[steps].copy_from_slice(beta);
            }
        }
    })
}
