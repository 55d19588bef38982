//! Array files. Where a tree describes a small array, the right number of bytes follows it.

use serde_json::{Value, json};

use super::{
    Format, files_in,
    mutate::{items, word_bytes, words},
};

const FIXTURES: &str = "tests/reference/files";

pub const FORMATS: [Format; 4] = [
    Format { extension: "npy", originals: npy_trees, decode: parse, encode: npy },
    Format {
        extension: "npz",
        originals: || vec![files_in(FIXTURES.as_ref(), "npz")],
        decode: from_zip,
        encode: zip,
    },
    Format {
        extension: "safetensors",
        originals: || vec![files_in(FIXTURES.as_ref(), "safetensors")],
        decode: |bytes| parse(&bytes[8..][..words(&bytes[..8], 8)[0].as_u64().unwrap() as usize]),
        encode: safetensors,
    },
    Format { extension: "bin", originals: nd4j_trees, decode: parse, encode: nd4j },
];

fn parse(text: &[u8]) -> Value {
    serde_json::from_slice(text).unwrap()
}

/// `len` bytes, up to a few thousand.
fn data(len: u64) -> Vec<u8> {
    (0..len.min(4096)).map(|index| (index * 37) as u8).collect()
}

fn npy_trees() -> Vec<Vec<Vec<u8>>> {
    let arrays = [("<f4", json!([2, 3])), (">i8", json!([4])), ("|b1", json!([2, 0, 3])), ("<f2", json!([]))];
    let tree = |(descr, shape)| json!({"version": 1, "header": {"descr": descr, "fortran_order": false, "shape": shape}});
    vec![arrays.map(|array| tree(array).to_string().into()).into()]
}

/// Only names are quoted, so that odd strings reach the parser as syntax.
fn python(value: &Value) -> String {
    match value {
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        Value::String(text) if text.starts_with(['<', '>', '|']) => format!("'{text}'"),
        Value::String(text) => format!("{text}1"),
        Value::Array(items) => {
            format!("({})", String::from_iter(items.iter().map(|item| python(item) + ", ")))
        }
        Value::Object(entries) => {
            format!(
                "{{{}}}",
                String::from_iter(entries.iter().map(|(key, value)| format!("'{key}': {}, ", python(value))))
            )
        }
        other => other.to_string(),
    }
}

fn npy(tree: &Value) -> Vec<u8> {
    let (header, version) = (&tree["header"], tree["version"].as_u64().unwrap_or(1) as u8);
    let size = header["descr"].as_str().and_then(|descr| descr.get(2..)?.parse().ok()).unwrap_or(1);
    let len = items(&header["shape"]).iter().filter_map(Value::as_u64).fold(size, u64::wrapping_mul);
    let text = python(header);
    let text_len = &text.len().to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY".as_slice(), &[version, 0], text_len, text.as_bytes(), &data(len)].concat()
}

/// The records of an archive, each with its mark and the widths of its fixed fields.
const ZIP_RECORDS: [(&[u8], &[usize]); 3] = [
    (b"PK\x03\x04", &[4, 2, 2, 2, 4, 4, 4, 4, 2, 2]),
    (b"PK\x01\x02", &[4, 2, 2, 2, 2, 4, 4, 4, 4, 2, 2, 2, 2, 2, 4, 4]),
    (b"PK\x05\x06", &[4, 2, 2, 2, 2, 4, 4, 2]),
];

/// A list of records. The first character of a field's key is the width of its words.
fn from_zip(mut bytes: &[u8]) -> Value {
    let record_at = |bytes: &[u8]| ZIP_RECORDS.iter().find(|record| bytes.starts_with(record.0));
    let mut records = Vec::new();
    while let Some((mark, widths)) = record_at(bytes) {
        let mut record = json!({});
        for (position, &width) in widths.iter().enumerate() {
            let field = words(bytes.split_off(..width).unwrap(), width)[0].take();
            record[format!("{width} {} {position}", mark[2])] = field;
        }
        let rest =
            (0..bytes.len()).find(|&start| record_at(&bytes[start..]).is_some()).unwrap_or(bytes.len());
        record["1"] = words(bytes.split_off(..rest).unwrap(), 1);
        records.push(record);
    }
    records.into()
}

fn zip(tree: &Value) -> Vec<u8> {
    let fields = items(tree).iter().filter_map(Value::as_object).flatten();
    fields.flat_map(|(key, value)| word_bytes(value, key[..1].parse().unwrap())).collect()
}

fn safetensors(tree: &Value) -> Vec<u8> {
    let ends =
        tree.as_object().into_iter().flatten().filter_map(|(_, array)| array["data_offsets"][1].as_u64());
    let text = tree.to_string();
    [&(text.len() as u64).to_le_bytes(), text.as_bytes(), &data(ends.max().unwrap_or(0))].concat()
}

fn nd4j_trees() -> Vec<Vec<Vec<u8>>> {
    let tree = |tag: &str, index: &str, shape_info: &[i64], dtype: &str| {
        let records = [(index, shape_info), (dtype, &[1, 2, 3, 4, 5, 6])];
        let record = |(dtype, words): (&str, &[i64])| json!({"tag": tag, "surplus": 0, "dtype": dtype, "words": words});
        json!(records.map(record)).to_string().into()
    };
    vec![vec![
        tree("MIXED_DATA_TYPES", "LONG", &[2, 2, 3, 3, 1, 8192, 1, 99], "FLOAT"),
        tree("LONG_SHAPE", "LONG", &[3, 1, 2, 3, 1, 1, 2, 0, 1, 102], "BOOL"),
        tree("MIXED_DATA_TYPES", "LONG", &[2, 0, 3, 3, 1, 8, 1, 99], "LONG"),
        tree("DIRECT", "INT", &[1, 6, 1, 0, 1, 99], "INT"),
    ]]
}

fn nd4j(tree: &Value) -> Vec<u8> {
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let record = |record: &Value| {
        let [tag, dtype] = ["tag", "dtype"].map(|key| record[key].as_str().unwrap_or_default());
        let width = [("LONG", 8), ("BOOL", 1)].iter().find(|row| row.0 == dtype).map_or(4, |row| row.1);
        let mut elements = word_bytes(&record["words"], width);
        elements.chunks_mut(width).for_each(<[u8]>::reverse);
        let count = ((elements.len() / width) as i64).wrapping_add(record["surplus"].as_i64().unwrap_or(0));
        let count = count.to_be_bytes()[if tag == "DIRECT" { 4 } else { 0 }..].to_vec();
        [string(tag), count, string(dtype), elements].concat()
    };
    items(tree).iter().flat_map(record).collect()
}
