//! Ops on the bits of integers, and `bitcast`.

use std::sync::{Arc, LazyLock};

use super::operands::unary;
use crate::prelude::*;

fn of_two_integers(name: &str, doc: &str) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::INTEGER))
        .input(Input::like("y", 0))
        .outputs(["z"])
        .sample(Sample::new().uniform(&[3, 5], -100.0, 100.0).uniform(&[5], -2.0, 9.0))
}

/// The unsigned dtype that is `bytes` wide.
pub(crate) fn unsigned(bytes: usize) -> DType {
    DTypeSet::UNSIGNED.iter().find(|dtype| dtype.size() >= bytes).unwrap_or(DType::UInt64)
}

fn rotate_left<'e>(x: Expr<'e>, count: Expr<'e>) -> Expr<'e> {
    let (dtype, width) = (unsigned(x.dtype().size()), 8.0 * x.dtype().size() as f64);
    let (bits, count) = (x.cast(dtype), count.cast(dtype) & (width - 1.0));
    (bits << count | bits >> (width - count)).cast(x.dtype())
}

fn reinterpreted_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, dtype) = (call.input(0), call.arg::<DType>("dtype")?);
    let (from, to, mut dims) = (x.dtype.size(), dtype.size(), x.shape.to_vec());
    if to < from {
        dims.push((from / to).into());
    } else if to > from {
        let fits = dims.pop().is_some_and(|last| last.may_equal(to / from));
        ensure!(fits, Shape, "the last extent of {x} must be {} to give {dtype}", to / from);
    }
    Ok(ArrayType::new(dtype, &dims[..]))
}

static COPY_BYTES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("copy_bytes", "")
        .input(Input::new("x", DTypeSet::ALL))
        .arg(Param::dtype("dtype", DTypeSet::NUMERIC, ""))
        .shape(reinterpreted_type)
        .cpu(|k| {
            let from: &[u8] = dispatch!(k.input(0).dtype(), T in WIDTH => k.read::<T>(0).map(bytemuck::cast_slice))?;
            let to: &mut [u8] =
                dispatch!(k.outputs()[0].dtype(), T in WIDTH => k.write::<T>(0).map(bytemuck::cast_slice_mut))?;
            to.copy_from_slice(from);
            Ok(())
        })
        // SAFETY: kernels get dense, aligned operands, and the shape rule keeps the number of bytes.
        .cuda(|k| unsafe { ndgraph_kernels::elementwise::bitcast::cuda(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

fn bitcast(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let dtype = call.output(0)?.dtype;
    // A bool may hold only 0 or 1.
    let args = Args::new().with("dtype", if dtype == DType::Bool { DType::UInt8 } else { dtype });
    let copy = scope.apply(&COPY_BYTES, &[call.optional_array(0)], &args, &[])?.remove(0);
    Ok([if dtype == DType::Bool { scope.map([&copy], |[byte]| byte.cast(DType::Bool))? } else { copy }])
}

declare_ops![
    of_two_integers("bitwise_and", "The bits that are set in both x and y.").map(|[x, y], _| Ok(x & y)),
    of_two_integers("bitwise_or", "The bits that are set in x or y.").map(|[x, y], _| Ok(x | y)),
    of_two_integers("bitwise_xor", "The bits that are set in just one of x and y.").map(|[x, y], _| Ok(x ^ y)),
    unary("toggle_bits", "x with every bit flipped.", DTypeSet::INTEGER)
        .aliases(["bitwise_not"])
        .map(|[x], _| Ok(-x - 1.0)),
    of_two_integers("shift_bits", "x shifted left by y bits. If y is negative or at least the width, 0.")
        .map(|[x, y], _| Ok(x << y)),
    of_two_integers(
        "rshift_bits",
        "x shifted right by y bits, keeping its sign. If y is negative or at least the width, only the sign is left."
    )
    .map(|[x, y], _| Ok(x >> y)),
    of_two_integers("cyclic_shift_bits", "x rotated left by y bits.").map(|[x, y], _| Ok(rotate_left(x, y))),
    of_two_integers("cyclic_rshift_bits", "x rotated right by y bits.").map(|[x, y], _| Ok(rotate_left(x, -y))),
    Op::new(
        "bitcast",
        "The bytes of x, read as another dtype. A narrower dtype adds a last axis, and a wider one consumes it."
    )
    .aliases(["BitCast"])
    .input(Input::new("x", DTypeSet::ALL))
    .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result.").required())
    .shape(reinterpreted_type)
    .composite(bitcast)
    .reads_bits()
    .stops_gradient()
    .sample(Sample::new().random(&[3, 2]))
    .sample(Sample::new().random(&[3, 4]))
    .sample(Sample::new().random(&[8])),
];
