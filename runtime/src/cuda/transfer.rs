//! Copies between the host and a GPU.
//!
//! Large ones go through pinned chunks: the GPU moves one while the host fills or empties the next, and its
//! copy engines leave the multiprocessors to other streams' kernels.

use std::{collections::VecDeque, sync::Mutex};

use cudarc::driver::sys;
use ndgraph_shape::{Result, ensure};

use super::{Event, Stream, driver};
use crate::cache::lock;

/// The driver stages a smaller copy as well by itself.
pub(crate) const SMALLEST_PINNED_COPY: usize = 256 << 10;

const CHUNK_BYTES: usize = 2 << 20;
/// With this many spare, a copy waits for the oldest instead of pinning another.
const SPARE_CHUNKS: usize = 16;

/// The oldest first.
static SPARE: Mutex<VecDeque<Chunk>> = Mutex::new(VecDeque::new());

/// Pinned memory that any GPU can reach. It is never freed, since that would wait for the whole device.
struct Chunk {
    address: usize,
    /// The end of the last copy to or from it.
    in_use_until: Option<Event>,
}

/// A chunk that is out of the spare list until this is dropped.
struct Lease(Chunk);

impl Lease {
    fn new(stream: &Stream) -> Result<Self> {
        let oldest = {
            let mut spare = lock(&SPARE);
            if spare.len() >= SPARE_CHUNKS { spare.pop_front() } else { None }
        };
        let lease = Self(oldest.map_or_else(|| Self::pin(stream), Ok)?);
        lease.wait()?;
        stream.gpu().bind().map(|()| lease)
    }

    fn pin(stream: &Stream) -> Result<Chunk> {
        let mut memory = std::ptr::null_mut();
        stream.gpu().bind()?;
        // SAFETY: the context is current, and the pointer is to a live local.
        unsafe { driver!(cuMemHostAlloc(&mut memory, CHUNK_BYTES, sys::CU_MEMHOSTALLOC_PORTABLE))? };
        Ok(Chunk { address: memory.expose_provenance(), in_use_until: None })
    }

    fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.0.address)
    }

    fn wait(&self) -> Result<()> {
        self.0.in_use_until.as_ref().map_or(Ok(()), Event::synchronize)
    }

    fn used_by(mut self, stream: &Stream) -> Result<Self> {
        self.0.in_use_until = Some(Event::after(stream)?);
        Ok(self)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&SPARE).push_back(Chunk { address: self.0.address, in_use_until: self.0.in_use_until.take() });
    }
}

/// Whether the driver would read `bytes` when their copy runs, and not when it is queued. A context must be current.
fn is_pinned(bytes: &[u8]) -> Result<bool> {
    let (mut attribute, mut memory_type) = (sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0u32);
    let mut answer = (&raw mut memory_type).cast();
    // SAFETY: the attribute is an `unsigned int`, which is 0 for memory that the driver does not know.
    unsafe { driver!(cuPointerGetAttributes(1, &mut attribute, &mut answer, bytes.as_ptr().addr() as u64))? };
    Ok(memory_type != 0)
}

/// Queues a copy of `source`, which is not needed once this returns.
///
/// # Safety
/// `destination` must be as many bytes that are prepared for writing on `stream`.
pub(super) unsafe fn upload(stream: &Stream, destination: sys::CUdeviceptr, source: &[u8]) -> Result<()> {
    let queue = stream.as_raw().cast();
    stream.gpu().bind()?;
    ensure!(
        !stream.is_captured_by_another()?,
        Unsupported,
        "an input is on the host, where a replay of the CUDA graph that is being captured could not read it; put every \
         array, list and number on the GPU before the capture"
    );
    // SAFETY: the caller's contract. The driver has finished with pageable memory when its call returns, and a
    // leased chunk is idle and holds a piece.
    unsafe {
        if source.len() < SMALLEST_PINNED_COPY {
            let pageable = is_pinned(source)?.then(|| source.to_vec());
            let source = pageable.as_deref().unwrap_or(source);
            return driver!(cuMemcpyHtoDAsync_v2(destination, source.as_ptr().cast(), source.len(), queue));
        }
        for (to, piece) in (destination..).step_by(CHUNK_BYTES).zip(source.chunks(CHUNK_BYTES)) {
            let chunk = Lease::new(stream)?;
            chunk.start().copy_from_nonoverlapping(piece.as_ptr(), piece.len());
            driver!(cuMemcpyHtoDAsync_v2(to, chunk.start().cast(), piece.len(), queue))?;
            chunk.used_by(stream)?;
        }
    }
    Ok(())
}

/// Copies to `destination`, after the work that is queued on `stream`.
///
/// # Safety
/// `source` must be as many bytes that are prepared for reading on `stream`.
pub(super) unsafe fn download(
    stream: &Stream,
    destination: &mut [u8],
    source: sys::CUdeviceptr,
) -> Result<()> {
    let queue = stream.as_raw().cast();
    stream.gpu().bind()?;
    // SAFETY: the caller's contract. A copy to pageable memory is complete when the driver's call returns, and a
    // chunk is read only after the copy to it.
    unsafe {
        if destination.len() < SMALLEST_PINNED_COPY {
            return driver!(cuMemcpyDtoHAsync_v2(
                destination.as_mut_ptr().cast(),
                source,
                destination.len(),
                queue
            ));
        }
        let finish = |(chunk, piece): (Lease, &mut [u8])| {
            chunk.wait().map(|()| piece.as_mut_ptr().copy_from_nonoverlapping(chunk.start(), piece.len()))
        };
        let mut under_way = None;
        for (from, piece) in (source..).step_by(CHUNK_BYTES).zip(destination.chunks_mut(CHUNK_BYTES)) {
            let chunk = Lease::new(stream)?;
            driver!(cuMemcpyDtoHAsync_v2(chunk.start().cast(), from, piece.len(), queue))?;
            under_way.replace((chunk.used_by(stream)?, piece)).map_or(Ok(()), finish)?;
        }
        under_way.map_or(Ok(()), finish)
    }
}

/// Queues a copy of `bytes` within a GPU.
///
/// # Safety
/// Both ranges must be prepared for `stream`, and must not overlap.
pub unsafe fn copy_on_device(stream: &Stream, destination: usize, source: usize, bytes: usize) -> Result<()> {
    stream.gpu().bind()?;
    // SAFETY: the caller's contract.
    unsafe { driver!(cuMemcpyDtoDAsync_v2(destination as u64, source as u64, bytes, stream.as_raw().cast())) }
}

/// Waits for `stream`, and gives the `N` bytes at `source`.
///
/// # Safety
/// They must be prepared for `stream`.
pub unsafe fn read_from_device<const N: usize>(stream: &Stream, source: usize) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.gpu().bind()?;
    // SAFETY: the caller's contract, and a copy to pageable memory has ended when the call returns.
    unsafe {
        driver!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), source as u64, N, stream.as_raw().cast()))?
    };
    stream.synchronize().map(|()| bytes)
}
