//! Distributions other than the uniform and the normal, and random choices of elements.

use ndgraph_shape::ensure;

use super::{Binding, OpRow, Outputs, row};
use crate::nd4j::codes;

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("alpha_dropout").t("keep_probability scale shift dropped_value").then(with_seed),
    row("random_crop").then(with_seed),
    row("random_exponential").t("rate"),
    row("random_gamma random_poisson").then(of_parameters),
    row("random_multinomial").then(multinomial),
    row("random_shuffle").then(shuffle),
];

/// The first iArg is the seed.
pub(super) fn with_seed(mut binding: Binding<'_, '_>) -> Outputs {
    if let Some(seed) = binding.translation.i.get(0) {
        binding.set("seed", seed as u64);
    }
    binding.emit()
}

/// The result has the dtype of the parameters, unless a dArg gives another.
fn of_parameters(mut binding: Binding<'_, '_>) -> Outputs {
    let translation = binding.translation;
    binding.inputs[..].iter_mut().skip(1).flatten().for_each(|parameter| *parameter = parameter.float());
    let drawn = with_seed(binding)?;
    let Some(dtype) = translation.d.get(0) else { return Ok(drawn) };
    translation.emitted(Ok(drawn[0])).cast(dtype).finish()
}

/// The first iArg is the axis of the batch, and the second the dtype.
fn multinomial(mut binding: Binding<'_, '_>) -> Outputs {
    let (logits, batch_axis) = (binding.input(0)?, binding.translation.i.get(0).unwrap_or(1));
    ensure!(logits.rank().is_none_or(|rank| rank == 2), Shape, "the logits must be a matrix");
    ensure!((-2..2).contains(&batch_axis), Value, "axis {batch_axis} is out of range for a matrix");
    binding.inputs[0] = Some(logits.float());
    binding.set("axis", 1 - batch_axis.rem_euclid(2));
    if let Some(code @ 0..) = binding.translation.i.get(1) {
        binding.set("dtype", codes::dtype(code)?);
    }
    binding.emit()
}

/// ND4J shuffles the elements of a row vector.
fn shuffle(binding: Binding<'_, '_>) -> Outputs {
    let x = binding.input(0)?;
    let shape = x.shape().unwrap_or_default();
    if x.rank() == Some(0) {
        return x.apply("identity").finish();
    }
    let long_axes = Vec::from_iter((0..shape.len()).filter(|&axis| shape[axis].known() != Some(1)));
    binding.or("axis", if let [only] = long_axes[..] { only } else { 0 }).emit()
}
