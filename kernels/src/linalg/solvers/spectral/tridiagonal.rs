//! The reduction of a symmetric matrix to a tridiagonal one by reflections, on every thread.
//!
//! Each step reads the upper triangle once. Sums are split into strips that depend only on the matrix's size.

use std::ops::Range;

use ndgraph_shape::Result;

use crate::{
    cpu::{
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
        vector::{InVectors, Vector, VectorWork},
    },
    linalg::{
        gemm::padded_stride,
        solvers::{
            block::subtract_scaled,
            qr::{dot, make_reflection},
        },
    },
    vectorized,
};

/// The blocks of this size on the diagonal are kept whole, so that no row starts within a register.
const LANES: usize = 8;
const MOST_STRIPS: usize = 32;

/// One step's work on some rows: they lose `v wᵀ + w vᵀ` of the last step, and then multiply `vector`.
struct Strip<'a> {
    /// Starts with the first of the `rows`, which are pairs from an even one.
    elements: &'a mut [f64],
    rows: Range<usize>,
    /// These rows' share of the whole product, from the first one's block on.
    sums: &'a mut [f64],
    pending: [&'a [f64]; 2],
    vector: &'a [f64],
}

impl VectorWork<f64> for Strip<'_> {
    /// The rows and the vectors must have one length, a multiple of [`LANES`] that no row's number reaches.
    #[inline(always)]
    unsafe fn run<V: Vector<Scalar = f64>>(self) {
        let Self { elements, rows, sums, pending: [v, w], vector } = self;
        let width = sums.len();
        sums[rows.start / LANES * LANES..].fill(0.0);
        for (pair, row) in elements.chunks_exact_mut(2 * width).zip(rows.step_by(2)) {
            let (pair, sums, start) = (pair.as_mut_ptr(), sums.as_mut_ptr(), row / LANES * LANES);
            // SAFETY: the caller's contract, and a register's lanes divide `LANES`.
            unsafe {
                let (lost_v, lost_w) = ([-v[row], -v[row + 1]], [-w[row], -w[row + 1]]);
                let mut dots = [V::splat(0.0); 2];
                // A block on the diagonal has its mirror image already, which further elements must stand in for.
                for (columns, weights) in
                    [(start..start + LANES, [0.0; 2]), (start + LANES..width, [vector[row], vector[row + 1]])]
                {
                    for register in 0..columns.len() / V::LANES {
                        let at = columns.start + register * V::LANES;
                        let (v, w) = (V::load(v.as_ptr().add(at)), V::load(w.as_ptr().add(at)));
                        let (vector, mut sum) = (V::load(vector.as_ptr().add(at)), V::load(sums.add(at)));
                        for own in 0..2 {
                            let place = pair.add(own * width + at);
                            let value = v.mul_add(V::splat(lost_w[own]), V::load(place));
                            let value = w.mul_add(V::splat(lost_v[own]), value);
                            value.store(place);
                            dots[own] = value.mul_add(vector, dots[own]);
                            sum = value.mul_add(V::splat(weights[own]), sum);
                        }
                        sum.store(sums.add(at));
                    }
                }
                for (own, dot) in dots.into_iter().enumerate() {
                    let mut lanes = [0.0; LANES];
                    dot.store(lanes.as_mut_ptr());
                    *sums.add(row + own) += lanes[..V::LANES].iter().sum::<f64>();
                }
            }
        }
    }
}

/// A symmetric matrix as `Q T Qᵀ`.
pub(super) struct Tridiagonal<'a> {
    pub diagonal: &'a [f64],
    /// T's elements next to the diagonal.
    pub beside: &'a [f64],
    /// Q's reflections, as QR leaves them. The first does nothing.
    pub packed: &'a [f64],
    pub taus: &'a [f64],
}

impl Tridiagonal<'_> {
    /// Lends `work` the form of the matrix whose upper triangle is in `x`.
    pub fn with<R>(x: &[f64], size: usize, work: impl FnOnce(Tridiagonal<'_>) -> Result<R>) -> Result<R> {
        let (width, height) = (padded_stride::<f64>(size), size.next_multiple_of(2));
        let strip = size.div_ceil(MOST_STRIPS).max(32).next_multiple_of(LANES);
        let strips = size.div_ceil(strip);
        try_with_scratch((height + strips + 3) * width + (size + 3) * size, |scratch: &mut [f64]| {
            scratch.fill(0.0);
            let mut rest = scratch;
            let mut take = |len| rest.split_off_mut(..len).unwrap_or_default();
            let [matrix, sums, mut v, w, mut vector] =
                [height, strips, 1, 1, 1].map(|rows| take(rows * width));
            let [packed, diagonal, beside, taus] = [size, 1, 1, 1].map(|rows| take(rows * size));
            for row in 0..size {
                matrix[row * width..][row..size].copy_from_slice(&x[row * size..][row..size]);
                (row / LANES * LANES..row)
                    .for_each(|column| matrix[row * width + column] = x[column * size + row]);
            }
            for step in 0..size {
                let next = step + 1;
                vector[..step].fill(0.0);
                vector[step..size].copy_from_slice(&matrix[step * width..][step..size]);
                vectorized! {
                    subtract_scaled(&mut vector[step..size], v[step], &w[step..]);
                    subtract_scaled(&mut vector[step..size], w[step], &v[step..]);
                };
                diagonal[step] = std::mem::take(&mut vector[step]);
                if next == size {
                    break;
                }
                let tau = vectorized!(make_reflection(&mut vector[next..size]));
                (taus[next], beside[step]) = (tau, std::mem::replace(&mut vector[next], 1.0));
                packed[next * size..][next..size].copy_from_slice(&vector[next..size]);
                let shared = [&mut *matrix, &mut *sums].map(SharedSlice::new);
                let (first, pending, current) = (next / strip, [&*v, &*w], &*vector);
                for_each_range(strips - first, strip * (size - step) / 2, &|turns| {
                    for own in turns.map(|turn| first + turn) {
                        let rows = (next / 2 * 2).max(own * strip)..height.min((own + 1) * strip);
                        // SAFETY: each strip has its own rows and sums, and `width` is as `Strip` needs it.
                        unsafe {
                            let elements = shared[0].part(rows.start * width..rows.end * width);
                            let sums = shared[1].part(own * width..(own + 1) * width);
                            f64::in_widest_vectors(Strip { elements, rows, sums, pending, vector: current });
                        }
                    }
                    Ok(())
                })?;
                // With p = tau A v, the reflection takes v wᵀ + w vᵀ from A, where w = p - (tau vᵀp / 2) v.
                w.fill(0.0);
                vectorized! {
                    for (own, sums) in sums.chunks_exact(width).enumerate().skip(first) {
                        let start = next.max(own * strip);
                        subtract_scaled(&mut w[start..size], -tau, &sums[start..]);
                    }
                    let overlap = dot(&w[next..size], &vector[next..size]);
                    subtract_scaled(&mut w[next..size], 0.5 * tau * overlap, &vector[next..]);
                };
                std::mem::swap(&mut v, &mut vector);
            }
            work(Tridiagonal { diagonal, beside: &beside[..size - 1], packed, taus })
        })?
    }
}
