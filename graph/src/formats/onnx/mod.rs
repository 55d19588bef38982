//! The ONNX importer: each node is translated into registry ops. To add an op, see [`translators`].

mod attributes;
mod functions;
mod namespace;
mod narrow;
mod proto;
mod site;
mod size;
mod tensor;
mod translators;
mod write;

use std::{cell::RefCell, path::Path};

use ndgraph_runtime::files::{MappedFile, describe_unreadable};
use ndgraph_shape::{Result, bail, ensure, error};
use prost::{Message, bytes::Bytes};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::write::save;
use self::{
    functions::Functions,
    namespace::{Import, Namespace},
    narrow::Narrow,
    proto::{
        Dimension, DimensionProto, GraphProto, ModelProto, OperatorSetIdProto, ValueInfoProto, is_standard,
    },
    tensor::Tensors,
    translators::Translators,
};
use crate::{
    definition::{Extent, Graph, GraphInput, OnnxSource},
    feeds,
};

/// A later op set may change what an op means.
const NEWEST_OPSET: i64 = 29;

/// Before this version of the format, every weight had to be listed as an input, and none could be fed.
const FIRST_IR_WITH_DEFAULTS: i64 = 4;

/// Reads the model in `file`, which is at `path` if it has one.
pub(super) fn translate(path: Option<&Path>, file: &MappedFile) -> Result<Graph> {
    let model = decode(file)?;
    let graph = model
        .graph
        .as_ref()
        .ok_or_else(|| error!(Format, "the file is cut off, or is not an ONNX model (it has no graph)"))?;
    let (translators, functions) = (Translators::new(), Functions::new(&model.functions));
    size::check_expansion(graph, &functions, file.bytes().len())?;
    translators.check_all_supported(graph, &functions)?;
    // The list follows the graph in the file, so a cut between the two leaves a model that decodes.
    let has_opsets = !model.opset_import.is_empty();
    ensure!(has_opsets, Format, "the model does not say which opset it uses; the file may be cut off");
    let opset = match standard_opset(&model.opset_import)? {
        Some(opset) => opset,
        None if graph.node.iter().all(|node| !is_standard(&node.domain)) => NEWEST_OPSET,
        None => bail!(Format, "the model does not say which opset of ONNX's own ops it uses"),
    };

    let import = Import {
        model: RefCell::default(),
        claimed_ranks: RefCell::default(),
        narrow_values: RefCell::default(),
        tensors: Tensors::new(path, file),
        translators,
        functions,
    };
    let has_defaults =
        model.ir_version >= FIRST_IR_WITH_DEFAULTS && graph.fed_inputs().len() < graph.input.len();
    // A translator may need the value of such an input, as for a rank. The model then runs with all of them fixed.
    let with_defaults = has_defaults.then(|| translate_graph(&import, graph, opset, true).ok()).flatten();
    let imported = with_defaults.map_or_else(|| translate_graph(&import, graph, opset, false), Ok)?;
    OnnxSource::attach(imported, path, graph)
}

/// With `has_defaults`, an input that has an initializer can be fed. Otherwise it is a constant.
fn translate_graph(import: &Import<'_>, graph: &GraphProto, opset: i64, has_defaults: bool) -> Result<Graph> {
    (_, _, _) = (import.model.take(), import.claimed_ranks.take(), import.narrow_values.take());
    let (namespace, mut graph_inputs) = (Namespace::outermost(import, opset), FxHashMap::default());
    graph_inputs.extend(graph.input.iter().filter(|_| has_defaults).map(|input| (&input.name, input)));
    // Those that must be fed come first.
    for input in graph.fed_inputs() {
        let declared =
            graph_input(input).map_err(|error| error.context(format_args!("input `{}`", input.name)))?;
        let value = import.model.borrow_mut().input(declared, None)?;
        if let Some(narrow) = input.tensor_type().and_then(|tensor| Narrow::of(tensor.elem_type.into())) {
            import.mark_narrow(value, narrow);
        }
        namespace.bind(&input.name, Some(value))?;
    }
    namespace.declare_initializers_with(graph, |name, array| {
        let declared = graph_inputs.get(name).and_then(|input| graph_input(input).ok());
        match declared.filter(|input| feeds::check(input, &array).is_ok()) {
            Some(input) => namespace.bind(name, Some(import.model.borrow_mut().input(input, Some(array))?)),
            None => namespace.name_constant(name, array),
        }
    })?;
    namespace.translate(&graph.node, &graph.value_info)?;
    let imported =
        import.model.take().finish(graph.output.iter().map(|output| output.name.clone()).collect())?;
    Ok(Graph { sources: import.tensors.external_files()?, ..imported })
}

/// The file's contents, in a form that can be sliced without copying.
fn shared_bytes(file: &MappedFile) -> Bytes {
    struct Contents(MappedFile);

    impl AsRef<[u8]> for Contents {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }

    Bytes::from_owner(Contents(file.clone()))
}

fn decode(file: &MappedFile) -> Result<ModelProto> {
    if let Some(cause) = describe_unreadable(file.bytes()) {
        bail!(Format, "{cause}");
    }
    size::check_records(file.bytes())?;
    let mut model = ModelProto::decode(shared_bytes(file))
        .map_err(|cause| error!(Format, "the file is cut off, or is not an ONNX model ({cause})"))?;
    // Tools that merge models repeat initializers. As in ONNX Runtime, the last of a name counts.
    if let Some(GraphProto { initializer, .. }) = &mut model.graph {
        let mut seen = FxHashSet::default();
        initializer.reverse();
        initializer.retain(|tensor| seen.insert(proto::tensor_name(tensor)));
        initializer.reverse();
    }
    Ok(model)
}

/// The highest version of ONNX's own ops among `imports`.
fn standard_opset(imports: &[OperatorSetIdProto]) -> Result<Option<i64>> {
    let standard = imports.iter().filter(|opset| is_standard(&opset.domain));
    let Some(version) = standard.map(|opset| opset.version).max() else { return Ok(None) };
    ensure!(
        (1..=NEWEST_OPSET).contains(&version),
        Unsupported,
        "opset {version} is not supported; export the model with opset {NEWEST_OPSET} or earlier"
    );
    Ok(Some(version))
}

fn graph_input(input: &ValueInfoProto) -> Result<GraphInput> {
    let Some(tensor) = input.tensor_type() else {
        bail!(Unsupported, "only tensors can be fed, not sequences, maps or optionals");
    };
    // Some converters write an open extent as -1 or "?".
    let extent = |dim: &DimensionProto| match &dim.value {
        Some(Dimension::Value(extent)) => usize::try_from(*extent).map_or(Extent::Any, Extent::Fixed),
        Some(Dimension::Param(name)) if !matches!(name.as_str(), "" | "?") => Extent::Labelled(name.clone()),
        _ => Extent::Any,
    };
    Ok(GraphInput {
        name: input.name.clone(),
        dtype: tensor::holding_dtype(tensor.elem_type.into())?,
        shape: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(extent).collect()),
        default: None,
    })
}
