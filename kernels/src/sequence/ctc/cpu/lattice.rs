//! The forward and backward recurrences over one item's lattice.
//!
//! A *column* holds one frame's states: the m + 1 blanks, then a zero, then the m labels. The zero stands for the
//! label before the first. β is α of the reversed labels over reversed time, so one recurrence serves both.

use std::iter::{once, zip};

use ndgraph_runtime::fallible::{try_collect, try_vec};
use ndgraph_shape::Result;

use super::{inputs::can_skip_to, scaled::Scaled};
use crate::{
    cpu::{Real, lanes::sum_of},
    sequence::{ctc::CHUNK, sequence_loss::LossGradient},
    vectorized,
};

/// Fills its slice with the log-probabilities that a frame gives to [`Lattice::classes`].
pub(super) type ReadFrame<'a, A> = &'a dyn Fn(usize, &mut [A]);

pub(super) struct Lattice {
    frames: usize,
    /// The blank, then each class that is among the labels, once.
    pub classes: Vec<usize>,
    /// Where each label is in `classes`.
    slots: Vec<usize>,
}

impl Lattice {
    pub fn new(frames: usize, labels: &[usize], blank: usize) -> Result<Self> {
        let mut distinct = try_collect(labels.iter().copied())?;
        distinct.sort_unstable();
        distinct.dedup();
        let slots =
            try_collect(labels.iter().map(|label| 1 + distinct.partition_point(|class| class < label)))?;
        Ok(Self { frames, classes: try_collect(once(blank).chain(distinct))?, slots })
    }

    fn column_len(&self) -> usize {
        2 * (self.slots.len() + 1)
    }

    /// The probability of the labels. α at the start of each chunk goes to `checkpoints`, while they last.
    pub fn likelihood<A: Real>(
        &self,
        read: ReadFrame<'_, A>,
        checkpoints: &mut [Scaled<A>],
    ) -> Result<Scaled<A>> {
        let (mut alpha, mut emissions) = (LatticeRecurrence::new(self.slots.iter())?, Emissions::new(self)?);
        let (mut checkpoints, mut arriving) =
            (checkpoints.chunks_mut(self.column_len()), try_vec(Scaled::zero(), self.column_len())?);
        for frame in 0..self.frames {
            if frame % CHUNK == 0 {
                alpha.normalize();
                checkpoints.next().into_iter().for_each(|saved| saved.copy_from_slice(&alpha.column));
            }
            emissions.read(read, frame);
            alpha.step(&emissions.probs, &mut arriving);
        }
        Ok(alpha.column[self.slots.len()] + alpha.column[self.column_len() - 1])
    }

    /// Calls `write(frame, gradient)` with each frame's gradient at [`Self::classes`].
    pub fn gradient<A: Real>(
        &self,
        read: ReadFrame<'_, A>,
        checkpoints: &[Scaled<A>],
        likelihood: Scaled<A>,
        kind: LossGradient,
        write: &dyn Fn(usize, &[A]),
    ) -> Result<()> {
        let len = self.column_len();
        let mut alpha = LatticeRecurrence::new(self.slots.iter())?;
        let mut beta = LatticeRecurrence::new(self.slots.iter().rev())?;
        let mut emissions = (0..CHUNK).map(|_| Emissions::new(self)).collect::<Result<Vec<_>>>()?;
        let (mut arriving, mut leaving) =
            (try_vec(Scaled::zero(), CHUNK * len)?, try_vec(Scaled::zero(), len)?);
        let mut posterior = Posterior::new(self, likelihood, kind)?;
        for start in (0..self.frames).step_by(CHUNK).rev() {
            let frames = start..self.frames.min(start + CHUNK);
            alpha.column.copy_from_slice(&checkpoints[start / CHUNK * len..][..len]);
            for (frame, (emissions, arriving)) in
                zip(frames.clone(), zip(&mut emissions, arriving.chunks_mut(len)))
            {
                emissions.read(read, frame);
                alpha.step(&emissions.probs, arriving);
            }
            beta.normalize();
            for (frame, (emissions, arriving)) in zip(frames, zip(&emissions, arriving.chunks(len))).rev() {
                beta.step(&emissions.probs, &mut leaving);
                write(frame, posterior.gradient(&emissions.probs, arriving, &leaving));
            }
        }
        Ok(())
    }
}

/// The probabilities that one frame gives to [`Lattice::classes`].
struct Emissions<A> {
    log_probs: Vec<A>,
    probs: Vec<Scaled<A>>,
}

impl<A: Real> Emissions<A> {
    fn new(lattice: &Lattice) -> Result<Self> {
        let len = lattice.classes.len();
        Ok(Self { log_probs: try_vec(A::zero(), len)?, probs: try_vec(Scaled::zero(), len)? })
    }

    fn read(&mut self, read: ReadFrame<'_, A>, frame: usize) {
        read(frame, &mut self.log_probs);
        vectorized! {
            for (prob, &log_prob) in zip(&mut self.probs, &self.log_probs) {
                *prob = Scaled::from_log(log_prob);
            }
        }
    }
}

struct LatticeRecurrence<A> {
    slots: Vec<usize>,
    can_skip: Vec<bool>,
    column: Vec<Scaled<A>>,
}

impl<A: Real> LatticeRecurrence<A> {
    /// Before the first frame, all paths are in the first blank.
    fn new<'a>(slots: impl Iterator<Item = &'a usize>) -> Result<Self> {
        let slots = try_collect(slots.copied())?;
        let mut column = try_vec(Scaled::zero(), 2 * (slots.len() + 1))?;
        column[0] = Scaled::one();
        let can_skip = try_collect((0..slots.len()).map(|position| can_skip_to(&slots, position)))?;
        Ok(Self { slots, can_skip, column })
    }

    fn normalize(&mut self) {
        vectorized! {
            for state in &mut self.column {
                *state = state.normalized();
            }
        }
    }

    /// Advances by a frame. `arriving` gets what reaches each state, before the frame's `probs` weigh it.
    fn step(&mut self, probs: &[Scaled<A>], arriving: &mut [Scaled<A>]) {
        let count = self.slots.len();
        let (blanks, labels) = self.column.split_at_mut(count + 1);
        let (to_blanks, to_labels) = arriving.split_at_mut(count + 1);
        vectorized! {
            for (to_blank, (&blank, &label_before)) in zip(&mut *to_blanks, zip(&*blanks, &*labels)) {
                *to_blank = blank + label_before;
            }
            // What reaches a blank is also all that can enter the label after it, so sums have only two terms.
            let entries = zip(&self.can_skip, zip(&*to_blanks, &*blanks));
            for ((to_label, &label), (&can_skip, (&to_blank, &blank))) in zip(zip(&mut to_labels[1..], &labels[1..]), entries) {
                *to_label = label + Scaled::select(can_skip, to_blank, blank);
            }
            let blank_prob = probs[0];
            for (blank, &to_blank) in zip(blanks, &*to_blanks) {
                *blank = to_blank * blank_prob;
            }
            for (label, (&to_label, &slot)) in zip(&mut labels[1..], zip(&to_labels[1..], &self.slots)) {
                *label = to_label * probs[slot];
            }
        }
    }
}

/// Turns what arrives at a frame's states and what leaves them into its gradient.
struct Posterior<'a, A> {
    slots: &'a [usize],
    inverse_likelihood: Scaled<A>,
    kind: LossGradient,
    weights: Vec<Scaled<A>>,
    blank_uses: Vec<A>,
    gradient: Vec<A>,
}

impl<'a, A: Real> Posterior<'a, A> {
    fn new(lattice: &'a Lattice, likelihood: Scaled<A>, kind: LossGradient) -> Result<Self> {
        Ok(Self {
            slots: &lattice.slots,
            inverse_likelihood: likelihood.normalized().recip(),
            kind,
            weights: try_vec(Scaled::zero(), lattice.classes.len())?,
            blank_uses: try_vec(A::zero(), lattice.slots.len() + 1)?,
            gradient: try_vec(A::zero(), lattice.classes.len())?,
        })
    }

    /// `leaving` is a column of the reversed lattice.
    fn gradient(&mut self, probs: &[Scaled<A>], arriving: &[Scaled<A>], leaving: &[Scaled<A>]) -> &[A] {
        let (kind, inverse_likelihood) = (self.kind, self.inverse_likelihood);
        let (to_blanks, to_labels) = arriving.split_at(self.slots.len() + 1);
        let (from_blanks, from_labels) = leaving.split_at(self.slots.len() + 1);
        vectorized! {
            for ((weight, gradient), &prob) in zip(zip(&mut self.weights, &mut self.gradient), probs) {
                // Leaving the probability out, rather than dividing by it later, is exact where γ underflows.
                *weight = Scaled::select(kind == LossGradient::Probs, prob.indicator(), prob) * inverse_likelihood;
                *gradient = if kind == LossGradient::Logits { prob.value() } else { A::zero() };
            }
            let blank_weight = self.weights[0];
            for (used, (&to, &from)) in zip(&mut self.blank_uses, zip(to_blanks, from_blanks.iter().rev())) {
                *used = (to * from * blank_weight).value();
            }
            self.gradient[0] -= sum_of(&self.blank_uses, |used| used);
            for (&slot, (&to, &from)) in zip(self.slots, zip(&to_labels[1..], from_labels.iter().rev())) {
                self.gradient[slot] -= (to * from * self.weights[slot]).value();
            }
        }
        &self.gradient
    }
}
