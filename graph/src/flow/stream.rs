//! A compiled graph's random stream, as values. `transform/seeds.rs` makes every seed from them.

use ndgraph_ops::{
    declare_ops,
    record::{Op, Param},
};
use ndgraph_runtime::{NDArray, random::STRIDE};
use ndgraph_shape::{DType, bail};

use super::{Object, in_graphs};
use crate::fact::Fact;

declare_ops![
    in_graphs(
        Op::new(
            "random_stream",
            "The key of the graph's random stream, and a tick that is 0 in its first run and differs in each. Seeds \
             are sums of these and of constants."
        )
        .outputs(["key", "tick"])
        .impure(),
        &[],
        |_| Ok(vec![Fact::scalar(DType::UInt64); 2]),
        |call| {
            let [key, position] = call.stream;
            [key, position.wrapping_mul(STRIDE)].into_iter().map(|word| NDArray::scalar(word).map(Object::Array)).collect()
        },
    ),
    in_graphs(
        Op::new("next_seed", "A seed that differs in each run and in each iteration of a loop.")
            .arg(Param::count("first", "The first seed, from which the others follow in every process alike."))
            .impure(),
        &[],
        |_| Ok(vec![Fact::scalar(DType::UInt64)]),
        |_| bail!(Unsupported, "compiling should have replaced it"),
    ),
];
