//! ONNX's element types that no dtype has: the floats of 8 bits or fewer, and integers of 4 or 2.
//!
//! Such a value takes a byte for each element. An integer is held as its number, and a float as its bits. The importer
//! notes which values those are, and lets only the ops that know of them read one.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result};

use super::{namespace::Import, tensor::Tensor};
use crate::ir::{Origin, Value};

/// Ops whose outputs hold elements of their first input.
pub const MOVING_OPS: &[&str] = &[
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
];
/// The other ops that take narrow values.
pub const READING_OPS: &[&str] =
    &["Cast", "CastLike", "DequantizeLinear", "GatherBlockQuantized", "QuantizeLinear", "Shape", "Size"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Signed,
    Unsigned,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Narrow {
    /// For a float, also the `format` of `encode_minifloat`.
    pub name: &'static str,
    pub bits: usize,
    pub kind: Kind,
}

impl Narrow {
    /// For a number of `TensorProto.DataType`.
    pub fn of(code: i64) -> Option<Self> {
        let (name, bits, kind) = match code {
            17 => ("float8e4m3fn", 8, Kind::Float),
            18 => ("float8e4m3fnuz", 8, Kind::Float),
            19 => ("float8e5m2", 8, Kind::Float),
            20 => ("float8e5m2fnuz", 8, Kind::Float),
            21 => ("uint4", 4, Kind::Unsigned),
            22 => ("int4", 4, Kind::Signed),
            23 => ("float4e2m1", 4, Kind::Float),
            24 => ("float8e8m0", 8, Kind::Float),
            25 => ("uint2", 2, Kind::Unsigned),
            26 => ("int2", 2, Kind::Signed),
            _ => return None,
        };
        Some(Self { name, bits, kind })
    }

    /// What it is held in.
    pub fn dtype(self) -> DType {
        if self.kind == Kind::Signed { DType::Int8 } else { DType::UInt8 }
    }

    /// The least and the greatest integer.
    pub fn range(self) -> [i64; 2] {
        let least = if self.kind == Kind::Signed { -(1 << (self.bits - 1)) } else { 0 };
        [least, least + (1 << self.bits) - 1]
    }

    /// Indexed by the bits of a signed integer: its number.
    pub fn numbers(self) -> Result<NDArray> {
        let numbers =
            Vec::from_iter((0..1i8 << self.bits).map(|code| code << (8 - self.bits) >> (8 - self.bits)));
        NDArray::from_slice(&numbers, &[numbers.len()])
    }
}

#[derive(Clone)]
pub struct NarrowValue {
    pub narrow: Narrow,
    /// For a tensor with several elements in a byte, the constant vector of those bytes. Ops that read this instead
    /// leave the weights as small as they are in the file.
    pub packed: Option<Value>,
}

impl Import<'_> {
    pub fn narrow(&self, value: Value) -> Option<NarrowValue> {
        self.narrow_values.borrow().get(&value).cloned()
    }

    pub fn mark_narrow(&self, value: Value, narrow: Narrow) {
        self.narrow_values.borrow_mut().entry(value).or_insert(NarrowValue { narrow, packed: None });
    }

    /// Adds a tensor of any element type.
    pub fn add_tensor(&self, Tensor { array, shape, narrow }: Tensor, origin: &Arc<Origin>) -> Result<Value> {
        let mut model = self.model.borrow_mut();
        let mut value = model.constant(array);
        let Some(narrow) = narrow else { return Ok(value) };
        let packed = (narrow.bits < 8).then_some(value);
        if packed.is_some() {
            let unpacking =
                Args::new().with("radix", 1 << narrow.bits).with("count", shape.iter().product::<usize>());
            value = model.call(origin, "unpack_codes", &[value], unpacking)?;
            value = model.call(origin, "reshape", &[value], Args::new().with("shape", shape))?;
        }
        if narrow.kind == Kind::Signed {
            let numbers = model.constant(narrow.numbers()?);
            value = model.call(origin, "gather", &[numbers, value], Args::new())?;
        }
        self.narrow_values.borrow_mut().insert(value, NarrowValue { narrow, packed });
        Ok(value)
    }
}
