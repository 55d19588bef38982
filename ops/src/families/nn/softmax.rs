//! Softmax and its logarithm.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::rows;

use super::rows::{along, like_input, over_axes};
use crate::prelude::*;

static SOFTMAX_ROWS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("softmax_rows", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .arg(Param::bool("log", ""))
        .shape(like_input)
        .cpu(|k| {
            dispatch!(k.input(0).dtype(), T in FLOAT => rows::cpu::softmax::<T>(k.read(0)?, k.write(0)?, k.input(0).shape()[1], k.arg("log")?))
        })
        // SAFETY: kernels get dense operands, and the output is like the input.
        .cuda(|k| unsafe { rows::cuda::softmax(k.launcher(), k.input(0), k.outputs()[0], k.arg("log")?) })
        .into()
});

fn softmax_gradient(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    axes: AxisSet,
    log: bool,
) -> Result<[NDArray; 1]> {
    let (y, dy) = (backward.result(scope, 0)?, backward.upstream(0)?);
    let (dtype, wide) = (y.dtype(), y.dtype().accumulator());
    let terms =
        if log { scope.cast(&dy, wide)? } else { scope.map([&y, &dy], |[y, dy]| (y * dy).cast(wide))? };
    let total = along(scope, "reduce_sum", axes, &terms)?;
    Ok([scope.map([&y, &dy, &total], |[y, dy, total]| {
        (if log { dy - y.exp() * total } else { y * (dy - total) }).cast(dtype)
    })?])
}

fn softmax(name: &str, doc: &str, log: bool) -> Op {
    // As in PyTorch, a scalar has the one axis 0 or -1.
    let axes = |call: &Call<'_>| match call.input(0).rank() {
        0 => normalize_axis(call.arg("axis")?, 1).map(|_| AxisSet::default()),
        rank => AxisSet::new(&[call.arg("axis")?], rank),
    };
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .arg(Param::int("axis", "The axis whose values compete.").default(-1))
        .shape(move |call| axes(call).and_then(|_| like_input(call)))
        .composite(move |scope, call| {
            let args = Args::new().with("log", log);
            let run = |scope: &mut Scope<'_>, rows: &NDArray, out: Option<&NDArray>| {
                Ok(scope.apply(&SOFTMAX_ROWS, &[Some(rows)], &args, &[out])?.remove(0))
            };
            Ok([over_axes(scope, call, axes(call)?, run)?])
        })
        .gradient(move |scope, backward| softmax_gradient(scope, backward, axes(backward)?, log))
        .bp()
        .sample(Sample::new().random(&[3, 5]))
        .sample(Sample::new().uniform(&[2, 20, 24], -90.0, 90.0).arg("axis", 1))
        .sample(Sample::new().random(&[1030, 40]))
        .sample(Sample::new().random(&[2, 4099]))
}

declare_ops![
    softmax("softmax", "exp(x), scaled to sum to 1 along an axis.", false),
    softmax("log_softmax", "log(softmax(x)), without underflow.", true),
];
