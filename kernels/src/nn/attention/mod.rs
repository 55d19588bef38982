//! `softmax(scale * q kᵀ + mask) v`, a tile of scores at a time.
//!
//! Each query keeps its largest score so far, the sum of its weights and the weighted sum of values. Both sums are
//! rescaled when a later tile raises the maximum (Milakov and Gimelshein, "Online normalizer calculation for
//! softmax", 2018; Dao and others, "FlashAttention", 2022).

pub mod cpu;
pub mod cuda;

use ndgraph_runtime::Operand;
use ndgraph_shape::LoopNest;

/// Which queries give zeros where their softmax is NaN. Mirrored in attention.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeros {
    Never,
    /// Those whose scores are all -inf.
    IfMasked,
    /// Also those with a score that is NaN or +inf.
    Always,
}

/// A batch of heads. The arrays have the same leading axes, and any strides.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `[.., queries, depth]`.
    pub q: Operand<'a>,
    /// `[.., keys, depth]`.
    pub k: Operand<'a>,
    /// `[.., keys, width]`.
    pub v: Operand<'a>,
    /// `[.., queries, width]`.
    pub y: Operand<'a>,
    /// `[.., queries, keys]`: floats to add, or bools that are true for the keys to attend to. On CUDA its rows
    /// may be longer.
    pub mask: Option<Operand<'a>>,
    pub scale: f64,
    /// Whether query `i` attends only to keys up to `i`.
    pub causal: bool,
    pub zeros: Zeros,
}

// Positions in `Attention::operands`, and so in `Heads`.
const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const Y: usize = 3;
const MASK: usize = 4;
const OPERANDS: usize = 5;

/// An [`Attention`] as loops over matrices.
struct Heads {
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
    /// Between rows and between columns, for each operand. They are 0 along an extent of 1.
    strides: [[isize; 2]; OPERANDS],
    nest: LoopNest,
}

impl<'a> Attention<'a> {
    /// `y` stands in for an absent mask.
    fn operands(&self) -> [Operand<'a>; OPERANDS] {
        [self.q, self.k, self.v, self.y, self.mask.unwrap_or(self.y)]
    }

    fn heads(&self) -> Heads {
        let (infos, rank) = (self.operands().map(Operand::info), self.y.rank());
        let (rows, columns) = (rank - 2, rank - 1);
        Heads {
            queries: self.q.shape()[rows],
            keys: self.k.shape()[rows],
            depth: self.q.shape()[columns],
            width: self.v.shape()[columns],
            strides: infos.map(|info| [rows, columns].map(|axis| info.broadcast_stride(axis, rank))),
            nest: LoopNest::new(self.y.shape(), 0..rows, &infos),
        }
    }
}
