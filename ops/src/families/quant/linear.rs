//! Linear quantisation, in which an integer q stands for `(q - zero_point) * scale`.

use crate::{families::lists::axis_of, prelude::*, select::quantized::dynamically_quantized};

const QUANTIZED: DTypeSet = DTypeSet::of(&[DType::Int8, DType::UInt8, DType::Int16, DType::UInt16]);

fn with_layout(op: Op) -> Op {
    op.arg(Param::int("axis", "The axis along which the scale and zero point vary, if they do.").default(1))
        .arg(Param::count(
            "block_size",
            "How many neighbours on that axis share them; they then have the rank of x. Unset, they are vectors.",
        ))
}

/// Checks the shapes of the scale and the zero point.
fn result_type(call: &Call<'_>, dtype: DType) -> Result<ArrayType> {
    let x = &call.input(0).shape;
    for position in [1, 2] {
        let Some(ArrayType { shape, .. }) = call.optional(position) else { continue };
        if shape.len() <= 1 && shape.element_count().may_equal(1) {
            continue;
        }
        let (axis, mut wanted) = (axis_of(call)?, x.clone());
        match call.arg::<Option<usize>>("block_size")? {
            Some(0) => bail!(Value, "`block_size` cannot be 0"),
            Some(size) => wanted[axis] = x[axis].try_map(|extent| Ok(extent.div_ceil(size)))?,
            None => wanted = [x[axis]].into(),
        }
        ensure!(
            shape.agrees_with(&wanted),
            Shape,
            "`{}` must have one element or shape {wanted}, not {shape}",
            call.input_name(position)
        );
    }
    Ok(ArrayType::new(dtype, x.clone()))
}

/// The scale or zero point at `position`, in a shape that broadcasts to x. An absent one is 0.
fn spread(scope: &mut Scope<'_>, call: &Call<'_>, position: usize) -> Result<NDArray> {
    let Some(parameter) = call.optional_array(position) else { return NDArray::scalar(0u8) };
    if parameter.len() == 1 {
        return parameter.reshape(&[]);
    }
    let (x, axis) = (call.array(0)?, axis_of(call)?);
    let Some(size) = call.arg::<Option<usize>>("block_size")? else {
        let mut shape = vec![1; x.rank() - axis];
        shape[0] = parameter.len();
        return parameter.reshape(&shape);
    };
    let blocks = try_collect((0..x.shape()[axis]).map(|index| (index / size) as i64))?;
    let blocks = NDArray::from_slice(&blocks, &[blocks.len()])?;
    scope.call("gather", &[parameter, &blocks], &Args::new().with("axis", axis))
}

/// Applies `formula` to x, its scale and its zero point.
fn convert(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    formula: for<'e> fn([Expr<'e>; 3]) -> Expr<'e>,
) -> Result<[NDArray; 1]> {
    let (scale, zero_point, dtype) =
        (spread(scope, call, 1)?, spread(scope, call, 2)?, call.output(0)?.dtype);
    Ok([scope.map([call.array(0)?, &scale, &zero_point], |inputs| formula(inputs).cast(dtype))?])
}

/// Not yet saturated, which the cast to integers does.
fn quantized([x, scale, zero_point]: [Expr<'_>; 3]) -> Expr<'_> {
    let ratio = (x / scale).cast(x.dtype());
    ratio.cast(x.dtype().accumulator()).round() + zero_point
}

fn dequantized([x, scale, zero_point]: [Expr<'_>; 3]) -> Expr<'_> {
    let wide = scale.dtype().accumulator();
    let exact = if x.dtype().size() < 4 { wide } else { DType::Int64 };
    (x.cast(exact) - zero_point.cast(exact)).cast(wide) * scale
}

fn quantized_type(call: &Call<'_>) -> Result<ArrayType> {
    let own = call.optional(2).map_or(DType::UInt8, |zero_point| zero_point.dtype);
    result_type(call, call.arg::<Option<DType>>("dtype")?.unwrap_or(own))
}

fn quantize_dynamically(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let x = call.array(0)?;
    // The formulas have gradients, and a kernel has none.
    if !scope.is_taping()
        && let Some(outputs) = scope.selector().quantize_dynamically(scope, x)?
    {
        return Ok(outputs);
    }
    let mut extreme = |op| scope.call(if x.is_empty() { "reduce_sum" } else { op }, &[x], &Args::new());
    let (least, most) = (extreme("reduce_min")?, extreme("reduce_max")?);
    let [scale, zero_point] = scope.map_many([&least, &most], |[least, most]| {
        let (least, most) = (least.min(0.0), most.max(0.0));
        let scale = least.ne(most).select((most - least) / 255.0, 1.0);
        [scale, (-least / scale).round().cast(DType::UInt8)]
    })?;
    let y = scope.map([x, &scale, &zero_point], |inputs| quantized(inputs).cast(DType::UInt8))?;
    Ok([y, scale, zero_point])
}

declare_ops![
    with_layout(Op::new(
        "quantize_linear",
        "round(x / scale) + zero_point, saturated. The quotient has the dtype of x, and a tie goes to the even side."
    ))
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(Input::like("scale", 0))
    .input(Input::new("zero_point", QUANTIZED).optional())
    .arg(Param::dtype("dtype", QUANTIZED, "The dtype of the result; unset, that of zero_point or else uint8."))
    .shape(quantized_type)
    .composite(|scope, call| convert(scope, call, quantized))
    .sample(Sample::new().random(&[5, 3]).values(&[3], [0.25, 0.5, 0.125]).uniform(&[3], 0.0, 9.0))
    .sample(Sample::new().random(&[1, 5]).values(&[1, 2], [0.25, 0.5]).arg("block_size", 3)),
    with_layout(Op::new("dequantize_linear", "(x - zero_point) * scale."))
        .input(Input::new("x", QUANTIZED.union(DTypeSet::of(&[DType::Int32]))))
        .input(Input::new("scale", DTypeSet::FLOAT))
        .input(Input::like("zero_point", 0).optional())
        .arg(Param::dtype("dtype", DTypeSet::FLOAT, "The dtype of the result; unset, that of scale."))
        .shape(|call| result_type(call, call.arg::<Option<DType>>("dtype")?.unwrap_or(call.input(1).dtype)))
        .composite(|scope, call| convert(scope, call, dequantized))
        .sample(Sample::new().uniform(&[5, 3], -99.0, 99.0).random(&[3]).uniform(&[3], 0.0, 9.0)),
    Op::new(
        "dynamic_quantize_linear",
        "x as uint8, with the scale and zero point that span its values and 0. If all are 0, the scale is 1."
    )
    .input(Input::new("x", DTypeSet::of(&[DType::Float32, DType::Float64])))
    .outputs(["y", "scale", "zero_point"])
    .shape(|call| Ok(dynamically_quantized(call.input(0))))
    .composite(quantize_dynamically)
    .sample(Sample::new().random(&[3, 5])),
];
