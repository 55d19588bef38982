//! `DLPackExchangeAPI`, through which a library lends its arrays with no call of Python.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::{Mutex, PoisonError},
};

use ndgraph::{Device, NDArray};
use ndgraph_runtime::LendingTerms;
use pyo3::{ffi, intern, prelude::*, sync::PyOnceLock, types::PyType};

use crate::{
    dlpack::{Owner, VERSION, Versioned, device_code},
    failure::Outcome,
    interop::interop,
};

#[repr(C)]
struct Table {
    version: [u32; 2],
    _older_and_allocator: [usize; 2],
    lend: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut Versioned) -> i32,
    _other_conversions: [usize; 2],
    current_stream: unsafe extern "C" fn(i32, i32, *mut usize) -> i32,
}

impl Table {
    /// The table that `class` itself declares. A subclass may stand for values that are not in its memory.
    fn of(class: &Bound<'_, PyAny>) -> PyResult<Option<&'static Self>> {
        let py = class.py();
        let (members, name) =
            (class.getattr(intern!(py, "__dict__"))?, intern!(py, "__dlpack_c_exchange_api__"));
        if !members.contains(name)? {
            return Ok(None);
        }
        let capsule = members.get_item(name)?;
        // SAFETY: a capsule of this name points to a table that lives as long as the process and starts with its version.
        Ok(unsafe {
            let table: *mut c_void =
                ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dlpack_exchange_api".as_ptr());
            ffi::PyErr_Clear();
            table.cast::<Self>().as_ref().filter(|table| table.version[0] == VERSION.0)
        })
    }

    /// `None` if the library refuses, in which case DLPack's capsules will say why. Writes are reported to `tensor`.
    ///
    /// # Safety
    /// `value` must be an instance of the class that declares the table.
    unsafe fn lend(
        &self,
        value: &Bound<'_, PyAny>,
        tensor: Option<&Bound<'_, PyAny>>,
    ) -> Option<Owner<Versioned>> {
        let mut managed = std::ptr::null_mut();
        // SAFETY: the function either sets an exception or fills its last argument with a tensor that is ours to delete.
        unsafe {
            if (self.lend)(value.as_ptr(), &mut managed) != 0 {
                ffi::PyErr_Clear();
                return None;
            }
            Some(Owner::new(NonNull::new(managed)?, tensor))
        }
    }
}

#[derive(Clone, Copy)]
struct Library {
    table: &'static Table,
    is_torch: bool,
}

impl Library {
    /// The library of `value`, if its own type has a table.
    fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        static KNOWN: Mutex<Vec<(Py<PyType>, Library)>> = Mutex::new(Vec::new());
        let class = value.get_type();
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = known().iter().find(|entry| class.is(&entry.0)) {
            return Ok(Some(entry.1));
        }
        let Some(table) = Table::of(&class)? else { return Ok(None) };
        let is_torch = interop(value.py())?.call_method1("is_tensor", (value,))?.extract()?;
        let library = Self { table, is_torch };
        known().push((class.unbind(), library));
        Ok(Some(library))
    }
}

/// The memory of a tensor or a parameter, if this PyTorch has a table.
pub fn lend_tensor(value: &Bound<'_, PyAny>) -> PyResult<Option<Owner<Versioned>>> {
    static TENSOR: PyOnceLock<(Py<PyAny>, Option<&'static Table>)> = PyOnceLock::new();
    let py = value.py();
    let (class, table) = TENSOR.get_or_try_init(py, || {
        let class = py.import("torch")?.getattr("Tensor")?;
        Table::of(&class).map(|table| (class.unbind(), table))
    })?;
    let is_tensor = value.is_instance(class.bind(py))?;
    // SAFETY: the value is of the table's class.
    Ok(table.filter(|_| is_tensor).and_then(|table| unsafe { table.lend(value, None) }))
}

/// The array in `value`, if its library lends it this way, and if `terms` accepts the stream that the library is using.
pub fn import(
    value: &Bound<'_, PyAny>,
    terms: impl FnOnce(Device, usize) -> Outcome<Option<LendingTerms>>,
) -> Outcome<Option<NDArray>> {
    let Some(Library { table, is_torch }) = Library::of(value)? else { return Ok(None) };
    let (py, mut handle) = (value.py(), 0);
    // The table would drop a tensor's gradient, or a negation that is pending.
    if is_torch
        && (value.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            || value.call_method0(intern!(py, "is_neg"))?.is_truthy()?)
    {
        return Ok(None);
    }
    // SAFETY: the table is that of the value's own type.
    let Some(owner) = (unsafe { table.lend(value, is_torch.then_some(value)) }) else { return Ok(None) };
    let device = owner.device()?;
    let (kind, ordinal) = device_code(device);
    // SAFETY: the table has this function in this major version. It either sets an exception or fills `handle`.
    if device != Device::Cpu && unsafe { (table.current_stream)(kind, ordinal, &mut handle) } != 0 {
        return Err(PyErr::fetch(py).into());
    }
    Ok(terms(device, handle)?.map(|terms| owner.into_array(terms)).transpose()?)
}
