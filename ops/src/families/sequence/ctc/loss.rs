//! `ctc_loss` and its gradient.

use ndgraph_kernels::{
    cpu::Float,
    sequence::ctc::{cpu, cuda},
};
use ndgraph_runtime::{Element, Operand};

use super::{
    INPUT_LENGTHS, LABELS, check_labelled_scores, cpu_scores, cpu_transcripts, cuda_scores, cuda_transcripts,
    label_sizes, labelled_samples, labelled_sizes, on_labelled_scores, take_pieces,
};
use crate::{
    families::sequence::sequence_loss::{
        as_loss, as_loss_bp, check_options, loss_bp_type, loss_gradient, loss_options, loss_types,
    },
    prelude::*,
    run::workspace_bytes,
};

const DLOSS: usize = 4;

fn loss_op(name: &str, doc: &str) -> Op {
    on_labelled_scores(name, doc).arg(
        Param::bool("deterministic", "Whether results must repeat bit for bit. They do either way.")
            .default(true),
    )
}

fn workspace(call: &Call<'_>, with_gradient: bool) -> Result<usize> {
    let ((sizes, labels), dtype) = (labelled_sizes(call)?, call.input(0).dtype);
    Ok(match call.device() {
        Device::Cpu => {
            workspace_bytes([(dtype.accumulator(), cpu::loss_workspace_len(sizes, labels, with_gradient))])
        }
        _ => workspace_bytes(cuda::loss_workspace(dtype, sizes, labels)),
    })
}

fn losses_on_cpu<T: Float>(
    k: &CpuKernel<'_>,
    scales: Option<&[T::Wide]>,
    gradient: Option<&mut [T]>,
) -> Result<Vec<T::Wide>> {
    let scores = cpu_scores(k, INPUT_LENGTHS, loss_options)?;
    let len = cpu::loss_workspace_len(scores.sizes, label_sizes(k.input(LABELS).shape()), gradient.is_some());
    cpu::loss(&scores, &cpu_transcripts(k, &scores)?, scales, gradient, k.take_workspace(len)?)
}

fn forward_on_cpu<T: Float>(k: &CpuKernel<'_>) -> Result<()> {
    let gradient = k.arg::<bool>("with_grad")?.then(|| k.write::<T>(1)).transpose()?;
    k.write(0)?.copy_from_slice(&losses_on_cpu(k, None, gradient)?);
    Ok(())
}

fn backward_on_cpu<T: Float>(k: &CpuKernel<'_>) -> Result<()> {
    let scales: Vec<T::Wide> = if k.input(DLOSS).dtype() == T::Wide::DTYPE {
        try_collect(k.read(DLOSS)?.iter().copied())?
    } else {
        try_collect(k.read::<T>(DLOSS)?.iter().map(|scale| scale.widen()))?
    };
    losses_on_cpu::<T>(k, Some(&scales), Some(k.write(0)?)).map(drop)
}

fn on_cuda(k: &CudaKernel<'_>, losses: Option<Operand<'_>>, gradient: Option<Operand<'_>>) -> Result<()> {
    let (scores, transcripts) = (cuda_scores(k, INPUT_LENGTHS, loss_options)?, cuda_transcripts(k));
    let pieces = take_pieces(k, cuda::loss_workspace(scores.x.dtype(), scores.sizes, transcripts.sizes))?;
    // SAFETY: kernels get dense operands, which the shape rule has checked against each other.
    unsafe { cuda::loss(k.launcher(), scores, transcripts, [k.optional(DLOSS), losses, gradient], pieces) }
}

fn forward() -> Op {
    let doc = "The connectionist temporal classification loss of each item, -log P(labels | x), and its gradient. \
               labels is padded to [batch, L] or concatenated in a vector.";
    let op = as_loss(loss_op("ctc_loss", doc))
        .shape(|call| loss_types(call, check_labelled_scores(call)?[0]))
        .workspace(|call| workspace(call, call.arg("with_grad")?))
        .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => forward_on_cpu::<T>(k)))
        .cuda(|k| on_cuda(k, Some(k.outputs()[0]), k.outputs().get(1).copied()))
        .gradient(|scope, backward| {
            loss_gradient(scope, backward, "ctc_loss_bp", Some(backward.arg::<bool>("time_major")?.into()))
        });
    let [padded, concatenated, wide] = labelled_samples().map(|(sample, _)| sample);
    op.sample(padded.clone())
        .sample(padded.arg("with_grad", false).arg("zero_infinity", true))
        .sample(concatenated.arg("grad_wrt", "probs"))
        .sample(wide)
}

fn backward() -> Op {
    let op = as_loss_bp(loss_op(
        "ctc_loss_bp",
        "The gradient of ctc_loss by x, with each item's scaled by its dloss.",
    ))
    .input(Input::like_or_accumulator("dloss", 0))
    .shape(|call| loss_bp_type(call, check_labelled_scores(call)?[0], DLOSS))
    .workspace(|call| workspace(call, true))
    .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => backward_on_cpu::<T>(k)))
    .cuda(|k| on_cuda(k, None, Some(k.outputs()[0])));
    labelled_samples()
        .into_iter()
        .fold(op, |op, (sample, batch)| op.sample(sample.uniform(&[batch], -2.0, 2.0)))
}

fn gradient_alone() -> Op {
    let op = as_loss_bp(loss_op("ctc_loss_grad", "The grad of ctc_loss, without the losses."))
        .shape(|call| {
            check_labelled_scores(call)?;
            check_options(call).map(|()| call.input(0).clone())
        })
        .composite(|scope, call| Ok(scope.call_all("ctc_loss", call.arrays, call.args().given())?.pop()))
        .without_gradient();
    let [(padded, _), ..] = labelled_samples();
    op.sample(padded)
}

declare_ops![forward(), backward(), gradient_alone()];
