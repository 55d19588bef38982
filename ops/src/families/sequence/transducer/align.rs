//! `transducer_align`.

use ndgraph_kernels::{
    cpu::{Float, Real},
    sequence::{
        sequence_loss::{LossGradient, LossOptions},
        transducer::loss::{Sweep, cpu},
    },
};

use super::{
    batch_offset,
    lattice::{Reading, topology_arg},
    loss::{long_sample, small_sample},
};
use crate::{
    families::sequence::sequence_loss::{blank, with_score_args},
    prelude::*,
};

const READING: Reading = Reading {
    is_pruned: false,
    batch_offset: Some(4),
    options: |args, classes| {
        let (blank, apply_softmax) = (blank(args, classes)?, args.get("apply_softmax")?);
        Ok(LossOptions { blank, gradient: LossGradient::Logits, apply_softmax, zero_infinity: false })
    },
};

fn types(call: &Call<'_>) -> Result<[ArrayType; 2]> {
    let (batch, [_, labels]) = (READING.check(call)?, call.dims(1)?);
    Ok([
        ArrayType::new(DType::Int64, [batch, labels]),
        ArrayType::new(call.input(0).dtype.accumulator(), [batch]),
    ])
}

fn on_cpu<T: Float>(k: &CpuKernel<'_>) -> Result<()> {
    READING.on_cpu::<T>(k, |loss, mut lattices| {
        loss.sum_paths(&mut lattices, Sweep::BestPath)?;
        cpu::trace_back(loss.cells, &lattices, k.write(0)?);
        k.write::<T::Wide>(1)?
            .iter_mut()
            .zip(&*lattices.log_likelihoods)
            .for_each(|(score, &best)| *score = Real::of(best));
        Ok(())
    })
}

fn on_cuda(k: &CudaKernel<'_>) -> Result<()> {
    let loss = READING.on_cuda(k)?;
    // SAFETY: kernels get dense operands, and the shape rule checked theirs.
    unsafe {
        loss.sum_paths(k.launcher(), None, Sweep::BestPath)?;
        loss.trace_back(k.launcher(), k.outputs()[0], k.outputs()[1])
    }
}

declare_ops![
    with_score_args(READING.op(
        "transducer_align",
        "The frame of each label on an item's likeliest path, and that path's log-probability. The inputs are those of \
         transducer_loss. frames is padded with -1, and is all -1 for an item that has no path.",
    ))
    .input(batch_offset())
    .arg(topology_arg())
    .outputs(["frames", "scores"])
    .shape(types)
    .cpu(|k| dispatch!(k.input(0).dtype(), T in FLOAT => on_cpu::<T>(k)))
    .cuda(on_cuda)
    .stops_gradient()
    .sample(small_sample(&[3, 5, 4, 7]))
    .sample(small_sample(&[25, 8]).arg("apply_softmax", false).arg("topology", "modified"))
    .sample(long_sample(37).arg("blank", -1))
];
