//! Device memory that knows which streams use it.

use cudarc::driver::sys;
use ndgraph_shape::{ErrorKind, Result, ensure, error};
use smallvec::SmallVec;

use super::{Event, SMALLEST_PINNED_COPY, Stream, borrowed, driver, transfer};

/// Above this many readers, those that have finished are forgotten.
const MOST_READERS: usize = 16;

const LARGEST_SPARE_BLOCK: usize = 64 << 10;
const MOST_SPARE_BLOCKS: usize = 32;

/// Small blocks that were last used on one stream, with their sizes, the oldest first. Later work on that stream
/// can take one with no call to the driver, whose allocation and free cost as much as a tiny op's launch.
pub(super) type SpareBlocks = Vec<(sys::CUdeviceptr, usize)>;

/// The special side of a buffer, from the GPU's stream-ordered pool.
///
/// No event is recorded until a use crosses streams, so a chain of ops on one stream pays nothing for ordering.
pub(crate) struct DeviceMemory {
    address: sys::CUdeviceptr,
    bytes: usize,
    /// The stream of the last write, or of the allocation.
    writer: Stream,
    /// The other streams that have read since. Each is already ordered after the write.
    readers: SmallVec<[Stream; 2]>,
    /// The end of the last write, if it was marked.
    written: Option<Box<Event>>,
    lender: Option<Box<Lender>>,
    /// The streams of the libraries that it was lent to, which use it unannounced.
    consumers: Vec<Stream>,
    /// Whether another library uses it on a stream that we cannot keep.
    is_used_on_any_stream: bool,
}

/// The library whose memory it is.
struct Lender {
    owner: borrowed::Owner,
    /// A stream after whose work the library orders its own, and the memory's reuse.
    stream: Option<Stream>,
}

impl DeviceMemory {
    pub(crate) fn allocate(bytes: usize, stream: &Stream) -> Result<Self> {
        let spare = {
            let mut blocks = stream.spare_blocks();
            blocks.iter().rposition(|block| block.1 == bytes).map(|position| blocks.remove(position).0)
        };
        let address = spare.map_or_else(|| Self::take_from_pool(bytes, stream), Ok)?;
        Ok(Self::new(address, bytes, stream, None))
    }

    fn new(address: sys::CUdeviceptr, bytes: usize, stream: &Stream, lender: Option<Box<Lender>>) -> Self {
        Self {
            address,
            bytes,
            writer: stream.clone(),
            readers: SmallVec::new(),
            written: None,
            lender,
            consumers: Vec::new(),
            is_used_on_any_stream: false,
        }
    }

    /// Memory that `owner` keeps alive, and that is ready for work on `stream`. `is_followed` says whether its library
    /// orders its own later work after that stream's.
    pub(crate) fn foreign(
        start: *mut u8,
        bytes: usize,
        stream: &Stream,
        is_followed: bool,
        owner: borrowed::Owner,
    ) -> Self {
        let lender = Lender { owner, stream: is_followed.then(|| stream.clone()) };
        Self::new(start as sys::CUdeviceptr, bytes, stream, Some(Box::new(lender)))
    }

    /// Notes that another library may use the memory on `stream` from now on.
    pub(crate) fn add_consumer(&mut self, stream: &Stream) {
        if stream.is_stand_in() {
            self.is_used_on_any_stream = true;
        } else if stream.is_foreign() && !self.consumers.contains(stream) {
            self.consumers.push(stream.clone());
        }
    }

    /// Gives up the lender's stream if only a stand-in knew it, which holds for one call.
    pub(crate) fn outlive_call(&mut self) {
        if let Some(lender) = &mut self.lender {
            self.is_used_on_any_stream |= lender.stream.take_if(|stream| stream.is_stand_in()).is_some();
        }
    }

    /// The streams on which other libraries are known to use the memory.
    pub(crate) fn foreign_streams(&self) -> impl Iterator<Item = &Stream> {
        self.lender.iter().flat_map(|lender| &lender.stream).chain(&self.consumers)
    }

    fn take_from_pool(bytes: usize, stream: &Stream) -> Result<sys::CUdeviceptr> {
        let (gpu, mut address) = (stream.gpu(), 0);
        let exhausted =
            || error!(Memory, "an array of {bytes} bytes is too large to allocate on {}", stream.device());
        if bytes > gpu.properties().memory_bytes {
            return Err(exhausted());
        }
        gpu.bind()?;
        // SAFETY: the context is current, and the pool and stream belong to it.
        let mut attempt = || unsafe {
            driver!(cuMemAllocFromPoolAsync(&mut address, bytes, gpu.pool, stream.as_raw().cast()))
        };
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Memory => {
                gpu.trim_pool()?;
                attempt().map_err(|_| exhausted())?;
            }
            outcome => outcome?,
        }
        Ok(address)
    }

    pub(crate) fn address(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// Orders a read on `stream` after the last write.
    pub(crate) fn order_read(&self, stream: &Stream) -> Result<()> {
        if self.is_used_on_any_stream {
            stream.wait_for_device()?;
        }
        if *stream == self.writer || self.readers.contains(stream) {
            return Ok(());
        }
        let (home, wanted) = (self.writer.device(), stream.device());
        ensure!(
            home == wanted,
            Device,
            "the array is on {home}, so {wanted} cannot use it; copy it on the CPU first"
        );
        stream.inherit_faults(&self.writer);
        stream.wait_for(&self.writer)
    }

    /// Orders other libraries' later uses after the one that was just queued on `stream`.
    pub(crate) fn finish_use(&self, stream: &Stream) {
        if self.is_used_on_any_stream {
            // Whatever else would stop this has stopped `order_read` already.
            let _lost_context = stream.hold_back_device();
        }
    }

    pub(crate) fn add_reader(&mut self, stream: &Stream) {
        if *stream != self.writer && !self.readers.contains(stream) {
            if self.readers.len() >= MOST_READERS {
                self.readers.retain(|reader| !reader.is_idle());
            }
            self.readers.push(stream.clone());
        }
    }

    /// Orders a write on `stream` after every earlier use, and makes `stream` the writer.
    pub(crate) fn order_write(&mut self, stream: &Stream) -> Result<()> {
        self.order_read(stream)?;
        self.readers.iter().try_for_each(|reader| stream.wait_for(reader))?;
        if *stream != self.writer {
            // The old writer may have read too, after `stream` last waited for it.
            if self.readers.contains(stream) {
                stream.wait_for(&self.writer)?;
            }
            self.writer = stream.clone();
        }
        self.readers.clear();
        self.written = None;
        Ok(())
    }

    /// Queues a copy from the host on the writer's stream.
    ///
    /// # Safety
    /// `source` must be readable memory of this allocation's size.
    pub(crate) unsafe fn upload(&mut self, source: *const u8) -> Result<()> {
        // SAFETY: the caller's contract, and the allocation is ordered for its writer.
        unsafe {
            transfer::upload(&self.writer, self.address, std::slice::from_raw_parts(source, self.bytes))
        }
    }

    /// Notes that the last write is fully queued, so that a large download need not wait for later work.
    pub(crate) fn mark_written(&mut self) -> Result<()> {
        if self.bytes >= SMALLEST_PINNED_COPY {
            self.written = Some(Box::new(Event::after(&self.writer)?));
        }
        Ok(())
    }

    /// Queues zeroing of the allocation on the writer's stream.
    pub(crate) fn clear(&mut self) -> Result<()> {
        self.writer.gpu().bind()?;
        // SAFETY: the context is current, and the range is the allocation.
        unsafe { driver!(cuMemsetD8Async(self.address, 0, self.bytes, self.writer.as_raw().cast())) }
    }

    /// Waits for the last write and copies the allocation, which is as long as `destination`, to the host.
    pub(crate) fn download(&self, destination: &mut [u8]) -> Result<()> {
        self.order_read(&self.writer)?;
        // A fault comes first, so that a failed kernel's leftovers never reach the host.
        let stream = match &self.written {
            Some(written) => {
                written.synchronize().and_then(|()| self.writer.check_faults())?;
                self.writer.for_downloads()?
            }
            None => self.writer.synchronize().map(|()| self.writer.clone())?,
        };
        // SAFETY: the last write has finished, and both sides of a buffer have one size.
        unsafe { transfer::download(&stream, destination, self.address) }
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // Freeing on the writer would make its next upload wait for the kernels that read this one.
        let last = self.readers.last().unwrap_or(&self.writer);
        // If the users cannot be waited for, the context is lost, and the memory with it.
        let mut users = self.readers.iter().chain([&self.writer]).chain(&self.consumers);
        if users.try_for_each(|user| last.wait_for(user)).and_then(|()| self.order_read(last)).is_err() {
            return;
        }
        if let Some(lender) = self.lender.take() {
            // The stream behind a stand-in may be destroyed, and its library then reuses the memory on a new one.
            let may_lose_order = last.is_stand_in() && last.is_captured_by_another() == Ok(false);
            if lender.stream.as_ref() != Some(last) || may_lose_order {
                borrowed::release_after(last, lender.owner);
            }
            return;
        }
        let mut freed = Some(self.address);
        // Another library may be capturing its stream, and a replay would write a spare block's next user.
        if self.bytes <= LARGEST_SPARE_BLOCK && !last.is_foreign() {
            let mut blocks = last.spare_blocks();
            blocks.push((self.address, self.bytes));
            freed = (blocks.len() > MOST_SPARE_BLOCKS).then(|| blocks.remove(0).0);
        }
        if let Some(address) = freed
            && last.gpu().bind().is_ok()
        {
            // SAFETY: the free is queued after every use of the memory.
            unsafe { sys::cuMemFreeAsync(address, last.as_raw().cast()) };
        }
    }
}
