//! What all CUDA kernels share: the prelude, template instantiation, parameters and launching.

mod custom;
pub mod faults;
pub(crate) mod hopper;
mod launcher;
pub mod loops;
mod nest;
mod parameter;

pub use custom::CustomKernel;
pub use launcher::{Entry, Launcher, Module, Specialization, type_name};
pub use ndgraph_runtime::cuda::Grid;
use ndgraph_shape::DType;
pub use nest::{DeviceNest, Divisor, index_dtype, repeated_in_packs, widest_pack};
pub use parameter::{ByValue, DeviceIntegers, IntoParameter, Parameter};

/// The widest access that a thread can make, and the alignment of every dense operand.
pub const PACK_BYTES: usize = 16;
/// The threads in a warp, as in the prelude.
pub(crate) const WARP: usize = 32;

/// The instructions of tensor cores, for a [`Module`]. They need compute capability 8.0.
pub(crate) const MMA_HEADER: &str = include_str!("mma.cuh");
/// Tiles of matrix products, to follow [`MMA_HEADER`].
pub(crate) const PRODUCT_HEADERS: &str = concat!(include_str!("sums.cuh"), include_str!("product.cuh"));

/// The most elements of `dtype` that fit one access and divide `extent`, so that rows stay aligned.
pub fn lanes_dividing(extent: usize, dtype: DType) -> usize {
    1 << (extent | (PACK_BYTES / dtype.size())).trailing_zeros()
}

/// The unsigned integer of `bytes`, or of 8 bytes if that is less.
pub(crate) fn word(bytes: usize) -> DType {
    [DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64][bytes.ilog2().min(3) as usize]
}

/// Launches a kernel template: `launch!(launcher, MODULE.name[template arguments], grid, (parameters))`.
///
/// Must be used in an `unsafe` block, under the contract of [`Launcher::launch`].
#[macro_export]
macro_rules! launch {
    ($launcher:expr, $module:ident.$name:ident[$($template:expr),* $(,)?], $grid:expr, ($($parameter:expr),* $(,)?)) => {
        $launcher.launch(
            &$crate::cuda::Entry::new(&$module, stringify!($name), &[$($template.into()),*]),
            $grid,
            &[$($crate::cuda::Parameter::new(&$crate::cuda::IntoParameter::into_parameter($parameter))),*],
        )
    };
}
