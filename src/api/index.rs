//! What picks axes, and parts of them.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo};

use crate::{Args, Slice};

/// What [`at`](crate::Math::at) takes from one axis. Integers, ranges and a [`Slice`] convert to it.
///
/// Negative numbers count from the end, and a range is cut to fit the axis, as in NumPy.
#[derive(Clone, Copy, Debug)]
pub enum AxisIndex {
    /// One position, which drops the axis.
    One(i64),
    /// Several, which keep it.
    Part(Slice),
}

impl From<Slice> for AxisIndex {
    fn from(slice: Slice) -> Self {
        Self::Part(slice)
    }
}

impl From<RangeFull> for AxisIndex {
    fn from(_: RangeFull) -> Self {
        Slice::new(None, None, 1).into()
    }
}

/// No axis is longer than `i64::MAX`.
fn position(index: impl TryInto<i64>) -> i64 {
    index.try_into().unwrap_or(i64::MAX)
}

macro_rules! integer_indices {
    ($($integer:ty),+) => {$(
        impl From<$integer> for AxisIndex {
            fn from(index: $integer) -> Self {
                Self::One(position(index))
            }
        }

        impl From<Range<$integer>> for AxisIndex {
            fn from(range: Range<$integer>) -> Self {
                Slice::new(position(range.start), position(range.end), 1).into()
            }
        }

        impl From<RangeInclusive<$integer>> for AxisIndex {
            fn from(range: RangeInclusive<$integer>) -> Self {
                let stop = Some(position(*range.end()).saturating_add(1)).filter(|&stop| stop != 0);
                Slice::new(position(*range.start()), stop, 1).into()
            }
        }

        impl From<RangeFrom<$integer>> for AxisIndex {
            fn from(range: RangeFrom<$integer>) -> Self {
                Slice::new(position(range.start), None, 1).into()
            }
        }

        impl From<RangeTo<$integer>> for AxisIndex {
            fn from(range: RangeTo<$integer>) -> Self {
                Slice::new(None, position(range.end), 1).into()
            }
        }
    )+};
}

integer_indices!(i32, i64, usize);

/// Indices for the first axes: one [`AxisIndex`], a tuple of up to six, or a `Vec`.
pub trait Indices {
    #[doc(hidden)]
    fn into_list(self) -> Vec<AxisIndex>;
}

impl<I: Into<AxisIndex>> Indices for I {
    fn into_list(self) -> Vec<AxisIndex> {
        vec![self.into()]
    }
}

impl Indices for Vec<AxisIndex> {
    fn into_list(self) -> Self {
        self
    }
}

macro_rules! tuples {
    ($(($($index:ident $field:tt),+))+) => {$(
        impl<$($index: Into<AxisIndex>),+> Indices for ($($index,)+) {
            fn into_list(self) -> Vec<AxisIndex> {
                vec![$(self.$field.into()),+]
            }
        }
    )+};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5));

/// The args with which `strided_slice` takes `indices`.
pub(super) fn slice_args(indices: &[AxisIndex]) -> Args {
    let parts = Vec::from_iter(indices.iter().map(|index| match *index {
        AxisIndex::One(position) => (Some(position), Some(position), 1),
        AxisIndex::Part(slice) => slice.parts(),
    }));
    // The op refuses more indices than a mask has bits, since no array has so many axes.
    let mask = |is_set: &dyn Fn(usize) -> bool| {
        (0..indices.len().min(63)).filter(|&axis| is_set(axis)).map(|axis| 1i64 << axis).sum::<i64>()
    };
    Args::new()
        .with("begin", Vec::from_iter(parts.iter().map(|part| part.0.unwrap_or(0))))
        .with("end", Vec::from_iter(parts.iter().map(|part| part.1.unwrap_or(0))))
        .with("strides", Vec::from_iter(parts.iter().map(|part| part.2)))
        .with("begin_mask", mask(&|axis| parts[axis].0.is_none()))
        .with("end_mask", mask(&|axis| parts[axis].1.is_none()))
        .with("shrink_axis_mask", mask(&|axis| matches!(indices[axis], AxisIndex::One(_))))
}

/// The axes of a reduction: one, an array of them, or `..` for all. Negative ones count from the end.
#[derive(Clone, Debug)]
pub struct Axes {
    listed: Option<Vec<i64>>,
    are_kept: bool,
}

impl Axes {
    /// Leaves the reduced axes in the result with extent 1, as NumPy's `keepdims` does.
    pub fn keep(axes: impl Into<Self>) -> Self {
        Self { are_kept: true, ..axes.into() }
    }

    pub(super) fn into_args(self) -> Args {
        let args = Args::new().with("keep_dims", self.are_kept);
        self.listed.into_iter().fold(args, |args, listed| args.with("axes", listed))
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self { listed: None, are_kept: false }
    }
}

impl From<i64> for Axes {
    fn from(axis: i64) -> Self {
        [axis].into()
    }
}

impl From<&[i64]> for Axes {
    fn from(axes: &[i64]) -> Self {
        Self { listed: Some(axes.into()), are_kept: false }
    }
}

impl<const N: usize> From<[i64; N]> for Axes {
    fn from(axes: [i64; N]) -> Self {
        axes.as_slice().into()
    }
}
