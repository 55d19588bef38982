//! Max, average and p-norm pooling over one, two or three spatial axes.

mod stages;

use ndgraph_kernels::nn::{
    pool::Pooling,
    window::{Axis, Window},
};

use self::stages::Stages;
use super::window::{LAYOUTS, PADDING_MODES, Sliding, kernel_arg, kernel_extents, with_window_args};
use crate::{prelude::*, select::quantized::BYTES};

fn sliding(call: &Call<'_>, rank: usize) -> Result<Sliding> {
    Sliding::new(call, &kernel_extents(call, rank)?, call.arg("ceil_mode")?)
}

/// The window, its stages, and the input with channels last.
fn prepare(call: &Call<'_>, rank: usize) -> Result<(Sliding, Stages, NDArray)> {
    let sliding = sliding(call, rank)?;
    let x = sliding.channels_last(call.array(0)?)?;
    let stages = Stages::new(&sliding.axes()?, x.shape());
    Ok((sliding, stages, x))
}

/// The result has `dtype`, or else the input's.
fn with_window(op: Op, rank: usize, dtype: Option<DType>) -> Op {
    with_window_args(op.arg(kernel_arg()), rank, PADDING_MODES)
        .arg(
            Param::bool("ceil_mode", "Keeps a last window that reaches past the padded input.")
                .default(false),
        )
        .shape(move |call| {
            let sliding = sliding(call, rank)?;
            Ok(ArrayType::new(dtype.unwrap_or(call.input(0).dtype), sliding.output_shape(sliding.channels)))
        })
}

/// What all kinds share.
fn pool(name: &str, doc: &str, rank: usize, dtype: Option<DType>) -> Op {
    with_window(Op::new(name, doc).input(Input::new("x", DTypeSet::FLOAT)), rank, dtype)
        .sample(
            channels_first(rank).arg("kernel", 3).arg("strides", 2).arg("padding", 1).arg("ceil_mode", true),
        )
        .sample(
            Sample::new()
                .random([&[2, 9, 40][..], &[2, 5, 9, 40], &[1, 4, 2, 5, 4]][rank - 1])
                .arg("kernel", 2)
                .arg("dilation", 3)
                .arg("padding_mode", "same")
                .arg("layout", LAYOUTS[rank - 1][1]),
        )
}

fn channels_first(rank: usize) -> Sample {
    Sample::new().random([&[2, 3, 7][..], &[2, 3, 7, 6], &[2, 3, 4, 3, 2]][rank - 1])
}

fn max_pool(name: &str, rank: usize) -> Op {
    let doc = "The largest value in each window. Padding is ignored, and NaN propagates. Of equal values, the first \
               gets the gradient.";
    pool(name, doc, rank, None)
        .composite(move |scope, call| {
            let (sliding, stages, x) = prepare(call, rank)?;
            sliding.produce(call, |destination| stages.pool(scope, Pooling::Max, &x, destination))
        })
        .gradient(max_gradient)
        .with_halves(Halves::Accepted)
}

/// `maxpool2d` of 8-bit integers, for a graph's transforms. A window that holds only padding gives the least of them.
pub(crate) fn byte_max_pool() -> Op {
    let op = Op::new("byte_maxpool2d", "").input(Input::new("x", BYTES));
    with_window(op, 2, None).composite(|scope, call| {
        let (sliding, stages, x) = prepare(call, 2)?;
        let (axes, [batch, channels]) = (sliding.axes()?, [0, 3].map(|axis| x.shape()[axis]));
        let window = Window { batch, y: axes[0], x: axes[1], channels };
        if !x.is_empty()
            && let Some(maxima) = scope.selector().byte_max_pool(scope, &window, &x)?
        {
            return Ok([sliding.in_layout(&maxima)?]);
        }
        let floats = scope.cast(&x, scope.selector().working_dtype(DType::Float16))?;
        let maxima = stages.pool(scope, Pooling::Max, &floats, None)?;
        Ok([sliding.in_layout(&scope.cast(&maxima, x.dtype())?)?])
    })
}

fn max_gradient(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<[NDArray; 1]> {
    let dy = &call.upstream(0)?;
    let (sliding, stages, x) = prepare(call, dy.rank() - 2)?;
    Ok([sliding.in_layout(&stages.max_gradient(scope, &x, &sliding.channels_last(dy)?)?)?])
}

fn argmax_pool(name: &str, rank: usize) -> Op {
    let doc = "Where the first maximum of each window is among the pixels of its image, counted in c order. A window \
               that holds only padding gives -1.";
    pool(name, doc, rank, Some(DType::Int64)).composite(move |scope, call| {
        let (sliding, stages, x) = prepare(call, rank)?;
        Ok([sliding.in_layout(&stages.argmax(scope, &x)?)?])
    })
}

fn max_pool_with_argmax() -> Op {
    let doc = "maxpool2d, and where the first maximum of each window is in its image, counted in c order over the \
               pixels and the channels. A window that holds only padding gives -1.";
    let dtypes = DTypeSet::of(&[DType::Int32, DType::Int64]);
    pool("max_pool_with_argmax", doc, 2, None)
        .arg(Param::dtype("dtype", dtypes, "The dtype of the positions.").default(DType::Int64))
        .outputs(["y", "positions"])
        .shape(|call| {
            let (sliding, x, dtype) = (sliding(call, 2)?, call.input(0), call.arg("dtype")?);
            let (shape, len) =
                (sliding.output_shape(sliding.channels), Shape::from(&x.shape[1..]).element_count());
            ensure!(
                dtype == DType::Int64 || len.known() <= Some(1 << 31),
                Shape,
                "int32 cannot number {len} values"
            );
            Ok([ArrayType::new(x.dtype, shape.clone()), ArrayType::new(dtype, shape)])
        })
        .composite(|scope, call| {
            let ((sliding, stages, x), dtype) = (prepare(call, 2)?, call.output(1)?.dtype);
            let (y, pixels) = (stages.pool(scope, Pooling::Max, &x, None)?, stages.argmax(scope, &x)?);
            let [_, height, width, count] = std::array::from_fn(|axis| x.shape()[axis]);
            let channels =
                scope.call("range", &[], &Args::new().with("limit", count).with("dtype", DType::Int64))?;
            let [pixel_step, channel_step] = match call.arg("layout")? {
                "NHWC" => [count as f64, 1.0],
                _ => [1.0, height as f64 * width as f64],
            };
            let positions = scope.map([&pixels, &channels], |[pixel, channel]| {
                pixel.ge(0.0).select(pixel * pixel_step + channel * channel_step, -1.0).cast(dtype)
            })?;
            Ok([sliding.in_layout(&y)?, sliding.in_layout(&positions)?])
        })
        .gradient(max_gradient)
        .with_halves(Halves::Accepted)
}

fn average_pool(name: &str, rank: usize) -> Op {
    pool(name, "The mean of each window.", rank, None)
        .arg(
            Param::bool("count_padding", "Whether padding counts as zeros, or is left out of the mean.")
                .default(false),
        )
        .composite(move |scope, call| {
            let (sliding, stages, x) = prepare(call, rank)?;
            let pooling = Pooling::Average { count_padding: call.arg("count_padding")? };
            sliding.produce(call, |destination| stages.pool(scope, pooling, &x, destination))
        })
        .gradient(average_gradient)
        .with_halves(Halves::Accepted)
        .sample(channels_first(rank).arg("kernel", 3).arg("padding", 1).arg("count_padding", true))
}

fn average_gradient(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<[NDArray; 1]> {
    let dy = &call.upstream(0)?;
    let (sliding, stages, _) = prepare(call, dy.rank() - 2)?;
    let dx = stages.average_gradient(scope, call.arg("count_padding")?, &sliding.channels_last(dy)?)?;
    Ok([sliding.in_layout(&dx)?])
}

/// A p-norm as a mean of powers, in which every window counts all its taps.
struct Norms {
    sliding: Sliding,
    stages: Stages,
    x: NDArray,
    p: f64,
    taps: f64,
}

impl Norms {
    fn new(call: &Call<'_>, rank: usize) -> Result<Self> {
        let ((sliding, _, x), p) = (prepare(call, rank)?, call.arg::<f64>("p")?);
        ensure!(p > 0.0 && p.is_finite(), Value, "`p` must be positive and finite, not {p}");
        let axes: Vec<_> = sliding
            .axes()?
            .into_iter()
            .map(|axis| Axis { pad_end: axis.pad_end + axis.stride, ..axis })
            .collect();
        let taps = axes.iter().map(|axis| axis.kernel as f64).product();
        Ok(Self { sliding, stages: Stages::new(&axes, x.shape()), x, p, taps })
    }

    /// The norms, in the dtype that they are accumulated in.
    fn wide(&self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let powers = scope.map([&self.x], |[x]| x.cast(x.dtype().accumulator()).abs().pow(self.p))?;
        let means = self.stages.pool(scope, Pooling::Average { count_padding: true }, &powers, None)?;
        scope.map([&means], |[mean]| (mean * self.taps).pow(1.0 / self.p))
    }
}

fn norm_pool(name: &str, rank: usize) -> Op {
    pool(name, "The p-norm of each window.", rank, None)
        .arg(Param::float("p", "The norm's power.").default(2.0))
        .composite(move |scope, call| {
            let norms = Norms::new(call, rank)?;
            let wide = norms.wide(scope)?;
            Ok([norms.sliding.in_layout(&scope.cast(&wide, norms.x.dtype())?)?])
        })
        .gradient(norm_gradient)
}

fn norm_gradient(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<[NDArray; 1]> {
    let dy = &call.upstream(0)?;
    let norms = Norms::new(call, dy.rank() - 2)?;
    let (y, dy, p) = (norms.wide(scope)?, norms.sliding.channels_last(dy)?, norms.p);
    let scaled = scope
        .map([&y, &dy], |[y, dy]| y.ne(0.0).select(dy.cast(y.dtype()) * y.pow(1.0 - p) * norms.taps, 0.0))?;
    let sums = norms.stages.average_gradient(scope, true, &scaled)?;
    let dx = scope.map([&norms.x, &sums], |[x, sum]| {
        let wide = x.cast(sum.dtype());
        let slope = wide.abs().pow(p - 1.0);
        (wide.ne(0.0).select(wide.gt(0.0).select(slope, -slope), 0.0) * sum).cast(x.dtype())
    })?;
    Ok([norms.sliding.in_layout(&dx)?])
}

declare_ops![
    max_pool("maxpool1d", 1),
    max_pool("maxpool2d", 2)
        .aliases(["MaxPool2D", "MaxPool", "maxpool"])
        .bp_with(Bp::new().aliases(["MaxPool2D_bp", "MaxPool_bp"])),
    max_pool("maxpool3d", 3).aliases(["maxpool3dnew"]).bp_with(Bp::new().aliases(["maxpool3dnew_bp"])),
    argmax_pool("argmaxpool1d", 1),
    argmax_pool("argmaxpool2d", 2),
    argmax_pool("argmaxpool3d", 3),
    max_pool_with_argmax(),
    average_pool("avgpool1d", 1),
    average_pool("avgpool2d", 2).aliases(["AvgPool2D", "AvgPool", "avgpool"]).bp(),
    average_pool("avgpool3d", 3).aliases(["avgpool3dnew"]).bp_with(Bp::new().aliases(["avgpool3dnew_bp"])),
    norm_pool("pnormpool1d", 1),
    norm_pool("pnormpool2d", 2).aliases(["PnormPool2D", "PnormPool", "pnormpool"]).bp(),
    norm_pool("pnormpool3d", 3),
];
