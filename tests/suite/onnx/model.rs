//! Writes small ONNX files, with the field numbers of `onnx.proto`.

use std::path::{Path, PathBuf};

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;
pub const FLOAT16: i64 = 10;

/// The bytes of a protobuf message.
#[derive(Clone, Default)]
pub struct Message(Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn float(self, field: u64, value: f32) -> Self {
        let mut message = self.varint(field << 3 | 5);
        message.0.extend(value.to_le_bytes());
        message
    }

    pub fn ints(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        message.0.extend(value.as_ref());
        message
    }

    fn each<T: AsRef<[u8]>>(self, field: u64, values: &[T]) -> Self {
        values.iter().fold(self, |message, value| message.bytes(field, value))
    }

    /// Adds an integer attribute to a node.
    pub fn attribute(self, name: &str, value: i64) -> Self {
        self.bytes(5, Self::default().bytes(1, name).int(3, value).int(20, 2))
    }

    pub fn list_attribute(self, name: &str, values: &[i64]) -> Self {
        self.bytes(5, Self::default().bytes(1, name).ints(8, values).int(20, 7))
    }

    pub fn text_attribute(self, name: &str, value: &str) -> Self {
        self.bytes(5, Self::default().bytes(1, name).bytes(4, value).int(20, 3))
    }

    pub fn graph_attribute(self, name: &str, graph: Message) -> Self {
        self.bytes(5, Self::default().bytes(1, name).bytes(6, graph).int(20, 5))
    }

    /// Adds an attribute that takes its value from the attribute `source` of a function's call.
    pub fn reference(self, name: &str, source: &str) -> Self {
        self.bytes(5, Self::default().bytes(1, name).int(20, 2).bytes(21, source))
    }

    /// Puts a node in a domain.
    pub fn domain(self, name: &str) -> Self {
        self.bytes(7, name)
    }
}

pub fn node(op: &str, inputs: &[&str], outputs: &[&str]) -> Message {
    Message::default().each(1, inputs).each(2, outputs).bytes(4, op)
}

pub fn subgraph(inputs: &[&str], nodes: &[Message], outputs: &[&str]) -> Message {
    let named =
        |names: &[&str]| names.iter().map(|name| Message::default().bytes(1, name)).collect::<Vec<_>>();
    Message::default().each(1, nodes).each(11, &named(inputs)).each(12, &named(outputs))
}

/// A function of the domain `local`.
pub fn function(name: &str, inputs: &[&str], nodes: &[Message], outputs: &[&str]) -> Message {
    Message::default().bytes(1, name).each(4, inputs).each(5, outputs).each(7, nodes).bytes(10, "local")
}

/// A tensor that has no data yet.
pub fn tensor(name: &str, data_type: i64, shape: &[i64]) -> Message {
    Message::default().ints(1, shape).int(2, data_type).bytes(8, name)
}

pub fn raw(elements: &[f32]) -> Vec<u8> {
    elements.iter().flat_map(|element| element.to_le_bytes()).collect()
}

pub fn floats(name: &str, elements: &[f32], shape: &[i64]) -> Message {
    tensor(name, FLOAT, shape).bytes(9, raw(elements))
}

pub fn integers(name: &str, elements: &[i64]) -> Message {
    tensor(name, INT64, &[elements.len() as i64]).ints(7, elements)
}

pub fn external_floats(name: &str, shape: &[i64], location: &str, offset: &str) -> Message {
    let entry = |key: &str, value: &str| Message::default().bytes(1, key).bytes(2, value);
    tensor(name, FLOAT, shape).each(13, &[entry("location", location), entry("offset", offset)]).int(14, 1)
}

/// A model with the float32 input `x` and the output `y`.
pub struct Model {
    pub opset: i64,
    /// Numbers or names. With none, even the rank is open.
    pub x_shape: &'static [&'static str],
    pub initializers: Vec<Message>,
    pub nodes: Vec<Message>,
    pub functions: Vec<Message>,
}

impl Model {
    pub fn new(opset: i64, x_shape: &'static [&'static str], nodes: impl Into<Vec<Message>>) -> Self {
        Self { opset, x_shape, initializers: Vec::new(), nodes: nodes.into(), functions: Vec::new() }
    }

    pub fn with(mut self, initializer: Message) -> Self {
        self.initializers.push(initializer);
        self
    }

    pub fn encode(&self) -> Message {
        let new = Message::default;
        let dim =
            |dim: &&str| dim.parse().map_or_else(|_| new().bytes(2, dim), |extent| new().int(1, extent));
        let mut x_type = new().int(1, FLOAT);
        if !self.x_shape.is_empty() {
            x_type = x_type.bytes(2, new().each(1, &self.x_shape.iter().map(dim).collect::<Vec<_>>()));
        }
        let graph = new()
            .each(1, &self.nodes)
            .each(5, &self.initializers)
            .bytes(11, new().bytes(1, "x").bytes(2, new().bytes(1, x_type)))
            .bytes(12, new().bytes(1, "y"));
        new().int(1, 10).bytes(7, graph).bytes(8, new().int(2, self.opset)).each(25, &self.functions)
    }

    pub fn save_in(&self, folder: &Path) -> PathBuf {
        let path = folder.join("model.onnx");
        std::fs::write(&path, self.encode()).unwrap();
        path
    }
}
