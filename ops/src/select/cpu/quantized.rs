//! The kernel records of the CPU's products with narrow weights.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::quantized::{
    blocks::{self, SHORTEST_BLOCK, Weights, ZeroPoints},
    bytes::{self, Bytes},
};

use crate::{
    prelude::*,
    run::workspace_bytes,
    select::{
        quantized::{BYTES, BlockProduct, ByteProduct},
        widened,
    },
};

/// The input at `position`, which has no elements if it is absent.
fn read_bytes<'a>(k: &CpuKernel<'a>, position: usize, dtype: DType) -> Result<Bytes<'a>> {
    let is_signed = dtype == DType::Int8;
    let elements = if is_signed {
        k.read_optional::<i8>(position)?.map(bytemuck::cast_slice)
    } else {
        k.read_optional(position)?
    };
    Ok(Bytes { elements: elements.unwrap_or_default(), is_signed })
}

/// The depth and the columns of a [`ByteProduct`]'s weights.
fn as_matrix(shape: &[usize]) -> [usize; 2] {
    [shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]]
}

static PACK_BYTES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("pack_bytes", "")
        .input(Input::new("y", BYTES))
        .shape(|call| {
            let [depth, columns] = as_matrix(&call.input(0).shape.extents()?);
            Ok(ArrayType::new(DType::Int32, [bytes::packed_len(depth, columns).into()]))
        })
        .cpu(|k| {
            bytes::pack(read_bytes(k, 0, k.input(0).dtype())?, as_matrix(k.input(0).shape()), k.write(0)?)
        })
        .into()
});

/// The columns and the dtype of the weights before they were packed.
type Unpacked = (usize, DType);

static BYTE_KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("matmul_integer_kernel", "")
        .input(Input::new("x", BYTES))
        .input(Input::new("packed", DTypeSet::of(&[DType::Int32])))
        .input(Input::like("x_zero", 0).optional())
        .input(Input::new("y_zero", BYTES).optional())
        .shape(|call| {
            let columns = call.args().parameters::<Unpacked>()?.0;
            Ok(ArrayType::new(DType::Int32, [call.input(0).shape[0], columns.into()]))
        })
        .cpu(|k| {
            let (x, &(n, y_dtype)) = (k.input(0), k.args().parameters::<Unpacked>()?);
            let (a, a_zero) = (read_bytes(k, 0, x.dtype())?, read_bytes(k, 2, x.dtype())?);
            let (b, b_zero) = (k.read(1)?, read_bytes(k, 3, y_dtype)?);
            bytes::Product { m: x.shape()[0], k: x.shape()[1], n, a, a_zero, b, b_zero }.run(k.write(0)?)
        })
        .into()
});

pub(super) fn multiply_bytes(scope: &mut Scope<'_>, product: ByteProduct<'_>) -> Result<NDArray> {
    let ByteProduct { x, y, x_zero, y_zero, .. } = product;
    let (packed, unpacked): (_, Unpacked) =
        (scope.prepack(&PACK_BYTES, y, &Args::new())?, (as_matrix(y.shape())[1], y.dtype()));
    let sums = scope
        .apply(&BYTE_KERNEL, &[Some(x), Some(&packed), x_zero, y_zero], &Args::of(unpacked), &[])?
        .remove(0);
    product.rescaled(scope, sums)
}

static BLOCK_KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("matmul_nbits_kernel", "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float32])))
        .input(Input::new("codes", DTypeSet::of(&[DType::UInt8])))
        .input(Input::like("scales", 0))
        .input(Input::new("zero_points", DTypeSet::of(&[DType::UInt8, DType::Float32])).optional())
        .shape(|call| Ok(ArrayType::new(DType::Float32, [call.input(0).shape[0], call.input(1).shape[0]])))
        .workspace(|call| {
            let x = call.array(0)?.shape();
            Ok(workspace_bytes([(DType::Float32, blocks::workspace_len(x[0], x[1]))]))
        })
        .cpu(|k| {
            let (x, codes, &bits) = (k.input(0), k.input(1), k.args().parameters::<usize>()?);
            let (x, codes) = (x.shape(), codes.shape());
            let zero_points = match k.optional(3) {
                Some(packed) if packed.dtype() == DType::UInt8 => ZeroPoints::Codes(k.read(3)?),
                Some(_) => ZeroPoints::Floats(k.read(3)?),
                None => ZeroPoints::Middle,
            };
            let (block_size, blocks) = (codes[2] * 8 / bits, codes[1]);
            let weights =
                Weights { bits, block_size, blocks, codes: k.read(1)?, scales: k.read(2)?, zero_points };
            let workspace = k.take_workspace(blocks::workspace_len(x[0], x[1]))?;
            weights.multiply([x[0], x[1], codes[0]], k.read(0)?, workspace, k.write(0)?)
        })
        .into()
});

pub(super) fn multiply_blocks(scope: &mut Scope<'_>, product: BlockProduct<'_>) -> Result<NDArray> {
    let BlockProduct { x, codes, scales, zero_points, block_ids, bits } = product;
    let suits_kernel = x.dtype() != DType::Float64
        && !x.is_empty()
        && block_ids.is_none()
        && (codes.shape()[2] * 8 / bits).is_multiple_of(SHORTEST_BLOCK);
    if !suits_kernel {
        return product.expanded(scope);
    }
    let (wide, scales) = (widened(scope, x)?, widened(scope, scales)?);
    let zero_points = zero_points.map(|zero_points| widened(scope, zero_points)).transpose()?;
    let inputs = [Some(&wide), Some(codes), Some(&scales), zero_points.as_ref()];
    let y = scope.apply(&BLOCK_KERNEL, &inputs, &Args::of(bits), &[])?.remove(0);
    scope.cast(&y, x.dtype())
}
