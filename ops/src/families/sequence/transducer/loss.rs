//! `transducer_loss` and `transducer_loss_bp`.

use ndgraph_kernels::{
    cpu::{Float, Real},
    sequence::transducer::{
        DeviceItems, TransducerLayout, TransducerPacking,
        loss::{self, cpu, cuda},
    },
};
use ndgraph_runtime::Operand;

use super::{batch_offset, check_lengths, cpu_items, cuda_items, lengths};
use crate::{
    families::sequence::sequence_loss::{
        as_loss, as_loss_bp, loss_bp_type, loss_gradient, loss_options, loss_types,
    },
    prelude::*,
    run::workspace_bytes,
};

const DLOSS: usize = 4;

/// The forward op gives the losses and perhaps their gradient. The backward op gives that gradient times `dloss`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Backward,
}

impl Pass {
    fn batch_offset(self) -> usize {
        if self == Self::Forward { 4 } else { 5 }
    }

    fn gradient_output(self) -> usize {
        if self == Self::Forward { 1 } else { 0 }
    }
}

/// Whether the passes share their work, through the caller's workspace.
#[derive(Clone, Copy, PartialEq)]
enum Sums {
    Own,
    /// The forward pass leaves its sums over paths there, and the backward pass finds them.
    Shared,
}

/// Returns the batch size.
fn check_inputs(call: &Call<'_>, pass: Pass) -> Result<Dim> {
    let (x, [batch, _]) = (&call.input(0).shape, call.dims(1)?);
    match **x {
        [_, _] => check_lengths(call, batch, Some(pass.batch_offset())),
        [x_batch, _, steps, _] => {
            let batch =
                check_lengths(call, x_batch.unify(batch, "the batch sizes of `x` and `labels`")?, None)?;
            let has_steps = steps != Dim::Known(0) || batch.known().is_none_or(|batch| batch == 0);
            ensure!(has_steps, Shape, "`x` has shape {x}, but each item needs `y_len` + 1 steps on axis 2");
            Ok(batch)
        }
        _ => bail!(Shape, "input `x` must have rank 4, or rank 2 if it is packed, but has shape {x}"),
    }
}

/// From the shapes of `x` and `labels`.
fn layout(x: &[usize], labels: &[usize]) -> TransducerLayout {
    let (batch, max_labels) = (labels[0], labels[1]);
    let (max_frames, max_steps, packing) = match *x {
        [_, frames, steps, _] => (frames, steps, TransducerPacking::Padded),
        _ => (x[0], max_labels.saturating_add(1), TransducerPacking::Packed),
    };
    let (rows, max_length) = (x[..x.len() - 1].iter().product(), max_labels.min(max_steps.saturating_sub(1)));
    TransducerLayout { batch, max_frames, max_steps, rows, max_length, packing, counts_labels: true }
}

fn classes(x: Operand<'_>) -> usize {
    x.shape()[x.rank() - 1]
}

fn workspace(call: &Call<'_>) -> Result<usize> {
    let layout = layout(&call.input(0).shape.extents()?, &call.input(1).shape.extents()?);
    Ok(workspace_bytes(
        loss::workspace(&layout, call.input(0).dtype).into_iter().chain([DeviceItems::workspace(&layout)]),
    ))
}

fn on_cpu<T: Float>(k: &CpuKernel<'_>, pass: Pass, sums: Sums) -> Result<()> {
    let (layout, classes) = (layout(k.input(0).shape(), k.input(1).shape()), classes(k.input(0)));
    let (items, options) = (cpu_items(k, &layout, pass.batch_offset())?, loss_options(k.args(), classes)?);
    let loss = cpu::Loss::<T> { x: k.read(0)?, classes, labels: k.integers(1)?, items: &items, options };
    let [normalizers, edges, paths, log_likelihoods] = loss::workspace(&layout, T::DTYPE).map(|(_, len)| len);
    let mut lattices = cpu::Lattices {
        normalizers: k.take_workspace(normalizers)?.as_chunks_mut().0,
        edges: k.take_workspace(edges)?.as_chunks_mut().0,
        paths: k.take_workspace(paths)?,
        log_likelihoods: k.take_workspace(log_likelihoods)?,
    };
    let with_grad = pass.gradient_output() < k.outputs().len();
    if (pass, sums) != (Pass::Backward, Sums::Shared) {
        loss.sum_paths(&mut lattices, with_grad || sums == Sums::Shared)?;
    }
    let dloss = match pass {
        Pass::Forward => {
            for (loss, &log_likelihood) in k.write::<T::Wide>(0)?.iter_mut().zip(&*lattices.log_likelihoods) {
                *loss = Real::of(options.loss(log_likelihood));
            }
            try_vec(Real::of(1.0), layout.batch)?
        }
        Pass::Backward if k.input(DLOSS).dtype() == T::DTYPE => {
            try_collect(k.read(DLOSS)?.iter().copied().map(T::widen))?
        }
        Pass::Backward => try_collect(k.read(DLOSS)?.iter().copied())?,
    };
    if with_grad { loss.gradient(&lattices, &dloss, k.write(pass.gradient_output())?) } else { Ok(()) }
}

fn on_cuda(k: &CudaKernel<'_>, pass: Pass, sums: Sums) -> Result<()> {
    let (x, labels) = (k.input(0), k.input(1));
    let layout = layout(x.shape(), labels.shape());
    let items = cuda_items(k, layout, pass.batch_offset(), false)?;
    let [a, b, c, d] = loss::workspace(&layout, x.dtype()).map(|(dtype, len)| k.take_workspace(dtype, len));
    let loss = cuda::Loss::new(x, labels, items, loss_options(k.args(), classes(x))?, [a?, b?, c?, d?]);
    let (losses, dloss) =
        if pass == Pass::Forward { (Some(k.outputs()[0]), None) } else { (None, k.optional(DLOSS)) };
    let gradient = k.outputs().get(pass.gradient_output());
    // SAFETY: kernels get dense operands, and the shape rule checked theirs.
    unsafe {
        if (pass, sums) != (Pass::Backward, Sums::Shared) {
            loss.sum_paths(k.launcher(), losses, gradient.is_some() || sums == Sums::Shared)?;
        }
        gradient.map_or(Ok(()), |&gradient| loss.gradient(k.launcher(), dloss, gradient))
    }
}

fn loss_op(name: &str, doc: &str, pass: Pass, sums: Sums) -> Op {
    // Three items with 15, 0 and 8 valid cells. The last has more labels than frames.
    let small = |x: &[usize]| {
        let sample = Sample::new()
            .random(x)
            .uniform(&[3, 6], 1.0, 5.0)
            .values(&[3], [5, 0, 2])
            .values(&[3], [2, 0, 3]);
        if pass == Pass::Forward { sample } else { sample.uniform(&[3], -1.0, 1.0) }
    };
    // Several warps sweep it, and several blocks read it.
    let long = Sample::new()
        .random(&[1, 3, 35, 37])
        .uniform(&[1, 34], 0.0, 35.0)
        .values(&[1], [3])
        .values(&[1], [34]);
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::new("labels", DTypeSet::INTEGER))
        .input(lengths("f_len"))
        .input(lengths("y_len"))
        .workspace(workspace)
        .runs_when_empty()
        .cpu(move |k| dispatch!(k.input(0).dtype(), T in FLOAT => on_cpu::<T>(k, pass, sums)))
        .cuda(move |k| on_cuda(k, pass, sums))
        .sample(small(&[3, 5, 4, 7]))
        .sample(small(&[25, 8]).values(&[3], [15, 15, 23]).arg("apply_softmax", false))
        .sample(if pass == Pass::Forward { long } else { long.values(&[1], [0.5]) }.arg("blank", -1))
}

fn forward(name: &str, sums: Sums) -> Op {
    let doc = "The RNN-T loss of each item, -log P(labels), and its gradient. x is [B, T, U, C], or packed as [P, C] with \
               f_len * (y_len + 1) rows for each item.";
    as_loss(loss_op(name, doc, Pass::Forward, sums))
        .input(batch_offset())
        .shape(|call| loss_types(call, check_inputs(call, Pass::Forward)?))
}

fn backward(name: &str, sums: Sums) -> Op {
    as_loss_bp(loss_op(
        name,
        "The gradient of transducer_loss, times each item's dloss.",
        Pass::Backward,
        sums,
    ))
    .input(Input::like_or_accumulator("dloss", 0))
    .input(batch_offset())
    .shape(|call| loss_bp_type(call, check_inputs(call, Pass::Backward)?, DLOSS))
}

/// The two ops for an autograd that calls them in turn, with the same inputs and the same workspace, so that the second
/// need not sum the paths again. They are not registered.
pub fn split_transducer_loss() -> [Op; 2] {
    [
        forward("transducer_loss_and_sums", Sums::Shared),
        backward("transducer_loss_bp_from_sums", Sums::Shared),
    ]
}

declare_ops![
    forward("transducer_loss", Sums::Own).aliases(["rnnt_loss"]).gradient(|scope, backward| {
        loss_gradient(scope, backward, "transducer_loss_bp", (backward.input(0).rank() == 4).then_some(0))
    }),
    backward("transducer_loss_bp", Sums::Own),
];
