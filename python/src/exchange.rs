//! `DLPackExchangeAPI`, through which a library lends its arrays with no call of Python.

use std::{
    ffi::c_void,
    ptr::NonNull,
    sync::{Mutex, PoisonError},
};

use ndgraph::{Device, NDArray};
use ndgraph_runtime::LendingTerms;
use pyo3::{ffi, intern, prelude::*, types::PyType};

use crate::{
    dlpack::{Owner, VERSION, Versioned, device_code},
    failure::Outcome,
    inputs::interop,
};

#[repr(C)]
struct Table {
    version: [u32; 2],
    _older_and_allocator: [usize; 2],
    lend: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut Versioned) -> i32,
    _other_conversions: [usize; 2],
    current_stream: unsafe extern "C" fn(i32, i32, *mut usize) -> i32,
}

#[derive(Clone, Copy)]
struct Library {
    table: &'static Table,
    is_torch: bool,
}

impl Library {
    /// The library of `value`, if its own type has a table. A subclass may stand for values that are not in its memory.
    fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        static KNOWN: Mutex<Vec<(Py<PyType>, Library)>> = Mutex::new(Vec::new());
        let (py, class) = (value.py(), value.get_type());
        let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(entry) = known().iter().find(|entry| class.is(&entry.0)) {
            return Ok(Some(entry.1));
        }
        let (members, name) =
            (class.getattr(intern!(py, "__dict__"))?, intern!(py, "__dlpack_c_exchange_api__"));
        if !members.contains(name)? {
            return Ok(None);
        }
        let capsule = members.get_item(name)?;
        // SAFETY: a capsule of this name points to a table that lives as long as the process and starts with its version.
        let table = unsafe {
            let table: *mut c_void =
                ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dlpack_exchange_api".as_ptr());
            ffi::PyErr_Clear();
            table.cast::<Table>().as_ref().filter(|table| table.version[0] == VERSION.0)
        };
        let is_torch = interop(py)?.call_method1("is_tensor", (value,))?.extract()?;
        let library = table.map(|table| Self { table, is_torch });
        known().extend(library.map(|library| (class.unbind(), library)));
        Ok(library)
    }
}

/// The array in `value`, if its library lends it this way, and if `terms` accepts the stream that the library is using.
pub fn import(
    value: &Bound<'_, PyAny>,
    terms: impl FnOnce(Device, usize) -> Outcome<Option<LendingTerms>>,
) -> Outcome<Option<NDArray>> {
    let Some(Library { table, is_torch }) = Library::of(value)? else { return Ok(None) };
    let (py, mut managed, mut handle) = (value.py(), std::ptr::null_mut(), 0);
    // The table would drop a tensor's gradient, or a negation that is pending.
    if is_torch
        && (value.getattr(intern!(py, "requires_grad"))?.is_truthy()?
            || value.call_method0(intern!(py, "is_neg"))?.is_truthy()?)
    {
        return Ok(None);
    }
    // SAFETY: the table has these functions in this major version. Each either sets an exception or fills its last
    // argument, and a tensor that is lent is ours to delete.
    let (owner, device) = unsafe {
        let status = (table.lend)(value.as_ptr(), &mut managed);
        let Some(managed) = NonNull::new(managed).filter(|_| status == 0) else {
            // `__dlpack__` will say why.
            ffi::PyErr_Clear();
            return Ok(None);
        };
        let owner = Owner::new(managed, is_torch.then_some(value));
        let device = owner.device()?;
        let (kind, ordinal) = device_code(device);
        if device != Device::Cpu && (table.current_stream)(kind, ordinal, &mut handle) != 0 {
            return Err(PyErr::fetch(py).into());
        }
        (owner, device)
    };
    Ok(terms(device, handle)?.map(|terms| owner.into_array(terms)).transpose()?)
}
