//! Ops that rearrange arrays.

use ndgraph_shape::bail;

use super::{Binding, OpRow, Outputs, row};
use crate::Args;

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("expand_dims").i("axes!"),
    row("flatten_2d size_at stack unstack split_v").i("axis"),
    row("permute transpose").i("permutation..."),
    row("reshape").then(reshape),
    row("shape_of shapes_of").i("dtype"),
    row("squeeze").i("axes..."),
    row("concat").i("axis").b("_").then(concat),
    row("split").i("count axis!").then(split),
    row("tile").i("repeats..."),
    row("pad").i("mode=constant|reflect|symmetric").t("value"),
    row("mirror_pad").i("mode=reflect|symmetric"),
    row("repeat").then(repeat),
    row("depth_to_space space_to_depth").i("block_size layout=NCHW|NHWC"),
];

fn repeat(binding: Binding<'_, '_>) -> Outputs {
    let [repeats @ .., axis] = binding.translation.i.rest(0) else {
        bail!(Value, "the iArgs must end with the axis")
    };
    binding.or("repeats", repeats).or("axis", *axis).emit()
}

fn reshape(binding: Binding<'_, '_>) -> Outputs {
    let (order, shape) = match binding.translation.i.rest(0) {
        [-99, shape @ ..] => ("c", shape),
        [-102, shape @ ..] => ("f", shape),
        shape => ("c", shape),
    };
    binding.or("order", order).or("shape", shape).emit()
}

fn concat(mut binding: Binding<'_, '_>) -> Outputs {
    if binding.translation.b.get(0) == Some(true) {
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
        && (first.rank() == Some(0) || !second.dtype().is_integer())
    {
        binding.inputs.swap(0, 1);
    }
    binding.emit()
}
