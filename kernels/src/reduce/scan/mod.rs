//! Running totals along the middle axis of dense `[outer, len, inner]` arrays.
//!
//! Totals are 64 bits wide, and are rounded or wrapped once. Wrapping ignores signs, so integers go by their width.

pub mod cpu;
pub mod cuda;

/// How terms are totalled. `scan.cu` numbers them in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Total {
    Sum,
    Product,
    /// For floats only.
    LogSumExp,
}

#[derive(Clone, Copy)]
pub struct Scan {
    pub total: Total,
    /// Whether an element is left out of its own total.
    pub exclusive: bool,
    /// Whether totals run from the end of the axis.
    pub reverse: bool,
}
