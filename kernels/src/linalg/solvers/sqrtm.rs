//! The principal square root of float64 matrices whose elements are finite and at most about 1, by the Schur method.
//!
//! Neither faer nor cuSOLVER gives the Schur form, so it is computed here, with complex rotations.

use faer::c64;
use ndgraph_shape::{Result, bail, ensure};

use super::{Batch, nothing};
use crate::cpu::try_with_scratch;

const MOST_STEPS_PER_VALUE: usize = 300;
const ZERO: c64 = c64::new(0.0, 0.0);

/// A matrix as `basisᴴ form basis`.
struct Schur<'a> {
    size: usize,
    form: &'a mut [c64],
    basis: &'a mut [c64],
}

impl Schur<'_> {
    fn at(&self, row: usize, column: usize) -> c64 {
        self.form[row * self.size + column]
    }

    /// Rotates rows and columns `top` and `top + 1` by the angle that takes `[a, b]` to `[r, 0]`. Those rows are
    /// zero before `first_column`, and those columns from row `end` on.
    fn rotate(&mut self, top: usize, [a, b]: [c64; 2], first_column: usize, end: usize) {
        if b == ZERO {
            return;
        }
        let (size, length) = (self.size, a.norm().hypot(b.norm()));
        let (cosine, sine) = (a / length, b / length);
        for (matrix, from) in [(&mut *self.form, first_column), (&mut *self.basis, 0)] {
            let (upper, lower) = matrix[top * size..][..2 * size].split_at_mut(size);
            for (x, y) in upper[from..].iter_mut().zip(&mut lower[from..]) {
                (*x, *y) = (cosine.conj() * *x + sine.conj() * *y, cosine * *y - sine * *x);
            }
        }
        for row in self.form.chunks_exact_mut(size).take(end) {
            let (x, y) = (row[top], row[top + 1]);
            (row[top], row[top + 1]) = (cosine * x + sine * y, cosine.conj() * y - sine.conj() * x);
        }
    }

    /// Clears the element at `row` and `column` against the one above it.
    fn clear(&mut self, row: usize, column: usize, end: usize) {
        self.rotate(row - 1, [self.at(row - 1, column), self.at(row, column)], column, end);
        self.form[row * self.size + column] = ZERO;
    }

    /// Whether the element left of the diagonal in `row` is negligible.
    fn splits_at(&self, row: usize) -> bool {
        let scale = self.at(row, row).norm() + self.at(row - 1, row - 1).norm();
        self.at(row, row - 1).norm() <= f64::EPSILON * scale.max(f64::EPSILON)
    }

    /// The eigenvalue of the 2×2 block that ends at `last` which is nearer to its last element.
    fn wilkinson_shift(&self, last: usize) -> c64 {
        let (corner, coupling) = (self.at(last, last), self.at(last, last - 1) * self.at(last - 1, last));
        let gap = (self.at(last - 1, last - 1) - corner) / 2.0;
        let root = (gap * gap + coupling).sqrt();
        let divisor = if (gap + root).norm() >= (gap - root).norm() { gap + root } else { gap - root };
        if divisor.norm_sqr() < f64::MIN_POSITIVE { corner } else { corner - coupling / divisor }
    }

    /// Makes `form` upper triangular, apart from negligible elements. Returns whether that converged.
    fn triangularize(&mut self) -> bool {
        for column in 0..self.size {
            (column + 2..self.size).rev().for_each(|row| self.clear(row, column, self.size));
        }
        for last in (1..self.size).rev() {
            for step in 1.. {
                let first = (1..=last).rev().find(|&row| self.splits_at(row)).unwrap_or(0);
                if first > 0 {
                    self.form[first * self.size + first - 1] = ZERO;
                }
                if first == last {
                    break;
                } else if step > MOST_STEPS_PER_VALUE {
                    return false;
                }
                // An odd shift now and then breaks a cycle.
                let odd_shift = self.at(last, last) + c64::new(0.75, 0.5) * self.at(last, last - 1).norm();
                let shift = if step % 10 == 0 { odd_shift } else { self.wilkinson_shift(last) };
                self.rotate(
                    first,
                    [self.at(first, first) - shift, self.at(first + 1, first)],
                    first,
                    last.min(first + 2) + 1,
                );
                (first + 2..=last).for_each(|row| self.clear(row, row - 2, last.min(row + 1) + 1));
            }
        }
        true
    }

    /// Replaces the triangular `form` by its square root, from the last row up. Values within `noise` of 0 may be
    /// taken for 0. Returns whether there is a root.
    fn take_root(&mut self, noise: f64) -> bool {
        let size = self.size;
        for step in (0..size).rev() {
            let (row, below) = self.form[step * size..].split_at_mut(size);
            let value = row[step];
            let is_noise = value.norm() <= noise;
            if !is_noise && value.re < 0.0 && value.im.abs() <= 1e-8 * value.norm() {
                return false;
            }
            row[step] = if is_noise && value.re < 0.0 { ZERO } else { value.sqrt() };
            for (later, column) in below.chunks_exact(size).zip(step + 1..) {
                let divisor = row[step] + later[column];
                let is_free = is_noise && later[column].norm_sqr() <= noise && row[column].norm() <= noise;
                if !is_free && divisor == ZERO {
                    return false;
                }
                let element = if is_free { ZERO } else { row[column] / divisor };
                row[column] = element;
                row[column + 1..]
                    .iter_mut()
                    .zip(&later[column + 1..])
                    .for_each(|(rest, factor)| *rest -= element * factor);
            }
        }
        true
    }

    /// Writes the real part of the matrix to `output`. Returns whether the imaginary part is negligible.
    fn compose(self, output: &mut [f64], row: &mut [c64]) -> bool {
        let size = self.size;
        let combine = |sum: &mut [c64], weights: &mut dyn Iterator<Item = c64>, rows: &[c64]| {
            sum.fill(ZERO);
            for (weight, row) in weights.zip(rows.chunks_exact(size)) {
                sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
            }
        };
        for (step, form) in self.form.chunks_exact_mut(size).enumerate() {
            combine(row, &mut form[step..].iter().copied(), &self.basis[step * size..]);
            form.copy_from_slice(row);
        }
        let (mut real, mut imaginary) = (0f64, 0f64);
        for (step, output) in output.chunks_exact_mut(size).enumerate() {
            combine(row, &mut self.basis[step..].iter().step_by(size).map(c64::conj), self.form);
            for (output, value) in output.iter_mut().zip(&*row) {
                (*output, real, imaginary) = (value.re, real + value.re.abs(), imaginary + value.im.abs());
            }
        }
        imaginary <= 1e-5 * real
    }
}

/// `epsilon` is the precision that the elements were stored in. An eigenvalue that it may have made negative counts as 0.
pub fn cpu(batch: Batch, epsilon: f64, x: &[f64], roots: &mut [f64]) -> Result<()> {
    let (size, len) = (batch.rows, batch.matrix_len());
    batch.for_each((roots, nothing(), nothing()), |index, root, _, _| {
        try_with_scratch(2 * len + size, |scratch: &mut [c64]| {
            let (x, (form, rest)) = (batch.matrix(x, index), scratch.split_at_mut(len));
            let (basis, row) = rest.split_at_mut(len);
            form.iter_mut().zip(x).for_each(|(form, &x)| *form = x.into());
            basis.fill(ZERO);
            basis.iter_mut().step_by(size + 1).for_each(|diagonal| diagonal.re = 1.0);
            let mut schur = Schur { size, form, basis };
            ensure!(
                schur.triangularize(),
                Value,
                "the iteration for matrix {index} of the batch did not converge"
            );
            let noise =
                (epsilon + 2.0 * size as f64 * f64::EPSILON) * x.iter().map(|x| x * x).sum::<f64>().sqrt();
            if !(schur.take_root(noise) && schur.compose(root, row)) {
                bail!(Value, "matrix {index} of the batch has no real principal square root");
            }
            Ok(())
        })?
    })
}
