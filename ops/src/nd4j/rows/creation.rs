//! Ops that make arrays.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("fill").i("value").t("value"),
    row("create").i("_ dtype").b("_"),
    row("lin_space").i("count").t("start stop"),
    row("eye").t("dtype").then(eye),
    row("onehot").i("axis depth").t("on off"),
    row("ones_as zeros_as size rank"),
    row("range").then(range),
    row("sequence_mask").i("maxlen"),
];

fn range(mut binding: Binding<'_, '_>) -> Outputs {
    let (translation, pattern) =
        (binding.translation, |count| if count == 1 { "limit" } else { "start limit step" });
    if binding.inputs.is_empty() {
        binding.read(&translation.i, pattern(translation.i.len()))?;
        binding.read(&translation.t, pattern(translation.t.len()))?;
    }
    binding.emit()
}

fn eye(mut binding: Binding<'_, '_>) -> Outputs {
    let has_order = matches!(binding.translation.i.get(0), Some(-99 | -102));
    binding.read(
        &binding.translation.i,
        if has_order { "_ rows columns batch_shape..." } else { "rows columns batch_shape..." },
    )?;
    binding.emit()
}
