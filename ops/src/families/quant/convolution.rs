//! Convolution of 8-bit integers.

use ndgraph_kernels::nn::{
    conv::Conv,
    window::{Axis, Window},
};
use ndgraph_shape::ShapeInfo;

use super::{
    product::{LONGEST_EXACT_SUM, centred, of_bytes, sample},
    rescaled::{RescalingInputs, result_dtype},
};
use crate::{
    families::nn::window::{PADDING_MODES, Sliding, with_steps},
    prelude::*,
    select::quantized::ByteProduct,
    views::with_unit_axis,
};

/// About how many bytes of patches exist at once.
const MOST_PATCH_BYTES: usize = 4 << 20;

/// Checks the inputs against each other, and gives the window's movement and the number of filters.
fn geometry(call: &Call<'_>) -> Result<(Sliding, Dim)> {
    let (weights, groups) = (&call.input(1).shape, call.arg::<usize>("groups")?);
    ensure!((3..=5).contains(&weights.len()), Shape, "`w` must have rank 3, 4 or 5, but has shape {weights}");
    let (sliding, filters) = (Sliding::new(call, &weights[2..], false)?, weights[0]);
    let divides = groups > 0 && filters.known().is_none_or(|filters| filters.is_multiple_of(groups));
    ensure!(divides, Shape, "{filters} filters do not divide into {groups} groups");
    sliding.channels.unify(weights[1] * groups.into(), "the channels of `x` and those that `w` takes")?;
    for (position, most) in [(2, Dim::Known(1)), (3, filters)] {
        let (name, Some(zero)) = (call.input_name(position), call.optional(position)) else { continue };
        ensure!(
            zero.shape.broadcasts_to(&[most]),
            Shape,
            "`{name}` has shape {}, which does not broadcast to [{most}]",
            zero.shape
        );
    }
    Ok((sliding, filters))
}

/// In float64, because the fast methods for float32 round. Short depthwise filters have no such method.
fn in_floats(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    let (shape, groups) = (call.array(1)?.shape(), call.arg::<usize>("groups")?);
    let is_exact =
        groups > 1 && shape[..2] == [groups, 1] && shape[2..].iter().product::<usize>() <= LONGEST_EXACT_SUM;
    let (rank, dtype) = (shape.len() - 2, if is_exact { DType::Float32 } else { DType::Float64 });
    let (x, weights) = (centred(scope, call, 0, 0, dtype)?, centred(scope, call, 1, rank + 1, dtype)?);
    let args = call.args().given().clone().with("weight_layout", format!("OI{}", &"DHW"[3 - rank..]));
    let sums = scope.call(["conv1d", "conv2d", "conv3d"][rank - 1], &[&x, &weights], &args)?;
    // Going through int64 makes a sum that is too large wrap.
    scope.map([&sums], |[sum]| if is_exact { sum } else { sum.cast(DType::Int64) }.cast(DType::Int32))
}

/// The view `[batch, windows.., taps.., channels]` of channels-last images, which are padded with their zero point.
fn windows(scope: &mut Scope<'_>, x: &NDArray, zero: Option<&NDArray>, axes: &[Axis]) -> Result<NDArray> {
    let (batch, channels) = (x.shape()[0], x.shape()[x.rank() - 1]);
    let padded = if axes.iter().all(|axis| axis.pad_begin + axis.pad_end == 0) {
        scope.dense(x)?
    } else {
        let extents = axes.iter().map(|axis| axis.pad_begin + axis.input + axis.pad_end);
        let padded = scope
            .allocate(x.dtype(), &Vec::from_iter([batch].into_iter().chain(extents).chain([channels])))?;
        match zero {
            Some(zero) => scope.copy_into(zero, &padded)?,
            None => scope.fill(&padded, Scalar::Int(0))?,
        }
        let inside = |inside: NDArray, (at, axis): (usize, &Axis)| {
            inside.slice(at + 1, axis.pad_begin..axis.pad_begin + axis.input)
        };
        scope.copy_into(x, &axes.iter().enumerate().try_fold(padded.clone(), inside)?)?;
        padded
    };
    let pairs = || axes.iter().zip(&padded.strides()[1..]);
    let (shape, strides): (Vec<_>, Vec<_>) = [(batch, padded.strides()[0])]
        .into_iter()
        .chain(pairs().map(|(axis, stride)| (axis.output, stride * axis.stride as isize)))
        .chain(pairs().map(|(axis, stride)| (axis.kernel, stride * axis.dilation as isize)))
        .chain([(channels, 1)])
        .unzip();
    padded.view(ShapeInfo::strided(x.dtype(), &shape, &strides)?, 0)
}

/// A kernel for products, on a few images' patches at a time.
fn by_patches(scope: &mut Scope<'_>, axes: &[Axis], images: ByteProduct<'_>) -> Result<Option<NDArray>> {
    let Some(kernel) = scope.selector().byte_product() else { return Ok(None) };
    let windows = windows(scope, images.x, images.x_zero, axes)?;
    let (batch, filters) = (windows.shape()[0], images.y.shape()[images.y.rank() - 1]);
    let (depth, mut parts) = (images.y.len() / filters, Vec::new());
    let step = (MOST_PATCH_BYTES / (windows.len() / batch)).max(1);
    for first in (0..batch).step_by(step) {
        let some = windows.slice(0, first..first + step)?;
        let patches = scope.reshape(&some, &[some.len() / depth, depth])?;
        parts.push(kernel(scope, ByteProduct { x: &patches, ..images })?);
    }
    let result = if parts.len() == 1 {
        parts.remove(0)
    } else {
        scope.call("concat", &Vec::from_iter(&parts), &Args::new())?
    };
    result.reshape(&[&windows.shape()[..=axes.len()], &[filters]].concat()).map(Some)
}

fn convolve(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ((sliding, _), weights, groups) = (geometry(call)?, call.array(1)?, call.arg("groups")?);
    let (x, axes, filters) = (sliding.channels_last(call.array(0)?)?, sliding.axes()?, weights.shape()[0]);
    let mut y = weights.permute(&Vec::from_iter((2..weights.rank()).chain([1, 0])))?;
    if y.rank() == 3 {
        y = with_unit_axis(&y, 0)?;
    }
    let (rescaling, [x_zero, y_zero]) =
        (RescalingInputs::of(scope, call, filters)?, [2, 3].map(|position| call.optional_array(position)));
    let product = ByteProduct { x: &x, y: &y, x_zero, y_zero, rescaling: rescaling.borrow() };
    let (mut result, is_empty) = (None, x.is_empty() || y.is_empty());
    if let (&[down, across], false) = (&axes[..], is_empty) {
        let window = Window { batch: x.shape()[0], y: down, x: across, channels: x.shape()[3] };
        result = scope.selector().byte_convolution(scope, &Conv { window, filters, groups }, product)?;
    }
    if result.is_none() && groups == 1 && !is_empty {
        result = by_patches(scope, &axes, product)?;
    }
    let result = match result {
        Some(result) => result,
        None => {
            let sums = sliding.channels_last(&in_floats(scope, call)?)?;
            product.rescaled(scope, sums)?
        }
    };
    Ok([sliding.in_layout(&result)?])
}

pub(super) fn conv_integer(name: &str) -> Op {
    let doc = "The convolution of 8-bit integers less their zero points, as int32. x is [batch, channels, ..] and w is \
               [filters, channels of a group, ..], with one to three spatial axes. x has one zero point, and w has one, or \
               one for each filter. The sums are exact, and wrap.";
    with_steps(of_bytes(Op::new(name, doc), ["x", "w"]))
        .arg(Param::choice("padding_mode", PADDING_MODES, "As for conv2d.").default("explicit"))
        .arg(Param::count("groups", "Into how many independent groups the channels are cut.").default(1))
        .shape(|call| {
            let (sliding, filters) = geometry(call)?;
            Ok(ArrayType::new(result_dtype(call), sliding.output_shape(filters)))
        })
        .composite(convolve)
}

declare_ops![
    conv_integer("conv_integer")
        .sample(
            sample(&[&[2, 3, 6, 5], &[4, 3, 3, 2], &[], &[4]])
                .arg("padding", [1, 0, 2, 1])
                .arg("strides", [2, 1])
        )
        .sample(sample(&[&[1, 3, 7, 6], &[4, 3, 3, 3], &[]]).arg("padding", 1).arg("strides", 2))
        .sample(sample(&[&[1, 4, 7], &[6, 2, 2]]).arg("groups", 2).arg("dilation", 2)),
];
