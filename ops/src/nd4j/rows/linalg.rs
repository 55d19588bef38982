//! Matrix products and linear algebra.

use super::{OpRow, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("matmul").i("transpose_x transpose_y transpose_result").t("alpha _"),
    row("tensormmul").i("axes_a# axes_b#"),
    row("xw_plus_b").i("transpose_w"),
    row("matrix_band_part").i("lower upper"),
    row("triu").i("diagonal"),
];
