//! Solving linear systems whose matrices are triangular, or already factored by [`lu`](super::lu).

use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, ensure};

pub use super::block::Triangle;
use super::{Batch, GROUP_HEADER, Pieces, TakePiece, block::Block, nothing, part};
use crate::{
    cuda::{Grid, Launcher, Module},
    launch,
    linalg::gemm::Tiled,
    vendor::cusolver::TriangularSolver,
};

static SUBSTITUTION: Module = Module(&[GROUP_HEADER, include_str!("substitution.cu")]);

/// How many right-hand sides a group of threads takes.
const STRIP: usize = 16;

/// What the square matrices hold.
#[derive(Clone, Copy, Debug)]
pub enum System {
    /// This triangle of each matrix, or of its transpose.
    Triangular { triangle: Triangle, is_transposed: bool },
    /// Both LU factors, which come with a permutation.
    Factored,
}

impl System {
    fn triangles(self) -> impl Iterator<Item = Triangle> + Clone {
        let (first, second) = match self {
            Self::Triangular { triangle, .. } => (triangle, None),
            Self::Factored => (Triangle::UNIT_LOWER, Some(Triangle::UPPER)),
        };
        std::iter::once(first).chain(second)
    }

    fn is_transposed(self) -> bool {
        matches!(self, Self::Triangular { is_transposed: true, .. })
    }

    fn divides(self) -> bool {
        self.triangles().any(|triangle| !triangle.is_unit)
    }

    /// Without `b`, the right-hand sides are the identity. `batch` is that of `a`.
    pub fn cpu<T: Tiled>(
        self,
        batch: Batch,
        a: &[T],
        permutation: Option<&[i32]>,
        b: Option<&[T]>,
        x: &mut [T],
    ) -> Result<()> {
        let size = batch.rows;
        batch.for_each_blocked((x, nothing(), nothing()), |index, x, _, _| {
            let (a, width) = (batch.matrix(a, index), x.len() / size);
            let is_singular = self.divides() && a.iter().step_by(size + 1).any(T::is_zero);
            ensure!(!is_singular, Value, "matrix {index} of the batch is singular");
            for (row, x) in x.chunks_exact_mut(width).enumerate() {
                let source = permutation.map_or(row, |permutation| permutation[index * size + row] as usize);
                if let Some(b) = b {
                    x.copy_from_slice(&b[(index * size + source) * width..][..width]);
                } else {
                    x.fill(T::zero());
                    x[source] = T::one();
                }
            }
            let (a, x) = (Block::of(a, size, size), Block::of_mut(x, size, width));
            for triangle in self.triangles() {
                // SAFETY: the blocks are of a shared slice and of a mutable one, so they are apart.
                unsafe { x.substitute(if self.is_transposed() { a.transposed() } else { a }, triangle) };
            }
            Ok(())
        })
    }

    pub fn cuda_workspace(batch: Batch) -> Pieces {
        if batch.suits_groups() { Vec::new() } else { vec![TriangularSolver::WORKSPACE] }
    }

    /// # Safety
    /// The arrays must be dense and prepared for the launcher's stream, with the types that [`cpu`](Self::cpu) takes.
    /// A permutation must be one, and `take` must give the pieces of [`cuda_workspace`](Self::cuda_workspace).
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        a: Operand<'_>,
        [permutation, b]: [Option<Operand<'_>>; 2],
        x: Operand<'_>,
        take: TakePiece<'_>,
    ) -> Result<()> {
        let (batch @ Batch { dtype, count, rows: size, .. }, width) = (Batch::of(a), Batch::of(x).columns);
        // SAFETY: the caller's contract.
        unsafe {
            if batch.suits_groups() {
                let strip = width.min(STRIP);
                let [lower, upper] = [true, false].map(|is_lower| {
                    let triangle = self.triangles().find(|triangle| triangle.is_lower == is_lower);
                    triangle.map_or(0, |triangle| 1 + i32::from(triangle.is_unit))
                });
                return launch!(
                    launcher,
                    SUBSTITUTION.substitute[dtype, batch.group_size()],
                    batch.groups(count * width.div_ceil(strip), size * strip),
                    (a, permutation, b, x, count, size as i32, width, strip as i32, lower, upper, self.is_transposed(), launcher.fault())
                );
            }
            launch!(
                launcher,
                SUBSTITUTION.arrange_sides[dtype],
                Grid::covering(x.len(), 256),
                (a, permutation, b, x, count, size, width, self.divides(), launcher.fault())
            )?;
            let solver = TriangularSolver::new(launcher, take)?;
            for index in 0..count {
                for triangle in self.triangles() {
                    let (a, x) = (part(a, index, count), part(x, index, count));
                    solver.run(dtype, [size, width], triangle, self.is_transposed(), a, x)?;
                }
            }
        }
        Ok(())
    }
}
