//! Weights in the order in which the tiles read them.

use ndgraph_shape::Result;

use super::tiles::depth_unit;
use crate::{cpu::parallel::for_each_rows, nn::conv::Conv, vectorized};

/// Columns whose words lie side by side.
pub(super) const PANEL_COLS: usize = 16;

/// A c-order array `[runs, run_len, groups, columns]` of weights that take `size` bytes each. Once they are packed, each
/// run starts on a word and each group on a panel. A panel ends with a line of its columns' sums.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Panels {
    pub runs: usize,
    pub run_len: usize,
    pub groups: usize,
    pub columns: usize,
    pub size: usize,
}

impl Panels {
    /// For HWIO weights, with a run for the taps that are adjacent in an image.
    pub fn of(conv: &Conv, size: usize) -> Self {
        let (runs, run_len) = (conv.window.taps() / conv.run_taps(), conv.run_taps() * conv.group_channels());
        Self { runs, run_len, groups: conv.groups, columns: conv.group_filters(), size }
    }

    pub(super) fn run_bytes(&self) -> usize {
        self.run_len * self.size
    }

    pub(super) fn run_lines(&self) -> usize {
        self.run_bytes().div_ceil(4)
    }

    /// Those that hold weights.
    pub(super) fn lines(&self) -> usize {
        self.runs * self.run_lines()
    }

    pub(super) fn panel_len(&self) -> usize {
        (self.lines().next_multiple_of(depth_unit()) + 1) * PANEL_COLS
    }

    /// Where the panel with a group's column starts.
    pub(super) fn start(&self, group: usize, column: usize) -> usize {
        (group * self.columns.div_ceil(PANEL_COLS) + column / PANEL_COLS) * self.panel_len()
    }

    /// In words.
    pub fn packed_len(&self) -> usize {
        self.start(self.groups, 0)
    }

    /// Packs `weights`, with the bits of `flip` inverted in each byte. The sums take the bytes as signed.
    pub fn pack(&self, weights: &[u8], flip: u8, packed: &mut [i32]) -> Result<()> {
        let &Self { runs, run_len, groups, columns, size } = self;
        let panels = columns.div_ceil(PANEL_COLS);
        for_each_rows(packed, self.panel_len(), |numbers, packed| {
            packed.fill(0);
            for (number, words) in numbers.zip(packed.chunks_exact_mut(self.panel_len())) {
                let (group, first) = (number / panels, number % panels * PANEL_COLS);
                let (lines, used) = (words.as_chunks_mut::<PANEL_COLS>().0, PANEL_COLS.min(columns - first));
                let Some((sums, lines)) = lines.split_last_mut() else { continue };
                vectorized! {
                    for (run, lines) in lines.chunks_exact_mut(self.run_lines()).take(runs).enumerate() {
                        for at in 0..run_len {
                            let from = &weights[(((run * run_len + at) * groups + group) * columns + first) * size..];
                            for byte in 0..size {
                                let (place, mut row) = (at * size + byte, [flip; PANEL_COLS]);
                                match from.first_chunk().filter(|_| size == 1 && used == PANEL_COLS) {
                                    Some(whole) => row = *whole,
                                    None => (0..used).for_each(|col| row[col] = from[col * size + byte]),
                                }
                                for (col, word) in lines[place / 4].iter_mut().enumerate() {
                                    *word |= i32::from(row[col] ^ flip) << (place % 4 * 8);
                                    sums[col] = sums[col].wrapping_add((row[col] ^ flip).cast_signed().into());
                                }
                            }
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Undoes [`pack`](Self::pack).
    pub fn unpack(&self, packed: &[i32], flip: u8, weights: &mut [u8]) {
        let &Self { run_len, groups, columns, size, .. } = self;
        for (number, own) in weights.chunks_exact_mut(columns * size).enumerate() {
            let (row, group) = (number / groups, number % groups);
            let place = row % run_len * size;
            let line = row / run_len * self.run_lines() + place / 4;
            let panels = packed[self.start(group, 0) + line * PANEL_COLS..].chunks(self.panel_len());
            for (weights, words) in own.chunks_mut(PANEL_COLS * size).zip(panels) {
                for (weight, word) in weights.chunks_exact_mut(size).zip(words) {
                    weight
                        .iter_mut()
                        .zip(&word.to_le_bytes()[place % 4..])
                        .for_each(|(to, from)| *to = from ^ flip);
                }
            }
        }
    }
}
