//! Writing a graph file, with a line for each input, constant and node.

use std::{fs, io::Write, path::Path};

use ndgraph_runtime::files::{save_weights, write_atomically};
use ndgraph_shape::{Result, error};
use serde::Serialize;
use serde_json::Value;

use super::{FORMAT, array::data_to_json, check_size, schema, weights_file::SavePath};
use crate::{Extent, Graph, GraphInput, Node, Subgraph};

/// Constants with more elements than this go to the weights file.
const LARGEST_INLINE: usize = 64;

pub(crate) fn save(graph: &Graph, path: &Path) -> Result<()> {
    let place = SavePath::new(path)?;
    let write_with = |weights_file: &str| write(graph, path, weights_file, &place.beside(weights_file));
    let has_weights =
        graph.constants.iter().chain(&graph.variables).any(|(_, array)| array.len() > LARGEST_INLINE);
    let weights_file = place.weights_name(|name| has_weights && place.owns(name))?;
    if !place.beside(&weights_file).exists() {
        return write_with(&weights_file);
    }
    // Two files cannot be replaced at once, and the old graph must never be left with the new weights. So the new
    // graph has them under a spare name while the old ones are overwritten.
    let spare = place.weights_name(|_| false)?;
    write_with(&spare)?;
    // If this fails, the graph is saved all the same, and keeps the spare name.
    if write_with(&weights_file).is_ok() {
        let _best_effort = fs::remove_file(place.beside(&spare));
    }
    Ok(())
}

fn write(graph: &Graph, path: &Path, weights_file: &str, weights_path: &Path) -> Result<()> {
    let (mut constants, mut weights) = (Vec::new(), Vec::new());
    for (name, array) in graph.constants.iter().chain(&graph.variables) {
        let constant = if array.len() > LARGEST_INLINE {
            weights.push((name.clone(), array.clone()));
            schema::Constant {
                file: Some(weights_file.into()),
                tensor: Some(name.clone()),
                ..Default::default()
            }
        } else {
            let (dtype, shape) = (Some(array.dtype().to_string()), Some(array.shape().into()));
            schema::Constant { dtype, shape, data: Some(data_to_json(array)?), ..Default::default() }
        };
        constants.push(format!("{}: {}", line(name)?, line(&constant)?));
    }
    let variables = optional_object("variables", &constants.split_off(graph.constants.len()));
    let entry = |key: &String, value: &String| Ok(format!("{}: {}", line(key)?, line(value)?));
    let updates = graph.updates.iter().map(|(variable, next)| entry(variable, next));
    let updates = optional_object("updates", &updates.collect::<Result<Vec<_>>>()?);
    let carry = graph.carries.iter().map(|(output, input)| entry(input, output));
    let carry = optional_object("carry", &carry.collect::<Result<Vec<_>>>()?);
    let inputs = graph
        .inputs
        .iter()
        .map(|input| Ok(format!("{}: {}", line(&input.name)?, line(&input_schema(input))?)));
    let functions = graph.functions.iter().map(super::functions::text).collect::<Result<Vec<_>>>()?;
    let functions = optional_object("functions", &functions);
    let nodes = graph.nodes.iter().map(node_text);
    let text = format!(
        "{{\n  \"ndgraph\": {FORMAT},\n  \"inputs\": {{{}}},\n  \"constants\": {{{}}}{variables}{functions},\n  \"nodes\": [{}],\n  \"outputs\": {}{updates}{carry}\n}}\n",
        indented(&inputs.collect::<Result<Vec<_>>>()?),
        indented(&constants),
        indented(&nodes.collect::<Result<Vec<_>>>()?),
        line(&graph.outputs)?,
    );
    check_size(text.len() as u64).map_err(|error| error.context(path.display()))?;
    // The graph appears only once its weights are in place, and they only once it has found room.
    write_atomically(path, |file| {
        file.write_all(text.as_bytes())?;
        file.flush()?;
        if weights.is_empty() { Ok(()) } else { save_weights(weights_path, &weights) }
    })
}

pub(super) fn line(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| error!(Format, "{error}"))
}

pub(super) fn indented(lines: &[String]) -> String {
    if lines.is_empty() { String::new() } else { format!("\n    {}\n  ", lines.join(",\n    ")) }
}

/// A further key of the graph, which is left out if it has no entries.
fn optional_object(key: &str, entries: &[String]) -> String {
    if entries.is_empty() { String::new() } else { format!(",\n  \"{key}\": {{{}}}", indented(entries)) }
}

fn input_schema(input: &GraphInput) -> schema::Input {
    let extent = |extent: &Extent| match extent {
        Extent::Fixed(extent) => Value::from(*extent),
        Extent::Named(name) => name.as_str().into(),
        Extent::Labelled(label) => serde_json::json!({"label": label}),
        Extent::Any => Value::Null,
    };
    schema::Input {
        dtype: input.dtype.to_string(),
        shape: input.shape.as_ref().map(|shape| shape.iter().map(extent).collect()),
        default: input.default.clone(),
    }
}

/// One line, and more for the nodes of its subgraphs.
pub(super) fn node_text(node: &Node) -> Result<String> {
    let mut text = line(&node_schema(node))?;
    for (name, Subgraph { inputs, nodes, outputs }) in &node.subgraphs {
        let nodes = indented(&nodes.iter().map(node_text).collect::<Result<Vec<_>>>()?);
        let (name, inputs, outputs) = (line(name)?, line(inputs)?, line(outputs)?);
        let entry = format!("\n  {name}:{{\"inputs\":{inputs},\"nodes\":[{nodes}],\"outputs\":{outputs}}}");
        // It goes inside the node's closing brace. JSON strings hold no line breaks to be indented by mistake.
        text.insert_str(text.len() - 1, &format!(",{}", entry.replace('\n', "\n    ")));
    }
    Ok(text)
}

fn node_schema(node: &Node) -> schema::Node {
    let args =
        schema::Entries(node.args.iter().map(|(name, value)| (name.into(), value.to_json())).collect());
    schema::Node {
        name: node.name.clone(),
        op: node.op.clone(),
        inputs: node.inputs.clone(),
        outputs: node.outputs.clone(),
        args,
        ..Default::default()
    }
}
