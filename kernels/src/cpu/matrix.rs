//! Strided matrices behind raw pointers, and copies between them.

use crate::vectorized;

/// Where a matrix's elements are. Its extents are kept by whoever uses it.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<T> {
    pub ptr: *mut T,
    pub row_stride: isize,
    pub col_stride: isize,
}

// SAFETY: it is only an address. The unsafe functions that follow it state who may use the memory.
unsafe impl<T: Send> Send for Matrix<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Matrix<T> {}

impl<T> Matrix<T> {
    pub fn new(ptr: *const T, row_stride: isize, col_stride: isize) -> Self {
        Self { ptr: ptr.cast_mut(), row_stride, col_stride }
    }

    pub fn row_major(ptr: *const T, row_stride: usize) -> Self {
        Self::new(ptr, row_stride as isize, 1)
    }

    #[inline(always)]
    pub fn at(&self, row: usize, col: usize) -> *mut T {
        self.ptr.wrapping_offset(row as isize * self.row_stride + col as isize * self.col_stride)
    }

    #[inline(always)]
    pub fn starting_at(self, row: usize, col: usize) -> Self {
        Self { ptr: self.at(row, col), ..self }
    }
}

/// Copies a `rows × cols` block into a matrix whose column stride is 1.
///
/// # Safety
/// Both are valid for those extents, and they do not overlap.
pub(crate) unsafe fn copy<T: Copy>(from: Matrix<T>, rows: usize, cols: usize, to: Matrix<T>) {
    // SAFETY: every index is within the extents.
    unsafe {
        if from.col_stride == 1 {
            return vectorized! {
                for row in 0..rows {
                    copy_run(from.at(row, 0), to.at(row, 0), cols);
                }
            };
        }
        if !transpose(from, rows, cols, to) {
            for row in 0..rows {
                for col in 0..cols {
                    *to.at(row, col) = *from.at(row, col);
                }
            }
        }
    }
}

/// `memcpy` for runs that are often too short to be worth a call.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub(crate) unsafe fn copy_run<T: Copy>(from: *const T, to: *mut T, len: usize) {
    // SAFETY: every piece ends at or before `len`.
    unsafe {
        let piece = |start: usize, len: usize| to.add(start).copy_from_nonoverlapping(from.add(start), len);
        // The last piece overlaps the one before it.
        match len {
            8..16 => [0, len - 8].into_iter().for_each(|start| piece(start, 8)),
            16 => piece(0, 16),
            17..=32 => [0, len - 16].into_iter().for_each(|start| piece(start, 16)),
            _ => piece(0, len),
        }
    }
}

/// Does [`copy`] if `from` is column-major and SIMD transposes can, and gives whether it did.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
unsafe fn transpose<T>(from: Matrix<T>, rows: usize, cols: usize, to: Matrix<T>) -> bool {
    use crate::cpu::simd::{Level, level};
    #[cfg(target_arch = "aarch64")]
    use crate::cpu::vector::neon::transpose_8x8;
    #[cfg(target_arch = "x86_64")]
    use crate::cpu::vector::x86::transpose_8x8;

    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
    unsafe fn in_blocks<T>(from: Matrix<T>, rows: usize, cols: usize, to: Matrix<T>) {
        // The last block overlaps the one before it.
        let starts = |len: usize| (0..len.div_ceil(8)).map(move |block| (block * 8).min(len - 8));
        for col in starts(cols) {
            for row in starts(rows) {
                let (source, target) = (from.at(row, col).cast(), to.at(row, col).cast());
                // SAFETY: the block is within the extents that `copy` was given.
                unsafe { transpose_8x8(source, from.col_stride, target, to.row_stride) };
            }
        }
    }
    let suits =
        size_of::<T>() == 4 && from.row_stride == 1 && rows.min(cols) >= 8 && level() > Level::Baseline;
    if suits {
        // SAFETY: AVX2 or NEON was detected, and the rest is `copy`'s contract.
        unsafe { in_blocks(from, rows, cols, to) };
    }
    suits
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
unsafe fn transpose<T>(_: Matrix<T>, _: usize, _: usize, _: Matrix<T>) -> bool {
    false
}
