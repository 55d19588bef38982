//! Channel sums on the CPU.

use std::ops::Range;

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, bail};

use super::ChannelWalk;
use crate::{
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range},
        simd::prefetch,
        with_scratch,
    },
    vectorized,
};

/// The most elements that are widened at a time.
const TILE: usize = 1024;
/// How many sums of each kind run side by side along one channel.
const LANES: usize = 16;
/// Across channels, how many positions share each load and store of the sums.
const ROWS: usize = 4;

/// Writes the sums that [`ChannelWalk`] describes. Absent `centres` are zeros.
///
/// # Safety
/// `x` and `w` must be host arrays of `T` and of one shape, under a guard.
pub unsafe fn sums<T: Float>(
    x: Operand<'_>,
    w: Option<Operand<'_>>,
    centres: Option<&[f64]>,
    sums: &mut [f64],
) -> Result<()> {
    let walk = ChannelWalk::new(&x, &w.unwrap_or(x));
    let reader = ChannelReader::<T> { x, w, walk: &walk, element: std::marker::PhantomData };
    let (channels, sums) = (walk.channels.len(), SharedSlice::new(sums));
    let width = if walk.is_across { channels.min(TILE) } else { 1 };
    let groups = channels.div_ceil(width);
    for_each_range(walk.splits() * groups, walk.span * width, &|tasks| {
        with_scratch(ROWS * 2 * TILE, |spare| {
            for task in tasks {
                let (split, first) = (task / groups, task % groups * width);
                let own = first..channels.min(first + width);
                let positions = split * walk.span..walk.positions.len().min((split + 1) * walk.span);
                let centres = centres.map_or(&[0.0; TILE][..own.len()], |centres| &centres[own.clone()]);
                let start = |row: usize| (2 * split + row) * channels + first;
                // SAFETY: each task has its own channels of its own split, and reads only within the walk.
                unsafe {
                    let totals = [0, 1].map(|row| sums.part(start(row)..start(row) + own.len()));
                    if walk.is_across {
                        reader.sum_across(first, positions, centres, totals, spare);
                    } else {
                        [totals[0][0], totals[1][0]] = reader.sum_along(first, positions, centres[0], spare);
                    }
                }
            }
        });
        Ok(())
    })
}

struct ChannelReader<'a, T> {
    x: Operand<'a>,
    w: Option<Operand<'a>>,
    walk: &'a ChannelWalk,
    element: std::marker::PhantomData<T>,
}

/// Elements of `x`, and those of `w` at the same places.
type ChannelTile<'a, W> = (&'a [W], Option<&'a [W]>);

impl<'a, T: Float> ChannelReader<'a, T> {
    /// `len` elements from a channel and position on, along the walk's direction.
    ///
    /// # Safety
    /// They must lie within the channels, or within one run of the positions' innermost loop.
    #[inline]
    unsafe fn tile<'s>(
        &self,
        channel: usize,
        position: usize,
        len: usize,
        spare: &'s mut [T::Wide],
    ) -> ChannelTile<'s, T::Wide> {
        let ChannelWalk { channels, positions, is_across, .. } = self.walk;
        let read = |array: Operand<'_>, operand: usize, spare: &'s mut [T::Wide]| {
            let offset =
                channel as isize * channels.inner_stride(operand) + positions.offset(operand, position);
            let step = if *is_across { channels } else { positions }.inner_stride(operand);
            let first = array.at(offset).cast::<T>();
            if step == 1 {
                // SAFETY: the caller's contract.
                return T::widened(unsafe { std::slice::from_raw_parts(first, len) }, spare);
            }
            for (index, wide) in (0..).zip(&mut spare[..len]) {
                // SAFETY: the caller's contract.
                *wide = unsafe { *first.offset(index * step) }.widen();
            }
            &spare[..len]
        };
        let (for_x, for_w) = spare.split_at_mut(TILE);
        (read(self.x, 0, for_x), self.w.map(|w| read(w, 1, for_w)))
    }

    /// # Safety
    /// `channel` and `positions` must be within the walk.
    unsafe fn sum_along(
        &self,
        channel: usize,
        mut positions: Range<usize>,
        centre: f64,
        spare: &mut [T::Wide],
    ) -> [f64; 2] {
        let (run, mut lanes) = (self.walk.positions.inner_extent(), [[0.0; LANES]; 2]);
        while !positions.is_empty() {
            let len = positions.len().min(run - positions.start % run).min(TILE);
            // SAFETY: the tile ends with its run at the latest.
            add_to_lanes(unsafe { self.tile(channel, positions.start, len, spare) }, centre, &mut lanes);
            positions.start += len;
        }
        lanes.map(|lanes| lanes.iter().sum())
    }

    /// # Safety
    /// `positions`, and a channel for each of `centres` from `first` on, must be within the walk.
    unsafe fn sum_across(
        &self,
        first: usize,
        positions: Range<usize>,
        centres: &[f64],
        [plain, products]: [&mut [f64]; 2],
        spare: &mut [T::Wide],
    ) {
        plain.fill(0.0);
        products.fill(0.0);
        let ahead = [0, 1].map(|operand| ROWS as isize * self.walk.positions.inner_stride(operand));
        for position in positions.clone().step_by(ROWS) {
            let mut rows = [(&[][..], None); ROWS];
            for ((row, position), spare) in
                rows.iter_mut().zip(position..positions.end).zip(spare.chunks_mut(2 * TILE))
            {
                // SAFETY: the caller's contract.
                *row = unsafe { self.tile(first, position, centres.len(), spare) };
            }
            add_to_channels(&rows[..ROWS.min(positions.end - position)], ahead, centres, [plain, products]);
        }
    }
}

/// Adds the terms of each element to the sums at its place.
#[inline(always)]
fn add_terms<W: Real>((x, w): ChannelTile<'_, W>, centres: &[f64], plain: &mut [f64], products: &mut [f64]) {
    let deviations = x.iter().zip(centres).map(|(x, centre)| x.as_f64() - centre);
    let places = plain.iter_mut().zip(products).zip(deviations);
    match w {
        Some(w) => places.zip(w).for_each(|(((plain, product), deviation), w)| {
            *plain += w.as_f64();
            *product += w.as_f64() * deviation;
        }),
        None => places.for_each(|((plain, product), deviation)| {
            *plain += deviation;
            *product += deviation * deviation;
        }),
    }
}

/// Adds `rows` in order. In `x` and in `w`, the next rows probably lie `ahead` elements on.
fn add_to_channels<W: Real>(
    rows: &[ChannelTile<'_, W>],
    ahead: [isize; 2],
    centres: &[f64],
    [plain, products]: [&mut [f64]; 2],
) {
    vectorized! {
        let (groups, rest) = centres.as_chunks::<LANES>();
        let places = plain.as_chunks_mut::<LANES>().0.iter_mut().zip(products.as_chunks_mut::<LANES>().0);
        for (group, ((plain, products), centres)) in places.zip(groups).enumerate() {
            let mut own = [*plain, *products];
            for (x, w) in rows {
                let lanes = group * LANES..(group + 1) * LANES;
                let (x, w) = (&x[lanes.clone()], w.map(|w| &w[lanes]));
                prefetch(x.as_ptr().wrapping_offset(ahead[0]));
                w.inspect(|w| prefetch(w.as_ptr().wrapping_offset(ahead[1])));
                let [plain, products] = &mut own;
                add_terms((x, w), centres, plain, products);
            }
            [*plain, *products] = own;
        }
        let done = groups.len() * LANES;
        for (x, w) in rows {
            add_terms((&x[done..], w.map(|w| &w[done..])), rest, &mut plain[done..], &mut products[done..]);
        }
    }
}

fn add_to_lanes<W: Real>((x, w): ChannelTile<'_, W>, centre: f64, lanes: &mut [[f64; LANES]; 2]) {
    vectorized! {
        let (centres, (groups, rest)) = ([centre; LANES], x.as_chunks::<LANES>());
        // A copy that only whole groups touch stays in registers.
        let [mut plain, mut products] = *lanes;
        match w {
            Some(w) => for (x, w) in groups.iter().zip(w.as_chunks::<LANES>().0) {
                add_terms((x, Some(w)), &centres, &mut plain, &mut products);
            },
            None => for x in groups {
                add_terms((x, None), &centres, &mut plain, &mut products);
            },
        }
        *lanes = [plain, products];
        let [plain, products] = lanes;
        add_terms((rest, w.map(|w| w.as_chunks::<LANES>().1)), &centres, plain, products);
    }
}

/// Copies `gamma` as float64, and refuses a zero.
pub fn nonzero_gamma<T: Float>(gamma: &[T], copy: &mut [f64]) -> Result<()> {
    copy.iter_mut().zip(gamma).for_each(|(copy, gamma)| *copy = gamma.widen().as_f64());
    if let Some(channel) = copy.iter().position(|&gamma| gamma == 0.0) {
        bail!(
            Value,
            "gamma is 0 in channel {channel}, so y holds no trace of x; use sync_batchnorm with sync_batchnorm_bp and expectation_bp"
        );
    }
    Ok(())
}
