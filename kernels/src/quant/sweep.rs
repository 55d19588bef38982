//! Taking tiles over a convolution, whose patches are read where they lie in the padded images. A matrix product is a
//! pointwise convolution.

use std::ops::Range;

use ndgraph_shape::Result;
use smallvec::SmallVec;

use super::{
    panels::{PANEL_COLS, Panels},
    tiles::{RowForm, STRIP_COLS, Tile, Tiles},
};
use crate::{
    cpu::{
        parallel::{for_each_rows, try_for_each_task},
        simd::prefetch_run,
        try_with_scratch,
    },
    linalg::gemm::{GemmGrid, copy_run, padded_stride, threads_for},
    nn::{
        conv::Conv,
        window::{Axis, pixels},
    },
    vectorized,
};

/// Rows whose sums are finished together, while they are in the first-level cache.
const BAND_ROWS: usize = 32;

/// Up to [`STRIP_COLS`] columns of a few rows of the result, which one thread has.
pub(super) struct Band<'a> {
    pub rows: Range<usize>,
    pub group: usize,
    /// Counted within the group.
    pub cols: Range<usize>,
    /// The first of the columns' panels, and the words that each takes.
    pub panels: (&'a [i32], usize),
    pub sums: &'a mut [[[i32; PANEL_COLS]; STRIP_COLS / PANEL_COLS]],
}

pub(super) struct Sweep<'a> {
    conv: &'a Conv,
    pub layout: Panels,
    /// With their padding.
    images: &'a [u8],
    /// Where each run of a patch is, in bytes from its start.
    runs: SmallVec<[usize; 16]>,
}

fn padded_extent(axis: &Axis) -> usize {
    axis.input.saturating_add(axis.pad_begin + axis.pad_end)
}

/// The bytes for a copy of the images, if tiles cannot read them as they are. A run's last word may reach past them.
pub(super) fn copy_len(conv: &Conv, size: usize, is_flipped: bool) -> usize {
    let window = &conv.window;
    let extents = [window.batch, padded_extent(&window.y), padded_extent(&window.x), window.channels];
    let len = extents.into_iter().fold(size, usize::saturating_mul);
    let suits = len == window.input_len() * size
        && !is_flipped
        && Panels::of(conv, size).run_bytes().is_multiple_of(4);
    if suits { 0 } else { len.saturating_add(4) }
}

impl<'a> Sweep<'a> {
    /// Over NHWC `images` of elements of `size` bytes, which are padded with bytes of `padding`. The bits of `flip` are
    /// inverted in both. `copy` has [`copy_len`] bytes.
    pub(super) fn new(
        conv: &'a Conv,
        size: usize,
        images: &'a [u8],
        [padding, flip]: [u8; 2],
        copy: &'a mut [u8],
    ) -> Result<Self> {
        let (window, layout) = (&conv.window, Panels::of(conv, size));
        assert!(images.len() == window.input_len() * size && copy.len() == copy_len(conv, size, flip != 0));
        let (pixel, height) = (window.channels * size, padded_extent(&window.y));
        let (line_len, own_len) = (padded_extent(&window.x) * pixel, window.x.input * pixel);
        if let Some((lines, _)) = copy.split_last_chunk_mut::<4>() {
            for_each_rows(lines, line_len, |numbers, lines| {
                for (number, line) in numbers.zip(lines.chunks_exact_mut(line_len)) {
                    let y = (number % height).wrapping_sub(window.y.pad_begin);
                    if y >= window.y.input {
                        line.fill(padding ^ flip);
                        continue;
                    }
                    let (before, rest) = line.split_at_mut(window.x.pad_begin * pixel);
                    let (own, after) = rest.split_at_mut(own_len);
                    [before, after].into_iter().for_each(|margin| margin.fill(padding ^ flip));
                    let from = &images[(number / height * window.y.input + y) * own_len..][..own_len];
                    vectorized!(own.iter_mut().zip(from).for_each(|(to, from)| *to = from ^ flip));
                }
                Ok(())
            })?;
        }
        let runs = (0..window.taps()).step_by(conv.run_taps()).map(|tap| {
            tap / window.x.kernel * window.y.dilation * line_len
                + tap % window.x.kernel * window.x.dilation * pixel
        });
        Ok(Self { conv, layout, images: if copy.is_empty() { images } else { copy }, runs: runs.collect() })
    }

    /// Where the patches of some output pixels start.
    fn starts(&self, rows: Range<usize>, group: usize) -> impl Iterator<Item = usize> {
        let (window, size) = (&self.conv.window, self.layout.size);
        let (height, width) = (padded_extent(&window.y), padded_extent(&window.x));
        let first = group * self.conv.group_channels();
        pixels(rows, window.y.output, window.x.output).map(move |[image, y, x]| {
            (((image * height + y * window.y.stride) * width + x * window.x.stride) * window.channels + first)
                * size
        })
    }

    /// Writes `[pixels, groups]`: the sum of each patch's bytes.
    pub(super) fn sum_patches(&self, sums: &mut [i32]) -> Result<()> {
        let (groups, run_bytes) = (self.conv.groups, self.layout.run_bytes());
        for_each_rows(sums, groups, |rows, sums| {
            vectorized! {
                for group in 0..groups {
                    for (row, start) in self.starts(rows.clone(), group).enumerate() {
                        let mut sum = 0i32;
                        for run in &self.runs {
                            for &byte in &self.images[start + run..][..run_bytes] {
                                sum = sum.wrapping_add(byte.into());
                            }
                        }
                        sums[row * groups + group] = sum;
                    }
                }
            }
            Ok(())
        })
    }

    /// Multiplies the patches by packed `weights`, and gives `finish` each part of the result once. That will store
    /// elements of `size` bytes from the address `result` on, which is fetched meanwhile.
    pub(super) fn run(
        &self,
        tiles: &Tiles,
        weights: &[i32],
        (result, size): (usize, usize),
        finish: &(dyn Fn(Band<'_>) + Sync),
    ) -> Result<()> {
        assert_eq!(weights.len(), self.layout.packed_len());
        let (Panels { groups, columns, .. }, lines) = (self.layout, self.layout.lines());
        let rows = self.conv.window.output_pixels();
        // Few rows cost as much as many, since memory then sets the pace.
        let threads =
            threads_for([groups, rows.max(32), columns, lines].into_iter().fold(1, usize::saturating_mul));
        let grid = GemmGrid::of_tiles(groups, [rows, columns, lines], [tiles.rows, STRIP_COLS], threads);
        try_for_each_task(groups * grid.len(), threads > 1, &|task| {
            let block = grid.block(task);
            let starts = self.starts(block.rows.clone(), block.index);
            let mut starts: SmallVec<[_; 384]> = starts.map(|start| self.images[start..].as_ptr()).collect();
            let stride = match tiles.form {
                // A float past the end of a run may be NaN, which a weight of 0 would not hide.
                RowForm::InPlace if self.layout.size == 1 || self.layout.run_bytes().is_multiple_of(4) => 0,
                RowForm::InPlace | RowForm::Tiled => padded_stride::<i32>(lines),
                RowForm::Widened => padded_stride::<i32>(2 * lines),
            };
            #[cfg(target_arch = "x86_64")]
            let _registers = (tiles.form == RowForm::Tiled).then(super::amx::Configured::new);
            let copies_len = starts.len().next_multiple_of(tiles.rows) * stride;
            try_with_scratch(BAND_ROWS * STRIP_COLS + copies_len, |scratch: &mut [i32]| {
                let (sums, copies) = scratch.split_at_mut(BAND_ROWS * STRIP_COLS);
                let (mut runs, mut run_lines) = (&self.runs[..], self.layout.run_lines());
                if stride > 0 {
                    self.copy_rows(tiles.form, &mut starts, copies, stride);
                    (runs, run_lines) = (&[0], lines);
                }
                let (band_rows, panel_len) = (BAND_ROWS / tiles.rows * tiles.rows, self.layout.panel_len());
                for first in block.cols.clone().step_by(STRIP_COLS) {
                    let cols = first..block.cols.end.min(first + STRIP_COLS);
                    let (strip, panels) =
                        (&weights[self.layout.start(block.index, first)..], cols.len().div_ceil(PANEL_COLS));
                    // Between them, a strip's tiles fetch the next strip.
                    let calls = starts.len().div_ceil(tiles.rows) * panels.div_ceil(tiles.panels);
                    let prefetch_step = (4 * STRIP_COLS).div_ceil(calls).min(4 * PANEL_COLS);
                    let next =
                        strip.get(panels * panel_len..).filter(|next| !next.is_empty()).unwrap_or(strip);
                    let mut prefetch = next.as_ptr().cast::<u8>();
                    for (band, starts) in starts.chunks(band_rows).enumerate() {
                        let top = block.rows.start + band * band_rows;
                        // A tile of one or two rows cannot keep the multipliers busy.
                        let height = match tiles.form {
                            RowForm::Tiled => tiles.rows,
                            _ => starts.len().div_ceil(starts.len().div_ceil(tiles.rows)),
                        };
                        for panel in (0..panels).step_by(tiles.panels) {
                            for (number, rows) in starts.chunks(height).enumerate() {
                                // The rows of the result are too far apart for the hardware to see them coming.
                                let (col, used) = (
                                    block.index * columns + first + panel * PANEL_COLS,
                                    tiles.panels.min(panels - panel),
                                );
                                for row in (top + number * height..).take(rows.len()) {
                                    let address = result + (row * groups * columns + col) * size;
                                    prefetch_run(
                                        std::ptr::without_provenance::<u8>(address),
                                        used * PANEL_COLS * size,
                                    );
                                }
                                let tile = Tile {
                                    rows,
                                    runs,
                                    run_lines,
                                    weights: strip[panel * panel_len..].as_ptr(),
                                    panels: used,
                                    panel_len,
                                    sums: sums[number * height * STRIP_COLS + panel * PANEL_COLS..]
                                        .as_mut_ptr(),
                                    prefetch,
                                    prefetch_step,
                                };
                                // SAFETY: patches are within the padded images, and panels within the weights.
                                unsafe { (tiles.run)(&tile) };
                                prefetch = prefetch.wrapping_add(lines * prefetch_step);
                            }
                        }
                        let sums = &mut bytemuck::cast_slice_mut(sums)[..starts.len()];
                        finish(Band {
                            rows: top..top + starts.len(),
                            group: block.index,
                            cols: cols.clone(),
                            panels: (strip, panel_len),
                            sums,
                        });
                    }
                }
            })
        })
    }

    /// Puts the patches at `starts` in `copies`, in the form that the tiles read, and points `starts` there.
    fn copy_rows(&self, form: RowForm, starts: &mut [*const u8], copies: &mut [i32], stride: usize) {
        let (lines, run_lines, run_bytes) =
            (self.layout.lines(), self.layout.run_lines(), self.layout.run_bytes());
        vectorized! {
            for (start, copy) in starts.iter_mut().zip(copies.chunks_exact_mut(stride)) {
                if form != RowForm::Widened {
                    copy.as_chunks_mut::<PANEL_COLS>().0[(lines - 1) / PANEL_COLS] = [0; PANEL_COLS];
                }
                for (number, &run) in self.runs.iter().enumerate() {
                    let from = start.wrapping_add(run);
                    if form == RowForm::Widened {
                        for (line, pair) in copy.as_chunks_mut().0[number * run_lines..][..run_lines].iter_mut().enumerate() {
                            // SAFETY: a patch's words are within the padded images.
                            let word = unsafe { from.cast::<i32>().add(line).read_unaligned() };
                            *pair = [word & 0x00ff_00ff, word >> 8 & 0x00ff_00ff];
                        }
                    } else {
                        let words = &mut copy[number * run_lines..][..run_lines];
                        words[run_lines - 1] = 0;
                        // SAFETY: a patch is within the padded images, and the words hold a run.
                        unsafe { copy_run(from, words.as_mut_ptr().cast(), run_bytes) };
                    }
                }
                *start = copy.as_ptr().cast();
            }
        }
    }
}
