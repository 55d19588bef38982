//! The positions of the first elements of each row in sorted order.
//!
//! Each element becomes an entry: an unsigned key that orders as its value does, followed by its position. No two
//! entries are equal, so any way of sorting them is stable. NaN is above every number, and -0 equals 0.

pub mod cpu;
pub mod cuda;

use ndgraph_shape::DType;

#[derive(Clone, Copy)]
pub struct Sort {
    pub row_len: usize,
    /// How many positions each row gives, from 1 to `row_len`.
    pub count: usize,
    pub descending: bool,
    /// Whether only the last of the positions needs to be in its place.
    pub selects_last: bool,
}

impl Sort {
    /// Whether an entry needs 128 bits, and not 64.
    fn has_wide_entries(self, dtype: DType) -> bool {
        dtype.size() > 4 || u32::try_from(self.row_len).is_err()
    }
}
