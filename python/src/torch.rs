//! The calls of `ndgraph.torch`, whose tensors PyTorch allocates and orders.

use std::sync::LazyLock;

use ndgraph::{Caller, Device, Registry, Result, Stream};
use pyo3::{prelude::*, types::PyDict};

use crate::{failure::Outcome, inputs::Importer, process, values};

static REGISTRY: LazyLock<Result<Registry>> = LazyLock::new(|| {
    let registry = Registry::new();
    ndgraph_ops::split_transducer_loss()
        .into_iter()
        .try_for_each(|op| registry.register(op))
        .map(|()| registry)
});

/// Runs an op on DLPack capsules that are ready for work on `stream`. With no outputs, it overwrites its first input.
#[pyfunction]
pub fn run_on_tensors(
    op: &str,
    inputs: Vec<Option<Bound<'_, PyAny>>>,
    outputs: Vec<Bound<'_, PyAny>>,
    workspace: Option<Bound<'_, PyAny>>,
    stream: Option<&Bound<'_, PyAny>>,
    args: &Bound<'_, PyDict>,
) -> Outcome<()> {
    let mut importer = Importer::new(stream)?;
    let inputs = inputs.iter().map(|input| input.as_ref().map(|input| importer.shared(input)).transpose());
    let inputs = inputs.collect::<Outcome<Vec<_>>>()?;
    let mut outputs = outputs.iter().map(|output| importer.shared(output)).collect::<Outcome<Vec<_>>>()?;
    outputs.extend(inputs.first().filter(|_| outputs.is_empty()).cloned().flatten());
    let workspace = workspace.map(|workspace| importer.shared(&workspace)).transpose()?;
    let context = importer.context(outputs.first().map_or(Device::Cpu, |output| output.device()))?;

    let mut caller =
        Caller::new(op).registry(REGISTRY.as_ref().map_err(Clone::clone)?).device(context.device());
    caller = caller.inputs(inputs.iter().map(Option::as_ref)).args(values::args(op, Some(args))?);
    caller = workspace.iter().fold(outputs.iter().fold(caller, Caller::out), Caller::workspace);
    caller = context.stream().into_iter().fold(caller, Caller::stream);
    // PyTorch's synchronisation cannot report our kernels' faults, so the next call does.
    context.stream().map_or(Ok(()), Stream::check_faults)?;
    let outcome = process::detach(args.py(), || caller.run().map(drop));
    // PyTorch's stream must wait for the work before the tensors are given back.
    drop(importer);
    Ok(outcome?)
}
