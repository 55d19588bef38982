//! How a kernel reports a bad value, such as an index out of range, without stopping the stream.
//!
//! The kernel writes its message to pinned host memory, so checking costs nothing but a read after each
//! synchronisation. `Fault` in the kernels' `prelude.cuh` is the other half, and the layouts must match.

use std::{
    ffi::CStr,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use cudarc::driver::sys;
use ndgraph_shape::{Result, bail};

use super::driver;
use crate::cache::lock;

const LABEL_BYTES: usize = 120;
const MESSAGE_BYTES: usize = 256;
/// The state of a record whose text is complete; 0 is free and 1 is being written.
const RAISED: u32 = 2;

#[repr(C)]
struct FaultSlot {
    state: AtomicU32,
    /// Set by every fault, and cleared only in stream order. The host never reads it.
    flag: u32,
    values: [i64; 3],
    label: [u8; LABEL_BYTES],
    /// Holds a `{}` for each value that it shows.
    message: [u8; MESSAGE_BYTES],
}

/// Freeing pinned memory would synchronise the whole device, so slots are reused instead.
static SPARE_SLOTS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// One stream's slot.
pub(super) struct FaultRecord(*mut FaultSlot);

// SAFETY: the slot is pinned memory that is never freed, and `take` reads it under a lock.
unsafe impl Send for FaultRecord {}
// SAFETY: as for `Send`.
unsafe impl Sync for FaultRecord {}

/// The kernel parameter that names a slot and the op or node that is running.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FaultReporter {
    slot: u64,
    label: [u8; LABEL_BYTES],
}

impl FaultReporter {
    /// For a kernel that is compiled but not run.
    pub const UNUSED: Self = Self { slot: 0, label: [0; LABEL_BYTES] };
}

impl FaultRecord {
    /// A context must be current.
    pub(super) fn new() -> Result<Self> {
        let mut memory = lock(&SPARE_SLOTS).pop().unwrap_or(0) as *mut std::ffi::c_void;
        // SAFETY: the memory is allocated here or was given up by its last owner, and all zeros is a free slot.
        // Under unified addressing, devices reach it at its host address.
        unsafe {
            if memory.is_null() {
                let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
                // A borrowed stream may be first seen while its library is capturing, which forbids this unless relaxed.
                let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
                driver!(cuThreadExchangeStreamCaptureMode(&mut mode))?;
                let allocated = driver!(cuMemHostAlloc(&mut memory, size_of::<FaultSlot>(), flags));
                driver!(cuThreadExchangeStreamCaptureMode(&mut mode)).and(allocated)?;
            }
            memory.cast::<FaultSlot>().write_bytes(0, 1);
        }
        Ok(Self(memory.cast()))
    }

    pub(super) fn flag_address(&self) -> u64 {
        (self.0.addr() + std::mem::offset_of!(FaultSlot, flag)) as u64
    }

    pub(super) fn reporter(&self, text: &str) -> FaultReporter {
        let (mut label, kept) = ([0; LABEL_BYTES], text.len().min(LABEL_BYTES - 1));
        // Names in exported models are paths, whose end says the most.
        label[..kept].copy_from_slice(&text.as_bytes()[text.len() - kept..]);
        FaultReporter { slot: self.0 as u64, label }
    }

    /// Reports the fault that was raised, if any, and frees the slot for the next.
    pub(super) fn take(&self) -> Result<()> {
        static READING: Mutex<()> = Mutex::new(());
        let _reading = lock(&READING);
        // SAFETY: the slot is never freed, and kernels change `state` only atomically.
        let state = unsafe { &(*self.0).state };
        if state.load(Ordering::Acquire) != RAISED {
            return Ok(());
        }
        // SAFETY: no kernel writes a slot that is raised.
        let slot = unsafe { self.0.read_volatile() };
        state.store(0, Ordering::Release);
        let text =
            |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
        let fill = |message: String, value: &i64| message.replacen("{}", &value.to_string(), 1);
        bail!(Value, "{}: {}", text(&slot.label), slot.values.iter().fold(text(&slot.message), fill))
    }
}

impl Drop for FaultRecord {
    fn drop(&mut self) {
        lock(&SPARE_SLOTS).push(self.0 as usize);
    }
}
