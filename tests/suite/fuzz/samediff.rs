//! SameDiff graphs. In the tree, a table maps `KIND.SLOT` to that field's value.

use serde_json::Value;

use super::{
    Format,
    mutate::{items, word_bytes, words},
};
use crate::samediff::{self, file::Field};

pub const FORMAT: Format = Format {
    extension: "fb",
    originals: || vec![samediff::files().iter().map(|file| file.encode()).collect()],
    decode: |bytes| decode(bytes, 0, Table("graph")),
    encode: |tree| encode(tree, Table("graph")).into_file(),
};

#[derive(Clone, Copy)]
enum Type {
    /// Of this many bytes.
    Word(usize),
    Words(usize),
    Text,
    Table(&'static str),
    List(&'static Type),
}

use Type::{List, Table, Text, Word, Words};

fn field_type(table: &str, slot: usize) -> Option<Type> {
    Some(match (table, slot) {
        ("graph", 1) => List(&Table("variable")),
        ("graph", 2) => List(&Table("node")),
        ("node", 4) => List(&Table("property")),
        ("node", 6) => List(&Table("id")),
        ("variable", 0) => Table("id"),
        ("variable", 4) | ("node", 18) => Table("array"),
        ("variable", 1) | ("node", 1 | 16) | ("property", 0) => Text,
        ("variable", 7) | ("node", 15 | 19 | 20) | ("property", 6) => List(&Text),
        ("variable", 2 | 6) | ("node", 2) | ("array", 2 | 3) => Word(1),
        ("node", 0) | ("id", 0 | 1) => Word(4),
        ("node", 3) => Word(8),
        ("node", 10 | 17 | 22) | ("property", 5) | ("array", 1) => Words(1),
        ("node", 5 | 11) | ("property", 1) => Words(4),
        ("variable", 3) | ("node", 8 | 9) | ("property", 2) | ("array", 0) => Words(8),
        _ => return None,
    })
}

/// The field at `position`.
fn decode(bytes: &[u8], position: usize, kind: Type) -> Value {
    let word = |position: usize, width| words(&bytes[position..][..width], width)[0].as_i64().unwrap();
    if let Word(width) = kind {
        return word(position, width).into();
    }
    let start = position + word(position, 4) as usize;
    let (count, elements) = (word(start, 4) as usize, &bytes[start + 4..]);
    match kind {
        Word(_) => unreachable!(),
        Words(width) => words(&elements[..count * width], width),
        Text => String::from_utf8_lossy(&elements[..count]).into(),
        List(item) => (1..=count).map(|index| decode(bytes, start + 4 * index, *item)).collect(),
        Table(table) => {
            let vtable = start.wrapping_sub(count);
            let field = |slot: usize| {
                let offset = Some(word(vtable + 4 + 2 * slot, 2) as usize).filter(|&offset| offset > 0)?;
                Some((format!("{table}.{slot}"), decode(bytes, start + offset, field_type(table, slot)?)))
            };
            Value::Object((0..word(vtable, 2) as usize / 2 - 2).filter_map(field).collect())
        }
    }
}

fn encode(value: &Value, kind: Type) -> Field {
    let vector = |bytes: Vec<u8>, width| Field::Vector(bytes.len() / width, bytes);
    match kind {
        Word(width) => Field::Inline(value.as_i64().unwrap_or(0).to_le_bytes()[..width].into()),
        Words(width) => vector(word_bytes(value, width), width),
        Text => vector(value.as_str().unwrap_or_default().into(), 1),
        List(item) => Field::Offsets(items(value).iter().map(|value| encode(value, *item)).collect()),
        Table(table) => {
            let field = |(key, value): (&String, &Value)| {
                let slot = key.rsplit('.').next()?.parse().ok()?;
                Some((slot, encode(value, field_type(table, slot)?)))
            };
            Field::Table(value.as_object().into_iter().flatten().filter_map(field).collect())
        }
    }
}
