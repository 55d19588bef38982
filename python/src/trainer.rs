//! Training. `ndgraph/_trainer.py` builds on `Trainer`.

use std::path::PathBuf;

use ndgraph::Training;
use pyo3::{
    prelude::*,
    types::{PyDict, PyMapping},
};

use crate::{
    compiled::{by_name, with_feeds},
    failure::{Failure, Outcome},
    graph::{Definition, compile_options},
    process::{self, Between},
    values,
};

#[pyclass(frozen, module = "ndgraph._native")]
pub struct Trainer(ndgraph::Trainer);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Options {
    loss: String,
    trainable: Vec<String>,
    frozen: Vec<String>,
    recompute: Vec<String>,
    device: String,
    precision: String,
    without: Vec<String>,
    dropout: bool,
    batch_statistics: bool,
    data_parallel: bool,
    progress: bool,
    checkpoint: Option<PathBuf>,
    checkpoint_every: u64,
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        py: Python<'_>,
        definition: PyRef<'_, Definition>,
        optimizer: &str,
        args: &Bound<'_, PyDict>,
        options: Options,
    ) -> Outcome<Self> {
        let mut training = Training::new(optimizer)
            .loss(options.loss)
            .dropout(options.dropout)
            .batch_statistics(options.batch_statistics)
            .data_parallel(options.data_parallel)
            .progress(options.progress)
            .options(compile_options(&options.precision, &options.without)?);
        for (name, value) in values::args(optimizer, Some(args))?.iter() {
            training = training.arg(name, value.clone());
        }
        training = options.trainable.into_iter().fold(training, Training::trainable);
        training = options.frozen.into_iter().fold(training, Training::frozen);
        training = options.recompute.into_iter().fold(training, Training::recompute);
        if let Some(path) = options.checkpoint {
            training = training.checkpoint(path, options.checkpoint_every);
        }
        let (graph, device) = (&definition.0.graph, options.device.parse()?);
        Ok(Self(process::interruptibly(py, Between::Anything, || {
            ndgraph::Trainer::new(graph, device, &training)
        })?))
    }

    #[getter]
    fn weights(&self) -> Vec<String> {
        self.0.weights().into()
    }

    #[getter]
    fn steps(&self) -> u64 {
        self.0.steps()
    }

    fn step(&self, py: Python<'_>, feeds: &Bound<'_, PyMapping>) -> Outcome<f64> {
        with_feeds(py, self.0.device(), Some(feeds), None, |context, feeds| {
            process::interruptibly(py, Between::OnlyCtrlC, || self.0.step_in(context, feeds))
        })
    }

    fn fit(
        &self,
        py: Python<'_>,
        batches: &Bound<'_, PyAny>,
        count: Option<usize>,
        show: &Bound<'_, PyAny>,
    ) -> Outcome<Vec<f64>> {
        // Batches from a list run no Python, which is what would otherwise handle signals.
        let batches = batches.try_iter()?.map(|batch| py.check_signals().and(batch).map_err(Failure));
        let step = |batch: Bound<'_, PyAny>| self.step(py, batch.cast().map_err(PyErr::from)?);
        self.0.fit_with(
            batches,
            count,
            step,
            |line| Ok(show.call1((line,)).map(drop)?),
            |path| self.save_checkpoint(py, path.into()),
        )
    }

    fn model(&self, py: Python<'_>) -> Outcome<Definition> {
        Ok(process::detach(py, || Definition::of(self.0.model()?))?)
    }

    fn step_graph(&self, py: Python<'_>) -> Outcome<Definition> {
        Ok(process::detach(py, || Definition::of(self.0.step_graph()?))?)
    }

    fn variables<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyDict>> {
        by_name(py, process::detach(py, || self.0.variables())?)
    }

    fn save_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        Ok(process::detach(py, || self.0.save_checkpoint(path))?)
    }

    fn load_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        Ok(process::detach(py, || self.0.load_checkpoint(path))?)
    }
}
