//! The stream that one call queues its work on, and its order with other libraries' streams.

use std::sync::{Mutex, PoisonError};

use ndgraph::{Device, LaunchContext, NDArray, Stream};
use ndgraph_shape::error;
use pyo3::prelude::*;

use crate::{failure::Outcome, interop::interop, process};

/// The handle that stands for CUDA's legacy default stream, which some libraries call 0.
const LEGACY_STREAM: usize = 1;

/// The handles of the streams that are known never to be destroyed.
static LASTING: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// Dropping it ends the call: other libraries' streams then wait for the call's work.
#[derive(Default)]
pub struct CallStreams {
    /// The stream that the caller named, or that the first foreign array's library is using.
    handle: Option<usize>,
    /// The caller's `stream`, which may tell more than its handle.
    named: Option<Py<PyAny>>,
    /// The stream of `handle`, or its stand-in.
    chosen: Option<Stream>,
    /// The handles that must wait for a stream of ours when the call ends.
    joins: Vec<(Stream, usize)>,
}

impl CallStreams {
    pub fn new(named: Option<&Bound<'_, PyAny>>) -> Outcome<Self> {
        let handle = |stream: &Bound<'_, PyAny>| {
            stream
                .extract()
                .or_else(|_| interop(stream.py())?.call_method1("stream_handle", (stream,))?.extract())
        };
        let handle = named.map(handle).transpose()?.map(|handle: usize| handle.max(LEGACY_STREAM));
        Ok(Self { handle, named: named.map(|named| named.clone().unbind()), chosen: None, joins: Vec::new() })
    }

    /// Whether the work goes to another library's stream.
    pub fn is_foreign(&self) -> bool {
        self.handle.is_some()
    }

    pub fn context(&mut self, device: Device) -> Outcome<LaunchContext> {
        let Some(handle) = self.handle.filter(|_| device != Device::Cpu) else {
            return Ok(LaunchContext::new(device)?);
        };
        if let Some(chosen) = self.chosen.as_ref().filter(|chosen| chosen.device() == device) {
            return Ok(chosen.clone().into());
        }
        let stream = if self.is_lasting(handle)? {
            // SAFETY: the stream is never destroyed.
            unsafe { Stream::borrow(device, handle) }?
        } else {
            let stand_in = Stream::stand_in(device, handle)?;
            self.bracket(&stand_in, handle)?;
            stand_in
        };
        Ok(self.chosen.insert(stream).clone().into())
    }

    pub fn stream(&mut self, device: Device) -> Outcome<Stream> {
        Ok(self.context(device)?.stream().cloned().ok_or_else(|| error!(Device, "the CPU has no streams"))?)
    }

    /// Orders the call's work after what is queued on `handle`, and before what will be, unless the caller named
    /// another stream. Returns whether it did.
    pub fn follow(&mut self, device: Device, handle: usize) -> Outcome<bool> {
        let handle = handle.max(LEGACY_STREAM);
        if *self.handle.get_or_insert(handle) != handle && self.named.is_some() {
            return Ok(false);
        }
        // Taking in an earlier array may have queued work since a stand-in last waited.
        if self.handle != Some(handle) || !self.joins.is_empty() {
            let stream = self.stream(device)?;
            self.bracket(&stream, handle)?;
        }
        Ok(true)
    }

    /// Follows the streams of the libraries that share one of our arrays.
    pub fn follow_sharers(&mut self, py: Python<'_>, array: &NDArray) -> Outcome<()> {
        if array.device() != Device::Cpu && array.is_shared() {
            for stream in process::detach(py, || array.foreign_streams()) {
                self.follow(stream.device(), stream.as_raw().addr())?;
            }
        }
        Ok(())
    }

    /// Ends the call, whose `results` may be views of other libraries' arrays.
    pub fn finish(self, py: Python<'_>, results: &[NDArray]) {
        if !self.joins.is_empty() {
            process::detach(py, || results.iter().for_each(NDArray::outlive_call));
        }
    }

    fn bracket(&mut self, stream: &Stream, handle: usize) -> Outcome<()> {
        // SAFETY: a stream that a caller names, or that a library is using, is alive during the call.
        unsafe { stream.wait_for_handle(handle) }?;
        if !self.joins.iter().any(|join| join.0 == *stream && join.1 == handle) {
            self.joins.push((stream.clone(), handle));
        }
        Ok(())
    }

    fn is_lasting(&self, handle: usize) -> PyResult<bool> {
        let known = || LASTING.lock().unwrap_or_else(PoisonError::into_inner);
        if handle == LEGACY_STREAM || known().contains(&handle) {
            return Ok(true);
        }
        let is_kept =
            Python::attach(|py| interop(py)?.call_method1("keep_stream", (handle, &self.named))?.extract())?;
        known().extend(Some(handle).filter(|_| is_kept));
        Ok(is_kept)
    }
}

impl Drop for CallStreams {
    fn drop(&mut self) {
        for (stream, handle) in &self.joins {
            // SAFETY: the call has not returned, so the handle is still alive.
            let _lost_context = unsafe { stream.hold_back_handle(*handle) };
        }
    }
}
