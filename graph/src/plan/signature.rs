//! Everything about the inputs of a segment or a piece that its steps depend on.

use ndgraph_kernels::cuda::PACK_BYTES;
use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{Order, Result, ShapeInfo};
use smallvec::SmallVec;

use super::{Program, Segment};
use crate::ir::Value;

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Signature(pub(super) Vec<InputSignature>);

#[derive(PartialEq, Eq, Hash)]
pub(super) enum InputSignature {
    /// The layout, and how far the first element is from an aligned address.
    Layout(ShapeInfo, usize),
    /// The elements of shape arithmetic that was done earlier.
    Elements(ShapeInfo, SmallVec<[i128; 4]>),
}

impl Signature {
    pub(crate) fn of(program: &Program, segment: &Segment, inputs: &[&NDArray]) -> Result<Self> {
        let input = |(&value, array): (&Value, &&NDArray)| match program.is_shape_arithmetic(value) {
            true => InputSignature::elements(array),
            false => Ok(InputSignature::Layout(array.shape_info().clone(), misalignment(array))),
        };
        segment.inputs.iter().zip(inputs).map(input).collect::<Result<_>>().map(Self)
    }
}

impl InputSignature {
    pub(super) fn elements(array: &NDArray) -> Result<Self> {
        let bits = |element| match element {
            Scalar::Bool(flag) => flag.into(),
            Scalar::Int(number) => number,
            Scalar::Float(number) => i128::from(number.to_bits()),
        };
        Ok(Self::Elements(array.shape_info().clone(), array.to_scalars()?.into_iter().map(bits).collect()))
    }
}

pub(super) fn misalignment(array: &NDArray) -> usize {
    array.byte_offset() % PACK_BYTES
}

/// A placeholder with a buffer of its own, and this layout and misalignment.
pub(super) fn stand_in(info: &ShapeInfo, misalignment: usize, device: Device) -> Result<NDArray> {
    let (reach, dtype) = (info.reach(), info.dtype());
    let first = reach.start.unsigned_abs().next_multiple_of(PACK_BYTES) + misalignment / dtype.size();
    let buffer = ShapeInfo::dense(dtype, &[first + reach.end as usize], Order::C)?;
    NDArray::placeholder(buffer, device).view(info.clone(), first as isize)
}
