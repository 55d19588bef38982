//! Ops that rearrange arrays.

use ndgraph_shape::{Dim, bail, normalize_axis};

use super::{Binding, OpRow, Outputs, row};
use crate::{Args, nd4j::translation::Emitted};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("expand_dims").i("axes!"),
    row("flatten_2d size_at stack unstack split_v").i("axis"),
    row("permute transpose").i("permutation..."),
    row("reshape").then(reshape),
    row("shape_of shapes_of").i("dtype"),
    row("squeeze").i("axes!...").then(squeeze),
    row("concat").i("axis").b("_").then(concat),
    row("split").i("count axis!").then(split),
    row("tile").i("repeats..."),
    row("pad").i("mode=constant|reflect|symmetric").t("value"),
    row("mirror_pad").i("mode=reflect|symmetric").then(mirror_pad),
    row("tile_to_shape").i("shape..."),
    row("roll").i("shifts axes..."),
    row("flatten").then(flatten),
    row("batch_to_space space_to_batch").i("block_size"),
    row("evaluate_reduction_shape").b("keep_dims at_least_matrix"),
    row("invert_permutation").then(invert_permutation),
    row("repeat").then(repeat),
    row("depth_to_space space_to_depth").i("block_size layout=NCHW|NHWC"),
];

fn repeat(binding: Binding<'_, '_>) -> Outputs {
    let [repeats @ .., axis] = binding.translation.i.rest(0) else {
        bail!(Value, "the iArgs must end with the axis")
    };
    binding.or("repeats", repeats).or("axis", *axis).emit()
}

fn reshape(mut binding: Binding<'_, '_>) -> Outputs {
    let (order, shape) = match binding.translation.i.rest(0) {
        [-99, shape @ ..] => ("c", shape),
        [-102, shape @ ..] => ("f", shape),
        shape => ("c", shape),
    };
    binding = binding.or("order", order).or("shape", shape);
    // Beside a 0, the -1 is worked out from the extents that are not 0.
    if let Some(x) = binding.input(0)?.extents().filter(|x| x.contains(&0))
        && let Some(mut shape) = binding.input(1).map_or(Some(shape.to_vec()), |shape| shape.known_integers())
        && let Some(open) = shape.iter().position(|&extent| extent == -1).filter(|_| shape.contains(&0))
    {
        let count = |extents: &mut dyn Iterator<Item = i64>| {
            extents.filter(|&extent| extent > 0).fold(1, i64::saturating_mul)
        };
        shape[open] = count(&mut x.iter().map(|&extent| extent as i64)) / count(&mut shape.iter().copied());
        binding.inputs.truncate(1);
        binding.set("shape", shape);
    }
    binding.emit()
}

/// An axis whose extent is not 1 stays.
fn squeeze(mut binding: Binding<'_, '_>) -> Outputs {
    let (x, i_args) = (binding.input(0)?, binding.translation.i.rest(0));
    let axes = if i_args.is_empty() {
        binding.input(1).ok().and_then(|axes| axes.known_integers())
    } else {
        Some(i_args.to_vec())
    };
    let Some((mut axes, shape)) = axes.filter(|axes| !axes.is_empty()).zip(x.shape()) else {
        return binding.emit();
    };
    axes.retain(|&axis| {
        normalize_axis(axis, shape.len()).map_or(!shape.is_empty(), |axis| shape[axis].may_equal(1))
    });
    if axes.is_empty() {
        return x.apply("identity").finish();
    }
    binding.inputs.truncate(1);
    binding.set("axes", axes);
    binding.emit()
}

fn flatten(binding: Binding<'_, '_>) -> Outputs {
    let order = match binding.translation.i.get(0) {
        None | Some(99) => "c",
        Some(102) => "f",
        Some(code) => bail!(Value, "iArgs[0], the order, must be 99 or 102, not {code}"),
    };
    binding.or("order", order).emit()
}

/// The permutation may have any dtype and shape, which its inverse keeps.
fn invert_permutation(mut binding: Binding<'_, '_>) -> Outputs {
    let x = binding.input(0)?;
    binding.inputs[0] = Some(x.reshape(&[-1]));
    binding.emit_then(|_, inverse| inverse.cast(x.dtype()).binary("reshapeas", x))
}

/// Makes vectors of the scalars among the first `count` inputs.
fn scalars_as_vectors(binding: &mut Binding<'_, '_>, count: usize) {
    for input in binding.inputs.iter_mut().take(count).flatten().filter(|input| input.rank() == Some(0)) {
        *input = input.reshape(&[1]);
    }
}

fn mirror_pad(mut binding: Binding<'_, '_>) -> Outputs {
    scalars_as_vectors(&mut binding, 1);
    binding.emit()
}

/// Beside parts that have elements, an empty one may have any shape and dtype.
fn concat(mut binding: Binding<'_, '_>) -> Outputs {
    let has_axis = binding.translation.b.get(0) == Some(true);
    let parts = binding.inputs.len().saturating_sub(has_axis.into());
    scalars_as_vectors(&mut binding, parts);
    let is_empty = |part: &Option<Emitted<'_, '_>>| {
        part.and_then(Emitted::shape).is_some_and(|shape| shape.contains(&Dim::Known(0)))
    };
    if binding.op.name() == "concat" && !binding.inputs[..parts].iter().all(is_empty) {
        binding.inputs.extract_if(..parts, |part| is_empty(part)).for_each(drop);
    }
    if has_axis {
        // With the axis as an arg, the node can be planned.
        match binding.inputs.last().and_then(|&axis| axis?.as_arg("axis").ok()) {
            Some(axis) => {
                binding.inputs.pop();
                binding.set("axis", axis);
            }
            None => binding.args = Args::new().with("axis_is_last_input", true),
        }
    }
    binding.emit()
}

/// The axis may come before the array, as in TensorFlow.
fn split(mut binding: Binding<'_, '_>) -> Outputs {
    if let [Some(first), Some(second)] = binding.inputs[..]
        && (first.rank() == Some(0)
            || !second.has_one_element() && (first.has_one_element() || !second.dtype().is_integer()))
    {
        binding.inputs.swap(0, 1);
    }
    binding.emit()
}
