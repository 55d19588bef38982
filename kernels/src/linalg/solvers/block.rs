//! Parts of a matrix on the CPU, and the two operations that blocked algorithms are made of.

pub use crate::vendor::cusolver::Triangle;
use std::ops::Range;

use crate::{
    cpu::parallel::for_each_range,
    linalg::gemm::{Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, run_batch},
    vectorized,
};

/// Recursion stops at blocks of this many rows.
pub(super) const LEAF: usize = 16;

/// Where to cut `size` rows, which are more than a leaf, in two.
pub(super) fn half(size: usize) -> usize {
    (size / 2).next_multiple_of(LEAF)
}

/// A rectangle of elements. It does not borrow them, so the functions that follow it are unsafe.
#[derive(Clone, Copy)]
pub(super) struct Block<T> {
    origin: Matrix<T>,
    pub rows: usize,
    pub columns: usize,
}

impl<T: Tiled> Block<T> {
    /// A block that is only read.
    pub fn of(elements: &[T], rows: usize, columns: usize) -> Self {
        assert!(rows * columns <= elements.len());
        Self { origin: Matrix::row_major(elements.as_ptr(), columns), rows, columns }
    }

    pub fn of_mut(elements: &mut [T], rows: usize, columns: usize) -> Self {
        assert!(rows * columns <= elements.len());
        Self { origin: Matrix::row_major(elements.as_mut_ptr(), columns), rows, columns }
    }

    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let origin = self.origin.starting_at(rows.start, columns.start);
        Self { origin, rows: rows.len(), columns: columns.len() }
    }

    pub fn transposed(self) -> Self {
        let Matrix { ptr, row_stride, col_stride } = self.origin;
        Self { origin: Matrix::new(ptr, col_stride, row_stride), rows: self.columns, columns: self.rows }
    }

    /// # Safety
    /// The element is in the block, which is alive, and nothing is writing it.
    #[inline(always)]
    pub unsafe fn get(self, row: usize, column: usize) -> T {
        // SAFETY: the caller's contract.
        unsafe { *self.origin.at(row, column) }
    }

    /// # Safety
    /// The block is alive, writable and not transposed, and nothing else uses that row of it meanwhile.
    #[inline(always)]
    pub unsafe fn row<'a>(self, row: usize) -> &'a mut [T] {
        // SAFETY: the caller's contract.
        unsafe { std::slice::from_raw_parts_mut(self.origin.at(row, 0), self.columns) }
    }

    /// Becomes `a b`.
    ///
    /// # Safety
    /// All three are alive, and this one is writable, not transposed and apart from the others.
    pub unsafe fn set_product(self, a: Self, b: Self) {
        // SAFETY: the caller's contract.
        unsafe { self.multiply(a, b, Epilogue::default()) }
    }

    /// Loses `a b`.
    ///
    /// # Safety
    /// As for [`set_product`](Self::set_product).
    pub unsafe fn subtract_product(self, a: Self, b: Self) {
        // SAFETY: the caller's contract, and a residual may be the result itself.
        unsafe {
            self.multiply(
                a,
                b,
                Epilogue { alpha: -T::one(), residual: Some(self.origin), ..Epilogue::default() },
            )
        }
    }

    /// # Safety
    /// As for [`set_product`](Self::set_product).
    unsafe fn multiply(self, a: Self, b: Self, epilogue: Epilogue<T>) {
        assert_eq!([self.rows, self.columns, a.columns], [a.rows, b.columns, b.rows]);
        let (m, n, k) = (self.rows, self.columns, a.columns);
        let gemm = |_| Gemm {
            m,
            n,
            k,
            a: Lhs::Strided(a.origin),
            b: Rhs::Strided(b.origin),
            c: self.origin,
            epilogue,
        };
        // SAFETY: the caller's contract, and the extents agree.
        unsafe { run_batch(1, &gemm, None) }
    }

    /// Is multiplied on the left by the inverse of a triangle of `a`.
    ///
    /// # Safety
    /// Both are alive, and this one is writable, not transposed and apart from `a`.
    pub unsafe fn substitute(self, a: Self, triangle: Triangle) {
        /// Threads take this many columns at a time. It is fixed, so that no sum depends on how many they are.
        const STRIP: usize = 128;
        // SAFETY: the caller's contract, and strips are disjoint.
        unsafe {
            if self.columns <= STRIP || self.rows > 8 * LEAF {
                return self.substitute_by_halves(a, triangle);
            }
            let _ =
                for_each_range(self.columns.div_ceil(STRIP), self.rows * self.rows * STRIP / 16, &|strips| {
                    for strip in strips {
                        let columns = strip * STRIP..self.columns.min((strip + 1) * STRIP);
                        self.part(0..self.rows, columns).substitute_by_halves(a, triangle);
                    }
                    Ok(())
                });
        }
    }

    /// # Safety
    /// As for [`substitute`](Self::substitute).
    unsafe fn substitute_by_halves(self, a: Self, triangle: Triangle) {
        let size = self.rows;
        // SAFETY: the caller's contract. The rows, and the halves, that are used together are distinct.
        unsafe {
            if size <= LEAF {
                let nth = |step| if triangle.is_lower { step } else { size - 1 - step };
                return vectorized!(for step in 0..size {
                    let (row, unknown) = (nth(step), self.row(nth(step)));
                    for solved in (0..step).map(nth) {
                        subtract_scaled(unknown, a.get(row, solved), self.row(solved));
                    }
                    if !triangle.is_unit {
                        divide(unknown, a.get(row, row));
                    }
                });
            }
            let (top, bottom) = (0..half(size), half(size)..size);
            let (first, second) = if triangle.is_lower { (top, bottom) } else { (bottom, top) };
            let [solved, unknown] = [&first, &second].map(|rows| self.part(rows.clone(), 0..self.columns));
            solved.substitute(a.part(first.clone(), first.clone()), triangle);
            unknown.subtract_product(a.part(second.clone(), first), solved);
            unknown.substitute(a.part(second.clone(), second), triangle);
        }
    }
}

#[inline(always)]
pub(super) fn subtract_scaled<T: Tiled>(target: &mut [T], factor: T, source: &[T]) {
    for (target, &source) in target.iter_mut().zip(source) {
        *target -= factor * source;
    }
}

#[inline(always)]
pub(super) fn divide<T: Tiled>(values: &mut [T], divisor: T) {
    for value in values {
        *value /= divisor;
    }
}
