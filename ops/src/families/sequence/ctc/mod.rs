//! Connectionist temporal classification. This file has the inputs and args that its ops share.

mod align;
mod decode;
mod loss;

use ndgraph_kernels::{
    cpu::Float,
    sequence::{
        ctc::{LabelSizes, Sizes, cpu, cuda},
        sequence_loss::{LossGradient, LossOptions},
    },
};

use super::sequence_loss::{blank, check_per_item};
use crate::{prelude::*, record::BoundArgs};

/// Positions among the inputs of the ops that take labels.
const LABELS: usize = 1;
const LABEL_LENGTHS: usize = 2;
const INPUT_LENGTHS: usize = 3;

/// An op whose first input is the scores.
fn on_scores(name: &str, doc: &str) -> Op {
    Op::new(name, doc).input(Input::new("x", DTypeSet::FLOAT)).arg(
        Param::bool(
            "time_major",
            "Whether x is [frames, batch, classes] rather than [batch, frames, classes].",
        )
        .default(true),
    )
}

fn on_labelled_scores(name: &str, doc: &str) -> Op {
    on_scores(name, doc)
        .input(Input::new("labels", DTypeSet::INTEGER))
        .input(Input::new("label_lengths", DTypeSet::INTEGER))
        .input(Input::new("input_lengths", DTypeSet::INTEGER))
}

/// Checks the scores, `blank` and the inputs at `lengths`, and gives the batch size and the frames.
fn check_scores(call: &Call<'_>, lengths: &[usize]) -> Result<[Dim; 2]> {
    let [outer, inner, classes] = call.dims(0)?;
    let (batch, frames) = if call.arg("time_major")? { (inner, outer) } else { (outer, inner) };
    classes.try_map(|classes| blank(call.args(), classes))?;
    Ok([check_per_item(call, batch, lengths)?, frames])
}

/// Like [`check_scores`], for an op that takes labels.
fn check_labelled_scores(call: &Call<'_>) -> Result<[Dim; 2]> {
    let [batch, frames] = check_scores(call, &[LABEL_LENGTHS, INPUT_LENGTHS])?;
    let shape = &call.input(LABELS).shape;
    match **shape {
        // No kernel runs on an empty batch, so none would notice.
        [Dim::Known(count @ 1..)] if batch == Dim::Known(0) => {
            bail!(Shape, "the batch is empty, but there are {count} concatenated labels")
        }
        [_] => Ok([batch, frames]),
        [rows, _] => Ok([batch.unify(rows, "the batch size and the rows of `labels`")?, frames]),
        _ => bail!(
            Shape,
            "input `labels` must have rank 1 (concatenated) or 2 (padded), but has shape {shape}"
        ),
    }
}

/// `shape` is that of checked scores.
fn sizes(shape: &[usize], args: BoundArgs<'_>) -> Result<Sizes> {
    let time_major = args.get("time_major")?;
    let (batch, frames) = if time_major { (shape[1], shape[0]) } else { (shape[0], shape[1]) };
    Ok(Sizes { frames, batch, classes: shape[2], time_major })
}

/// `shape` is that of checked labels.
fn label_sizes(shape: &[usize]) -> LabelSizes {
    LabelSizes {
        count: shape.iter().product(),
        width: shape[shape.len() - 1],
        is_concatenated: shape.len() == 1,
    }
}

/// For a workspace rule.
fn labelled_sizes(call: &Call<'_>) -> Result<(Sizes, LabelSizes)> {
    let (x, labels) = (call.input(0).shape.extents()?, call.input(LABELS).shape.extents()?);
    Ok((sizes(&x, call.args())?, label_sizes(&labels)))
}

/// Reads an op's options, given the number of classes.
type ReadOptions = fn(BoundArgs<'_>, usize) -> Result<LossOptions>;

/// The options of an op that has no loss or gradient.
fn decoding_options(args: BoundArgs<'_>, classes: usize) -> Result<LossOptions> {
    let (blank, apply_softmax) = (blank(args, classes)?, args.get("apply_softmax")?);
    Ok(LossOptions { blank, apply_softmax, gradient: LossGradient::LogProbs, zero_infinity: false })
}

fn cpu_scores<'a, T: Float>(
    k: &CpuKernel<'a>,
    lengths: usize,
    options: ReadOptions,
) -> Result<cpu::Scores<'a, T>> {
    let sizes = sizes(k.input(0).shape(), k.args())?;
    cpu::Scores::new(k.read(0)?, k.integers(lengths)?, sizes, options(k.args(), sizes.classes)?)
}

fn cpu_transcripts<T: Float>(k: &CpuKernel<'_>, scores: &cpu::Scores<'_, T>) -> Result<cpu::Transcripts> {
    let (labels, lengths) = (k.integers(LABELS)?, k.integers(LABEL_LENGTHS)?);
    cpu::Transcripts::new(
        labels,
        lengths,
        label_sizes(k.input(LABELS).shape()),
        scores.sizes.classes,
        scores.options,
    )
}

fn cuda_scores<'a>(k: &CudaKernel<'a>, lengths: usize, options: ReadOptions) -> Result<cuda::Scores<'a>> {
    let sizes = sizes(k.input(0).shape(), k.args())?;
    Ok(cuda::Scores {
        x: k.input(0),
        lengths: k.integers(lengths),
        sizes,
        options: options(k.args(), sizes.classes)?,
    })
}

fn cuda_transcripts(k: &CudaKernel<'_>) -> cuda::Transcripts {
    let sizes = label_sizes(k.input(LABELS).shape());
    cuda::Transcripts { labels: k.integers(LABELS), lengths: k.integers(LABEL_LENGTHS), sizes }
}

fn take_pieces<const N: usize>(k: &CudaKernel<'_>, pieces: [cuda::Piece; N]) -> Result<[*mut u8; N]> {
    let mut addresses = [std::ptr::null_mut(); N];
    for (address, (dtype, len)) in addresses.iter_mut().zip(pieces) {
        *address = k.take_workspace(dtype, len)?;
    }
    Ok(addresses)
}

/// Samples for the ops that take labels, each with its batch size.
fn labelled_samples() -> [(Sample, usize); 3] {
    // Repeated labels, no labels, no frames, and labels that do not fit.
    let padded = Sample::new()
        .random(&[7, 5, 6])
        .values(&[5, 3], [1, 1, 2, 5, 0, 0, 0, 0, 0, 0, 0, 0, 3, 4, 3])
        .values(&[5], [3, 1, 0, 0, 3])
        .values(&[5], [7, 4, 3, 0, 2]);
    // Two strips and three chunks.
    let concatenated = Sample::new()
        .random(&[2, 44, 8])
        .values(&[38], (0..38).map(|position| position * 3 % 7))
        .values(&[2], [34, 4])
        .values(&[2], [44, 17])
        .arg("time_major", false)
        .arg("blank", -1)
        .arg("apply_softmax", false);
    // Rows that take several warps.
    let wide =
        Sample::new().random(&[3, 1, 1031]).values(&[1, 2], [120, 7]).values(&[1], [2]).values(&[1], [3]);
    [(padded, 5), (concatenated, 2), (wide, 1)]
}
