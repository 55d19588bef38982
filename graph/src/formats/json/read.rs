//! Reading a graph file.

use std::{collections::HashMap, io, path::Path};

use ndgraph_ops::{Arg, Args};
use ndgraph_runtime::{
    NDArray,
    files::{describe_unreadable, map_arrays, open_regular},
};
use ndgraph_shape::{Error, Result, bail, did_you_mean, ensure, error};
use serde_json::Value;

use super::{
    FORMAT,
    array::{inline_constant, parse_shape},
    check_size, migrate, schema,
    syntax::parse,
};
use crate::{Extent, Graph, GraphInput, Node, Subgraph, formats::weights_path};

pub(crate) fn load(path: &Path) -> Result<Graph> {
    from_text(&read_text(path)?, Some(path))
}

pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Graph> {
    check_size(bytes.len() as u64)?;
    from_text(str::from_utf8(bytes).map_err(|_| not_text())?, None)
}

fn not_text() -> Error {
    error!(Format, "this is not UTF-8 text; save it with that encoding")
}

fn from_text(text: &str, path: Option<&Path>) -> Result<Graph> {
    let (file, format) = parse_with_format::<schema::File>(text)?;
    let mut graph = Graph {
        outputs: file.outputs,
        functions: super::functions::read(file.functions)?,
        updates: file.updates.0,
        carries: file.carry.0.into_iter().map(|(input, output)| (output, input)).collect(),
        ..Graph::new()
    };
    for (name, input) in file.inputs.0 {
        graph
            .inputs
            .push(read_input(&name, &input).map_err(|error| error.context(format_args!("input `{name}`")))?);
    }
    let mut weights = Weights { graph_path: path, files: HashMap::new() };
    let mut read_array = |kind: &str, (name, written): (String, schema::Constant)| {
        let array = match &written.file {
            Some(file) if written.data.is_none() => weights.fetch(file, &name, &written),
            _ => inline_constant(&written),
        };
        array.map_err(|error| error.context(format_args!("{kind} `{name}`"))).map(|array| (name, array))
    };
    graph.constants =
        file.constants.0.into_iter().map(|entry| read_array("constant", entry)).collect::<Result<_>>()?;
    graph.variables =
        file.variables.0.into_iter().map(|entry| read_array("variable", entry)).collect::<Result<_>>()?;
    graph.sources = weights.files.keys().map(|file| weights_path(path, file)).collect::<Result<_>>()?;
    graph.nodes = file.nodes.into_iter().map(read_node).collect::<Result<_>>()?;
    migrate::graph(&mut graph, format);
    Ok(graph)
}

/// Recursion is bounded by the parser's limit on depth.
pub(super) fn read_node(written: schema::Node) -> Result<Node> {
    let schema::Node { name, op, inputs, outputs, args, then, otherwise, condition, body } = written;
    let mut node = Node { name, op, inputs, outputs, args: Args::new(), subgraphs: Vec::new() };
    // A null arg is an absent one, as a null input is.
    for (name, value) in args.0.into_iter().filter(|entry| !entry.1.is_null()) {
        let value = Arg::from_json(&value)
            .map_err(|error| error.context(format_args!("{}: arg `{name}`", node.label())))?;
        node.args = std::mem::take(&mut node.args).with(name, value);
    }
    for (name, subgraph) in [("then", then), ("else", otherwise), ("condition", condition), ("body", body)] {
        let Some(schema::Subgraph { inputs, nodes, outputs }) = subgraph else { continue };
        let nodes = nodes.into_iter().map(read_node).collect::<Result<_>>()?;
        node = node.subgraph(name, Subgraph { inputs, nodes, outputs });
    }
    Ok(node)
}

/// The file as it is written, without the weights that it refers to.
pub(super) fn read_file(path: &Path) -> Result<schema::File> {
    Ok(parse_with_format(&read_text(path)?)?.0)
}

/// The contents of a graph file.
pub fn read_text(path: &Path) -> Result<String> {
    let file = open_regular(path)?;
    check_size(file.metadata()?.len())?;
    io::read_to_string(file).map_err(|cause| match cause.kind() {
        io::ErrorKind::InvalidData => not_text(),
        _ => cause.into(),
    })
}

/// The keys that `T` has, and the format that `text` is in.
pub(super) fn parse_with_format<T: serde::de::DeserializeOwned>(text: &str) -> Result<(T, u32)> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    if let Some(cause) = describe_unreadable(text.as_bytes()) {
        bail!(Format, "{cause}");
    }
    match parse::<schema::Header>(text)?.ndgraph {
        Some(Value::Number(format)) => {
            match (1..=FORMAT).find(|&known| format.as_f64() == Some(known.into())) {
                Some(format) => Ok((parse(text)?, format)),
                None => bail!(
                    Unsupported,
                    "it is in format {format}, but this version of ndgraph reads formats 1 to {FORMAT}"
                ),
            }
        }
        Some(other) => bail!(Format, "the key \"ndgraph\" must be the number {FORMAT}, not {other}"),
        None => bail!(Format, "it is not an ndgraph graph: the key \"ndgraph\": {FORMAT} is missing"),
    }
}

fn read_input(name: &str, input: &schema::Input) -> Result<GraphInput> {
    let extent = |extent: &Value| match extent {
        Value::String(name) => Ok(Extent::Named(name.clone())),
        Value::Object(keys) => match keys.get("label") {
            Some(Value::String(label)) if keys.len() == 1 => Ok(Extent::Labelled(label.clone())),
            _ => bail!(
                Format,
                "{extent} is not an extent: an object must have only a \"label\", which is a string"
            ),
        },
        _ if extent.is_null() || extent.as_f64() == Some(-1.0) => Ok(Extent::Any),
        _ => Arg::from_json(extent)
            .and_then(|extent| extent.parse().map(Extent::Fixed))
            .map_err(|_| error!(Format, "{extent} is not an extent: use a whole number, a name or null")),
    };
    let shape = input.shape.as_ref().map(|shape| shape.iter().map(extent).collect()).transpose()?;
    Ok(GraphInput { name: name.into(), dtype: input.dtype.parse()?, shape, default: input.default.clone() })
}

/// The array files beside a graph, each read once.
struct Weights<'a> {
    graph_path: Option<&'a Path>,
    files: HashMap<String, HashMap<String, NDArray>>,
}

impl Weights<'_> {
    fn fetch(&mut self, file: &str, name: &str, constant: &schema::Constant) -> Result<NDArray> {
        if !self.files.contains_key(file) {
            let arrays = map_arrays(weights_path(self.graph_path, file)?)?;
            self.files.insert(file.into(), arrays.into_iter().collect());
        }
        let (arrays, tensor) = (&self.files[file], constant.tensor.as_deref().unwrap_or(name));
        let only = arrays.values().next().filter(|_| arrays.len() == 1 && constant.tensor.is_none());
        let missing = || {
            error!(
                Name,
                "{file} has no tensor `{tensor}`{}",
                did_you_mean(tensor, arrays.keys().map(String::as_str))
            )
        };
        let array = arrays.get(tensor).or(only).ok_or_else(missing)?;
        let dtype = constant.dtype.as_deref().map_or(Ok(array.dtype()), str::parse)?;
        let shape = constant.shape.as_ref().map_or_else(|| Ok(array.shape().to_vec()), parse_shape)?;
        ensure!(
            dtype == array.dtype() && shape == array.shape(),
            Shape,
            "it is declared as {dtype}{shape:?}, but {file} holds {}",
            array.shape_info()
        );
        Ok(array.clone())
    }
}
