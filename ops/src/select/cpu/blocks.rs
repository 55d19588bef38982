//! The kernel records of the CPU's products with weights that are quantised in blocks.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::quant::blocks::{self, Blocks, SHORTEST_BLOCK, Weights, ZeroPoints};

use super::packing::{read_bytes, write_bytes};
use crate::{
    prelude::*,
    run::{Reversible, keep_only, workspace_bytes},
    select::{
        quantized::{BlockProduct, fields},
        widened,
    },
};

/// A block's sum of bytes then fits 32 bits, and a row's sum of blocks stays accurate.
const LONGEST_ROW: usize = 1 << 16;

/// What an array with a row for each column of weights holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Items {
    Codes,
    Floats,
    /// `count` codes of `bits` bits in each row, which get a byte each.
    ZeroCodes {
        bits: usize,
        count: usize,
    },
}

/// The dtype of the items once they are interleaved, and how many a column has.
fn items_of(items: Items, shape: &[usize]) -> (DType, usize) {
    match items {
        Items::Codes => (DType::Int32, shape[1] * shape[2] / 4),
        Items::Floats => (DType::Float32, shape[1]),
        Items::ZeroCodes { count, .. } => (DType::UInt8, count),
    }
}

fn interleaving(name: &str) -> Op {
    Op::new(name, "").input(Input::new("columns", DTypeSet::NUMERIC)).shape(|call| {
        let shape = call.input(0).shape.extents()?;
        let (dtype, len) = items_of(*call.args().parameters()?, &shape);
        Ok(ArrayType::new(dtype, [blocks::interleaved_len(shape[0], len).into()]))
    })
}

static INTERLEAVE: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let kernel = Arc::new(interleaving("interleave_kernel").cpu(|k| {
        let (dtype, len) = items_of(*k.args().parameters()?, k.input(0).shape());
        let interleave = if dtype.size() == 1 { blocks::interleave::<1> } else { blocks::interleave::<4> };
        interleave(read_bytes(k, 0)?, len, write_bytes(k)?)
    }));
    interleaving("interleave")
        .composite(move |scope, call| {
            let columns = match *call.args().parameters()? {
                Items::ZeroCodes { bits, count } => {
                    fields(scope, call.array(0)?, bits)?.slice(1, 0..count)?
                }
                Items::Codes | Items::Floats => widened(scope, call.array(0)?)?,
            };
            scope.apply(&kernel, &[Some(&columns)], call.args().given(), &[])
        })
        .with_extension(Arc::new(Reversible(|source, packed, args| {
            let Some(&items) = args.parameters() else { return };
            if items == Items::Codes || source.dtype() == DType::Float32 {
                let len = items_of(items, source.shape()).1;
                keep_only(packed, source, move |packed, columns| blocks::separate::<4>(packed, len, columns));
            }
        })))
        .into()
});

/// With the number of columns.
type BlockParameters = (Blocks, usize);

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("matmul_nbits_kernel", "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float32])))
        .input(Input::new("codes", DTypeSet::of(&[DType::Int32])))
        .input(Input::like("scales", 0))
        .input(Input::new("zero_points", DTypeSet::of(&[DType::UInt8, DType::Float32])).optional())
        .shape(|call| {
            let &(_, columns) = call.args().parameters::<BlockParameters>()?;
            Ok(ArrayType::new(DType::Float32, [call.input(0).shape[0], columns.into()]))
        })
        .workspace(|call| {
            let (blocks, _) = call.args().parameters::<BlockParameters>()?;
            Ok(workspace_bytes([(DType::Int32, blocks.workspace_len(call.array(0)?.shape()[0]))]))
        })
        .cpu(|k| {
            let (x, &(blocks, columns)) = (k.input(0), k.args().parameters::<BlockParameters>()?);
            let zero_points = match k.optional(3) {
                Some(bytes) if bytes.dtype() == DType::UInt8 => ZeroPoints::Bytes(k.read(3)?),
                Some(_) => ZeroPoints::Floats(k.read(3)?),
                None => ZeroPoints::Middle,
            };
            let weights = Weights { blocks, codes: k.read(1)?, scales: k.read(2)?, zero_points };
            let workspace = k.take_workspace(blocks.workspace_len(x.shape()[0]))?;
            weights.multiply([x.shape()[0], x.shape()[1], columns], k.read(0)?, workspace, k.write(0)?)
        })
        .into()
});

pub(super) fn multiply(scope: &mut Scope<'_>, product: BlockProduct<'_>) -> Result<NDArray> {
    let BlockProduct { x, codes, scales, zero_points, block_ids, bits, may_round } = product;
    let (columns, count, block_size) = (codes.shape()[0], codes.shape()[1], codes.shape()[2] * 8 / bits);
    let suits_kernel = x.dtype() != DType::Float64
        && (1..=LONGEST_ROW).contains(&x.shape()[1])
        && block_ids.is_none()
        && block_size.is_multiple_of(SHORTEST_BLOCK);
    if !suits_kernel {
        return product.expanded(scope);
    }
    let mut interleaved = |columns, items: Items| scope.prepack(&INTERLEAVE, columns, &Args::of(items));
    let (codes, scales) = (interleaved(codes, Items::Codes)?, interleaved(scales, Items::Floats)?);
    let zero_points = zero_points.map(|zeros| {
        interleaved(
            zeros,
            if zeros.dtype().is_float() { Items::Floats } else { Items::ZeroCodes { bits, count } },
        )
    });
    let (zero_points, wide) = (zero_points.transpose()?, widened(scope, x)?);
    let parameters: BlockParameters = (Blocks { bits, block_size, count, rounds_rows: may_round }, columns);
    let inputs = [Some(&wide), Some(&codes), Some(&scales), zero_points.as_ref()];
    let y = scope.apply(&KERNEL, &inputs, &Args::of(parameters), &[])?.remove(0);
    scope.cast(&y, x.dtype())
}
