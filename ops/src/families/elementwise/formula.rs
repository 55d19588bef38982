//! The two ops that the gradients of elementwise ops are written with.

use ndgraph_kernels::expr::text;

use crate::prelude::*;

declare_ops![
    Op::new(
        "formula",
        "A formula for each element of inputs that broadcast. The inputs are v0, v1 and so on, and the last must be \
         of floats. Each statement names the next value, and the last is the result."
    )
    .input(Input::new("x", DTypeSet::FLOAT).repeated_with_any_dtypes())
    .arg(Param::text("text", "Statements such as `v2 = tanh(v0); v3 = float32(0.5); v4 = mul(v2, v3)`.").required())
    .map_all(|inputs, call| text::evaluate(call.arg("text")?, inputs))
    .sample(Sample::new().random(&[3, 5]).random(&[5]).arg("text", "v2 = tanh(v0); v3 = mul(v2, v1)")),
    Op::new(
        "unbroadcast",
        "Undoes broadcasting: sums x over the axes along which `like` would be repeated to meet it. The result has the \
         dtype and shape of `like`."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(Input::new("like", DTypeSet::FLOAT).shape_only())
    .shape(|call| call.input(0).shape.broadcast(&call.input(1).shape).map(|_| call.input(1).clone()))
    .composite(|scope, call| {
        let (x, like) = (call.array(0)?, call.array(1)?);
        let terms = if x.dtype() == like.dtype() { x.clone() } else { scope.cast(x, x.dtype().accumulator())? };
        let terms = if like.dtype() == DType::Float64 { scope.cast(&terms, like.dtype())? } else { terms };
        Ok([scope.gradient_like(&terms, like)?])
    })
    .sample(Sample::new().random(&[2, 3, 5]).random(&[3, 1])),
];
