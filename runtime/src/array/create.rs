//! Arrays on the CPU from Rust's values.

use ndgraph_shape::{DType, Order, Result, ShapeInfo, ensure};

use crate::{Element, NDArray, Scalar, fallible::try_collect};

/// A number or a bool, or arrays, slices and vectors of them, nested to any depth.
pub trait Nested {
    /// The type of the numbers.
    type Element: Element;

    /// How deep they lie.
    #[doc(hidden)]
    const RANK: usize;

    /// Appends the elements. The first list of each depth appends its length to `shape`, and the others must match it.
    #[doc(hidden)]
    fn flatten(&self, depth: usize, shape: &mut Vec<usize>, elements: &mut Vec<Self::Element>) -> Result<()>;
}

impl<T: Element> Nested for T {
    type Element = T;
    const RANK: usize = 0;

    fn flatten(&self, _: usize, _: &mut Vec<usize>, elements: &mut Vec<T>) -> Result<()> {
        elements.push(*self);
        Ok(())
    }
}

macro_rules! nested_lists {
    ($([$($parameters:tt)*] $list:ty),+) => {$(
        impl<T: Nested, $($parameters)*> Nested for $list {
            type Element = T::Element;
            const RANK: usize = T::RANK + 1;

            fn flatten(&self, depth: usize, shape: &mut Vec<usize>, elements: &mut Vec<T::Element>) -> Result<()> {
                shape.extend((shape.len() == depth).then_some(self.len()));
                let (first, own) = (shape[depth], self.len());
                ensure!(first == own, Shape, "the lists are ragged: axis {depth} has lengths {first} and {own}");
                self.iter().try_for_each(|item| item.flatten(depth + 1, shape, elements))
            }
        }
    )+};
}

nested_lists!([const N: usize] [T; N], [] Vec<T>, [] &[T]);

impl NDArray {
    /// An array of nested lists, such as `[[1f32, 2.0], [3.0, 4.0]]`.
    pub fn new<L: Nested>(lists: L) -> Result<Self> {
        let (mut shape, mut elements) = (Vec::new(), Vec::new());
        lists.flatten(0, &mut shape, &mut elements)?;
        shape.resize(L::RANK, 0);
        Self::from_slice(&elements, &shape)
    }

    /// An array with `value` everywhere.
    pub fn full<T: Element>(value: T, shape: &[usize]) -> Result<Self> {
        let len = ShapeInfo::dense(T::DTYPE, shape, Order::C)?.len();
        Self::from_slice(&try_collect(std::iter::repeat_n(value, len))?, shape)
    }

    /// An array of ones.
    pub fn ones(dtype: DType, shape: &[usize]) -> Result<Self> {
        let len = ShapeInfo::dense(dtype, shape, Order::C)?.len();
        Self::from_scalars(dtype, shape, std::iter::repeat_n(Scalar::Int(1), len))
    }

    /// The identity matrix of `size` rows.
    pub fn eye(dtype: DType, size: usize) -> Result<Self> {
        let len = ShapeInfo::dense(dtype, &[size, size], Order::C)?.len();
        Self::from_scalars(dtype, &[size, size], (0..len).map(|at| Scalar::Bool(at % (size + 1) == 0)))
    }
}
