//! Random ops.

use super::{OpRow, distributions::with_seed, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("dropout").i("_").t("keep_probability").then(with_seed),
    row("random_bernoulli").t("probability"),
    row("random_normal").t("mean stddev"),
    row("randomuniform").i("dtype").t("min max"),
    row("set_seed").i("seed"),
];
