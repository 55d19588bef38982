//! The pages of a mapped file, which a buffer can use in place of host memory.

use std::{ops::Range, sync::Arc};

use memmap2::Mmap;

/// What kernels need of an array that they read in place.
const ALIGNMENT: usize = 16;
/// Reading one mapped byte can make this much around it resident.
const RESIDENT_SPAN: usize = 2 << 20;

/// It is never written, so its pages can be given back at any time. Clones share it.
#[derive(Clone)]
pub(crate) enum Mapping {
    File(Arc<Mmap>),
    /// A file's contents that a caller has read, which stay until the last clone goes.
    Memory(Arc<dyn AsRef<[u8]> + Send + Sync>),
}

/// Bytes that lie inside a mapped file.
pub(crate) struct Region {
    pub(crate) mapping: Mapping,
    pub(crate) range: Range<usize>,
}

impl Mapping {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::File(pages) => pages,
            Self::Memory(contents) => (**contents).as_ref(),
        }
    }

    /// Gives back the pages in and around `range`, so that the data is not resident twice.
    #[cfg(unix)]
    pub(crate) fn evict(&self, range: Range<usize>) {
        let Self::File(pages) = self else { return };
        let start = range.start.saturating_sub(RESIDENT_SPAN);
        let end = pages.len().min(range.end + RESIDENT_SPAN);
        // SAFETY: the mapping is a read-only view of the file, so a later read finds the same bytes again.
        let _best_effort =
            unsafe { pages.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
    }

    #[cfg(not(unix))]
    pub(crate) fn evict(&self, _: Range<usize>) {}
}

impl Region {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.mapping.bytes()[self.range.clone()]
    }

    pub(crate) fn is_aligned(&self) -> bool {
        matches!(self.mapping, Mapping::File(_)) && self.range.start.is_multiple_of(ALIGNMENT)
    }

    /// `bytes` must be as long as the region.
    pub(crate) fn copy_to(&self, bytes: &mut [u8]) {
        for (chunk, start) in bytes.chunks_mut(RESIDENT_SPAN).zip(self.range.clone().step_by(RESIDENT_SPAN)) {
            let source = start..start + chunk.len();
            chunk.copy_from_slice(&self.mapping.bytes()[source.clone()]);
            self.mapping.evict(source);
        }
    }

    pub(crate) fn evict(&self) {
        self.mapping.evict(self.range.clone());
    }
}
