//! Pooling over boxes: `roi_align` and `roi_pool`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::image::{
    roi_align::{MOST_SAMPLES, RoiAlign},
    roi_pool::RoiPool,
};

use crate::{
    families::{lists::with_shape, nn::window::sizes},
    prelude::*,
    record::BoundArgs,
    select::apply_kernel,
};

/// The inputs and args of both ops, which their kernel ops share.
fn over_boxes(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("boxes", 0))
        .input(Input::new("images", DTypeSet::INTEGER))
        .arg(Param::ints("size", "The number of bins: one value, or rows and columns.").required())
        .arg(Param::float("scale", "A factor on the boxes' coordinates.").default(1.0))
}

fn declare(name: &str, doc: &str) -> Op {
    let max = "\"max\" is ONNX's: the largest of the four weighted terms of any sample.";
    over_boxes(name, doc)
        .arg(Param::count("samples", "Along each side of a bin; 0 for its length in pixels, rounded up.").default(0))
        .arg(Param::choice("mode", &["mean", "max"], max).default("mean"))
        .arg(
            Param::bool("aligned", "Whether whole coordinates are the edges of pixels. If not, they are the centres, and a box is at least 1×1.")
                .default(true),
        )
}

fn job(args: BoundArgs<'_>, x: &[usize], y: &[usize]) -> Result<RoiAlign> {
    Ok(RoiAlign {
        batch: x[0],
        image: [x[1], x[2]],
        channels: x[3],
        bins: [y[1], y[2]],
        samples: args.get("samples")?,
        scale: args.get("scale")?,
        is_aligned: args.get("aligned")?,
        is_max: args.get::<&str>("mode")? == "max",
    })
}

/// The number of boxes, and the rows and columns of bins.
fn bins(call: &Call<'_>) -> Result<[Dim; 3]> {
    let ([boxes, corners], [images], size) = (call.dims(1)?, call.dims(2)?, sizes(call, "size", 2, 1, 1)?);
    ensure!(corners.may_equal(4), Shape, "`boxes` must have 4 columns, not {corners}");
    Ok([boxes.unify(images, "the lengths of `boxes` and `images`")?, size[0].into(), size[1].into()])
}

fn channels_last_type(call: &Call<'_>) -> Result<ArrayType> {
    Ok(with_shape(call, bins(call)?.into_iter().chain([call.input(0).shape[3]]).collect()))
}

fn channels_first_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([_, channels, _, _], [boxes, rows, columns]) = (call.dims(0)?, bins(call)?);
    Ok(ArrayType::new(call.input(0).dtype, [boxes, channels, rows, columns]))
}

fn through(kernel: &Arc<Op>, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let x = call.array(0)?.permute(&[0, 2, 3, 1])?;
    let inputs = [Some(&x), call.optional_array(1), call.optional_array(2)];
    Ok([apply_kernel(scope, kernel, &inputs, call.args().given(), None)?.permute(&[0, 3, 1, 2])?])
}

fn sample() -> Sample {
    Sample::new()
        .random(&[2, 5, 6, 7])
        .uniform(&[3, 4], -2.0, 8.0)
        .values(&[3], [1, 0, 1])
        .arg("size", [2, 3])
}

fn pool_job(args: BoundArgs<'_>, x: &[usize], y: &[usize]) -> Result<RoiPool> {
    Ok(RoiPool {
        images: [x[0], x[1], x[2], x[3]],
        bins: [y[1], y[2]],
        scale: args.get::<f64>("scale")? as f32,
    })
}

static POOL_KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    over_boxes("roi_pool_kernel", "")
        .shape(channels_last_type)
        .cpu(|k| {
            let job = pool_job(k.args(), k.input(0).shape(), k.outputs()[0].shape())?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => job.cpu::<T>(k.read(0)?, k.read(1)?, k.integers(2)?, k.write(0)?))
        })
        .cuda(|k| {
            let job = pool_job(k.args(), k.input(0).shape(), k.outputs()[0].shape())?;
            // SAFETY: kernels get dense operands, and the public op's shape rule has checked theirs.
            unsafe { job.cuda(k.launcher(), [k.input(0), k.input(1), k.outputs()[0]], k.integers(2)) }
        })
        .into()
});

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    declare("roi_align_kernel", "")
        .shape(channels_last_type)
        .cpu(|k| {
            let job = job(k.args(), k.input(0).shape(), k.outputs()[0].shape())?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => job.cpu::<T>(k.read(0)?, k.read(1)?, k.integers(2)?, k.write(0)?))
        })
        .cuda(|k| {
            let job = job(k.args(), k.input(0).shape(), k.outputs()[0].shape())?;
            // SAFETY: kernels get dense operands, and the public op's shape rule has checked theirs.
            unsafe { job.cuda(k.launcher(), [k.input(0), k.input(1), k.outputs()[0]], k.integers(2)) }
        })
        .into()
});

declare_ops![
    declare(
        "roi_align",
        "Cuts each box (x1, y1, x2, y2) of the NCHW image that `images` names into bins, and pools linearly \
         interpolated samples over each. The result is [boxes, channels, rows, columns]."
    )
    .shape(|call| {
        let [_, _, height, width] = call.dims(0)?;
        ensure!(
            ![height, width].contains(&Dim::Known(0)),
            Shape,
            "images of {height}×{width} have no pixels to sample"
        );
        let samples = call.arg::<usize>("samples")?;
        ensure!(samples <= MOST_SAMPLES, Value, "`samples` is {samples}, but the limit is {MOST_SAMPLES}");
        channels_first_type(call)
    })
    .composite(|scope, call| through(&KERNEL, scope, call))
    .tolerance(4.0)
    .sample(sample()),
    over_boxes(
        "roi_pool",
        "Cuts each box (x1, y1, x2, y2) of the NCHW image that `images` names into bins of whole pixels, and gives the \
         largest in each, or 0 if it has none. The corners are rounded, and lie inside the box. The result is \
         [boxes, channels, rows, columns]."
    )
    .shape(channels_first_type)
    .composite(|scope, call| through(&POOL_KERNEL, scope, call))
    .sample(sample()),
];
