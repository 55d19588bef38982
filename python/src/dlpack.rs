//! DLPack, through which arrays are shared with NumPy, PyTorch, CuPy and JAX. The layouts are those of `dlpack.h`.

use std::{
    ffi::{CStr, c_void},
    ptr::NonNull,
    sync::Arc,
};

use ndgraph::{DType, Device, MAX_RANK, NDArray, Order, Result, ShapeInfo, Stream};
use ndgraph_shape::{bail, ensure, error};
use pyo3::{ffi, intern, prelude::*};
use smallvec::SmallVec;

use crate::failure::Outcome;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_PINNED: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPY: u64 = 2;
pub const VERSION: (u32, u32) = (1, 0);

#[repr(C)]
struct Tensor {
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
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<Self>,
    flags: u64,
    tensor: Tensor,
}

/// `DLPackExchangeAPI`, through which a library lends its arrays with no call of Python.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    _older_and_allocator: [*const c_void; 2],
    lend: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut Versioned) -> i32,
    _other_conversions: [*const c_void; 2],
    current_stream: unsafe extern "C" fn(i32, i32, *mut usize) -> i32,
}

/// The two forms of a tensor with its deleter.
trait Managed: Sized + 'static {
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
struct Owner<M: Managed>(NonNull<M>);

// SAFETY: DLPack lets a deleter be called from any thread, and nothing else is done through a shared owner.
unsafe impl<M: Managed> Send for Owner<M> {}
// SAFETY: as for `Send`.
unsafe impl<M: Managed> Sync for Owner<M> {}

impl<M: Managed> Drop for Owner<M> {
    fn drop(&mut self) {
        // SAFETY: this is the tensor's only owner, so it is alive and is deleted once.
        unsafe { self.0.as_ref().deleter().map(|delete| delete(self.0.as_ptr())) };
    }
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

/// Takes the array out of `capsule`, if that is an unused DLPack capsule. `stream` gives the one that it is ready for.
pub fn import(
    capsule: &Bound<'_, PyAny>,
    stream: impl FnOnce(Device) -> Outcome<Stream>,
) -> Outcome<Option<NDArray>> {
    if let Some(owner) = take::<Versioned>(capsule) {
        return adopt(owner, stream).map(Some);
    }
    take::<Unversioned>(capsule).map(|owner| adopt(owner, stream)).transpose()
}

/// The array in `value`, if its own type has an [`Exchange`] that lends it, and if the stream that its library is
/// queueing work on `is_ours`.
pub fn exchange(
    value: &Bound<'_, PyAny>,
    is_ours: impl FnOnce(usize) -> bool,
    stream: impl FnOnce(Device, usize) -> Outcome<Stream>,
) -> Outcome<Option<NDArray>> {
    let (py, name) = (value.py(), intern!(value.py(), "__dlpack_c_exchange_api__"));
    // A subclass may stand for values that are not in its memory, and only `__dlpack__` refuses to drop a gradient.
    let members = value.get_type().getattr(intern!(py, "__dict__"))?;
    if !members.contains(name)?
        || value.getattr_opt(intern!(py, "requires_grad"))?.map_or(Ok(false), |flag| flag.is_truthy())?
    {
        return Ok(None);
    }
    let (capsule, mut managed, mut handle) = (members.get_item(name)?, std::ptr::null_mut(), 0);
    // SAFETY: a capsule of this name points to a table that lives as long as the process, and that has these functions
    // in this major version. Each either sets an exception or fills its last argument.
    let (owner, device) = unsafe {
        let table = ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dlpack_exchange_api".as_ptr());
        let table = table.cast::<Exchange>().as_ref().filter(|table| table.version[0] == VERSION.0);
        let lent =
            table.filter(|table| (table.lend)(value.as_ptr(), &mut managed) == 0).zip(NonNull::new(managed));
        let Some((table, owner)) = lent.map(|(table, managed)| (table, Owner(managed))) else {
            // `__dlpack__` will say why.
            ffi::PyErr_Clear();
            return Ok(None);
        };
        let [kind, ordinal] = owner.0.as_ref().contents()?.0.device;
        if kind == CUDA && (table.current_stream)(kind, ordinal, &mut handle) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        (owner, device_of((kind, ordinal))?)
    };
    let is_ordered = device == Device::Cpu || is_ours(handle);
    is_ordered.then(|| adopt(owner, |device| stream(device, handle))).transpose()
}

fn take<M: Managed>(capsule: &Bound<'_, PyAny>) -> Option<Owner<M>> {
    let (capsule, [fresh, used]) = (capsule.as_ptr(), M::NAMES.map(CStr::as_ptr));
    // SAFETY: a capsule of this name holds an `M`, and renaming it passes the duty to delete it to us.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule, fresh) != 0).then_some(())?;
        let managed = NonNull::new(ffi::PyCapsule_GetPointer(capsule, fresh).cast())?;
        (ffi::PyCapsule_SetName(capsule, used) == 0).then(|| Owner(managed))
    }
}

fn adopt<M: Managed>(owner: Owner<M>, stream: impl FnOnce(Device) -> Outcome<Stream>) -> Outcome<NDArray> {
    // SAFETY: the tensor lives as long as its owner.
    let (tensor, flags) = unsafe { owner.0.as_ref() }.contents()?;
    let (info, device) = (layout(tensor)?, device_of(tensor.device.into())?);
    let stream = (device != Device::Cpu).then(|| stream(device)).transpose()?;
    let first = tensor.data.wrapping_add(tensor.byte_offset as usize);
    // SAFETY: the producer vouches for the memory until the deleter is called, and has ordered it for the stream.
    Ok(unsafe { NDArray::borrow(info, first, stream.as_ref(), flags & READ_ONLY != 0, Arc::new(owner)) }?)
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
    let (first, is_writable) = py
        .detach(|| array.lend(stream).map(|(first, is_writable)| (first.expose_provenance(), is_writable)))?;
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
