//! Softmax and its logarithm.

use ndgraph_kernels::reduce::rows::normalizers;

use super::rows::{along, like_input};
use crate::prelude::*;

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
            let x = call.array(0)?;
            Ok([scope.rows(
                normalizers::softmax(x.shape_info(), axes(call)?, log)?,
                &[x],
                call.destination(0),
            )?])
        })
        .gradient(move |scope, backward| softmax_gradient(scope, backward, axes(backward)?, log))
        .bp()
        .sample(Sample::new().random(&[3, 5]))
        .sample(Sample::new().uniform(&[2, 20, 24], -90.0, 90.0).arg("axis", 1))
        .sample(Sample::new().random(&[1030, 40]))
        .sample(Sample::new().random(&[2, 4099]))
        .sample(Sample::new().random(&[2100, 4]).arg("axis", 0))
}

declare_ops![
    softmax("softmax", "exp(x), scaled to sum to 1 along an axis.", false),
    softmax("log_softmax", "log(softmax(x)), without underflow.", true),
];
