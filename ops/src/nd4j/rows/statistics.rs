//! Segments and statistics.

use super::{OpRow, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("unsorted_segment_sum unsorted_segment_max unsorted_segment_min unsorted_segment_mean").i("count"),
    row("unsorted_segment_prod unsorted_segment_sqrt_n").i("count"),
];
