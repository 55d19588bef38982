//! Gathering, scattering and slicing.

use ndgraph_runtime::NDArray;
use ndgraph_shape::ensure;

use super::{Binding, OpRow, Outputs, row};
use crate::{Arg, Args, nd4j::codes};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("embedding_lookup").i("partition_mode=mod|div").then(embedding_lookup),
    row("choose").t("value").then(choose),
    row("scatter_update").i("operation=add|subtract|multiply|divide|reverse_subtract|reverse_divide|assign axes# indices#"),
    row("scatter_add scatter_sub scatter_mul scatter_div scatter_max scatter_min scatter_upd").b("_ _").then(scatter),
    row("scatter_nd scatter_nd_add scatter_nd_sub scatter_nd_update").b("_ _"),
    row("top_k").i("k").b("sorted"),
    row("reverse_sequence").i("sequence_axis batch_axis"),
    row("gather").i("axis").b("_").then(gather),
    row("gather_nd").b("_"),
    row("reverse").i("axes...").then(|binding| binding.or("axes", Arg::List(Vec::new())).emit()),
    row("slice").i("begin,size..."),
    row("strided_slice").i("begin_mask ellipsis_mask end_mask new_axis_mask shrink_axis_mask begin,end,strides..."),
];

/// Indices in a row or a column count as a vector if the updates have the rank of x.
fn scatter(mut binding: Binding<'_, '_>) -> Outputs {
    let (x, indices, updates) = (binding.input(0)?, binding.input(1)?, binding.input(2)?);
    if indices.is_row_or_column() && x.rank().is_some() && updates.rank() == x.rank() {
        binding.inputs[1] = Some(indices.reshape(&[-1]));
    }
    binding.emit()
}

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

/// Of several tables, each index chooses a whole one.
fn embedding_lookup(binding: Binding<'_, '_>) -> Outputs {
    let [tables @ .., Some(indices)] = &binding.inputs[..] else { return binding.emit() };
    if tables.len() < 2 {
        return binding.emit();
    }
    let indices = indices.integers("indices")?.reshape(&[-1]);
    binding.translation.call("stack", tables, Args::new()).binary("gather", indices).finish()
}

/// A scalar is what the other input is compared with, whichever comes first.
fn choose(mut binding: Binding<'_, '_>) -> Outputs {
    let code = binding.translation.i.required(0, "the condition")?;
    let condition = codes::condition(code)?;
    if let [Some(x), Some(y)] = binding.inputs[..] {
        let [x, y] = if x.has_one_element() { [y, x] } else { [x, y] };
        binding.inputs = vec![Some(x), Some(if y.has_one_element() { y.reshape(&[]) } else { y })];
    }
    binding.or("condition", condition).emit()
}
