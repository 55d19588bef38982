//! The ways in which a reduction, or a total in a formula, combines its terms.

/// How two values become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combiner {
    /// The sum; 0 for no values.
    Sum,
    /// The product; 1 for no values.
    Product,
    /// The largest, or NaN if there is one.
    Max,
    /// The smallest, or NaN if there is one.
    Min,
    /// The position, in c order over the reduced axes, of the first largest value or of the first NaN.
    ArgMax,
    /// Like `ArgMax`, for the smallest value.
    ArgMin,
}

impl Combiner {
    #[doc(hidden)]
    pub fn finds_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }
}
