//! Jacobi's method for small matrices, and cuSOLVER for the rest.

use ndgraph_runtime::{Device, Operand, cuda::copy_on_device};
use ndgraph_shape::{DType, Result};

use super::Decomposition;
use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
    linalg::solvers::{Batch, GROUP_HEADER, Pieces, TakePiece, part},
    vendor::cusolver::{Routine, Solver},
};

static JACOBI: Module = Module(&[GROUP_HEADER, include_str!("jacobi.cu")]);

/// Three matrices of this size fit every GPU's shared memory.
const LARGEST_FOR_JACOBI: usize = 64;
/// The size of `Rotation` in jacobi.cu, in float64 elements.
const ROTATION_LEN: usize = 5;

impl Decomposition {
    /// `None` where Jacobi's method is used.
    fn routine(self, size: usize, has_vectors: bool) -> Option<Routine> {
        match self {
            Self::General => Some(Routine::Eigen { size, has_vectors }),
            _ if size <= LARGEST_FOR_JACOBI => None,
            Self::Symmetric => Some(Routine::SymmetricEigen { size, has_vectors }),
            Self::Singular if has_vectors => Some(Routine::Svd { size }),
            Self::Singular => Some(Routine::SingularValues { size }),
        }
    }

    pub fn cuda_workspace(self, batch: Batch, has_vectors: bool, device: Device) -> Result<Pieces> {
        let Some(routine) = self.routine(batch.rows, has_vectors) else { return Ok(Vec::new()) };
        Ok([&[(DType::Float64, batch.matrix_len())], &routine.workspace(device)?[..]].concat())
    }

    /// # Safety
    /// The arrays must be dense and prepared for the launcher's stream, with the types that [`cpu`](Self::cpu) takes,
    /// and `take` must give the pieces of [`cuda_workspace`](Self::cuda_workspace).
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        x: Operand<'_>,
        outputs: [Operand<'_>; 3],
        take: TakePiece<'_>,
    ) -> Result<()> {
        let (batch @ Batch { count, rows: size, .. }, has_vectors) = (Batch::of(x), !outputs[1].is_empty());
        // SAFETY: the caller's contract.
        unsafe {
            let Some(routine) = self.routine(size, has_vectors) else {
                let sets = outputs[1..].iter().filter(|vectors| !vectors.is_empty()).count();
                let shared_len = (1 + sets) * batch.matrix_len() + size / 2 * ROTATION_LEN;
                return launch!(
                    launcher,
                    JACOBI.diagonalize[batch.group_size(), self == Self::Symmetric, sets],
                    batch.groups(count, shared_len),
                    (x, outputs[0], outputs[1], outputs[2], count, size as i32, shared_len as i32, launcher.fault())
                );
            };
            let spare = take(DType::Float64, batch.matrix_len())?;
            let solver = Solver::new(launcher, routine, take)?;
            for index in 0..count {
                let [values, first, second] = outputs.map(|output| part(output, index, count));
                // The routines destroy their input, and the symmetric one leaves the vectors in its place.
                let matrix = if self == Self::Symmetric && has_vectors { first } else { spare };
                if let Some(stream) = launcher.stream() {
                    copy_on_device(
                        stream,
                        matrix.addr(),
                        part(x, index, count).addr(),
                        batch.matrix_len() * size_of::<f64>(),
                    )?;
                }
                // cuSOLVER sees the transpose, whose left vectors are the matrix's right ones.
                let vectors = if self == Self::Singular { [second, first] } else { [first, second] };
                solver.run(&[matrix, values, vectors[0], vectors[1]])?;
                launch!(launcher, JACOBI.check_converged[], Grid::new(1, 1), (solver.status(), index, launcher.fault()))?;
            }
        }
        Ok(())
    }
}
