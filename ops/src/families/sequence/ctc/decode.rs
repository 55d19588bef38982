//! `ctc_greedy_decode` and `ctc_beam_decode`.

use ndgraph_kernels::{
    cpu::{Float, Real},
    sequence::ctc::{
        cpu::{self, BeamOptions, Decoded},
        cuda,
    },
};

use super::{check_scores, cpu_scores, cuda_scores, decoding_options, on_scores, sizes, take_pieces};
use crate::{
    families::sequence::sequence_loss::with_score_args, prelude::*, record::BoundArgs, run::workspace_bytes,
};

const INPUT_LENGTHS: usize = 1;

fn decoder(name: &str, doc: &str) -> Op {
    with_score_args(on_scores(name, doc))
        .input(Input::new("input_lengths", DTypeSet::INTEGER))
        .outputs(["tokens", "scores", "lengths"])
        .sample(Sample::new().random(&[7, 4, 3]).values(&[4], [7, 1, 0, 5]))
        .sample(Sample::new().random(&[3, 1, 1031]).values(&[1], [3]))
}

/// Longer than a warp, with the other value of each shared arg.
fn long_sample() -> Sample {
    let inputs = Sample::new().random(&[2, 40, 4]).values(&[2], [40, 33]);
    inputs.arg("time_major", false).arg("blank", -1).arg("apply_softmax", false)
}

/// Until a beam is full, it grows by a factor of the classes with each frame.
const WIDEST_BEAM: usize = 1 << 16;

/// With `nbest`, the outputs have an axis of that extent after the batch.
fn types(call: &Call<'_>, nbest: Option<usize>) -> Result<[ArrayType; 3]> {
    let [batch, frames] = check_scores(call, &[INPUT_LENGTHS])?;
    let sequences: Shape = [batch].into_iter().chain(nbest.map(Dim::from)).collect();
    let tokens: Shape = sequences.iter().copied().chain([frames]).collect();
    Ok([
        ArrayType::new(DType::Int64, tokens),
        ArrayType::new(call.input(0).dtype.accumulator(), sequences.clone()),
        ArrayType::new(DType::Int64, sequences),
    ])
}

fn decoded<'a, A: Real>(k: &CpuKernel<'a>) -> Result<Decoded<'a, A>> {
    Ok(Decoded::new(k.write(0)?, k.write(1)?, k.write(2)?))
}

fn greedy_workspace(call: &Call<'_>) -> Result<usize> {
    let (x, on_cpu) = (call.input(0), call.device() == Device::Cpu);
    let pieces = cuda::greedy_workspace(x.dtype, sizes(&x.shape.extents()?, call.args())?);
    Ok(if on_cpu { 0 } else { workspace_bytes(pieces) })
}

fn greedy_on_cpu<T: Float>(k: &CpuKernel<'_>) -> Result<()> {
    cpu::greedy_decode(
        &cpu_scores::<T>(k, INPUT_LENGTHS, decoding_options)?,
        k.arg("merge_repeated")?,
        decoded(k)?,
    )
}

fn greedy_on_cuda(k: &CudaKernel<'_>) -> Result<()> {
    let (scores, outputs) =
        (cuda_scores(k, INPUT_LENGTHS, decoding_options)?, [0, 1, 2].map(|at| k.outputs()[at]));
    let pieces = take_pieces(k, cuda::greedy_workspace(scores.x.dtype(), scores.sizes))?;
    // SAFETY: kernels get dense operands, which the shape rule has checked against each other.
    unsafe { cuda::greedy_decode(k.launcher(), scores, k.arg("merge_repeated")?, outputs, pieces) }
}

fn beam_options(args: BoundArgs<'_>) -> Result<BeamOptions> {
    let (width, nbest): (usize, usize) = (args.get("beam_width")?, args.get("nbest")?);
    ensure!(
        (1..=width).contains(&nbest),
        Value,
        "`nbest` is {nbest}, but must be from 1 to `beam_width`, which is {width}"
    );
    ensure!(width <= WIDEST_BEAM, Value, "`beam_width` is {width}, above the limit of {WIDEST_BEAM}");
    Ok(BeamOptions { width, nbest })
}

fn beam_on_cpu<T: Float>(k: &CpuKernel<'_>) -> Result<()> {
    cpu::beam_decode(
        &cpu_scores::<T>(k, INPUT_LENGTHS, decoding_options)?,
        beam_options(k.args())?,
        decoded(k)?,
    )
}

declare_ops![
    decoder(
        "ctc_greedy_decode",
        "Each frame's best class, with repeats merged and blanks dropped. tokens is padded with -1."
    )
    .arg(Param::bool("merge_repeated", "Whether a run of one class gives one token.").default(true))
    .shape(|call| types(call, None))
    .workspace(greedy_workspace)
    .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => greedy_on_cpu::<T>(k)))
    .cuda(greedy_on_cuda)
    .sample(long_sample())
    .sample(long_sample().arg("merge_repeated", false)),
    decoder(
        "ctc_beam_decode",
        "The likeliest label sequences, best first, by prefix beam search. tokens is padded with -1."
    )
    .aliases(["ctc_beam"])
    .arg(Param::count("beam_width", "How many prefixes are kept after each frame.").default(25))
    .arg(Param::count("nbest", "How many sequences each item gives.").default(1))
    .shape(|call| types(call, Some(beam_options(call.args())?.nbest)))
    .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => beam_on_cpu::<T>(k)))
    .sample(long_sample().arg("beam_width", 4).arg("nbest", 3)),
];
