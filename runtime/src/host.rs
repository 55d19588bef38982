//! Host memory, and the pool that spares large arrays their page faults.

use std::{
    any::Any,
    cell::RefCell,
    ptr::NonNull,
    sync::{Arc, Mutex, Weak},
};

use memmap2::{MmapMut, MmapRaw};
use ndgraph_shape::{Result, error};

use crate::cache::lock;

/// The global allocator recycles smaller blocks well. It gives many larger ones back to the system when they are freed together.
const SMALLEST_POOLED: usize = 16 << 10;
const SMALLEST_MAPPED: usize = 128 << 10;
const SMALLEST_IN_HUGE_PAGES: usize = 4 << 20;
const MOST_POOLED_BYTES: usize = 1 << 30;
/// A language model's cache has two arrays for each layer.
const MOST_POOLED_BLOCKS: usize = 256;
const CACHE_LINE: usize = 64;

/// Freed blocks, oldest first.
static POOL: Mutex<Vec<Block>> = Mutex::new(Vec::new());

enum Block {
    Heap(Vec<u128>),
    Mapped(MmapMut),
}

impl Block {
    /// At least `len` zeros. Starting on a cache line keeps wide vector accesses from straddling two.
    fn new(len: usize) -> Option<Self> {
        if len >= SMALLEST_MAPPED {
            return map_block(len).ok().map(Self::Mapped);
        }
        let (mut words, count) = (Vec::new(), (len + Self::padding(len)).div_ceil(16));
        words.try_reserve_exact(count).ok()?;
        words.resize(count, 0);
        Some(Self::Heap(words))
    }

    fn padding(len: usize) -> usize {
        if len > 256 { CACHE_LINE - 16 } else { 0 }
    }

    /// The most bytes that it can serve for.
    fn capacity(&self) -> usize {
        match self {
            Self::Heap(words) => (16 * words.len()).saturating_sub(CACHE_LINE - 16),
            Self::Mapped(map) => map.len(),
        }
    }

    /// The place of the `len` bytes that it was made or recycled for.
    fn bytes_mut(&mut self, len: usize) -> &mut [u8] {
        let all: &mut [u8] = match self {
            Self::Heap(words) => bytemuck::cast_slice_mut(words),
            Self::Mapped(map) => map,
        };
        let start = all.as_ptr().addr().wrapping_neg() & Self::padding(len);
        &mut all[start..][..len]
    }
}

/// The primary side of a buffer. Its bytes are always initialised.
pub struct HostMemory {
    start: NonNull<u8>,
    len: usize,
    owner: HostOwner,
}

enum HostOwner {
    Pool(Option<Block>),
    System { _block: Block },
    Foreign { _keep_alive: Arc<dyn Any + Send + Sync> },
}

// SAFETY: the memory belongs to `owner`, which is `Send`, and `start` is only an address within it.
unsafe impl Send for HostMemory {}

impl HostMemory {
    /// `len` bytes aligned to at least 16. They hold leftovers unless `zeroed` is set.
    pub fn allocate(len: usize, zeroed: bool) -> Result<Self> {
        let exhausted = || error!(Memory, "an array of {len} bytes is too large to allocate on the host");
        let is_pooled = len >= SMALLEST_POOLED;
        let mut block = match is_pooled.then(|| recycle(len)).flatten() {
            Some(mut block) => {
                block.bytes_mut(len)[..if zeroed { len } else { 0 }].fill(0);
                block
            }
            None => Block::new(if is_pooled { size_class(len) } else { len }).ok_or_else(exhausted)?,
        };
        let start = NonNull::from(block.bytes_mut(len)).cast();
        let owner =
            if is_pooled { HostOwner::Pool(Some(block)) } else { HostOwner::System { _block: block } };
        Ok(Self { start, len, owner })
    }

    /// Memory for weights that are too small for huge pages of their own. Those that a thread makes in turn share a
    /// mapping, which lives as long as any of them. On huge pages, one core streams them a quarter faster.
    pub(crate) fn among_weights(len: usize) -> Option<Self> {
        const SLAB_BYTES: usize = 64 << 20;
        thread_local!(static SLAB: RefCell<(Weak<MmapRaw>, usize)> = const { RefCell::new((Weak::new(), 0)) });
        (SMALLEST_MAPPED..SMALLEST_IN_HUGE_PAGES).contains(&len).then_some(())?;
        SLAB.with_borrow_mut(|(latest, used)| {
            let (slab, offset) = match latest.upgrade().filter(|_| *used + len <= SLAB_BYTES) {
                Some(slab) => (slab, *used),
                None => (Arc::new(MmapRaw::from(map_block(SLAB_BYTES).ok()?)), 0),
            };
            (*latest, *used) = (Arc::downgrade(&slab), (offset + len).next_multiple_of(64));
            // SAFETY: these bytes of the mapping have not been handed out before.
            Some(unsafe { Self::foreign(NonNull::new(slab.as_mut_ptr().add(offset))?, len, slab) })
        })
    }

    /// Has the memory go back to the system when it is dropped. The pool is for sizes that come again.
    pub(crate) fn bypass_pool(&mut self) {
        if let HostOwner::Pool(block) = &mut self.owner
            && let Some(block) = block.take()
        {
            self.owner = HostOwner::System { _block: block };
        }
    }

    /// Memory that something else owns, such as part of a mapped file.
    ///
    /// # Safety
    /// While `owner` lives, `start` must be valid for reads and writes of `len` initialised bytes that
    /// nothing else accesses.
    pub unsafe fn foreign(start: NonNull<u8>, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { start, len, owner: HostOwner::Foreign { _keep_alive: owner } }
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: every constructor provides `len` initialised bytes. Pointers to them exist only within
        // guards, and a buffer calls this only on a side that no guard is using.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        let HostOwner::Pool(block) = &mut self.owner else { return };
        let mut pool = lock(&POOL);
        pool.extend(block.take());
        while pool.len() > MOST_POOLED_BLOCKS
            || pool.iter().map(Block::capacity).sum::<usize>() > MOST_POOLED_BYTES
        {
            pool.remove(0);
        }
    }
}

/// Large blocks ask for huge pages, which spare them most page faults and misses in the TLB.
fn map_block(len: usize) -> std::io::Result<MmapMut> {
    let block = MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    if len >= SMALLEST_IN_HUGE_PAGES {
        let _best_effort = block.advise(memmap2::Advice::HugePage);
    }
    Ok(block)
}

/// `len` rounded up by at most an eighth, so that an array that grows a little in each run finds an earlier one's block.
/// Huge pages have few faults to spare, and would make the surplus resident.
fn size_class(len: usize) -> usize {
    if len < SMALLEST_IN_HUGE_PAGES { len.next_multiple_of(1 << (len.ilog2() - 3)) } else { len }
}

/// A pooled block that fits `len` closely. Failing that, frees as much as is about to be allocated, so that
/// the pool does not raise the peak.
fn recycle(len: usize) -> Option<Block> {
    let mut pool = lock(&POOL);
    if let Some(position) =
        pool.iter().rposition(|block| (len..=len.saturating_add(len / 4)).contains(&block.capacity()))
    {
        return Some(pool.remove(position));
    }
    let mut freed = 0;
    while freed < len && !pool.is_empty() {
        freed += pool.remove(0).capacity();
    }
    None
}

pub(crate) fn release_pool() {
    lock(&POOL).clear();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_does_not_grow_when_sizes_vary() {
        let pooled = || lock(&POOL).iter().map(Block::capacity).sum::<usize>();
        let largest = 320 * SMALLEST_POOLED;
        for turn in 0..2000 {
            let len = SMALLEST_POOLED + turn * 104_729 % (largest - SMALLEST_POOLED);
            let mut memory = HostMemory::allocate(len, true).unwrap();
            assert_eq!(std::mem::replace(&mut memory.bytes_mut()[SMALLEST_POOLED - 1], 1), 0);
            drop(memory);
            assert!(pooled() <= 2 * largest, "{} bytes are pooled after {turn} turns", pooled());
        }
        release_pool();
        assert_eq!(pooled(), 0);
    }
}
