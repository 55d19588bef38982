//! `im2col` and `col2im`, each the other's gradient.

use ndgraph_kernels::nn::{fold::Terms, window::Axis};

use super::{
    folding::{fold, fold_axis, patches},
    window::{PADDING_MODES, Sliding, kernel_arg, kernel_extents, place, with_steps},
};
use crate::{
    families::lists::{extents_in, inverse_permutation, output_extents, with_shape},
    prelude::*,
    select::widened,
};

/// Takes `[batch, windows..., taps..., channels]` to `[batch, channels, taps..., windows...]`.
fn column_order(rank: usize) -> Extents {
    [0, 2 * rank + 1].into_iter().chain(rank + 1..=2 * rank).chain(1..=rank).collect()
}

fn to_columns(
    scope: &mut Scope<'_>,
    sliding: &Sliding,
    images: &NDArray,
    fill: f64,
    shape: &[usize],
) -> Result<NDArray> {
    let axes = sliding.axes()?;
    let columns =
        patches(scope, &sliding.channels_last(images)?, &axes, fill)?.permute(&column_order(axes.len()))?;
    // A copy, since the elements of that view overlap.
    let copy = scope.allocate(columns.dtype(), columns.shape())?;
    scope.copy_into(&columns, &copy)?;
    copy.reshape(shape)
}

fn to_images(scope: &mut Scope<'_>, sliding: &Sliding, columns: &NDArray) -> Result<NDArray> {
    let (axes, batch, channels) =
        (sliding.axes()?, columns.shape()[0], Shape::from([sliding.channels]).extents()?[0]);
    let spatial = axes.iter().map(|axis| axis.kernel).chain(axes.iter().map(|axis| axis.output));
    let shape: Extents = [batch, channels].into_iter().chain(spatial).collect();
    let patches = scope.reshape(columns, &shape)?.permute(&inverse_permutation(&column_order(axes.len())))?;
    let fold_planes = |scope: &mut Scope<'_>, [y, x]: [Axis; 2], patches: &NDArray, planes: usize| {
        let columns = scope.reshape(patches, &[planes, y.output, x.output, y.kernel * x.kernel, channels])?;
        fold(scope, [y, x], Terms::Columns(&columns), None)
    };
    let images = if let [depth, y, x] = axes[..] {
        let by_plane = widened(scope, &patches)?.permute(&[0, 1, 4, 2, 3, 5, 6, 7])?;
        let planes = fold_planes(scope, [y, x], &by_plane, batch * depth.output * depth.kernel)?;
        fold_axis(
            scope,
            depth,
            &planes.reshape(&[batch, depth.output, depth.kernel, y.input, x.input, channels])?,
        )?
    } else {
        fold_planes(scope, [axes[0], axes[1]], &patches, batch)?
    };
    sliding.in_layout(&scope.cast(&images, columns.dtype())?)
}

fn im2col_sliding(call: &Call<'_>) -> Result<Sliding> {
    Sliding::new(call, &kernel_extents(call, 2)?, false)
}

fn im2col() -> Op {
    let doc = "The patches of NCHW images, as [batch, channels, kernel height, kernel width, rows, columns].";
    with_steps(Op::new("im2col", doc).input(Input::new("x", DTypeSet::FLOAT)).arg(kernel_arg()))
        .arg(Param::choice("padding_mode", PADDING_MODES, "As in `conv2d`.").default("explicit"))
        .arg(Param::float("pad_value", "What the padding holds.").default(0.0))
        .shape(|call| {
            let sliding = im2col_sliding(call)?;
            let windows = sliding.output_shape(sliding.channels);
            Ok(with_shape(
                call,
                Shape::from(&[&windows[..2], &kernel_extents(call, 2)?[..], &windows[2..]].concat()[..]),
            ))
        })
        .composite(|scope, call| {
            let (sliding, fill) = (im2col_sliding(call)?, call.arg("pad_value")?);
            Ok([to_columns(scope, &sliding, call.array(0)?, fill, &output_extents(call)?)?])
        })
        .gradient(|scope, backward| {
            Ok([to_images(scope, &im2col_sliding(backward)?, &backward.upstream(0)?)?])
        })
        .bp()
        .sample(
            Sample::new()
                .random(&[2, 3, 5, 4])
                .arg("kernel", [3, 2])
                .arg("strides", 2)
                .arg("padding", 1)
                .arg("pad_value", 0.5),
        )
}

/// The images that `col2im` gives, and the window over them.
fn col2im_geometry(call: &Call<'_>) -> Result<(Shape, Sliding)> {
    let (columns, size) = (&call.input(0).shape, extents_in(call, "size", 1)?);
    let rank = size.len();
    ensure!((1..=3).contains(&rank), Value, "`size` must have 1 to 3 extents, not {rank}");
    let is_flat = call.optional(2).is_some() || call.args().given().get("kernel").is_some();
    let wanted = if is_flat { 3 } else { 2 + 2 * rank };
    ensure!(columns.len() == wanted, Shape, "`columns` must have rank {wanted}, but has shape {columns}");
    let kernel = if is_flat { extents_in(call, "kernel", 2)? } else { Shape::from(&columns[2..2 + rank]) };
    ensure!(kernel.len() == rank, Value, "`kernel` is {kernel}, but `size` is {size}");
    let channels = match (columns[1].known(), kernel.element_count().known()) {
        _ if !is_flat => columns[1],
        (Some(rows), Some(taps)) => {
            ensure!(
                taps > 0 && rows.is_multiple_of(taps),
                Shape,
                "{rows} rows are not whole patches of {kernel}"
            );
            (rows / taps).into()
        }
        _ => Dim::Unknown,
    };
    let images: Shape = [columns[0], channels].into_iter().chain(size.iter().copied()).collect();
    let sliding = Sliding::over(call, &images, &kernel, |_, axis, mode| place(axis, mode, false))?;
    let windows = Shape::from(&sliding.output_shape(channels)[2..]);
    let fits = match is_flat {
        true => windows.element_count().may_equal(columns[2]),
        false => windows.agrees_with(&columns[2 + rank..]),
    };
    ensure!(fits, Shape, "images of {size} have {windows} windows, but `columns` has shape {columns}");
    Ok((images, sliding))
}

fn col2im() -> Op {
    let doc = "Sums patches, as `im2col` gives them, into channels-first images of 1 to 3 spatial axes.";
    let op = Op::new("col2im", doc)
        .input(Input::new("columns", DTypeSet::FLOAT))
        .list("size", "The images' spatial extents.")
        .list("kernel", "The patches' extents. With it, `columns` is [batch, channels * taps, windows].");
    with_steps(op)
        .shape(|call| Ok(with_shape(call, col2im_geometry(call)?.0)))
        .composite(|scope, call| Ok([to_images(scope, &col2im_geometry(call)?.1, call.array(0)?)?]))
        .gradient(|scope, backward| {
            let (sliding, dy) = (col2im_geometry(backward)?.1, backward.upstream(0)?);
            Ok([to_columns(scope, &sliding, &dy, 0.0, backward.array(0)?.shape())?])
        })
        .sample(
            Sample::new().random(&[2, 4, 3, 2, 3, 3]).arg("size", [5, 4]).arg("strides", 2).arg("padding", 1),
        )
        .sample(
            Sample::new()
                .random(&[1, 12, 8])
                .arg("size", [4, 2, 3])
                .arg("kernel", [2, 1, 2])
                .arg("dilation", [2, 1, 1]),
        )
}

declare_ops![im2col(), col2im()];
