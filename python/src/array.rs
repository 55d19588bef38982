//! The array class. `ndgraph/_array.py` adds its operators and indexing.

use ndgraph::{Device, LaunchContext, NDArray, Slice};
use ndgraph_ops::run::dense_copy;
use pyo3::{exceptions::PyBufferError, prelude::*, types::PyTuple};

use crate::{dlpack, failure::Outcome, inputs::Importer};

/// An n-dimensional array on the CPU or a GPU. `ndgraph.asarray` makes one.
#[pyclass(frozen, name = "NDArray", module = "ndgraph")]
pub struct Array(pub NDArray);

/// `value` as an NDArray. It shares the memory of an array from NumPy, PyTorch, CuPy or JAX, unless `device` is another.
#[pyfunction]
#[pyo3(signature = (value, device=None))]
pub fn asarray(value: &Bound<'_, PyAny>, device: Option<&str>) -> Outcome<Array> {
    let array = Array(Importer::default().array(value)?);
    device.map_or_else(|| Ok(Array(array.0.clone())), |device| array.to(value.py(), device))
}

#[pymethods]
impl Array {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The dtype's name, such as "float32".
    #[getter]
    fn dtype(&self) -> &'static str {
        self.0.dtype().name()
    }

    /// "cpu" or "cuda:N".
    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    /// The array itself if it is on `device`, and else a copy there.
    fn to(&self, py: Python<'_>, device: &str) -> Outcome<Self> {
        let device: Device = device.parse()?;
        if device == self.0.device() {
            return Ok(Self(self.0.clone()));
        }
        Ok(Self(py.detach(|| dense_copy(&LaunchContext::new(device)?, &self.0))?))
    }

    /// A dense copy on the same device.
    fn copy(&self, py: Python<'_>) -> Outcome<Self> {
        Ok(Self(py.detach(|| dense_copy(&LaunchContext::new(self.0.device())?, &self.0))?))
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
        let context = Importer::new(handle.map(|Ok(handle)| handle).as_ref())?.context(device)?;
        // A negative stride aborts the process in PyTorch.
        let is_reversed = self.0.strides().iter().any(|&stride| stride < 0);
        let is_copy = copy == Some(true) || is_reversed || device != self.0.device() || !self.0.can_lend();
        if is_copy && copy == Some(false) {
            return Err(PyBufferError::new_err("the array can only be shared as a copy").into());
        }
        let array = if is_copy { py.detach(|| dense_copy(&context, &self.0))? } else { self.0.clone() };
        let is_versioned = max_version.is_some_and(|version| version.0 >= dlpack::VERSION.0);
        let capsule = dlpack::export(py, array, context.stream(), is_versioned, is_copy)?;
        if stream == Some(-1) {
            py.detach(|| context.synchronize())?;
        }
        Ok(capsule)
    }
}
