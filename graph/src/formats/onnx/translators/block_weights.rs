//! Products and lookups whose weights are quantised in blocks. The weights stay packed.

use ndgraph_runtime::fallible::try_vec;
use ndgraph_shape::Extents;

use super::{
    heads::{extent, known_extent, with_unit_axes},
    narrow::decode,
    prelude::*,
    quantization::by_element,
};
use crate::formats::onnx::narrow::Kind;

pub(super) const TABLE: Table =
    &[("com.microsoft.GatherBlockQuantized", gather), ("com.microsoft.MatMulNBits", product)];

fn reshape(node: &Site<'_>, x: Value, shape: &[i64]) -> Result<Value> {
    node.op("reshape", &[x]).arg("shape", shape).add()
}

fn bits(node: &Site<'_>) -> Result<i64> {
    let bits = node.attribute_or("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "`bits` must be 2, 4 or 8, not {bits}");
    Ok(bits)
}

fn product(node: &Site<'_>) -> Result<Value> {
    // It is the least accuracy that the activations may have. Only int8 gains anything.
    let may_round = node.attribute_or("accuracy_level", 0i64)? == 4;
    let layout = node.attribute_or("weight_prepacked", 0i64)?;
    ensure!(layout == 0, Unsupported, "a `weight_prepacked` of {layout} is not supported");
    let [depth, columns, size] = ["K", "N", "block_size"].map(|name| {
        let count: i64 = node.attribute(name)?;
        ensure!((1..=i32::MAX.into()).contains(&count), Value, "`{name}` cannot be {count}");
        Ok(count)
    });
    let (x, bits, depth, columns, size) = (node.input(0)?, bits(node)?, depth?, columns?, size?);
    ensure!(size * bits % 8 == 0, Value, "a `block_size` of {size} does not fill whole bytes");
    if let Some(own) = known_extent(node, x, -1) {
        ensure!(own == depth, Shape, "`K` is {depth}, but the input's rows have {own} elements");
    }
    // Older tools write them all as vectors.
    let blocks = (depth + size - 1) / size;
    let (codes, scales) = (
        reshape(node, node.input(1)?, &[columns, blocks, size * bits / 8])?,
        reshape(node, node.input(2)?, &[columns, blocks])?,
    );
    let zero_points =
        node.optional_input(3).map(|zero_points| reshape(node, zero_points, &[columns, -1])).transpose()?;
    let are_codes = zero_points.is_some_and(|zero_points| node.dtype(zero_points) == DType::UInt8);
    // It may go on to the end of the last block.
    let first_ids = |ids| node.op("slice_axes", &[ids]).arg("starts", [0]).arg("ends", [depth]).add();
    let y = node
        .op("matmul_nbits", &[x, codes, scales])
        .optional_input(zero_points.filter(|_| are_codes))
        .optional_input(zero_points.filter(|_| !are_codes))
        .optional_input(node.optional_input(4).map(first_ids).transpose()?)
        .arg("bits", bits)
        .optional_arg("may_round", may_round.then_some(true))
        .add()?;
    node.optional_input(5).map_or(Ok(y), |bias| node.call("add", &[y, bias]))
}

/// Constant integers, as the file has them.
struct Codes {
    bytes: Vec<u8>,
    bits: usize,
    shape: Extents,
}

impl Codes {
    fn of(node: &Site<'_>, value: Value) -> Option<Self> {
        let (array, shape) =
            (node.constant_of(node.packed(value).unwrap_or(value))?, node.shape(value)?.extents().ok()?);
        let bytes = match array.dtype() {
            DType::Int8 => array.to_vec::<i8>().ok()?.into_iter().map(i8::cast_unsigned).collect(),
            _ => array.to_vec::<u8>().ok()?,
        };
        let bits = node.packed(value).and(node.narrow(value)).map_or(8, |narrow| narrow.bits);
        Some(Self { bytes, bits, shape })
    }

    /// The columns of a matrix as rows of `len` bytes, with the bits of `flip` inverted in each code. If the codes are not
    /// a matrix, they are its one row, or its one element.
    fn by_column(
        &self,
        [rows, columns]: [usize; 2],
        is_transposed: bool,
        len: usize,
        flip: u8,
    ) -> Result<NDArray> {
        let [down, across] = match self.shape[..] {
            [_, _] if is_transposed => [1, rows],
            [_, _] => [columns, 1],
            _ => [0, usize::from(self.shape.iter().any(|&extent| extent > 1))],
        };
        let mut packed = try_vec(0u8, columns * len)?;
        // A few rows at a time, so that they stay in the cache.
        for first in (0..rows).step_by(64) {
            for column in 0..columns {
                for row in first..rows.min(first + 64) {
                    let (from, to) = ((row * down + column * across) * self.bits, row * self.bits);
                    let code = self.bytes[from / 8] >> (from % 8) & u8::MAX >> (8 - self.bits);
                    packed[column * len + to / 8] |= (code ^ flip) << (to % 8);
                }
            }
        }
        NDArray::from_slice(&packed, &[columns, len])
    }
}

/// `x` times the second input as `matmul_nbits`, if a `DequantizeLinear` makes that from constants.
pub(super) fn dequantized_product(node: &Site<'_>, x: Value, is_transposed: bool) -> Result<Option<Value>> {
    /// Weights with no blocks are given some of this size, unless they are so few that floats cost little.
    const OWN_BLOCK: usize = 64;
    const FEWEST_WEIGHTS: usize = 1 << 16;
    let dequantization =
        |value| node.producer(value).filter(|source| source.op.name() == "dequantize_linear");
    let (weights, depth_axis) = (node.input(1)?, usize::from(is_transposed));
    let parts = || {
        let source = dequantization(weights)?;
        let (size, axis) = (source.arg::<Option<usize>>("block_size").ok()?, source.arg::<i64>("axis").ok()?);
        let (integers, scales) = (source.input(0)?, source.input(1)?);
        let codes = Codes::of(node, integers).filter(|codes| codes.shape.len() == 2)?;
        let (is_along_depth, scale_shape) =
            (axis.rem_euclid(2) as usize == depth_axis, node.shape(scales)?.extents().ok()?);
        let fits = match size {
            Some(size) => {
                is_along_depth && scale_shape.len() == 2 && size <= codes.shape[depth_axis] && size % 4 == 0
            }
            // With dequantised activations too, bytes are multiplied as integers.
            None => {
                codes.shape[0] * codes.shape[1] >= FEWEST_WEIGHTS
                    && codes.shape[depth_axis] >= OWN_BLOCK
                    && (!is_along_depth || scale_shape.iter().all(|&extent| extent == 1))
                    && (codes.bits < 8 || dequantization(x).is_none())
            }
        };
        let zeros = source.input(2).map_or(Some(None), |zeros| {
            let fits = |zeros: &Codes| {
                zeros.bits == codes.bits
                    && (size.is_some() || !is_along_depth || zeros.shape.iter().all(|&extent| extent == 1))
            };
            Codes::of(node, zeros).filter(fits).map(Some)
        })?;
        (fits && node.dtype(scales) == node.dtype(x))
            .then(|| (codes, size, scales, zeros, node.dtype(integers) == DType::Int8))
    };
    let Some((codes, given_size, scales, zeros, is_signed)) = parts() else { return Ok(None) };
    let (bits, size, depth, columns) =
        (codes.bits, given_size.unwrap_or(OWN_BLOCK), codes.shape[depth_axis], codes.shape[1 - depth_axis]);
    let (blocks, bytes) = (depth.div_ceil(size), size * bits / 8);
    // Flipping the sign's bit adds half the number of codes, which is also the op's own zero point.
    let (flip, zero_bytes) = (u8::from(is_signed) << (bits - 1), (blocks * bits).div_ceil(8));
    let zeros = match zeros.filter(|zeros| zeros.bytes.iter().any(|&byte| byte != 0)) {
        Some(zeros) => Some(zeros.by_column([blocks, columns], is_transposed, zero_bytes, flip)?),
        None => (!is_signed)
            .then(|| NDArray::zeros(DType::UInt8, &[columns, zero_bytes], ndgraph_shape::Order::C))
            .transpose()?,
    };
    let codes = codes
        .by_column([depth, columns], is_transposed, blocks * bytes, flip)?
        .reshape(&[columns, blocks, bytes])?;
    let scales = match given_size {
        Some(_) if is_transposed => scales,
        Some(_) => node.call("transpose", &[scales])?,
        None => node.call(
            "expand",
            &[reshape(node, scales, &[-1, 1])?, node.vector(&[columns as i64, blocks as i64])?],
        )?,
    };
    let call = node.op("matmul_nbits", &[x, node.constant(codes), scales]);
    call.optional_input(zeros.map(|zeros| node.constant(zeros))).arg("bits", bits).add().map(Some)
}

/// The table of a `GatherBlockQuantized`, whose last axis has `bits` bits for each element.
fn table(node: &Site<'_>, gather_axis: usize) -> Result<(Value, i64)> {
    let (data, stated) = (node.input(0)?, bits(node)?);
    let Some(narrow) = node.narrow(data) else {
        ensure!(node.dtype(data) == DType::UInt8, DType, "the table cannot be {}", node.dtype(data));
        return Ok((data, stated));
    };
    let mut shape = node.shape(data).and_then(|shape| shape.extents().ok()).unwrap_or_default();
    let (per_byte, rank) = (8 / narrow.bits, shape.len());
    match node.packed(data) {
        Some(packed) if gather_axis + 1 < rank && shape[rank - 1].is_multiple_of(per_byte) => {
            shape[rank - 1] /= per_byte;
            Ok((node.op("reshape", &[packed]).arg("shape", shape.to_vec()).add()?, narrow.bits as i64))
        }
        _ => Ok((data, 8)),
    }
}

/// The codes in each byte along the last axis, or the first `count` of them.
fn unpack(node: &Site<'_>, bytes: Value, bits: i64, count: Option<Value>) -> Result<Value> {
    if bits == 8 {
        return Ok(bytes);
    }
    let all = || node.call("multiply", &[extent(node, bytes, -1)?, node.vector(&[8 / bits])?]);
    node.op("unpack_codes", &[bytes, count.map_or_else(all, Ok)?]).arg("radix", 1 << bits).add()
}

fn gather(node: &Site<'_>) -> Result<Value> {
    let (data, given, scales) = (node.input(0)?, node.cast(node.input(1)?, DType::Int64)?, node.input(2)?);
    let (rank, narrow) = (node.rank(data)?, node.narrow(data));
    let axis = normalize_axis(node.attribute_or("gather_axis", 0i64)?, rank)?;
    let block_axis = normalize_axis(node.attribute_or("quantize_axis", 1i64)?, rank)?;
    let (table, bits) = table(node, axis)?;
    ensure!(
        bits == 8 || axis + 1 < rank,
        Unsupported,
        "`gather_axis` cannot be the last, along which codes are packed"
    );
    let size = match node.attribute_or("block_size", 128i64)? {
        0 => i64::MAX,
        size @ 1.. => size,
        size => bail!(Value, "`block_size` cannot be {size}"),
    };
    let count = node.op("squeeze", &[extent(node, data, axis as i64)?]).arg("axes", [0]).add()?;
    let indices = node.call("floormod", &[given, count])?;
    let pick = |from, indices| node.op("gather", &[from, indices]).arg("axis", axis).add();

    let mut codes = unpack(node, pick(table, indices)?, bits, None)?;
    if let Some(signed) = narrow.filter(|narrow| bits < 8 && narrow.kind == Kind::Signed) {
        codes = node.call("gather", &[node.constant(signed.numbers()?), codes])?;
    }
    let codes = node.cast(decode(node, codes, narrow)?, DType::Float32)?;
    // Where the blocks' axis is in the result, whose indices may have any rank.
    let result_axis = if block_axis < axis { block_axis as i64 } else { block_axis as i64 - rank as i64 };
    let select = |parameter, is_packed: bool| {
        let rows = match known_extent(node, parameter, axis as i64) {
            Some(1) => node.call("multiply", &[indices, node.scalar_like(indices, 0)?])?,
            _ if axis == block_axis => {
                node.call("divide", &[indices, node.constant(NDArray::scalar(size)?)])?
            }
            _ => indices,
        };
        let mut picked = pick(parameter, rows)?;
        if is_packed {
            picked = unpack(node, picked, bits, Some(extent(node, scales, -1)?))?;
        }
        let picked = node.cast(picked, DType::Float32)?;
        if axis == block_axis { Ok(picked) } else { by_element(node, picked, codes, result_axis, size) }
    };
    let zero_points = match node.optional_input(3) {
        Some(zero_points) => select(zero_points, narrow.is_none())?,
        None => node.scalar_like(codes, if narrow.is_none() { 1 << (bits - 1) } else { 0 })?,
    };
    let y =
        node.call("multiply", &[node.call("subtract", &[codes, zero_points])?, select(scales, false)?])?;

    // An index out of range gives zeros.
    let is_not_below = node.call("greater_equal", &[given, node.call("neg", &[count])?])?;
    let is_inside = node.call("boolean_and", &[is_not_below, node.call("less", &[given, count])?])?;
    let is_inside = with_unit_axes(node, is_inside, &Vec::from_iter(axis as i64 + 1 - rank as i64..0))?;
    node.cast(node.call("select", &[is_inside, y, node.scalar_like(y, 0)?])?, node.dtype(scales))
}
