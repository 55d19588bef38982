//! Arrays written out in JSON.

use ndgraph_ops::Arg;
use ndgraph_runtime::{Element, NDArray, Scalar, dispatch};
use ndgraph_shape::{DType, Result, bail, ensure, error};
use serde::Deserialize;
use serde_json::Value;

use super::{schema::Constant, syntax::explain};

/// An array of `dtype` from a number or from nested lists.
pub fn array_from_data(data: &Value, dtype: DType) -> Result<NDArray> {
    build(data, dtype, None)
}

/// An array from an object with `dtype`, `shape` and `data`.
pub fn array_from_object(object: &Value) -> Result<NDArray> {
    inline_constant(&Constant::deserialize(object).map_err(explain)?)
}

pub(super) fn inline_constant(constant: &Constant) -> Result<NDArray> {
    let Constant { file: None, tensor: None, dtype: Some(dtype), shape, data: Some(data) } = constant else {
        bail!(Format, "it needs either a \"file\", or a \"dtype\" and \"data\"");
    };
    build(data, dtype.parse()?, shape.as_ref().map(parse_shape).transpose()?)
}

pub(super) fn parse_shape(shape: &Value) -> Result<Vec<usize>> {
    Arg::from_json(shape)?.parse().map_err(|error| error.context("\"shape\""))
}

fn build(data: &Value, dtype: DType, shape: Option<Vec<usize>>) -> Result<NDArray> {
    let nesting: Vec<usize> =
        std::iter::successors(data.as_array(), |list| list.first()?.as_array()).map(Vec::len).collect();
    let mut values = Vec::new();
    flatten(data, &nesting, &mut values)?;
    if let Some(misfit) = values.iter().find(|&&value| !holds(dtype, value)) {
        bail!(Value, "{dtype} cannot hold {misfit}");
    }
    let shape = shape.unwrap_or_else(|| nesting.clone());
    ensure!(
        nesting.len() < 2 || nesting == shape,
        Shape,
        "the data is nested as {nesting:?}, but the shape is {shape:?}"
    );
    NDArray::from_scalars(dtype, &shape, values)
}

/// Whether `value` survives in `dtype`: exactly, or for a float dtype without overflowing.
fn holds(dtype: DType, value: Scalar) -> bool {
    let stored: Result<Scalar> = dispatch!(dtype, T in ALL => Ok(T::from_scalar(value).to_scalar()));
    match (stored, value) {
        (Ok(Scalar::Float(stored)), _) => stored.is_finite() == value.to_f64().is_finite(),
        (Ok(Scalar::Int(stored)), Scalar::Int(value)) => stored == value,
        (stored, _) => stored.is_ok_and(|stored| stored.to_f64() == value.to_f64()),
    }
}

/// Recursion is bounded by the parser's limit on depth.
fn flatten(data: &Value, nesting: &[usize], values: &mut Vec<Scalar>) -> Result<()> {
    match (data, nesting) {
        (Value::Array(items), [len, inner @ ..]) if items.len() == *len => {
            items.iter().try_for_each(|item| flatten(item, inner, values))
        }
        (Value::Array(_), _) | (_, [_, ..]) => {
            Err(error!(Shape, "the lists are ragged: their lengths or depths differ"))
        }
        (number, []) => Arg::from_json(number)?.parse().map(|value| values.push(value)),
    }
}

/// The elements in c order, each with the fewest digits that read back as the same value.
pub(super) fn data_to_json(array: &NDArray) -> Result<Value> {
    let shortest = |value| match value {
        Scalar::Float(wide) if array.dtype() != DType::Float64 => {
            let short =
                (wide as f32).to_string().parse().ok().filter(|&short: &f64| short as f32 == wide as f32);
            Scalar::Float(short.unwrap_or(wide))
        }
        other => other,
    };
    Ok(array.to_scalars()?.into_iter().map(|value| Arg::from(shortest(value)).to_json()).collect())
}
