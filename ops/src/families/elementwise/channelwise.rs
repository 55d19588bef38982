//! Elementwise ops whose parameters span some axes of the array.

use crate::prelude::*;

/// An op of x and a parameter that holds as many elements as `shape` gives, in which shape it meets x.
fn with_parameter(
    op: Op,
    (name, dtypes): (&'static str, DTypeSet),
    shape: fn(&Call<'_>) -> Result<Shape>,
    formula: for<'e> fn([Expr<'e>; 2]) -> Expr<'e>,
) -> Op {
    op.input(Input::new("x", dtypes))
        .input(Input::like(name, 0))
        .shape(move |call| {
            let (x, given, wanted) = (call.input(0), &call.input(1).shape, shape(call)?);
            let fits = given.element_count().may_equal(wanted.element_count());
            ensure!(
                fits,
                Shape,
                "`{name}` has shape {given}, but x {} needs the elements of {wanted}",
                x.shape
            );
            Ok(x.clone())
        })
        .composite(move |scope, call| {
            let (parameter, output) =
                (scope.reshape(call.array(1)?, &shape(call)?.extents()?)?, scope.output(call, 0)?);
            scope.map_into(&output, [call.array(0)?, &parameter], formula)?;
            Ok([output])
        })
}

/// The shape of the first input from axis `first` on, with extent 1 where `is_spanned` does not hold.
fn spanning(call: &Call<'_>, first: usize, is_spanned: impl Fn(usize) -> bool) -> Shape {
    let x = &call.input(0).shape;
    (first..x.len()).map(|axis| if is_spanned(axis) { x[axis] } else { Dim::Known(1) }).collect()
}

declare_ops![
    with_parameter(
        Op::new("bias_add", "Adds a value to each channel."),
        ("bias", DTypeSet::NUMERIC),
        |call| {
            let channels =
                normalize_axis(if call.arg("channels_first")? { 1 } else { -1 }, call.input(0).rank())?;
            Ok(spanning(call, channels, |axis| axis == channels))
        },
        |[x, bias]| x + bias,
    )
    .aliases(["biasadd"])
    .arg(Param::bool("channels_first", "Whether the channels are axis 1, and not the last.").default(false))
    .bp_with(Bp::new().aliases(["biasadd_bp", "BiasAddGrad"]))
    .sample(Sample::new().random(&[3, 5]).random(&[5]))
    .sample(Sample::new().random(&[2, 3, 4]).random(&[3]).arg("channels_first", true)),
    with_parameter(
        Op::new(
            "prelu",
            "x where it is positive, else alpha * x. alpha spans the axes of x after the first."
        ),
        ("alpha", DTypeSet::FLOAT),
        |call| {
            let shared = AxisSet::new(
                &call.arg::<Option<Vec<i64>>>("shared_axes")?.unwrap_or_default(),
                call.input(0).rank(),
            )?;
            Ok(spanning(call, 1, |axis| !shared.contains(axis)))
        },
        |[x, alpha]| x.gt(0.0).select(x, x * alpha),
    )
    .arg(Param::ints("shared_axes", "Axes of x along which alpha has one value."))
    .bp()
    .sample(Sample::new().random(&[3, 5]).random(&[5]))
    .sample(Sample::new().random(&[2, 3, 4]).random(&[3, 1]).arg("shared_axes", 2)),
];
