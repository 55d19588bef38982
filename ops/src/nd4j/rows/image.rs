//! Image ops.

use super::{OpRow, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("resize_bilinear resize_nearest_neighbor").i("size*2").b("align_corners half_pixel_centers"),
    row("non_max_suppression non_max_suppression_v3").i("max_count").t("overlap_threshold score_threshold"),
];
