//! Transposed convolution: the input gradient of the convolution that would undo its change of shape.

use ndgraph_kernels::nn::window::Axis;

use super::{
    BIAS, Convolution, ConvolutionEpilogue, Weights, groups, groups_arg, sample, weight_layout_arg,
    with_bias, with_filters,
};
use crate::{
    families::{
        lists::extents_in,
        nn::window::{LARGEST_SIZE, PADDING_MODES, Sliding, place, sizes, with_window_args},
    },
    prelude::*,
};

/// The axis of the convolution whose output is `given`'s input.
fn adjoint(given: Axis, mode: &str, extra: usize, size: Option<usize>) -> Result<Axis> {
    let axis = Axis { output: given.input, ..given };
    ensure!(axis.output > 0, Shape, "it is empty");
    let whole = axis.reach().saturating_add(extra);
    let (input, pad_begin) = if mode == "explicit" {
        let padding = axis.pad_begin + axis.pad_end;
        let input = whole.checked_sub(padding);
        let input = input
            .ok_or_else(|| error!(Shape, "the padding of {padding} is more than all {whole} elements"))?;
        (size.unwrap_or(input), axis.pad_begin)
    } else {
        let input = size.unwrap_or(axis.output.saturating_mul(axis.stride));
        let padding = whole.saturating_sub(input);
        (input, if mode == "same" { padding / 2 } else { padding.div_ceil(2) })
    };
    ensure!(whole.max(input) <= LARGEST_SIZE as usize, Shape, "the result's extent is above {LARGEST_SIZE}");
    Ok(Axis { input, pad_begin, pad_end: axis.reach().saturating_sub(pad_begin + input), ..axis })
}

/// Checks the inputs against each other, and gives the adjoint's window and the result's channels.
fn geometry<'a>(call: &'a Call<'a>) -> Result<(Sliding, Weights<'a>, Dim)> {
    let weights = Weights::new(call, 1, "DHWOI")?;
    let (rank, [outputs, inputs]) = (weights.kernel().len(), weights.counts());
    let extra = sizes(call, "output_padding", rank, 1, 0)?;
    let size = call.args().given().get("size").map(|_| sizes(call, "size", rank, 1, 0)).transpose()?;
    let sliding = Sliding::over(call, &call.input(0).shape, weights.kernel(), |i, axis, mode| {
        adjoint(axis, mode, extra[i], size.as_ref().map(|size| size[i]))
    })?;
    weights.check_channels(&sliding, inputs)?;
    Ok((sliding, weights, with_bias(call, BIAS, outputs * groups(call, inputs)?.into())?))
}

impl Convolution {
    /// The gradients of [`input_gradient`](Self::input_gradient) with respect to its images and its weights.
    fn transposed_gradients(
        mut self,
        scope: &mut Scope<'_>,
        [x, weights, dy]: [&NDArray; 3],
    ) -> Result<[NDArray; 2]> {
        // The forward kernels expect as many windows as fit, so the elements that none reaches are cut off.
        let mut dy = dy.clone();
        for (at, axis) in (1..).zip(self.depth.iter_mut().chain([&mut self.y, &mut self.x])) {
            axis.input = axis.input.min(axis.reach().saturating_sub(axis.pad_begin));
            dy = dy.slice(at, 0..axis.input)?;
        }
        let dy = scope.dense(&dy)?;
        Ok([
            self.forward(scope, &dy, weights, ConvolutionEpilogue::default())?,
            self.weight_gradient(scope, &dy, x)?,
        ])
    }
}

fn gradients(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<[Option<NDArray>; 3]> {
    let (sliding, weights, _) = geometry(call)?;
    let (x, dy) = (sliding.channels_last(call.array(0)?)?, sliding.channels_last(&call.upstream(0)?)?);
    let [dx, dw] = Convolution::new(&sliding, call.arg("groups")?)?
        .transposed_gradients(scope, [&x, &weights.array()?, &dy])?;
    Ok([Some(sliding.in_layout(&dx)?), Some(weights.in_layout(scope, &dw)?), call.wants(BIAS).then_some(dy)])
}

fn deconvolution(name: &str, rank: usize) -> Op {
    static LAYOUTS: [[&str; 3]; 3] =
        [["WOI", "IOW", "IWO"], ["HWOI", "IOHW", "IHWO"], ["DHWOI", "IODHW", "IDHWO"]];
    let doc = "Transposed convolution, plus a bias. Padding is cut from the result, whose extents in the padding \
               modes \"same\" and \"same_lower\" are the input's times the strides.";
    with_window_args(with_filters(name, doc), rank, PADDING_MODES)
        .arg(weight_layout_arg(&LAYOUTS[rank - 1], "I is all input channels, O one group's output channels"))
        .arg(groups_arg())
        .arg(
            Param::ints("output_padding", "Elements added to the end of each spatial axis of the result.")
                .default(0),
        )
        .arg(Param::ints(
            "size",
            "The result's spatial extents. Explicit padding then only says where it begins.",
        ))
        .shape(|call| {
            let (sliding, _, channels) = geometry(call)?;
            Ok(ArrayType::new(call.input(0).dtype, sliding.input_shape(channels)))
        })
        .composite(|scope, call| {
            let (sliding, weights, _) = geometry(call)?;
            let (adjoint, x) =
                (Convolution::new(&sliding, call.arg("groups")?)?, sliding.channels_last(call.array(0)?)?);
            Ok([sliding.in_layout(&adjoint.input_gradient(
                scope,
                &x,
                &weights.array()?,
                call.optional_array(BIAS),
            )?)?])
        })
        .gradient(gradients)
}

/// The convolution whose input gradient `deconv2d_tf` is.
fn tensorflow_geometry<'a>(call: &'a Call<'a>) -> Result<(Sliding, Weights<'a>, Shape)> {
    let (shape, weights, x) =
        (extents_in(call, "shape", 0)?, Weights::new(call, 1, "HWIO")?, &call.input(2).shape);
    ensure!(shape.len() == 4, Shape, "`shape` must have 4 extents, but is {shape}");
    let sliding = Sliding::over(call, &shape, weights.kernel(), |_, axis, mode| place(axis, mode, false))?;
    let [channels, filters] = weights.counts();
    weights.check_channels(&sliding, channels)?;
    let wanted = sliding.output_shape(filters);
    ensure!(wanted.agrees_with(x), Shape, "a convolution of {shape} gives {wanted}, but `x` has shape {x}");
    Ok((sliding, weights, shape))
}

fn tensorflow_gradients(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<[Option<NDArray>; 3]> {
    let (sliding, weights, _) = tensorflow_geometry(call)?;
    let (x, dy) = (sliding.channels_last(call.array(2)?)?, sliding.channels_last(&call.upstream(0)?)?);
    let [dx, dw] =
        Convolution::new(&sliding, 1)?.transposed_gradients(scope, [&x, &weights.array()?, &dy])?;
    Ok([None, Some(weights.in_layout(scope, &dw)?), Some(sliding.in_layout(&dx)?)])
}

fn deconv2d_tf() -> Op {
    let doc = "Transposed convolution in TensorFlow's form: the gradient of a `conv2d`'s input of this shape, where x \
               is the gradient of its result.";
    let op = Op::new("deconv2d_tf", doc)
        .aliases(["conv2d_input_bp"])
        .input(Input::new("shape", DTypeSet::INTEGER).host())
        .input(Input::new("w", DTypeSet::FLOAT))
        .input(Input::like("x", 1));
    with_window_args(op, 2, PADDING_MODES)
        .arg(weight_layout_arg(&["HWIO", "OIHW", "OHWI"], "I is the result's channels, O those of x"))
        .shape(|call| Ok(ArrayType::new(call.input(1).dtype, tensorflow_geometry(call)?.2)))
        .composite(|scope, call| {
            let (sliding, weights, _) = tensorflow_geometry(call)?;
            let x = sliding.channels_last(call.array(2)?)?;
            Ok([sliding.in_layout(&Convolution::new(&sliding, 1)?.input_gradient(
                scope,
                &x,
                &weights.array()?,
                None,
            )?)?])
        })
        .gradient(tensorflow_gradients)
        .tolerance(4.0)
        .sample(
            Sample::new()
                .values(&[4], [2, 3, 6, 5])
                .uniform(&[3, 2, 3, 4], -1.0, 1.0)
                .uniform(&[2, 4, 3, 3], -1.0, 1.0)
                .arg("strides", 2)
                .arg("padding_mode", "same"),
        )
}

declare_ops![
    deconvolution("deconv1d", 1).sample(
        sample(&[&[2, 4, 5], &[3, 3, 4], &[6]]).arg("strides", 3).arg("groups", 2).arg("output_padding", 1)
    ),
    deconvolution("deconv2d", 2)
        .bp()
        .sample(sample(&[&[2, 3, 4, 5], &[3, 2, 4, 3], &[4]]).arg("strides", 2).arg("padding", 1))
        .sample(sample(&[&[2, 4, 5, 3], &[3, 4, 2, 3]]).arg("layout", "NHWC").arg("weight_layout", "IOHW"))
        .sample(
            sample(&[&[2, 4, 3, 2], &[3, 3, 1, 4]])
                .arg("strides", 2)
                .arg("groups", 4)
                .arg("padding_mode", "same")
        ),
    deconvolution("deconv3d", 3)
        .bp()
        .sample(sample(&[&[1, 3, 2, 3, 2], &[3, 2, 2, 4, 3], &[4]]).arg("strides", [2, 1, 2])),
    deconv2d_tf(),
];
