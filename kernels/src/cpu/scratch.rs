//! Per-thread working memory, so that a warm kernel does not call the allocator.

use std::cell::RefCell;

use ndgraph_runtime::{HostMemory, fallible::try_vec};
use ndgraph_shape::Result;

/// Larger blocks are freed after use, which bounds what a thread keeps.
const LARGEST_KEPT: usize = 8 << 20;
const CACHE_LINE: usize = 64;

thread_local! {
    /// A stack, because uses nest.
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Lends `work` a slice of `len` leftover values that starts on a cache line. `len` must have a bound that no input
/// can raise.
#[inline(always)]
pub fn with_scratch<T: bytemuck::Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> R {
    let bytes = len * size_of::<T>();
    let mut block = spare(bytes).unwrap_or_else(|| vec![0; bytes + CACHE_LINE]);
    let result = work(bytemuck::cast_slice_mut(aligned(&mut block, bytes)));
    give_back(block);
    result
}

/// For a length that grows with the input, so that a shortage of memory must be an error.
#[inline(always)]
pub fn try_with_scratch<T: bytemuck::Pod, R>(len: usize, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
    let bytes = len.saturating_mul(size_of::<T>());
    let mut large = (bytes > LARGEST_KEPT).then(|| HostMemory::allocate(bytes, false)).transpose()?;
    let kept = if large.is_some() { 0 } else { bytes };
    let mut block = spare(kept).map_or_else(|| try_vec(0, kept + CACHE_LINE), Ok)?;
    let result = work(bytemuck::cast_slice_mut(
        large.as_mut().map_or(aligned(&mut block, kept), HostMemory::bytes_mut),
    ));
    give_back(block);
    Ok(result)
}

fn spare(bytes: usize) -> Option<Vec<u8>> {
    SPARE.with_borrow_mut(Vec::pop).filter(|block| block.len() >= bytes + CACHE_LINE)
}

#[inline(always)]
fn aligned(block: &mut [u8], bytes: usize) -> &mut [u8] {
    let skipped = block.as_ptr().align_offset(CACHE_LINE);
    &mut block[skipped..][..bytes]
}

fn give_back(block: Vec<u8>) {
    if block.len() <= LARGEST_KEPT {
        SPARE.with_borrow_mut(|spare| spare.push(block));
    }
}
