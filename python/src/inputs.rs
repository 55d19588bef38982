//! Python's arrays as ndgraph's.

use ndgraph::{Device, LaunchContext, NDArray};
use ndgraph_runtime::LendingTerms;
use ndgraph_shape::error;
use pyo3::{
    exceptions::PyTypeError,
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyType},
};

use crate::{array::Array, dlpack, exchange, failure::Outcome, interop::interop, streams::CallStreams};

/// Takes in the arrays of one call or run.
#[derive(Default)]
pub struct Importer {
    pub streams: CallStreams,
}

/// `value` as an NDArray. It shares the memory of an array from NumPy, PyTorch, CuPy or JAX, unless `device` is another.
#[pyfunction]
#[pyo3(signature = (value, device=None))]
pub fn asarray(value: &Bound<'_, PyAny>, device: Option<&str>) -> Outcome<Array> {
    let mut importer = Importer::default();
    let array = Array(importer.array(value)?);
    importer.streams.finish(value.py(), std::slice::from_ref(&array.0));
    device.map_or_else(|| Ok(Array(array.0.clone())), |device| array.to(value.py(), device))
}

/// Tells PyTorch of each of its tensors among `arrays` that was written, so that autograd does not use stale values.
pub fn report_writes<'a>(py: Python<'_>, arrays: impl Iterator<Item = &'a NDArray>) -> PyResult<()> {
    static INCREMENT_VERSION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    for tensor in arrays.filter_map(|array| dlpack::tensor_of(array.take_written_owner()?)) {
        INCREMENT_VERSION.import(py, "torch._C", "_increment_version")?.call1(((tensor,),))?;
    }
    Ok(())
}

impl Importer {
    pub fn new(stream: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        Ok(Self { streams: CallStreams::new(stream)? })
    }

    pub fn context(&mut self, device: Device) -> Outcome<LaunchContext> {
        self.streams.context(device)
    }

    /// `value` with its own memory, or else a copy of it.
    pub fn array(&mut self, value: &Bound<'_, PyAny>) -> Outcome<NDArray> {
        self.shared(value).or_else(|failure| {
            let copy = interop(value.py())?.call_method1("shareable_copy", (value,))?;
            if copy.is_none() { Err(failure) } else { self.shared(&copy) }
        })
    }

    /// `value` with its own memory.
    pub fn shared(&mut self, value: &Bound<'_, PyAny>) -> Outcome<NDArray> {
        static NUMPY_ARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = value.py();
        if let Ok(array) = value.cast::<Array>() {
            self.streams.follow_sharers(py, &array.get().0)?;
            return Ok(array.get().0.clone());
        }
        if value.is_exact_instance(NUMPY_ARRAY.import(py, "numpy", "ndarray")?) {
            return adopt(value, &PyDict::new(py), None, LendingTerms::default());
        }
        let is_followed = self.streams.is_foreign();
        if let Some(array) = dlpack::import(value, None, |device| self.terms(device, is_followed))? {
            return Ok(array);
        }
        let follow = |device, handle| {
            let is_ready = device == Device::Cpu || self.streams.follow(device, handle)?;
            is_ready.then(|| self.terms(device, true)).transpose()
        };
        exchange::import(value, follow)?.map_or_else(|| self.through_protocol(value), Ok)
    }

    /// The memory of a PyTorch tensor, whatever autograd knows of it. It must be ready for the call's stream.
    pub fn tensor(&mut self, tensor: &Bound<'_, PyAny>) -> Outcome<NDArray> {
        static TO_DLPACK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Some(owner) = exchange::lend_tensor(tensor)? {
            let terms = self.terms(owner.device()?, true)?;
            return Ok(owner.into_array(terms)?);
        }
        self.shared(&TO_DLPACK.import(tensor.py(), "torch.utils.dlpack", "to_dlpack")?.call1((tensor,))?)
    }

    fn terms(&mut self, device: Device, is_followed: bool) -> Outcome<LendingTerms> {
        let stream = (device != Device::Cpu).then(|| self.streams.stream(device)).transpose()?;
        Ok(LendingTerms { stream, is_followed, is_read_only: false })
    }

    fn through_protocol(&mut self, value: &Bound<'_, PyAny>) -> Outcome<NDArray> {
        let py = value.py();
        let Some(locate) = value.getattr_opt(intern!(py, "__dlpack_device__"))? else {
            return Err(error!(DType, "expected an array, not {}", value.get_type()).into());
        };
        let (device, options) = (dlpack::device_of(locate.call0()?.extract()?)?, PyDict::new(py));
        let (is_tensor, is_read_only, current): (bool, bool, Option<usize>) = interop(py)?
            .call_method1(intern!(py, "sharing_terms"), (value, device != Device::Cpu))?
            .extract()?;
        let is_followed = current.map_or(Ok(false), |handle| self.streams.follow(device, handle))?;
        let terms = LendingTerms { is_read_only, ..self.terms(device, is_followed)? };
        if let Some(stream) = &terms.stream {
            // A library has nothing to order for its own stream.
            let own = current.filter(|_| is_followed);
            options.set_item(intern!(py, "stream"), own.unwrap_or(stream.as_raw().addr()))?;
        }
        adopt(value, &options, is_tensor.then_some(value), terms)
    }
}

/// The array that `value.__dlpack__(**options)` gives.
fn adopt(
    value: &Bound<'_, PyAny>,
    options: &Bound<'_, PyDict>,
    tensor: Option<&Bound<'_, PyAny>>,
    terms: LendingTerms,
) -> Outcome<NDArray> {
    let (py, version) = (value.py(), intern!(value.py(), "max_version"));
    let export = || value.call_method(intern!(py, "__dlpack__"), (), Some(options));
    options.set_item(version, dlpack::VERSION)?;
    let capsule = match export() {
        // A producer from before DLPack 1.0 does not know the keyword.
        Err(refusal) if refusal.is_instance_of::<PyTypeError>(py) => {
            options.del_item(version).and_then(|()| export())
        }
        capsule => capsule,
    }?;
    let no_capsule =
        || error!(DType, "the `__dlpack__` of {} gave no unused DLPack capsule", value.get_type());
    Ok(dlpack::import(&capsule, tensor, |_| Ok(terms))?.ok_or_else(no_capsule)?)
}
