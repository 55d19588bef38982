//! Writing a graph back into a copy of the ONNX file that it came from.
//!
//! The file is imported again, and the two graphs are compared. Weights that differ are replaced, nodes that are new
//! are translated by `added`, as are those that `quantized` finds replaced, and `copy` passes on every other field unread. Any other difference is refused, so what is
//! written computes what the graph does even if the file has changed since it was loaded.

mod added;
mod copy;
mod quantized;

use std::path::Path;

use ndgraph_runtime::{NDArray, dispatch, files::MappedFile};
use ndgraph_shape::{DType, Result, bail, ensure, error};
use prost::bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};

use self::added::Added;
use super::{
    decode,
    proto::{
        Dimension, DimensionProto, GraphProto, NodeProto, TensorShapeProto, TensorTypeProto, TypeProto,
        ValueInfoProto, is_standard,
    },
    standard_opset, tensor, translate,
};
use crate::{
    definition::{Extent, Graph, Node, OnnxSource},
    evaluation::for_evaluation,
    validate::Validated,
};

impl OnnxSource {
    /// Notes in `graph` that it is the translation of `file`, from the model at `path`.
    pub(super) fn attach(mut graph: Graph, path: Option<&Path>, file: &GraphProto) -> Result<Graph> {
        let initializers = FxHashSet::from_iter(file.initializer_names());
        let is_copy = |node: &&NodeProto| {
            node.op_type == "Identity" && node.input.first().is_some_and(|name| initializers.contains(name))
        };
        let copies = file.node.iter().filter(is_copy).flat_map(|node| node.output.clone()).collect();
        // Some converters have no initializers, and keep the weights in `Constant` nodes too.
        let is_literal = |name: &&str| !initializers.is_empty() && !initializers.contains(*name);
        graph.literals =
            graph.stored().into_iter().map(|entry| entry.0).filter(is_literal).map(Into::into).collect();
        let path = path.map(std::path::absolute).transpose()?;
        graph.onnx_source = Some(Self { path, copies, ..Self::default() });
        Ok(graph)
    }
}

/// How the file's own graph is changed.
#[derive(Default)]
struct Edits {
    /// Initializers that are new, or that take the place of one, or of the node that wrote their name.
    tensors: Vec<(String, NDArray)>,
    /// The first outputs of the nodes that go from training mode to evaluation.
    switched: FxHashSet<String>,
    /// By first output: the nodes that read other values, with all those.
    rewired: FxHashMap<String, Vec<String>>,
    /// One with the output of a node in the file takes its place.
    nodes: Vec<NodeProto>,
    /// The initializers, and the outputs of the nodes, that are left out.
    dropped: FxHashSet<String>,
    inputs: Vec<ValueInfoProto>,
    /// All of them. The file's own descriptions are kept.
    outputs: Vec<ValueInfoProto>,
    /// Whether the model must gain the domain of ONNX Runtime's ops.
    imports_microsoft: bool,
}

pub(crate) fn save(graph: &Graph, source: &Path, path: &Path) -> Result<()> {
    let in_source = |error: ndgraph_shape::Error| error.context("the ONNX file that the graph came from");
    let compare = || {
        let file = MappedFile::open(source).map_err(in_source)?;
        let (original, model) = (translate(Some(source), &file).map_err(in_source)?, decode(&file)?);
        let opset = standard_opset(&model.opset_import)?.unwrap_or(0);
        let lists_weights = model.ir_version < super::FIRST_IR_WITH_DEFAULTS;
        let body = model.graph.unwrap_or_default();
        let mut edits = edits(graph, original, &body, opset, lists_weights)?;
        if graph.onnx_source.iter().any(|own| !own.quantized.is_empty()) {
            edits.dropped = quantized::unread(&body, &edits);
        }
        edits.imports_microsoft = edits.nodes.iter().any(|node| node.domain == added::MICROSOFT)
            && model.opset_import.iter().all(|import| import.domain != added::MICROSOFT);
        Ok((edits, file))
    };
    let (edits, file) = compare().map_err(|error: ndgraph_shape::Error| error.context(path.display()))?;
    copy::write(source, &file, &edits, path, copy::LARGEST_MODEL)
}

/// What turns `file`, whose translation is `original`, into `graph`. With `lists_weights`, each is an input too.
fn edits(
    graph: &Graph,
    original: Graph,
    file: &GraphProto,
    opset: i64,
    lists_weights: bool,
) -> Result<Edits> {
    let OnnxSource { quantized, depths, .. } = &graph.onnx_source.clone().unwrap_or_default();
    ensure!(graph.updates.is_empty(), Unsupported, "ONNX has no variables that a run updates");
    ensure!(
        graph.carries.is_empty(),
        Unsupported,
        "ONNX cannot record a carried value; save the graph before `carry`, or as JSON"
    );
    let (validated, before) = (graph.validate()?, original.validate()?);
    let (nodes, needed) = validated.needed();
    let initializers = FxHashSet::from_iter(file.initializer_names());
    let writers = file.node.iter().flat_map(|node| node.output.iter().map(move |name| (name.as_str(), node)));
    let writers = FxHashMap::from_iter(writers);
    let check_is_new = |name: &str| {
        let is_taken =
            before.linker.contains(name) || initializers.contains(name) || writers.contains_key(name);
        ensure!(
            !is_taken,
            Unsupported,
            "`{name}` is not what it is in the ONNX file; only weights can be changed"
        );
        Ok(())
    };
    // The importer's own values have no name in the file.
    let check_is_named = |name: &str| {
        let is_named = initializers.contains(name)
            || writers.contains_key(name)
            || file.input.iter().any(|input| input.name == name);
        ensure!(
            is_named || !before.linker.contains(name),
            Unsupported,
            "the ONNX file has no value `{name}`"
        );
        Ok(())
    };

    let (mut edits, stored_before) = (Edits::default(), FxHashMap::from_iter(original.stored()));
    for (name, array) in graph.stored() {
        let is_stored = initializers.contains(name)
            || writers.get(name).is_some_and(|node| matches!(node.op_type.as_str(), "Constant" | "Identity"));
        let fits = before.value_type(name).is_some_and(|own| Some(own) == validated.value_type(name));
        match stored_before.get(name) {
            Some(old) if fits && bytes_of(old)? == bytes_of(array)? => continue,
            _ if is_stored && fits => check_is_read_as_array(file, name, array)?,
            _ if needed.contains(name) => check_is_new(name)?,
            _ => continue,
        }
        edits.tensors.push((name.into(), array.clone()));
    }

    let evaluated = for_evaluation(original.clone())?;
    let [as_written, as_evaluated] = [&original, &evaluated]
        .map(|graph| FxHashMap::from_iter(graph.nodes.iter().map(|node| (&node.outputs[0], node))));
    let mut added = Added::new(&validated, opset, depths);
    for node in nodes {
        let is_in = |nodes: &FxHashMap<&String, &Node>| nodes.get(&node.outputs[0]) == Some(&node);
        let mut translate = || {
            if is_in(&as_evaluated) {
                return switchable(file, node, opset).map(|output| _ = edits.switched.insert(output));
            }
            let output = &node.outputs[0];
            match as_written.get(output).filter(|_| quantized.contains(output)) {
                Some(old) => {
                    let written = writers.get(output.as_str()).ok_or_else(quantized::part_of_a_node)?;
                    if let Some(inputs) = quantized::rewired(written, old, node)? {
                        edits.rewired.insert(output.clone(), inputs);
                        return Ok(());
                    }
                }
                None => node.outputs.iter().try_for_each(|name| check_is_new(name))?,
            }
            let hint = |error| if quantized.is_empty() { error } else { quantized::part_of_a_node() };
            node.inputs.iter().flatten().try_for_each(|name| check_is_named(name)).map_err(hint)?;
            added.add(node)
        };
        if !is_in(&as_written) {
            translate().map_err(|error| error.context(node.label()))?;
        }
    }
    edits.nodes = added.nodes;
    edits.tensors.extend(added.constants);

    let listed = FxHashSet::from_iter(file.input.iter().map(|input| input.name.as_str()));
    for input in graph.inputs.iter().map(|input| input.name.as_str()) {
        if needed.contains(input) && !listed.contains(input) {
            check_is_new(input)?;
            edits.inputs.push(describe(&validated, input)?);
        }
    }
    for (name, array) in
        edits.tensors.iter().filter(|entry| lists_weights && !listed.contains(entry.0.as_str()))
    {
        let shape = array.shape().iter().map(|&extent| Extent::Fixed(extent)).collect();
        edits.inputs.push(value_info(name, array.dtype(), Some(shape)));
    }
    for name in &graph.outputs {
        check_is_named(name)?;
        edits.outputs.push(describe(&validated, name)?);
    }
    Ok(edits)
}

/// The importer makes an arg of some scalars, which then stays as it was when the constant changes.
fn check_is_read_as_array(file: &GraphProto, name: &str, array: &NDArray) -> Result<()> {
    let takes_arg = |node: &&NodeProto| {
        matches!(node.op_type.as_str(), "Clip" | "Dropout" | "Pow")
            && node.input.iter().skip(1).any(|own| own == name)
    };
    match Some(&file.node).filter(|_| array.rank() == 0).and_then(|nodes| nodes.iter().find(takes_arg)) {
        Some(node) => {
            bail!(Unsupported, "`{name}` cannot be changed, since it is a setting of {}", node.label())
        }
        None => Ok(()),
    }
}

/// The first output of the file's node that `node` is the evaluation mode of.
fn switchable(file: &GraphProto, node: &Node, opset: i64) -> Result<String> {
    ensure!(opset >= 7, Unsupported, "it cannot be taken out of training mode in opset {opset}");
    let name = node.name.as_ref().unwrap_or(&node.outputs[0]);
    let op = if node.op == "dropout" { "Dropout" } else { "BatchNormalization" };
    let is_it =
        |own: &&NodeProto| own.name_or_output() == name && own.op_type == op && is_standard(&own.domain);
    let is_read = |name: &String| {
        file.output.iter().any(|output| output.name == *name)
            || file.node.iter().any(|node| node.input.contains(name))
    };
    match Vec::from_iter(file.node.iter().filter(is_it))[..] {
        [own] if op == "Dropout" => Ok(own.output[0].clone()),
        [own] if !own.output[1..].iter().any(|name| !name.is_empty() && is_read(name)) => {
            Ok(own.output[0].clone())
        }
        _ => Err(error!(Unsupported, "it cannot be taken out of training mode in the ONNX file")),
    }
}

/// The elements in c order.
fn bytes_of(array: &NDArray) -> Result<Bytes> {
    dispatch!(array.dtype(), T in ALL => Ok(Bytes::copy_from_slice(bytemuck::cast_slice(&array.to_vec::<T>()?))))
}

/// The number of `dtype` in `TensorProto.DataType`.
fn type_code(dtype: DType) -> i32 {
    (1..=16).find(|&code| tensor::dtype(code.into()) == Ok(dtype)).unwrap_or_default()
}

fn describe(validated: &Validated<'_>, name: &str) -> Result<ValueInfoProto> {
    let unknown = || error!(Unsupported, "the dtype of `{name}` must be known before the graph runs");
    Ok(value_info(name, validated.linker.dtype(name)?.ok_or_else(unknown)?, validated.linker.shape(name)?))
}

fn value_info(name: &str, dtype: DType, shape: Option<Vec<Extent>>) -> ValueInfoProto {
    let dimension = |extent| DimensionProto {
        value: match extent {
            Extent::Fixed(extent) => Some(Dimension::Value(extent as i64)),
            Extent::Named(name) | Extent::Labelled(name) => Some(Dimension::Param(name)),
            Extent::Any => None,
        },
    };
    let shape = shape.map(|shape| TensorShapeProto { dim: shape.into_iter().map(dimension).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: type_code(dtype), shape });
    ValueInfoProto { name: name.into(), value_type: Some(TypeProto { tensor_type }) }
}
