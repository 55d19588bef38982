//! Files whose bytes arrays use in place.

use std::{fs::File, ops::Range, path::Path, sync::Arc};

use memmap2::Mmap;
use ndgraph_shape::{DType, Result, ShapeInfo, ensure};

use super::{in_file, open_regular};
use crate::NDArray;

/// What kernels need of an array that they read in place.
const ALIGNMENT: usize = 16;
/// Reading one mapped byte can make this much around it resident.
const RESIDENT_SPAN: usize = 2 << 20;
/// A smaller array is copied, since it would keep more of the file resident than it takes itself.
const SMALLEST_MAPPED: usize = 64 << 10;

/// [`MappedFile::array`] or [`MappedFile::copy`].
pub(super) type Extract = fn(&MappedFile, ShapeInfo, Range<usize>) -> Result<NDArray>;

/// A file mapped into memory. Clones share the mapping.
///
/// As with any mapping, the file must not be changed in place while it or its arrays are in use. Replacing it,
/// as [`write_atomically`](super::write_atomically) does, is fine.
#[derive(Clone)]
pub struct MappedFile {
    /// It is never written, so its pages can be given back at any time.
    contents: Arc<Mmap>,
}

/// Bytes that lie inside a mapped file.
pub(crate) struct Region {
    file: MappedFile,
    range: Range<usize>,
}

impl MappedFile {
    /// Maps a regular file. Errors name it; those of the other methods do not.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        in_file(path.as_ref(), || Self::new(&open_regular(path.as_ref())?))
    }

    pub(super) fn new(file: &File) -> Result<Self> {
        // SAFETY: nothing here writes the file, and the type's documentation asks the same of others.
        Ok(Self { contents: Arc::new(unsafe { Mmap::map(file) }?) })
    }

    /// The file's contents, whatever has been written to its arrays.
    pub fn bytes(&self) -> &[u8] {
        &self.contents
    }

    /// The array of the dense layout `info` that `range` of the file holds.
    ///
    /// A large one stays in the file. It is copied only when it is written, or read on the host without being aligned.
    pub fn array(&self, info: ShapeInfo, range: Range<usize>) -> Result<NDArray> {
        // Bytes must be checked before they are read as bools.
        if range.len() < SMALLEST_MAPPED || info.dtype() == DType::Bool {
            return self.copy(info, range);
        }
        let region = self.region(&info, range)?;
        // Parsing has read around it.
        region.evict();
        NDArray::in_file(info, region)
    }

    /// Like [`Self::array`], but always a copy, which does not depend on the file.
    pub(super) fn copy(&self, info: ShapeInfo, range: Range<usize>) -> Result<NDArray> {
        let region = self.region(&info, range)?;
        NDArray::from_bytes_with(info, |bytes| {
            region.copy_to(bytes);
            Ok(())
        })
    }

    fn region(&self, info: &ShapeInfo, range: Range<usize>) -> Result<Region> {
        let (needed, len) = (info.len() * info.dtype().size(), self.contents.len());
        ensure!(
            range.start.max(range.end) <= len,
            Format,
            "the file is cut off: it has {len} bytes, but {info} lies at bytes {range:?}"
        );
        ensure!(range.len() == needed, Format, "{info} needs {needed} bytes, not {}", range.len());
        Ok(Region { file: self.clone(), range })
    }

    /// Gives back the pages of `part` of [`bytes`](Self::bytes), once it has been copied or decoded.
    pub fn done_with(&self, part: &[u8]) {
        let start = part.as_ptr().addr().wrapping_sub(self.contents.as_ptr().addr());
        if part.len() >= SMALLEST_MAPPED && start < self.contents.len() {
            self.evict(start..start + part.len());
        }
    }

    /// Gives back the pages in and around `range`, so that the data is not resident twice.
    #[cfg(unix)]
    fn evict(&self, range: Range<usize>) {
        let start = range.start.saturating_sub(RESIDENT_SPAN);
        let end = self.contents.len().min(range.end + RESIDENT_SPAN);
        // SAFETY: the mapping is a read-only view of the file, so a later read finds the same bytes again.
        let _best_effort = unsafe {
            self.contents.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start)
        };
    }

    #[cfg(not(unix))]
    fn evict(&self, _: Range<usize>) {}
}

impl Region {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.file.contents[self.range.clone()]
    }

    pub(crate) fn is_aligned(&self) -> bool {
        self.range.start.is_multiple_of(ALIGNMENT)
    }

    /// `bytes` must be as long as the region.
    pub(crate) fn copy_to(&self, bytes: &mut [u8]) {
        for (chunk, start) in bytes.chunks_mut(RESIDENT_SPAN).zip(self.range.clone().step_by(RESIDENT_SPAN)) {
            let source = start..start + chunk.len();
            chunk.copy_from_slice(&self.file.contents[source.clone()]);
            self.file.evict(source);
        }
    }

    pub(crate) fn evict(&self) {
        self.file.evict(self.range.clone());
    }
}
