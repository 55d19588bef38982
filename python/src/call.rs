//! Calling an op by name.

use ndgraph::{Args, Caller, Device, NDArray, Stream};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyDict, PyList, PyTuple},
};
use smallvec::SmallVec;

use crate::{
    array::Array,
    failure::Outcome,
    inputs::{Importer, report_writes},
    interop::interop,
    process::{self, Between},
    values,
};

type Arrays = SmallVec<[Option<NDArray>; 4]>;

fn import_inputs(op: &str, given: &Bound<'_, PyTuple>, importer: &mut Importer) -> Outcome<Arrays> {
    let is_list = |value: Borrowed<'_, '_, PyAny>| {
        value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>()
    };
    let spread = || PyResult::Ok(interop(given.py())?.call_method1("spread", (op, given))?.cast_into()?);
    let spread: Option<Bound<'_, PyTuple>> = given.iter_borrowed().any(is_list).then(spread).transpose()?;
    let given = spread.as_ref().unwrap_or(given);
    let (mut arrays, mut numbers) = (Arrays::new(), Vec::new());
    for (position, value) in given.iter().enumerate() {
        let number = values::scalar(&value)?;
        numbers.extend(number.map(|number| (position, number)));
        arrays.push((number.is_none() && !value.is_none()).then(|| importer.array(&value)).transpose()?);
    }
    let dtypes = arrays.iter().map(|array| array.as_ref().map(NDArray::dtype));
    for (position, array) in values::adapted(op, &numbers, dtypes)? {
        arrays[position] = Some(array);
    }
    Ok(arrays)
}

fn chosen_device<'a>(
    named: Option<&str>,
    arrays: impl Iterator<Item = &'a Option<NDArray>>,
) -> Outcome<Device> {
    let on_gpu = || arrays.flatten().map(NDArray::device).find(|&device| device != Device::Cpu);
    Ok(named.map(str::parse).transpose()?.or_else(on_gpu).unwrap_or(Device::Cpu))
}

fn caller<'a>(op: &'a str, inputs: &'a Arrays, args: Args, device: Device) -> Caller<'a> {
    Caller::new(op).inputs(inputs.iter().map(Option::as_ref)).args(args).device(device)
}

/// Runs an op on the device of its inputs, and returns an array, or a tuple for several outputs.
///
/// `None` leaves out an optional input. `out` is an array, or a tuple of them, to write the first outputs to.
#[pyfunction]
#[pyo3(signature = (op, /, *inputs, device=None, stream=None, out=None, workspace=None, **args))]
pub fn call(
    op: &str,
    inputs: &Bound<'_, PyTuple>,
    device: Option<&str>,
    stream: Option<&Bound<'_, PyAny>>,
    out: Option<&Bound<'_, PyAny>>,
    workspace: Option<&Bound<'_, PyAny>>,
    args: Option<&Bound<'_, PyDict>>,
) -> Outcome<Py<PyAny>> {
    let (py, args, mut importer) = (inputs.py(), values::args(op, args)?, Importer::new(stream)?);
    let inputs = import_inputs(op, inputs, &mut importer)?;
    let mut writable =
        |value: &Bound<'_, PyAny>| (!value.is_none()).then(|| importer.shared(value)).transpose();
    let destinations: Arrays = match out {
        Some(several) if several.is_instance_of::<PyTuple>() || several.is_instance_of::<PyList>() => {
            several.try_iter()?.map(|value| writable(&value?)).collect()
        }
        _ => out.into_iter().map(&mut writable).collect::<Outcome<_>>(),
    }?;
    let workspace = workspace.map(writable).transpose()?.flatten();
    let context = importer.context(chosen_device(device, inputs.iter().chain(&destinations))?)?;

    let mut caller = caller(op, &inputs, args, context.device());
    caller = destinations.iter().fold(caller, |caller, destination| caller.out(destination.as_ref()));
    caller = workspace.iter().fold(caller, Caller::workspace);
    caller = context.stream().into_iter().fold(caller, Caller::stream);
    // Another library's synchronisation cannot report our kernels' faults, so the next call does.
    context.stream().map_or(Ok(()), Stream::check_faults)?;
    let outputs = match destinations.is_empty() {
        true => process::interruptibly(py, Between::Anything, || caller.run()),
        // A stop would leave the caller's arrays half written.
        false => process::detach(py, || caller.run()).map_err(Into::into),
    };
    importer.streams.finish(py, outputs.as_deref().unwrap_or_default());
    // Some ops overwrite an input, and one that fails may have written first.
    report_writes(py, inputs.iter().chain(&destinations).flatten().chain(&workspace))?;
    let mut outputs = outputs?;
    Ok(match outputs.len() {
        1 => Array(outputs.remove(0)).into_py_any(py),
        _ => PyTuple::new(py, outputs.into_iter().map(Array))?.into_py_any(py),
    }?)
}

/// How many bytes the same `call` needs in its `workspace`.
#[pyfunction]
#[pyo3(signature = (op, /, *inputs, device=None, **args))]
pub fn workspace_bytes(
    op: &str,
    inputs: &Bound<'_, PyTuple>,
    device: Option<&str>,
    args: Option<&Bound<'_, PyDict>>,
) -> Outcome<usize> {
    let arrays = import_inputs(op, inputs, &mut Importer::default())?;
    let caller = caller(op, &arrays, values::args(op, args)?, chosen_device(device, arrays.iter())?);
    Ok(process::detach(inputs.py(), || caller.workspace_bytes())?)
}

/// Waits for the work on `stream`, or on this thread's own, and raises any bad value that a kernel met.
#[pyfunction]
#[pyo3(signature = (device="cuda", stream=None))]
pub fn synchronize(py: Python<'_>, device: &str, stream: Option<&Bound<'_, PyAny>>) -> Outcome<()> {
    let context = Importer::new(stream)?.context(device.parse()?)?;
    Ok(process::detach(py, || context.synchronize())?)
}
