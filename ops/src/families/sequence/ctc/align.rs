//! `ctc_align`.

use ndgraph_kernels::{
    cpu::Float,
    sequence::ctc::{cpu, cuda},
};

use super::{
    INPUT_LENGTHS, LABELS, check_labelled_scores, cpu_scores, cpu_transcripts, cuda_scores, cuda_transcripts,
    decoding_options, label_sizes, labelled_samples, labelled_sizes, on_labelled_scores, take_pieces,
};
use crate::{families::sequence::sequence_loss::with_score_args, prelude::*, run::workspace_bytes};

fn types(call: &Call<'_>) -> Result<[ArrayType; 3]> {
    let ([batch, frames], wide) = (check_labelled_scores(call)?, call.input(0).dtype.accumulator());
    Ok([
        ArrayType::new(DType::Int64, [batch, frames]),
        ArrayType::new(wide, [batch]),
        ArrayType::new(wide, [batch, frames]),
    ])
}

fn workspace(call: &Call<'_>) -> Result<usize> {
    let (sizes, labels) = labelled_sizes(call)?;
    Ok(match call.device() {
        Device::Cpu => workspace_bytes([(DType::UInt8, cpu::align_workspace_len(sizes, labels))]),
        _ => workspace_bytes(cuda::align_workspace(call.input(0).dtype, sizes, labels)),
    })
}

fn on_cpu<T: Float>(k: &CpuKernel<'_>) -> Result<()> {
    let scores = cpu_scores::<T>(k, INPUT_LENGTHS, decoding_options)?;
    let moves =
        k.take_workspace(cpu::align_workspace_len(scores.sizes, label_sizes(k.input(LABELS).shape())))?;
    cpu::align(&scores, &cpu_transcripts(k, &scores)?, k.write(0)?, k.write(1)?, k.write(2)?, moves)
}

fn on_cuda(k: &CudaKernel<'_>) -> Result<()> {
    let (scores, transcripts) = (cuda_scores(k, INPUT_LENGTHS, decoding_options)?, cuda_transcripts(k));
    let pieces = take_pieces(k, cuda::align_workspace(scores.x.dtype(), scores.sizes, transcripts.sizes))?;
    // SAFETY: kernels get dense operands, which the shape rule has checked against each other.
    unsafe { cuda::align(k.launcher(), scores, transcripts, [0, 1, 2].map(|at| k.outputs()[at]), pieces) }
}

fn align() -> Op {
    let doc = "The likeliest class for each frame among the paths that spell the labels. path is padded with -1, and \
               is all -1 for an item that has no path.";
    let op = with_score_args(on_labelled_scores("ctc_align", doc))
        .outputs(["path", "scores", "frame_scores"])
        .shape(types)
        .workspace(workspace)
        .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => on_cpu::<T>(k)))
        .cuda(on_cuda);
    labelled_samples().into_iter().fold(op, |op, (sample, _)| op.sample(sample))
}

declare_ops![align()];
