//! Products of 8-bit integers that give floats or bytes, because their kernels rescale each sum as they store it.

use super::{convolution::conv_integer, product::matmul_integer};
use crate::{
    families::nn::pooling::byte_max_pool,
    prelude::*,
    select::quantized::{BYTES, Rescaling},
};

const BIAS: usize = 4;
const SCALE: usize = 5;
const OFFSET: usize = 6;
const ZERO_POINT: usize = 7;

/// `matmul_integer` and `conv_integer` with an epilogue, and `maxpool2d` for bytes, for a graph's transforms. They are not
/// registered. The first two have the further inputs `bias`, `scale`, `offset` and `zero_point`, and give
/// `float32(sums + bias) * scale + offset`, which is quantised if there is a zero point. Each of those inputs has one
/// element, or one for each column or filter.
pub fn byte_ops() -> [Op; 3] {
    let (floats, words) = (DTypeSet::of(&[DType::Float32]), DTypeSet::of(&[DType::Int32]));
    let [product, convolution] = [matmul_integer("fused_matmul_integer"), conv_integer("fused_conv_integer")]
        .map(|op| {
            [("bias", words), ("scale", floats), ("offset", floats), ("zero_point", BYTES)]
                .into_iter()
                .fold(op, |op, (name, dtypes)| op.input(Input::new(name, dtypes).optional()))
        });
    [product, convolution, byte_max_pool()].map(Op::without_gradient)
}

pub(super) fn result_dtype(call: &Call<'_>) -> DType {
    call.optional(ZERO_POINT).or(call.optional(SCALE)).map_or(DType::Int32, |last| last.dtype)
}

/// The arrays of a call's [`Rescaling`], as vectors.
pub(super) struct RescalingInputs([Option<NDArray>; 4]);

impl RescalingInputs {
    pub(super) fn of(scope: &mut Scope<'_>, call: &Call<'_>, columns: usize) -> Result<Self> {
        let mut vector = |position| {
            call.optional_array(position).map(|array| scope.reshape(array, &[array.len()])).transpose()
        };
        let whole = |vector: Option<NDArray>| vector.map(|some| some.broadcast_to(&[columns])).transpose();
        Ok(Self([whole(vector(BIAS)?)?, vector(SCALE)?, whole(vector(OFFSET)?)?, vector(ZERO_POINT)?]))
    }

    pub(super) fn borrow(&self) -> Option<Rescaling<'_>> {
        let [bias, scale, offset, zero_point] = self.0.each_ref().map(Option::as_ref);
        Some(Rescaling { bias, scale: scale?, offset, zero_point })
    }
}
