//! Sums over every axis but 1, for batch normalisation, with any strides and in float64.
//!
//! With `d = x - centre`, the sums are those of `w` and of `w * d`, where `w` is a second array or else `d` itself.
//! A channel's positions are cut into splits whose sums the caller adds up. The cuts depend on the layout alone,
//! so results repeat bit for bit.

pub mod cpu;
pub mod cuda;

use ndgraph_shape::{LoopNest, ShapeInfo};

/// About how many elements one task or block sums.
const TASK_ELEMENTS: usize = 16 << 10;
/// The fewest positions in a split, which keeps its sums small beside its data.
const SHORTEST_SPLIT: usize = 512;
/// Shorter runs of memory are not worth following.
const SHORTEST_RUN: usize = 8;

/// How the elements of `x` and `w` are visited. They are operands 0 and 1 of both nests.
pub struct ChannelWalk {
    channels: LoopNest,
    positions: LoopNest,
    /// Whether neighbouring channels are read together, as in a matrix or with channels last.
    is_across: bool,
    /// The positions in a split, a multiple of every pack's length.
    span: usize,
}

impl ChannelWalk {
    /// The two have one shape, of rank 2 or more, and are not empty.
    pub fn new(x: &ShapeInfo, w: &ShapeInfo) -> Self {
        let channels = LoopNest::new(x.shape(), 1..2, &[x, w]);
        let positions =
            LoopNest::new(x.shape(), x.axes_by_stride().into_iter().filter(|&axis| axis != 1), &[x, w]);
        let is_nearer = channels.inner_stride(0).abs() < positions.inner_stride(0).abs();
        let is_across =
            channels.len() >= SHORTEST_RUN && (is_nearer || positions.inner_extent() < SHORTEST_RUN);
        let longest =
            if is_across { SHORTEST_SPLIT.max(TASK_ELEMENTS / channels.len()) } else { TASK_ELEMENTS };
        let span = positions.len().div_ceil(positions.len().div_ceil(longest)).next_multiple_of(16);
        Self { channels, positions, is_across, span }
    }

    /// The first extent of the output, which is `[splits, 2, channels]`.
    pub fn splits(&self) -> usize {
        self.positions.len().div_ceil(self.span)
    }
}
