//! Where each item's cells are, in padded and in packed arrays.

use ndgraph_runtime::fallible::try_with_capacity;
use ndgraph_shape::{Result, ensure};

use crate::{Integers, sequence::sequence_loss::checked_length};

#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransducerPacking {
    /// Every item takes `max_frames × max_steps` rows.
    Padded,
    /// Each item's rows follow those of the one before, and rows may be left over.
    Packed,
    /// Packed, with no row left over.
    Exact,
}

/// What shapes and args say about a batch. `items.cuh` declares it too.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct TransducerLayout {
    pub batch: usize,
    pub max_frames: usize,
    pub max_steps: usize,
    /// Of the whole array, padding included.
    pub rows: usize,
    /// The largest valid `g_len` or `y_len`.
    pub max_length: usize,
    pub packing: TransducerPacking,
    /// Whether an item's second length is `y_len`, which is one less than its steps, and not `g_len`.
    pub counts_labels: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub frames: usize,
    pub steps: usize,
    pub first_row: usize,
    /// How many rows apart its frames are.
    pub pitch: usize,
}

impl Item {
    pub fn cells(&self) -> usize {
        self.frames.saturating_mul(self.steps)
    }

    /// How many valid cells `frame` has.
    pub(super) fn steps_in(&self, frame: usize) -> usize {
        if frame < self.frames { self.steps } else { 0 }
    }

    pub(super) fn row(&self, frame: usize, step: usize) -> usize {
        self.first_row + frame * self.pitch + step
    }
}

impl TransducerLayout {
    /// Of padded lattices with `steps` steps, whose labels have `max_labels` columns.
    pub fn padded(batch: usize, frames: usize, steps: usize, max_labels: usize) -> Self {
        Self {
            batch,
            max_frames: frames,
            max_steps: steps,
            rows: batch.saturating_mul(frames).saturating_mul(steps),
            max_length: max_labels.min(steps.saturating_sub(1)),
            packing: TransducerPacking::Padded,
            counts_labels: true,
        }
    }

    pub fn is_packed(&self) -> bool {
        self.packing != TransducerPacking::Padded
    }

    /// Checks each item's pair of lengths, and places it.
    pub fn place(&self, lengths: impl Iterator<Item = (i64, i64)>) -> Result<Vec<Item>> {
        let second_name = if self.counts_labels { "y_len" } else { "g_len" };
        let (mut items, mut first_row) = (try_with_capacity(self.batch)?, 0usize);
        for (index, (frames, second)) in lengths.enumerate() {
            let frames = checked_length("f_len", frames, index, self.max_frames)?;
            let steps = checked_length(second_name, second, index, self.max_length)?
                + usize::from(self.counts_labels);
            let (reserved, pitch) =
                if self.is_packed() { (frames, steps) } else { (self.max_frames, self.max_steps) };
            items.push(Item { frames, steps, first_row, pitch });
            first_row = first_row.saturating_add(reserved.saturating_mul(pitch));
        }
        Ok(items)
    }

    /// Places the items, and checks a packed array's size and `batch_offset` against them.
    pub fn items(
        &self,
        [frames, second]: [Integers<'_>; 2],
        batch_offset: Option<Integers<'_>>,
    ) -> Result<Vec<Item>> {
        let items = self.place(frames.iter().zip(second.iter()))?;
        if !self.is_packed() {
            return Ok(items);
        }
        let (rows, mut cells) = (self.rows, 0);
        for (index, item) in items.iter().enumerate() {
            cells = item.first_row.saturating_add(item.cells());
            if let Some(given) = batch_offset.map(|offsets| offsets.get(index)) {
                ensure!(
                    usize::try_from(given) == Ok(cells),
                    Value,
                    "`batch_offset` of item {index} is {given}, but the lengths give {cells}"
                );
            }
        }
        let fits = if self.packing == TransducerPacking::Exact { cells == rows } else { cells <= rows };
        ensure!(fits, Value, "the lengths give {cells} cells, but the packed array has {rows} rows");
        Ok(items)
    }
}
