//! `ShapeInfo`: where each element of an array lies.

use std::{fmt, ops::Range};

use smallvec::{SmallVec, smallvec};

use crate::{DType, Result, ensure};

/// The highest rank an array may have.
pub const MAX_RANK: usize = 32;

/// One extent for each axis.
pub type Extents = SmallVec<[usize; 5]>;

/// One stride for each axis, in elements.
pub type Strides = SmallVec<[isize; 5]>;

/// The two standard ways to lay elements out densely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Order {
    /// Row-major: the last axis varies fastest.
    C,
    /// Column-major: the first axis varies fastest.
    F,
}

/// An array's dtype, extents and strides. Strides alone decide where an element is.
///
/// Every constructor checks that the array's size and reach in bytes fit in an `isize`, so
/// arithmetic on extents and strides cannot overflow elsewhere.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ShapeInfo {
    dtype: DType,
    shape: Extents,
    strides: Strides,
    /// These two follow from the rest. Every call asks for them several times.
    len: usize,
    is_dense_in_c_order: bool,
}

impl ShapeInfo {
    /// A dense layout in `order`.
    pub fn dense(dtype: DType, shape: &[usize], order: Order) -> Result<Self> {
        match order {
            Order::C => Self::dense_along(dtype, shape, 0..shape.len()),
            Order::F => Self::dense_along(dtype, shape, (0..shape.len()).rev()),
        }
    }

    /// A dense layout whose axes nest as `slowest_first`, a permutation, lists them.
    #[doc(hidden)]
    pub fn dense_along(
        dtype: DType,
        shape: &[usize],
        slowest_first: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<Self> {
        check_size(dtype, shape)?;
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut step = 1;
        for axis in slowest_first.rev() {
            strides[axis] = step;
            step *= shape[axis].max(1) as isize;
        }
        Ok(Self::from_checked(dtype, shape, strides))
    }

    /// A layout with any strides, counted in elements.
    pub fn strided(dtype: DType, shape: &[usize], strides: &[isize]) -> Result<Self> {
        check_size(dtype, shape)?;
        ensure!(
            shape.len() == strides.len(),
            Shape,
            "shape {shape:?} and strides {strides:?} differ in rank"
        );
        // The stride of an axis with one element is never used, and may be anything in a file.
        let reach = |(&extent, &stride): (&usize, &isize)| {
            (extent.max(1) as u128 - 1) * stride.unsigned_abs() as u128
        };
        let span: u128 = shape.iter().zip(strides).map(reach).sum();
        ensure!(span < (isize::MAX as usize / 16) as u128, Shape, "strides {strides:?} reach too far");
        Ok(Self::from_checked(dtype, shape, Strides::from_slice(strides)))
    }

    fn from_checked(dtype: DType, shape: &[usize], strides: Strides) -> Self {
        let len = shape.iter().product();
        let mut info =
            Self { dtype, shape: Extents::from_slice(shape), strides, len, is_dense_in_c_order: false };
        info.is_dense_in_c_order = len == 0 || info.uniform_step(Order::C) == Some(1);
        info
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether an axis has extent 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the elements follow one another in `order` with no gaps.
    pub fn is_dense(&self, order: Order) -> bool {
        match order {
            Order::C => self.is_dense_in_c_order,
            Order::F => self.is_empty() || self.uniform_step(order) == Some(1),
        }
    }

    /// The fixed step that visits every element in `order`, if there is one.
    pub(crate) fn uniform_step(&self, order: Order) -> Option<isize> {
        fn nested(mut fastest_first: impl Iterator<Item = (usize, isize)>) -> Option<isize> {
            let Some((extent, step)) = fastest_first.next() else { return Some(1) };
            let mut expected = step * extent as isize;
            for (extent, stride) in fastest_first {
                if stride != expected {
                    return None;
                }
                expected = stride * extent as isize;
            }
            Some(step)
        }
        match order {
            Order::C => nested(self.moving_axes().rev()),
            Order::F => nested(self.moving_axes()),
        }
    }

    /// The extent and stride of each axis that has more than one element.
    pub(crate) fn moving_axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied()).filter(|&(extent, _)| extent > 1)
    }

    /// The smallest range of offsets from the first element that holds every element.
    #[doc(hidden)]
    pub fn reach(&self) -> Range<isize> {
        if self.is_dense_in_c_order {
            return 0..self.len as isize;
        }
        self.moving_axes().fold(0..1, |range, (extent, stride)| {
            let last = (extent as isize - 1) * stride;
            range.start + last.min(0)..range.end + last.max(0)
        })
    }

    /// Whether two indices may name one element, as in a broadcast view. Such a view cannot be written.
    #[inline]
    #[doc(hidden)]
    pub fn may_overlap_itself(&self) -> bool {
        !self.is_dense_in_c_order && self.has_interleaved_axes()
    }

    fn has_interleaved_axes(&self) -> bool {
        let mut axes: SmallVec<[(usize, usize); 5]> =
            self.moving_axes().map(|(extent, stride)| (stride.unsigned_abs(), extent)).collect();
        axes.sort_unstable();
        let mut covered = 1;
        axes.iter().any(|&(stride, extent)| {
            let overlaps = stride < covered;
            covered += stride * (extent - 1);
            overlaps
        })
    }

    /// The axes from the largest stride to the smallest; ties keep c order.
    #[doc(hidden)]
    pub fn axes_by_stride(&self) -> Extents {
        let mut axes: Extents = (0..self.rank()).collect();
        axes.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        axes
    }
}

// The derived impl would clone the vectors element by element, on the path of every call.
impl Clone for ShapeInfo {
    fn clone(&self) -> Self {
        Self { shape: Extents::from_slice(&self.shape), strides: Strides::from_slice(&self.strides), ..*self }
    }
}

impl fmt::Display for ShapeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape())
    }
}

fn check_size(dtype: DType, shape: &[usize]) -> Result<()> {
    ensure!(shape.len() <= MAX_RANK, Shape, "rank {} is above the limit of {MAX_RANK}", shape.len());
    // Zero extents count as one, so that strides fit too. 16 leaves room for any dtype and a sign.
    let padded = shape.iter().try_fold(16usize, |bytes, &extent| bytes.checked_mul(extent.max(1)));
    let fits = padded.is_some_and(|bytes| isize::try_from(bytes).is_ok());
    ensure!(fits, Memory, "an array of {dtype}{shape:?} is too large to allocate");
    Ok(())
}
