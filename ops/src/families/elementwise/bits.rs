//! Ops on the bits of integers, and `bitcast`.

use std::sync::{Arc, LazyLock};

use super::operands::unary;
use crate::{families::lists::check_one_element, prelude::*};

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

/// The number of set bits, by adding neighbouring counts of 1, 2 and 4 bits, and then all the bytes.
fn count_ones(x: Expr<'_>) -> Expr<'_> {
    let each_byte = |byte: u8| Scalar::Int(u64::from_ne_bytes([byte; 8]).into());
    let bits = x.cast(unsigned(x.dtype().size())).cast(DType::UInt64);
    let pairs = bits - (bits >> 1.0 & each_byte(0x55));
    let nibbles = (pairs & each_byte(0x33)) + (pairs >> 2.0 & each_byte(0x33));
    let bytes = (nibbles + (nibbles >> 4.0)) & each_byte(0x0f);
    ((bytes * each_byte(1)) >> 56.0).cast(DType::Int64)
}

fn packed_type(call: &Call<'_>) -> Result<ArrayType> {
    check_one_element(call, 1, "threshold")?;
    let (mut shape, last) = (call.input(0).shape.clone(), normalize_axis(-1, call.input(0).rank())?);
    shape[last] = shape[last].try_map(|extent| {
        ensure!(extent.is_multiple_of(8), Shape, "the last extent of `x`, {extent}, is not a multiple of 8");
        Ok(extent / 8)
    })?;
    Ok(ArrayType::new(DType::UInt8, shape))
}

fn compare_and_bitpack(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, threshold) = (call.array(0)?, call.array(1)?.reshape(&[])?);
    let bits = match x.dtype() {
        DType::Bool => x.clone(),
        _ => scope.call("greater", &[x, &threshold], &Args::new())?,
    };
    let columns =
        (0..8).map(|bit| bits.slice(x.rank() - 1, Slice::new(bit, None, 8))).collect::<Result<Vec<_>>>()?;
    Ok([scope.map::<8>(std::array::from_fn(|bit| &columns[bit]), |bits| {
        bits[1..].iter().fold(bits[0].cast(DType::UInt8), |byte, bit| byte << 1.0 | bit.cast(DType::UInt8))
    })?])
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
    of_two_integers("bits_hamming_distance", "The number of bits, in all the elements, in which x and y differ.")
        .shape(|call| call.input(0).shape.broadcast(&call.input(1).shape).map(|_| ArrayType::new(DType::Int64, Shape::default())))
        .composite(|scope, call| {
            let counts = scope.map([call.array(0)?, call.array(1)?], |[x, y]| count_ones(x ^ y))?;
            Ok([scope.call("reduce_sum", &[&counts], &Args::new())?])
        }),
    Op::new(
        "compare_and_bitpack",
        "Whether x > threshold, with each eight results along the last axis in a byte, the first in its highest bit. \
         Bools are packed as they are."
    )
    .input(Input::new("x", DTypeSet::ALL))
    .input(Input::like("threshold", 0))
    .shape(packed_type)
    .composite(compare_and_bitpack)
    .reads_bits()
    .sample(Sample::new().random(&[3, 16]).values(&[], [1])),
];
