//! The kernel records of CUDA's products with narrow numbers, and their operands as those read them.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    cuda::PACK_BYTES,
    expr::Formula,
    nn::{
        conv::Conv,
        window::{Axis, Window},
    },
    quant::cuda::{
        ByteOperands, MOST_COUNTED,
        blocks::{Format, Weights},
        bytes, float8, images,
    },
};
use ndgraph_runtime::cuda::Gpu;

use super::cells::in_cells;
use crate::{
    prelude::*,
    record::BoundArgs,
    run::workspace_bytes,
    select::{
        epilogue::{with_map, with_map_after},
        quantized::{BYTES, BlockProduct, ByteProduct, Float8Product},
    },
    views::transposed,
};

const CODES: DTypeSet = DTypeSet::of(&[DType::UInt8]);
const WORDS: DTypeSet = DTypeSet::of(&[DType::Int32]);
const FLOAT32: DTypeSet = DTypeSet::of(&[DType::Float32]);

/// About how many weights are expanded to floats at once.
const MOST_EXPANDED: usize = 1 << 26;

/// Those of the kernels here that take an epilogue's map.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::select) struct NarrowParameters {
    kind: NarrowKind,
    pub map: Option<Formula>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum NarrowKind {
    Bytes(Conv),
    Blocks(Format),
}

impl NarrowParameters {
    pub(in crate::select) fn with_map(&self, map: Option<Formula>) -> Self {
        Self { kind: self.kind, map }
    }

    /// Whether the output of its map may have another dtype than its result.
    pub(in crate::select) fn converts(&self) -> bool {
        matches!(self.kind, NarrowKind::Bytes(_))
    }
}

/// `array` with its last axis lengthened to a multiple of `multiple`, by `filler` or by zeros.
pub(super) fn padded(
    scope: &mut Scope<'_>,
    array: &NDArray,
    multiple: usize,
    filler: Option<&NDArray>,
) -> Result<NDArray> {
    let (last, mut shape) = (array.rank() - 1, array.shape().to_vec());
    let len = shape[last];
    if len.is_multiple_of(multiple) {
        return scope.dense(array);
    }
    shape[last] = len.next_multiple_of(multiple);
    let longer = scope.allocate(array.dtype(), &shape)?;
    let rest = longer.slice(last, len..shape[last])?;
    match filler {
        Some(filler) => scope.copy_into(filler, &rest)?,
        None => scope.fill(&rest, Scalar::Int(0))?,
    }
    scope.copy_into(array, &longer.slice(last, 0..len)?).map(|()| longer)
}

/// `[columns, taps, channels]` as the tensor cores' kernel reads it.
static PACK_COLUMNS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("pack_columns", "")
        .input(Input::new("y", BYTES))
        .shape(|call| {
            let shape = call.input(0).shape.extents()?;
            let depth = shape[1] * shape[2].next_multiple_of(bytes::CHANNEL_MULTIPLE);
            Ok(ArrayType::new(call.input(0).dtype, &[shape[0], depth.next_multiple_of(PACK_BYTES)][..]))
        })
        .composite(|scope, call| {
            let taps = padded(scope, call.array(0)?, bytes::CHANNEL_MULTIPLE, None)?;
            let columns = taps.reshape(&[taps.shape()[0], taps.len() / taps.shape()[0]])?;
            Ok([padded(scope, &columns, PACK_BYTES, None)?])
        })
        .into()
});

static SUM_COLUMNS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("sum_columns", "")
        .input(Input::new("y", BYTES))
        .shape(|call| Ok(ArrayType::new(DType::Int32, [call.input(0).shape[0]])))
        .composite(|scope, call| {
            let sums = scope.call("reduce_sum", &[call.array(0)?], &Args::new().with("axes", [1, 2]))?;
            Ok([scope.cast(&sums, DType::Int32)?])
        })
        .into()
});

const BYTE_INPUTS: [(&str, DTypeSet); 9] = [
    ("x", BYTES),
    ("w", BYTES),
    ("x_zero", BYTES),
    ("w_zero", BYTES),
    ("w_sums", WORDS),
    ("bias", WORDS),
    ("scale", FLOAT32),
    ("offset", FLOAT32),
    ("zero_point", BYTES),
];

fn convolution_of(args: BoundArgs<'_>) -> Result<(&Conv, Option<&Formula>)> {
    match args.parameters()? {
        NarrowParameters { kind: NarrowKind::Bytes(conv), map } => Ok((conv, map.as_ref())),
        _ => bail!(Value, "the parameters are another kernel's"),
    }
}

static BYTE_KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let op = Op::new("integer_kernel", "");
    (BYTE_INPUTS.into_iter())
        .fold(op, |op, (name, dtypes)| op.input(Input::new(name, dtypes).optional()))
        .shape(|call| {
            let (conv, dtype) = (convolution_of(call.args())?.0, call.optional(8).or(call.optional(6)));
            let shape = conv.window.output_shape(conv.filters);
            Ok(ArrayType::new(dtype.map_or(DType::Int32, |last| last.dtype), &shape[..]))
        })
        .cuda(|k| {
            let ((conv, formula), [x, w]) = (convolution_of(k.args())?, [0, 1].map(|at| k.input(at)));
            let [x_zero, w_zero, w_sums, bias, scale, offset, zero_point] =
                std::array::from_fn(|at| k.optional(2 + at));
            with_map_after(
                BYTE_INPUTS.len(),
                formula,
                |at| k.optional(at),
                k.outputs(),
                |map| {
                    let result = k.outputs()[0];
                    let operands = ByteOperands {
                        x,
                        w,
                        x_zero,
                        w_zero,
                        w_sums,
                        bias,
                        scale,
                        offset,
                        zero_point,
                        result,
                        map,
                    };
                    // SAFETY: kernels get dense operands, which `convolve_bytes` has checked and arranged.
                    unsafe {
                        match conv.groups {
                            1 => bytes::convolve(k.launcher(), &conv.window, &operands),
                            _ => images::convolve_groups(k.launcher(), conv, &operands),
                        }
                    }
                },
            )
        })
        .into()
});

/// `None` if an extent is more than the kernels count.
pub(super) fn convolve_bytes(
    scope: &mut Scope<'_>,
    conv: &Conv,
    product: ByteProduct<'_>,
) -> Result<Option<NDArray>> {
    let (ByteProduct { x, y, x_zero, y_zero, rescaling }, mut conv) = (product, *conv);
    let axes = [conv.window.y, conv.window.x];
    let extents =
        axes.iter().flat_map(|axis| [axis.input, axis.pad_begin, axis.stride, axis.dilation, axis.reach()]);
    let sizes = [
        conv.window.output_pixels(),
        conv.filters,
        conv.filter_len().saturating_mul(bytes::CHANNEL_MULTIPLE),
    ];
    if extents.chain(sizes).any(|size| size > MOST_COUNTED) {
        return Ok(None);
    }
    let (mut x, mut w, mut w_sums) = (x.clone(), y.clone(), None);
    if conv.groups == 1 {
        let taps = scope
            .reshape(y, &[conv.window.taps(), conv.window.channels, conv.filters])?
            .permute(&[2, 0, 1])?;
        w_sums = x_zero.map(|_| scope.prepack(&SUM_COLUMNS, &taps, &Args::new())).transpose()?;
        if let Some(folded) = in_cells(scope, &conv.window, product)? {
            (conv.window, [x, w]) = folded;
        } else {
            let filler = x_zero.map(|zero| scope.reshape(zero, &[zero.len(), 1, 1, 1])).transpose()?;
            x = padded(scope, &x, bytes::CHANNEL_MULTIPLE, filler.as_ref())?;
            w = scope.prepack(&PACK_COLUMNS, &taps, &Args::new())?;
            conv.window.channels = x.shape()[3];
        }
    }
    let own = rescaling.map_or([None; 4], |own| [own.bias, Some(own.scale), own.offset, own.zero_point]);
    let inputs = [&[Some(&x), Some(&w), x_zero, y_zero, w_sums.as_ref()][..], &own].concat();
    let args = Args::of(NarrowParameters { kind: NarrowKind::Bytes(conv), map: None });
    Ok(Some(scope.apply(&BYTE_KERNEL, &inputs, &args, &[])?.remove(0)))
}

pub(super) fn multiply_bytes(scope: &mut Scope<'_>, product: ByteProduct<'_>) -> Result<NDArray> {
    let (rows, depth, columns) =
        (product.x.shape()[0], product.x.shape()[1], product.y.shape()[product.y.rank() - 1]);
    if columns == 0 {
        let sums = scope.allocate(DType::Int32, &[rows, 0])?;
        return product.rescaled(scope, sums);
    }
    let window = Window { batch: rows, y: Axis::UNIT, x: Axis::UNIT, channels: depth };
    let pixels = ByteProduct { x: &product.x.reshape(&[rows, 1, 1, depth])?, ..product };
    convolve_bytes(scope, &Conv { window, filters: columns, groups: 1 }, pixels)?
        .ok_or_else(|| {
            error!(
                Unsupported,
                "a matmul of {rows}×{depth} by {depth}×{columns} integers is too large for CUDA"
            )
        })?
        .reshape(&[rows, columns])
}

static MAX_POOL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("byte_maxpool_kernel", "")
        .input(Input::new("x", BYTES))
        .shape(|call| {
            let window: &Window = call.args().parameters()?;
            Ok(ArrayType::new(call.input(0).dtype, &window.output_shape(window.channels)[..]))
        })
        // SAFETY: kernels get dense operands, and `max_pool` has checked their size.
        .cuda(|k| unsafe {
            images::max_pool(k.launcher(), k.args().parameters()?, k.input(0), k.outputs()[0])
        })
        .into()
});

pub(super) fn max_pool(scope: &mut Scope<'_>, window: &Window, x: &NDArray) -> Result<Option<NDArray>> {
    if window.output_pixels().saturating_mul(window.channels) > MOST_COUNTED {
        return Ok(None);
    }
    Ok(Some(scope.apply(&MAX_POOL, &[Some(x)], &Args::of(*window), &[])?.remove(0)))
}

/// A record whose first inputs are weights in blocks.
fn of_blocks(name: &str) -> Op {
    Op::new(name, "")
        .input(Input::new("codes", CODES))
        .input(Input::new("scales", DTypeSet::FLOAT))
        .input(Input::new("zero_points", DTypeSet::FLOAT.union(CODES)).optional())
}

fn weights<'a>(k: &CudaKernel<'a>, format: Format) -> Weights<'a> {
    Weights { format, codes: k.input(0), scales: k.input(1), zero_points: k.optional(2) }
}

static EXPAND: LazyLock<Arc<Op>> = LazyLock::new(|| {
    of_blocks("expand_blocks_kernel")
        .shape(|call| {
            let format: &Format = call.args().parameters()?;
            Ok(ArrayType::new(format.dtype, [call.input(0).shape[0], format.depth.into()]))
        })
        // SAFETY: kernels get dense operands, and `multiply_blocks` has checked their format.
        .cuda(|k| unsafe { weights(k, *k.args().parameters()?).expand(k.launcher(), k.outputs()[0]) })
        .into()
});

static BLOCK_KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    of_blocks("matmul_nbits_kernel")
        .input(Input::like("x", 1))
        .shape(|call| {
            Ok(ArrayType::new(call.input(3).dtype, [call.input(3).shape[0], call.input(0).shape[0]]))
        })
        .cuda(|k| {
            let NarrowParameters { kind: NarrowKind::Blocks(format), map } = k.args().parameters()? else {
                bail!(Value, "the parameters are another kernel's")
            };
            // SAFETY: as for `EXPAND`.
            with_map(
                map.as_ref(),
                |at| k.optional(at),
                k.outputs(),
                |map| unsafe {
                    weights(k, *format).multiply(k.launcher(), [k.input(3), k.outputs()[0]], map)
                },
            )
        })
        .into()
});

pub(super) fn multiply_blocks(scope: &mut Scope<'_>, product: BlockProduct<'_>) -> Result<NDArray> {
    let BlockProduct { x, codes, scales, zero_points, block_ids, bits, .. } = product;
    let (rows, depth, columns) = (x.shape()[0], x.shape()[1], codes.shape()[0]);
    let has_float_zeros = zero_points.is_some_and(|zero_points| zero_points.dtype().is_float());
    let format =
        Format { dtype: x.dtype(), bits, depth, block_size: codes.shape()[2] * 8 / bits, has_float_zeros };
    if block_ids.is_some() || !format.is_supported(columns) {
        return product.expanded(scope);
    }
    if rows <= format.most_rows() {
        let (inputs, kind) = ([Some(codes), Some(scales), zero_points, Some(x)], NarrowKind::Blocks(format));
        let args = Args::of(NarrowParameters { kind, map: None });
        return Ok(scope.apply(&BLOCK_KERNEL, &inputs, &args, &[])?.remove(0));
    }
    product.in_parts(scope, MOST_EXPANDED, &|scope, columns| {
        let part = |array: &NDArray| array.slice(0, columns);
        let (codes, scales, zero_points) = (part(codes)?, part(scales)?, zero_points.map(part).transpose()?);
        let inputs = [Some(&codes), Some(&scales), zero_points.as_ref()];
        Ok(scope.apply(&EXPAND, &inputs, &Args::of(format), &[])?.remove(0))
    })
}

static FLOAT8_KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("matmul_float8_kernel", "")
        .input(Input::new("x", CODES))
        .input(Input::new("columns", CODES))
        .input(Input::new("scale", FLOAT32))
        .shape(|call| {
            let product: &float8::Product = call.args().parameters()?;
            Ok(ArrayType::new(product.result_dtype, &[product.rows, product.columns][..]))
        })
        .workspace(|_| Ok(workspace_bytes([(DType::UInt8, float8::WORKSPACE_BYTES)])))
        .cuda(|k| {
            let product: &float8::Product = k.args().parameters()?;
            let workspace = k.take_workspace(DType::UInt8, float8::WORKSPACE_BYTES)?;
            // SAFETY: kernels get dense operands, and the product was made from their shapes.
            unsafe {
                product.run(k.launcher(), [k.input(0), k.input(1), k.input(2), k.outputs()[0]], workspace)
            }
        })
        .into()
});

pub(super) fn multiply_float8(scope: &mut Scope<'_>, product: Float8Product<'_>) -> Result<Option<NDArray>> {
    let Float8Product { x, y, scale, formats, dtype } = product;
    // A dry run names a GPU that may not exist.
    let Device::Cuda(ordinal) = scope.device() else { return Ok(None) };
    let Ok(gpu) = Gpu::get(ordinal) else { return Ok(None) };
    // cuBLASLt has one scale. Those of columns follow it, on sums that are not yet rounded.
    let (has_one_scale, are_e5m2) = (scale.len() == 1, formats.map(|format| format == "float8e5m2"));
    let result_dtype = if has_one_scale { dtype } else { dtype.accumulator() };
    let (rows, depth, columns) = (x.shape()[0], x.shape()[1], y.shape()[1]);
    let kernel = float8::Product { rows, columns, depth, are_e5m2, result_dtype };
    if !kernel.is_supported(gpu)? {
        return Ok(None);
    }
    let common = if has_one_scale { scale.clone() } else { NDArray::scalar(1f32)? };
    let inputs = [Some(x), Some(&transposed(y)?), Some(&common)];
    let result = scope.apply(&FLOAT8_KERNEL, &inputs, &Args::of(kernel), &[])?.remove(0);
    if has_one_scale { Ok(result) } else { product.scaled(scope, &result) }.map(Some)
}
