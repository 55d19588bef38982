//! Copies of operands in the layouts that the micro-kernels read.

use super::{Matrix, Tiled};
use crate::cpu::matrix::copy;

/// Columns in one panel of a packed matrix on this CPU.
pub fn panel_width<T: Tiled>() -> usize {
    T::kernels()[0].width
}

/// A row stride of at least `len` that is an odd number of cache lines, so that rows spread over
/// all the cache's sets.
pub(crate) fn padded_stride<T>(len: usize) -> usize {
    let line = 64 / size_of::<T>();
    (len.div_ceil(line) | 1) * line
}

/// Packs a `rows × cols` matrix as a c-order `[cols.div_ceil(width), rows, width]` array, with
/// zeros after the last column.
///
/// # Safety
/// `from` is valid for its extents, `to` for the packed size, and they do not overlap.
pub unsafe fn pack<T: Tiled>(from: Matrix<T>, rows: usize, cols: usize, width: usize, to: *mut T) {
    // Follow the source's order: a row-major one is read across all panels, a few rows at a time.
    let strip = if from.col_stride == 1 { 8 } else { rows.max(1) };
    for row in (0..rows).step_by(strip) {
        for col in (0..cols).step_by(width) {
            let (height, used) = (strip.min(rows - row), width.min(cols - col));
            let piece = Matrix::row_major(to.wrapping_add(col * rows + row * width), width);
            // SAFETY: the piece and its source are within the caller's extents.
            unsafe {
                if used < width {
                    piece.ptr.write_bytes(0, height * width);
                }
                copy(from.starting_at(row, col), height, used, piece);
            }
        }
    }
}
