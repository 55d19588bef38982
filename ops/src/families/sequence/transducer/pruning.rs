//! `transducer_prune_ranges` and `transducer_prune_gather`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::sequence::transducer::{
    TransducerLayout,
    pruning::{Ranges, kept_rows_cpu, kept_rows_cuda},
};

use super::{
    check_lengths, cpu_items, cuda_items,
    lattice::{arcs, topology_arg},
    lengths,
};
use crate::{prelude::*, record::BoundArgs};

fn width_arg() -> Param {
    Param::count("width", "How many steps each frame keeps.").required()
}

fn starts_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([batch, frames, steps], [label_batch, label_frames, label_steps]) = (call.dims(0)?, call.dims(1)?);
    let batch = check_lengths(call, batch.unify(label_batch, "the batch sizes of the occupancies")?, None)?;
    ensure!(steps != Dim::Known(0), Shape, "`blank_occupancy` has no steps, but each item needs `y_len` + 1");
    let fits = steps.known().zip(label_steps.known()).is_none_or(|(all, own)| own == all || own == all - 1);
    ensure!(fits, Shape, "`label_occupancy` has {label_steps} steps, but must have {steps} or one less");
    let (width, least) = (call.arg::<usize>("width")?, if arcs(call.args())?.is_modified { 1 } else { 2 });
    ensure!(width >= least, Value, "`width` is {width}, but must be at least {least} in this topology");
    Ok(ArrayType::new(DType::Int64, [batch, frames.unify(label_frames, "the frames of the occupancies")?]))
}

/// From the shapes of the two occupancies.
fn ranges(args: BoundArgs<'_>, blanks: &[usize], labels: &[usize]) -> Result<(TransducerLayout, Ranges)> {
    let width = args.get::<usize>("width")?.min(blanks[2]);
    let stride = if arcs(args)?.is_modified { 1 } else { width - 1 };
    let layout = TransducerLayout::padded(blanks[0], blanks[1], blanks[2], labels[2]);
    Ok((layout, Ranges { width, stride, label_steps: labels[2] }))
}

fn prune_ranges() -> Op {
    let doc = "For each frame, the first of the `width` steps that a pruned lattice keeps. The occupancies are those of \
               simple_transducer_loss.";
    let sample = |[batch, frames, steps]: [usize; 3], label_steps| {
        Sample::new().uniform(&[batch, frames, steps], 0.0, 1.0).uniform(
            &[batch, frames, label_steps],
            0.0,
            1.0,
        )
    };
    let small = |label_steps| sample([3, 5, 7], label_steps).values(&[3], [5, 0, 2]).values(&[3], [4, 0, 6]);
    Op::new("transducer_prune_ranges", doc)
        .input(Input::new("blank_occupancy", DTypeSet::FLOAT))
        .input(Input::like("label_occupancy", 0))
        .input(lengths("f_len"))
        .input(lengths("y_len"))
        .arg(width_arg())
        .arg(topology_arg())
        .outputs(["starts"])
        .shape(starts_type)
        .runs_when_empty()
        .cpu(|k| {
            let (layout, ranges) = ranges(k.args(), k.input(0).shape(), k.input(1).shape())?;
            let items = cpu_items(k, &layout, None)?;
            dispatch!(k.input(0).dtype(), T in FLOAT => ranges.cpu::<T>(&items, [k.read(0)?, k.read(1)?], k.write(0)?))
        })
        .cuda(|k| {
            let (layout, ranges) = ranges(k.args(), k.input(0).shape(), k.input(1).shape())?;
            let items = cuda_items(k, layout, None, false)?;
            // SAFETY: kernels get dense operands, and the shape rule checked theirs.
            unsafe { ranges.cuda(k.launcher(), items, [k.input(0), k.input(1), k.outputs()[0]]) }
        })
        .stops_gradient()
        .sample(small(7).arg("width", 3))
        .sample(small(6).arg("width", 2).arg("topology", "modified"))
        .sample(sample([1, 70, 40], 40).values(&[1], [67]).values(&[1], [38]).arg("width", 4))
}

/// The rows of `g`, over all its items, that the kept cells read.
static KEPT_ROWS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("transducer_kept_rows", "")
        .input(Input::new("starts", DTypeSet::INTEGER))
        .arg(Param::count("steps", ""))
        .arg(width_arg())
        .shape(|call| {
            let [batch, frames] = call.dims(0)?;
            Ok(ArrayType::new(DType::Int64, [batch, frames, call.arg::<usize>("width")?.into()]))
        })
        .cpu(|k| {
            kept_rows_cpu(
                k.integers(0)?,
                [k.input(0).shape()[1], k.arg("steps")?, k.arg("width")?],
                k.write(0)?,
            )
        })
        .cuda(|k| {
            let extents = [k.input(0).shape()[1], k.arg("steps")?, k.arg("width")?];
            // SAFETY: kernels get dense operands, and the shape rule sized the output.
            unsafe { kept_rows_cuda(k.launcher(), k.integers(0), extents, k.outputs()[0]) }
        })
        .stops_gradient()
        .into()
});

fn prune_gather() -> Op {
    let doc = "The rows of g [B, U, H] that a pruned lattice keeps: y[b, t, r] = g[b, starts[b, t] + r]. If g has fewer \
               than `width` steps, its last is repeated.";
    let sample = |steps| Sample::new().random(&[2, steps, 6]);
    Op::new("transducer_prune_gather", doc)
        .input(Input::new("g", DTypeSet::FLOAT))
        .input(Input::new("starts", DTypeSet::INTEGER))
        .arg(width_arg())
        .shape(|call| {
            let ([batch, steps, features], [items, frames]) = (call.dims(0)?, call.dims(1)?);
            let width: usize = call.arg("width")?;
            ensure!(width > 0, Value, "`width` is 0, but each frame must keep a step");
            ensure!(steps != Dim::Known(0), Shape, "`g` has no steps");
            let batch = batch.unify(items, "the batch sizes of `g` and `starts`")?;
            Ok(ArrayType::new(call.input(0).dtype, [batch, frames, width.into(), features]))
        })
        .composite(|scope, call| {
            let (g, shape) = (call.array(0)?, call.array(0)?.shape());
            let args = call.args().given().clone().with("steps", shape[1]);
            let rows = scope.apply(&KEPT_ROWS, &[Some(call.array(1)?)], &args, &[])?.remove(0);
            let all = scope.reshape(g, &[shape[0].saturating_mul(shape[1]), shape[2]])?;
            Ok([scope.call("gather", &[&all, &rows], &Args::new())?])
        })
        .with_halves(Halves::Accepted)
        .bp_with(Bp::new().keeping_halves())
        .sample(sample(5).values(&[2, 4], [0, 0, 1, 2, 0, 2, 2, 2]).arg("width", 3))
        .sample(sample(3).values(&[2, 4], [0; 8]).arg("width", 5))
}

declare_ops![prune_ranges(), prune_gather()];
