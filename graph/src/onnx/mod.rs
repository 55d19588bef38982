//! The ONNX importer: each node is translated into registry ops. To add an op, see [`translators`].

mod attributes;
mod functions;
mod proto;
mod scope;
mod site;
mod size;
mod tensor;
mod translators;

use std::{cell::RefCell, path::Path};

use ndgraph_runtime::files::{MappedFile, describe_unreadable};
use ndgraph_shape::{Result, bail, ensure, error};
use prost::{Message, bytes::Bytes};

use self::{
    functions::Functions,
    proto::{Dimension, DimensionProto, ModelProto, OperatorSetIdProto, ValueInfoProto, is_standard},
    scope::{Import, Scope},
    tensor::Tensors,
    translators::Translators,
};
use crate::{Extent, Graph, GraphInput, draft};

/// A later op set may change what an op means.
const NEWEST_OPSET: i64 = 29;

/// Reads the model at `path`.
pub(crate) fn import(path: &Path) -> Result<Graph> {
    let file = MappedFile::open(path)?;
    translate(path, &file).map_err(|error| error.context(path.display()))
}

fn translate(path: &Path, file: &MappedFile) -> Result<Graph> {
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

    let import =
        Import { draft: RefCell::default(), tensors: Tensors::new(path, file), translators, functions };
    let scope = Scope::outermost(&import, opset);
    scope.declare_initializers(graph)?;
    for input in graph.fed_inputs() {
        let declared =
            graph_input(input).map_err(|error| error.context(format_args!("input `{}`", input.name)))?;
        scope.bind(&input.name, Some(import.draft.borrow_mut().input(declared, None)?))?;
    }
    scope.translate(&graph.node, &graph.value_info)?;
    import.draft.take().finish(graph.output.iter().map(|output| output.name.clone()).collect())
}

fn decode(file: &MappedFile) -> Result<ModelProto> {
    struct Contents(MappedFile);

    impl AsRef<[u8]> for Contents {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }

    if let Some(cause) = describe_unreadable(file.bytes()) {
        bail!(Format, "{cause}");
    }
    size::check_records(file.bytes())?;
    ModelProto::decode(Bytes::from_owner(Contents(file.clone())))
        .map_err(|cause| error!(Format, "the file is cut off, or is not an ONNX model ({cause})"))
}

/// The version of ONNX's own ops among `imports`.
fn standard_opset(imports: &[OperatorSetIdProto]) -> Result<Option<i64>> {
    let Some(standard) = imports.iter().find(|opset| is_standard(&opset.domain)) else { return Ok(None) };
    let version = standard.version;
    ensure!(
        (1..=NEWEST_OPSET).contains(&version),
        Unsupported,
        "opset {version} is not supported; export the model with opset {NEWEST_OPSET} or earlier"
    );
    Ok(Some(version))
}

fn graph_input(input: &ValueInfoProto) -> Result<GraphInput> {
    let Some(tensor) = input.value_type.as_ref().and_then(|value_type| value_type.tensor_type.as_ref())
    else {
        bail!(Unsupported, "only tensors can be fed, not sequences, maps or optionals");
    };
    // Some converters write an open extent as -1 or "?".
    let extent = |dim: &DimensionProto| match &dim.value {
        Some(Dimension::Value(extent)) => usize::try_from(*extent).map_or(Extent::Any, Extent::Fixed),
        Some(Dimension::Param(name)) if !matches!(name.as_str(), "" | "?") => Extent::Named(name.clone()),
        _ => Extent::Any,
    };
    Ok(GraphInput {
        name: input.name.clone(),
        dtype: tensor::dtype(tensor.elem_type.into())?,
        shape: tensor.shape.as_ref().map(|shape| shape.dim.iter().map(extent).collect()),
        default: None,
    })
}
