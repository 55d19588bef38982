//! Elementwise ops and clipping.

use ndgraph_shape::DType;

use super::{Binding, OpRow, Outputs, row};
use crate::{
    Args,
    nd4j::translation::{Emitted, IntoEmitted},
};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("Pow_bp").then(pow_gradient),
    row("toggle_bits").then(toggle_bits),
    row("cast bitcast").i("dtype"),
    row("check_numerics").then(check_numerics),
    row("select Where").then(select),
    row("mergemaxindex").i("dtype").then(|binding| binding.or("dtype", DType::Int32).emit()),
    row("clipbyvalue").t("min max"),
    row("clipbynorm clipbyavgnorm").i("axes...").t("max_norm"),
    row("clip_by_global_norm").t("max_norm"),
    row("fake_quant_with_min_max_vars").i("bits").t("min max").b("narrow_range"),
    row("fake_quant_with_min_max_vars_per_channel").i("bits").b("narrow_range"),
];

/// A negative base adds nothing to the gradient of the exponent, where the op's is NaN.
fn pow_gradient(mut binding: Binding<'_, '_>) -> Outputs {
    binding.convert_dtypes()?;
    let (x, y, dz) = (binding.input(0)?, binding.input(1)?, binding.input(2)?);
    let (translation, base) = (binding.translation, x.binary("less", 0.0).select(1.0.beside(x), x));
    let dy = translation.emit("pow_bp", &[base, y, dz].map(Some), Args::new(), Some(2))?[1];
    binding.emit_then(|position, output| if position == 0 { output } else { translation.emitted(Ok(dy)) })
}

/// It has an output for each of any number of inputs.
fn toggle_bits(binding: Binding<'_, '_>) -> Outputs {
    binding.input(0)?;
    Emitted::finish_all(binding.inputs.iter().flatten().map(|x| x.apply("toggle_bits")))
}

/// The second input is a message.
fn check_numerics(mut binding: Binding<'_, '_>) -> Outputs {
    binding.inputs.truncate(1);
    binding.emit()
}

/// Conditions choose whole rows if they are a vector, or are not like x but as many as its rows.
fn select(mut binding: Binding<'_, '_>) -> Outputs {
    let (condition, Ok(x)) = (binding.input(0)?, binding.input(1)) else { return binding.emit() };
    let is_one_for_each_row = condition
        .extents()
        .zip(x.extents())
        .is_some_and(|(condition, x)| condition != x && x.first() == Some(&condition.iter().product()));
    if let Some(rank @ 1..) = x.rank()
        && (condition.rank() == Some(1) && rank > 1 || is_one_for_each_row)
    {
        let column: Vec<i64> = (0..rank).map(|axis| if axis == 0 { -1 } else { 1 }).collect();
        binding.inputs[0] = Some(condition.reshape(&column));
    }
    binding.emit()
}
