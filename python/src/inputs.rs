//! Python's arrays as ndgraph's, and the stream that work on them is ordered on.

use ndgraph::{Device, LaunchContext, NDArray, Stream};
use ndgraph_shape::error;
use pyo3::{intern, prelude::*, types::PyDict};

use crate::{array::Array, dlpack, failure::Outcome};

/// The handle that stands for CUDA's legacy default stream, which some libraries call 0.
const LEGACY_STREAM: usize = 1;

/// Takes in the arrays of one call or run.
#[derive(Default)]
pub struct Importer {
    /// The stream that the caller named, or that the first foreign array's library is using.
    handle: Option<usize>,
}

fn interop(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import(intern!(py, "ndgraph._interop"))
}

impl Importer {
    pub fn new(stream: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        let handle = |stream: &Bound<'_, PyAny>| {
            stream
                .extract()
                .or_else(|_| interop(stream.py())?.call_method1("stream_handle", (stream,))?.extract())
        };
        Ok(Self { handle: stream.map(handle).transpose()? })
    }

    pub fn context(&self, device: Device) -> Outcome<LaunchContext> {
        Ok(match self.handle.filter(|_| device != Device::Cpu) {
            // SAFETY: the documentation asks that a stream outlive the arrays that are used on it.
            Some(handle) => unsafe { Stream::borrow(device, handle.max(LEGACY_STREAM)) }?.into(),
            None => LaunchContext::new(device)?,
        })
    }

    fn stream(&self, device: Device) -> Outcome<Stream> {
        Ok(self.context(device)?.stream().cloned().ok_or_else(|| error!(Device, "the CPU has no streams"))?)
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
        if let Ok(array) = value.cast::<Array>() {
            return Ok(array.get().0.clone());
        }
        if let Some(array) = dlpack::import(value, |device| self.stream(device))? {
            return Ok(array);
        }
        let (py, named) = (value.py(), self.handle);
        let is_ours =
            |handle: usize| named.is_none_or(|named| named.max(LEGACY_STREAM) == handle.max(LEGACY_STREAM));
        let follow = |device, handle| {
            self.handle = Some(handle);
            self.stream(device)
        };
        if let Some(array) = dlpack::exchange(value, is_ours, follow)? {
            return Ok(array);
        }
        let no_array = || error!(DType, "expected an array, not {}", value.get_type());
        let Some(locate) = value.getattr_opt(intern!(py, "__dlpack_device__"))? else {
            return Err(no_array().into());
        };
        let (device, options) = (dlpack::device_of(locate.call0()?.extract()?)?, PyDict::new(py));
        if device != Device::Cpu {
            if self.handle.is_none() {
                self.handle = interop(py)?.call_method1("current_stream", (value,))?.extract()?;
            }
            options.set_item(intern!(py, "stream"), self.stream(device)?.as_raw().addr())?;
        }
        options.set_item(intern!(py, "max_version"), dlpack::VERSION)?;
        let capsule = value.call_method(intern!(py, "__dlpack__"), (), Some(&options))?;
        Ok(dlpack::import(&capsule, |device| self.stream(device))?.ok_or_else(no_array)?)
    }
}
