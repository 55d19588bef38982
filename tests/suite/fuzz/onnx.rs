//! ONNX models. In the tree, a message maps `KIND.FIELD` to the list of that field's values.

use serde_json::{Map, Value};

use super::{
    Format, files_in,
    mutate::{items, word_bytes, words},
};
use crate::onnx::{control, model::Message};

pub const FORMAT: Format = Format {
    extension: "onnx",
    originals: || {
        let built = control::models().iter().map(|model| model.encode().as_ref().into()).collect();
        vec![files_in("tests/reference/models".as_ref(), "onnx"), built]
    },
    decode: |bytes| decode("model", bytes),
    encode: |tree| encode(tree).as_ref().into(),
};

/// What a field holds when its length comes first: a kind of message, `text`, `packed` integers or `raw` words.
fn contents(message: &str, field: u64) -> Option<&'static str> {
    Some(match (message, field) {
        ("model", 7) | ("attribute", 6) => "graph",
        ("model", 8) | ("function", 9) => "opset",
        ("model", 25) => "function",
        ("graph", 1) | ("function", 7) => "node",
        ("graph", 5) | ("attribute", 5) => "tensor",
        ("graph", 11..=13) => "value",
        ("node", 5) | ("function", 11) => "attribute",
        ("value", 2) => "type",
        ("type", 1) => "tensor_type",
        ("tensor_type", 2) => "shape",
        ("shape", 1) => "dim",
        ("tensor", 1 | 5 | 7 | 11) | ("attribute", 8) => "packed",
        ("tensor", 4 | 9 | 10) | ("attribute", 7) => "raw",
        ("node", 1 | 2 | 4 | 7) | ("attribute", 1 | 4 | 9 | 21) | ("function", 1 | 4..=6 | 10) => "text",
        ("opset" | "value", 1) | ("tensor", 8) | ("dim", 2) => "text",
        _ => return None,
    })
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let len = 1 + bytes.iter().position(|&byte| byte < 0x80).unwrap();
    bytes.split_off(..len).unwrap().iter().rfold(0, |value, &byte| value << 7 | u64::from(byte & 0x7F))
}

fn decode(message: &str, mut bytes: &[u8]) -> Value {
    let mut fields = Map::new();
    while !bytes.is_empty() {
        let tag = varint(&mut bytes);
        let (field, mut key) = (tag >> 3, message.to_owned());
        let values: Vec<Value> = match tag & 7 {
            0 => vec![(varint(&mut bytes) as i64).into()],
            5 => vec![f32::from_le_bytes(bytes.split_off(..4).unwrap().try_into().unwrap()).into()],
            _ => {
                let len = varint(&mut bytes) as usize;
                let mut body = bytes.split_off(..len).unwrap();
                match contents(message, field) {
                    None => continue,
                    Some("text") => vec![String::from_utf8_lossy(body).into()],
                    Some("packed") => {
                        std::iter::from_fn(|| (!body.is_empty()).then(|| (varint(&mut body) as i64).into()))
                            .collect()
                    }
                    Some("raw") => {
                        // The key's first character is the words' width.
                        let width = 1 << (len | 8).trailing_zeros();
                        key = format!("{width} {key}");
                        vec![words(body, width)]
                    }
                    Some(inner) => vec![decode(inner, body)],
                }
            }
        };
        let list = fields.entry(format!("{key}.{field}")).or_insert(Value::Array(Vec::new()));
        list.as_array_mut().unwrap().extend(values);
    }
    fields.into()
}

fn encode(tree: &Value) -> Message {
    let mut message = Message::default();
    for (key, values) in tree.as_object().into_iter().flatten() {
        let (field, width) =
            (key.rsplit('.').next().unwrap().parse().unwrap(), key[..1].parse().unwrap_or(1));
        message = items(values).iter().fold(message, |message, value| match value {
            Value::Number(number) => match number.as_i64() {
                Some(integer) => message.int(field, integer),
                None => message.float(field, number.as_f64().unwrap() as f32),
            },
            Value::String(text) => message.bytes(field, text),
            Value::Array(_) => message.bytes(field, word_bytes(value, width)),
            Value::Object(_) => message.bytes(field, encode(value)),
            _ => message.float(field, f32::NAN),
        });
    }
    message
}
