//! Copying an ONNX file field by field, so that what the importer does not know of is kept too.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};

use ndgraph_runtime::{
    NDArray,
    files::{MappedFile, resolve_beside, write_atomically},
};
use ndgraph_shape::{Result, ensure, error};
use prost::{
    Message,
    bytes::{Buf, Bytes},
    encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Edits, added::MICROSOFT, bytes_of, type_code};
use crate::formats::onnx::{
    proto::{
        AttributeProto, NodeProto, OperatorSetIdProto, StringStringEntryProto, TensorProto, ValueInfoProto,
        tensor_name,
    },
    shared_bytes,
    size::MessageType,
    tensor::{self, external_place},
};

/// No protobuf reader takes a longer message.
pub(super) const LARGEST_MODEL: usize = i32::MAX as usize;
/// Smaller tensors stay in the model's own file, where shape inference can read them.
const SMALLEST_EXTERNAL: usize = 1024;
/// What the start of each external tensor is a multiple of, so that it can be mapped.
const PAGE: usize = 4096;

// The numbers of fields in `onnx.proto`.
const MODEL_GRAPH: u32 = 7;
const MODEL_OPSET_IMPORT: u32 = 8;
const GRAPH_NODE: u32 = 1;
const GRAPH_INITIALIZER: u32 = 5;
const GRAPH_INPUT: u32 = 11;
const GRAPH_OUTPUT: u32 = 12;
const GRAPH_VALUE_INFO: u32 = 13;
const NODE_INPUT: u32 = 1;
const NODE_OUTPUT: u32 = 2;
const NODE_ATTRIBUTE: u32 = 5;
const TENSOR_NAME: u32 = 8;
/// Those that hold a tensor's elements, or say where they are.
const TENSOR_DATA: [u32; 9] = [4, 5, 6, 7, 9, 10, 11, 13, 14];
const TENSOR_RAW_DATA: u32 = 9;

/// Bytes in pieces, most of which still lie in the mapped files.
#[derive(Default)]
struct Rope {
    pieces: Vec<Bytes>,
    len: usize,
}

impl Rope {
    fn push(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        self.len += bytes.len();
        self.pieces.push(bytes);
    }

    fn of(bytes: impl Into<Bytes>) -> Self {
        let mut rope = Self::default();
        rope.push(bytes);
        rope
    }

    fn field(&mut self, number: u32, contents: Self) {
        let mut header = Vec::new();
        encode_key(number, WireType::LengthDelimited, &mut header);
        encode_varint(contents.len as u64, &mut header);
        self.push(header);
        contents.pieces.into_iter().for_each(|piece| self.push(piece));
    }

    fn write(&self, file: &mut BufWriter<&File>) -> Result<()> {
        self.pieces.iter().try_for_each(|piece| Ok(file.write_all(piece)?))
    }
}

struct Field {
    number: u32,
    /// With its key and length.
    whole: Bytes,
    /// Empty for a number.
    contents: Bytes,
}

fn damaged(cause: impl std::fmt::Display) -> ndgraph_shape::Error {
    error!(Format, "the ONNX file that the graph came from is damaged ({cause})")
}

fn fields(message: &Bytes) -> Result<Vec<Field>> {
    let (mut rest, mut fields) = (message.clone(), Vec::new());
    while !rest.is_empty() {
        let (mut whole, (number, wire_type)) = (rest.clone(), decode_key(&mut rest).map_err(damaged)?);
        let mut contents = rest.clone();
        skip_field(wire_type, number, &mut rest, DecodeContext::default()).map_err(damaged)?;
        let len = match wire_type {
            WireType::LengthDelimited => decode_varint(&mut contents).map_err(damaged)? as usize,
            _ => 0,
        };
        whole.truncate(whole.len() - rest.remaining());
        fields.push(Field { number, whole, contents: contents.slice(..len) });
    }
    Ok(fields)
}

/// Writes `file`, which is the model at `source`, with `edits`. If the result would be longer than `limit`, its large
/// tensors go to a new file beside it. Otherwise it has them all, and depends on no other file.
pub(super) fn write(
    source: &Path,
    file: &MappedFile,
    edits: &Edits,
    path: &Path,
    limit: usize,
) -> Result<()> {
    let in_model = |error: ndgraph_shape::Error| error.context(path.display());
    let mut copier = Copier { source, files: FxHashMap::default(), location: None, data: Rope::default() };
    let model = copier.model(&shared_bytes(file), edits).map_err(in_model)?;
    if model.len <= limit {
        return write_atomically(path, |file| model.write(file));
    }
    drop(model);
    // A file that exists may belong to the model that is being replaced, or to a copy of it.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut names =
        [format!("{name}.data")].into_iter().chain((2..).map(|number| format!("{name}.{number}.data")));
    let location =
        names.find(|name| path.with_file_name(name).symlink_metadata().is_err()).unwrap_or_default();
    copier.location = Some(location.clone());
    let model = copier.model(&shared_bytes(file), edits).map_err(in_model)?;
    write_atomically(path, |file| {
        ensure!(
            model.len <= limit,
            Unsupported,
            "even without its weights, the model is above ONNX's {limit} bytes"
        );
        model.write(file)?;
        file.flush()?;
        write_atomically(path.with_file_name(&location), |file| copier.data.write(file))
    })
}

struct Copier<'a> {
    source: &'a Path,
    /// The source's external data, by its location.
    files: FxHashMap<String, Bytes>,
    /// The name of the file that takes the large tensors, if any does.
    location: Option<String>,
    /// That file's contents.
    data: Rope,
}

impl Copier<'_> {
    fn model(&mut self, model: &Bytes, edits: &Edits) -> Result<Rope> {
        // Repeated fields of one message are merged when they are read.
        let (mut all, mut parts, mut copy) = (fields(model)?, Vec::new(), Rope::default());
        let position = all.iter().position(|field| field.number == MODEL_GRAPH).unwrap_or(0);
        for graph in all.extract_if(.., |field| field.number == MODEL_GRAPH) {
            parts.extend(fields(&graph.contents)?);
        }
        let later = all.split_off(position);
        self.copy_fields(MessageType::Model, all, &mut copy)?;
        copy.field(MODEL_GRAPH, self.graph(parts, edits)?);
        if edits.imports_microsoft {
            let import = OperatorSetIdProto { domain: MICROSOFT.into(), version: 1 };
            copy.field(MODEL_OPSET_IMPORT, Rope::of(import.encode_to_vec()));
        }
        self.copy_fields(MessageType::Model, later, &mut copy).map(|()| copy)
    }

    fn graph(&mut self, graph: Vec<Field>, edits: &Edits) -> Result<Rope> {
        let tensors = FxHashMap::from_iter(edits.tensors.iter().map(|(name, array)| (name, array)));
        let (mut copy, mut unwritten, mut outputs) = (Rope::default(), tensors.clone(), FxHashMap::default());
        let mut added = AddedNodes::new(&edits.nodes);
        for field in graph {
            match field.number {
                GRAPH_NODE => {
                    let node = NodeProto::decode(field.contents.clone()).map_err(damaged)?;
                    match node.output.iter().find(|name| !name.is_empty()) {
                        Some(name) if tensors.contains_key(name) || edits.dropped.contains(name) => {}
                        Some(name) if added.writers.contains_key(name) => added.write(name, &mut copy),
                        Some(name) if edits.rewired.contains_key(name) => {
                            let inputs = &edits.rewired[name];
                            inputs.iter().for_each(|input| added.write(input, &mut copy));
                            copy.field(GRAPH_NODE, with_inputs(inputs, &field.contents)?);
                        }
                        Some(name) if edits.switched.contains(name) => {
                            copy.field(GRAPH_NODE, for_evaluation(&node, &field.contents)?);
                        }
                        _ => self.copy_fields(MessageType::Graph, [field], &mut copy)?,
                    }
                }
                GRAPH_INITIALIZER if edits.dropped.contains(&tensor_name(&field.contents)) => {}
                GRAPH_INPUT | GRAPH_VALUE_INFO if edits.dropped.contains(&value_name(&field.contents)?) => {}
                GRAPH_INITIALIZER => match tensors.get_key_value(&tensor_name(&field.contents)) {
                    // Of initializers with one name, only the last need have the array's type.
                    Some((name, array)) if unwritten.remove(name).is_some() => {
                        let notes =
                            fields(&field.contents)?.into_iter().filter(|own| matches!(own.number, 12 | 16));
                        copy.field(GRAPH_INITIALIZER, self.initializer(name, array, notes.collect())?);
                    }
                    Some(_) => {}
                    None => self.copy_fields(MessageType::Graph, [field], &mut copy)?,
                },
                GRAPH_OUTPUT => {
                    outputs.insert(value_name(&field.contents)?, field.contents);
                }
                _ => copy.push(field.whole),
            }
        }
        edits.nodes.iter().for_each(|node| added.write(&node.output[0], &mut copy));
        for (name, array) in edits.tensors.iter().filter(|entry| unwritten.contains_key(&entry.0)) {
            copy.field(GRAPH_INITIALIZER, self.initializer(name, array, Vec::new())?);
        }
        edits.inputs.iter().for_each(|input| copy.field(GRAPH_INPUT, Rope::of(input.encode_to_vec())));
        for output in &edits.outputs {
            let encoded = outputs.remove(&output.name).unwrap_or_else(|| output.encode_to_vec().into());
            copy.field(GRAPH_OUTPUT, Rope::of(encoded));
        }
        Ok(copy)
    }

    /// Copies fields of a message of `kind`, and moves the data of each tensor within them. The importer has bounded
    /// how deep they nest.
    fn copy_fields(
        &mut self,
        kind: MessageType,
        given: impl IntoIterator<Item = Field>,
        copy: &mut Rope,
    ) -> Result<()> {
        for Field { number, whole, contents } in given {
            match kind.of_field(number).filter(|_| !contents.is_empty()) {
                Some(MessageType::Tensor) => copy.field(number, self.tensor(&contents)?),
                Some(
                    kind @ (MessageType::Function
                    | MessageType::Graph
                    | MessageType::Node
                    | MessageType::Attribute),
                ) => {
                    let mut inner = Rope::default();
                    self.copy_fields(kind, fields(&contents)?, &mut inner)?;
                    copy.field(number, inner);
                }
                _ => copy.push(whole),
            }
        }
        Ok(())
    }

    fn tensor(&mut self, encoded: &Bytes) -> Result<Rope> {
        let tensor = TensorProto::decode(encoded.clone()).map_err(damaged)?;
        let data = match tensor.is_external {
            true => self.external_data(&tensor)?,
            false if self.location.is_some() && !tensor.raw_data.is_empty() => tensor.raw_data,
            false => return Ok(Rope::of(encoded.clone())),
        };
        let mut header = Rope::default();
        let kept = fields(encoded)?.into_iter().filter(|field| !TENSOR_DATA.contains(&field.number));
        kept.for_each(|field| header.push(field.whole));
        Ok(self.with_data(header, data))
    }

    fn external_data(&mut self, tensor: &TensorProto) -> Result<Bytes> {
        let (location, range) = external_place(tensor, || {
            let size = tensor::dtype(tensor.data_type.into())?.size();
            Ok(tensor.dims.iter().fold(size, |bytes, &extent| bytes.saturating_mul(extent as usize)))
        })?;
        if !self.files.contains_key(location) {
            let file = MappedFile::open(resolve_beside(self.source, location)?)?;
            self.files.insert(location.clone(), shared_bytes(&file));
        }
        let file = &self.files[location];
        ensure!(range.end <= file.len(), Format, "{location} is cut off before byte {}", range.end);
        Ok(file.slice(range))
    }

    /// `notes` are the doc string and metadata of the tensor that it replaces.
    fn initializer(&mut self, name: &str, array: &NDArray, notes: Vec<Field>) -> Result<Rope> {
        let dims = array.shape().iter().map(|&extent| extent as i64).collect();
        let own_type = TensorProto { dims, data_type: type_code(array.dtype()), ..Default::default() };
        let mut header = Rope::of(own_type.encode_to_vec());
        header.field(TENSOR_NAME, Rope::of(name.to_owned()));
        notes.into_iter().for_each(|note| header.push(note.whole));
        Ok(self.with_data(header, bytes_of(array)?))
    }

    fn with_data(&mut self, mut tensor: Rope, data: Bytes) -> Rope {
        let Some(location) = self.location.clone().filter(|_| data.len() >= SMALLEST_EXTERNAL) else {
            tensor.field(TENSOR_RAW_DATA, Rope::of(data));
            return tensor;
        };
        self.data.push(vec![0; self.data.len.next_multiple_of(PAGE) - self.data.len]);
        let entries = [
            ("location", location),
            ("offset", self.data.len.to_string()),
            ("length", data.len().to_string()),
        ];
        let external_data =
            entries.map(|(key, value)| StringStringEntryProto { key: key.into(), value }).into();
        self.data.push(data);
        tensor.push(TensorProto { external_data, is_external: true, ..Default::default() }.encode_to_vec());
        tensor
    }
}

fn value_name(encoded: &Bytes) -> Result<String> {
    Ok(ValueInfoProto::decode(encoded.clone()).map_err(damaged)?.name)
}

/// ONNX lists a node after those that it reads, so each of these is written when it is first needed.
struct AddedNodes<'a> {
    /// By output.
    writers: FxHashMap<&'a String, &'a NodeProto>,
    /// Their first outputs.
    written: FxHashSet<&'a String>,
}

impl<'a> AddedNodes<'a> {
    fn new(nodes: &'a [NodeProto]) -> Self {
        let writers =
            nodes.iter().flat_map(|node| node.output.iter().map(move |name| (name, node))).collect();
        Self { writers, written: FxHashSet::default() }
    }

    /// Writes the node that gives `name`, if that is one of these and is not written yet.
    fn write(&mut self, name: &String, graph: &mut Rope) {
        let Some(&node) = self.writers.get(name).filter(|node| self.written.insert(&node.output[0])) else {
            return;
        };
        node.input.iter().for_each(|input| self.write(input, graph));
        graph.field(GRAPH_NODE, Rope::of(node.encode_to_vec()));
    }
}

fn with_inputs(inputs: &[String], node: &Bytes) -> Result<Rope> {
    let mut copy = Rope::default();
    inputs.iter().for_each(|input| copy.field(NODE_INPUT, Rope::of(input.clone())));
    fields(node)?
        .into_iter()
        .filter(|field| field.number != NODE_INPUT)
        .for_each(|field| copy.push(field.whole));
    Ok(copy)
}

/// A `Dropout` without its input `training_mode`, or a `BatchNormalization` without that attribute and its statistics.
fn for_evaluation(node: &NodeProto, encoded: &Bytes) -> Result<Rope> {
    let (shortened, mut left) = if node.op_type == "Dropout" { (NODE_INPUT, 2) } else { (NODE_OUTPUT, 1) };
    let mut copy = Rope::default();
    for Field { number, whole, contents } in fields(encoded)? {
        let is_mode = number == NODE_ATTRIBUTE
            && AttributeProto::decode(contents).map_err(damaged)?.name == "training_mode";
        left -= i32::from(number == shortened);
        if !is_mode && (number != shortened || left >= 0) {
            copy.push(whole);
        }
    }
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use ndgraph_runtime::Device;

    use super::*;
    use crate::{
        Graph,
        formats::onnx::proto::{GraphProto, ModelProto},
    };

    #[test]
    fn a_model_above_the_limit_has_its_weights_in_a_new_file() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let [source, path] = ["source.onnx", "copy.onnx"].map(|name| folder.path().join(name));
        let opset_import = vec![OperatorSetIdProto { version: 17, ..Default::default() }];
        let model = ModelProto { graph: Some(GraphProto::default()), opset_import, ..Default::default() };
        std::fs::write(&source, model.encode_to_vec())?;

        for (first, location) in [(0f32, "copy.onnx.data"), (7.0, "copy.onnx.2.data")] {
            let values = [0.0, 0.5].map(|shift| Vec::from_iter((0..300).map(|at| first + shift + at as f32)));
            let mut edits = Edits::default();
            for (name, values) in ["a", "b"].into_iter().zip(&values) {
                edits.tensors.push((name.into(), NDArray::from_slice(values, &[300])?));
                edits.outputs.push(ValueInfoProto { name: name.into(), value_type: None });
            }
            write(&source, &MappedFile::open(&source)?, &edits, &path, 1000)?;
            assert_eq!(path.with_file_name(location).metadata()?.len() as usize, PAGE + 1200);
            let outputs = Graph::load(&path)?.compile(Device::Cpu)?.run(&[])?;
            assert_eq!([outputs[0].1.to_vec::<f32>()?, outputs[1].1.to_vec()?], values);
        }
        Ok(())
    }
}
