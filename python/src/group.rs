//! A group of processes whose transport is a Python object: `Transport` in `ndgraph/torch/_group.py`.

use std::time::Duration;

use ndgraph::{
    DType, Result,
    distributed::{GroupOptions, Membership},
};
use ndgraph_ops::distributed::Transport;
use ndgraph_shape::{ensure, error};
use pyo3::{prelude::*, types::PyByteArray};

use crate::{failure::Outcome, process};

struct InPython(Py<PyAny>);

impl InPython {
    /// Has `method` turn a copy of `given` into the bytes of `result`.
    fn exchange(&self, method: &str, detail: &str, given: &[u8], result_len: usize) -> Result<Vec<u8>> {
        let call = |py: Python<'_>| {
            Ok(self
                .0
                .bind(py)
                .call_method1(method, (PyByteArray::new(py, given), detail))?
                .cast_into::<PyByteArray>()?
                .to_vec())
        };
        let result: Vec<u8> = Python::attach(call).map_err(|cause: PyErr| error!(Device, "{cause}"))?;
        ensure!(
            result.len() == result_len,
            Device,
            "the transport gave {} bytes, not {result_len}",
            result.len()
        );
        Ok(result)
    }
}

impl Transport for InPython {
    fn gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        self.exchange("gather", "", own, all.len()).map(|result| all.copy_from_slice(&result))
    }

    fn sum(&mut self, dtype: DType, values: &mut [u8]) -> Result<()> {
        self.exchange("sum", dtype.name(), values, values.len()).map(|result| values.copy_from_slice(&result))
    }

    fn broadcast(&mut self, root: usize, bytes: &mut [u8]) -> Result<()> {
        self.exchange("broadcast", &root.to_string(), bytes, bytes.len())
            .map(|result| bytes.copy_from_slice(&result))
    }
}

/// This process's place in a group, until `leave`.
#[pyclass(module = "ndgraph._native")]
pub struct Group(Option<Membership>);

#[pymethods]
impl Group {
    #[new]
    fn new(
        py: Python<'_>,
        rank: usize,
        size: usize,
        transport: Py<PyAny>,
        timeout: Duration,
        nccl: Option<&str>,
    ) -> Outcome<Self> {
        let options = GroupOptions::new().timeout(timeout);
        let options = nccl.map(str::parse).transpose()?.map_or(options, |device| options.nccl(device));
        Ok(Self(Some(process::detach(py, || {
            Membership::join(rank, size, Box::new(InPython(transport)), options)
        })?)))
    }

    fn leave(&mut self, py: Python<'_>) {
        let membership = self.0.take();
        process::detach(py, || drop(membership));
    }
}
