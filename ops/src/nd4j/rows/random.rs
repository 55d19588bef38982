//! Random ops.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("dropout").i("_").t("keep_probability").then(dropout),
    row("random_bernoulli").t("probability"),
    row("random_normal").t("mean stddev"),
    row("randomuniform").i("dtype").t("min max"),
];

fn dropout(mut binding: Binding<'_, '_>) -> Outputs {
    if let Some(seed) = binding.translation.i.get(0) {
        binding.set("seed", seed as u64);
    }
    binding.emit()
}
