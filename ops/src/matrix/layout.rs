//! The ways in which the matrix lays an array out.

use std::{fmt, str::FromStr};

use ndgraph_runtime::{Element, NDArray, Scalar, dispatch};
use ndgraph_shape::{DType, Error, Extents, LoopNest, Order, Result, ShapeInfo, Slice, error};

/// A layout, or a special shape, in which cases are run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// Dense, row-major.
    C,
    /// Dense, column-major.
    F,
    /// Every other element of the first and last axes.
    Strided,
    /// Negative strides on every axis.
    Reversed,
    /// Stride 0 on the first axis of each random input.
    Broadcast,
    /// Dense, but one element into the buffer, and so not aligned.
    Offset,
    /// With an extent of 0.
    Empty,
    /// With random inputs of rank 0.
    Scalar,
}

impl Layout {
    /// Every layout.
    pub const ALL: &[Self] = &[
        Self::C,
        Self::F,
        Self::Strided,
        Self::Reversed,
        Self::Broadcast,
        Self::Offset,
        Self::Empty,
        Self::Scalar,
    ];

    /// An array of `values`, which are in c order, laid out this way. Unused parts of its buffer hold junk.
    ///
    /// No kernel is used, so that none is checked against itself.
    #[doc(hidden)]
    pub fn arrange(self, dtype: DType, shape: &[usize], values: &[Scalar]) -> Result<NDArray> {
        let is_stretched = |axis| self == Self::Strided && (axis == 0 || axis + 1 == shape.len());
        let padded: Extents = shape
            .iter()
            .enumerate()
            .map(|(axis, &extent)| if is_stretched(axis) { 2 * extent } else { extent })
            .collect();
        let mut info = ShapeInfo::dense(dtype, &padded, if self == Self::F { Order::F } else { Order::C })?;
        let mut offset = isize::from(self == Self::Offset);
        let capacity = info.len() + offset as usize;
        for axis in 0..shape.len() {
            let step = if is_stretched(axis) {
                2
            } else if self == Self::Reversed {
                -1
            } else {
                1
            };
            let (sliced, shift) = info.slice(axis, Slice::new(None, None, step))?;
            (info, offset) = (sliced, offset + shift);
        }
        let nest = LoopNest::new(shape, 0..shape.len(), &[&info]);
        let buffer = dispatch!(dtype, T in ALL => {
            let mut storage = vec![T::from_scalar(junk(dtype)); capacity];
            for (index, &value) in values.iter().enumerate() {
                storage[(offset + nest.offset(0, index)) as usize] = T::from_scalar(value);
            }
            NDArray::from_slice(&storage, &[capacity])
        })?;
        buffer.view(info, offset)
    }
}

fn junk(dtype: DType) -> Scalar {
    if dtype.is_float() { Scalar::Float(f64::NAN) } else { Scalar::Int(107) }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            ["c", "f", "strided", "reversed", "broadcast", "offset", "empty", "rank 0"][*self as usize],
        )
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = Vec::from_iter(Self::ALL.iter().map(Self::to_string));
        let found = names.iter().position(|known| known == name).map(|position| Self::ALL[position]);
        found.ok_or_else(|| error!(Value, "the layout must be one of {}, not `{name}`", names.join(", ")))
    }
}
