//! CUDA's kernels for numbers of 8 bits or fewer.

pub mod blocks;
pub mod bytes;
pub mod float8;
pub mod images;

use ndgraph_runtime::Operand;
use ndgraph_shape::DType;

use crate::{cuda::IntoParameter, linalg::epilogue::EpilogueMap};

const RESULTS_HEADER: &str = include_str!("results.cuh");

/// The kernels count rows, columns, terms and threads in int32, with room for a last block's overshoot.
pub const MOST_COUNTED: usize = 1 << 30;

/// The dense operands of a product or a convolution of 8-bit integers.
///
/// The result is `float32(sums + bias) * scale + offset`, which is quantised if it has a zero point. Without a scale it
/// is the sums.
#[derive(Clone, Copy)]
pub struct ByteOperands<'a> {
    pub x: Operand<'a>,
    pub w: Operand<'a>,
    /// One element, or one for each row of a product.
    pub x_zero: Option<Operand<'a>>,
    /// This and the scale have one element, or one for each column.
    pub w_zero: Option<Operand<'a>>,
    /// The sum of each column's weights, which tensor cores need if there is an `x_zero`.
    pub w_sums: Option<Operand<'a>>,
    pub bias: Option<Operand<'a>>,
    pub scale: Option<Operand<'a>>,
    pub offset: Option<Operand<'a>>,
    pub zero_point: Option<Operand<'a>>,
    /// It has the dtype of the map's output, if there is a map.
    pub result: Operand<'a>,
    pub map: Option<&'a EpilogueMap<'a>>,
}

/// Mirrors `Results` in results.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Results {
    arrays: [*mut u8; 5],
    has_scales: i64,
}

impl ByteOperands<'_> {
    /// The dtype of the result before any map.
    fn scaled_dtype(&self) -> DType {
        self.zero_point.or(self.scale).map_or(DType::Int32, |last| last.dtype())
    }

    fn results(&self) -> Results {
        let arrays = [Some(self.result), self.bias, self.scale, self.offset, self.zero_point];
        Results { arrays: arrays.map(IntoParameter::into_parameter), has_scales: step(self.scale).into() }
    }
}

/// The distance from one row's or column's element of `parameter` to the next one's.
fn step(parameter: Option<Operand<'_>>) -> i32 {
    parameter.is_some_and(|parameter| parameter.len() > 1).into()
}
