//! The IR as text.

use std::fmt::{self, Formatter};

use ndgraph_ops::record::Entry;
use ndgraph_shape::Dim;

use super::{Ir, Region, Value};
use crate::{definition::Extent, fact::Fact};

impl Ir {
    /// An expression over symbols is a name, if each of them has one.
    pub(crate) fn extent(&self, dim: Dim) -> Extent {
        let name = |symbol| self.symbols.names.get(&symbol).map(String::as_str);
        match dim {
            Dim::Known(extent) => Extent::Fixed(extent),
            Dim::Symbolic(symbolic) => symbolic.describe(name).map_or(Extent::Any, Extent::Named),
            _ => Extent::Any,
        }
    }

    /// Such as `float32[batch, past + 1, ?]`.
    pub(crate) fn describe(&self, fact: &Fact) -> String {
        match (fact, fact.shape()) {
            (Fact::Array(array), Some(shape)) => {
                format!("{}[{}]", array.dtype, joined(shape.iter().map(|&dim| self.extent(dim).to_string())))
            }
            (Fact::Array(array), None) => format!("{}[...]", array.dtype),
            (Fact::List(_), _) => "list".into(),
            (Fact::Unknown, _) => "?".into(),
        }
    }

    fn mention(&self, value: Value) -> String {
        match self.name(value) {
            Some(name) if self.is_public(value) => name.into(),
            name => format!("{}%{}", name.unwrap_or_default(), value.index()),
        }
    }

    /// The value with its fact.
    fn declare(&self, &value: &Value) -> String {
        let entry = |&entry: &Entry| match entry {
            Entry::Extent(dim) => self.extent(dim).to_string(),
            Entry::Negative(number) => number.to_string(),
        };
        let entries =
            self.fact(value).entries().map(|entries| format!(" {{{}}}", joined(entries.iter().map(entry))));
        format!("{}: {}{}", self.mention(value), self.describe(self.fact(value)), entries.unwrap_or_default())
    }

    fn write_region(&self, f: &mut Formatter<'_>, region: &Region, indent: &str) -> fmt::Result {
        for instruction in region.instructions.iter().map(|&id| &self[id]) {
            let inputs = joined(
                instruction
                    .inputs
                    .iter()
                    .map(|input| input.map_or("null".into(), |value| self.mention(value))),
            );
            let args = joined(instruction.args.iter().map(|(name, value)| format!("{name}={value}")));
            let separator = if inputs.is_empty() || args.is_empty() { "" } else { "; " };
            let outputs = joined(instruction.outputs.iter().map(|value| self.declare(value)));
            writeln!(f, "{indent}{outputs} = {}({inputs}{separator}{args})", instruction.op.name())?;
            for (name, inner) in instruction.op.subgraph_names().iter().zip(&instruction.regions) {
                writeln!(
                    f,
                    "{indent}  {name}({})",
                    joined(inner.inputs.iter().map(|value| self.declare(value)))
                )?;
                self.write_region(f, inner, &format!("{indent}    "))?;
            }
        }
        writeln!(f, "{indent}return {}", joined(region.outputs.iter().map(|&value| self.mention(value))))
    }
}

fn joined(parts: impl Iterator<Item = String>) -> String {
    Vec::from_iter(parts).join(", ")
}

impl fmt::Display for Ir {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let constants =
            (0..self.value_count()).map(Value::at).filter(|&value| self.constant_of(value).is_some());
        self.inputs.iter().try_for_each(|input| writeln!(f, "input {}", self.declare(&input.1)))?;
        self.variables
            .iter()
            .try_for_each(|variable| writeln!(f, "variable {}", self.declare(&variable.0)))?;
        constants.into_iter().try_for_each(|value| writeln!(f, "constant {}", self.declare(&value)))?;
        self.write_region(f, &self.region, "")
    }
}
