//! Elementwise ops and clipping.

use ndgraph_shape::DType;

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("clipbyvalue").t("min max"),
    row("cast").i("dtype"),
    row("boolean_and boolean_or boolean_xor boolean_not").then(on_bools),
    row("select").then(select),
    row("clipbynorm").i("axes...").t("max_norm"),
];

fn on_bools(mut binding: Binding<'_, '_>) -> Outputs {
    binding.inputs.iter_mut().flatten().for_each(|input| *input = input.cast(DType::Bool));
    binding.emit()
}

/// A vector of conditions chooses whole rows.
fn select(mut binding: Binding<'_, '_>) -> Outputs {
    let mut condition = binding.input(0)?.cast(DType::Bool);
    if let (Some(1), Some(rank @ 2..)) = (condition.rank(), binding.input(1)?.rank()) {
        condition = condition.apply_with("expand_dims", "axes", (1..rank).collect::<Vec<_>>());
    }
    binding.inputs[0] = Some(condition);
    binding.emit()
}
