//! The calls of `ndgraph.torch`, whose tensors PyTorch allocates and orders.

mod ctc_mean;
mod running_statistics;

use std::sync::LazyLock;

use ndgraph::{Args, Caller, Device, NDArray, Registry, Result, Stream};
use pyo3::{
    prelude::*,
    types::{PyDict, PyTuple},
};
use smallvec::SmallVec;

use crate::{failure::Outcome, inputs::Importer, process, values};

static REGISTRY: LazyLock<Result<Registry>> = LazyLock::new(|| {
    let registry = Registry::new();
    ndgraph_ops::split_transducer_loss()
        .into_iter()
        .chain([running_statistics::track_statistics(), ctc_mean::mean_and_gradient()])
        .try_for_each(|op| registry.register(op))
        .map(|()| registry)
});

type Arrays = SmallVec<[Option<NDArray>; 8]>;

/// An op as a schema of PyTorch's calls it: with tensors, and then args by position.
#[pyclass(frozen)]
pub struct TensorOp {
    op: String,
    tensor_count: usize,
    /// Each arg's name, and whether it is a bool, for which PyTorch takes any value.
    args: Vec<(String, bool)>,
    fixed_args: Args,
    /// Whether the last tensor is the call's workspace.
    takes_workspace: bool,
    /// Whether the last output is.
    gives_workspace: bool,
}

#[pymethods]
impl TensorOp {
    #[new]
    fn new(
        op: String,
        tensor_count: usize,
        args: Vec<(String, bool)>,
        fixed_args: &Bound<'_, PyDict>,
        takes_workspace: bool,
        gives_workspace: bool,
    ) -> Outcome<Self> {
        let fixed_args = values::args(&op, Some(fixed_args))?;
        Ok(Self { op, tensor_count, args, fixed_args, takes_workspace, gives_workspace })
    }

    /// Fills `result`, a tensor or a tuple of them, on `stream`. Those of an op in place are among `given`.
    fn run(
        &self,
        given: &Bound<'_, PyTuple>,
        result: &Bound<'_, PyAny>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> Outcome<()> {
        let mut importer = Importer::new(stream)?;
        let mut import =
            |value: &Bound<'_, PyAny>| (!value.is_none()).then(|| importer.tensor(value)).transpose();
        let tensors = || given.iter_borrowed().take(self.tensor_count);
        let mut inputs: Arrays = tensors().map(|tensor| import(&tensor)).collect::<Outcome<_>>()?;
        let mut output = |value: &Bound<'_, PyAny>| match tensors().position(|tensor| tensor.is(value)) {
            Some(position) => Ok(inputs[position].clone()),
            None => import(value),
        };
        let mut outputs: Arrays = match result.cast::<PyTuple>() {
            Ok(several) => several.iter_borrowed().map(|tensor| output(&tensor)).collect::<Outcome<_>>()?,
            Err(_) => [output(result)?].into_iter().collect(),
        };
        let workspace = match self.takes_workspace {
            true => inputs.pop().flatten(),
            false => self.gives_workspace.then(|| outputs.pop()?).flatten(),
        };
        let mut args = self.fixed_args.clone();
        for ((name, is_bool), value) in self.args.iter().zip(given.iter().skip(self.tensor_count)) {
            args = match is_bool {
                true => args.with(name.clone(), value.is_truthy()?),
                false => values::with_arg(args, &self.op, name.clone(), &value)?,
            };
        }
        let context =
            importer.context(outputs.iter().flatten().next().map_or(Device::Cpu, NDArray::device))?;

        let mut caller =
            Caller::new(&self.op).registry(REGISTRY.as_ref().map_err(Clone::clone)?).device(context.device());
        caller = caller.inputs(inputs.iter().map(Option::as_ref)).args(args);
        caller = outputs.iter().map(Option::as_ref).fold(caller, Caller::out);
        caller = workspace.iter().fold(caller, Caller::workspace);
        caller = context.stream().into_iter().fold(caller, Caller::stream);
        // PyTorch's synchronisation cannot report our kernels' faults, so the next call does.
        context.stream().map_or(Ok(()), Stream::check_faults)?;
        let outcome = process::detach(given.py(), || caller.fill_outputs());
        // PyTorch's stream must wait for the work before the tensors are given back.
        drop(importer);
        Ok(outcome?)
    }
}
