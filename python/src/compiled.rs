//! Running a compiled graph.

use std::path::PathBuf;

use ndgraph::{CompiledGraph, DType, Device, Extent, LaunchContext, NDArray};
use ndgraph_ops::run::{is_shared_bool, normalized_bools};
use pyo3::{
    prelude::*,
    types::{IntoPyDict, PyDict, PyMapping},
};

use crate::{
    array::Array,
    failure::Outcome,
    inputs::Importer,
    interop::interop,
    process::{self, Between},
    values::given_shape,
};

/// A graph that is ready to run on one device, from any number of threads at once.
#[pyclass(frozen, name = "CompiledGraph", module = "ndgraph")]
pub struct Compiled(pub CompiledGraph);

#[pymethods]
impl Compiled {
    #[getter]
    fn device(&self) -> String {
        self.0.device().to_string()
    }

    /// The names of its inputs, each with a `dtype` and a `shape`.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0
            .inputs()
            .iter()
            .map(|input| typed_name(py, &input.name, Some(input.dtype), &input.shape))
            .collect()
    }

    /// The names of its outputs, each with a `dtype` and a `shape`.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0
            .outputs()
            .iter()
            .map(|output| typed_name(py, &output.name, output.dtype, &output.shape))
            .collect()
    }

    /// Copies of its variables, by name.
    fn variables<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyDict>> {
        by_name(py, process::detach(py, || self.0.variables())?)
    }

    /// Writes its variables to a .safetensors file, whole or not at all.
    fn save_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        Ok(process::detach(py, || self.0.save_checkpoint(path))?)
    }

    /// Sets all its variables from a file, or none.
    fn load_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        Ok(process::detach(py, || self.0.load_checkpoint(path))?)
    }

    /// Runs the graph on arrays by input name, and returns new arrays by output name.
    #[pyo3(signature = (feeds=None, *, stream=None))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        feeds: Option<&Bound<'py, PyMapping>>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> Outcome<Bound<'py, PyDict>> {
        let between = if self.0.has_variables() { Between::OnlyCtrlC } else { Between::Anything };
        let run = |context: &LaunchContext, feeds: &[(&str, &NDArray)]| {
            process::interruptibly(py, between, || self.0.run_in(context, feeds))
        };
        by_name(py, with_feeds(py, self.0.device(), feeds, stream, run)?)
    }
}

fn typed_name<'py>(
    py: Python<'py>,
    name: &str,
    dtype: Option<DType>,
    shape: &Option<Vec<Extent>>,
) -> PyResult<Bound<'py, PyAny>> {
    interop(py)?.call_method1("typed_name", (name, dtype.map(DType::name), shape.clone().map(given_shape)))
}

/// Calls `run` with the arrays of `feeds`, and the context that their libraries' streams are ordered with.
pub fn with_feeds<T>(
    py: Python<'_>,
    device: Device,
    feeds: Option<&Bound<'_, PyMapping>>,
    stream: Option<&Bound<'_, PyAny>>,
    run: impl FnOnce(&LaunchContext, &[(&str, &NDArray)]) -> Outcome<T>,
) -> Outcome<T> {
    // The importer is dropped first, so that other libraries wait for the run before they get their arrays back.
    let (mut arrays, mut importer) = (Vec::new(), Importer::new(stream)?);
    for entry in feeds.map(|feeds| feeds.items()).transpose()?.into_iter().flatten() {
        let (name, value): (String, Bound<'_, PyAny>) = entry.extract()?;
        arrays.push((name, importer.array(&value)?));
    }
    let context = importer.context(device)?;
    context.stream().map_or(Ok(()), ndgraph::Stream::check_faults)?;
    for (_, bools) in arrays.iter_mut().filter(|feed| is_shared_bool(&feed.1)) {
        let home = importer.context(bools.device())?;
        *bools = process::detach(py, || normalized_bools(&home, bools))?;
    }
    let feeds: Vec<_> = arrays.iter().map(|(name, array)| (name.as_str(), array)).collect();
    run(&context, &feeds)
}

pub fn by_name(py: Python<'_>, arrays: Vec<(String, NDArray)>) -> Outcome<Bound<'_, PyDict>> {
    Ok(arrays.into_iter().map(|(name, array)| (name, Array(array))).into_py_dict(py)?)
}
