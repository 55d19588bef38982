//! Measuring a model before it is decoded or written out, so that one above the limits is refused at once.

use ndgraph_shape::{Result, ensure};
use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use rustc_hash::FxHashMap;

use super::{
    functions::Functions,
    namespace::MOST_NAMESPACES,
    proto::{FunctionProto, GraphProto, NodeProto},
};
use crate::formats::import::{check_node_count, check_record_count};

/// The decoder's own limit.
const DEEPEST_MESSAGE: usize = 100;
/// What copies of functions' bodies may add to a model.
const MOST_COPIED_MEBIBYTES: usize = 256;

/// The messages of [`proto`](super::proto) that hold others.
#[derive(Clone, Copy)]
pub enum MessageType {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    SparseTensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
}

impl MessageType {
    pub fn of_field(self, field: u32) -> Option<Self> {
        Some(match (self, field) {
            (Self::Model, 25) => Self::Function,
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph | Self::Attribute, 5) | (Self::SparseTensor, 1 | 2) => Self::Tensor,
            (Self::Graph, 15) | (Self::Attribute, 22) => Self::SparseTensor,
            (Self::Graph, 11..=13) => Self::ValueInfo,
            (Self::ValueInfo, 2) => Self::Type,
            (Self::Type, 1) => Self::TensorType,
            (Self::TensorType, 2) => Self::Shape,
            _ => return None,
        })
    }
}

/// Counts the messages and strings in the bytes of a model. Damage is left for the decoder to report.
pub fn check_records(model: &[u8]) -> Result<()> {
    let (mut open, mut count) = (vec![(MessageType::Model, model)], 0);
    while let depth @ 1.. = open.len() {
        let (kind, rest) = &mut open[depth - 1];
        let Some((field, contents)) = next_record(rest) else {
            open.pop();
            continue;
        };
        count += 1;
        check_record_count(count)?;
        if let Some(inner) = kind.of_field(field) {
            ensure!(
                depth <= DEEPEST_MESSAGE,
                Unsupported,
                "messages nest deeper than the limit of {DEEPEST_MESSAGE}"
            );
            open.push((inner, contents));
        }
    }
    Ok(())
}

/// The next field that has a length, with its number.
fn next_record<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    while !bytes.is_empty() {
        let (field, wire_type) = decode_key(bytes).ok()?;
        if wire_type == WireType::LengthDelimited {
            let len = decode_varint(bytes).ok()?.try_into().ok()?;
            return Some((field, bytes.split_off(..len)?));
        }
        skip_field(wire_type, field, bytes, DecodeContext::default()).ok()?;
    }
    None
}

/// Checks the size that `graph`, from a file of `file_len` bytes, has with each call of a function written out.
pub fn check_expansion(graph: &GraphProto, functions: &Functions<'_>, file_len: usize) -> Result<()> {
    let [nodes, bytes] = Expansion { functions, known: FxHashMap::default() }.of_nodes(&graph.node, 0);
    check_node_count(nodes)?;
    ensure!(
        bytes.saturating_sub(file_len) <= MOST_COPIED_MEBIBYTES << 20,
        Unsupported,
        "written out at each call, the model's functions are above the limit of {MOST_COPIED_MEBIBYTES} MiB"
    );
    Ok(())
}

/// Nodes, and bytes of functions.
type Size = [usize; 2];

fn sum(a: Size, b: Size) -> Size {
    [a[0].saturating_add(b[0]), a[1].saturating_add(b[1])]
}

/// What nests too deep or calls itself counts for nothing here, and is refused when it is translated.
struct Expansion<'a> {
    functions: &'a Functions<'a>,
    known: FxHashMap<*const FunctionProto, Size>,
}

impl<'a> Expansion<'a> {
    fn of_nodes(&mut self, nodes: &'a [NodeProto], depth: usize) -> Size {
        let mut size = [nodes.len(), 0];
        for node in nodes.iter().filter(|_| depth < MOST_NAMESPACES) {
            size =
                node.subgraphs().fold(size, |size, graph| sum(size, self.of_nodes(&graph.node, depth + 1)));
            size = self
                .functions
                .get(node)
                .map_or(size, |function| sum(size, self.of_call(function, depth + 1)));
        }
        size
    }

    fn of_call(&mut self, function: &'a FunctionProto, depth: usize) -> Size {
        let key = std::ptr::from_ref(function);
        if let Some(&size) = self.known.get(&key) {
            return size;
        }
        self.known.insert(key, [0, 0]);
        let size = sum(self.of_nodes(&function.node, depth), [0, function.encoded_len()]);
        self.known.insert(key, size);
        size
    }
}
