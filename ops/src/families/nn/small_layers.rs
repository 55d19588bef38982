//! Layers that are one or two other ops.

use super::window::LAYOUTS;
use crate::{
    families::{lists::with_shape, wide::keeping},
    prelude::*,
};

fn crelu() -> Op {
    Op::new("crelu", "relu(x) and relu(-x), joined along the last axis.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .shape(|call| {
            let mut shape = call.input(0).shape.clone();
            let last = normalize_axis(-1, shape.len())?;
            shape[last] = shape[last] * 2.into();
            Ok(with_shape(call, shape))
        })
        .composite(|scope, call| {
            let (x, y) = (call.array(0)?, scope.output(call, 0)?);
            let (last, width) = (x.rank() - 1, x.shape()[x.rank() - 1]);
            for (start, sign) in [(0, 1.0), (width, -1.0)] {
                let half = y.slice(last, start..start + width)?;
                scope.map_into(&half, [x], |[x]| (x * sign).le(0.0).select(x.constant(0.0), x * sign))?;
            }
            Ok([y])
        })
        .bp()
        .sample(Sample::new().random(&[3, 5]))
}

fn relu_layer() -> Op {
    Op::new("relu_layer", "relu(x * w + b), for matrices x and w.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("w", 0))
        .input(Input::like("b", 0))
        .arg(Param::number("cutoff", "The smallest result.").default(0))
        .shape(|call| {
            let ([batch, features], [rows, columns], [biases]) =
                (call.dims(0)?, call.dims(1)?, call.dims(2)?);
            features.unify(rows, "the columns of `x` and the rows of `w`")?;
            Ok(with_shape(
                call,
                [batch, columns.unify(biases, "the columns of `w` and the length of `b`")?].into(),
            ))
        })
        .composite(|scope, call| {
            let sums = scope.call_all("xw_plus_b", call.arrays, &Args::new())?;
            Ok([scope.call("relu", &[&sums[0]], call.args().given())?])
        })
        .with_halves(Halves::Preferred)
        .tolerance(4.0)
        .sample(Sample::new().uniform(&[3, 5], -1.0, 1.0).uniform(&[5, 4], -1.0, 1.0).uniform(
            &[4],
            -1.0,
            1.0,
        ))
}

fn pointwise_type(call: &Call<'_>) -> Result<ArrayType> {
    let (mut shape, weights) = (call.dims::<4>(0)?, call.dims::<4>(1)?);
    let weight_layout: &str = call.arg("weight_layout")?;
    let [height, width, inputs, mut outputs] =
        ['H', 'W', 'I', 'O'].map(|axis| weights[weight_layout.find(axis).unwrap_or(0)]);
    let is_pointwise = height.may_equal(1) && width.may_equal(1);
    ensure!(is_pointwise, Shape, "the {weight_layout} weights {} must be 1×1", call.input(1).shape);
    if call.optional(2).is_some() {
        outputs =
            outputs.unify(call.dims::<1>(2)?[0], "the filters of `weights` and the length of `bias`")?;
    }
    let channels = &mut shape[call.arg::<&str>("layout")?.find('C').unwrap_or(0)];
    channels.unify(inputs, "the channels of `x` and `weights`")?;
    *channels = outputs;
    Ok(with_shape(call, shape.into()))
}

fn pointwise_conv2d() -> Op {
    let weight_layout = "The order of the weights' axes: I is the input channels, and O the result's.";
    Op::new("pointwise_conv2d", "conv2d with 1×1 weights.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("weights", 0))
        .input(Input::like("bias", 0).optional())
        .arg(
            Param::choice("layout", &LAYOUTS[1], "The order of the axes of x and of the result.")
                .default("NCHW"),
        )
        .arg(Param::choice("weight_layout", &["HWIO", "OIHW", "OHWI"], weight_layout).default("HWIO"))
        .shape(pointwise_type)
        .composite(|scope, call| {
            let args = call.args().given().clone().with("weight_layout", call.arg::<&str>("weight_layout")?);
            scope.call_all("conv2d", call.arrays, &args)
        })
        .with_halves(Halves::Preferred)
        .tolerance(4.0)
        .sample(
            Sample::new().uniform(&[2, 3, 4, 5], -1.0, 1.0).uniform(&[1, 1, 3, 4], -1.0, 1.0).random(&[4]),
        )
}

/// The call's axes, or all of them.
fn compared_axes(call: &Call<'_>) -> Result<AxisSet> {
    let (axes, rank) = (call.arg::<Option<Vec<i64>>>("axes")?.unwrap_or_default(), call.input(0).rank());
    Ok(if axes.is_empty() { AxisSet::new(&[], rank)?.complement(rank) } else { AxisSet::new(&axes, rank)? })
}

fn is_max() -> Op {
    Op::new("is_max", "1 at the first largest value along some axes, and 0 elsewhere, in the dtype of x.")
        .aliases(["ismax", "IsMax"])
        .input(Input::new("x", DTypeSet::NUMERIC))
        .arg(Param::ints("axes", "The axes to compare along; all if there are none."))
        .shape(|call| compared_axes(call).map(|_| call.input(0).clone()))
        .composite(|scope, call| {
            let (x, axes) = (call.array(0)?, compared_axes(call)?);
            if x.is_empty() {
                return Ok([scope.output(call, 0)?]);
            }
            let mut compared = vec![1; x.rank()];
            axes.iter().for_each(|axis| compared[axis] = x.shape()[axis]);
            let count =
                Args::new().with("limit", compared.iter().product::<usize>()).with("dtype", DType::Int64);
            let positions = scope.call("range", &[], &count)?.reshape(&compared)?;
            let largest = scope.call("argmax", &[x], &keeping(axes))?;
            Ok([scope
                .map([&positions, &largest], |[position, largest]| position.eq(largest).cast(x.dtype()))?])
        })
        .stops_gradient()
        .sample(Sample::new().random(&[3, 4, 5]).arg("axes", [0, 2]))
        .sample(Sample::new().random(&[7]))
}

declare_ops![crelu(), relu_layer(), pointwise_conv2d(), is_max()];
