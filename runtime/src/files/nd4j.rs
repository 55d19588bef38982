//! The format of `Nd4j.write`: two big-endian records, of the shape info and of the elements.

use std::io::Write;

use ndgraph_shape::{DType, Order, Result, ShapeInfo, bail, ensure, error};

use super::elements::{byte_len, write_elements};
use crate::{
    NDArray,
    fallible::{try_collect, try_with_capacity},
};

const TAG: &str = "MIXED_DATA_TYPES";

/// Java's name for each dtype.
const NAMES: [(DType, &str); 13] = [
    (DType::Bool, "BOOL"),
    (DType::Int8, "BYTE"),
    (DType::Int16, "SHORT"),
    (DType::Int32, "INT"),
    (DType::Int64, "LONG"),
    (DType::UInt8, "UBYTE"),
    (DType::UInt16, "UINT16"),
    (DType::UInt32, "UINT32"),
    (DType::UInt64, "UINT64"),
    (DType::Float16, "HALF"),
    (DType::BFloat16, "BFLOAT16"),
    (DType::Float32, "FLOAT"),
    (DType::Float64, "DOUBLE"),
];

/// A copy of the array that ND4J stores as a flat `shape_info` and dense `data`.
pub fn nd4j_array(shape_info: &[i64], dtype: DType, data: &[u8], is_big_endian: bool) -> Result<NDArray> {
    let mut info = ShapeInfo::from_buffer_as(shape_info, dtype)?;
    // The data of a view is compacted, but its strides may be left as they were.
    if info.reach() != (0..info.len() as isize) || info.may_overlap_itself() {
        let order = if shape_info.last() == Some(&b'f'.into()) { Order::F } else { Order::C };
        info = ShapeInfo::dense(dtype, info.shape(), order)?;
    }
    let needed = info.len() * dtype.size();
    let Some(data) = data.get(..needed) else {
        bail!(Format, "{info} needs {needed} bytes, but {} are there", data.len());
    };
    NDArray::from_bytes_with(info, |bytes| {
        bytes.copy_from_slice(data);
        if is_big_endian {
            bytes.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    })
}

pub(super) fn read(mut bytes: &[u8]) -> Result<NDArray> {
    let (index_dtype, shape_info) = record(&mut bytes)?;
    ensure!(index_dtype.is_integer(), Format, "its shape info is {index_dtype}, not integers");
    let shape_info = try_collect(shape_info.chunks_exact(index_dtype.size()).map(signed))?;
    let (dtype, data) = record(&mut bytes)?;
    ensure!(
        bytes.is_empty(),
        Format,
        "{} more bytes follow the array, and only one array is read",
        bytes.len()
    );
    nd4j_array(&shape_info, dtype, data, true)
}

fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    bytes
        .split_off(..count)
        .ok_or_else(|| error!(Format, "the file is cut off, or was not written by `Nd4j.write`"))
}

fn signed(bytes: &[u8]) -> i64 {
    bytes[1..].iter().fold((bytes[0] as i8).into(), |number: i64, &byte| number << 8 | i64::from(byte))
}

fn string<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = signed(take(bytes, 2)?) as u16;
    take(bytes, len.into())
}

fn record<'a>(bytes: &mut &'a [u8]) -> Result<(DType, &'a [u8])> {
    let count = match string(bytes)? {
        b"MIXED_DATA_TYPES" | b"LONG_SHAPE" => signed(take(bytes, 8)?),
        b"DIRECT" | b"HEAP" | b"JAVACPP" => signed(take(bytes, 4)?),
        _ => bail!(Format, "the file is damaged, or was not written by `Nd4j.write`"),
    };
    let name = String::from_utf8_lossy(string(bytes)?);
    let Some(&(dtype, _)) = NAMES.iter().find(|row| row.1 == name) else {
        bail!(
            Unsupported,
            "the dtype {name:.40?} is not supported; use uncompressed bools, integers or floats"
        );
    };
    Ok((dtype, take(bytes, (count as usize).saturating_mul(dtype.size()))?))
}

pub(super) fn write(file: &mut dyn Write, array: &NDArray) -> Result<()> {
    let shape_info = ShapeInfo::dense(array.dtype(), array.shape(), Order::C)?.to_buffer();
    write_record(file, &NDArray::from_slice(&shape_info, &[shape_info.len()])?)?;
    write_record(file, array)
}

fn write_record(file: &mut dyn Write, array: &NDArray) -> Result<()> {
    let dtype = array.dtype();
    let (_, name) =
        NAMES.iter().find(|row| row.0 == dtype).ok_or_else(|| error!(DType, "ND4J has no {dtype}"))?;
    let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    file.write_all(&[string(TAG), (array.len() as u64).to_be_bytes().into(), string(name)].concat())?;
    let mut elements = try_with_capacity(byte_len(array))?;
    write_elements(&mut elements, array)?;
    elements.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    Ok(file.write_all(&elements)?)
}
