//! The loss and its gradient. One pass over the rows writes the part of the gradient that needs no lattice, and each
//! item's lattice then rewrites the few classes that are its labels.

use std::iter::zip;

use ndgraph_runtime::fallible::try_vec;
use ndgraph_shape::Result;

use super::{Scores, Transcripts, lattice::Lattice, scaled::Scaled};
use crate::{
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
    },
    sequence::{
        ctc::{CHUNK, LabelSizes, Sizes},
        sequence_loss::{LossGradient, Normalizer},
    },
    vectorized,
};

/// How many elements of the accumulator's dtype [`loss`] needs: a normaliser for each row, then the checkpoints.
pub fn loss_workspace_len(sizes: Sizes, labels: LabelSizes, with_gradient: bool) -> usize {
    let pairs = if with_gradient { labels.strips(sizes, 1) } else { 0 };
    pairs.saturating_mul(sizes.chunks()).saturating_mul(2).saturating_add(sizes.rows()).saturating_mul(2)
}

/// Gives the losses. Each item's part of `gradient` is multiplied by its element of `scales`, if there are any.
pub fn loss<T: Float>(
    scores: &Scores<'_, T>,
    transcripts: &Transcripts,
    scales: Option<&[T::Wide]>,
    gradient: Option<&mut [T]>,
    workspace: &mut [T::Wide],
) -> Result<Vec<T::Wide>> {
    let (normalizers, checkpoints) = workspace.split_at_mut(2 * scores.sizes.rows());
    let normalizers = normalizers.as_chunks_mut().0;
    let batch = LossBatch { scores, transcripts, scales, gradient: gradient.map(SharedSlice::new) };
    batch.normalize_rows(normalizers)?;

    let mut starts = try_vec(0, scores.sizes.batch + 1)?;
    (0..scores.sizes.batch).for_each(|item| starts[item + 1] = starts[item] + batch.checkpoints_len(item));
    let mut losses = try_vec(Real::of(0.0), scores.sizes.batch)?;
    let shared_losses = SharedSlice::new(&mut losses);
    let checkpoints = SharedSlice::new(bytemuck::cast_slice_mut(checkpoints));
    scores.for_each_item(&|item, _| {
        // SAFETY: each item is visited once, and these parts are its own.
        let (loss, checkpoints) =
            unsafe { (shared_losses.part(item..item + 1), checkpoints.part(starts[item]..starts[item + 1])) };
        loss[0] = Real::of(scores.options.loss(batch.run_lattice(item, normalizers, checkpoints)?));
        Ok(())
    })?;
    Ok(losses)
}

struct LossBatch<'a, T: Float> {
    scores: &'a Scores<'a, T>,
    transcripts: &'a Transcripts,
    scales: Option<&'a [T::Wide]>,
    gradient: Option<SharedSlice<'a, T>>,
}

impl<T: Float> LossBatch<'_, T> {
    fn scale(&self, item: usize) -> T::Wide {
        self.scales.map_or(Real::of(1.0), |scales| scales[item])
    }

    fn labels_fit(&self, item: usize) -> bool {
        self.transcripts.of(item).len() <= self.scores.lengths[item]
    }

    fn checkpoints_len(&self, item: usize) -> usize {
        let column_len = 2 * (self.transcripts.of(item).len() + 1);
        let is_needed = self.gradient.is_some() && self.labels_fit(item);
        if is_needed { self.scores.lengths[item].div_ceil(CHUNK) * column_len } else { 0 }
    }

    /// Finds each row's normaliser, and writes the gradient of the classes that no path uses.
    fn normalize_rows(&self, normalizers: &mut [[T::Wide; 2]]) -> Result<()> {
        let (scores, sizes, normalizers) = (self.scores, self.scores.sizes, SharedSlice::new(normalizers));
        for_each_range(sizes.rows(), sizes.classes, &|rows| {
            try_with_scratch(2 * sizes.classes, |spare: &mut [T::Wide]| {
                let (for_x, for_gradient) = spare.split_at_mut(sizes.classes);
                // SAFETY: the ranges of rows are disjoint.
                for (row, saved) in zip(rows.clone(), unsafe { normalizers.part(rows) }) {
                    let (item, frame) = sizes.item_and_frame(row);
                    // SAFETY: as above.
                    let gradient =
                        self.gradient.as_ref().map(|all| unsafe { all.part(scores.span(item, frame)) });
                    if frame >= scores.lengths[item] {
                        gradient.into_iter().for_each(bytemuck::fill_zeroes);
                        continue;
                    }
                    let x = T::widened(scores.frame(item, frame), for_x);
                    let normalizer = scores.normalizer(x);
                    *saved = [normalizer.largest, normalizer.log_sum];
                    match gradient {
                        Some(gradient) if scores.options.gradient == LossGradient::Logits => {
                            T::write_wide(gradient, for_gradient, |y| {
                                write_probs(x, normalizer, self.scale(item), y)
                            });
                        }
                        other => other.into_iter().for_each(bytemuck::fill_zeroes),
                    }
                }
            })
        })
    }

    /// Completes an item's gradient, and gives its log-likelihood.
    fn run_lattice(
        &self,
        item: usize,
        normalizers: &[[T::Wide; 2]],
        checkpoints: &mut [Scaled<T::Wide>],
    ) -> Result<f64> {
        let (scores, frames) = (self.scores, self.scores.lengths[item]);
        // Labels that cannot fit have no path, but the blanks must still be read in case a frame is NaN.
        let labels = if self.labels_fit(item) { self.transcripts.of(item) } else { &[] };
        let lattice = Lattice::new(frames, labels, scores.options.blank)?;
        let read = |frame: usize, log_probs: &mut [T::Wide]| {
            let (x, [largest, log_sum]) =
                (scores.frame(item, frame), normalizers[scores.sizes.row(item, frame)]);
            for (log_prob, &class) in zip(log_probs, &lattice.classes) {
                *log_prob = Normalizer { largest, log_sum }.log_prob(x[class].widen());
            }
        };
        let likelihood = lattice.likelihood(&read, checkpoints)?;
        let log_likelihood = likelihood.log() + if self.labels_fit(item) { 0.0 } else { f64::NEG_INFINITY };

        let Some(gradient) = &self.gradient else { return Ok(log_likelihood) };
        // SAFETY: an item's frames are touched only by the one call for that item, and one at a time.
        let row = |frame| unsafe { gradient.part(scores.span(item, frame)) };
        if log_likelihood.is_finite() {
            lattice.gradient(&read, checkpoints, likelihood, scores.options.gradient, &|frame, values| {
                let (row, scale) = (row(frame), self.scale(item));
                zip(&lattice.classes, values)
                    .for_each(|(&class, &value)| row[class] = T::narrow(value * scale));
            })?;
        } else if log_likelihood == f64::NEG_INFINITY {
            (0..frames).map(row).for_each(bytemuck::fill_zeroes);
        }
        Ok(log_likelihood)
    }
}

fn write_probs<A: Real>(x: &[A], normalizer: Normalizer<A>, scale: A, y: &mut [A]) {
    vectorized! {
        for (y, &x) in zip(y, x) {
            *y = normalizer.log_prob(x).simd_exp() * scale;
        }
    }
}
