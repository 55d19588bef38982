//! Conversions to and from the crate `ndarray`.

use ndarray::{Array, ArrayBase, Data, Dimension};
use ndgraph_shape::error;

use crate::{Element, NDArray, Result};

/// Copies between an [`NDArray`] and the arrays of the crate `ndarray`.
pub trait NdarrayConversions: Sized {
    /// An array on the CPU with the elements of `array`, which may be a view with any strides.
    fn from_ndarray<S: Data<Elem: Element>, D: Dimension>(array: &ArrayBase<S, D>) -> Result<Self>;

    /// The elements, which must be `T`s, in an array of their rank or of `IxDyn`.
    fn to_ndarray<T: Element, D: Dimension>(&self) -> Result<Array<T, D>>;
}

impl NdarrayConversions for NDArray {
    fn from_ndarray<S: Data<Elem: Element>, D: Dimension>(array: &ArrayBase<S, D>) -> Result<Self> {
        match array.as_slice() {
            Some(elements) => Self::from_slice(elements, array.shape()),
            None => Self::from_slice(
                &ndgraph_runtime::fallible::try_collect(array.iter().copied())?,
                array.shape(),
            ),
        }
    }

    fn to_ndarray<T: Element, D: Dimension>(&self) -> Result<Array<T, D>> {
        Array::from_shape_vec(self.shape(), self.to_vec()?).and_then(Array::into_dimensionality).map_err(
            |_| {
                error!(
                    Shape,
                    "{} does not fit an ndarray of rank {}",
                    self.shape_info(),
                    D::NDIM.unwrap_or(self.rank())
                )
            },
        )
    }
}
