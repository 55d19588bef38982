//! Convolution on the CPU: the choice of method, and the weights in the form that each method reads.

mod depthwise;
mod patches;
#[cfg(test)]
mod tests;
mod winograd;

use ndgraph_shape::Result;

pub use patches::unfold;
pub use winograd::transform_for_gradient;

use super::Conv;
use crate::{
    cpu::vector::relu,
    linalg::{
        epilogue::EpilogueMap,
        gemm::{Matrix, Tiled},
    },
};

/// How a convolution is computed. Packed weights are only good for the method they were packed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// A matrix product with a row for each output pixel. It handles everything.
    Patches,
    /// One filter for each channel.
    Depthwise,
    /// 3×3 filters with 2.25 times fewer multiplications.
    Winograd,
}

/// The arrays of one convolution, all in c order: `output = relu?(input * weights + bias + residual)`.
pub struct ConvOperands<'a, T> {
    pub input: &'a [T],
    /// From [`Method::pack`].
    pub weights: &'a [T],
    /// One value for each filter.
    pub bias: Option<&'a [T]>,
    /// Shaped like the output.
    pub residual: Option<&'a [T]>,
    pub relu: bool,
    /// Applied last, to the output.
    pub map: Option<&'a EpilogueMap<'a>>,
}

impl Method {
    /// The fastest method. It does not depend on the batch, so neither does an image's result.
    pub fn choose(conv: &Conv) -> Self {
        if conv.is_depthwise() {
            Self::Depthwise
        } else if winograd::suits(conv) {
            Self::Winograd
        } else {
            Self::Patches
        }
    }

    /// The number of elements that [`Method::pack`] writes.
    pub fn packed_len<T: Tiled>(self, conv: &Conv) -> usize {
        match self {
            Self::Patches => conv.groups * patches::group_len::<T>(conv),
            Self::Depthwise => conv.filter_len() * conv.filters,
            Self::Winograd => winograd::packed_len(conv),
        }
    }

    /// Rearranges c-order HWIO weights, or for [`Method::Patches`] OHWI ones if they are `by_filter`. Only the kernel
    /// size and channel counts of `conv` matter.
    pub fn pack<T: Tiled>(self, conv: &Conv, weights: &[T], by_filter: bool, packed: &mut [T]) -> Result<()> {
        assert_eq!(weights.len(), conv.filter_len() * conv.filters);
        assert_eq!(packed.len(), self.packed_len::<T>(conv));
        let [row, column] = if by_filter { [1, conv.filter_len()] } else { [conv.filters, 1] };
        let matrix = Matrix::new(weights.as_ptr(), row as isize, column as isize);
        match self {
            _ if packed.is_empty() => {}
            // SAFETY: both lengths were just checked.
            Self::Patches => unsafe { patches::pack_weights(conv, matrix, packed)? },
            Self::Depthwise => packed.copy_from_slice(weights),
            Self::Winograd => winograd::pack_weights(conv, weights, packed),
        }
        Ok(())
    }

    /// Computes the convolution. `self` is [`Method::Patches`] or what [`Method::choose`] gave.
    ///
    /// # Safety
    /// A map must have been made for `output`, with host arrays that are under a guard and do not overlap it.
    pub unsafe fn run<T: Tiled>(
        self,
        conv: &Conv,
        operands: &ConvOperands<T>,
        output: &mut [T],
    ) -> Result<()> {
        assert!(self == Self::Patches || self == Self::choose(conv));
        assert_eq!(operands.input.len(), conv.window.input_len());
        assert_eq!(operands.weights.len(), self.packed_len::<T>(conv));
        assert_eq!(output.len(), conv.window.output_pixels() * conv.filters);
        assert!(operands.bias.is_none_or(|bias| bias.len() == conv.filters));
        assert!(operands.residual.is_none_or(|residual| residual.len() == output.len()));
        if output.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's contract, and every length was just checked against `conv`.
        unsafe {
            match self {
                Self::Patches => patches::run(conv, operands, output),
                Self::Depthwise => depthwise::run(conv, operands, output)?,
                Self::Winograd => winograd::run(conv, operands, output),
            }
        }
        Ok(())
    }
}

impl<T: Tiled> ConvOperands<'_, T> {
    /// The epilogue for `N` filters from `filter` on, whose results go to `offset` in the output.
    #[inline(always)]
    fn finish<const N: usize>(&self, mut sums: [T; N], filter: usize, offset: usize) -> [T; N] {
        if let Some(bias) = self.bias {
            let bias = &bias[filter..][..N];
            sums = std::array::from_fn(|i| sums[i] + bias[i]);
        }
        if let Some(residual) = self.residual {
            let residual = &residual[offset..][..N];
            sums = std::array::from_fn(|i| sums[i] + residual[i]);
        }
        if self.relu { std::array::from_fn(|i| relu(sums[i])) } else { sums }
    }
}
