//! What kernels receive in place of arrays.

use std::ops::Deref;

use ndgraph_shape::{DType, Order, Result, ShapeInfo, ensure};

use crate::Element;

/// One of a kernel's arrays, which dereferences to its layout.
// It also has the address of the first element, on the host or on a device. That grants nothing by itself: whoever
// reads through it must know that a guard covers it.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'a> {
    address: *mut u8,
    info: &'a ShapeInfo,
}

// SAFETY: an operand is an address and a shared reference; every access through it is `unsafe`.
unsafe impl Send for Operand<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for Operand<'_> {}

impl<'a> Operand<'a> {
    #[doc(hidden)]
    pub fn new(address: *mut u8, info: &'a ShapeInfo) -> Self {
        Self { address, info }
    }

    #[doc(hidden)]
    pub fn address(self) -> *mut u8 {
        self.address
    }

    #[doc(hidden)]
    pub fn info(self) -> &'a ShapeInfo {
        self.info
    }

    /// The address of the element `offset` elements from the first.
    #[inline]
    #[doc(hidden)]
    pub fn at(self, offset: isize) -> *mut u8 {
        self.address.wrapping_offset(offset * self.info.dtype().size() as isize)
    }

    /// Whether the two may share a byte.
    #[doc(hidden)]
    pub fn overlaps(self, other: Operand<'_>) -> bool {
        let bytes = |operand: Operand<'_>| operand.at(operand.reach().start)..operand.at(operand.reach().end);
        let (a, b) = (bytes(self), bytes(other));
        a.start.max(b.start) < a.end.min(b.end)
    }

    /// The elements of a dense, c-order array, as `T` or as the unsigned integer of their width.
    ///
    /// # Safety
    /// The operand must be readable host memory that nothing writes during `'a`.
    #[doc(hidden)]
    pub unsafe fn as_slice<T: Element>(self) -> Result<&'a [T]> {
        let start = self.dense_start::<T>()?;
        // SAFETY: the caller vouches for the memory, and `dense_start` for its type and extent.
        Ok(unsafe { std::slice::from_raw_parts(start, self.len()) })
    }

    /// Like [`Self::as_slice`], for writing.
    ///
    /// # Safety
    /// The operand must be writable host memory that nothing else accesses during `'a`. If it is of bools,
    /// its bytes must be 0 or 1 when they are viewed as `bool`, and when `'a` ends.
    #[doc(hidden)]
    pub unsafe fn as_mut_slice<T: Element>(self) -> Result<&'a mut [T]> {
        let start = self.dense_start::<T>()?;
        // SAFETY: as in `as_slice`, with exclusive access.
        Ok(unsafe { std::slice::from_raw_parts_mut(start, self.len()) })
    }

    fn dense_start<T: Element>(self) -> Result<*mut T> {
        let is_bits = matches!(T::DTYPE, DType::UInt8 | DType::UInt16 | DType::UInt32 | DType::UInt64);
        let fits = T::DTYPE == self.dtype() || (is_bits && T::DTYPE.size() == self.dtype().size());
        ensure!(fits, DType, "the array holds {}, not {}", self.dtype(), T::DTYPE);
        ensure!(
            self.is_dense(Order::C),
            Shape,
            "{} with strides {:?} is not dense in c order",
            self.info,
            self.strides()
        );
        Ok(if self.is_empty() { std::ptr::dangling_mut() } else { self.address.cast() })
    }
}

impl Deref for Operand<'_> {
    type Target = ShapeInfo;

    fn deref(&self) -> &ShapeInfo {
        self.info
    }
}
