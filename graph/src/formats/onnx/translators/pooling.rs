//! Pooling.

use super::{
    prelude::*,
    window::{auto_pad, sliding},
};

pub(super) const TABLE: Table = &[
    ("AveragePool", |node| average_pool(node, node.input(0)?)),
    ("GlobalAveragePool", |node| global_pool(node, "reduce_mean", node.input(0)?)),
    ("GlobalLpPool", global_lp_pool),
    ("GlobalMaxPool", |node| global_pool(node, "reduce_max", node.input(0)?)),
    ("LpPool", |node| {
        pool(node, ["pnormpool1d", "pnormpool2d", "pnormpool3d"], node.input(0)?)?
            .arg("p", node.attribute_or("p", 2i64)?)
            .add()
    }),
    ("MaxPool", |node| max_pool(node, node.input(0)?)),
    ("MaxUnpool", max_unpool),
];

fn pool<'a>(node: &Site<'a>, ops: [&'static str; 3], x: Value) -> Result<PendingCall<'a>> {
    let kernel: &[i64] = node.attribute("kernel_shape")?;
    let ceil_mode = node.attribute_or("ceil_mode", false)?;
    ensure!(
        !ceil_mode || auto_pad(node)? != "VALID",
        Unsupported,
        "ONNX's specification and ONNX Runtime disagree on `ceil_mode` with an `auto_pad` of VALID; use `pads`"
    );
    Ok(sliding(node, ops, kernel.len(), &[x])?.arg("kernel", kernel).arg("ceil_mode", ceil_mode))
}

pub(super) fn average_pool(node: &Site<'_>, x: Value) -> Result<Value> {
    let count_padding = node.attribute_or("count_include_pad", false)?;
    pool(node, ["avgpool1d", "avgpool2d", "avgpool3d"], x)?.arg("count_padding", count_padding).add()
}

pub(super) fn max_pool(node: &Site<'_>, x: Value) -> Result<Value> {
    let is_column_major = node.attribute_or("storage_order", false)?;
    // The integers that ONNX allows here have 8 bits, so float32 holds them exactly.
    let floats = if node.dtype(x).size() == 1 { node.cast(x, DType::Float32)? } else { x };
    if node.wants_output(1) {
        let positions = pool(node, ["argmaxpool1d", "argmaxpool2d", "argmaxpool3d"], floats)?.add()?;
        node.set_output(1, flat_indices(node, x, positions, is_column_major)?);
    }
    node.cast(pool(node, ["maxpool1d", "maxpool2d", "maxpool3d"], floats)?.add()?, node.dtype(x))
}

/// Turns positions within images into indices among all the elements of `x`.
fn flat_indices(node: &Site<'_>, x: Value, positions: Value, is_column_major: bool) -> Result<Value> {
    let rank = node.attribute::<&[i64]>("kernel_shape")?.len();
    let extents =
        |start: usize, end: usize| node.op("shape_of", &[x]).arg("start", start).arg("end", end).add();
    let images = node.call("range", &[node.call("reduce_prod", &[extents(0, 2)?])?])?;
    let by_image = node.call("concat", &[extents(0, 2)?, node.vector(&vec![1; rank])?])?;
    let mut index = node.call("reshape", &[images, by_image])?;
    let append = |outer, extent, inner| node.call("add", &[node.call("multiply", &[outer, extent])?, inner]);
    if !is_column_major {
        return append(index, node.call("reduce_prod", &[extents(2, rank + 2)?])?, positions);
    }
    let mut rest = positions;
    for axis in (2..rank + 2).rev() {
        let extent = extents(axis, axis + 1)?;
        let outer = node.call("divide", &[rest, extent])?;
        index =
            append(index, extent, node.call("subtract", &[rest, node.call("multiply", &[outer, extent])?])?)?;
        rest = outer;
    }
    Ok(index)
}

fn max_unpool(node: &Site<'_>) -> Result<Value> {
    let (x, indices, kernel) = (node.input(0)?, node.input(1)?, node.attribute::<&[i64]>("kernel_shape")?);
    let (rank, ones, zeros) = (kernel.len(), vec![1; kernel.len()], vec![0; 2 * kernel.len()]);
    let strides = node.optional_attribute::<&[i64]>("strides")?.unwrap_or(&ones);
    let pads = node.optional_attribute::<&[i64]>("pads")?.unwrap_or(&zeros);
    let is_in_range = [kernel, strides, pads].concat().iter().all(|&size| u32::try_from(size).is_ok());
    let fits = strides.len() == rank && pads.len() == 2 * rank && is_in_range;
    ensure!(
        fits,
        Format,
        "`strides` {strides:?} and `pads` {pads:?} do not suit a `kernel_shape` of {kernel:?}"
    );
    let shape = match node.optional_input(2) {
        Some(shape) => shape,
        None => {
            let margins = (0..rank).map(|i| kernel[i] - strides[i] - pads[i] - pads[rank + i]);
            let steps = node.call(
                "multiply",
                &[node.call("shape_of", &[x])?, node.vector(&[&[1, 1], strides].concat())?],
            )?;
            node.call("add", &[steps, node.vector(&Vec::from_iter([0, 0].into_iter().chain(margins)))?])?
        }
    };
    let flat = |value| node.op("reshape", &[value]).arg("shape", [-1]).add();
    let blank = flat(node.call("expand", &[node.scalar_like(x, 0)?, shape])?)?;
    node.call("reshape", &[node.call("scatter_elements", &[blank, flat(indices)?, flat(x)?])?, shape])
}

pub(super) fn global_pool(node: &Site<'_>, op: &'static str, x: Value) -> Result<Value> {
    let Some(rank) = node.shape(x).map(|shape| shape.len()) else {
        let axes = node.call("range", &[node.constant(NDArray::scalar(2i64)?), node.call("rank", &[x])?])?;
        return node.op(op, &[x, axes]).arg("keep_dims", true).add();
    };
    ensure!(rank > 2, Shape, "the input has rank {rank}, which leaves no spatial axis");
    node.op(op, &[x]).arg("axes", Vec::from_iter(2..rank)).arg("keep_dims", true).add()
}

fn global_lp_pool(node: &Site<'_>) -> Result<Value> {
    let (x, p) = (node.input(0)?, node.attribute_or("p", 2i64)?);
    ensure!(p > 0, Value, "`p` must be positive, not {p}");
    // The powers of halves soon overflow.
    let wide = node.cast(x, node.dtype(x).accumulator())?;
    let power = |base, exponent: f64| node.call("pow", &[base, node.scalar_like(wide, exponent)?]);
    let sums = global_pool(node, "reduce_sum", power(node.call("abs", &[wide])?, p as f64)?)?;
    node.cast(power(sums, 1.0 / p as f64)?, node.dtype(x))
}
