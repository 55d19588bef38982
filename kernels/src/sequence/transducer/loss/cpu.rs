//! The loss on the CPU.

use std::ops::Range;

use ndgraph_shape::Result;

use crate::{
    Integers,
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range, for_each_rows},
        try_with_scratch,
    },
    sequence::{
        sequence_loss::{LossGradient, LossOptions, Normalizer, log_add_exp_in},
        transducer::Item,
    },
    vectorized,
};

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;
/// What a cell costs beside its row, in elements.
const CELL_COST: usize = 32;

/// The inputs of the loss. `x` has rows of `classes` scores, and `labels` a row for each item.
pub struct Loss<'a, T> {
    pub x: &'a [T],
    pub classes: usize,
    pub labels: Integers<'a>,
    pub items: &'a [Item],
    pub options: LossOptions,
}

/// The pieces of [`workspace`](super::workspace).
pub struct Lattices<'a, W> {
    pub normalizers: &'a mut [[W; 2]],
    /// The blank's log-probability, then the label's.
    pub edges: &'a mut [[W; 2]],
    pub paths: &'a mut [f64],
    pub log_likelihoods: &'a mut [f64],
}

struct LatticeCell<'a> {
    index: usize,
    item: &'a Item,
    frame: usize,
    step: usize,
}

impl<'a> LatticeCell<'a> {
    /// `None` if `row` is padding.
    fn at(items: &'a [Item], row: usize) -> Option<Self> {
        let index = items.partition_point(|item| item.first_row <= row).checked_sub(1)?;
        let item = &items[index];
        let (frame, step) = ((row - item.first_row) / item.pitch, (row - item.first_row) % item.pitch);
        (step < item.steps_in(frame)).then_some(Self { index, item, frame, step })
    }

    fn has_label(&self) -> bool {
        self.step + 1 < self.item.steps
    }

    /// The slots of this cell and of the one a frame later, which the cell a step later follows.
    fn slots(&self) -> (usize, usize) {
        let Item { frames, steps, first_row, .. } = *self.item;
        let line = (self.frame + self.step) % frames;
        let slot = |line| first_row + line * steps + self.step;
        (slot(line), slot(if line + 1 == frames { 0 } else { line + 1 }))
    }

    /// The gradient at the blank and at the label, and what exp(ℓ) is multiplied by at every other class.
    fn gradient<W: Real>(&self, lattices: &Lattices<'_, W>, gradient: LossGradient, dloss: W) -> ([W; 2], W) {
        let ((alpha, beta), (slot, later)) = (lattices.paths.split_at(lattices.edges.len()), self.slots());
        let after_blank = match (self.frame + 1 < self.item.frames, self.has_label()) {
            (true, _) => beta[later],
            (false, true) => IMPOSSIBLE,
            (false, false) => 0.0,
        };
        let after = [after_blank, if self.has_label() { beta[later + 1] } else { IMPOSSIBLE }];
        let (edges, before) = (lattices.edges[slot], alpha[slot] - lattices.log_likelihoods[self.index]);
        let uses = [0, 1].map(|edge| {
            // The derivative by a probability leaves that probability out of the path.
            let is_left_out = gradient == LossGradient::Probs && edges[edge] != W::neg_infinity();
            dloss * W::of(before + after[edge] + if is_left_out { 0.0 } else { edges[edge].as_f64() }).exp()
        });
        let total = if gradient == LossGradient::Logits { uses[0] + uses[1] } else { W::zero() };
        ([0, 1].map(|edge| share(edges[edge], total) - uses[edge]), total)
    }
}

fn share<W: Real>(log_prob: W, total: W) -> W {
    if total == W::zero() { W::zero() } else { log_prob.exp() * total }
}

impl<T: Float> Loss<'_, T> {
    /// Fills `lattices`. β is left out unless `with_beta`.
    pub fn sum_paths(&self, lattices: &mut Lattices<'_, T::Wide>, with_beta: bool) -> Result<()> {
        for (index, item) in self.items.iter().enumerate() {
            for step in 0..item.steps - 1 {
                self.options.checked_label(self.label(index, step), self.classes, index, step)?;
            }
        }
        self.find_edges(lattices)?;
        sweep(self.items, lattices, with_beta)
    }

    fn label(&self, index: usize, step: usize) -> i64 {
        self.labels.get(index * (self.labels.len() / self.items.len()) + step)
    }

    fn scores(&self, row: usize) -> &[T] {
        &self.x[row * self.classes..][..self.classes]
    }

    fn find_edges(&self, lattices: &mut Lattices<'_, T::Wide>) -> Result<()> {
        let rows = lattices.edges.len();
        let (normalizers, edges) = (SharedSlice::new(lattices.normalizers), SharedSlice::new(lattices.edges));
        for_each_range(rows, self.classes + CELL_COST, &|rows| {
            try_with_scratch(self.classes, |spare| {
                for (row, cell) in rows.filter_map(|row| Some((row, LatticeCell::at(self.items, row)?))) {
                    let (scores, slot) = (self.scores(row), cell.slots().0);
                    let normalizer = if self.options.apply_softmax {
                        Normalizer::of(T::widened(scores, spare))
                    } else {
                        Normalizer::identity()
                    };
                    let log_prob = |class: usize| normalizer.log_prob(scores[class].widen());
                    let label = if cell.has_label() {
                        log_prob(self.label(cell.index, cell.step) as usize)
                    } else {
                        Real::of(IMPOSSIBLE)
                    };
                    // SAFETY: each row is visited once, and no two cells share a slot.
                    unsafe {
                        normalizers.part(row..row + 1)[0] = [normalizer.largest, normalizer.log_sum];
                        edges.part(slot..slot + 1)[0] = [log_prob(self.options.blank), label];
                    }
                }
            })
        })
    }

    /// Writes the gradient, times each item's `dloss`. The lattices must have been filled, with β.
    pub fn gradient(&self, lattices: &Lattices<'_, T::Wide>, dloss: &[T::Wide], dx: &mut [T]) -> Result<()> {
        let has_path = |cell: &LatticeCell<'_>| lattices.log_likelihoods[cell.index] != IMPOSSIBLE;
        for_each_rows(dx, self.classes, |rows, dx| {
            try_with_scratch(2 * self.classes, |spare| {
                let (for_x, for_dx) = spare.split_at_mut(self.classes);
                for (row, dx) in rows.zip(dx.chunks_mut(self.classes)) {
                    let Some(cell) = LatticeCell::at(self.items, row).filter(has_path) else {
                        dx.fill(T::default());
                        continue;
                    };
                    let ([blank, label], total) =
                        cell.gradient(lattices, self.options.gradient, dloss[cell.index]);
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
                }
            })
        })
    }
}

/// Shares `total` among the classes, by their probabilities.
fn spread<W: Real>(scores: &[W], normalizer: Normalizer<W>, total: W, dx: &mut [W]) {
    vectorized! {
        let (normalizer, total) = (normalizer, total);
        for (dx, &score) in dx.iter_mut().zip(scores) {
            *dx = normalizer.log_prob(score).simd_exp() * total;
        }
    }
}

fn sweep<W: Real>(items: &[Item], lattices: &mut Lattices<'_, W>, with_beta: bool) -> Result<()> {
    let (edges, rows, directions) = (&*lattices.edges, lattices.edges.len(), 1 + usize::from(with_beta));
    let (paths, log_likelihoods) =
        (SharedSlice::new(lattices.paths), SharedSlice::new(lattices.log_likelihoods));
    for_each_range(items.len() * directions, CELL_COST * rows / items.len().max(1), &|tasks| {
        for task in tasks {
            let (index, direction) = (task / directions, task % directions);
            let (item, first) = (&items[index], direction * rows + items[index].first_row);
            let edges = &edges[item.first_row..][..item.cells()];
            // SAFETY: items do not overlap, and only this task has this direction of this one.
            let sums = unsafe { paths.part(first..first + item.cells()) };
            if direction == 0 {
                // SAFETY: as above.
                unsafe { log_likelihoods.part(index..index + 1)[0] = sweep_alpha(item, edges, sums)? };
            } else {
                sweep_beta(item, edges, sums)?;
            }
        }
        Ok(())
    })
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

/// Returns the log-likelihood.
fn sweep_alpha<W: Real>(item: &Item, edges: &[[W; 2]], alpha: &mut [f64]) -> Result<f64> {
    try_with_scratch(2 * item.steps + 1, |arriving: &mut [f64]| {
        arriving.fill(IMPOSSIBLE);
        let (by_blank, by_label) = arriving.split_at_mut(item.steps);
        by_blank[0] = 0.0;
        vectorized! {
            for (steps, slots) in diagonals(item) {
                let (alpha, edges) = (&mut alpha[slots.clone()], &edges[slots]);
                let by_blank = &mut by_blank[steps.clone()];
                for (alpha, (&a, &b)) in alpha.iter_mut().zip(by_blank.iter().zip(&by_label[steps.start..])) {
                    *alpha = log_add_exp_in::<W, f64>(a, b);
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
