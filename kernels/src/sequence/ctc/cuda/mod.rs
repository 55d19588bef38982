//! CTC on CUDA.
//!
//! Each function takes the device addresses of the pieces that its `_workspace` function lists. All are unsafe
//! under one contract: operands are dense, aligned, prepared for the launcher's stream, and of the dtypes and shapes
//! that the op's record gives for these sizes.

mod decode;
mod loss;

pub use decode::{align, align_workspace, greedy_decode, greedy_workspace};
pub use loss::{loss, loss_workspace};
use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{LabelSizes, Sizes};
use crate::{
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module, WARP, lanes_dividing},
    launch,
    reduce::rows::normalizers::cuda::{ROW_HEADER, RowTiling},
    sequence::sequence_loss::{LossOptions, SEQUENCE_LOSS_HEADER},
};

const ITEMS_HEADER: &str = include_str!("items.cuh");

static PREPARE: Module =
    Module(&[ROW_HEADER, SEQUENCE_LOSS_HEADER, ITEMS_HEADER, include_str!("prepare.cu")]);

/// The dtype and length of one piece of a workspace.
pub type Piece = (DType, usize);

#[derive(Clone, Copy)]
pub struct Scores<'a> {
    pub x: Operand<'a>,
    pub lengths: DeviceIntegers,
    pub sizes: Sizes,
    pub options: LossOptions,
}

#[derive(Clone, Copy)]
pub struct Transcripts {
    pub labels: DeviceIntegers,
    pub lengths: DeviceIntegers,
    pub sizes: LabelSizes,
}

impl Scores<'_> {
    /// A row has at least a warp, whose lanes also gather the labels' scores.
    fn tiling(&self) -> RowTiling {
        const REGISTERS_FOR_ROW: usize = 32;
        let (rows, len) = (self.sizes.rows(), self.sizes.classes);
        let lanes = lanes_dividing(len, self.x.dtype());
        let most_packs = REGISTERS_FOR_ROW / (lanes * self.x.dtype().size()).div_ceil(4);
        let group = (len / lanes).div_ceil(most_packs).next_power_of_two().clamp(WARP, 1024);
        let packs = (len / lanes).div_ceil(group);
        RowTiling { rows, len, lanes, packs: if packs <= most_packs { packs } else { 0 }, group }
    }
}

fn piece<const N: usize>(dtype: DType, extents: [usize; N]) -> Piece {
    (dtype, extents.into_iter().fold(1, usize::saturating_mul))
}

/// The arrays of `Item` and of `Label` in `items.cuh`.
fn prepared_pieces(sizes: Sizes, labels: LabelSizes) -> [Piece; 2] {
    [piece(DType::Int64, [sizes.batch, 4]), piece(DType::Int64, [labels.strips(sizes, WARP), WARP, 2])]
}

/// Checks the lengths and labels, and fills the pieces of [`prepared_pieces`].
///
/// # Safety
/// The module's contract.
unsafe fn prepare(
    launcher: &Launcher<'_>,
    Scores { lengths, sizes, options, .. }: Scores<'_>,
    transcripts: Transcripts,
    [items, labels]: [*mut u8; 2],
) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, PREPARE.prepare[], Grid::new(sizes.batch, 256), (
            transcripts.labels, transcripts.lengths, lengths, ByValue(sizes), ByValue(transcripts.sizes),
            ByValue(options), items, labels, launcher.fault(),
        ))
    }
}
