//! Describing ops, and adding them.

use std::path::PathBuf;

use ndgraph::{
    ArrayType, DTypeSet, Dim, Registry, Result, Shape,
    op::{Call, Input, Op, Param, Sample},
};
use ndgraph_shape::{ensure, error};
use pyo3::{prelude::*, types::PyDict};

use crate::{failure::Outcome, process, values};

/// An op's record as JSON, and its reference page.
#[pyfunction]
pub fn describe_op(name: &str) -> Outcome<(String, String)> {
    let op = Registry::global().get(name)?;
    Ok((op.to_json().to_string(), op.to_string()))
}

/// The position from which an op takes any number of inputs, if it does.
#[pyfunction]
pub fn repeated_input(op: &str) -> Outcome<Option<usize>> {
    let op = Registry::global().get(op)?;
    let Some(repeated) = op.input_at(usize::MAX) else { return Ok(None) };
    Ok((0..).find(|&position| op.input_at(position).is_some_and(|input| std::ptr::eq(input, repeated))))
}

#[pyfunction]
pub fn op_names() -> Outcome<Vec<String>> {
    Ok(Registry::global().ops()?.iter().map(|op| op.name().to_owned()).collect())
}

#[pyfunction]
pub fn register_functions(text: &str) -> Outcome<()> {
    Ok(ndgraph_graph::json::register_functions(text, Registry::global())?)
}

#[pyfunction]
pub fn load_library(path: PathBuf) -> Outcome<()> {
    // SAFETY: a Python program vouches for a library that it loads, as it does for one that it imports.
    Ok(unsafe { Registry::global().load(path) }?)
}

/// `shape` takes the inputs' shapes and the args, and gives the outputs' shapes. All arrays have one dtype.
#[pyfunction]
#[pyo3(signature = (name, doc, source, *, arrays, args, shape, sample))]
pub fn register_cuda_op(
    name: &str,
    doc: &str,
    source: &str,
    arrays: (Vec<String>, Vec<String>, String),
    args: &Bound<'_, PyDict>,
    shape: Py<PyAny>,
    sample: Vec<Vec<usize>>,
) -> Outcome<()> {
    let (inputs, outputs, dtypes) = arrays;
    let mut op = Op::new(name, doc).output_names(outputs);
    for (position, input) in inputs.iter().enumerate() {
        op = op.input(if position == 0 {
            Input::new(input, DTypeSet::named(&dtypes)?)
        } else {
            Input::like(input, 0)
        });
    }
    let defaults = values::args(name, Some(args))?;
    for (name, default) in defaults.iter() {
        let is_whole = matches!(default, ndgraph::Arg::Int(_));
        op = op.arg(if is_whole {
            Param::int(name, "").default(default.clone())
        } else {
            Param::like(name, default.clone())
        });
    }
    let op = op.sample(sample.iter().fold(Sample::new(), |sample, shape| sample.random(shape)));
    let op = op.shape(move |call| {
        let given = defaults.iter().filter_map(|(name, _)| Some(format!("{}", call.args().raw(name)?)));
        output_types(&shape, call, given.collect())
    });
    // SAFETY: a Python program vouches for the source that it registers.
    Ok(process::detach(args.py(), || Registry::global().register(unsafe { op.cuda_source(source) }?))?)
}

/// `args` are in JSON.
fn output_types(rule: &Py<PyAny>, call: &Call<'_>, args: Vec<String>) -> Result<Vec<ArrayType>> {
    let shapes =
        call.inputs().map(|input| Ok(input.shape.extents()?.to_vec())).collect::<Result<Vec<_>>>()?;
    let shapes: Vec<Vec<usize>> = Python::attach(|py| rule.call1(py, (shapes, args))?.extract(py))
        .map_err(|cause: PyErr| error!(Shape, "{cause}"))?;
    ensure!(
        shapes.iter().all(|shape| shape.len() <= ndgraph::MAX_RANK),
        Shape,
        "the shape rule gave {shapes:?}"
    );
    let output = |shape: Vec<usize>| {
        ArrayType::new(call.input(0).dtype, shape.into_iter().map(Dim::Known).collect::<Shape>())
    };
    Ok(shapes.into_iter().map(output).collect())
}
