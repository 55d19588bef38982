//! The kernel records of the CPU's products, convolutions and pools of 8-bit integers.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    nn::{conv::Conv, pool, window::Window},
    quant::{
        bytes::{self, Bytes, Output, flip_of_weights},
        dynamic,
        panels::Panels,
    },
};

use super::packing::{self, read_bytes, write_bytes};
use crate::{
    prelude::*,
    run::workspace_bytes,
    select::quantized::{BYTES, ByteProduct, dynamically_quantized},
    views::inverse_permutation,
};

#[derive(Debug, PartialEq)]
struct ByteParameters {
    conv: Conv,
    /// Before they were packed.
    weights_are_signed: bool,
    result: DType,
}

fn workspace_lens(conv: &Conv, x: DType) -> [usize; 2] {
    bytes::workspace_lens(conv, x == DType::Int8)
}

fn run(k: &CpuKernel<'_>) -> Result<()> {
    let &ByteParameters { ref conv, weights_are_signed, result } = k.args().parameters()?;
    let bytes = |position, is_signed| read_bytes(k, position).map(|elements| Bytes { elements, is_signed });
    let x_is_signed = k.input(0).dtype() == DType::Int8;
    let product = bytes::Product {
        conv,
        x: bytes(0, x_is_signed)?,
        weights: k.read(1)?,
        x_zero: bytes(2, x_is_signed)?,
        weight_zero: bytes(3, weights_are_signed)?,
        bias: k.read_optional(4)?.unwrap_or_default(),
        scale: k.read_optional(5)?.unwrap_or_default(),
        offset: k.read_optional(6)?.unwrap_or_default(),
    };
    let output = match result {
        DType::Int32 => Output::Sums(k.write(0)?),
        DType::Float32 => Output::Floats(k.write(0)?),
        _ => Output::Bytes(write_bytes(k)?, bytes(7, result == DType::Int8)?),
    };
    let [copy, patch_sums] = workspace_lens(conv, k.input(0).dtype());
    product.run(output, k.take_workspace(copy)?, k.take_workspace(patch_sums)?)
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let (floats, words) = (DTypeSet::of(&[DType::Float32]), DTypeSet::of(&[DType::Int32]));
    let op =
        Op::new("conv_integer_kernel", "").input(Input::new("x", BYTES)).input(Input::new("packed", words));
    [
        ("x_zero", BYTES),
        ("y_zero", BYTES),
        ("bias", words),
        ("scale", floats),
        ("offset", floats),
        ("zero_point", BYTES),
    ]
    .into_iter()
    .fold(op, |op, (name, dtypes)| op.input(Input::new(name, dtypes).optional()))
    .shape(|call| {
        let &ByteParameters { conv, result, .. } = call.args().parameters()?;
        Ok(ArrayType::new(result, &conv.window.output_shape(conv.filters)[..]))
    })
    .workspace(|call| {
        let ByteParameters { conv, .. } = call.args().parameters()?;
        Ok(workspace_bytes(
            [DType::UInt8, DType::Int32].into_iter().zip(workspace_lens(conv, call.input(0).dtype)),
        ))
    })
    .cpu(run)
    .into()
});

pub(super) fn convolve(scope: &mut Scope<'_>, conv: &Conv, product: ByteProduct<'_>) -> Result<NDArray> {
    let ByteProduct { x, y, x_zero, y_zero, rescaling } = product;
    let weights_are_signed = y.dtype() == DType::Int8;
    let packed = packing::panels(scope, y, Panels::of(conv, 1), flip_of_weights(weights_are_signed))?;
    let [bias, scale, offset, zero_point] =
        rescaling.map_or([None; 4], |own| [own.bias, Some(own.scale), own.offset, own.zero_point]);
    let result = zero_point.or(scale).map_or(DType::Int32, NDArray::dtype);
    let args = Args::of(ByteParameters { conv: *conv, weights_are_signed, result });
    let inputs = [Some(x), Some(&packed), x_zero, y_zero, bias, scale, offset, zero_point];
    Ok(scope.apply(&KERNEL, &inputs, &args, &[])?.remove(0))
}

pub(super) fn multiply(scope: &mut Scope<'_>, product: ByteProduct<'_>) -> Result<NDArray> {
    let (rows, depth, columns) =
        (product.x.shape()[0], product.x.shape()[1], product.y.shape()[product.y.rank() - 1]);
    if columns == 0 {
        let sums = scope.allocate(DType::Int32, &[rows, 0])?;
        return product.rescaled(scope, sums);
    }
    convolve(scope, &Conv::of_matrices([rows, depth, columns]), product)?.reshape(&[rows, columns])
}

static MAX_POOL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("byte_pool_kernel", "")
        .input(Input::new("x", BYTES))
        .shape(|call| {
            let window: &Window = call.args().parameters()?;
            Ok(ArrayType::new(call.input(0).dtype, &window.output_shape(window.channels)[..]))
        })
        .cpu(|k| {
            let flip = if k.input(0).dtype() == DType::Int8 { 0x80 } else { 0 };
            pool::cpu::max_of_bytes(k.args().parameters()?, flip, read_bytes(k, 0)?, write_bytes(k)?)
        })
        .into()
});

pub(super) fn max_pool(scope: &mut Scope<'_>, window: &Window, x: &NDArray) -> Result<NDArray> {
    Ok(scope.apply(&MAX_POOL, &[Some(x)], &Args::of(*window), &[])?.remove(0))
}

static QUANTIZE: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("dynamic_quantize_kernel", "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float32])))
        .outputs(["y", "scale", "zero_point"])
        .shape(|call| Ok(dynamically_quantized(call.input(0))))
        .cpu(|k| {
            (k.write(1)?[0], k.write(2)?[0]) = dynamic::quantize(k.read(0)?, k.write(0)?)?;
            Ok(())
        })
        .into()
});

/// The result is laid out as `x` is.
pub(super) fn quantize_dynamically(scope: &mut Scope<'_>, x: &NDArray) -> Result<[NDArray; 3]> {
    let order = x.shape_info().axes_by_stride();
    let outputs = scope.apply(&QUANTIZE, &[Some(&x.permute(&order)?)], &Args::new(), &[])?;
    Ok([outputs[0].permute(&inverse_permutation(&order))?, outputs[1].clone(), outputs[2].clone()])
}
