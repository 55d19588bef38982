//! float32 rows times weights of 2, 4 or 8 bits, which have a scale and a zero point for each block.
//!
//! The weights are read where they lie. A few columns at a time are expanded into the cache, and become the rows of
//! the transposed product.

use ndgraph_shape::Result;

use crate::{
    cpu::{
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
    },
    linalg::gemm::{Epilogue, Gemm, Lhs, Matrix, Rhs, pack, padded_stride, panel_width},
};

/// Codes that are expanded together.
const RUN: usize = 8;
/// Blocks are a multiple of this long.
pub const SHORTEST_BLOCK: usize = 2 * RUN;
/// Up to this many rows are multiplied as dot products, two at a time. More are packed.
const FEW_ROWS: usize = 4;

pub enum ZeroPoints<'a> {
    /// Half the number of codes.
    Middle,
    /// Packed as the codes are, with each column's starting on a byte.
    Codes(&'a [u8]),
    Floats(&'a [f32]),
}

/// Each column's blocks lie together, and the first code of a byte is in its lowest bits.
pub struct Weights<'a> {
    pub bits: usize,
    pub block_size: usize,
    /// In each column.
    pub blocks: usize,
    pub codes: &'a [u8],
    pub scales: &'a [f32],
    pub zero_points: ZeroPoints<'a>,
}

/// `(code - zero) * scale` for each of a run's codes, which take `BITS` bytes.
#[inline(always)]
fn expand_run<const BITS: usize>(bytes: &[u8; BITS], zero: f32, scale: f32) -> [f32; RUN] {
    std::array::from_fn(|at| (f32::from(code_at::<BITS>(bytes, at)) - zero) * scale)
}

#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "avx2")]
fn expand_run_avx2<const BITS: usize>(bytes: &[u8; BITS], zero: f32, scale: f32) -> [f32; RUN] {
    use std::arch::x86_64::*;
    let (mut word, bits) = ([0; 8], BITS as i32);
    word[..BITS].copy_from_slice(bytes);
    let word = i64::from_le_bytes(word);
    let codes = if BITS == 8 {
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(word))
    } else {
        let shifts = _mm256_setr_epi32(0, bits, 2 * bits, 3 * bits, 4 * bits, 5 * bits, 6 * bits, 7 * bits);
        _mm256_and_si256(
            _mm256_srlv_epi32(_mm256_set1_epi32(word as i32), shifts),
            _mm256_set1_epi32((1 << bits) - 1),
        )
    };
    let centred = _mm256_sub_ps(_mm256_cvtepi32_ps(codes), _mm256_set1_ps(zero));
    // SAFETY: both are eight floats.
    unsafe { std::mem::transmute::<__m256, [f32; RUN]>(_mm256_mul_ps(centred, _mm256_set1_ps(scale))) }
}

#[inline(always)]
fn code_at<const BITS: usize>(bytes: &[u8], at: usize) -> u8 {
    bytes[at * BITS / 8] >> (at * BITS % 8) & u8::MAX >> (8 - BITS)
}

impl Weights<'_> {
    /// Writes the `blocks * block_size` weights of a column.
    fn expand<const BITS: usize>(&self, col: usize, weights: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        {
            use crate::cpu::simd::{Level, level};
            #[target_feature(enable = "avx2")]
            fn avx2<const BITS: usize>(own: &Weights<'_>, col: usize, weights: &mut [f32]) {
                own.expand_with(col, weights, |bytes, zero, scale| {
                    expand_run_avx2::<BITS>(bytes, zero, scale)
                });
            }
            if level() >= Level::Avx2 {
                // SAFETY: `level` found AVX2.
                return unsafe { avx2::<BITS>(self, col, weights) };
            }
        }
        self.expand_with(col, weights, expand_run::<BITS>);
    }

    #[inline(always)]
    fn expand_with<const BITS: usize>(
        &self,
        col: usize,
        weights: &mut [f32],
        expand_run: impl Fn(&[u8; BITS], f32, f32) -> [f32; RUN],
    ) {
        // Runs are taken in pairs, since every block has an even number.
        let (pairs, first) = (self.block_size / SHORTEST_BLOCK, col * self.blocks);
        let mut codes = self.codes.as_chunks::<BITS>().0.as_chunks::<2>().0[first * pairs..].iter();
        let mut weights = weights.as_chunks_mut::<RUN>().0.as_chunks_mut::<2>().0.iter_mut();
        for (block, &scale) in self.scales[first..first + self.blocks].iter().enumerate() {
            let zero = match self.zero_points {
                ZeroPoints::Middle => (1 << (BITS - 1)) as f32,
                ZeroPoints::Codes(bytes) => {
                    code_at::<BITS>(&bytes[col * (self.blocks * BITS).div_ceil(8)..], block).into()
                }
                ZeroPoints::Floats(floats) => floats[first + block],
            };
            for _ in 0..pairs {
                let (Some([low, high]), Some(weights)) = (codes.next(), weights.next()) else { return };
                *weights = [expand_run(low, zero, scale), expand_run(high, zero, scale)];
            }
        }
    }

    /// `y = x * weights`, for c-order `x` of `m × k` and `y` of `m × n`.
    pub fn multiply(
        &self,
        [m, k, n]: [usize; 3],
        x: &[f32],
        workspace: &mut [f32],
        y: &mut [f32],
    ) -> Result<()> {
        let fits = x.len() == m * k && y.len() == m * n && k <= self.blocks * self.block_size;
        assert!(fits && workspace.len() >= workspace_len(m, k));
        let x_from = |row: usize| Matrix::new(x[row * k..].as_ptr(), 1, k as isize);
        if m > FEW_ROWS {
            // SAFETY: both lengths have been checked.
            unsafe { pack(x_from(0), k, m, panel_width::<f32>(), workspace.as_mut_ptr()) };
        }
        let (strip, rows_at_once) = if m > FEW_ROWS { (48, m) } else { (4, 2) };
        let (stride, packed, y) =
            (padded_stride::<f32>(self.blocks * self.block_size), &*workspace, SharedSlice::new(y));
        for_each_range(n.div_ceil(strip), (strip * stride).saturating_mul(m.div_ceil(8)), &|strips| {
            try_with_scratch(strip * stride, |expanded: &mut [f32]| {
                for cols in strips.map(|number| number * strip..n.min((number + 1) * strip)) {
                    for (col, weights) in cols.clone().zip(expanded.chunks_exact_mut(stride)) {
                        match self.bits {
                            2 => self.expand::<2>(col, weights),
                            4 => self.expand::<4>(col, weights),
                            _ => self.expand::<8>(col, weights),
                        }
                    }
                    for row in (0..m).step_by(rows_at_once) {
                        let product = Gemm {
                            m: cols.len(),
                            n: rows_at_once.min(m - row),
                            k,
                            a: Lhs::Strided(Matrix::row_major(expanded.as_ptr(), stride)),
                            b: if m > FEW_ROWS {
                                Rhs::Packed(packed.as_ptr())
                            } else {
                                Rhs::Strided(x_from(row))
                            },
                            c: Matrix::new(y.as_ptr().cast::<f32>(), 1, n as isize)
                                .starting_at(cols.start, row),
                            epilogue: Epilogue::default(),
                        };
                        // SAFETY: the extents are within `x`, `y` and the scratch, and tasks have disjoint columns.
                        unsafe { product.run_serial() };
                    }
                }
            })
        })
    }
}

/// The floats that [`Weights::multiply`] needs for `m` rows of `k`.
pub fn workspace_len(m: usize, k: usize) -> usize {
    if m > FEW_ROWS { m.next_multiple_of(panel_width::<f32>()).saturating_mul(k) } else { 0 }
}
