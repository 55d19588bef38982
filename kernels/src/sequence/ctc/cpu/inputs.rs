//! The inputs of the CTC ops, with their lengths and labels checked.

use std::ops::Range;

use ndgraph_runtime::fallible::try_with_capacity;
use ndgraph_shape::{Result, ensure};

use crate::{
    Integers,
    cpu::{Float, Real, parallel::for_each_range, try_with_scratch},
    sequence::{
        ctc::{LabelSizes, Sizes},
        sequence_loss::{LossOptions, Normalizer, checked_length},
    },
};

type ItemWork<'a, W> = &'a (dyn Fn(usize, &mut [W]) -> Result<()> + Sync);

pub struct Scores<'a, T> {
    x: &'a [T],
    pub sizes: Sizes,
    pub options: LossOptions,
    /// How many frames each item has.
    pub(super) lengths: Vec<usize>,
}

impl<'a, T: Float> Scores<'a, T> {
    pub fn new(x: &'a [T], lengths: Integers<'_>, sizes: Sizes, options: LossOptions) -> Result<Self> {
        Ok(Self { x, sizes, options, lengths: checked_lengths("input_lengths", lengths, sizes.frames)? })
    }

    /// Where a frame is, in the scores and in their gradient.
    pub(super) fn span(&self, item: usize, frame: usize) -> Range<usize> {
        let start = self.sizes.row(item, frame) * self.sizes.classes;
        start..start + self.sizes.classes
    }

    pub(super) fn frame(&self, item: usize, frame: usize) -> &'a [T] {
        &self.x[self.span(item, frame)]
    }

    pub(super) fn normalizer<A: Real>(&self, frame: &[A]) -> Normalizer<A> {
        if self.options.apply_softmax { Normalizer::of(frame) } else { Normalizer::identity() }
    }

    /// Runs `work(item, spare)` for each item, in parallel. `spare` has room to widen a frame.
    pub(super) fn for_each_item(&self, work: ItemWork<'_, T::Wide>) -> Result<()> {
        let Sizes { frames, batch, classes, .. } = self.sizes;
        // With no frames, nothing bounds the number of classes.
        let spare_len = classes * frames.min(1);
        for_each_range(batch, frames * classes.max(64), &|mut items| {
            try_with_scratch(spare_len, |spare| items.try_for_each(|item| work(item, spare)))?
        })
    }
}

fn checked_lengths(name: &str, lengths: Integers<'_>, limit: usize) -> Result<Vec<usize>> {
    let mut checked = try_with_capacity(lengths.len())?;
    for (item, length) in lengths.iter().enumerate() {
        checked.push(checked_length(name, length, item, limit)?);
    }
    Ok(checked)
}

/// The labels of each item.
pub struct Transcripts {
    labels: Vec<usize>,
    /// Where each item's labels start, and then where the last one's end.
    starts: Vec<usize>,
}

impl Transcripts {
    pub fn new(
        labels: Integers<'_>,
        lengths: Integers<'_>,
        sizes: LabelSizes,
        classes: usize,
        options: LossOptions,
    ) -> Result<Self> {
        let lengths = checked_lengths("label_lengths", lengths, sizes.width)?;
        let (total, count) = (lengths.iter().sum::<usize>(), sizes.count);
        ensure!(
            !sizes.is_concatenated || total == count,
            Value,
            "`label_lengths` sum to {total}, but there are {count} concatenated labels"
        );
        let mut checked =
            Self { labels: try_with_capacity(total)?, starts: try_with_capacity(lengths.len() + 1)? };
        checked.starts.push(0);
        for (item, &length) in lengths.iter().enumerate() {
            let start = if sizes.is_concatenated { checked.labels.len() } else { item * sizes.width };
            for position in 0..length {
                checked.labels.push(options.checked_label(
                    labels.get(start + position),
                    classes,
                    item,
                    position,
                )?);
            }
            checked.starts.push(checked.labels.len());
        }
        Ok(checked)
    }

    pub(super) fn of(&self, item: usize) -> &[usize] {
        &self.labels[self.starts[item]..self.starts[item + 1]]
    }
}

/// Whether a path may go to the label at `position` straight from the one before, without a blank between.
pub(super) fn can_skip_to(labels: &[usize], position: usize) -> bool {
    position > 0 && labels[position] != labels[position - 1]
}
