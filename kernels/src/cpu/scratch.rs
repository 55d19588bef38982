//! Per-thread working memory, so that a warm kernel does not call the allocator.

use std::cell::RefCell;

use ndgraph_runtime::HostMemory;
use ndgraph_shape::Result;

/// Larger blocks are freed after use, which bounds what a thread keeps.
const LARGEST_KEPT: usize = 8 << 20;
const CACHE_LINE: usize = 64;

thread_local! {
    /// A stack, because uses nest.
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` a slice of `len` leftover values that starts on a cache line.
#[inline(always)]
pub fn with_scratch<T: bytemuck::Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len * size_of::<T>();
    let mut block = take(bytes + CACHE_LINE);
    let skipped = block.as_ptr().align_offset(CACHE_LINE);
    let result = work(bytemuck::cast_slice_mut(&mut block[skipped..][..bytes]));
    give_back(block);
    result
}

/// For a length that may be that of a whole array, so that a shortage of memory must be an error.
#[inline(always)]
pub fn try_with_scratch<T: bytemuck::Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
    let bytes = len * size_of::<T>();
    let mut large = (bytes > LARGEST_KEPT).then(|| HostMemory::allocate(bytes, false)).transpose()?;
    Ok(with_scratch(if large.is_some() { 0 } else { len }, |small| {
        work(large.as_mut().map_or(small, |large| bytemuck::cast_slice_mut(large.bytes_mut())))
    }))
}

fn take(bytes: usize) -> Vec<u8> {
    SPARE.with_borrow_mut(Vec::pop).filter(|block| block.len() >= bytes).unwrap_or_else(|| vec![0; bytes])
}

fn give_back(block: Vec<u8>) {
    if block.len() <= LARGEST_KEPT {
        SPARE.with_borrow_mut(|spare| spare.push(block));
    }
}
