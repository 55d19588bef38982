//! Convolution over one, two or three spatial axes, and its relatives.
//!
//! They all come down to the three products of a [`Convolution`]: its result, and the gradients of its input and of
//! its weights. A transposed convolution is the second.
//!
//! Kernels work on channels-last images, and each op returns a view of their result. So channels-last data flows
//! through a network with no copies, whatever layout the ops name.

mod deformable;
mod input_gradient;
mod partial;
mod separable;
mod transposed;
mod volume;

use ndgraph_kernels::nn::{
    conv::{Conv, cuda::gradient::Factor},
    window::{Axis, Window},
};

use super::window::{PADDING_MODES, Sliding, with_window_args};
use crate::{
    families::{
        linalg::fused::{RESIDUAL, has_relu, spelled_out, with_residual},
        lists::inverse_permutation,
    },
    prelude::*,
    select::{
        convolution::{ConvolutionEpilogue, convolve_images},
        widened,
    },
    views::with_unit_axis,
};

const BIAS: usize = 2;

/// A convolution of channels-last arrays. Its weights' axes are spatial, one group's channels, then all filters.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Convolution {
    depth: Option<Axis>,
    y: Axis,
    x: Axis,
    groups: usize,
}

impl Convolution {
    fn new(sliding: &Sliding, groups: usize) -> Result<Self> {
        let axes = sliding.axes()?;
        let (y, x) = (axes[axes.len() - 2], axes[axes.len() - 1]);
        Ok(Self { depth: (axes.len() == 3).then(|| axes[0]), y, x, groups })
    }

    /// For a convolution of the images `x` over two axes.
    fn conv(&self, x: &NDArray, filters: usize) -> Conv {
        let window = Window { batch: x.shape()[0], y: self.y, x: self.x, channels: x.shape()[3] };
        Conv { window, filters, groups: self.groups }
    }

    /// With three spatial axes, the epilogue may only have a bias.
    fn forward(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        weights: &NDArray,
        epilogue: ConvolutionEpilogue<'_>,
    ) -> Result<NDArray> {
        if scope.is_taping() && epilogue.residual.is_none() && !epilogue.relu {
            return self.partial(scope, [Some(x), Some(weights), None], epilogue.bias);
        }
        match self.depth {
            Some(depth) => self.forward_in_planes(scope, depth, x, weights, epilogue.bias),
            None => convolve_images(scope, &self.conv(x, weights.shape()[3]), x, weights, epilogue),
        }
    }

    /// Halves are summed over the pixels in float32.
    fn weight_gradient(&self, scope: &mut Scope<'_>, x: &NDArray, dy: &NDArray) -> Result<NDArray> {
        if scope.is_taping() {
            return self.partial(scope, [Some(x), None, Some(dy)], None);
        }
        if let Some(depth) = self.depth {
            return self.weight_gradient_in_planes(scope, depth, x, dy);
        }
        let (dtype, conv) = (x.dtype(), self.conv(x, dy.shape()[3]));
        if x.is_empty() || dy.is_empty() {
            return zeros(scope, dtype, &[self.y.kernel, self.x.kernel, conv.group_channels(), conv.filters]);
        }
        if let Some(dw) = scope.selector().gradient_of_halves(scope, &conv, Factor::Weights, [x, dy])? {
            return Ok(dw);
        }
        let (x, dy) = (widened(scope, x)?, widened(scope, dy)?);
        let (x, dy) = (scope.dense(&x)?, scope.dense(&dy)?);
        let dw = scope.selector().weight_gradient(scope, &conv, &x, &dy)?;
        scope.cast(&dw, dtype)
    }

    /// The gradients of an op's `x`, `w` and `bias`, where `filters` is `w` as this convolution takes it.
    fn gradients(
        &self,
        scope: &mut Scope<'_>,
        backward: &Backward<'_>,
        sliding: &Sliding,
        weights: &Weights<'_>,
        filters: &NDArray,
    ) -> Result<[Option<NDArray>; 3]> {
        let x = sliding.channels_last(backward.array(0)?)?;
        let dy = scope.dense(&sliding.channels_last(&backward.upstream(0)?)?)?;
        let dw = backward.if_wanted(1, || {
            let dw = self.weight_gradient(scope, &x, &dy)?;
            weights.in_layout(scope, &dw)
        })?;
        let dx =
            backward.if_wanted(0, || sliding.in_layout(&self.input_gradient(scope, &dy, filters, None)?))?;
        Ok([dx, dw, backward.wants(BIAS).then_some(dy)])
    }
}

/// How a call's weights are laid out.
struct Weights<'a> {
    position: usize,
    /// Their axes in a [`Convolution`]'s order, and those axes' extents.
    axes: Extents,
    shape: Shape,
    call: &'a Call<'a>,
}

impl<'a> Weights<'a> {
    /// `order` has the letters of `weight_layout` in a [`Convolution`]'s order.
    fn new(call: &'a Call<'a>, position: usize, order: &str) -> Result<Self> {
        let (layout, shape) = (call.arg::<&str>("weight_layout")?, &call.input(position).shape);
        let name = call.input_name(position);
        ensure!(
            shape.len() == layout.len(),
            Shape,
            "input `{name}` must have the axes {layout}, but has shape {shape}"
        );
        let axes: Extents = order.chars().filter_map(|axis| layout.find(axis)).collect();
        Ok(Self { position, shape: axes.iter().map(|&axis| shape[axis]).collect(), axes, call })
    }

    fn kernel(&self) -> &[Dim] {
        &self.shape[..self.shape.len() - 2]
    }

    /// One group's channels, and all filters.
    fn counts(&self) -> [Dim; 2] {
        [self.shape[self.shape.len() - 2], self.shape[self.shape.len() - 1]]
    }

    /// A view in a [`Convolution`]'s order.
    fn array(&self) -> Result<NDArray> {
        let weights = self.call.array(self.position)?.permute(&self.axes)?;
        if weights.rank() == 3 { with_unit_axis(&weights, 0) } else { Ok(weights) }
    }

    /// The reverse of [`array`](Self::array), for a gradient.
    fn in_layout(&self, scope: &mut Scope<'_>, gradient: &NDArray) -> Result<NDArray> {
        scope.reshape(gradient, &self.shape.extents()?)?.permute(&inverse_permutation(&self.axes))
    }

    /// Checks that `images` have the `wanted` number of channels.
    fn check_channels(&self, images: &Sliding, wanted: Dim) -> Result<()> {
        let (call, has) = (self.call, images.channels);
        ensure!(
            has.may_equal(wanted),
            Shape,
            "the input has {has} channels, but {} weights {} take {wanted}",
            call.arg::<&str>("weight_layout")?,
            call.input(self.position).shape
        );
        Ok(())
    }
}

fn zeros(scope: &mut Scope<'_>, dtype: DType, shape: &[usize]) -> Result<NDArray> {
    let zeros = scope.allocate(dtype, shape)?;
    scope.fill(&zeros, Scalar::Float(0.0))?;
    Ok(zeros)
}

/// The arg `groups`, which must divide the `filters`.
fn groups(call: &Call<'_>, filters: Dim) -> Result<usize> {
    let groups = call.arg::<usize>("groups")?;
    ensure!(groups > 0, Value, "`groups` must be at least 1");
    let divides = filters.known().is_none_or(|filters| filters.is_multiple_of(groups));
    ensure!(divides, Shape, "{filters} filters do not divide into {groups} groups");
    Ok(groups)
}

fn groups_arg() -> Param {
    Param::count("groups", "Into how many independent groups the channels are cut.").default(1)
}

/// The number of `filters`, checked against the bias at `position` if there is one.
fn with_bias(call: &Call<'_>, position: usize, filters: Dim) -> Result<Dim> {
    let Some(bias) = call.optional(position).map(|bias| &bias.shape) else { return Ok(filters) };
    // ND4J also saves a bias as a matrix of one row.
    let ([count] | [Dim::Known(1), count]) = bias[..] else {
        bail!(Shape, "`bias` must be a vector, but has shape {bias}")
    };
    filters.unify(count, "the numbers of filters and of biases")
}

/// Checks the inputs against each other, and gives the window's movement and the number of filters.
fn geometry<'a>(call: &'a Call<'a>) -> Result<(Sliding, Weights<'a>, Dim)> {
    let weights = Weights::new(call, 1, "DHWIO")?;
    let (sliding, [channels, filters]) = (Sliding::new(call, weights.kernel(), false)?, weights.counts());
    let groups = groups(call, filters)?;
    ensure!(
        sliding.channels.may_equal(channels * groups.into()),
        Shape,
        "{} input {} has {} channels, but {} weights {} in {groups} group(s) take {}",
        call.arg::<&str>("layout")?,
        call.input(0).shape,
        sliding.channels,
        call.arg::<&str>("weight_layout")?,
        call.input(1).shape,
        channels * groups.into()
    );
    Ok((sliding, weights, with_bias(call, BIAS, filters)?))
}

fn convolve(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ((sliding, weights, filters), shape) = (geometry(call)?, call.output(0)?.shape.extents()?);
    if sliding.output_shape(filters) != call.output(0)?.shape {
        return spelled_out(scope, call);
    }
    let (convolution, x) =
        (Convolution::new(&sliding, call.arg("groups")?)?, sliding.channels_last(call.array(0)?)?);
    let residual = call.optional_array(RESIDUAL);
    let residual =
        residual.map(|residual| sliding.channels_last(&residual.broadcast_to(&shape)?)).transpose()?;
    let (bias, residual, relu) = (call.optional_array(BIAS), residual.as_ref(), has_relu(call)?);
    sliding.produce(call, |destination| {
        convolution.forward(
            scope,
            &x,
            &weights.array()?,
            ConvolutionEpilogue { bias, residual, relu, destination },
        )
    })
}

/// Adds the gradient, which the fused ops do not share.
fn with_gradient(op: Op, form: Bp) -> Op {
    op.bp_with(form).gradient(|scope, backward| {
        let (sliding, weights, _) = geometry(backward)?;
        Convolution::new(&sliding, backward.arg("groups")?)?.gradients(
            scope,
            backward,
            &sliding,
            &weights,
            &weights.array()?,
        )
    })
}

fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -1.0, 1.0))
}

/// An op of `x`, `w` and an optional `bias`.
fn with_filters(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("w", 0))
        .input(Input::like("bias", 0).optional())
        .tolerance(4.0)
}

fn weight_layout_arg(layouts: &'static [&'static str], letters: &str) -> Param {
    let doc = format!("The order of the weights' axes: {letters}.");
    Param::choice("weight_layout", layouts, &doc).default(layouts[0])
}

fn convolution(name: &str, doc: &str, rank: usize, padding_modes: &'static [&'static str]) -> Op {
    static LAYOUTS: [[&str; 3]; 3] =
        [["WIO", "OIW", "OWI"], ["HWIO", "OIHW", "OHWI"], ["DHWIO", "OIDHW", "ODHWI"]];
    with_window_args(with_filters(name, doc), rank, padding_modes)
        .arg(weight_layout_arg(&LAYOUTS[rank - 1], "I is one group's input channels, O all output channels"))
        .arg(groups_arg())
        .shape(|call| {
            let (sliding, _, filters) = geometry(call)?;
            Ok(ArrayType::new(call.input(0).dtype, with_residual(call, sliding.output_shape(filters))?))
        })
        .composite(convolve)
        .with_halves(Halves::Preferred)
}

fn conv1d(name: &str) -> Op {
    let doc = "Cross-correlates sequences with filters, and adds a bias. The padding mode \"causal\" pads only \
               the beginning, so that no output sees a later input.";
    convolution(name, doc, 1, &["explicit", "same", "same_lower", "causal"])
        .sample(sample(&[&[2, 3, 11], &[4, 3, 5], &[5]]).arg("strides", 2))
        .sample(
            sample(&[&[2, 9, 16], &[24, 8, 3]])
                .arg("layout", "NWC")
                .arg("weight_layout", "OIW")
                .arg("groups", 2)
                .arg("dilation", 2)
                .arg("padding_mode", "causal"),
        )
}

fn conv2d(name: &str) -> Op {
    let doc = "Cross-correlates images with filters, and adds a bias. Wide 3×3 layers use Winograd's method, \
               in which an infinite input may give NaN.";
    convolution(name, doc, 2, PADDING_MODES)
        .sample(
            sample(&[&[2, 3, 7, 6], &[4, 2, 3, 5], &[5]]).arg("strides", [2, 1]).arg("padding", [1, 0, 2, 1]),
        )
        .sample(
            sample(&[&[2, 5, 4, 16], &[8, 1, 1, 16], &[8]])
                .arg("layout", "NHWC")
                .arg("weight_layout", "OHWI"),
        )
        .sample(
            sample(&[&[2, 9, 6, 5], &[9, 1, 3, 3]])
                .arg("weight_layout", "OIHW")
                .arg("groups", 9)
                .arg("dilation", 2)
                .arg("padding_mode", "same"),
        )
        .sample(sample(&[&[2, 8, 5, 6], &[3, 2, 8, 16], &[16]]).arg("strides", 2).arg("padding", 1))
        .sample(sample(&[&[2, 6, 5, 4], &[2, 3, 3, 32], &[32]]).arg("groups", 2).arg("padding", 1))
        .sample(sample(&[&[2, 16, 5, 4], &[3, 3, 1, 16], &[16]]).arg("groups", 16).arg("padding", 1))
        .sample(sample(&[&[1, 32, 11, 12], &[3, 3, 32, 64], &[64]]).arg("padding", 1))
}

fn conv3d() -> Op {
    convolution("conv3d", "Cross-correlates volumes with filters, and adds a bias.", 3, PADDING_MODES)
        .aliases(["conv3dnew"])
        .sample(
            sample(&[&[2, 3, 5, 4, 3], &[3, 2, 2, 3, 4], &[4]]).arg("strides", [2, 1, 1]).arg("padding", 1),
        )
        .sample(
            sample(&[&[1, 5, 3, 3, 4], &[6, 2, 2, 1, 2]])
                .arg("layout", "NDHWC")
                .arg("weight_layout", "OIDHW")
                .arg("groups", 2)
                .arg("dilation", 2),
        )
}

pub(crate) fn fused(rank: usize) -> Op {
    match rank {
        1 => conv1d("fused_conv1d")
            .sample(sample(&[&[2, 8, 9], &[3, 8, 16], &[16], &[2, 16, 7]]).arg("relu", true))
            .sample(sample(&[&[1, 8, 9], &[3, 8, 16], &[16], &[2, 16, 7]])),
        _ => conv2d("fused_conv2d")
            .sample(sample(&[&[2, 8, 5, 6], &[3, 3, 8, 16], &[16], &[2, 16, 3, 4]]).arg("relu", true)),
    }
}

declare_ops![
    with_gradient(conv1d("conv1d"), Bp::new()),
    with_gradient(conv2d("conv2d"), Bp::new()),
    with_gradient(conv3d(), Bp::new().aliases(["conv3dnew_bp"]))
];
