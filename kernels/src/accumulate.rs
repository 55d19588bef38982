//! Sums whose error does not grow with the number of their terms.

/// The most terms that a kernel adds one after another in their own precision.
pub const LONGEST_CHAIN: usize = 256;

/// The longest inner axis over which a product keeps the order that is fastest. A longer one is summed in parts.
pub(crate) const LONGEST_WHOLE_PRODUCT: usize = 16 << 10;

/// A float64 sum that also keeps what each addition rounded away.
#[derive(Clone, Copy, Default)]
pub(crate) struct CompensatedSum {
    rounded: f64,
    lost: f64,
}

impl CompensatedSum {
    /// Knuth's two-sum, which has no branch.
    #[inline(always)]
    pub(crate) fn plus(self, term: f64) -> Self {
        let rounded = self.rounded + term;
        let taken = rounded - self.rounded;
        Self { rounded, lost: self.lost + ((self.rounded - (rounded - taken)) + (term - taken)) }
    }

    #[inline(always)]
    pub(crate) fn value(self) -> f64 {
        // Once the sum is infinite, what it lost is NaN.
        if self.lost.is_nan() { self.rounded } else { self.rounded + self.lost }
    }
}

/// A float64 running sum that costs one addition for each term. It must be [regrouped](Self::regrouped) after
/// [`LONGEST_CHAIN`] of them.
#[derive(Clone, Copy, Default)]
pub(crate) struct RunningSum {
    earlier: f64,
    recent: f64,
}

impl RunningSum {
    #[inline(always)]
    pub(crate) fn plus(self, term: f64) -> Self {
        Self { recent: self.recent + term, ..self }
    }

    /// The same sum, in which `recent` is only what `earlier` cannot hold.
    #[inline(always)]
    pub(crate) fn regrouped(self) -> Self {
        let CompensatedSum { rounded, lost } =
            CompensatedSum { rounded: self.earlier, lost: 0.0 }.plus(self.recent);
        Self { earlier: rounded, recent: if lost.is_nan() { 0.0 } else { lost } }
    }

    #[inline(always)]
    pub(crate) fn value(self) -> f64 {
        self.earlier + self.recent
    }
}
