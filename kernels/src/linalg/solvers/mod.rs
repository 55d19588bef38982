//! Factorisations and linear systems, for batches of dense matrices in c order.
//!
//! On the CPU, LU, Cholesky, QR and substitution are blocked over our own GEMM, so they use every thread and still
//! repeat bit for bit. So do singular values alone, and a symmetric matrix's way to tridiagonal form and back. The other
//! iterations are faer's, with one thread for each matrix.
//!
//! On CUDA, a group of threads takes each small matrix, and cuSOLVER takes large ones in turn.

mod block;
pub mod cholesky;
pub mod determinant;
pub mod lu;
pub mod qr;
pub mod spectral;
pub mod sqrtm;
pub mod substitution;
pub mod symmetric;

pub use crate::vendor::cusolver::TakePiece;
use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use crate::{
    cpu::parallel::{SharedSlice, for_each_range, threads},
    cuda::{Grid, WARP},
};

const GROUP_HEADER: &str = include_str!("group.cuh");

/// The dtypes and lengths of the parts of a CUDA kernel's workspace.
pub type Pieces = Vec<(DType, usize)>;

/// The type of an array of shape [count, rows, columns].
#[derive(Clone, Copy, Debug)]
pub struct Batch {
    pub dtype: DType,
    pub count: usize,
    pub rows: usize,
    pub columns: usize,
}

impl Batch {
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        Self { dtype, count: shape[0], rows: shape[1], columns: shape[2] }
    }

    pub fn of(operand: Operand<'_>) -> Self {
        Self::new(operand.dtype(), operand.shape())
    }

    fn matrix_len(self) -> usize {
        self.rows * self.columns
    }

    fn matrix<T>(self, elements: &[T], index: usize) -> &[T] {
        &elements[index * self.matrix_len()..][..self.matrix_len()]
    }

    /// Calls `work` with the index of each matrix and its share of three outputs, in parallel.
    fn for_each<A: Send, B: Send, C: Send>(
        self,
        (a, b, c): (&mut [A], &mut [B], &mut [C]),
        work: impl Fn(usize, &mut [A], &mut [B], &mut [C]) -> Result<()> + Sync,
    ) -> Result<()> {
        let [a_len, b_len, c_len] = [a.len(), b.len(), c.len()].map(|len| len / self.count.max(1));
        let (a, b, c) = (SharedSlice::new(a), SharedSlice::new(b), SharedSlice::new(c));
        let cost = (self.matrix_len() + a_len + 16).saturating_mul(self.rows.min(self.columns).max(1));
        for_each_range(self.count, cost, &|indices| {
            indices.into_iter().try_for_each(|index| {
                let share = |len| index * len..(index + 1) * len;
                // SAFETY: each index is visited once, and the shares of different indices are disjoint.
                unsafe { work(index, a.part(share(a_len)), b.part(share(b_len)), c.part(share(c_len))) }
            })
        })
    }

    /// Like [`for_each`](Self::for_each), for work that shares out one large matrix itself.
    fn for_each_blocked<A: Send, B: Send, C: Send>(
        self,
        (a, b, c): (&mut [A], &mut [B], &mut [C]),
        work: impl Fn(usize, &mut [A], &mut [B], &mut [C]) -> Result<()> + Sync,
    ) -> Result<()> {
        if self.matrix_len() < 256 * 256 || 4 * self.count >= threads() {
            return self.for_each((a, b, c), work);
        }
        fn share<T>(all: &mut [T], index: usize, count: usize) -> &mut [T] {
            let len = all.len() / count;
            &mut all[index * len..][..len]
        }
        let count = self.count;
        (0..count).try_for_each(|at| work(at, share(a, at, count), share(b, at, count), share(c, at, count)))
    }

    /// Whether a group of threads for each matrix is faster than cuSOLVER, which gives the GPU one at a time.
    fn suits_groups(self) -> bool {
        let size = self.rows.max(self.columns);
        size <= WARP || (size <= 512 && self.count * WARP >= size)
    }

    /// How many threads work on one matrix.
    fn group_size(self) -> usize {
        match self.rows.max(self.columns) {
            ..=8 => 8,
            9..=WARP => WARP,
            _ => 256,
        }
    }

    /// A launch of `items` groups, each with `shared_len` elements of shared memory.
    fn groups(self, items: usize, shared_len: usize) -> Grid {
        let threads = self.group_size().max(64);
        let groups_per_block = threads / self.group_size();
        Grid::new(items.div_ceil(groups_per_block), threads)
            .with_shared_bytes(groups_per_block * (shared_len | 1) * self.dtype.size())
    }

    /// The shared memory for a copy of one matrix, or 0 if some GPU would have too little.
    fn staged_len(self) -> usize {
        if self.matrix_len() * self.dtype.size() <= 96 << 10 { self.matrix_len() } else { 0 }
    }
}

/// The address of part `index` of `count` equal parts of a dense array.
fn part(array: Operand<'_>, index: usize, count: usize) -> *mut u8 {
    array.at((array.len() / count * index) as isize)
}

/// Stands for an output that a kernel lacks.
fn nothing() -> &'static mut [()] {
    &mut []
}
