//! A buffer's two sides and the state machine that keeps them in step.
//!
//! The primary side is host memory and the special side is device memory. Each is allocated when it is
//! first used, and each is either current or stale. Using a side makes it current, by a copy from the
//! other side if the user needs the contents; finishing a write makes the other side stale. A buffer with
//! no current side has never been used.
//!
//! Until it is first written or detached, a buffer from a mapped file has the file as its primary side. Any host memory
//! that it has then is only an aligned copy, which can be freed and made again. A detached buffer whose first use is
//! on a GPU moves there, and frees its primary side.
//!
//! A weight that has been repacked frees its primary side too, and has it rebuilt from the packed form if it is used again.
//!
//! All of this happens under a claim (see `claim`), so a side never changes beneath a guard that uses it.

pub(crate) mod claim;
mod loan;

use std::sync::{Condvar, Mutex, OnceLock};

use ndgraph_shape::Result;

use self::claim::Claims;
pub(crate) use self::loan::Loan;
use crate::{
    HostMemory,
    cuda::{DeviceMemory, SMALLEST_PINNED_COPY, Stream},
    mapping::Region,
};

/// How a guard uses a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Writes some elements, or reads them too, so the contents must be current first.
    Update,
    /// Writes every element and reads none.
    Overwrite,
}

/// What a new buffer holds.
pub(crate) enum Origin {
    Host(HostMemory),
    Device(DeviceMemory),
    File(Region),
    Zeros,
    /// Leftovers, which its first user overwrites before anyone reads them.
    Unfilled,
    /// Nothing, ever.
    Placeholder,
}

/// Writes a buffer's contents again.
pub(crate) type Rebuild = Box<dyn Fn(&mut [u8]) -> Result<()> + Send>;

pub(crate) struct Buffer {
    pub(crate) bytes: usize,
    pub(crate) is_placeholder: bool,
    /// Set once another library shares the memory.
    pub(crate) loan: OnceLock<Loan>,
    pub(crate) state: Mutex<State>,
    pub(crate) released: Condvar,
}

pub(crate) struct State {
    pub(crate) claims: Claims,
    primary: Option<HostMemory>,
    /// Where the contents are in a file, until they are written.
    file: Option<Region>,
    /// What stands for the primary side while that is freed.
    rebuild: Option<Rebuild>,
    pub(crate) special: Option<DeviceMemory>,
    primary_is_current: bool,
    special_is_current: bool,
    /// New memory need not be cleared.
    filled_by_first_use: bool,
    /// It holds weights that the host has not used since they were loaded.
    moves_on_upload: bool,
}

impl Buffer {
    pub(crate) fn new(bytes: usize, origin: Origin) -> Self {
        let is_placeholder = matches!(origin, Origin::Placeholder);
        let filled_by_first_use = matches!(origin, Origin::Unfilled);
        let (primary, file, special) = match origin {
            Origin::Host(memory) => (Some(memory), None, None),
            Origin::File(region) => (None, Some(region), None),
            Origin::Device(memory) => (None, None, Some(memory)),
            _ => (None, None, None),
        };
        let state = State {
            claims: Claims::default(),
            primary_is_current: primary.is_some() || file.is_some(),
            primary,
            file,
            rebuild: None,
            special_is_current: special.is_some(),
            special,
            filled_by_first_use,
            moves_on_upload: false,
        };
        Self {
            bytes,
            is_placeholder,
            loan: OnceLock::new(),
            state: Mutex::new(state),
            released: Condvar::new(),
        }
    }
}

impl State {
    /// Readies the primary side for `access` and returns its address.
    pub(crate) fn prepare_primary(&mut self, bytes: usize, access: Access) -> Result<*mut u8> {
        self.moves_on_upload = false;
        self.rebuild_primary(bytes)?;
        if let (Some(region), None) = (&self.file, &self.primary) {
            if access == Access::Read && region.is_aligned() {
                return Ok(region.bytes().as_ptr().cast_mut());
            }
            region.copy_to(self.primary.insert(HostMemory::allocate(bytes, false)?).bytes_mut());
        }
        let must_download =
            self.special_is_current && !self.primary_is_current && access != Access::Overwrite;
        let primary = match &mut self.primary {
            Some(primary) => primary,
            absent => {
                absent.insert(HostMemory::allocate(bytes, !must_download && !self.filled_by_first_use)?)
            }
        };
        if must_download && let Some(special) = &self.special {
            special.download(primary.bytes_mut())?;
        }
        self.primary_is_current |= access != Access::Overwrite;
        Ok(primary.start())
    }

    /// Readies the special side for `access` by work on `stream`, and returns its address.
    pub(crate) fn prepare_special(
        &mut self,
        bytes: usize,
        access: Access,
        stream: &Stream,
    ) -> Result<*mut u8> {
        if bytes == 0 {
            return Ok(std::ptr::null_mut());
        }
        if !self.special_is_current || access != Access::Read {
            self.rebuild_primary(bytes)?;
        }
        let special = match &mut self.special {
            Some(special) => special,
            absent => absent.insert(DeviceMemory::allocate(bytes, stream)?),
        };
        let must_fill = !self.special_is_current && access != Access::Overwrite;
        if must_fill || access != Access::Read {
            special.order_write(stream)?;
        } else {
            special.order_read(stream)?;
        }
        if must_fill {
            match (&self.file, &self.primary) {
                (Some(region), _) => {
                    // SAFETY: the region has `bytes` bytes, which nothing writes.
                    unsafe { special.upload(region.bytes().as_ptr())? };
                    region.evict();
                }
                // SAFETY: the primary side has `bytes` bytes, and the caller's claim excludes any writer.
                (_, Some(primary)) if self.primary_is_current => unsafe { special.upload(primary.start())? },
                _ if self.filled_by_first_use => {}
                _ => special.clear()?,
            }
            self.special_is_current = true;
            // No guard or loan can point into the primary side, since making one ends `moves_on_upload`.
            if std::mem::take(&mut self.moves_on_upload) {
                (self.primary, self.primary_is_current) = (None, false);
            }
        }
        Ok(special.address())
    }

    /// Makes stale the side that `stream` selects, unless another claim is using it.
    pub(crate) fn forget_copy(&mut self, stream: Option<&Stream>) {
        if self.claims.is_sole() {
            *if stream.is_some() { &mut self.special_is_current } else { &mut self.primary_is_current } =
                false;
        }
    }

    /// Whether a use on a GPU would first have to copy the contents there.
    pub(crate) fn needs_upload(&self) -> bool {
        self.primary_is_current && !self.special_is_current
    }

    pub(crate) fn mark_written(&mut self) -> Result<()> {
        self.special.as_mut().map_or(Ok(()), DeviceMemory::mark_written)
    }

    /// Records that `access` took place, on the special side if there is a `stream`.
    pub(crate) fn register(&mut self, access: Access, stream: Option<&Stream>) {
        if let (Some(special), Some(stream)) = (&self.special, stream) {
            special.finish_use(stream);
        }
        if access != Access::Read {
            self.primary_is_current = stream.is_none();
            self.special_is_current = stream.is_some();
            self.filled_by_first_use = false;
            self.file = None;
        } else if let (Some(special), Some(stream)) = (&mut self.special, stream) {
            special.add_reader(stream);
        }
    }

    /// Copies the contents out of their file, if they are in one. The caller must hold the only claim.
    pub(crate) fn detach_from_file(&mut self, bytes: usize) -> Result<()> {
        if self.file.is_some() {
            self.prepare_primary(bytes, Access::Update)?;
            self.file = None;
        }
        if let Some(primary) = &mut self.primary {
            primary.bypass_pool();
            self.moves_on_upload = bytes >= SMALLEST_PINNED_COPY;
        }
        Ok(())
    }

    /// Frees the primary side, unless it is in use or is a file's.
    pub(crate) fn leave_to(&mut self, rebuild: Rebuild) {
        if self.file.is_none() && self.primary_is_current && self.claims.is_free() {
            self.primary.iter_mut().for_each(HostMemory::bypass_pool);
            (self.primary, self.rebuild) = (None, Some(rebuild));
        }
    }

    fn rebuild_primary(&mut self, bytes: usize) -> Result<()> {
        if let Some(rebuild) = &self.rebuild {
            let mut primary = HostMemory::allocate(bytes, false)?;
            rebuild(primary.bytes_mut())?;
            (self.primary, self.rebuild) = (Some(primary), None);
        }
        Ok(())
    }

    /// Gives back the host memory of contents that a file still holds.
    pub(crate) fn leave_to_file(&mut self) {
        let Some(region) = &self.file else { return };
        region.evict();
        if self.claims.is_free() {
            self.primary = None;
        }
    }
}
