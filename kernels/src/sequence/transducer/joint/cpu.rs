//! The joint on the CPU.

use std::ops::Range;

use ndgraph_shape::Result;

use super::JointActivation;
use crate::{
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
    },
    random,
    sequence::transducer::{Item, TransducerLayout},
    vectorized,
};

/// The fewest columns that are worth a task of their own in the backward pass.
const NARROWEST_BAND: usize = 64;

/// The inputs that both passes have. `f` and `g` have rows of `width` elements.
pub struct Joint<'a, T> {
    pub f: &'a [T],
    pub g: &'a [T],
    pub width: usize,
    pub layout: TransducerLayout,
    pub items: &'a [Item],
    pub activation: JointActivation,
}

impl<T: Float> Joint<'_, T> {
    pub fn forward(&self, h: &mut [T], mask: Option<&mut [u8]>) -> Result<()> {
        let (TransducerLayout { batch, max_frames, max_steps, rows, .. }, width) = (self.layout, self.width);
        if h.is_empty() {
            return Ok(());
        }
        let (h, mask) = (SharedSlice::new(h), mask.map(SharedSlice::new));
        let take_rows = |first: usize, count: usize| {
            let range = first * width..(first + count) * width;
            // SAFETY: a row belongs to one frame of one item or is left over, and each of those is visited once.
            unsafe { (h.part(range.clone()), mask.as_ref().map(|mask| mask.part(range))) }
        };
        let pad = |first: usize, count: usize| {
            let (h, mask) = take_rows(first, count);
            h.fill(T::narrow(Real::of(-1.0)));
            mask.into_iter().for_each(|mask| mask.fill(0));
        };
        if self.layout.is_packed() {
            let used = self.items.iter().map(Item::cells).sum();
            pad(used, rows - used);
        }
        for_each_range(batch * max_frames, max_steps * width, &|frames| {
            for f_row in frames {
                let (item, frame) = (&self.items[f_row / max_frames], f_row % max_frames);
                let steps = item.steps_in(frame);
                if steps > 0 {
                    let (h, mask) = take_rows(item.row(frame, 0), steps);
                    self.join_frame(f_row, h, mask)?;
                }
                if !self.layout.is_packed() {
                    pad(item.row(frame, steps), max_steps - steps);
                }
            }
            Ok(())
        })
    }

    /// Fills the valid cells of one frame.
    fn join_frame(&self, f_row: usize, h: &mut [T], mask: Option<&mut [u8]>) -> Result<()> {
        let (TransducerLayout { max_frames, max_steps, .. }, width) = (self.layout, self.width);
        let (len, activation) = (h.len(), &self.activation);
        try_with_scratch(width + 2 * len + len.div_ceil(size_of::<T::Wide>()), |spare: &mut [T::Wide]| {
            let (for_f, spare) = spare.split_at_mut(width);
            let (for_g, spare) = spare.split_at_mut(len);
            let (for_h, for_mask) = spare.split_at_mut(len);
            let f = T::widened(&self.f[f_row * width..][..width], for_f);
            let g = T::widened(&self.g[f_row / max_frames * max_steps * width..][..len], for_g);
            let join_masked = |mask: &mut [u8], h: &mut [T::Wide]| {
                activation.draw(f_row * max_steps * width, mask);
                add_masked(f, g, mask, activation, h);
            };
            T::write_wide(h, for_h, |h| match mask {
                Some(mask) => join_masked(mask, h),
                None if activation.drops() => join_masked(&mut bytemuck::cast_slice_mut(for_mask)[..len], h),
                None => add(f, g, activation, h),
            });
        })
    }

    /// Each task sums a band of one item's columns, so `dh` is read once and no sum is shared.
    pub fn backward(&self, dh: &[T], mask: Option<&[u8]>, df: &mut [T], dg: &mut [T]) -> Result<()> {
        let (TransducerLayout { batch, max_frames, max_steps, .. }, width) = (self.layout, self.width);
        if df.is_empty() && dg.is_empty() {
            return Ok(());
        }
        let wanted_bands = (2 * crate::cpu::parallel::threads()).div_ceil(batch);
        let band = width.div_ceil(wanted_bands).next_multiple_of(NARROWEST_BAND);
        let (bands, gradients) = (width.div_ceil(band), [df, dg].map(SharedSlice::new));
        for_each_range(batch * bands, max_frames * max_steps * band, &|tasks| {
            for (index, first) in tasks.map(|task| (task / bands, task % bands * band)) {
                // SAFETY: only this task has these columns of this item.
                unsafe { self.sum_band(index, first..width.min(first + band), dh, mask, &gradients) }?;
            }
            Ok(())
        })
    }

    /// # Safety
    /// Nothing else may be using these columns of this item's gradients.
    unsafe fn sum_band(
        &self,
        index: usize,
        band: Range<usize>,
        dh: &[T],
        mask: Option<&[u8]>,
        [df, dg]: &[SharedSlice<'_, T>; 2],
    ) -> Result<()> {
        let (TransducerLayout { max_frames, max_steps, .. }, item, len) =
            (self.layout, &self.items[index], band.len());
        let columns = |row: usize| row * self.width + band.start..row * self.width + band.end;
        try_with_scratch((2 * max_steps + 4) * len, |spare: &mut [T::Wide]| {
            let (g, spare) = spare.split_at_mut(max_steps * len);
            let (g_sums, spare) = spare.split_at_mut(max_steps * len);
            let (f_sums, spare) = spare.split_at_mut(len);
            let (for_f, spare) = spare.split_at_mut(len);
            let (for_dh, for_mask) = spare.split_at_mut(len);
            let kept: &mut [u8] = &mut bytemuck::cast_slice_mut(for_mask)[..len];
            for (step, g) in g.chunks_mut(len).enumerate().take(item.steps) {
                T::widen_slice(&self.g[columns(index * max_steps + step)], g);
            }
            g_sums.fill(Real::of(0.0));
            for frame in 0..max_frames {
                let f_row = index * max_frames + frame;
                let f = T::widened(&self.f[columns(f_row)], for_f);
                f_sums.fill(Real::of(0.0));
                for (step, (g, g_sums)) in
                    (0..item.steps_in(frame)).zip(g.chunks(len).zip(g_sums.chunks_mut(len)))
                {
                    let cell = columns(item.row(frame, step));
                    let terms = CellColumns { f, g, dh: T::widened(&dh[cell.clone()], for_dh) };
                    match mask {
                        Some(mask) => terms.add_to(f_sums, g_sums, Some(&mask[cell]), false),
                        None if self.activation.drops() => {
                            self.activation.draw(columns(f_row * max_steps + step).start, kept);
                            terms.add_to(f_sums, g_sums, Some(kept), self.activation.relu);
                        }
                        None => terms.add_to(f_sums, g_sums, None, self.activation.relu),
                    }
                }
                // SAFETY: the caller's contract.
                self.write_scaled(f_sums, unsafe { df.part(columns(f_row)) });
            }
            for (step, sums) in g_sums.chunks_mut(len).enumerate() {
                // SAFETY: the caller's contract.
                self.write_scaled(sums, unsafe { dg.part(columns(index * max_steps + step)) });
            }
        })
    }

    fn write_scaled(&self, sums: &mut [T::Wide], output: &mut [T]) {
        sums.iter_mut().for_each(|sum| *sum *= Real::of(self.activation.scale));
        T::narrow_slice(sums, output);
    }
}

impl JointActivation {
    /// Writes 1 for each element that dropout keeps, from element `first` of the padded output.
    fn draw(&self, first: usize, kept: &mut [u8]) {
        match u32::try_from(self.threshold) {
            Ok(0) => kept.fill(1),
            Ok(threshold) => {
                random::fill(self.seed, first as u64, kept, move |word| u8::from(word >= threshold))
            }
            Err(_) => kept.fill(0),
        }
    }
}

/// NaN passes.
#[inline(always)]
fn passes<T: Real>(sum: T, relu: bool) -> bool {
    !(relu & (sum <= T::zero()))
}

/// Adds `f` to each row of `g`.
fn add<T: Real>(f: &[T], g: &[T], activation: &JointActivation, h: &mut [T]) {
    vectorized! {
        let (relu, scale) = (activation.relu, T::of(activation.scale));
        for (h, g) in h.chunks_exact_mut(f.len()).zip(g.chunks_exact(f.len())) {
            for (h, (&f, &g)) in h.iter_mut().zip(f.iter().zip(g)) {
                *h = if passes(f + g, relu) { (f + g) * scale } else { T::zero() };
            }
        }
    }
}

/// Like [`add`], where `mask` is set; it is cleared where ReLU cuts the sum off.
fn add_masked<T: Real>(f: &[T], g: &[T], mask: &mut [u8], activation: &JointActivation, h: &mut [T]) {
    vectorized! {
        let (relu, scale, width) = (activation.relu, T::of(activation.scale), f.len());
        for ((h, mask), g) in h.chunks_exact_mut(width).zip(mask.chunks_exact_mut(width)).zip(g.chunks_exact(width)) {
            for ((h, mask), (&f, &g)) in h.iter_mut().zip(mask).zip(f.iter().zip(g)) {
                let is_kept = (*mask != 0) & passes(f + g, relu);
                (*h, *mask) = (if is_kept { (f + g) * scale } else { T::zero() }, u8::from(is_kept));
            }
        }
    }
}

/// Some columns of one cell.
struct CellColumns<'a, T> {
    f: &'a [T],
    g: &'a [T],
    dh: &'a [T],
}

impl<T: Real> CellColumns<'_, T> {
    fn add_to(&self, f_sums: &mut [T], g_sums: &mut [T], mask: Option<&[u8]>, relu: bool) {
        vectorized! {
            let terms = f_sums.iter_mut().zip(g_sums).zip(self.f.iter().zip(self.g).zip(self.dh));
            let add = |(f_sum, g_sum): (&mut T, &mut T), ((&f, &g), &dh): ((&T, &T), &T), is_kept: bool| {
                let term = if is_kept & passes(f + g, relu) { dh } else { T::zero() };
                *f_sum += term;
                *g_sum += term;
            };
            match mask {
                Some(mask) => for ((sums, inputs), &mask) in terms.zip(mask) { add(sums, inputs, mask != 0) },
                None => for (sums, inputs) in terms { add(sums, inputs, true) },
            }
        }
    }
}
