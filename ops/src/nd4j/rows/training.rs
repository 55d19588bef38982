//! Updaters and losses.

use super::{OpRow, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("sgd_updater").t("lr"),
    row("nesterovs_updater").t("lr momentum"),
    row("rms_prop_updater").t("lr decay epsilon"),
    row("adam_updater").i("iteration").t("lr beta1 beta2 epsilon"),
    row("absolute_difference_loss mean_sqerr_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight"),
    row("huber_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("delta"),
    row("log_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("epsilon"),
    row("sigm_cross_entropy_loss softmax_cross_entropy_loss").i("reduction=none|sum|mean_by_weight|mean_by_nonzero_weight").t("label_smoothing"),
    row("softmax_cross_entropy_loss_with_logits").i("axis"),
];
