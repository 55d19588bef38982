//! The inputs of `ndgraph call`, and the dtypes that its literals take.

use std::path::Path;

use ndgraph::{DType, NDArray, Result, op::Op};
use ndgraph_graph::json::{array_from_data, array_from_object};
use ndgraph_ops::record::Typing;
use ndgraph_runtime::files::extension;
use ndgraph_shape::{DTypeKind, bail};
use serde_json::Value;

/// One input as it was typed.
#[derive(Default)]
pub enum Given {
    #[default]
    Omitted,
    /// A file, or a literal that states its dtype.
    Typed(NDArray),
    /// A number, a bool or nested lists of them.
    Untyped(Value),
}

impl Given {
    pub fn parse(word: &str) -> Result<Self> {
        let path = Path::new(word);
        match serde_json::from_str(word) {
            Ok(Value::Null) => Ok(Self::Omitted),
            Ok(object @ Value::Object(_)) => {
                array_from_object(&object).map(Self::Typed).map_err(|error| error.context(word))
            }
            Ok(value) => Ok(Self::Untyped(value)),
            Err(_) if ["inf", "-inf", "nan"].contains(&word.trim()) => Ok(Self::Untyped(word.trim().into())),
            Err(_) if path.exists() || extension(path) == "npy" => NDArray::load(path).map(Self::Typed),
            Err(cause) => bail!(Value, "`{}` is neither a file nor a JSON literal ({cause})", word.trim()),
        }
    }

    fn typing(&self) -> Typing {
        match self {
            Self::Omitted => Typing::Absent,
            Self::Typed(array) => Typing::Array(array.dtype()),
            Self::Untyped(value) => Typing::Number(kind_of(value)),
        }
    }
}

/// The arrays for `given`, which is in the order of the op's record.
pub fn to_arrays(op: &Op, given: &[Given]) -> Result<Vec<Option<NDArray>>> {
    let typings: Vec<_> = given.iter().map(Given::typing).collect();
    let convert = |(position, input): (usize, &Given)| match input {
        Given::Omitted => Ok(None),
        Given::Typed(array) => Ok(Some(array.clone())),
        Given::Untyped(value) => {
            array_from_data(value, op.number_dtype(position, &typings, DType::Float32)).map(Some).map_err(
                |error| error.context(format_args!("{}: the literal {:.40}", op.name(), value.to_string())),
            )
        }
    };
    given.iter().enumerate().map(convert).collect()
}

fn kind_of(value: &Value) -> DTypeKind {
    match value {
        Value::Bool(_) => DTypeKind::Bool,
        Value::Number(number) if !number.is_f64() => DTypeKind::Integer,
        // An empty list is most often a shape or a list of axes.
        Value::Array(items) => items.iter().map(kind_of).max().unwrap_or(DTypeKind::Integer),
        _ => DTypeKind::Float,
    }
}
