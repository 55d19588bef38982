//! Python's numbers, strings and lists as args and as arrays of rank 0.

use ndgraph::{Arg, Args, DType, Extent, NDArray, Registry, Result};
use ndgraph_ops::record::Typing;
use ndgraph_runtime::Scalar;
use ndgraph_shape::error;
use pyo3::{
    prelude::*,
    types::{PyBool, PyDict, PyFloat, PyInt, PyString},
};
use smallvec::SmallVec;

use crate::{failure::Outcome, interop::interop};

#[derive(FromPyObject, IntoPyObject)]
pub enum GivenExtent {
    Fixed(usize),
    Named(String),
}

/// An extent that only a run can tell is `None`.
pub type GivenShape = Vec<Option<GivenExtent>>;

pub fn given_shape(shape: Vec<Extent>) -> GivenShape {
    let given = |extent| match extent {
        Extent::Fixed(extent) => Some(GivenExtent::Fixed(extent)),
        Extent::Named(name) | Extent::Labelled(name) => Some(GivenExtent::Named(name)),
        _ => None,
    };
    shape.into_iter().map(given).collect()
}

/// Args nest no deeper, and a list that holds itself must not overflow the stack.
const DEEPEST_LIST: usize = 4;

pub fn args(op: &str, given: Option<&Bound<'_, PyDict>>) -> Outcome<Args> {
    let mut args = Args::new();
    for (name, value) in given.into_iter().flatten() {
        args = with_arg(args, op, name.extract()?, &value)?;
    }
    Ok(args)
}

/// An arg that is `None` is left out.
pub fn with_arg(args: Args, op: &str, name: String, value: &Bound<'_, PyAny>) -> Outcome<Args> {
    if value.is_none() {
        return Ok(args);
    }
    let unusable = || error!(DType, "{op}: arg `{name}` cannot be this {}", value.get_type());
    let value = arg(value, 0)?.ok_or_else(unusable)?;
    Ok(args.with(name, value))
}

fn arg(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Option<Arg>> {
    if let Some(scalar) = scalar(value)? {
        return Ok(Some(scalar.into()));
    }
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(Some(text.to_str()?.into()));
    }
    if depth == DEEPEST_LIST {
        return Ok(None);
    }
    if let Ok(items) = value.extract::<Vec<Bound<'_, PyAny>>>() {
        let items = items.iter().map(|item| arg(item, depth + 1)).collect::<PyResult<Option<_>>>()?;
        return Ok(items.map(Arg::List));
    }
    let plain = interop(value.py())?.call_method1("plain_arg", (value,))?;
    if plain.is_none() { Ok(None) } else { arg(&plain, depth + 1) }
}

/// `value`, if it is one of Python's own numbers. NumPy's float64 derives from `float`, but has a dtype of its own.
pub fn scalar(value: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
    Ok(if value.is_exact_instance_of::<PyBool>() {
        Some(Scalar::Bool(value.extract()?))
    } else if value.is_instance_of::<PyInt>() {
        Some(Scalar::Int(value.extract()?))
    } else if value.is_exact_instance_of::<PyFloat>() {
        Some(Scalar::Float(value.extract()?))
    } else {
        None
    })
}

/// Each of `numbers` as the input of `op` at its position, beside arrays of `dtypes`.
pub fn adapted(
    op: &str,
    numbers: &[(usize, Scalar)],
    dtypes: impl Iterator<Item = Option<DType>>,
) -> Result<Vec<(usize, NDArray)>> {
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let mut typings: SmallVec<[_; 4]> =
        dtypes.map(|dtype| dtype.map_or(Typing::Absent, Typing::Array)).collect();
    numbers.iter().for_each(|&(position, number)| typings[position] = number.into());
    let record = Registry::global().get(op)?;
    let adapt = |&(position, number)| Ok((position, record.adapt_number(position, number, &typings)?));
    numbers.iter().map(adapt).collect::<Result<_>>().map_err(|error| error.context(op))
}
