//! Ordering our work with streams that another library owns, and may destroy at any time.
//!
//! A handle that is kept could dangle, so it is used only during the call that passed it. The work goes to a stand-in,
//! a stream of ours that waits for the handle before the call and that the handle waits for afterwards. Memory that is
//! still shared after the call is ordered with every stream of the device.

use std::{sync::PoisonError, thread::ThreadId};

use cudarc::driver::sys;
use ndgraph_shape::Result;

use super::{Stream, driver, stream::StreamKind};
use crate::{Cache, Device};

/// The handle of CUDA's per-thread default stream, which names another stream in each thread.
const PER_THREAD_STREAM: usize = 2;

impl Stream {
    /// The stand-in for another library's stream, by its `CUstream` handle.
    #[doc(hidden)]
    pub fn stand_in(device: Device, handle: usize) -> Result<Self> {
        static KNOWN: Cache<(Device, usize, Option<ThreadId>), Stream> = Cache::new(256);
        let thread = (handle == PER_THREAD_STREAM).then(|| std::thread::current().id());
        KNOWN.get_or_create((device, handle, thread), |_| Self::open(device, StreamKind::StandIn))
    }

    /// Makes later work on this stream wait for all that is queued on `handle`.
    ///
    /// # Safety
    /// `handle` must be a live stream of this device's primary context.
    #[doc(hidden)]
    pub unsafe fn wait_for_handle(&self, handle: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.order(std::ptr::with_exposed_provenance_mut(handle), self.as_raw().cast()) }
    }

    /// Makes later work on `handle` wait for all that is queued on this stream.
    ///
    /// # Safety
    /// As for [`wait_for_handle`](Self::wait_for_handle).
    #[doc(hidden)]
    pub unsafe fn hold_back_handle(&self, handle: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.order(self.as_raw().cast(), std::ptr::with_exposed_provenance_mut(handle)) }
    }

    /// Makes later work on this stream wait for all that is queued on the device, without blocking the host.
    pub(super) fn wait_for_device(&self) -> Result<()> {
        let _no_capture = self.gpu().captures.write().unwrap_or_else(PoisonError::into_inner);
        let marker = self.marker();
        self.gpu().bind()?;
        // SAFETY: the context, the stream and its event are alive.
        unsafe {
            driver!(cuCtxRecordEvent(self.gpu().context, *marker))?;
            driver!(cuStreamWaitEvent(self.as_raw().cast(), *marker, 0))
        }
    }

    /// Makes all later work on the device wait for what is queued on this stream.
    pub(super) fn hold_back_device(&self) -> Result<()> {
        let _no_capture = self.gpu().captures.write().unwrap_or_else(PoisonError::into_inner);
        let marker = self.marker();
        self.gpu().bind()?;
        // SAFETY: the context, the stream and its event are alive.
        unsafe {
            driver!(cuEventRecord(*marker, self.as_raw().cast()))?;
            driver!(cuCtxWaitEvent(self.gpu().context, *marker))
        }
    }

    /// Whether another library is recording this stream's work in a CUDA graph.
    pub(super) fn is_captured_by_another(&self) -> Result<bool> {
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = idle;
        if self.is_foreign() {
            self.gpu().bind()?;
            // SAFETY: the stream is alive, and the pointer is to a live local.
            unsafe { driver!(cuStreamIsCapturing(self.as_raw().cast(), &mut status))? };
        }
        Ok(status != idle)
    }
}
