//! Streams, and the waits that order them.

use std::{
    any::Any,
    cell::RefCell,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use cudarc::driver::sys;
use ndgraph_shape::{Result, bail};

use super::{
    FaultReporter, Gpu, borrowed, capture::Retained, driver, fault::FaultRecord, memory::SpareBlocks,
};
use crate::{Cache, Device, cache::lock};

/// A queue of work on one GPU. Clones name the same queue.
#[derive(Clone)]
pub struct Stream(Arc<Queue>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum StreamKind {
    Own,
    /// Another library made it, and has this handle for it.
    Borrowed(usize),
    /// Ours, but it does the work of another library's: see `foreign_streams`.
    StandIn,
}

struct Queue {
    gpu: &'static Gpu,
    raw: sys::CUstream,
    kind: StreamKind,
    /// Recorded each time another stream must wait for this one.
    marker: Mutex<sys::CUevent>,
    faults: Arc<FaultRecord>,
    /// The fault records of the streams whose results this one has used since it was last synchronised.
    upstream: Mutex<Vec<Arc<FaultRecord>>>,
    spare_blocks: Mutex<SpareBlocks>,
    /// The streams that work beside this one, each made on first use: see [`Stream::helper`].
    helpers: Mutex<Vec<Option<Stream>>>,
    /// Present if the stream exists to be captured.
    retained: Option<Retained>,
}

// SAFETY: the driver allows streams and events to be used from any thread.
unsafe impl Send for Queue {}
// SAFETY: as for `Send`.
unsafe impl Sync for Queue {}

impl Stream {
    /// A new stream on a CUDA device.
    pub fn new(device: Device) -> Result<Self> {
        Self::open(device, StreamKind::Own)
    }

    /// Another library's stream, by its `CUstream` handle.
    ///
    /// # Safety
    /// It must be a stream of `device`'s primary context that is never destroyed, and the same in every thread.
    /// Any other needs a [stand-in](Self::stand_in).
    #[doc(hidden)]
    pub unsafe fn borrow(device: Device, handle: usize) -> Result<Self> {
        static KNOWN: Cache<(Device, usize), Stream> = Cache::new(256);
        KNOWN.get_or_create((device, handle), |_| Self::open(device, StreamKind::Borrowed(handle)))
    }

    /// Whether another library queues work on it too, or on the stream that it stands in for.
    pub(super) fn is_foreign(&self) -> bool {
        self.0.kind != StreamKind::Own
    }

    pub(super) fn is_stand_in(&self) -> bool {
        self.0.kind == StreamKind::StandIn
    }

    pub(super) fn open(device: Device, kind: StreamKind) -> Result<Self> {
        let Device::Cuda(ordinal) = device else { bail!(Device, "only CUDA devices have streams") };
        let gpu = Gpu::get(ordinal)?;
        gpu.bind()?;
        Self::create(gpu, kind, Arc::new(FaultRecord::new()?), None)
    }

    /// A new stream whose faults are reported as this one's.
    pub(super) fn sibling(&self, retained: Option<Retained>) -> Result<Self> {
        Self::create(self.gpu(), StreamKind::Own, Arc::clone(&self.0.faults), retained)
    }

    fn create(
        gpu: &'static Gpu,
        kind: StreamKind,
        faults: Arc<FaultRecord>,
        retained: Option<Retained>,
    ) -> Result<Self> {
        gpu.bind()?;
        let (mut raw, mut marker) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the context is current, and both pointers are to live locals.
        unsafe {
            if let StreamKind::Borrowed(handle) = kind {
                raw = std::ptr::with_exposed_provenance_mut(handle);
            } else {
                driver!(cuStreamCreate(&mut raw, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))?;
            }
            driver!(cuEventCreate(&mut marker, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
        }
        Ok(Self(Arc::new(Queue {
            gpu,
            raw,
            kind,
            marker: Mutex::new(marker),
            faults,
            upstream: Mutex::default(),
            spare_blocks: Mutex::default(),
            helpers: Mutex::default(),
            retained,
        })))
    }

    /// Each thread has its own default stream, so that one thread's fault is never reported to another.
    pub(crate) fn for_this_thread(ordinal: u16) -> Result<Self> {
        thread_local!(static DEFAULTS: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) });
        DEFAULTS.with_borrow_mut(|defaults| {
            if let Some(stream) = defaults.iter().find(|stream| stream.gpu().ordinal() == ordinal) {
                return Ok(stream.clone());
            }
            let stream = Self::new(Device::Cuda(ordinal))?;
            defaults.push(stream.clone());
            Ok(stream)
        })
    }

    /// The device that the stream belongs to.
    pub fn device(&self) -> Device {
        Device::Cuda(self.gpu().ordinal())
    }

    /// The driver's `CUstream` handle, for launching your own kernels.
    pub fn as_raw(&self) -> *mut std::ffi::c_void {
        self.0.raw.cast()
    }

    /// Waits for all queued work, and reports the first bad value that a kernel met.
    pub fn synchronize(&self) -> Result<()> {
        let upstream = std::mem::take(&mut *lock(&self.0.upstream));
        self.gpu().bind()?;
        // SAFETY: the context is current and the stream is alive.
        unsafe { driver!(cuStreamSynchronize(self.0.raw))? };
        borrowed::release_finished();
        self.take_faults(&upstream)
    }

    /// Reports a bad value that a kernel has met so far, without waiting.
    #[doc(hidden)]
    pub fn check_faults(&self) -> Result<()> {
        self.take_faults(&lock(&self.0.upstream))
    }

    /// Queues the lowering of the flag that each fault raises, so that later kernels can tell whether there is a new one.
    #[doc(hidden)]
    pub fn lower_fault_flag(&self) -> Result<()> {
        self.gpu().bind()?;
        // SAFETY: the flag is a word of pinned memory that is never freed, and the stream is alive.
        unsafe { driver!(cuMemsetD32Async(self.0.faults.flag_address(), 0, 1, self.0.raw)) }
    }

    /// Takes every record, so that a later fault caused by the first is not reported afterwards.
    fn take_faults(&self, upstream: &[Arc<FaultRecord>]) -> Result<()> {
        upstream.iter().chain([&self.0.faults]).map(|record| record.take()).fold(Ok(()), Result::and)
    }

    /// The stream for this one's `index`th side branch. The caller orders the two.
    #[doc(hidden)]
    pub fn branch(&self, index: usize) -> Result<Self> {
        self.helper(3 + index)
    }

    pub(crate) fn for_uploads(&self) -> Result<Self> {
        self.helper(0)
    }

    pub(super) fn for_downloads(&self) -> Result<Self> {
        self.helper(1)
    }

    /// The stream on which the bodies of this one's conditional nodes are captured.
    pub(super) fn for_bodies(&self) -> Result<Self> {
        self.helper(2)
    }

    fn helper(&self, slot: usize) -> Result<Self> {
        let mut helpers = lock(&self.0.helpers);
        let count = helpers.len().max(slot + 1);
        helpers.resize(count, None);
        match &mut helpers[slot] {
            Some(helper) => Ok(helper.clone()),
            absent => Ok(absent.insert(self.sibling(self.0.retained.clone())?).clone()),
        }
    }

    /// If the stream is being captured, keeps `code` alive for as long as its launches can be replayed.
    #[doc(hidden)]
    pub fn retain<T: Any + Send + Sync>(&self, code: &Arc<T>) {
        if let Some(retained) = &self.0.retained {
            lock(retained).push(code.clone());
        }
    }

    #[doc(hidden)]
    pub fn gpu(&self) -> &'static Gpu {
        self.0.gpu
    }

    /// The kernel parameter through which work on this stream reports a bad value under `label`.
    #[doc(hidden)]
    pub fn fault_reporter(&self, label: &str) -> FaultReporter {
        self.0.faults.reporter(label)
    }

    /// Makes later work on this stream wait for everything queued on `other` so far, without blocking the host.
    #[doc(hidden)]
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        if self == other {
            return Ok(());
        }
        // SAFETY: both streams are alive, and the event belongs with the one that it is recorded on.
        unsafe { other.order(other.0.raw, self.0.raw) }
    }

    /// Makes later work on `second` wait for all that is queued on `first`, through this stream's event.
    ///
    /// # Safety
    /// Both must be alive, and `first` must be on this stream's device.
    pub(super) unsafe fn order(&self, first: sys::CUstream, second: sys::CUstream) -> Result<()> {
        self.gpu().bind()?;
        let marker = self.marker();
        // SAFETY: the caller's contract. A wait refers to the record before it, which the lock keeps from being
        // replaced in between.
        unsafe {
            driver!(cuEventRecord(*marker, first))?;
            driver!(cuStreamWaitEvent(second, *marker, 0))
        }
    }

    pub(super) fn marker(&self) -> MutexGuard<'_, sys::CUevent> {
        lock(&self.0.marker)
    }

    /// Has this stream's next synchronisation report the faults behind results that `other` produced.
    pub(super) fn inherit_faults(&self, other: &Self) {
        let inherited = lock(&other.0.upstream).clone();
        let mut upstream = lock(&self.0.upstream);
        for record in inherited.iter().chain([&other.0.faults]) {
            if !upstream.iter().any(|known| Arc::ptr_eq(known, record)) {
                upstream.push(Arc::clone(record));
            }
        }
    }

    pub(super) fn spare_blocks(&self) -> MutexGuard<'_, SpareBlocks> {
        lock(&self.0.spare_blocks)
    }

    pub(super) fn is_idle(&self) -> bool {
        // SAFETY: the stream is alive.
        self.gpu().bind().and_then(|()| unsafe { driver!(cuStreamQuery(self.0.raw)) }).is_ok()
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({:p} on {})", self.0.raw, self.device())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.gpu.bind().is_err() {
            return;
        }
        // SAFETY: this is the last use of the handles. Queued kernels may still write the fault record, which is
        // recycled after this, so they must finish first.
        unsafe {
            sys::cuEventDestroy_v2(*lock(&self.marker));
            if let StreamKind::Borrowed(_) = self.kind {
                // Waiting for it would spoil a capture that its library has under way.
                return std::mem::forget(Arc::clone(&self.faults));
            }
            for (address, _) in lock(&self.spare_blocks).drain(..) {
                sys::cuMemFreeAsync(address, self.raw);
            }
            sys::cuStreamSynchronize(self.raw);
            sys::cuStreamDestroy_v2(self.raw);
        }
    }
}
