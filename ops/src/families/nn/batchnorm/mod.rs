//! Batch normalisation for training, on one device or with statistics that are summed over several.
//!
//! Every op has up to three steps: wide sums over each channel, a wide formula on the `[C]` vectors, and a
//! formula on the full arrays whose coefficients the second step prepared. None copies a full array.

mod kernels;
mod passes;
mod synchronised;
mod training;

use crate::prelude::*;

/// `x` or `y`, the `[N, C, ...]` array that an op is about.
fn activations(name: &str) -> Input {
    Input::new(name, DTypeSet::FLOAT)
}

fn statistic(name: &str) -> Input {
    Input::new(name, DTypeSet::FLOAT)
}

fn parameter(name: &str) -> Input {
    Input::like_or_accumulator(name, 0)
}

fn eps() -> Param {
    Param::float("eps", "Added to the variance.").default(1e-5)
}

fn check_eps(call: &Call<'_>) -> Result<()> {
    let eps = call.arg::<f64>("eps")?;
    ensure!(eps >= 0.0, Value, "`eps` must be 0 or more, not {eps}");
    Ok(())
}

/// Checks that the input at `twin` has the first's shape and that all others are `[C]`. Gives the type of the first
/// and that of a float64 statistic.
fn check_shapes(call: &Call<'_>, twin: Option<usize>) -> Result<[ArrayType; 2]> {
    let (x, name) = (call.input(0), call.input_name(0));
    ensure!(x.rank() >= 2, Shape, "`{name}` must have shape [N, C, ...], not {}", x.shape);
    let channels = Shape::from([x.shape[1]]);
    for (position, input) in call.types.iter().enumerate().skip(1) {
        let Some(ArrayType { shape: given, .. }) = input else { continue };
        let wanted = if twin == Some(position) { &x.shape } else { &channels };
        ensure!(
            given.agrees_with(wanted),
            Shape,
            "`{}` must have shape {wanted}, since `{name}` has {}, but has {given}",
            call.input_name(position),
            x.shape
        );
    }
    Ok([x.clone(), ArrayType::new(DType::Float64, channels)])
}

/// How many elements each channel of the first input has.
fn local_count(call: &Call<'_>) -> Dim {
    let shape = &call.input(0).shape;
    shape[0] * Shape::from(&shape[2..]).element_count()
}

/// What a sum over the first input's channels is divided by for a mean.
fn local_divisor(call: &Call<'_>) -> f64 {
    local_count(call).known().unwrap_or(0).max(1) as f64
}

/// The first `N` inputs of a composite.
fn arrays<'a, const N: usize>(call: &Call<'a>) -> Result<[&'a NDArray; N]> {
    let mut arrays = [call.array(0)?; N];
    for (position, array) in arrays.iter_mut().enumerate() {
        *array = call.array(position)?;
    }
    Ok(arrays)
}

/// A formula on `[C]` vectors, which it sees as float64.
fn per_channel<const N: usize, const M: usize>(
    scope: &mut Scope<'_>,
    vectors: [&NDArray; N],
    formula: impl for<'e> Fn([Expr<'e>; N]) -> [Expr<'e>; M],
) -> Result<[NDArray; M]> {
    scope.map_many(vectors, |vectors| formula(vectors.map(|vector| vector.cast(DType::Float64))))
}

/// The call's first output, as a formula on full arrays and on `[C]` vectors, which broadcast along axis 1.
fn per_element<const N: usize>(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    inputs: [&NDArray; N],
    formula: impl for<'e> Fn([Expr<'e>; N]) -> Expr<'e>,
) -> Result<NDArray> {
    let x = call.array(0)?;
    let spanning: Extents = (0..x.rank()).map(|axis| if axis == 1 { x.shape()[1] } else { 1 }).collect();
    let mut inputs = inputs.map(NDArray::clone);
    for vector in inputs.iter_mut().filter(|input| input.rank() == 1) {
        *vector = vector.reshape(&spanning)?;
    }
    match call.destination(0) {
        Some(output) => scope.map_into(output, inputs.each_ref(), formula).map(|()| output.clone()),
        None => scope.map(inputs.each_ref(), |inputs| formula(inputs).cast(x.dtype())),
    }
}

/// `1 / sqrt(variance + eps)`, or 0 when the root is 0.
fn inverse_deviation(variance: Expr<'_>, eps: f64) -> Expr<'_> {
    let root = (variance.max(0.0) + eps).sqrt();
    root.eq(0.0).select(root, 1.0 / root)
}

/// The float64 function `(x - mean) * slope + value`, as a centre, slope and offset that are precise enough in the
/// accumulator of `dtype`. What rounding takes from the mean moves to the offset.
fn line<'e>(mean: Expr<'e>, slope: Expr<'e>, value: Expr<'e>, dtype: DType) -> [Expr<'e>; 3] {
    let centre = mean.cast(dtype.accumulator());
    [centre, slope, value + (centre - mean) * slope].map(|term| term.cast(dtype.accumulator()))
}

/// Evaluates a [`line`].
fn on_line([x, centre, slope, offset]: [Expr<'_>; 4]) -> Expr<'_> {
    (x - centre) * slope + offset
}

/// Shapes of x for the dtype matrix, which reach packs and single elements along and across channels, and splits.
const SAMPLE_SHAPES: [&[usize]; 5] = [&[4, 3], &[2, 3, 5, 8], &[5, 11], &[530, 40], &[3, 2, 5501]];

/// Adds a sample for each shape, to which `rest` adds the inputs after the first, given that shape and `[C]`.
fn sampled(op: Op, rest: impl Fn(Sample, &[usize], &[usize]) -> Sample) -> Op {
    SAMPLE_SHAPES
        .iter()
        .fold(op, |op, shape| op.sample(rest(Sample::new().random(shape), shape, &shape[1..2])))
}
