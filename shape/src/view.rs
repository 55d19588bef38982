//! Layouts of views: the same elements under other extents and strides.

use smallvec::smallvec;

use crate::{Extents, Order, Result, ShapeInfo, Strides, ensure};

/// Part of one axis, with the meaning of Python's `start:stop:step`: negative bounds count from the
/// end, and bounds past either end are clamped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    start: Option<i64>,
    stop: Option<i64>,
    step: i64,
}

impl Slice {
    /// `start:stop:step`, where `None` means as far as the axis goes.
    pub fn new(start: impl Into<Option<i64>>, stop: impl Into<Option<i64>>, step: i64) -> Self {
        Self { start: start.into(), stop: stop.into(), step }
    }

    /// What [`new`](Self::new) was given.
    #[doc(hidden)]
    pub fn parts(self) -> (Option<i64>, Option<i64>, i64) {
        (self.start, self.stop, self.step)
    }

    /// The first index and the number of indices on an axis of `extent`.
    #[doc(hidden)]
    pub fn resolve(self, extent: usize) -> Result<(usize, usize)> {
        ensure!(self.step != 0, Value, "a slice's step cannot be 0");
        let (extent, step) = (extent as i128, i128::from(self.step));
        let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
        let bound = |given: Option<i64>, default| {
            given
                .map(i128::from)
                .map_or(default, |at| (if at < 0 { at + extent } else { at }).clamp(low, high))
        };
        let (near, far) = if step > 0 { (low, high) } else { (high, low) };
        let (start, stop) = (bound(self.start, near), bound(self.stop, far));
        let count = (stop - start + step - step.signum()) / step;
        Ok(if count > 0 { (start as usize, count as usize) } else { (0, 0) })
    }
}

impl From<std::ops::Range<usize>> for Slice {
    fn from(range: std::ops::Range<usize>) -> Self {
        let bound = |index| i64::try_from(index).unwrap_or(i64::MAX);
        Self::new(bound(range.start), bound(range.end), 1)
    }
}

impl ShapeInfo {
    /// The layout of a slice along `axis`, and the offset of its first element.
    pub fn slice(&self, axis: usize, slice: Slice) -> Result<(Self, isize)> {
        ensure!(axis < self.rank(), Shape, "axis {axis} is out of range for rank {}", self.rank());
        let (first, count) = slice.resolve(self.shape()[axis])?;
        let (mut shape, mut strides) =
            (Extents::from_slice(self.shape()), Strides::from_slice(self.strides()));
        let offset = if self.is_empty() { 0 } else { first as isize * strides[axis] };
        shape[axis] = count;
        if count > 1 {
            strides[axis] *= slice.step as isize;
        }
        Ok((Self::strided(self.dtype(), &shape, &strides)?, offset))
    }

    /// The layout whose axis `i` is this one's axis `axes[i]`.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        let complete = axes.len() == self.rank() && (0..self.rank()).all(|axis| axes.contains(&axis));
        ensure!(complete, Shape, "{axes:?} is not a permutation of {} axes", self.rank());
        self.select_axes(axes.iter().copied())
    }

    /// The layout of the given axes alone, with the others held at index 0.
    pub(crate) fn select_axes(&self, axes: impl Iterator<Item = usize>) -> Result<Self> {
        let (shape, strides): (Extents, Strides) =
            axes.map(|axis| (self.shape()[axis], self.strides()[axis])).unzip();
        Self::strided(self.dtype(), &shape, &strides)
    }

    /// The layout repeated to `shape` by NumPy's rule, with stride 0 on the repeated axes.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        let fits = self.rank() <= shape.len()
            && self.shape().iter().rev().zip(shape.iter().rev()).all(|(&from, &to)| from == to || from == 1);
        ensure!(fits, Shape, "shape {:?} does not broadcast to {shape:?}", self.shape());
        let strides: Strides =
            (0..shape.len()).map(|axis| self.broadcast_stride(axis, shape.len())).collect();
        Self::strided(self.dtype(), shape, &strides)
    }

    /// The stride along `axis` once this layout is broadcast to `rank` axes.
    #[doc(hidden)]
    #[inline]
    pub fn broadcast_stride(&self, axis: usize, rank: usize) -> isize {
        match (axis + self.rank()).checked_sub(rank) {
            Some(own) if self.shape()[own] != 1 => self.strides()[own],
            _ => 0,
        }
    }

    /// The same elements in c order under another shape, or `None` if no strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let dense = Self::dense(self.dtype(), shape, Order::C)?;
        ensure!(
            dense.len() == self.len(),
            Shape,
            "cannot reshape {:?} ({} elements) to {shape:?} ({} elements)",
            self.shape(),
            self.len(),
            dense.len()
        );
        if self.is_dense(Order::C) {
            return Ok(Some(dense));
        }
        // Carve the new axes, fastest first, out of runs of old axes that nest without gaps.
        let mut old_axes = self.moving_axes().rev();
        let mut strides: Strides = smallvec![0; shape.len()];
        let (mut remaining, mut step) = (1, 1);
        for (stride, &extent) in strides.iter_mut().zip(shape).rev() {
            while remaining % extent != 0 {
                match old_axes.next() {
                    Some((old_extent, old_stride)) if remaining == 1 => {
                        (remaining, step) = (old_extent, old_stride)
                    }
                    Some((old_extent, old_stride)) if old_stride == step * remaining as isize => {
                        remaining *= old_extent
                    }
                    _ => return Ok(None),
                }
            }
            *stride = step;
            step *= extent as isize;
            remaining /= extent;
        }
        Self::strided(self.dtype(), shape, &strides).map(Some)
    }
}
