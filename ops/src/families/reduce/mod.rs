//! Reductions, statistics and running totals.

mod clipping;
mod reduction;
mod scans;
mod segments;
mod statistics;
pub(crate) mod totals;
