//! Guards: the only way from an array to a pointer.

use std::ffi::c_void;

use ndgraph_shape::{Result, ensure, error};
use smallvec::SmallVec;

use crate::{
    Element, LaunchContext, NDArray, Operand,
    buffer::{Access, Buffer, claim},
    cache::lock,
    cuda::{SMALLEST_PINNED_COPY, Stream},
};

/// Claims on some arrays' buffers, with one side of each made ready. Dropping it registers the use.
///
/// Its raw pointers keep it on the thread that holds the claims.
pub struct Guard<'a> {
    stream: Option<&'a Stream>,
    /// In order of address, so that two guards cannot each hold what the other needs.
    claimed: SmallVec<[Claimed<'a>; 4]>,
    /// If preparing fails partway, no write took place and none may be registered.
    prepared: bool,
}

struct Claimed<'a> {
    buffer: &'a Buffer,
    access: Access,
    base: *mut u8,
}

impl<'a> Guard<'a> {
    /// Prepares the special side for work on `stream`, or the primary side if there is none.
    pub fn prepare(
        stream: Option<&'a Stream>,
        writes: impl IntoIterator<Item = &'a NDArray>,
        reads: impl IntoIterator<Item = &'a NDArray>,
    ) -> Result<Self> {
        let mut uses = SmallVec::<[(&NDArray, Access); 4]>::new();
        for array in writes {
            let (info, strides) = (array.shape_info(), array.strides());
            ensure!(
                !info.may_overlap_itself(),
                Value,
                "cannot write to {info} with strides {strides:?}: its elements overlap"
            );
            uses.push((array, if array.covers_buffer() { Access::Overwrite } else { Access::Update }));
        }
        reads.into_iter().for_each(|array| uses.push((array, Access::Read)));
        uses.sort_unstable_by_key(|(array, _)| array.buffer_id());

        let mut guard = Self { stream, claimed: SmallVec::new(), prepared: false };
        for views in uses.chunk_by(|a, b| a.0.shares_buffer(b.0)) {
            let (buffer, first) = (views[0].0.buffer(), views[0].1);
            ensure!(
                !buffer.is_placeholder,
                Undetermined,
                "an array's values are not known while a graph is planned"
            );
            let access = if views.iter().all(|view| view.1 == first) { first } else { Access::Update };
            let is_away = buffer.loan.get().map_or(Ok(false), |loan| loan.is_away(access, stream))?;
            let mut state = claim::acquire(buffer, access)?;
            if is_away {
                state.forget_copy(stream);
            }
            let base = match stream {
                Some(stream) => state.prepare_special(buffer.bytes, access, stream),
                None => state.prepare_primary(buffer.bytes, access),
            };
            drop(state);
            guard.claimed.push(Claimed {
                buffer,
                access,
                base: *base.as_ref().unwrap_or(&std::ptr::null_mut()),
            });
            base?;
        }
        guard.prepared = true;
        Ok(guard)
    }

    /// Starts to upload the large ones of `arrays` beside the work that is queued on `stream`, and not after it.
    pub fn upload_ahead(stream: &Stream, arrays: &[&NDArray]) -> Result<()> {
        let is_due = |array: &&&NDArray| {
            // A shared buffer would be uploaded again by the use itself.
            array.buffer().bytes >= SMALLEST_PINNED_COPY
                && array.buffer().loan.get().is_none()
                && lock(&array.buffer().state).needs_upload()
        };
        arrays
            .iter()
            .filter(is_due)
            .try_for_each(|array| Guard::prepare(Some(&stream.for_uploads()?), [], [*array]).map(drop))
    }

    /// Notes that all writes to `array` are queued, so that its download can run beside later work.
    pub fn mark_written(&self, array: &NDArray) -> Result<()> {
        self.operand(array).and_then(|_| lock(&array.buffer().state).mark_written())
    }

    /// The operand for `array`, which must be a view of a buffer that was prepared.
    pub fn operand<'b>(&self, array: &'b NDArray) -> Result<Operand<'b>> {
        let wanted: *const Buffer = &**array.buffer();
        let position = self.claimed.binary_search_by_key(&wanted, |claimed| claimed.buffer);
        let position = position.map_err(|_| error!(Value, "the array was not prepared by this guard"))?;
        let first = self.claimed[position].base.wrapping_add(array.byte_offset());
        Ok(Operand::new(first, array.shape_info()))
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        for claimed in &self.claimed {
            let mut state = lock(&claimed.buffer.state);
            if self.prepared {
                state.register(claimed.access, self.stream);
                claimed.buffer.loan.get().inspect(|loan| loan.register(claimed.access));
            }
            claim::release(claimed.buffer, state);
        }
    }
}

/// Access to arrays on the host, from [`NDArray::prepare_primary_use`].
pub struct PrimaryUse<'a> {
    guard: Guard<'a>,
    writes: SmallVec<[&'a NDArray; 2]>,
}

/// Access to arrays on a GPU, from [`LaunchContext::prepare_special_use`].
pub struct SpecialUse<'a> {
    guard: Guard<'a>,
}

impl NDArray {
    /// Brings the host side of the arrays up to date and locks them: `writes` for this guard alone, `reads`
    /// against writers.
    ///
    /// An array that is only in `writes` and covers its whole buffer is not copied from the device, so every
    /// element must be written. List it in `reads` too to keep its contents.
    pub fn prepare_primary_use<'a>(writes: &[&'a Self], reads: &[&'a Self]) -> Result<PrimaryUse<'a>> {
        let guard = Guard::prepare(None, writes.iter().copied(), reads.iter().copied())?;
        Ok(PrimaryUse { guard, writes: SmallVec::from_slice(writes) })
    }
}

impl LaunchContext {
    /// Like [`NDArray::prepare_primary_use`] for the device side. Work that is queued on this context's stream
    /// while the guard lives is ordered after earlier uses of the arrays, on any stream.
    pub fn prepare_special_use<'a>(
        &'a self,
        writes: &[&'a NDArray],
        reads: &[&'a NDArray],
    ) -> Result<SpecialUse<'a>> {
        let stream = self
            .stream()
            .ok_or_else(|| error!(Device, "the CPU has no special side; use prepare_primary_use"))?;
        Ok(SpecialUse { guard: Guard::prepare(Some(stream), writes.iter().copied(), reads.iter().copied())? })
    }
}

impl PrimaryUse<'_> {
    /// The elements of a prepared array that is dense in c order.
    pub fn slice<'s, T: Element>(&'s self, array: &'s NDArray) -> Result<&'s [T]> {
        array.expect_dtype(T::DTYPE)?;
        // SAFETY: the claim keeps other writers out, and `slice_mut` cannot be called while `self` is borrowed.
        unsafe { self.guard.operand(array)?.as_slice() }
    }

    /// The elements of one of the guard's `writes`, which must be dense in c order.
    pub fn slice_mut<'s, T: Element>(&'s mut self, array: &'s NDArray) -> Result<&'s mut [T]> {
        array.expect_dtype(T::DTYPE)?;
        let is_written = self.writes.iter().any(|written| written.shares_buffer(array));
        ensure!(is_written, Value, "the array was not prepared for writing");
        // SAFETY: the claim is exclusive, `self` is borrowed mutably, and users' bool arrays hold only 0 and 1.
        unsafe { self.guard.operand(array)?.as_mut_slice() }
    }

    /// Ends the use, as dropping the guard does. The device side of what was written becomes stale.
    pub fn register_primary_use(self) {}
}

impl SpecialUse<'_> {
    /// The device address of a prepared array's first element; null if the buffer is empty.
    pub fn device_ptr(&self, array: &NDArray) -> Result<*mut c_void> {
        Ok(self.guard.operand(array)?.address().cast())
    }

    /// Ends the use, as dropping the guard does, without waiting for queued work. The host side of what was
    /// written becomes stale.
    pub fn register_special_use(self) {}
}
