//! `NDArray`: a shared buffer, an offset and a layout.

mod create;
mod guard;
mod operators;
mod sharing;

use std::{fmt, sync::Arc};

use ndgraph_shape::{DType, LoopNest, Order, Result, ShapeInfo, Slice, ensure, error};

pub use self::guard::{Guard, PrimaryUse, SpecialUse};
pub use self::sharing::LendingTerms;
pub use self::{
    create::Nested,
    operators::{CallByName, OpInput},
};
use crate::{
    Device, Element, HostMemory, Scalar,
    buffer::{Access, Buffer, Origin, claim},
    dispatch,
    fallible::try_collect,
};

/// An n-dimensional array whose dtype is chosen at run time.
///
/// Cloning an array, or taking a view of it, shares its buffer. The buffer has a host side and a device side,
/// which are allocated and copied only when they are used.
#[derive(Clone)]
pub struct NDArray {
    buffer: Arc<Buffer>,
    /// Every constructor checks that all elements lie inside the buffer; kernels rely on it.
    offset: usize,
    info: ShapeInfo,
    device: Device,
}

/// Tells buffers apart for as long as they live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(usize);

impl NDArray {
    /// An array of zeros on the CPU.
    pub fn zeros(dtype: DType, shape: &[usize], order: Order) -> Result<Self> {
        Ok(Self::with_buffer(ShapeInfo::dense(dtype, shape, order)?, Origin::Zeros, Device::Cpu))
    }

    /// An array on the CPU with a copy of `elements`, which are in c order.
    pub fn from_slice<T: Element>(elements: &[T], shape: &[usize]) -> Result<Self> {
        let info = ShapeInfo::dense(T::DTYPE, shape, Order::C)?;
        ensure!(
            info.len() == elements.len(),
            Shape,
            "shape {shape:?} needs {} elements, not {}",
            info.len(),
            elements.len()
        );
        Self::from_bytes_with(info, |bytes| {
            bytes.copy_from_slice(bytemuck::cast_slice(elements));
            Ok(())
        })
    }

    /// An array of rank 0 on the CPU.
    pub fn scalar<T: Element>(value: T) -> Result<Self> {
        Self::from_slice(&[value], &[])
    }

    /// A c-order array of `values`, converted to `dtype` as the `cast` op would.
    #[doc(hidden)]
    pub fn from_scalars(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self> {
        let values = values.into_iter();
        dispatch!(dtype, T in ALL => Self::from_slice(&try_collect(values.map(T::from_scalar))?, shape))
    }

    /// An array of the dense layout `info`, whose bytes `fill` writes. Any non-zero byte is a true bool.
    #[doc(hidden)]
    pub fn from_bytes_with(info: ShapeInfo, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        let mut memory = HostMemory::allocate(info.len() * info.dtype().size(), false)?;
        fill(memory.bytes_mut())?;
        Self::from_memory(info, memory)
    }

    /// The same values, in host memory that suits weights which every run reads.
    #[doc(hidden)]
    pub fn into_weights(self) -> Result<Self> {
        let len = self.len() * self.dtype().size();
        let memory = self.info.is_dense(Order::C).then(|| HostMemory::among_weights(len)).flatten();
        let Some(mut memory) = memory else { return Ok(self) };
        let guard = Guard::prepare(None, [], [&self])?;
        // SAFETY: the guard keeps the `len` bytes of the dense array readable on the host.
        memory
            .bytes_mut()
            .copy_from_slice(unsafe { std::slice::from_raw_parts(guard.operand(&self)?.address(), len) });
        Self::from_memory(self.info.clone(), memory)
    }

    /// An array of the dense layout `info` over `memory`, which must be aligned for its dtype.
    #[doc(hidden)]
    pub fn from_memory(info: ShapeInfo, mut memory: HostMemory) -> Result<Self> {
        let (bytes, size) = (memory.bytes_mut(), info.dtype().size());
        let fits = info.reach() == (0..info.len() as isize) && bytes.len() == info.len() * size;
        ensure!(
            fits && bytes.as_ptr().addr() % size == 0,
            Format,
            "{} bytes do not hold {info}",
            bytes.len()
        );
        if info.dtype() == DType::Bool {
            bytes.iter_mut().filter(|byte| **byte > 1).for_each(|byte| *byte = 1);
        }
        Ok(Self::with_buffer(info, Origin::Host(memory), Device::Cpu))
    }

    /// An array of the dense layout `info`, not of bools, that reads `region` of a file.
    pub(crate) fn in_file(info: ShapeInfo, region: crate::mapping::Region) -> Result<Self> {
        let bytes = region.bytes().len();
        let fits = info.reach() == (0..info.len() as isize) && bytes == info.len() * info.dtype().size();
        ensure!(fits, Format, "{bytes} bytes do not hold {info}");
        Ok(Self::with_buffer(info, Origin::File(region), Device::Cpu))
    }

    /// Makes loaded weights independent of their file. If their first use is on a GPU, they keep no host memory after it.
    #[doc(hidden)]
    pub fn detach_from_file(&self) -> Result<()> {
        let mut state = claim::acquire(&self.buffer, Access::Update)?;
        let is_shared = self.buffer.loan.get().is_some();
        let outcome = if is_shared { Ok(()) } else { state.detach_from_file(self.buffer.bytes) };
        claim::release(&self.buffer, state);
        outcome
    }

    /// If the values are still those of a mapped file, frees the host memory that they take until their next use.
    #[doc(hidden)]
    pub fn leave_to_file(&self) {
        let mut state = crate::cache::lock(&self.buffer.state);
        if self.buffer.loan.get().is_none() {
            state.leave_to_file();
        }
    }

    /// Frees the host memory of an array that has all of its buffer. If it is used again, `rebuild` writes the buffer's bytes.
    #[doc(hidden)]
    pub fn leave_to(&self, rebuild: impl Fn(&mut [u8]) -> Result<()> + Send + 'static) {
        let mut state = crate::cache::lock(&self.buffer.state);
        if self.buffer.loan.get().is_none() && self.covers_buffer() && !self.info.may_overlap_itself() {
            state.leave_to(Box::new(rebuild));
        }
    }

    /// An array of the dense layout `info` for a kernel to fill. No memory is allocated until it is used.
    #[doc(hidden)]
    pub fn unfilled(info: ShapeInfo, device: Device) -> Self {
        // Leftover bytes are valid values of every dtype but bool.
        let origin = if info.dtype() == DType::Bool { Origin::Zeros } else { Origin::Unfilled };
        Self::with_buffer(info, origin, device)
    }

    /// An array of the layout `info` that stands for one of a later run. It has views, but never values.
    #[doc(hidden)]
    pub fn placeholder(info: ShapeInfo, device: Device) -> Self {
        Self::with_buffer(info, Origin::Placeholder, device)
    }

    #[doc(hidden)]
    pub fn is_placeholder(&self) -> bool {
        self.buffer.is_placeholder
    }

    fn with_buffer(info: ShapeInfo, origin: Origin, device: Device) -> Self {
        let reach = info.reach();
        Self::over(
            Buffer::new(reach.len() * info.dtype().size(), origin),
            reach.start.unsigned_abs(),
            info,
            device,
        )
    }

    /// Every element must lie inside `buffer`.
    pub(crate) fn over(buffer: Buffer, offset: usize, info: ShapeInfo, device: Device) -> Self {
        Self { buffer: Arc::new(buffer), offset, info, device }
    }

    /// `info` must place elements of the same size where this array's are.
    pub(crate) fn with_info(&self, info: ShapeInfo) -> Self {
        Self { buffer: Arc::clone(&self.buffer), info, ..*self }
    }

    /// The dtype, extents and strides.
    pub fn shape_info(&self) -> &ShapeInfo {
        &self.info
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.info.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.info.shape()
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        self.info.strides()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.info.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.info.len()
    }

    /// Whether an axis has extent 0.
    pub fn is_empty(&self) -> bool {
        self.info.is_empty()
    }

    /// How many elements into its buffer the array starts.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The device that ops on this array run on, unless a call names another.
    pub fn device(&self) -> Device {
        self.device
    }

    /// A view whose ops run on `device`. Data moves when an op needs it, and views on both devices see each
    /// other's writes. A buffer serves one GPU only.
    pub fn to_device(&self, device: Device) -> Self {
        Self { device, ..self.clone() }
    }

    /// Whether the two are views of one buffer.
    pub fn shares_buffer(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer)
    }

    /// Whether each index names the same element in both.
    #[doc(hidden)]
    pub fn is_same_view(&self, other: &Self) -> bool {
        self.shares_buffer(other) && self.offset == other.offset && self.info == other.info
    }

    #[doc(hidden)]
    pub fn byte_offset(&self) -> usize {
        self.offset * self.dtype().size()
    }

    /// A view of part of `axis`.
    pub fn slice(&self, axis: usize, slice: impl Into<Slice>) -> Result<Self> {
        let (info, shift) = self.info.slice(axis, slice.into())?;
        self.view(info, shift)
    }

    /// A view whose axis `i` is this array's axis `axes[i]`.
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.view(self.info.permute(axes)?, 0)
    }

    /// A read-only view repeated to `shape`, by NumPy's rule.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        self.view(self.info.broadcast_to(shape)?, 0)
    }

    /// A view of the same elements, in c order, under another shape. If the strides allow none, this is an
    /// error, whereas the `reshape` op copies.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        let needs_copy = || {
            error!(Shape, "{} with strides {:?} has no view of shape {shape:?}", self.info, self.strides())
        };
        self.view(self.info.reshape(shape)?.ok_or_else(needs_copy)?, 0)
    }

    /// A view with any layout of this dtype, starting `shift` elements after this array does.
    pub fn view(&self, info: ShapeInfo, shift: isize) -> Result<Self> {
        self.expect_dtype(info.dtype())?;
        let capacity = (self.buffer.bytes / self.dtype().size()) as i128;
        let first = if info.is_empty() { 0 } else { self.offset as i128 + shift as i128 };
        let reach = info.reach();
        let inside = first + reach.start as i128 >= 0 && first + reach.end as i128 <= capacity;
        ensure!(inside, Shape, "a view of {info} at offset {first} leaves its buffer of {capacity} elements");
        Ok(Self { buffer: Arc::clone(&self.buffer), offset: first as usize, info, device: self.device })
    }

    /// The elements in c order. Waits for the device if it is still writing them.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_dtype(T::DTYPE)?;
        if T::DTYPE == DType::Bool && self.is_shared() {
            // Another library's true may be any byte but 0, which a Rust bool may not.
            let bytes = self.bytes_as(DType::UInt8)?.to_vec::<u8>()?;
            return try_collect(bytes.into_iter().map(|byte| T::from_scalar(byte.to_scalar())));
        }
        let mut elements = Vec::new();
        elements
            .try_reserve_exact(self.len())
            .map_err(|_| error!(Memory, "{} is too large to allocate", self.info))?;
        let guard = Guard::prepare(None, [], [self])?;
        let first = guard.operand(self)?.address().cast::<T>();
        let nest = LoopNest::new(self.shape(), 0..self.rank(), &[&self.info]);
        let step = nest.inner_stride(0);
        nest.for_each_run(0, 0..nest.len(), |run| {
            // SAFETY: the guard covers the buffer, and the nest visits only elements of this view.
            elements.extend(
                (0..run.len as isize).map(|index| unsafe { *first.offset(run.offset + index * step) }),
            );
        });
        Ok(elements)
    }

    /// The only element, which must be a `T`.
    pub fn item<T: Element>(&self) -> Result<T> {
        ensure!(self.len() == 1, Shape, "only an array of one element has an item, not {}", self.info);
        Ok(self.to_vec()?[0])
    }

    /// The elements in c order, whatever their dtype.
    #[doc(hidden)]
    pub fn to_scalars(&self) -> Result<Vec<Scalar>> {
        dispatch!(self.dtype(), T in ALL => try_collect(self.to_vec::<T>()?.into_iter().map(T::to_scalar)))
    }

    #[doc(hidden)]
    pub fn buffer_id(&self) -> BufferId {
        BufferId(Arc::as_ptr(&self.buffer).addr())
    }

    #[doc(hidden)]
    pub fn buffer_bytes(&self) -> usize {
        self.buffer.bytes
    }

    /// Whether a view that does not overlap itself holds every element of its buffer.
    #[doc(hidden)]
    pub fn covers_buffer(&self) -> bool {
        self.len() * self.dtype().size() == self.buffer.bytes
    }

    pub(crate) fn buffer(&self) -> &Arc<Buffer> {
        &self.buffer
    }

    pub(crate) fn expect_dtype(&self, dtype: DType) -> Result<()> {
        ensure!(dtype == self.dtype(), DType, "the array holds {}, not {dtype}", self.dtype());
        Ok(())
    }
}

impl fmt::Debug for NDArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "NDArray({} on {}, strides {:?}, offset {})",
            self.info,
            self.device,
            self.strides(),
            self.offset
        )
    }
}
