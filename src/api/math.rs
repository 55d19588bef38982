//! The methods that arrays and a graph's values share.

use ndgraph_shape::error;

use super::index::{Axes, Indices, slice_args};
use crate::{Args, DType, NDArray, OpInput, Result};

macro_rules! unary {
    ($($method:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        fn $method(&self) -> Result<Self> {
            self.apply(stringify!($method), &[], Args::new())
        }
    )+};
}

macro_rules! binary {
    ($($method:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        fn $method(&self, other: impl Into<OpInput<Self>>) -> Result<Self> {
            self.apply(stringify!($method), &[other.into()], Args::new())
        }
    )+};
}

macro_rules! reductions {
    ($($method:ident $op:literal $doc:literal,)+) => {$(
        #[doc = $doc]
        fn $method(&self, axes: impl Into<Axes>) -> Result<Self> {
            self.apply($op, &[], axes.into().into_args())
        }
    )+};
}

macro_rules! along_an_axis {
    ($($method:ident $arg:literal $doc:literal,)+) => {$(
        #[doc = $doc]
        fn $method(&self, axis: i64) -> Result<Self> {
            self.apply(stringify!($method), &[], Args::new().with($arg, axis))
        }
    )+};
}

/// The common ops as methods. An [`NDArray`] computes at once, on its device, and a [`Value`](crate::Value) adds a node
/// to its graph.
pub trait Math: Clone {
    /// Calls any op with this as its first input, and gives its first output.
    fn apply(&self, op: &str, others: &[OpInput<Self>], args: Args) -> Result<Self>;

    unary! {
        abs "The absolute value.",
        exp "e to this power.",
        log "The natural logarithm.",
        sqrt "The square root.",
        sin "The sine.",
        cos "The cosine.",
        floor "Rounded down.",
        ceil "Rounded up.",
        tanh "The hyperbolic tangent.",
        sigmoid "1 / (1 + exp(-x)).",
        relu "max(x, 0).",
        gelu "x times the standard normal distribution function of x.",
    }

    binary! {
        matmul "The matrix product. Batch axes broadcast, as in NumPy.",
        pow "This to the power `other`.",
        maximum "The larger of the two, or NaN if either is.",
        minimum "The smaller of the two, or NaN if either is.",
        equals "Where this equals `other`, as bools.",
        not_equals "Where this differs from `other`, as bools.",
        less "Where this is less than `other`, as bools.",
        less_equal "Where this is at most `other`, as bools.",
        greater "Where this is greater than `other`, as bools.",
        greater_equal "Where this is at least `other`, as bools.",
    }

    reductions! {
        sum "reduce_sum" "The sum. That of integers or bools has 64 bits.",
        prod "reduce_prod" "The product. That of integers or bools has 64 bits.",
        mean "reduce_mean" "The mean.",
        var "reduce_variance" "The variance, with no correction for bias.",
        std "reduce_stdev" "The standard deviation, with no correction for bias.",
        max "reduce_max" "The largest value, or NaN if there is one.",
        min "reduce_min" "The smallest value, or NaN if there is one.",
        argmax "argmax" "The position of the first largest value, as int64.",
        argmin "argmin" "The position of the first smallest value, as int64.",
        any "reduce_any" "Whether any value is not zero.",
        all "reduce_all" "Whether no value is zero.",
    }

    along_an_axis! {
        softmax "axis" "exp(x), scaled to sum to 1 along `axis`.",
        log_softmax "axis" "log(softmax(x)), without underflow.",
        cumsum "axes" "Running sums along `axis`.",
        squeeze "axes" "A view without `axis`, whose extent is 1.",
        expand_dims "axes" "A view with a new `axis` of extent 1.",
    }

    /// A view of a part, such as `x.at((.., 1..3, -1))`.
    fn at(&self, indices: impl Indices) -> Result<Self> {
        self.apply("strided_slice", &[], slice_args(&indices.into_list()))
    }

    /// A copy of the slices at `indices` along `axis`.
    fn gather(&self, indices: impl Into<OpInput<Self>>, axis: i64) -> Result<Self> {
        self.apply("gather", &[indices.into()], Args::new().with("axis", axis))
    }

    /// `then` where these bools are true, and `otherwise` elsewhere.
    fn select(&self, then: impl Into<OpInput<Self>>, otherwise: impl Into<OpInput<Self>>) -> Result<Self> {
        self.apply("select", &[then.into(), otherwise.into()], Args::new())
    }

    /// Clamped between `min` and `max`.
    fn clip(&self, min: f64, max: f64) -> Result<Self> {
        self.apply("clip_by_value", &[], Args::new().with("min", min).with("max", max))
    }

    /// Converted to `dtype`. Integers wrap, floats saturate, and NaN gives 0.
    fn cast(&self, dtype: DType) -> Result<Self> {
        self.apply("cast", &[], Args::new().with("dtype", dtype))
    }

    /// The same elements under `shape`, in which one extent may be -1. It is a copy if the strides allow no view.
    fn to_shape(&self, shape: &[i64]) -> Result<Self> {
        self.apply("reshape", &[], Args::new().with("shape", shape))
    }

    /// A view with the axes in reverse order.
    fn t(&self) -> Result<Self> {
        self.apply("permute", &[], Args::new())
    }

    /// A view whose axis `i` is axis `axes[i]`.
    fn transpose(&self, axes: &[i64]) -> Result<Self> {
        self.apply("permute", &[], Args::new().with("permutation", axes))
    }

    /// Joins `parts` along an axis that they have.
    fn concat(parts: &[&Self], axis: i64) -> Result<Self> {
        join("concat", parts, axis)
    }

    /// Joins `parts` of one shape along a new axis.
    fn stack(parts: &[&Self], axis: i64) -> Result<Self> {
        join("stack", parts, axis)
    }
}

fn join<T: Math>(op: &str, parts: &[&T], axis: i64) -> Result<T> {
    let (first, rest) = parts.split_first().ok_or_else(|| error!(Value, "{op}: there is nothing to join"))?;
    let rest = Vec::from_iter(rest.iter().map(|&part| OpInput::Value(part.clone())));
    first.apply(op, &rest, Args::new().with("axis", axis))
}

impl Math for NDArray {
    fn apply(&self, op: &str, others: &[OpInput<Self>], args: Args) -> Result<Self> {
        ndgraph_ops::call_with_numbers(op, &[&[self.into()], others].concat(), args)
    }
}
