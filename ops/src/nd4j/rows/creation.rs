//! Ops that make arrays.

use ndgraph_shape::DType;

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("fill").i("value").t("value").then(fill),
    row("fill_as").i("value").t("value"),
    row("create").i("_ dtype").b("_"),
    row("lin_space").i("count").t("start stop"),
    row("eye").t("dtype").then(eye),
    row("onehot").i("axis depth!").t("on off"),
    row("ones_as zeros_as size"),
    row("rank").then(|binding| binding.or("dtype", DType::Int32).emit()),
    row("meshgrid").i("indexing=ij|xy"),
    row("range").then(range),
    row("sequence_mask").then(sequence_mask),
];

fn fill(binding: Binding<'_, '_>) -> Outputs {
    let fits = |value: i64| i32::try_from(value).is_ok();
    let is_int32 = binding.inputs.len() == 1
        && binding.translation.t.len() == 0
        && binding.translation.i.get(0).is_some_and(fits);
    if is_int32 { binding.or("dtype", DType::Int32) } else { binding }.emit()
}

fn range(mut binding: Binding<'_, '_>) -> Outputs {
    let (translation, pattern) =
        (binding.translation, |count| if count == 1 { "limit" } else { "start limit step" });
    if binding.inputs.is_empty() {
        binding.read(&translation.i, pattern(translation.i.len()))?;
        binding.read(&translation.t, pattern(translation.t.len()))?;
        if translation.t.len() == 0
            && (0..3).filter_map(|at| translation.i.get(at)).all(|bound| i32::try_from(bound).is_ok())
        {
            binding = binding.or("dtype", DType::Int32);
        }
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

fn sequence_mask(mut binding: Binding<'_, '_>) -> Outputs {
    binding.read(&binding.translation.i, if binding.inputs.len() > 1 { "dtype" } else { "maxlen dtype" })?;
    binding.emit()
}
