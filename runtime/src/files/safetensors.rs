//! The `.safetensors` format: a JSON header, then each array's elements.

use std::{cmp::Reverse, io::Write};

use ndgraph_shape::{DType, Error, Order, Result, ShapeInfo, ensure, error};
use safetensors::{
    Dtype, SafeTensorError, SafeTensors,
    tensor::{Metadata, TensorInfo},
};

use super::{
    MappedFile,
    elements::{byte_len, write_elements},
    mapped::Extract,
};
use crate::NDArray;

/// The header's length comes first.
const LENGTH_BYTES: usize = size_of::<u64>();
/// More than the format asks for, so that weights can be used where they lie.
const DATA_ALIGNMENT: usize = 64;

const DTYPES: [(DType, Dtype); 13] = [
    (DType::Bool, Dtype::BOOL),
    (DType::Int8, Dtype::I8),
    (DType::Int16, Dtype::I16),
    (DType::Int32, Dtype::I32),
    (DType::Int64, Dtype::I64),
    (DType::UInt8, Dtype::U8),
    (DType::UInt16, Dtype::U16),
    (DType::UInt32, Dtype::U32),
    (DType::UInt64, Dtype::U64),
    (DType::Float16, Dtype::F16),
    (DType::BFloat16, Dtype::BF16),
    (DType::Float32, Dtype::F32),
    (DType::Float64, Dtype::F64),
];

pub(super) fn read(file: &MappedFile, extract: Extract) -> Result<Vec<(String, NDArray)>> {
    let (header_len, header) = SafeTensors::read_metadata(file.bytes()).map_err(explain)?;
    let data = LENGTH_BYTES + header_len;
    let read_one = |tensor: &TensorInfo| {
        let unsupported = || error!(Unsupported, "the dtype {} is not supported", tensor.dtype);
        let (dtype, _) = DTYPES.iter().find(|row| row.1 == tensor.dtype).ok_or_else(unsupported)?;
        let (start, end) = tensor.data_offsets;
        extract(file, ShapeInfo::dense(*dtype, &tensor.shape, Order::C)?, data + start..data + end)
    };
    let mut tensors: Vec<_> = header.tensors().into_iter().collect();
    // Empty arrays share their offsets, so the name breaks ties.
    tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    tensors
        .into_iter()
        .map(|(name, tensor)| {
            let array = read_one(tensor).map_err(|error| error.context(format!("array `{name}`")))?;
            Ok((name, array))
        })
        .collect()
}

/// The names of the arrays, if the header's metadata has the entry `mark`.
pub(super) fn names_if_marked(file: &MappedFile, (key, value): (&str, &str)) -> Option<Vec<String>> {
    let (_, header) = SafeTensors::read_metadata(file.bytes()).ok()?;
    (header.metadata().as_ref()?.get(key)? == value).then(|| header.offset_keys())
}

fn explain(cause: SafeTensorError) -> Error {
    match cause {
        SafeTensorError::HeaderTooSmall | SafeTensorError::InvalidHeaderLength => {
            error!(Format, "the file is cut off in its header")
        }
        SafeTensorError::MetadataIncompleteBuffer => {
            error!(Format, "the file is cut off or has extra bytes: its size is not what its header says")
        }
        SafeTensorError::HeaderTooLarge => {
            error!(Format, "this is not a .safetensors file, or its header is above the limit of 100 MB")
        }
        cause => error!(Format, "this is not a valid .safetensors file: {cause}"),
    }
}

/// `mark` is an entry for the header's metadata.
pub(super) fn write(
    file: &mut dyn Write,
    arrays: &[(String, NDArray)],
    mark: Option<(&str, &str)>,
) -> Result<()> {
    // The format allows no gaps, so only widest-first keeps every array aligned for its dtype.
    let mut arrays: Vec<_> = arrays.iter().collect();
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().size()));
    let mut tensors = Vec::new();
    let mut start = 0usize;
    for (name, array) in &arrays {
        ensure!(name != "__metadata__", Name, "the format reserves the name `{name}`");
        let unsupported = || error!(DType, "the format has no {}", array.dtype());
        let &(_, dtype) = DTYPES.iter().find(|row| row.0 == array.dtype()).ok_or_else(unsupported)?;
        let end = start.saturating_add(byte_len(array));
        tensors.push((
            name.clone(),
            TensorInfo { dtype, shape: array.shape().to_vec(), data_offsets: (start, end) },
        ));
        start = end;
    }
    let metadata = mark.map(|(key, value)| [(key.into(), value.into())].into());
    let header = Metadata::new(metadata, tensors).map_err(|cause| error!(Format, "{cause}"))?;
    let mut header = serde_json::to_vec(&header).map_err(|cause| error!(Format, "{cause}"))?;
    header.resize((LENGTH_BYTES + header.len()).next_multiple_of(DATA_ALIGNMENT) - LENGTH_BYTES, b' ');
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    arrays.iter().try_for_each(|(_, array)| write_elements(file, array))
}
