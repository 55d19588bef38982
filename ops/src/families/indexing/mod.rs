//! Gathers, scatters, masks and sorting.

pub(crate) mod bounds;
pub(crate) mod choosing;
mod gathering;
mod lookup;
mod masking;
mod partitioning;
pub(crate) mod positions;
pub(crate) mod scatter_rows;
mod scattering;
pub(crate) mod search;
pub(crate) mod sorting;
mod subarrays;
mod unique;
