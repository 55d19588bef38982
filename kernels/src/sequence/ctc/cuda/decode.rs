//! The launches of `align.cu` and `greedy.cu`.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use super::{ITEMS_HEADER, Piece, Scores, Transcripts, WARP, piece, prepare, prepared_pieces};
use crate::{
    cuda::{ByValue, Grid, Launcher, Module},
    launch,
    reduce::rows::normalizers::cuda::{ROW_HEADER, RowTiling},
    sequence::{
        ctc::{LabelSizes, Sizes},
        sequence_loss::SEQUENCE_LOSS_HEADER,
    },
};

static ALIGN: Module = Module(&[ROW_HEADER, SEQUENCE_LOSS_HEADER, ITEMS_HEADER, include_str!("align.cu")]);
static GREEDY: Module = Module(&[ROW_HEADER, SEQUENCE_LOSS_HEADER, ITEMS_HEADER, include_str!("greedy.cu")]);

pub fn align_workspace(dtype: DType, sizes: Sizes, label_sizes: LabelSizes) -> [Piece; 5] {
    let ([items, labels], strips) = (prepared_pieces(sizes, label_sizes), label_sizes.strips(sizes, WARP));
    let normalizers = piece(dtype.accumulator(), [sizes.rows(), 2]);
    let best = piece(DType::Float64, [strips, 2 * WARP, 2]);
    let moves = piece(DType::UInt8, [strips, 2 * WARP, sizes.frames]);
    [items, labels, normalizers, best, moves]
}

/// # Safety
/// The module's contract.
pub unsafe fn align(
    launcher: &Launcher<'_>,
    scores: Scores<'_>,
    transcripts: Transcripts,
    [paths, totals, frame_scores]: [Operand<'_>; 3],
    [items, labels, normalizers, best, moves]: [*mut u8; 5],
) -> Result<()> {
    let Scores { x, sizes, options, .. } = scores;
    let tiling @ RowTiling { lanes, packs, group, .. } = scores.tiling();
    // SAFETY: the caller's contract.
    unsafe {
        prepare(launcher, scores, transcripts, [items, labels])?;
        if options.apply_softmax {
            launch!(launcher, ALIGN.find_normalizers[x.dtype(), lanes, packs, group], tiling.grid(), (
                x, items, ByValue(sizes), normalizers,
            ))?;
        }
        launch!(
            launcher,
            ALIGN.align[x.dtype()],
            Grid::new(sizes.batch, 256),
            (
                x,
                items,
                labels,
                normalizers,
                best,
                moves,
                ByValue(sizes),
                ByValue(options),
                paths,
                totals,
                frame_scores,
            )
        )
    }
}

/// The score of each frame's best class.
pub fn greedy_workspace(dtype: DType, sizes: Sizes) -> [Piece; 1] {
    [(dtype.accumulator(), sizes.rows())]
}

/// # Safety
/// The module's contract.
pub unsafe fn greedy_decode(
    launcher: &Launcher<'_>,
    scores: Scores<'_>,
    merge_repeated: bool,
    [tokens, totals, token_counts]: [Operand<'_>; 3],
    [frame_scores]: [*mut u8; 1],
) -> Result<()> {
    let Scores { x, lengths, sizes, options } = scores;
    let tiling @ RowTiling { lanes, packs, group, .. } = scores.tiling();
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, GREEDY.find_best_classes[x.dtype(), lanes, packs, group], tiling.grid(), (
            x, lengths, ByValue(sizes), ByValue(options), tokens, frame_scores,
        ))?;
        launch!(
            launcher,
            GREEDY.collapse[totals.dtype()],
            Grid::new(sizes.batch, WARP),
            (
                lengths,
                frame_scores,
                ByValue(sizes),
                options.blank,
                merge_repeated,
                tokens,
                totals,
                token_counts,
                launcher.fault(),
            )
        )
    }
}
