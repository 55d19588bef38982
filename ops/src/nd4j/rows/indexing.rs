//! Gathering, scattering and slicing.

use ndgraph_runtime::NDArray;
use ndgraph_shape::ensure;

use super::{Binding, OpRow, Outputs, row};
use crate::Arg;

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("embedding_lookup").i("partition_mode=mod|div"),
    row("scatter_add scatter_sub scatter_mul scatter_div scatter_max scatter_min scatter_upd").b("_ _"),
    row("scatter_nd scatter_nd_add scatter_nd_sub scatter_nd_update").b("_ _"),
    row("top_k").i("k").b("sorted"),
    row("reverse_sequence").i("sequence_axis batch_axis"),
    row("gather").i("axis").b("_").then(gather),
    row("gather_nd").b("_"),
    row("reverse").i("axes...").then(|binding| binding.or("axes", Arg::List(Vec::new())).emit()),
    row("slice").i("begin,size..."),
    row("strided_slice").i("begin_mask ellipsis_mask end_mask new_axis_mask shrink_axis_mask begin,end,strides..."),
];

fn gather(mut binding: Binding<'_, '_>) -> Outputs {
    if binding.inputs.len() == 1 {
        let indices = binding.translation.i.rest(1);
        ensure!(
            !indices.is_empty(),
            Value,
            "the indices are required, as an input or as iArgs after the axis"
        );
        let shape = if indices.len() == 1 { vec![] } else { vec![indices.len()] };
        binding.inputs.push(Some(binding.translation.constant(NDArray::from_slice(indices, &shape))));
    }
    binding.emit()
}
