//! `softmax(scale * q kᵀ + mask) v`, a tile of scores at a time.
//!
//! Each query keeps its largest score so far, the sum of its weights and the weighted sum of values. Both sums are
//! rescaled when a later tile raises the maximum (Milakov and Gimelshein, "Online normalizer calculation for
//! softmax", 2018; Dao and others, "FlashAttention", 2022).

pub mod cpu;
pub mod cuda;
pub mod dropout;

use ndgraph_runtime::Operand;
use ndgraph_shape::LoopNest;

use self::dropout::Dropout;

/// Which queries give zeros where their softmax is NaN. Mirrored in attention.cuh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zeros {
    Never,
    /// Those whose scores are all -inf.
    IfMasked,
    /// Also those with a score that is NaN or +inf.
    Always,
}

/// A batch of heads. The arrays have any strides and the same leading axes, except that `k` and `v` may both have an extent
/// of 1 on the last of those. The heads along it then form a group, whose keys and values are read once.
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
    /// `[.., queries, keys]`: floats to add, or bools that are true for the keys to attend to.
    pub mask: Option<Operand<'a>>,
    pub scale: f64,
    /// Whether query `i` attends only to keys up to `i`.
    pub causal: bool,
    pub zeros: Zeros,
    pub dropout: Option<Dropout<'a>>,
}

/// The gradients of an [`Attention`], whose `y` is then an input. Each head has its own `dk` and `dv`.
#[derive(Clone, Copy)]
pub struct Gradients<'a> {
    pub dy: Operand<'a>,
    pub dq: Operand<'a>,
    pub dk: Operand<'a>,
    pub dv: Operand<'a>,
}

/// The extents of an [`Attention`].
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    groups: usize,
    /// The heads in a group.
    members: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
}

impl Sizes {
    pub fn new(q: &[usize], k: &[usize], v: &[usize]) -> Self {
        let (rows, columns) = (q.len() - 2, q.len() - 1);
        let shared_axis = rows.checked_sub(1).filter(|&axis| k[axis] == 1 && v[axis] == 1);
        Self {
            groups: q[..shared_axis.unwrap_or(rows)].iter().product(),
            members: shared_axis.map_or(1, |axis| q[axis]),
            queries: q[rows],
            keys: k[rows],
            depth: q[columns],
            width: v[columns],
        }
    }

    /// With each head as a group of its own.
    fn ungrouped(self) -> Self {
        Self { groups: self.groups * self.members, members: 1, ..self }
    }

    /// A group's rows are each member of its first query, then each of its second, and so on.
    fn rows(&self) -> usize {
        self.queries * self.members
    }
}

// Positions in `Attention::operands`, and so in `Groups`.
const Q: usize = 0;
const K: usize = 1;
const V: usize = 2;
const Y: usize = 3;
const MASK: usize = 4;
const OPERANDS: usize = 5;

/// An [`Attention`] as loops over groups.
struct Groups {
    sizes: Sizes,
    /// Between rows and between columns, for each operand. They are 0 along an extent of 1.
    strides: [[isize; 2]; OPERANDS],
    member_strides: [isize; OPERANDS],
    nest: LoopNest,
}

impl<'a> Attention<'a> {
    /// `y` stands in for an absent mask.
    fn operands(&self) -> [Operand<'a>; OPERANDS] {
        [self.q, self.k, self.v, self.y, self.mask.unwrap_or(self.y)]
    }

    pub fn sizes(&self) -> Sizes {
        Sizes::new(self.q.shape(), self.k.shape(), self.v.shape())
    }

    /// `sizes` are its own, grouped or not.
    fn groups(&self, sizes: Sizes) -> Groups {
        let (infos, rank) = (self.operands().map(Operand::info), self.y.rank());
        let loops = rank - 2 - usize::from(sizes.members > 1);
        Groups {
            sizes,
            strides: self.operands().map(matrix_strides),
            member_strides: infos.map(|info| info.broadcast_stride(loops, rank)),
            nest: LoopNest::new(self.y.shape(), 0..loops, &infos),
        }
    }
}

/// Those of the last two axes, or 0 along an extent of 1.
fn matrix_strides(operand: Operand<'_>) -> [isize; 2] {
    [2, 1].map(|from_end| operand.broadcast_stride(operand.rank() - from_end, operand.rank()))
}
