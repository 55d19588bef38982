//! The calls to faer. They are sequential, since its sums would otherwise depend on the number of threads.

use std::mem::MaybeUninit;

use faer::{
    MatMut, MatRef, Par,
    diag::{DiagMut, DiagRef},
    dyn_stack::{MemStack, StackReq},
    linalg::{
        evd::{self, ComputeEigenvectors},
        svd::{self, ComputeSvdVectors},
    },
};
use ndgraph_shape::{Result, ensure};

use super::{Decomposition, singular_values::singular_values, tridiagonal::Tridiagonal};
use crate::{
    cpu::{try_with_scratch, with_scratch},
    linalg::solvers::{Batch, qr::multiply_by_q},
};

/// Below this size, faer finds singular values sooner than we do.
const LEAST_FOR_BISECTION: usize = 64;

/// Rows of `elements` as the columns of a matrix, unless there are none.
fn vectors(elements: &mut [f64], size: usize) -> Option<MatMut<'_, f64>> {
    (!elements.is_empty()).then(|| MatMut::from_column_major_slice_mut(elements, size, size))
}

impl Decomposition {
    fn scratch(self, size: usize, has_vectors: bool) -> StackReq {
        let singular = if has_vectors { ComputeSvdVectors::Full } else { ComputeSvdVectors::No };
        let eigen = if has_vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
        match self {
            Self::Singular => {
                svd::svd_scratch::<f64>(size, size, singular, singular, Par::Seq, Default::default())
            }
            Self::Symmetric => {
                evd::self_adjoint_evd_scratch::<f64>(size, eigen, Par::Seq, Default::default())
            }
            Self::General => {
                evd::evd_scratch::<f64>(size, ComputeEigenvectors::No, eigen, Par::Seq, Default::default())
            }
        }
    }

    /// Returns whether the iteration converged.
    fn compute(
        self,
        matrix: &[f64],
        size: usize,
        [values, first, second]: [&mut [f64]; 3],
        stack: &mut MemStack,
    ) -> Result<bool> {
        let transposed = MatRef::from_column_major_slice(matrix, size, size);
        Ok(match self {
            // `lstsq` passes zeros for each matrix that needs no SVD.
            Self::Singular if matrix.iter().all(|&element| element == 0.0) => {
                values.fill(0.0);
                for identity in [first, second] {
                    identity.fill(0.0);
                    identity.iter_mut().step_by(size + 1).for_each(|diagonal| *diagonal = 1.0);
                }
                true
            }
            // The transpose has the same values, and the two sets of vectors change places.
            Self::Singular => svd::svd(
                transposed,
                DiagMut::from_slice_mut(values),
                vectors(second, size),
                vectors(first, size),
                Par::Seq,
                stack,
                Default::default(),
            )
            .is_ok(),
            Self::Symmetric => Tridiagonal::with(matrix, size, |form| {
                let outcome = evd::tridiagonal_self_adjoint_evd(
                    DiagRef::from_slice(form.diagonal),
                    DiagRef::from_slice(form.beside),
                    DiagMut::from_slice_mut(values),
                    vectors(first, size),
                    Par::Seq,
                    stack,
                    Default::default(),
                );
                multiply_by_q(form.packed, form.taus, first, size).map(|()| outcome.is_ok())
            })?,
            Self::General => with_scratch(values.len(), |parts: &mut [f64]| {
                // faer does not report a QR iteration that gives up, but then leaves some values unwritten.
                parts.fill(f64::NAN);
                let (real, imaginary) = parts.split_at_mut(size);
                let (real_part, imaginary_part) =
                    (DiagMut::from_slice_mut(real), DiagMut::from_slice_mut(imaginary));
                let outcome = evd::evd_real(
                    transposed,
                    real_part,
                    imaginary_part,
                    None,
                    vectors(first, size),
                    Par::Seq,
                    stack,
                    Default::default(),
                );
                for (value, (&real, &imaginary)) in
                    values.chunks_exact_mut(2).zip(real.iter().zip(&*imaginary))
                {
                    value.copy_from_slice(&[real, imaginary]);
                }
                outcome.is_ok()
            }),
        })
    }

    pub fn cpu(self, batch: Batch, x: &[f64], outputs: (&mut [f64], &mut [f64], &mut [f64])) -> Result<()> {
        let size = batch.rows;
        if self == Self::Singular && outputs.1.is_empty() && size >= LEAST_FOR_BISECTION {
            return batch.for_each_blocked(outputs, |index, values, _, _| {
                singular_values(batch.matrix(x, index), values)
            });
        }
        let bytes = self.scratch(size, !outputs.1.is_empty()).unaligned_bytes_required();
        let decompose = |index, values: &mut [f64], first: &mut [f64], second: &mut [f64]| {
            let converged = try_with_scratch(bytes, |scratch: &mut [u8]| {
                // SAFETY: the layouts are the same. Scratch memory is only ever lent as leftovers, to be written first.
                let scratch = unsafe { &mut *(std::ptr::from_mut(scratch) as *mut [MaybeUninit<u8>]) };
                self.compute(batch.matrix(x, index), size, [values, first, second], MemStack::new(scratch))
            })??;
            let is_finite =
                [values, first, second].iter().all(|output| output.iter().all(|value| value.is_finite()));
            ensure!(
                converged && is_finite,
                Value,
                "the iteration for matrix {index} of the batch did not converge"
            );
            Ok(())
        };
        if self == Self::Symmetric {
            batch.for_each_blocked(outputs, decompose)
        } else {
            batch.for_each(outputs, decompose)
        }
    }
}
