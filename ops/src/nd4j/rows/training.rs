//! Updaters and losses.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("sgd_updater apply_sgd").t("lr"),
    row("nesterovs_updater").t("lr momentum"),
    row("rms_prop_updater").t("lr decay epsilon"),
    row("ada_grad_updater").t("lr epsilon"),
    row("ada_delta_updater").t("rho epsilon"),
    row("adam_updater adabelief_updater ada_max_updater nadam_updater ams_grad_updater").i("iteration").t("lr beta1 beta2 epsilon"),
    row("absolute_difference_loss mean_sqerr_loss hinge_loss mean_pairwssqerr_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight"),
    row("cosine_distance_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight axis"),
    row("log_poisson_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight full"),
    row("huber_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("delta"),
    row("log_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("epsilon"),
    row("sigm_cross_entropy_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("label_smoothing"),
    row("softmax_cross_entropy_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("label_smoothing").then(softmax_loss),
    row("softmax_cross_entropy_loss_with_logits").i("axis"),
];

/// The losses of a matrix of logits are a column, and their weights a row or a column. A vector of weights, which
/// ND4J refuses for unreduced losses, gives a vector.
fn softmax_loss(mut binding: Binding<'_, '_>) -> Outputs {
    let (logits, weights) = (binding.input(0)?, binding.input(1)?);
    if !matches!(logits.rank(), Some(1 | 2)) || weights.rank() == Some(1) && !weights.has_one_element() {
        return binding.emit();
    }
    if weights.is_row_or_column() {
        binding.reshape_input(1, weights.reshape(&[-1]));
    }
    let is_column = !binding.is_gradient() && binding.translation.i.get(0) == Some(0);
    binding.emit_then(|_, losses| if is_column { losses.reshape(&[-1, 1]) } else { losses })
}
