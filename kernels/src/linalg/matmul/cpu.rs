//! Products on the CPU: floats through [`gemm`], integers by a plain loop.

use ndgraph_runtime::{Element, Operand, Scalar};
use ndgraph_shape::{Result, ShapeInfo};
use num_traits::{WrappingAdd, WrappingMul};

use super::{A, B, BIAS, C, MatmulBatch, Product, RESIDUAL};
use crate::{
    cpu::parallel::for_each_range,
    linalg::{
        epilogue::EpilogueMap,
        gemm::{self, Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, panel_width},
    },
};

impl MatmulBatch {
    fn matrix<T>(&self, position: usize, operand: Operand<'_>, index: usize) -> Matrix<T> {
        let [row_stride, col_stride] = self.strides[position];
        Matrix::new(operand.at(self.nest.offset(position, index)).cast(), row_stride, col_stride)
    }
}

/// How many elements [`pack`] writes for a `k × n` matrix. The last is 1 if the panels before it are narrowed.
pub fn packed_len<T: Tiled>(k: usize, n: usize) -> usize {
    n.next_multiple_of(panel_width::<T>()) * k + 1
}

fn is_narrowed<T: Tiled>(packed: &[T]) -> bool {
    packed.last() == Some(&T::one())
}

/// Rearranges a matrix that will be the right operand of many products.
///
/// # Safety
/// `matrix` must be readable host memory of `T`, with two axes.
pub unsafe fn pack<T: Tiled>(matrix: Operand<'_>, packed: &mut [T]) {
    let (k, n) = (matrix.shape()[0], matrix.shape()[1]);
    assert_eq!(packed.len(), packed_len::<T>(k, n));
    let from = Matrix::new(matrix.address().cast(), matrix.strides()[0], matrix.strides()[1]);
    // SAFETY: the caller's contract, and the length was just checked.
    unsafe { gemm::pack(from, k, n, panel_width::<T>(), packed.as_mut_ptr()) };
    let (panels, flag) = packed.split_at_mut(packed.len() - 1);
    flag[0] = if gemm::narrow(panels, panel_width::<T>()) { T::one() } else { T::zero() };
}

/// Undoes [`pack`], for a matrix of the layout `info` that starts at `buffer[first]`.
pub fn unpack<T: Tiled>(packed: &[T], info: &ShapeInfo, first: usize, buffer: &mut [T]) {
    let (k, n, strides, width) = (info.shape()[0], info.shape()[1], info.strides(), panel_width::<T>());
    let mut elements = vec![T::zero(); width];
    for line in 0..packed.len() / width {
        match is_narrowed(packed) {
            true => gemm::widen(&packed[line * width / 2..][..width / 2], &mut elements),
            false => elements.copy_from_slice(&packed[line * width..][..width]),
        }
        for (column, &element) in (line / k * width..n).zip(&elements) {
            buffer[first
                .wrapping_add_signed((line % k) as isize * strides[0] + column as isize * strides[1])] =
                element;
        }
    }
}

/// If `is_packed`, the product's `b` is what [`pack`] wrote. `map` is applied last, and its result is `c`.
///
/// # Safety
/// The operands must be host memory of `T` under a guard, with shapes that fit, and `c` must overlap nothing.
pub unsafe fn floats<T: Tiled>(
    product: &Product<'_>,
    is_packed: bool,
    map: Option<&EpilogueMap<'_>>,
) -> Result<()> {
    // Packed weights are one matrix, so as a scalar they have the right stride of 0 along every batch axis.
    let scalar = ShapeInfo::strided(T::DTYPE, &[], &[])?;
    let batch = MatmulBatch::new(product, if is_packed { &scalar } else { product.b.info() })?;
    // SAFETY: the caller's contract.
    let packed = is_packed.then(|| unsafe { product.b.as_slice::<T>() }).transpose()?;
    let nth = |index| Gemm::<T> {
        m: batch.m,
        n: batch.n,
        k: batch.k,
        a: Lhs::Strided(batch.matrix(A, product.a, index)),
        b: match packed {
            Some(packed) if is_narrowed(packed) => Rhs::Narrowed(packed.as_ptr()),
            Some(packed) => Rhs::Packed(packed.as_ptr()),
            None => Rhs::Strided(batch.matrix(B, product.b, index)),
        },
        c: batch.matrix(C, product.c, index),
        epilogue: Epilogue {
            alpha: T::of(product.alpha),
            bias: product.bias.map(|bias| batch.matrix(BIAS, bias, index)),
            residual: product.residual.map(|residual| batch.matrix(RESIDUAL, residual, index)),
            relu: product.relu,
        },
    };
    // SAFETY: the caller's contract.
    unsafe { gemm::run_batch(batch.nest.len(), &nth, map) };
    Ok(())
}

/// Wrapping arithmetic is the same with and without a sign, so `T` is the unsigned type of the dtype's width.
/// There is no residual or ReLU.
///
/// # Safety
/// As for [`floats`].
pub unsafe fn integers<T: Element + WrappingAdd + WrappingMul>(product: &Product<'_>) -> Result<()> {
    let batch = MatmulBatch::new(product, product.b.info())?;
    let (MatmulBatch { m, n, k, .. }, alpha) =
        (&batch, T::from_scalar(Scalar::Int((product.alpha as i64).into())));
    for_each_range(batch.nest.len() * m, n.saturating_mul(*k), &|rows| {
        for (index, row) in rows.map(|row| (row / m, row % m)) {
            let [a, b, c] = [(A, product.a), (B, product.b), (C, product.c)]
                .map(|(at, operand)| batch.matrix::<T>(at, operand, index));
            let bias = product.bias.map(|bias| batch.matrix::<T>(BIAS, bias, index));
            // SAFETY: the caller's contract, and only this task has this row of `c`.
            unsafe {
                (0..*n)
                    .for_each(|col| *c.at(row, col) = bias.map_or(T::default(), |bias| *bias.at(row, col)));
                for inner in 0..*k {
                    let factor = alpha.wrapping_mul(&*a.at(row, inner));
                    for col in 0..*n {
                        *c.at(row, col) =
                            factor.wrapping_mul(&*b.at(inner, col)).wrapping_add(&*c.at(row, col));
                    }
                }
            }
        }
        Ok(())
    })
}
