//! Reductions, statistics and running totals.

mod clipping;
pub(crate) mod counts;
mod norms;
mod order_statistics;
mod reduction;
mod scans;
mod segments;
mod statistics;
mod sufficient_statistics;
pub(crate) mod totals;
