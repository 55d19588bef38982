//! CUDA graphs: launches that are recorded once and replayed with one call.

use std::{
    any::Any,
    sync::{Arc, Mutex, PoisonError},
};

use cudarc::driver::sys;
use ndgraph_shape::Result;

use super::{Stream, driver};

/// The kernels and library plans that a capture's launches refer to.
pub(super) type Retained = Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>;

/// Launches with fixed addresses. It keeps their code alive, but not their memory.
pub struct CapturedGraph {
    stream: Stream,
    raw: sys::CUgraphExec,
    launches: usize,
    _retained: Retained,
}

// SAFETY: the driver allows a graph to be used from any thread, one at a time, and this type is not `Sync`.
unsafe impl Send for CapturedGraph {}

/// Ends a capture on every path, since a stream that is left capturing breaks all synchronisation.
pub(super) struct Capturing<'a>(pub(super) &'a Stream, pub(super) &'a mut sys::CUgraph);

impl Drop for Capturing<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread began the capture. If it was spoilt, the graph stays null.
        unsafe { sys::cuStreamEndCapture(self.0.as_raw().cast(), self.1) };
    }
}

impl Stream {
    /// Whether its launches are being recorded, by us or by the library that lent it.
    #[doc(hidden)]
    pub fn is_capturing(&self) -> Result<bool> {
        self.gpu().bind()?;
        let idle = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = idle;
        // SAFETY: the context is current, and the pointer is to a live local.
        unsafe { driver!(cuStreamIsCapturing(self.as_raw().cast(), &mut status))? };
        Ok(status != idle)
    }
}

impl CapturedGraph {
    /// Records what `launch` queues on the stream that it is given, and on that stream's branches, for `stream`.
    ///
    /// The recording stream is private, because other threads record events on `stream` to order their reads.
    pub fn new(stream: &Stream, launch: impl FnOnce(&Stream) -> Result<()>) -> Result<Self> {
        let retained = Retained::default();
        let recorder = stream.sibling(Some(Arc::clone(&retained)))?;
        let (mut graph, mut raw) = (std::ptr::null_mut(), std::ptr::null_mut());
        let launched = {
            let _no_device_wide_wait = stream.gpu().captures.read().unwrap_or_else(PoisonError::into_inner);
            // The relaxed mode lets `launch` load a kernel that has left the cache.
            let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            // SAFETY: making the stream made the context current, and nothing else knows of the stream.
            unsafe { driver!(cuStreamBeginCapture_v2(recorder.as_raw().cast(), mode))? };
            let _capturing = Capturing(&recorder, &mut graph);
            launch(&recorder)
        };
        // SAFETY: the graph is null, which is refused, or complete. The executable one does not refer to it.
        unsafe {
            let outcome = launched.and_then(|()| driver!(cuGraphInstantiateWithFlags(&mut raw, graph, 0)));
            let mut launches = 0;
            if !graph.is_null() {
                sys::cuGraphGetNodes(graph, std::ptr::null_mut(), &mut launches);
                sys::cuGraphDestroy(graph);
            }
            outcome.map(|()| Self { stream: stream.clone(), raw, launches, _retained: retained })
        }
    }

    pub fn launches(&self) -> usize {
        self.launches
    }

    /// Queues the launches on the stream that they were captured for.
    ///
    /// # Safety
    /// Every address in them must again be memory of the same layout that is prepared for that stream.
    pub unsafe fn replay(&self) -> Result<()> {
        self.stream.gpu().bind()?;
        // SAFETY: the caller's contract, and the kernels are retained.
        unsafe { driver!(cuGraphLaunch(self.raw, self.stream.as_raw().cast())) }
    }
}

impl Drop for CapturedGraph {
    fn drop(&mut self) {
        if self.stream.gpu().bind().is_ok() {
            // SAFETY: this is the handle's last use; the driver lets a replay that is under way finish.
            unsafe { sys::cuGraphExecDestroy(self.raw) };
        }
    }
}
