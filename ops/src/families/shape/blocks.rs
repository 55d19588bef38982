//! Ops that move blocks of an image's positions to its channels or its batch, and back.

use super::padding::pairs;
use crate::{
    families::lists::{
        extents_in, if_determined, inverse_permutation, of_any_dtype, output_extents, with_shape,
    },
    prelude::*,
};

fn divided(dim: Dim, by: usize, what: &str) -> Result<Dim> {
    dim.try_map(|extent| {
        ensure!(extent.is_multiple_of(by), Shape, "{what}, {extent}, is not a multiple of {by}");
        Ok(extent / by)
    })
}

/// `x`, with its axes split to `parts`, put in `order` and merged to `shape`.
fn regroup(
    scope: &mut Scope<'_>,
    x: &NDArray,
    parts: &[usize],
    order: &[usize],
    shape: &[usize],
) -> Result<NDArray> {
    let split = scope.reshape(x, parts)?;
    scope.reshape(&split.permute(order)?, shape)
}

fn depth_moved_type(call: &Call<'_>, to_space: bool) -> Result<ArrayType> {
    let (block, mut dims) = (call.arg::<usize>("block_size")?, call.dims::<4>(0)?);
    ensure!(block > 0, Value, "`block_size` cannot be 0");
    let area = block.saturating_mul(block);
    for (dim, name) in dims.iter_mut().zip(call.arg::<&str>("layout")?.chars()) {
        *dim = match (name, to_space) {
            ('C', true) => divided(*dim, area, "the number of channels")?,
            ('C', false) => *dim * area.into(),
            ('H' | 'W', true) => *dim * block.into(),
            ('H' | 'W', false) => divided(*dim, block, "a side of the image")?,
            _ => *dim,
        };
    }
    Ok(with_shape(call, dims.into()))
}

fn move_depth(scope: &mut Scope<'_>, call: &Call<'_>, to_space: bool) -> Result<[NDArray; 1]> {
    let (x, shape, layout) = (call.array(0)?, output_extents(call)?, call.arg::<&str>("layout")?);
    // The axes by letter, where I and J run down and across a block.
    let deep = layout.replace('C', if call.arg::<&str>("mode")? == "dcr" { "IJC" } else { "CIJ" });
    let wide = layout.replace("HW", "HIWJ");
    let (from, to, deep_shape) = if to_space { (deep, wide, x.shape()) } else { (wide, deep, &shape[..]) };
    let block: usize = call.arg("block_size")?;
    let extent = |name| match layout.find(name) {
        Some(axis) if name == 'C' => deep_shape[axis] / block / block,
        Some(axis) => deep_shape[axis],
        None => block,
    };
    let order: Extents = to.chars().filter_map(|name| from.find(name)).collect();
    Ok([regroup(scope, x, &from.chars().map(extent).collect::<Extents>(), &order, &shape)?])
}

fn moving_depth(name: &str, doc: &str, to_space: bool) -> Op {
    let mode =
        "Whether the place in a block varies slowest among the channels, or fastest as in a pixel shuffle.";
    of_any_dtype(name, doc)
        .arg(Param::count("block_size", "The side of a block.").required())
        .arg(
            Param::choice("layout", &["NCHW", "NHWC"], "The order of the axes of x and of the result.")
                .default("NCHW"),
        )
        .arg(Param::choice("mode", &["dcr", "crd"], mode).default("dcr"))
        .shape(move |call| depth_moved_type(call, to_space))
        .composite(move |scope, call| move_depth(scope, call, to_space))
        .sample(Sample::new().random(&[1, 8, 2, 6]).arg("block_size", 2).arg("mode", "crd"))
        .sample(Sample::new().random(&[3, 2, 6, 4]).arg("block_size", 2).arg("layout", "NHWC"))
}

/// The extents of a block, and what is padded or cropped on each side of its axes.
fn block_and_margins(call: &Call<'_>, margins: &str) -> Result<(Extents, Vec<[i64; 2]>)> {
    let x = &call.input(0).shape;
    let (block, sides) = match call.args().raw("block_size") {
        Some(side) => (Extents::from_elem(side.parse()?, 2), pairs(call, margins, 1)?),
        None => (extents_in(call, "block_shape", 1)?.extents()?, pairs(call, margins, 2)?),
    };
    ensure!(
        block.len() < x.len() && !block.contains(&0),
        Shape,
        "`block_shape` {block:?} must be positive, and shorter than the rank of {x}"
    );
    ensure!(
        sides.len() == block.len() && sides.as_flattened().iter().all(|&count| count >= 0),
        Shape,
        "`{margins}` {sides:?} must have two counts, not negative, for each entry of `block_shape` {block:?}"
    );
    Ok((block, sides))
}

fn batch_moved_type(call: &Call<'_>, margins: &str, to_space: bool) -> Result<ArrayType> {
    let mut shape = call.input(0).shape.clone();
    let Some((block, sides)) = if_determined(block_and_margins(call, margins))? else {
        shape.fill(Dim::Unknown);
        return Ok(with_shape(call, shape));
    };
    let volume = block.iter().fold(1usize, |volume, &extent| volume.saturating_mul(extent));
    shape[0] = if to_space { divided(shape[0], volume, "the batch")? } else { shape[0] * volume.into() };
    for (dim, (&block, sides)) in shape[1..].iter_mut().zip(block.iter().zip(sides)) {
        let margin = sides[0] as usize + sides[1] as usize;
        let crop = |extent: usize| {
            extent
                .checked_sub(margin)
                .ok_or_else(|| error!(Shape, "crops {sides:?} remove more than {extent} elements"))
        };
        *dim = match to_space {
            true => (*dim * block.into()).try_map(crop)?,
            false => divided(*dim + margin.into(), block, "a padded extent")?,
        };
    }
    Ok(with_shape(call, shape))
}

/// For an array whose batch holds the blocks: its shape with the block's axes split off, and the order that puts
/// each of those after the axis that it refines.
fn block_axes(batched: &[usize], block: &[usize]) -> (Extents, Extents) {
    let (count, batch) = (block.len(), block.iter().fold(batched[0], |batch, extent| batch / extent));
    let parts: Extents = [block, &[batch], &batched[1..]].concat().into();
    let refined = (0..count).flat_map(|axis| [count + 1 + axis, axis]);
    let order = std::iter::once(count).chain(refined).chain(2 * count + 1..parts.len()).collect();
    (parts, order)
}

/// Pads the axes after the first by `sign` times `sides`.
fn pad_sides(scope: &mut Scope<'_>, x: &NDArray, sides: &[[i64; 2]], sign: i64) -> Result<NDArray> {
    let mut paddings = vec![0; 2 * x.rank()];
    paddings[2..].iter_mut().zip(sides.as_flattened()).for_each(|(padding, count)| *padding = sign * count);
    if paddings.iter().all(|&count| count == 0) {
        return Ok(x.clone());
    }
    scope.call("pad", &[x], &Args::new().with("paddings", paddings))
}

fn space_to_batch(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ((block, sides), shape) = (block_and_margins(call, "paddings")?, output_extents(call)?);
    let (padded, (parts, order)) = (pad_sides(scope, call.array(0)?, &sides, 1)?, block_axes(&shape, &block));
    let interleaved: Extents = order.iter().map(|&axis| parts[axis]).collect();
    Ok([regroup(scope, &padded, &interleaved, &inverse_permutation(&order), &shape)?])
}

fn batch_to_space(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, (block, sides), mut uncropped) =
        (call.array(0)?, block_and_margins(call, "crops")?, output_extents(call)?);
    (1..).zip(&block).for_each(|(axis, extent)| uncropped[axis] = x.shape()[axis].saturating_mul(*extent));
    let (parts, order) = block_axes(x.shape(), &block);
    let whole = regroup(scope, x, &parts, &order, &uncropped)?;
    Ok([pad_sides(scope, &whole, &sides, -1)?])
}

fn moving_batch(name: &str, doc: &str, margins: &'static str, to_space: bool) -> Op {
    of_any_dtype(name, doc)
        .list("block_shape", "The extent of a block on each of the axes that follow the batch.")
        .list(margins, "The counts before and after each of those axes. As an input, it has a row for each.")
        .shape(move |call| batch_moved_type(call, margins, to_space))
        .composite(if to_space { batch_to_space } else { space_to_batch })
        .sample(Sample::new().random(&[6, 3, 4, 2]).values(&[2], [2, 3]).values(&[2, 2], [1, 0, 0, 2]))
}

/// The same for NHWC images and square blocks.
fn moving_image_batch(name: &str, margins: &'static str, to_space: bool) -> Op {
    of_any_dtype(name, &format!("{name}_nd for NHWC images and square blocks."))
        .list(margins, "The counts before and after the rows, then the columns. As an input, it is 2×2.")
        .arg(Param::count("block_size", "The side of a block.").required())
        .shape(move |call| call.dims::<4>(0).and_then(|_| batch_moved_type(call, margins, to_space)))
        .composite(if to_space { batch_to_space } else { space_to_batch })
        .sample(Sample::new().random(&[4, 3, 6, 2]).values(&[2, 2], [1, 0, 0, 2]).arg("block_size", 2))
}

declare_ops![
    moving_depth("depth_to_space", "Spreads an image's channels over square blocks of positions.", true),
    moving_depth("space_to_depth", "Gathers each square block of an image's positions into channels.", false),
    moving_batch(
        "batch_to_space_nd",
        "Interleaves parts of the batch as blocks of positions, and crops.",
        "crops",
        true
    ),
    moving_batch(
        "space_to_batch_nd",
        "Pads x, and makes each place within a block a part of the batch.",
        "paddings",
        false
    ),
    moving_image_batch("batch_to_space", "crops", true),
    moving_image_batch("space_to_batch", "paddings", false),
];
