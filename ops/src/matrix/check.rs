//! A run of the matrix, and what a caller may choose for it.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{DType, Result, bail, ensure};

use super::{Cell, GradientStatus, Layout, Typing, cell, slopes, typings};
use crate::{
    Args, Registry,
    record::{Op, Sample},
};

type Reference<'a> = Box<dyn Fn(&[Option<NDArray>], &Args) -> Result<Vec<NDArray>> + Sync + 'a>;

/// Says how to run one cell of an op again, in one layout.
type Rerun = fn(&str, &[DType], Layout) -> String;

/// The dtype matrix, with a reference function, other samples, or only some of its cells.
pub struct Check<'a> {
    pub(super) registry: &'a Registry,
    pub(super) device: Device,
    pub(super) reference: Option<Reference<'a>>,
    pub(super) samples: Vec<Sample>,
    dtypes: Option<Vec<DType>>,
    pub(super) layout: Option<Layout>,
    pub(super) rerun: Rerun,
}

impl Default for Check<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Check<'a> {
    /// Every cell on the CPU, with the record's samples.
    pub fn new() -> Self {
        Self {
            registry: Registry::global(),
            device: Device::Cpu,
            reference: None,
            samples: Vec::new(),
            dtypes: None,
            layout: None,
            rerun: |_, dtypes, layout| {
                let dtypes = Vec::from_iter(dtypes.iter().map(|dtype| format!("DType::{dtype:?}")));
                format!("`.dtypes([{}]).layout(Layout::{layout:?})`", dtypes.join(", "))
            },
        }
    }

    /// Looks the op up in `registry`, not in the global one.
    pub fn registry(self, registry: &'a Registry) -> Self {
        Self { registry, ..self }
    }

    /// Runs the op on `device`.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Also compares each result with that of `function`, which gives the op's first outputs.
    ///
    /// It is given dense copies of the inputs, with floats as float64, and every arg that is set or has a default.
    pub fn reference(self, function: impl Fn(&[NDArray], &Args) -> Result<Vec<NDArray>> + Sync + 'a) -> Self {
        self.reference_with_absent_inputs(move |inputs, args| {
            function(&Vec::from_iter(inputs.iter().flatten().cloned()), args)
        })
    }

    /// Like [`reference`](Self::reference), with `None` in the place of an optional input that a sample leaves out.
    pub fn reference_with_absent_inputs(
        self,
        function: impl Fn(&[Option<NDArray>], &Args) -> Result<Vec<NDArray>> + Sync + 'a,
    ) -> Self {
        Self { reference: Some(Box::new(function)), ..self }
    }

    /// Adds a sample. If there are any, they replace the record's, but for the gradient and the refusal of other dtypes.
    pub fn sample(mut self, sample: Sample) -> Self {
        self.samples.push(sample);
        self
    }

    /// Runs only the cell of these dtypes.
    pub fn dtypes(self, dtypes: impl IntoIterator<Item = DType>) -> Self {
        Self { dtypes: Some(dtypes.into_iter().collect()), ..self }
    }

    /// Runs only the cases in this layout.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout: Some(layout), ..self }
    }

    /// Has failures say how to rerun them from another language.
    #[doc(hidden)]
    pub fn rerun_hint(self, rerun: Rerun) -> Self {
        Self { rerun, ..self }
    }

    /// Checks the op called `op`. The error describes the first case that failed, and counts the others.
    pub fn run(&self, op: &str) -> Result<()> {
        match &self.failures(op)?[..] {
            [] => Ok(()),
            [only] => bail!(Value, "{only}"),
            [first, rest @ ..] => bail!(Value, "{first} (and {} more)", rest.len()),
        }
    }

    /// Checks the op called `op`, and describes each case that failed.
    pub fn failures(&self, op: &str) -> Result<Vec<String>> {
        let cells = self.cells(&[self.registry.get(op)?], &|_, _| {});
        self.check_some_ran(&cells).map_err(|error| error.context(op))?;
        let describe = |cell: &Cell| {
            let dtypes = Vec::from_iter(cell.dtypes.iter().map(|dtype| dtype.name())).join(", ");
            Vec::from_iter(cell.failures.iter().map(|failure| format!("{op} [{dtypes}]: {failure}")))
        };
        Ok(cells.iter().flat_map(describe).collect())
    }

    /// A check that was asked for more than the record's cells, or for fewer, must not pass by running nothing.
    #[doc(hidden)]
    pub fn check_some_ran(&self, cells: &[Cell]) -> Result<()> {
        let counts = |cell: &&Cell| !cell.is_gradient && (cell.is_declared || self.is_narrowed());
        let some_ran =
            cells.iter().filter(counts).any(|cell| !cell.layouts.is_empty() || !cell.failures.is_empty());
        let is_plain = self.reference.is_none() && self.samples.is_empty() && !self.is_narrowed();
        ensure!(some_ran || is_plain, Value, "no case has the chosen samples, dtypes and layout");
        Ok(())
    }

    fn is_narrowed(&self) -> bool {
        self.dtypes.is_some() || self.layout.is_some()
    }

    /// As [`run`](super::run) gives them.
    #[doc(hidden)]
    pub fn cells(&self, ops: &[Arc<Op>], progress: &(dyn Fn(usize, usize) + Sync)) -> Vec<Cell> {
        // A job without a typing checks the gradient.
        let mut jobs = Vec::<(&Arc<Op>, Option<Typing>)>::new();
        // The ops of the random stream have no sample, since running one would restart it.
        let has_no_cells = |op: &Op| op.is_graph_only() || op.is_impure && op.samples.is_empty();
        let is_chosen = |typing: &Typing| self.dtypes.as_ref().is_none_or(|dtypes| *dtypes == typing.label);
        for op in ops.iter().filter(|op| !has_no_cells(op)) {
            jobs.extend(typings::all(op).into_iter().filter(is_chosen).map(|typing| (op, Some(typing))));
            let has_derivative = GradientStatus::of(self.registry, op) == GradientStatus::Present
                && !op.is_gradient_a_surrogate;
            jobs.extend((has_derivative && !self.is_narrowed()).then_some((op, None)));
        }
        let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        thread::scope(|threads| {
            for _ in 0..ndgraph_kernels::cpu::parallel::threads() {
                threads.spawn(|| {
                    while let position = next.fetch_add(1, Ordering::Relaxed)
                        && let Some((op, typing)) = jobs.get(position)
                    {
                        let cell = match typing {
                            Some(typing) => cell::cell(self, op, typing),
                            None => slopes::cell(self.registry, op, self.device),
                        };
                        let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
                        done.push((position, cell));
                        progress(done.len(), jobs.len());
                    }
                });
            }
        });
        let mut done = done.into_inner().unwrap_or_else(PoisonError::into_inner);
        done.sort_by_key(|entry| entry.0);
        done.into_iter().map(|entry| entry.1).collect()
    }
}
