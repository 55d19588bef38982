//! The random stream itself.

use ndgraph_runtime::random;

use crate::{families::lists::host_integers, prelude::*};

declare_ops![
    Op::new("get_seed", "The seed that the random stream last started from.")
        .shape(|_| Ok(ArrayType::new(DType::Int64, [])))
        .composite(|_, _| Ok([NDArray::scalar(random::seed().cast_signed())?]))
        .impure(),
    Op::new("set_seed", "Restarts the random stream from a seed, and gives that seed.")
        .input(host_integers("seed"))
        .arg(Param::int("seed", "The seed."))
        .shape(|_| Ok(ArrayType::new(DType::Int64, [])))
        .composite(|_, call| {
            let seed = call
                .int("seed")?
                .ok_or_else(|| error!(Value, "`seed` is required, as an input or as an arg"))?;
            random::set_seed(seed.cast_unsigned());
            Ok([NDArray::scalar(seed)?])
        })
        .impure(),
];
