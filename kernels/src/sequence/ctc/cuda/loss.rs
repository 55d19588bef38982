//! The launches of `loss.cu`.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{ITEMS_HEADER, Piece, Scores, Transcripts, WARP, piece, prepare, prepared_pieces};
use crate::{
    cuda::{ByValue, Grid, Launcher, Module},
    launch,
    reduce::rows::normalizers::cuda::{ROW_HEADER, RowTiling},
    sequence::{
        ctc::{CHUNK, LabelSizes, Sizes},
        sequence_loss::{LossGradient, SEQUENCE_LOSS_HEADER},
    },
};

static LOSS: Module = Module(&[
    ROW_HEADER,
    SEQUENCE_LOSS_HEADER,
    ITEMS_HEADER,
    include_str!("scaled.cuh"),
    include_str!("lattice.cuh"),
    include_str!("loss.cu"),
]);

/// The launch bounds of `sweep` and of `write_label_gradients`. Warps take further strips in turn.
const MOST_SWEEP_WARPS: usize = 16;
const MOST_GRADIENT_WARPS: usize = 4;

/// `Workspace` in `lattice.cuh`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Workspace {
    pieces: [*mut u8; 8],
    chunks: usize,
}

pub fn loss_workspace(dtype: DType, sizes: Sizes, label_sizes: LabelSizes) -> [Piece; 8] {
    let (wide, strips, chunks) = (dtype.accumulator(), label_sizes.strips(sizes, WARP), sizes.chunks());
    let [items, labels] = prepared_pieces(sizes, label_sizes);
    let likelihoods = piece(wide, [sizes.batch, 2]);
    let blank_log2s = piece(wide, [sizes.batch, chunks, CHUNK]);
    let label_log2s = piece(wide, [strips, chunks, CHUNK, WARP]);
    let blank_uses = piece(wide, [strips, chunks, CHUNK]);
    let edges = piece(wide, [strips, 2, chunks, CHUNK, 2]);
    let checkpoints = piece(wide, [strips, 2, chunks, WARP, 4]);
    [items, labels, likelihoods, blank_log2s, label_log2s, blank_uses, edges, checkpoints]
}

/// Writes the `losses` and the `gradient` that are asked for. Each item's gradient is multiplied by its element of
/// `scales`, if there are any.
///
/// # Safety
/// The module's contract.
pub unsafe fn loss(
    launcher: &Launcher<'_>,
    scores: Scores<'_>,
    transcripts: Transcripts,
    [scales, losses, gradient]: [Option<Operand<'_>>; 3],
    pieces: [*mut u8; 8],
) -> Result<()> {
    let Scores { x, sizes, options, .. } = scores;
    let tiling @ RowTiling { lanes, packs, group, .. } = scores.tiling();
    let (dtype, wide) = (x.dtype(), x.dtype().accumulator());
    let scale_dtype = scales.map_or(wide, |scales| scales.dtype());
    let workspace = Workspace { pieces, chunks: sizes.chunks() };
    let strips = transcripts.sizes.longest(sizes) / WARP + 1;
    let directions = if gradient.is_some() { 2 } else { 1 };
    let sweeps = Grid::new(directions * sizes.batch, strips.min(MOST_SWEEP_WARPS) * WARP);
    let chunks = Grid::new(sizes.batch * sizes.chunks(), strips.min(MOST_GRADIENT_WARPS) * WARP);
    // SAFETY: the caller's contract.
    unsafe {
        prepare(launcher, scores, transcripts, [pieces[0], pieces[1]])?;
        launch!(launcher, LOSS.read_frames[dtype, scale_dtype, lanes, packs, group], tiling.grid(), (
            x, scales, gradient, ByValue(sizes), ByValue(options), ByValue(workspace),
        ))?;
        launch!(
            launcher,
            LOSS.sweep[wide],
            sweeps,
            (losses, sizes.batch, ByValue(options), ByValue(workspace))
        )?;
        if gradient.is_some() {
            launch!(launcher, LOSS.write_label_gradients[dtype, scale_dtype, options.gradient == LossGradient::Probs], chunks, (
                scales, gradient, ByValue(sizes), ByValue(options), ByValue(workspace),
            ))?;
        }
    }
    Ok(())
}
