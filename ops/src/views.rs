//! Views that both records and the choice of kernels make.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Extents, Result};

/// A view with the last two axes swapped.
pub(crate) fn transposed(array: &NDArray) -> Result<NDArray> {
    let mut axes: Extents = (0..array.rank()).collect();
    axes.swap(array.rank() - 2, array.rank() - 1);
    array.permute(&axes)
}

/// A view with a new axis of extent 1 at `axis`.
pub(crate) fn with_unit_axis(array: &NDArray, axis: usize) -> Result<NDArray> {
    let mut shape = Extents::from_slice(array.shape());
    shape.insert(axis, 1);
    array.reshape(&shape)
}

pub(crate) fn inverse_permutation(order: &[usize]) -> Extents {
    (0..order.len()).filter_map(|axis| order.iter().position(|&moved| moved == axis)).collect()
}
