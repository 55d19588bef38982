//! How much of a gradient's patches exists at once.

use ndgraph_kernels::nn::conv;

use crate::prelude::*;

/// The CPU's chunks of patches have about this many elements, so that they are read back from its cache.
const CPU_CHUNK: usize = 1 << 20;
/// A product over fewer pixels spends its time on reading the weights.
const FEWEST_CHUNK_PIXELS: usize = 512;

/// Nearly equal ranges of `count` items, each of which has `pixels` patches of `patch_len` elements.
pub(super) fn chunks(
    device: Device,
    count: usize,
    pixels: usize,
    patch_len: usize,
) -> impl Iterator<Item = std::ops::Range<usize>> {
    let elements = if device == Device::Cpu { CPU_CHUNK } else { conv::cuda::LARGEST_CHUNK };
    let most = ((elements / patch_len).max(FEWEST_CHUNK_PIXELS) / pixels).max(1);
    let len = count.div_ceil(count.div_ceil(most));
    // Whole multiples of 8 keep every chunk aligned.
    let len = if len > 8 { len.next_multiple_of(8) } else { len };
    (0..count).step_by(len).map(move |first| first..count.min(first + len))
}
