//! Rust's operators on arrays.
//!
//! Only the crate that defines `NDArray` may implement them, but the ops are in a crate above it. That one submits a
//! [`CallByName`], as it does its op records.

use std::ops::{Add, Div, Mul, Neg, Sub};

use ndgraph_shape::{Result, error};

use crate::{Element, NDArray, Scalar};

/// An input of an operator or a method. Arrays, numbers and a graph's values convert to it.
#[derive(Clone, Debug)]
pub enum OpInput<V> {
    /// A value of a graph that is being built.
    Value(V),
    /// An array, which in a graph becomes a constant.
    Array(NDArray),
    /// A number, which takes the dtype of the arrays beside it, unless they are of a lower kind.
    Number(Scalar),
    /// An optional input that is left out.
    Absent,
}

impl<V, T: Element> From<T> for OpInput<V> {
    fn from(number: T) -> Self {
        Self::Number(number.to_scalar())
    }
}

impl<V> From<NDArray> for OpInput<V> {
    fn from(array: NDArray) -> Self {
        Self::Array(array)
    }
}

impl<V> From<&NDArray> for OpInput<V> {
    fn from(array: &NDArray) -> Self {
        Self::Array(array.clone())
    }
}

/// Calls an op with no args, and gives its first output.
pub struct CallByName(pub fn(&str, &[OpInput<NDArray>]) -> Result<NDArray>);

inventory::collect!(CallByName);

fn call(op: &str, inputs: &[OpInput<NDArray>]) -> Result<NDArray> {
    let linked = inventory::iter::<CallByName>.into_iter().next();
    linked.ok_or_else(|| error!(Unsupported, "{op}: the program was linked without ndgraph's ops"))?.0(
        op, inputs,
    )
}

/// Implements `+`, `-`, `*`, `/` and negation for `$own`, through `$call`.
#[doc(hidden)]
#[macro_export]
macro_rules! arithmetic_operators {
    ($call:path, $value:ty, $own:ty $(, $lifetime:lifetime)?) => {
        $crate::arithmetic_operators!(@binary $call, $value, $own, [$($lifetime)?], Add add "add");
        $crate::arithmetic_operators!(@binary $call, $value, $own, [$($lifetime)?], Sub sub "subtract");
        $crate::arithmetic_operators!(@binary $call, $value, $own, [$($lifetime)?], Mul mul "multiply");
        $crate::arithmetic_operators!(@binary $call, $value, $own, [$($lifetime)?], Div div "divide");

        impl<$($lifetime)?> Neg for $own {
            type Output = Result<$value>;

            fn neg(self) -> Self::Output {
                $call("neg", &[self.into()])
            }
        }
    };
    (@binary $call:path, $value:ty, $own:ty, [$($lifetime:lifetime)?], $operator:ident $method:ident $op:literal) => {
        impl<$($lifetime,)? R: Into<OpInput<$value>>> $operator<R> for $own {
            type Output = Result<$value>;

            fn $method(self, other: R) -> Self::Output {
                $call($op, &[self.into(), other.into()])
            }
        }

        // With one type of each kind on the left, a literal there needs no suffix.
        impl<$($lifetime)?> $operator<$own> for f64 {
            type Output = Result<$value>;

            fn $method(self, other: $own) -> Self::Output {
                $call($op, &[self.into(), other.into()])
            }
        }

        impl<$($lifetime)?> $operator<$own> for i64 {
            type Output = Result<$value>;

            fn $method(self, other: $own) -> Self::Output {
                $call($op, &[self.into(), other.into()])
            }
        }
    };
}

arithmetic_operators!(call, NDArray, NDArray);
arithmetic_operators!(call, NDArray, &NDArray);
