//! Formulas as text, which is how a graph's file holds them.
//!
//! The inputs are `v0`, `v1` and so on. Each statement names the next value, and the last is the result:
//! `v2 = tanh(v0); v3 = float32(0.5); v4 = mul(v2, v3); v5 = add(v4, v1)`. A dtype converts a value or a number.

use ndgraph_runtime::{Element, Scalar, dispatch};
use ndgraph_shape::{DType, Result, bail, did_you_mean, ensure, error};

use super::{Binary, Expr, Formula, Operation, Unary};

/// Building a formula takes time quadratic in its length.
const MOST_STATEMENTS: usize = 4096;

impl Formula {
    /// The text of a formula whose one output is its last node.
    pub fn to_text(&self) -> Result<String> {
        let mut statements = Vec::new();
        for (position, node) in self.nodes.iter().enumerate().skip(self.input_count) {
            let values =
                || Vec::from_iter(node.operands().iter().map(|value| format!("v{value}"))).join(", ");
            let (name, operands) = match node.operation {
                Operation::Input(_) => continue,
                Operation::Constant(at) => {
                    (node.dtype.name(), number_text(self.constants[usize::from(at)], node.dtype)?)
                }
                Operation::Cast => (node.dtype.name(), values()),
                Operation::Unary(unary) => (unary.name(), values()),
                Operation::Binary(binary) => (binary.name(), values()),
                Operation::Select => ("select", values()),
                Operation::Total(_) => bail!(Unsupported, "a formula with a total along a row has no text"),
            };
            statements.push(format!("v{position} = {name}({operands})"));
        }
        Ok(statements.join("; "))
    }
}

fn number_text(word: u64, dtype: DType) -> Result<String> {
    let bytes = word.to_ne_bytes();
    let number = dispatch!(dtype, T in ALL => {
        // SAFETY: a constant's bytes are those of an element of its dtype, at the start of its word.
        Ok(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }.to_scalar())
    })?;
    Ok(match number {
        Scalar::Float(number) if dtype == DType::Float32 => format!("{:?}", number as f32),
        Scalar::Float(number) => format!("{number:?}"),
        Scalar::Int(number) => number.to_string(),
        Scalar::Bool(holds) => u8::from(holds).to_string(),
    })
}

/// The result of the formula in `text` on `inputs`, of which there must be at least one.
pub fn evaluate<'e>(text: &str, inputs: &[Expr<'e>]) -> Result<Expr<'e>> {
    let mut values = inputs.to_vec();
    for (count, statement) in text.split(';').map(str::trim).filter(|text| !text.is_empty()).enumerate() {
        ensure!(
            count < MOST_STATEMENTS,
            Unsupported,
            "a formula may have at most {MOST_STATEMENTS} statements"
        );
        values.push(
            next_value(statement, &values).map_err(|error| error.context(format_args!("`{statement}`")))?,
        );
    }
    values.pop().ok_or_else(|| error!(Value, "a formula needs an input"))
}

fn next_value<'e>(statement: &str, values: &[Expr<'e>]) -> Result<Expr<'e>> {
    let position = |name: &str| name.trim().strip_prefix('v')?.parse::<usize>().ok();
    let call = statement.split_once('=').filter(|(target, _)| position(target) == Some(values.len()));
    let Some((name, operands)) = call.and_then(|(_, call)| call.strip_suffix(')')?.split_once('(')) else {
        bail!(Value, "it must have the form `v{} = name(operands)`", values.len());
    };
    let (name, dtype) = (name.trim(), name.trim().parse::<DType>().ok());
    if let Some((dtype, number)) = dtype.and_then(|dtype| Some((dtype, number(operands.trim(), dtype)?))) {
        return Ok(values[0].constant_of(number, dtype));
    }
    let value = |name: &str| {
        position(name)
            .and_then(|at| values.get(at).copied())
            .ok_or_else(|| error!(Value, "`{}` is not an earlier value", name.trim()))
    };
    let operands = operands.split(',').map(value).collect::<Result<Vec<_>>>()?;
    let result = match operands[..] {
        [x] => dtype.map(|dtype| x.cast(dtype)).or(Unary::named(name).map(|unary| x.unary(unary))),
        [a, b] => Binary::named(name).map(|binary| a.binary(binary, b)),
        [condition, a, b] if name == "select" => Some(condition.select(a, b)),
        _ => None,
    };
    result.ok_or_else(|| {
        let names = Unary::ALL.iter().map(|one| one.name()).chain(Binary::ALL.iter().map(|one| one.name()));
        error!(
            Name,
            "there is no function `{name}` of {} values{}",
            operands.len(),
            did_you_mean(name, names)
        )
    })
}

fn number(text: &str, dtype: DType) -> Option<Scalar> {
    match dtype {
        DType::Float64 => text.parse().ok().map(Scalar::Float),
        _ if dtype.is_float() => text.parse::<f32>().ok().map(|number| Scalar::Float(number.into())),
        _ => text.parse().ok().map(Scalar::Int),
    }
}
