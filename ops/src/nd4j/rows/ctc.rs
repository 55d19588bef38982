//! Connectionist temporal classification. ND4J takes log-probabilities, with the batch first.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("ctc_loss").i("blank").then(|binding| loss(binding.or("with_grad", false))),
    row("ctc_loss_grad").i("blank").then(|binding| loss(binding.or("grad_wrt", "logits"))),
    // ND4J has no such op, so it keeps its own order of inputs.
    row("ctc_loss_bp"),
    row("ctc_beam").i("blank beam_width nbest").b("apply_softmax").then(beam),
];

/// The labels come before the scores.
fn loss(mut binding: Binding<'_, '_>) -> Outputs {
    let dtype = binding.input(1)?.dtype();
    binding.inputs.swap(0, 1);
    let binding = binding.or("time_major", false).or("apply_softmax", false);
    binding.emit_then(|_, output| output.cast(dtype))
}

/// Sequences are padded with 0, and the integers have the dtype of the lengths.
fn beam(binding: Binding<'_, '_>) -> Outputs {
    let (float, integer) = (binding.input(0)?.dtype(), binding.input(1)?.dtype());
    let binding = binding.or("blank", -1).or("time_major", false).or("apply_softmax", false);
    binding.emit_then(|position, output| match position {
        0 => output.binary("maximum", 0.0).cast(integer),
        1 => output.cast(float),
        _ => output.cast(integer),
    })
}
