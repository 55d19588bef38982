//! Which cell each row of scores is, and where the cell is stored.

use std::ops::Range;

use ndgraph_shape::{Result, ensure};

use super::IMPOSSIBLE;
use crate::{
    Integers,
    sequence::transducer::{Item, loss::Arcs},
};

/// The steps that have scores in a pruned lattice: `width` in each frame, from its start.
#[derive(Clone, Copy)]
pub struct Band<'a> {
    /// A row for each item.
    pub starts: Integers<'a>,
    pub width: usize,
}

/// A batch's lattices, apart from their scores.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub items: &'a [Item],
    pub arcs: &'a Arcs,
    pub band: Option<Band<'a>>,
}

pub(super) struct Cell {
    /// Of its item.
    pub index: usize,
    /// The lattice as it is swept, to which `frame` refers.
    pub item: Item,
    pub frame: usize,
    pub step: usize,
    /// From its item's first row.
    pub own_slot: usize,
    /// What the weights of its blank and its label have beside their log-probabilities.
    pub bonuses: [f64; 2],
}

impl Arcs {
    pub(super) fn durations(&self) -> impl Iterator<Item = usize> + Clone {
        self.durations[..self.duration_count].iter().map(|&duration| duration as usize)
    }

    /// Whether the item's lattice is swept with only its blanks counted as frames.
    pub(super) fn shears(&self, item: &Item) -> bool {
        self.is_modified && item.steps > 1
    }

    pub(super) fn swept(&self, item: &Item) -> Item {
        let frames =
            if self.shears(item) { (item.frames + 2).saturating_sub(item.steps) } else { item.frames };
        Item { frames, ..*item }
    }
}

impl Item {
    /// Where a cell's edges and sums are, from the item's first row.
    pub(super) fn slot(&self, frame: usize, step: usize) -> usize {
        (frame + step) % self.frames * self.steps + step
    }

    /// β of what the blank and the label of the cell at `slot` lead to, if they move on by these numbers of frames.
    #[inline]
    pub(super) fn after(
        &self,
        beta: &[f64],
        [frame, step, slot]: [usize; 3],
        [by_blank, by_label]: [usize; 2],
    ) -> [f64; 2] {
        let (has_label, left) = (step + 1 < self.steps, self.frames - frame);
        let later = |diagonals: usize| {
            let slot = slot + diagonals * self.steps;
            slot.checked_sub(beta.len()).unwrap_or(slot)
        };
        let blank = match by_blank {
            _ if (1..left).contains(&by_blank) => beta[later(by_blank)],
            _ if by_blank == left && !has_label => 0.0,
            _ => IMPOSSIBLE,
        };
        [blank, if has_label && by_label < left { beta[later(by_label + 1) + 1] } else { IMPOSSIBLE }]
    }

    pub(super) fn slots(&self) -> Range<usize> {
        self.first_row..self.first_row + self.cells()
    }
}

impl Cell {
    pub fn has_label(&self) -> bool {
        self.step + 1 < self.item.steps
    }

    pub fn slot(&self) -> usize {
        self.item.first_row + self.own_slot
    }
}

impl Cells<'_> {
    pub(super) fn check_band(&self) -> Result<()> {
        let Some(Band { starts, width }) = self.band else { return Ok(()) };
        for (index, item) in self.items.iter().enumerate() {
            let (mut least, most) = (0, item.pitch.saturating_sub(width).min(item.steps - 1) as i64);
            for frame in 0..item.frames {
                let start = starts.get(index * (starts.len() / self.items.len()) + frame);
                ensure!(
                    (0..=most).contains(&start),
                    Value,
                    "`starts` of item {index} has {start}, but must be from 0 to {most}"
                );
                ensure!(start >= least, Value, "`starts` of item {index} falls from {least} to {start}");
                least = start;
            }
        }
        Ok(())
    }

    /// `None` if `row` is padding, or if no path can pass through its cell.
    #[inline]
    pub(super) fn at(&self, row: usize) -> Option<Cell> {
        let (index, time, step) = match self.band {
            Some(Band { starts, width }) => {
                let (line, frames) = (row / width, starts.len() / self.items.len());
                (line / frames, line % frames, (starts.get(line) as usize).saturating_add(row % width))
            }
            None => {
                let index = self.items.partition_point(|item| item.first_row <= row).checked_sub(1)?;
                let Item { first_row, pitch, .. } = self.items[index];
                (index, (row - first_row) / pitch, (row - first_row) % pitch)
            }
        };
        let (given, arcs) = (&self.items[index], self.arcs);
        let (item, frame) = (arcs.swept(given), time.checked_sub(if arcs.is_modified { step } else { 0 })?);
        let earliness = (given.frames as f64 - 1.0) / 2.0 - time as f64;
        let bonuses = [-arcs.sigma, arcs.delay_penalty * earliness - arcs.sigma];
        (step < given.steps_in(time) && frame < item.frames).then(|| Cell {
            own_slot: item.slot(frame, step),
            index,
            item,
            frame,
            step,
            bonuses,
        })
    }
}
