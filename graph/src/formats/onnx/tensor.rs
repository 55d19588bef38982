//! ONNX's element types, and its tensors wherever their data is kept.

use std::{
    cell::RefCell,
    collections::hash_map::Entry,
    ops::Range,
    path::{Path, PathBuf},
};

use ndgraph_ops::{
    Args, Registry,
    run::{Eager, Scope},
};
use ndgraph_runtime::{
    LaunchContext, NDArray, Scalar,
    files::{MappedFile, describe_unreadable},
};
use ndgraph_shape::{DType, Order, Result, ShapeInfo, bail, ensure, error};
use prost::{Message, bytes::Bytes};
use rustc_hash::FxHashMap;

use super::{
    narrow::Narrow,
    proto::{SparseTensorProto, TensorProto},
};
use crate::formats::weights_path;

/// The dtype for a number of `TensorProto.DataType`.
pub fn dtype(code: i64) -> Result<DType> {
    let unsupported = match code {
        1 => return Ok(DType::Float32),
        2 => return Ok(DType::UInt8),
        3 => return Ok(DType::Int8),
        4 => return Ok(DType::UInt16),
        5 => return Ok(DType::Int16),
        6 => return Ok(DType::Int32),
        7 => return Ok(DType::Int64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::Float16),
        11 => return Ok(DType::Float64),
        12 => return Ok(DType::UInt32),
        13 => return Ok(DType::UInt64),
        16 => return Ok(DType::BFloat16),
        8 => "string",
        14 | 15 => "complex",
        27 | 28 => "6-bit float",
        _ => match Narrow::of(code) {
            Some(narrow) => bail!(Unsupported, "element type {code} ({}) is not supported here", narrow.name),
            None => "undefined",
        },
    };
    bail!(Unsupported, "element type {code} ({unsupported}) is not supported")
}

/// Like [`dtype`], but a narrow type gives the dtype that holds it.
pub fn holding_dtype(code: i64) -> Result<DType> {
    Narrow::of(code).map_or_else(|| dtype(code), |narrow| Ok(narrow.dtype()))
}

pub struct Tensor {
    /// With elements smaller than a byte, the vector of the bytes that they are packed in.
    pub array: NDArray,
    pub shape: Vec<usize>,
    pub narrow: Option<Narrow>,
}

impl Tensor {
    /// The array, unless its type is narrow.
    pub fn plain(self) -> Result<NDArray> {
        self.narrow.map_or(Ok(self.array), |narrow| {
            Err(error!(Unsupported, "{} is not supported here", narrow.name))
        })
    }
}

impl From<NDArray> for Tensor {
    fn from(array: NDArray) -> Self {
        Self { shape: array.shape().into(), array, narrow: None }
    }
}

fn extents(dims: &[i64]) -> Result<Vec<usize>> {
    let extents = dims.iter().map(|&extent| extent.try_into()).collect::<Result<_, _>>();
    extents.map_err(|_| error!(Format, "shape {dims:?} has a negative extent"))
}

/// Reads the tensors of one model.
pub struct Tensors<'m> {
    path: Option<&'m Path>,
    model: &'m MappedFile,
    /// The files of external data, by the location that the model gives.
    external: RefCell<FxHashMap<String, MappedFile>>,
}

impl<'m> Tensors<'m> {
    /// For tensors that were decoded from `model`, which is the file at `path`.
    pub fn new(path: Option<&'m Path>, model: &'m MappedFile) -> Self {
        Self { path, model, external: RefCell::default() }
    }

    /// The files of external data that have been read.
    pub fn external_files(&self) -> Result<Vec<PathBuf>> {
        self.external.borrow().keys().map(|location| weights_path(self.path, location)).collect()
    }

    /// Reads an encoded `TensorProto` of the model.
    pub fn read(&self, encoded: &Bytes) -> Result<Tensor> {
        let tensor = &TensorProto::decode(encoded.clone())
            .map_err(|cause| error!(Format, "the tensor is damaged ({cause})"))?;
        self.model.done_with(encoded);
        let (shape, code) = (extents(&tensor.dims)?, tensor.data_type.into());
        let (mut info, narrow) =
            (ShapeInfo::dense(holding_dtype(code)?, &shape, Order::C)?, Narrow::of(code));
        if let Some(Narrow { bits: bits @ ..8, .. }) = narrow {
            info = ShapeInfo::dense(DType::UInt8, &[info.len().div_ceil(8 / bits)], Order::C)?;
        }
        Ok(Tensor { array: self.read_elements(tensor, info)?, shape, narrow })
    }

    /// Reads a sparse tensor as a dense one.
    pub fn read_sparse(&self, sparse: &SparseTensorProto) -> Result<Tensor> {
        let (values, indices) = (self.read(&sparse.values)?.plain()?, self.read(&sparse.indices)?.plain()?);
        let whole = ShapeInfo::dense(values.dtype(), &extents(&sparse.dims)?, Order::C)?;
        let (indices, shape) = match *indices.shape() {
            [count] => (indices.reshape(&[count, 1])?, vec![whole.len()]),
            _ => (indices, whole.shape().into()),
        };
        let (zeros, mut host) =
            (NDArray::zeros(values.dtype(), &shape, Order::C)?, Eager::new(&LaunchContext::CPU, ""));
        let dense = Scope::new(Registry::global(), &mut host).call(
            "scatter_nd_update",
            &[&zeros, &indices, &values],
            &Args::new(),
        )?;
        Ok(dense.reshape(whole.shape())?.into())
    }

    fn read_elements(&self, tensor: &TensorProto, info: ShapeInfo) -> Result<NDArray> {
        if tensor.is_external {
            return self.read_external(tensor, info);
        }
        match tensor.raw_data.first() {
            Some(first) => {
                let start = std::ptr::from_ref(first).addr() - self.model.bytes().as_ptr().addr();
                self.model.array(info, start..start + tensor.raw_data.len())
            }
            None => read_typed_field(tensor, info),
        }
    }

    fn read_external(&self, tensor: &TensorProto, info: ShapeInfo) -> Result<NDArray> {
        let (location, range) = external_place(tensor, || Ok(info.len() * info.dtype().size()))?;
        let mut files = self.external.borrow_mut();
        let file = match files.entry(location.clone()) {
            Entry::Occupied(mapped) => mapped.into_mut(),
            Entry::Vacant(place) => place.insert(MappedFile::open(weights_path(self.path, location)?)?),
        };
        // Raw data has no header that would give these away.
        if let Some(cause) = describe_unreadable(file.bytes()).filter(|_| !range.is_empty()) {
            bail!(Format, "{location}: {cause}");
        }
        file.array(info, range).map_err(|error| error.context(location))
    }
}

/// The file that holds a tensor's data, and where. `usual_length` gives the bytes that its type takes.
pub fn external_place(
    tensor: &TensorProto,
    usual_length: impl FnOnce() -> Result<usize>,
) -> Result<(&String, Range<usize>)> {
    let entry =
        |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
    let number = |key: &str| {
        let parse = |text: &String| {
            let unusable =
                |_| error!(Format, "the {key} of its external data is {text:?}, not a count of bytes");
            text.parse::<usize>().map_err(unusable)
        };
        entry(key).map(parse).transpose()
    };
    let location = entry("location").ok_or_else(|| error!(Format, "its external data has no location"))?;
    let (offset, length) = (number("offset")?.unwrap_or(0), number("length")?.map_or_else(usual_length, Ok)?);
    Ok((location, offset..offset.saturating_add(length)))
}

/// Reads a tensor whose elements are in a list of numbers, not in raw bytes.
fn read_typed_field(tensor: &TensorProto, info: ShapeInfo) -> Result<NDArray> {
    let (dtype, shape) = (info.dtype(), info.shape());
    match dtype {
        DType::Float32 => NDArray::from_slice(&tensor.float_data, shape),
        DType::Float64 => NDArray::from_slice(&tensor.double_data, shape),
        DType::Int64 => NDArray::from_slice(&tensor.int64_data, shape),
        DType::UInt32 | DType::UInt64 => NDArray::from_scalars(
            dtype,
            shape,
            tensor.uint64_data.iter().map(|&value| Scalar::Int(value.into())),
        ),
        // Each is the bit pattern of a half.
        DType::Float16 | DType::BFloat16 => {
            let count = tensor.int32_data.len();
            ensure!(count == info.len(), Shape, "shape {shape:?} needs {} elements, not {count}", info.len());
            NDArray::from_bytes_with(info, |bytes| {
                for (element, &bits) in bytes.chunks_exact_mut(2).zip(&tensor.int32_data) {
                    element.copy_from_slice(&(bits as u16).to_ne_bytes());
                }
                Ok(())
            })
        }
        _ => NDArray::from_scalars(
            dtype,
            shape,
            tensor.int32_data.iter().map(|&value| Scalar::Int(value.into())),
        ),
    }
}
