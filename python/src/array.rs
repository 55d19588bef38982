//! The array class. `ndgraph/_array.py` adds its operators and indexing.

use ndgraph::{DType, Device, NDArray, Slice};
use ndgraph_ops::run::dense_copy;
use pyo3::{exceptions::PyBufferError, prelude::*, sync::PyOnceLock, types::PyTuple};

use crate::{dlpack, failure::Outcome, interop::interop, process, streams::CallStreams};

const DTYPE_COUNT: usize = DType::Float64 as usize + 1;

/// An n-dimensional array on the CPU or a GPU. `ndgraph.asarray` makes one.
#[pyclass(frozen, name = "NDArray", module = "ndgraph")]
pub struct Array(pub NDArray);

impl Array {
    fn needs_copy_on(&self, device: Device) -> bool {
        // A negative stride aborts the process in PyTorch.
        let is_reversed = self.0.strides().iter().any(|&stride| stride < 0);
        is_reversed || device != self.0.device() || !self.0.can_lend()
    }

    fn copy_to(&self, py: Python<'_>, device: Device) -> Outcome<Self> {
        let mut streams = CallStreams::default();
        streams.follow_sharers(py, &self.0)?;
        let context = streams.context(device)?;
        Ok(Self(process::detach(py, || dense_copy(&context, &self.0))?))
    }
}

#[pymethods]
impl Array {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The dtype's name, such as "float32". It also equals NumPy's and PyTorch's dtypes of that name.
    #[getter]
    fn dtype(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        static NAMES: [PyOnceLock<Py<PyAny>>; DTYPE_COUNT] = [const { PyOnceLock::new() }; DTYPE_COUNT];
        let create = || interop(py)?.call_method1("DType", (self.0.dtype().name(),)).map(Bound::unbind);
        Ok(NAMES[self.0.dtype() as usize].get_or_try_init(py, create)?.clone_ref(py))
    }

    /// "cpu" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    /// The array itself if it is on `device`, and else a copy there.
    pub fn to(&self, py: Python<'_>, device: &str) -> Outcome<Self> {
        let device: Device = device.parse()?;
        if device == self.0.device() {
            return Ok(Self(self.0.clone()));
        }
        self.copy_to(py, device)
    }

    /// A dense copy on the same device.
    fn copy(&self, py: Python<'_>) -> Outcome<Self> {
        self.copy_to(py, self.0.device())
    }

    /// A new array, which can no longer be written, as NumPy's scalars cannot.
    fn _frozen(&self) -> Self {
        self.0.make_read_only();
        Self(self.0.clone())
    }

    /// Whether a consumer on the CPU gets a copy, so that what it writes is lost.
    #[getter]
    fn _is_exported_as_copy(&self) -> bool {
        self.needs_copy_on(Device::Cpu)
    }

    #[getter]
    fn _is_read_only(&self) -> bool {
        self.0.is_read_only()
    }

    fn _shares_buffer(&self, other: &Self) -> bool {
        self.0.shares_buffer(&other.0)
    }

    #[pyo3(signature = (axis, start, stop, step))]
    fn _slice(&self, axis: usize, start: Option<i64>, stop: Option<i64>, step: i64) -> Outcome<Self> {
        Ok(Self(self.0.slice(axis, Slice::new(start, stop, step))?))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        dlpack::device_code(self.0.device())
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> Outcome<Bound<'py, PyAny>> {
        let device = dl_device.map_or(Ok(self.0.device()), dlpack::device_of)?;
        // -1 leaves the ordering to the consumer, who cannot know our stream, so ours is waited for instead.
        let handle = usize::try_from(stream.unwrap_or(0))
            .ok()
            .map(|handle| handle.into_pyobject(py).map(Bound::into_any));
        let mut streams = CallStreams::new(handle.map(|Ok(handle)| handle).as_ref())?;
        let context = streams.context(device)?;
        let is_versioned = max_version.is_some_and(|version| version.0 >= dlpack::VERSION.0);
        // An older capsule cannot say that it must not be written.
        let is_unprotected = !is_versioned && self.0.is_read_only();
        let is_copy = copy == Some(true) || is_unprotected || self.needs_copy_on(device);
        if is_copy && copy == Some(false) {
            return Err(PyBufferError::new_err("the array can only be shared as a copy").into());
        }
        let array =
            if is_copy { process::detach(py, || dense_copy(&context, &self.0))? } else { self.0.clone() };
        let capsule = dlpack::export(py, array, context.stream(), is_versioned, is_copy)?;
        if stream == Some(-1) {
            process::detach(py, || context.synchronize())?;
        }
        Ok(capsule)
    }
}
