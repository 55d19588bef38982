//! DLPack, through which arrays are shared with NumPy, PyTorch, CuPy and JAX. The layouts are those of `dlpack.h`.

use std::{
    any::Any,
    ffi::{CStr, c_void},
    ptr::NonNull,
    sync::Arc,
};

use ndgraph::{DType, Device, MAX_RANK, NDArray, Order, Result, ShapeInfo, Stream};
use ndgraph_runtime::LendingTerms;
use ndgraph_shape::{bail, ensure, error};
use pyo3::{ffi, prelude::*};
use smallvec::SmallVec;

use crate::{failure::Outcome, process};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPY: u64 = 2;
pub const VERSION: (u32, u32) = (1, 0);

#[repr(C)]
pub struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means c order.
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<T> = Option<unsafe extern "C" fn(*mut T)>;

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Deleter<Self>,
}

#[repr(C)]
pub struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    tensor: Tensor,
}

/// The two forms of a tensor with its deleter.
pub trait Managed: Sized + 'static {
    /// The capsule's name before and after a consumer takes it.
    const NAMES: [&CStr; 2];

    fn new(tensor: Tensor, flags: u64, deleter: Deleter<Self>) -> Self;
    fn deleter(&self) -> Deleter<Self>;
    /// The tensor and its flags.
    fn contents(&self) -> Result<(&Tensor, u64)>;
}

impl Managed for Unversioned {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(tensor: Tensor, _: u64, deleter: Deleter<Self>) -> Self {
        Self { tensor, context: std::ptr::null_mut(), deleter }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }

    fn contents(&self) -> Result<(&Tensor, u64)> {
        Ok((&self.tensor, 0))
    }
}

impl Managed for Versioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(tensor: Tensor, flags: u64, deleter: Deleter<Self>) -> Self {
        Self { version: VERSION.into(), context: std::ptr::null_mut(), deleter, flags, tensor }
    }

    fn deleter(&self) -> Deleter<Self> {
        self.deleter
    }

    fn contents(&self) -> Result<(&Tensor, u64)> {
        ensure!(self.version[0] == VERSION.0, Unsupported, "DLPack {} is not supported", self.version[0]);
        Ok((&self.tensor, self.flags))
    }
}

/// Calls the deleter when it is dropped.
pub struct Owner<M: Managed> {
    managed: NonNull<M>,
    /// The PyTorch tensor whose memory it is, which must hear of writes.
    tensor: Option<Py<PyAny>>,
}

// SAFETY: DLPack lets a deleter be called from any thread, and nothing else is done through a shared owner.
unsafe impl<M: Managed> Send for Owner<M> {}
// SAFETY: as for `Send`.
unsafe impl<M: Managed> Sync for Owner<M> {}

impl<M: Managed> Owner<M> {
    /// # Safety
    /// `managed` must be alive, and the caller's to delete.
    pub unsafe fn new(managed: NonNull<M>, tensor: Option<&Bound<'_, PyAny>>) -> Self {
        Self { managed, tensor: tensor.map(|tensor| tensor.clone().unbind()) }
    }

    fn contents(&self) -> Result<(&Tensor, u64)> {
        // SAFETY: the tensor lives as long as its owner.
        unsafe { self.managed.as_ref() }.contents()
    }

    pub fn device(&self) -> Result<Device> {
        device_of(self.contents()?.0.device.into())
    }

    pub fn into_array(self, mut terms: LendingTerms) -> Result<NDArray> {
        let ((tensor, flags), device) = (self.contents()?, self.device()?);
        let announced = terms.stream.as_ref().map_or(Device::Cpu, Stream::device);
        ensure!(device == announced, Device, "the array was said to be on {announced}, but is on {device}");
        let (info, first) = (layout(tensor)?, tensor.data.wrapping_add(tensor.byte_offset as usize));
        terms.is_read_only |= flags & READ_ONLY != 0;
        // SAFETY: the producer vouches for the memory until the deleter is called, and has ordered it for the stream.
        unsafe { NDArray::borrow(info, first, terms, Arc::new(self)) }
    }
}

impl<M: Managed> Drop for Owner<M> {
    fn drop(&mut self) {
        // SAFETY: this is the tensor's only owner, so it is alive and is deleted once.
        unsafe { self.managed.as_ref().deleter().map(|delete| delete(self.managed.as_ptr())) };
        // Unattached, PyO3 would keep the tensor and its memory until our next call.
        self.tensor.take().map(|tensor| Python::try_attach(|_| drop(tensor)));
    }
}

/// The PyTorch tensor behind the owner of a borrowed array.
pub fn tensor_of(owner: &(dyn Any + Send + Sync)) -> Option<&Py<PyAny>> {
    let versioned = owner.downcast_ref::<Owner<Versioned>>().map(|owner| &owner.tensor);
    versioned.or_else(|| Some(&owner.downcast_ref::<Owner<Unversioned>>()?.tensor))?.as_ref()
}

fn type_code(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 6,
        DType::BFloat16 => 4,
        _ if dtype.is_float() => 2,
        _ => u8::from(!ndgraph::DTypeSet::SIGNED.contains(dtype)),
    }
}

pub fn device_code(device: Device) -> (i32, i32) {
    if let Device::Cuda(ordinal) = device { (CUDA, ordinal.into()) } else { (CPU, 0) }
}

pub fn device_of((kind, ordinal): (i32, i32)) -> Result<Device> {
    match (kind, u16::try_from(ordinal)) {
        (CPU | CUDA_PINNED, _) => Ok(Device::Cpu),
        (CUDA, Ok(ordinal)) => Ok(Device::Cuda(ordinal)),
        _ => {
            bail!(Unsupported, "the array is on DLPack device type {kind}, which is neither the CPU nor CUDA")
        }
    }
}

/// Takes the array out of `capsule`, if that is an unused DLPack capsule. It came from `tensor`, if that is PyTorch's.
pub fn import(
    capsule: &Bound<'_, PyAny>,
    tensor: Option<&Bound<'_, PyAny>>,
    terms: impl FnOnce(Device) -> Outcome<LendingTerms>,
) -> Outcome<Option<NDArray>> {
    fn adopt<M: Managed>(
        owner: Owner<M>,
        terms: impl FnOnce(Device) -> Outcome<LendingTerms>,
    ) -> Outcome<NDArray> {
        let terms = terms(owner.device()?)?;
        Ok(owner.into_array(terms)?)
    }
    if let Some(owner) = take::<Versioned>(capsule, tensor) {
        return adopt(owner, terms).map(Some);
    }
    take::<Unversioned>(capsule, tensor).map(|owner| adopt(owner, terms)).transpose()
}

fn take<M: Managed>(capsule: &Bound<'_, PyAny>, tensor: Option<&Bound<'_, PyAny>>) -> Option<Owner<M>> {
    let (capsule, [fresh, used]) = (capsule.as_ptr(), M::NAMES.map(CStr::as_ptr));
    // SAFETY: a capsule of this name holds an `M`, and renaming it passes the duty to delete it to us.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, fresh) != 0).then_some(())?;
        let managed = NonNull::new(ffi::PyCapsule_GetPointer(capsule, fresh).cast())?;
        (ffi::PyCapsule_SetName(capsule, used) == 0).then(|| Owner::new(managed, tensor))
    }
}

fn layout(tensor: &Tensor) -> Result<ShapeInfo> {
    let &Tensor { code, bits, lanes, rank, .. } = tensor;
    let is_it = |dtype: &DType| (type_code(*dtype), 8 * dtype.size(), 1) == (code, bits.into(), lanes);
    let dtype = ndgraph::DTypeSet::ALL.iter().find(is_it);
    let dtype = dtype
        .ok_or_else(|| error!(DType, "there is no dtype for DLPack's type code {code} of {bits} bits"))?;
    ensure!(
        (0..=MAX_RANK as i32).contains(&rank),
        Shape,
        "the array has rank {rank}, and the limit is {MAX_RANK}"
    );
    // SAFETY: each list that is present has an entry for each axis.
    let list = |start: *const i64| (0..rank as usize).map(move |axis| unsafe { *start.add(axis) });
    let shape: SmallVec<[_; 5]> = list(tensor.shape).map(|extent| extent as usize).collect();
    if tensor.strides.is_null() || shape.contains(&0) {
        return ShapeInfo::dense(dtype, &shape, Order::C);
    }
    ShapeInfo::strided(
        dtype,
        &shape,
        &list(tensor.strides).map(|stride| stride as isize).collect::<SmallVec<[_; 5]>>(),
    )
}

/// What an exported tensor keeps alive. The tensor comes first, so that its address is this one's.
#[repr(C)]
struct Export<M> {
    managed: M,
    _extents_and_strides: Vec<i64>,
    _array: NDArray,
}

/// A capsule that shares `array`, for work on `stream` if it is on a GPU.
pub fn export<'py>(
    py: Python<'py>,
    array: NDArray,
    stream: Option<&Stream>,
    is_versioned: bool,
    is_copy: bool,
) -> Outcome<Bound<'py, PyAny>> {
    let (first, is_writable) = process::detach(py, || {
        array.lend(stream).map(|(first, is_writable)| (first.expose_provenance(), is_writable))
    })?;
    let extents = array.shape().iter().map(|&extent| extent as i64);
    let lists: Vec<_> = extents.chain(array.strides().iter().map(|&stride| stride as i64)).collect();
    let tensor = Tensor {
        data: std::ptr::with_exposed_provenance_mut(first),
        device: device_code(array.device()).into(),
        rank: array.rank() as i32,
        code: type_code(array.dtype()),
        bits: 8 * array.dtype().size() as u8,
        lanes: 1,
        shape: lists.as_ptr(),
        strides: lists[array.rank()..].as_ptr(),
        byte_offset: 0,
    };
    let flags = if is_writable { 0 } else { READ_ONLY } | if is_copy { IS_COPY } else { 0 };
    let wrap = if is_versioned { wrap::<Versioned> } else { wrap::<Unversioned> };
    Ok(wrap(py, tensor, flags, lists, array)?)
}

fn wrap<M: Managed>(
    py: Python<'_>,
    tensor: Tensor,
    flags: u64,
    lists: Vec<i64>,
    array: NDArray,
) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete<M>(managed: *mut M) {
        // SAFETY: it is the first field of the box below, and a consumer deletes it once.
        drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
    }
    unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
        let name = M::NAMES[0].as_ptr();
        // SAFETY: a capsule that still has its first name owns its tensor.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, name) != 0 {
                delete::<M>(ffi::PyCapsule_GetPointer(capsule, name).cast());
            }
        }
    }
    let export =
        Export { managed: M::new(tensor, flags, Some(delete)), _extents_and_strides: lists, _array: array };
    // SAFETY: the name is static, and the new capsule owns the box.
    unsafe {
        let pointer = Box::into_raw(Box::new(export)).cast();
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(pointer, M::NAMES[0].as_ptr(), Some(delete_unless_taken::<M>)),
        )
    }
}
