//! Files whose bytes arrays use in place.

use std::{fs::File, ops::Range, path::Path, sync::Arc};

use memmap2::Mmap;
use ndgraph_shape::{DType, Result, ShapeInfo, ensure};

use super::{in_file, open_regular};
use crate::{
    NDArray,
    mapping::{Mapping, Region},
};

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
    contents: Mapping,
}

impl MappedFile {
    /// Maps a regular file. Errors name it; those of the other methods do not.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        in_file(path.as_ref(), || Self::new(&open_regular(path.as_ref())?))
    }

    pub(super) fn new(file: &File) -> Result<Self> {
        // SAFETY: nothing here writes the file, and the type's documentation asks the same of others.
        Ok(Self { contents: Mapping::File(Arc::new(unsafe { Mmap::map(file) }?)) })
    }

    /// Stands for a file with these contents.
    pub fn in_memory(contents: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self { contents: Mapping::Memory(Arc::new(contents)) }
    }

    /// The file's contents, whatever has been written to its arrays.
    pub fn bytes(&self) -> &[u8] {
        self.contents.bytes()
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
        let (needed, len) = (info.len() * info.dtype().size(), self.bytes().len());
        ensure!(
            range.start.max(range.end) <= len,
            Format,
            "the file is cut off: it has {len} bytes, but {info} lies at bytes {range:?}"
        );
        ensure!(range.len() == needed, Format, "{info} needs {needed} bytes, not {}", range.len());
        Ok(Region { mapping: self.contents.clone(), range })
    }

    /// Gives back the pages of `part` of [`bytes`](Self::bytes), once it has been copied or decoded.
    pub fn done_with(&self, part: &[u8]) {
        let start = part.as_ptr().addr().wrapping_sub(self.bytes().as_ptr().addr());
        if part.len() >= SMALLEST_MAPPED && start < self.bytes().len() {
            self.contents.evict(start..start + part.len());
        }
    }
}
