//! The inputs and samples that elementwise ops share.

use crate::prelude::*;

/// An op of one input, sampled between `low` and `high`.
pub(super) fn unary_on(name: &str, doc: &str, dtypes: DTypeSet, [low, high]: [f64; 2]) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", dtypes))
        .sample(Sample::new().uniform(&[3, 5], low, high))
        .sample(Sample::new().uniform(&[3, 17, 48], low, high))
}

/// An op of one input that is defined everywhere.
pub(super) fn unary(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    unary_on(name, doc, dtypes, [-4.0, 4.0])
}

/// An op of two inputs that broadcast and promote, each sampled from its own range.
pub(super) fn binary_on(name: &str, doc: &str, dtypes: DTypeSet, [x, y]: [[f64; 2]; 2]) -> Op {
    let sample = |x_shape: &[usize], y_shape: &[usize]| {
        Sample::new().uniform(x_shape, x[0], x[1]).uniform(y_shape, y[0], y[1])
    };
    Op::new(name, doc)
        .input(Input::new("x", dtypes))
        .input(Input::new("y", dtypes).promotes_with(0))
        .outputs(["z"])
        .sample(sample(&[3, 5], &[3, 5]))
        .sample(sample(&[2, 1, 5], &[3, 1]))
        .sample(sample(&[3, 17, 48], &[17, 48]))
        .sample(sample(&[3, 17, 48], &[17, 1]))
}

/// An op of two inputs that is defined everywhere.
pub(super) fn binary(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    binary_on(name, doc, dtypes, [[-4.0, 4.0]; 2])
}
