//! The `functions` of a graph file.

use ndgraph_ops::{Arg, Args, Registry};
use ndgraph_shape::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    array::parse_shape,
    read::{parse_with_format, read_node},
    schema::{self, Entries},
    write::{indented, line, node_text},
};
use crate::{definition::Function, function};

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "Function")]
#[serde(deny_unknown_fields, expecting = "a function, which has \"inputs\", \"nodes\" and \"outputs\"")]
pub(super) struct Written {
    #[serde(default)]
    doc: String,
    // A list, since tools reorder the keys of an object.
    inputs: Vec<Input>,
    /// Each with its default.
    #[serde(default)]
    args: Entries<Value>,
    /// Numbers by name.
    #[serde(default)]
    constants: Entries<Value>,
    nodes: Vec<schema::Node>,
    outputs: Vec<String>,
    /// For `ndgraph check`: lists of the inputs' shapes.
    #[serde(default)]
    samples: Vec<Vec<Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(rename = "FunctionInput")]
#[serde(deny_unknown_fields, expecting = "a function's input, which has a \"name\" and a \"dtype\"")]
struct Input {
    name: String,
    /// float, integer, numeric, any, dtypes with | between them, or an earlier input whose dtype it shares.
    dtype: String,
}

/// Adds the functions in the `text` of a graph file to `registry`: all of them, or none. It needs no other key.
pub fn register_functions(text: &str, registry: &Registry) -> Result<()> {
    #[derive(Deserialize)]
    struct Library {
        functions: Entries<Written>,
    }
    let (library, format) = parse_with_format::<Library>(text)?;
    let mut functions = read(library.functions)?;
    super::migrate::functions(&mut functions, format);
    function::register(&functions, registry)
}

pub(super) fn read(functions: Entries<Written>) -> Result<Vec<Function>> {
    let args = |entries: Entries<Value>| {
        entries.0.into_iter().try_fold(Args::new(), |args, (name, value)| {
            Arg::from_json(&value).map(|value| args.with(name, value))
        })
    };
    let read = |name: &String, written: Written| {
        let Written { doc, inputs, args: defaults, constants, nodes, outputs, samples } = written;
        let nodes = nodes.into_iter().map(read_node).collect::<Result<_>>()?;
        Ok(Function {
            name: name.clone(),
            doc,
            inputs: inputs.into_iter().map(|input| (input.name, input.dtype)).collect(),
            args: args(defaults)?,
            constants: args(constants)?,
            nodes,
            outputs,
            samples: samples
                .iter()
                .map(|shapes| shapes.iter().map(parse_shape).collect())
                .collect::<Result<_>>()?,
        })
    };
    let functions = functions.0.into_iter();
    functions
        .map(|(name, written)| {
            read(&name, written)
                .map_err(|error: ndgraph_shape::Error| error.context(format_args!("function `{name}`")))
        })
        .collect()
}

/// Its entry in the file, with a line for each node.
pub(super) fn text(function: &Function) -> Result<String> {
    let Function { name, doc, inputs, args, constants, nodes, outputs, samples } = function;
    let [args, constants] = [args, constants]
        .map(|all| Map::from_iter(all.iter().map(|(name, value)| (name.into(), value.to_json()))));
    let inputs = Vec::from_iter(inputs.iter().map(|(name, dtypes)| json!({"name": name, "dtype": dtypes})));
    let mut text = line(
        &json!({"doc": doc, "inputs": inputs, "args": args, "constants": constants, "samples": samples, "outputs": outputs}),
    )?;
    let nodes = indented(&nodes.iter().map(node_text).collect::<Result<Vec<_>>>()?).replace('\n', "\n  ");
    text.insert_str(text.len() - 1, &format!(",\"nodes\":[{nodes}]"));
    Ok(format!("{}: {text}", line(name)?))
}
