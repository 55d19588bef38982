//! Ops on the patches of NHWC images: `extract_image_patches` and `dilation2d`.

use ndgraph_kernels::nn::{fold::Terms, window::Axis};

use super::{
    folding::{fold, patches},
    window::{PADDING_MODES, Sliding, kernel_arg, kernel_extents, place, with_steps},
};
use crate::{
    families::lists::{output_extents, with_shape},
    prelude::*,
};

fn over_images(op: Op) -> Op {
    with_steps(op).arg(Param::choice("padding_mode", PADDING_MODES, "As in `conv2d`.").default("explicit"))
}

/// The window over the first input. Its shapes have channels first, since these ops declare no layout.
fn sliding(call: &Call<'_>, kernel: &[Dim]) -> Result<Sliding> {
    let [batch, height, width, channels] = call.dims(0)?;
    Sliding::over(call, &[batch, channels, height, width].into(), kernel, |_, axis, mode| {
        place(axis, mode, false)
    })
}

/// The type with `channels` for each window.
fn result_type(call: &Call<'_>, sliding: &Sliding, channels: Dim) -> ArrayType {
    let mut shape = sliding.output_shape(channels);
    shape[1..].rotate_left(1);
    with_shape(call, shape)
}

fn patch_axes(call: &Call<'_>) -> Result<Vec<Axis>> {
    sliding(call, &kernel_extents(call, 2)?)?.axes()
}

fn extract_image_patches() -> Op {
    let doc = "The patches of NHWC images, as [batch, rows, columns, kernel height * kernel width * channels]. \
               Padding holds zeros.";
    over_images(Op::new("extract_image_patches", doc).input(Input::new("x", DTypeSet::ALL)).arg(kernel_arg()))
        .shape(|call| {
            let kernel = kernel_extents(call, 2)?;
            let sliding = sliding(call, &kernel)?;
            Ok(result_type(call, &sliding, kernel.element_count() * sliding.channels))
        })
        .composite(|scope, call| {
            let y = scope.allocate(call.input(0).dtype, &output_extents(call)?)?;
            if !y.is_empty() {
                let patches = patches(scope, call.array(0)?, &patch_axes(call)?, 0.0)?;
                scope.copy_into(&patches, &y.reshape(patches.shape())?)?;
            }
            Ok([y])
        })
        .gradient(|scope, backward| {
            let (axes, shape) = (patch_axes(backward)?, backward.array(0)?.shape());
            let [y, x] = [axes[0], axes[1]];
            let columns = [shape[0], y.output, x.output, y.kernel * x.kernel, shape[3]];
            let columns = scope.reshape(&backward.upstream(0)?, &columns)?;
            Ok([fold(scope, [y, x], Terms::Columns(&columns), None)?])
        })
        .sample(
            Sample::new()
                .random(&[2, 5, 4, 3])
                .arg("kernel", [3, 2])
                .arg("strides", 2)
                .arg("padding_mode", "same"),
        )
        .sample(Sample::new().random(&[1, 5, 4, 2]).arg("kernel", 2).arg("dilation", [2, 1]))
}

fn dilation_sliding(call: &Call<'_>) -> Result<Sliding> {
    let [height, width, channels] = call.dims(1)?;
    let sliding = sliding(call, &[height, width])?;
    sliding.channels.unify(channels, "the channels of `x` and `weights`")?;
    Ok(sliding)
}

fn dilation2d() -> Op {
    let doc = "Greyscale dilation of NHWC images: the largest sum of a pixel and its weight in each window. The \
               weights are [height, width, channels], and padding is ignored.";
    over_images(
        Op::new("dilation2d", doc).input(Input::new("x", DTypeSet::FLOAT)).input(Input::like("weights", 0)),
    )
    .shape(|call| dilation_sliding(call).map(|sliding| result_type(call, &sliding, sliding.channels)))
    .wide_composite(|scope, call, inputs| {
        let ([x, weights], shape) = (inputs.first()?, output_extents(call)?);
        if shape.contains(&0) {
            return Ok([scope.output(call, 0)?]);
        }
        let patches = patches(scope, x, &dilation_sliding(call)?.axes()?, f64::NEG_INFINITY)?;
        let mut largest = NDArray::from_scalars(x.dtype(), &[], [Scalar::Float(f64::NEG_INFINITY)])?;
        for row in 0..weights.shape()[0] {
            for column in 0..weights.shape()[1] {
                let tap = |array: &NDArray, axis| {
                    array.slice(axis, row..row + 1)?.slice(axis + 1, column..column + 1)
                };
                let inputs = [&largest, &tap(&patches, 3)?.reshape(&shape)?, &tap(weights, 0)?];
                largest = scope.map(inputs, |[largest, x, weight]| largest.max(x + weight))?;
            }
        }
        Ok([largest])
    })
    .sample(
        Sample::new().random(&[2, 5, 4, 3]).random(&[3, 2, 3]).arg("strides", 2).arg("padding_mode", "same"),
    )
    .sample(Sample::new().random(&[1, 5, 4, 2]).random(&[2, 2, 2]).arg("dilation", [2, 1]))
}

declare_ops![extract_image_patches(), dilation2d()];
