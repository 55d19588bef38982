//! The singular values of one large matrix, on every thread: reduction to a bidiagonal matrix, and then bisection.
//!
//! Each step of the reduction reads the matrix once. Sums are split into strips that depend only on its size.

use ndgraph_shape::Result;

use crate::{
    cpu::{
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
        vector::{InVectors, Vector, VectorWork},
    },
    linalg::solvers::{block::subtract_scaled, qr::make_reflection},
    vectorized,
};

/// Rows are padded, and loops start, at multiples of this.
const LANES: usize = 16;
const MOST_STRIPS: usize = 32;
/// How many values are bisected together, which hides the latency of division.
const BISECTED_TOGETHER: usize = 32;
/// Its square is still a normal number. Smaller values are given as 0.
const SMALLEST: f64 = 1e-150;

/// One step's work on a strip of rows, from about column `step` on.
///
/// Each row first finishes the last reflection from the left, by losing its weight times `pending`. Then `tau` and
/// `vector` reflect it from the right. Its element in column `step` becomes its weight, and `sums` are the weighted rows.
struct Strip<'a> {
    rows: &'a mut [f64],
    weights: &'a mut [f64],
    sums: &'a mut [f64],
    pending: &'a [f64],
    vector: &'a [f64],
    tau: f64,
    step: usize,
}

impl VectorWork<f64> for Strip<'_> {
    /// The rows, `sums`, `pending` and `vector` must have one length, a multiple of [`LANES`].
    #[inline(always)]
    unsafe fn run<V: Vector<Scalar = f64>>(self) {
        let Self { rows, weights, sums, pending, vector, tau, step } = self;
        let (start, width) = (step - step % LANES, sums.len());
        sums[start..].fill(0.0);
        for (row, weight) in rows.chunks_exact_mut(width).zip(weights) {
            // SAFETY: the caller's contract, and a register's lanes divide `LANES`.
            unsafe {
                let (lost, mut dots, mut lanes) =
                    (V::splat(-*weight), [V::splat(0.0); LANES / 2], [0.0; LANES]);
                let (values, sums) = (row.as_mut_ptr(), sums.as_mut_ptr());
                for first in (start..width).step_by(LANES) {
                    for (register, dot) in dots.iter_mut().enumerate().take(LANES / V::LANES) {
                        let at = first + register * V::LANES;
                        let value = V::load(pending.as_ptr().add(at)).mul_add(lost, V::load(values.add(at)));
                        value.store(values.add(at));
                        *dot = value.mul_add(V::load(vector.as_ptr().add(at)), *dot);
                    }
                }
                for register in 1..LANES / V::LANES {
                    dots[0] = dots[0].add(dots[register]);
                }
                dots[0].store(lanes.as_mut_ptr());
                let factor = tau * lanes[..V::LANES].iter().sum::<f64>();
                *weight = *values.add(step) - factor;
                let (lost, gained) = (V::splat(-factor), V::splat(*weight));
                for first in (start..width).step_by(LANES) {
                    for at in (0..LANES / V::LANES).map(|register| first + register * V::LANES) {
                        let value = V::load(vector.as_ptr().add(at)).mul_add(lost, V::load(values.add(at)));
                        value.store(values.add(at));
                        value.mul_add(gained, V::load(sums.add(at))).store(sums.add(at));
                    }
                }
            }
        }
    }
}

/// Writes the squares of the two diagonals, in turn, to `squares`.
fn bidiagonalize(x: &[f64], size: usize, squares: &mut [f64]) -> Result<()> {
    let (width, strip) = (size.next_multiple_of(LANES), size.div_ceil(MOST_STRIPS).max(32));
    let strips = size.div_ceil(strip);
    try_with_scratch((size + strips + 3) * width, |scratch: &mut [f64]| {
        scratch.fill(0.0);
        let (matrix, rest) = scratch.split_at_mut(size * width);
        let (sums, rest) = rest.split_at_mut(strips * width);
        let (pending, rest) = rest.split_at_mut(width);
        let (vector, weights) = rest.split_at_mut(width);
        matrix
            .chunks_exact_mut(width)
            .zip(x.chunks_exact(size))
            .for_each(|(row, x)| row[..size].copy_from_slice(x));
        for step in 0..size {
            let next = step + 1;
            vector.copy_from_slice(&matrix[step * width..][..width]);
            let tau = vectorized! {
                subtract_scaled(vector, weights[step], pending);
                make_reflection(&mut vector[step..])
            };
            squares[2 * step] = vector[step] * vector[step];
            if next == size {
                break;
            }
            vector[..step].fill(0.0);
            vector[step] = 1.0;
            let shared = [&mut *matrix, &mut *sums, &mut *weights].map(SharedSlice::new);
            for_each_range(strips - next / strip, strip * (width - step), &|turns| {
                for turn in turns {
                    // Going back and forth starts each step with the rows that are still in cache.
                    let own = if step % 2 == 0 { next / strip + turn } else { strips - 1 - turn };
                    let live = next.max(own * strip)..size.min((own + 1) * strip);
                    // SAFETY: each strip has its own rows, sums and weights, and `width` is as `Strip` needs it.
                    unsafe {
                        let (rows, sums) = (
                            shared[0].part(live.start * width..live.end * width),
                            shared[1].part(own * width..(own + 1) * width),
                        );
                        f64::in_widest_vectors(Strip {
                            rows,
                            weights: shared[2].part(live),
                            sums,
                            pending,
                            vector,
                            tau,
                            step,
                        });
                    }
                }
                Ok(())
            })?;
            // The column becomes the next reflection's vector, whose product with the rows follows from the sums.
            let head = weights[next];
            vectorized! {
                let tau = make_reflection(&mut weights[next..size]);
                let image = std::mem::replace(&mut weights[next], 1.0);
                squares[2 * step + 1] = image * image;
                pending.fill(0.0);
                if tau != 0.0 {
                    let scale = tau / (head - image);
                    subtract_scaled(&mut pending[next..], image * scale, &matrix[next * width + next..]);
                    for sums in sums.chunks_exact(width).skip(next / strip) {
                        subtract_scaled(&mut pending[next..], -scale, &sums[next..]);
                    }
                }
            };
        }
        squares[2 * size - 1] = 0.0;
        Ok(())
    })?
}

/// How many singular values are less than each bound: the negative pivots of BᵀB - bound², in the differential form
/// that keeps small values accurate.
#[inline(always)]
fn count_below(squares: &[f64], bounds: [f64; BISECTED_TOGETHER]) -> [usize; BISECTED_TOGETHER] {
    let shifts = bounds.map(|bound| bound * bound);
    let (mut carried, mut counts) = (shifts.map(|shift| -shift), [0; BISECTED_TOGETHER]);
    for &[diagonal, beside] in squares.as_chunks::<2>().0 {
        for lane in 0..BISECTED_TOGETHER {
            let pivot = diagonal + carried[lane];
            counts[lane] += usize::from(pivot < 0.0);
            carried[lane] =
                beside * (carried[lane] / if pivot == 0.0 { 1e-280 } else { pivot }) - shifts[lane];
        }
    }
    counts
}

/// `x` is square, with a row for each of the `values`, which are written from the largest.
pub(super) fn singular_values(x: &[f64], values: &mut [f64]) -> Result<()> {
    let size = values.len();
    let mut squares = vec![0.0; 2 * size];
    bidiagonalize(x, size, &mut squares)?;
    let (ceiling, values) =
        (3.0 * squares.iter().copied().fold(SMALLEST, f64::max).sqrt(), SharedSlice::new(values));
    for_each_range(size.div_ceil(BISECTED_TOGETHER), 64 * BISECTED_TOGETHER * size, &|groups| {
        for first in groups.map(|group| group * BISECTED_TOGETHER) {
            // Positive floats are ordered as their bits are, so halving a range of those finds every digit.
            let mut ranges = [[SMALLEST, ceiling].map(f64::to_bits); BISECTED_TOGETHER];
            while ranges.iter().any(|[low, high]| high - low > 1) {
                let middles = ranges.map(|[low, high]| low.midpoint(high));
                let counts = vectorized!(count_below(&squares, middles.map(f64::from_bits)));
                for (lane, range) in ranges.iter_mut().enumerate() {
                    range[usize::from(counts[lane] + first + lane >= size)] = middles[lane];
                }
            }
            // SAFETY: the groups are disjoint.
            let own = unsafe { values.part(first..size.min(first + BISECTED_TOGETHER)) };
            for (value, [low, _]) in own.iter_mut().zip(ranges) {
                *value = if low == SMALLEST.to_bits() { 0.0 } else { f64::from_bits(low) };
            }
        }
        Ok(())
    })
}
