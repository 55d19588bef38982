//! Arrays whose memory another library uses too.

use std::{
    any::Any,
    ptr::NonNull,
    sync::{Arc, atomic::Ordering},
};

use ndgraph_shape::{DType, Order, Result, ShapeInfo, ensure, error};
use smallvec::SmallVec;

use crate::{
    Device, Guard, HostMemory, NDArray,
    buffer::{Buffer, Loan, Origin},
    cache::lock,
    cuda::{DeviceMemory, Stream},
};

/// Kernels take every buffer to start at a multiple of this.
const BUFFER_ALIGNMENT: usize = 16;

/// How another library lends its memory.
#[derive(Default)]
pub struct LendingTerms {
    /// For device memory, the stream that it is ready for.
    pub stream: Option<Stream>,
    /// Whether the library orders its own later work after that stream's.
    pub is_followed: bool,
    pub is_read_only: bool,
}

impl NDArray {
    /// An array over memory that `owner` keeps alive.
    ///
    /// # Safety
    /// While `owner` lives, every element must be initialised memory within one allocation, which starts at a
    /// multiple of 16 bytes and which nothing else writes while an op uses it.
    #[doc(hidden)]
    pub unsafe fn borrow(
        info: ShapeInfo,
        first: *mut u8,
        terms: LendingTerms,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let stream = terms.stream.as_ref();
        let (device, size, reach) =
            (stream.map_or(Device::Cpu, Stream::device), info.dtype().size(), info.reach());
        if info.is_empty() {
            return Ok(Self::zeros(info.dtype(), info.shape(), Order::C)?.to_device(device));
        }
        ensure!(
            first.addr().is_multiple_of(size),
            Value,
            "the elements of {info} are not aligned to their size"
        );
        let start = first
            .wrapping_offset(reach.start * size as isize)
            .map_addr(|lowest| lowest & !(BUFFER_ALIGNMENT - 1));
        let start = NonNull::new(start).ok_or_else(|| error!(Value, "{info} is at a null address"))?;
        let offset = (first.addr() - start.addr().get()) / size;
        let bytes = (offset + reach.end as usize) * size;
        let origin = match stream {
            Some(stream) => Origin::Device(DeviceMemory::foreign(
                start.as_ptr(),
                bytes,
                stream,
                terms.is_followed,
                Arc::clone(&owner),
            )),
            // SAFETY: the caller's contract; the loan keeps read-only memory from being written.
            None => Origin::Host(unsafe { HostMemory::foreign(start, bytes, Arc::clone(&owner)) }),
        };
        let buffer = Buffer::new(bytes, origin);
        buffer.loan.get_or_init(|| Loan {
            owner: Some(owner),
            ..Loan::new(device, start.addr().get(), terms.is_read_only)
        });
        Ok(Self::over(buffer, offset, info, device))
    }

    /// Whether another library can see the memory.
    #[doc(hidden)]
    pub fn is_shared(&self) -> bool {
        self.buffer().loan.get().is_some()
    }

    /// Whether writing it would be refused.
    #[doc(hidden)]
    pub fn is_read_only(&self) -> bool {
        self.shape_info().may_overlap_itself()
            || self.buffer().loan.get().is_some_and(|loan| loan.is_read_only)
    }

    /// Refuses all later writes to a buffer that is not shared yet.
    #[doc(hidden)]
    pub fn make_read_only(&self) {
        // Its address serves only to find what a write would overlap.
        self.buffer().loan.get_or_init(|| Loan::new(self.device(), 0, true));
    }

    /// The owner that [`borrow`](Self::borrow) was given, if the memory was written since this was last asked.
    #[doc(hidden)]
    pub fn take_written_owner(&self) -> Option<&(dyn Any + Send + Sync)> {
        let loan = self.buffer().loan.get().filter(|loan| loan.was_written.load(Ordering::Relaxed))?;
        loan.was_written.store(false, Ordering::Relaxed);
        loan.owner.as_deref()
    }

    /// The streams on which other libraries are known to use the memory.
    #[doc(hidden)]
    pub fn foreign_streams(&self) -> SmallVec<[Stream; 1]> {
        lock(&self.buffer().state).special.iter().flat_map(DeviceMemory::foreign_streams).cloned().collect()
    }

    /// Must be called if an array that was borrowed on a [stand-in](Stream::stand_in) is kept after that call.
    #[doc(hidden)]
    pub fn outlive_call(&self) {
        lock(&self.buffer().state).special.iter_mut().for_each(DeviceMemory::outlive_call);
    }

    /// The same view of bools as uint8, or the reverse.
    #[doc(hidden)]
    pub fn bytes_as(&self, dtype: DType) -> Result<Self> {
        let is_byte = |dtype| matches!(dtype, DType::Bool | DType::UInt8);
        ensure!(is_byte(dtype) && is_byte(self.dtype()), DType, "{} has no view of {dtype}", self.dtype());
        Ok(self.with_info(ShapeInfo::strided(dtype, self.shape(), self.strides())?))
    }

    /// Whether [`lend`](Self::lend) can give its memory on its own device.
    #[doc(hidden)]
    pub fn can_lend(&self) -> bool {
        self.buffer().loan.get().is_none_or(|loan| loan.device == self.device())
    }

    /// Shares the memory from now on, on the host or for work that is queued on `stream`. Returns the address of
    /// the first element, which is valid while the array lives, and whether it may be written.
    #[doc(hidden)]
    pub fn lend(&self, stream: Option<&Stream>) -> Result<(*mut u8, bool)> {
        let loan = &self.buffer().loan;
        let is_writable = !self.is_read_only();
        let guard = Guard::prepare(stream, is_writable.then_some(self), [self])?;
        let (first, device) = (guard.operand(self)?.address(), stream.map_or(Device::Cpu, Stream::device));
        let start = first.addr().wrapping_sub(self.byte_offset());
        let home = loan.get_or_init(|| Loan::new(device, start, false)).device;
        ensure!(
            home == device,
            Device,
            "the array is shared on {home} already, so it cannot be on {device} too"
        );
        drop(guard);
        // The guard claimed a write, to order the consumer's, but made none.
        self.take_written_owner();
        if let (Some(special), Some(stream)) = (&mut lock(&self.buffer().state).special, stream) {
            special.add_consumer(stream);
        }
        Ok((first, is_writable))
    }
}
