//! Reductions and scans.

use super::{OpRow, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("reduce_max reduce_mean reduce_min reduce_norm1 reduce_norm2 reduce_prod reduce_sum").i("axes...").t("keep_dims").b("keep_dims"),
    row("reduce_logsumexp reduce_norm_max reduce_sqnorm moments").i("axes...").t("keep_dims").b("keep_dims"),
    row("reduce_stdev reduce_variance").i("axes...").t("keep_dims bias_corrected").b("keep_dims bias_corrected"),
    row("argmax argmin").i("axes...").b("keep_dims"),
    row("cumsum cumprod").i("exclusive reverse axes..."),
];
