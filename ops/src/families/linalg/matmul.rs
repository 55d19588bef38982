//! `matmul` and `xw_plus_b`.

use std::{
    ptr::slice_from_raw_parts_mut,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::linalg::matmul::{self, Product};
use ndgraph_runtime::Operand;
use ndgraph_shape::ShapeInfo;

use super::epilogue::{
    RESIDUAL, apply_with_gelu, check_addend, gelu_param, has_relu, kernel_gelu, widening, with_unit_axis,
};
use crate::{prelude::*, record::BoundArgs, run::workspace_bytes};

const BIAS: usize = 2;
/// Narrower weights would be mostly padding once they are packed.
const FEWEST_PACKED_COLUMNS: usize = 8;

/// Which of `x`, `y` and the result have their last two axes swapped, and the factor on the product.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) transposed: [bool; 3],
    pub(crate) alpha: f64,
}

/// NumPy's rule: batch axes broadcast, and a vector is a row on the left or a column on the right.
pub(crate) fn product_shape(x: &[Dim], y: &[Dim], transposed: [bool; 3]) -> Result<Shape> {
    let split = |shape: &[Dim], swap: bool| match *shape {
        [ref batch @ .., a, b] => Some((Shape::from(batch), if swap { [b, a] } else { [a, b] })),
        _ => None,
    };
    let (left, right) = (split(x, transposed[0]), split(y, transposed[1]));
    let operands = || format!("{} and {}", Shape::from(x), Shape::from(y));
    ensure!(
        !x.is_empty() && !y.is_empty(),
        Shape,
        "cannot multiply {}: a scalar is not a matrix",
        operands()
    );
    let inner = |matrix: &Option<(Shape, [Dim; 2])>, at: usize, vector: Dim| {
        matrix.as_ref().map_or(vector, |matrix| matrix.1[at])
    };
    let in_context =
        |error: ndgraph_shape::Error| error.context(format_args!("cannot multiply {}", operands()));
    inner(&left, 1, x[0]).unify(inner(&right, 0, y[0]), "inner dimensions").map_err(in_context)?;

    let mut shape = Shape::default();
    for (batch, _) in left.iter().chain(&right) {
        shape = shape.broadcast(batch).map_err(in_context)?;
    }
    let mut outer = [left.map(|left| left.1[0]), right.map(|right| right.1[1])];
    if transposed[2] {
        outer.reverse();
    }
    outer.into_iter().flatten().for_each(|dim| shape.push(dim));
    Ok(shape)
}

fn result_type(call: &Call<'_>, Settings { transposed, alpha }: Settings) -> Result<ArrayType> {
    let dtype = call.input(0).dtype;
    ensure!(
        dtype.is_float() || alpha == alpha as i64 as f64,
        Value,
        "`alpha` must be a whole number for {dtype}, not {alpha}"
    );
    let shape = product_shape(&call.input(0).shape, &call.input(1).shape, transposed)?;
    [BIAS, RESIDUAL].into_iter().try_for_each(|position| check_addend(call, position, &shape))?;
    Ok(ArrayType::new(dtype, shape))
}

static PACK: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let declare = || {
        Op::new("pack_matrix", "").input(Input::new("w", DTypeSet::FLOAT).strided()).shape(|call| {
            let (dtype, extents) = (call.input(0).dtype.accumulator(), call.input(0).shape.extents()?);
            let (k, n) = (extents[0], extents[1]);
            let shape = dispatch!(dtype, T in ACCUMULATOR => Ok(matmul::cpu::packed_shape::<T>(k, n)))?;
            Ok(ArrayType::new(dtype, &shape[..]))
        })
    };
    widening(declare, |k| {
        dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
            // SAFETY: a kernel's input is readable, and `multiply` packs only matrices.
            k.write(0).map(|packed| unsafe { matmul::cpu::pack::<T>(k.input(0), packed) })
        })
    })
});

/// A matrix as the CPU's product reads it fastest. A constant is packed only once.
pub(crate) fn packed(scope: &mut Scope<'_>, matrix: &NDArray) -> Result<NDArray> {
    scope.prepack(&PACK, matrix, &Args::new())
}

fn product<'a>(
    args: BoundArgs<'_>,
    [a, b, c]: [Operand<'a>; 3],
    [bias, residual]: [Option<Operand<'a>>; 2],
) -> Result<Product<'a>> {
    Ok(Product { a, b, c, bias, residual, alpha: args.get("alpha")?, relu: args.get("relu")? })
}

fn library_bytes(a: &ShapeInfo, result: &[usize]) -> usize {
    matmul::cuda::workspace_bytes(a.dtype(), result.iter().product(), a.shape()[a.rank() - 1])
}

/// Both operands have two axes or more, and the addends broadcast to the result.
static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("matmul_kernel", "")
        .input(Input::new("a", DTypeSet::NUMERIC).strided())
        .input(Input::like("b", 0).strided())
        .input(Input::like("bias", 0).optional().strided())
        .input(Input::like("residual", 0).optional().strided())
        .arg(Param::float("alpha", ""))
        .arg(Param::bool("relu", ""))
        .arg(gelu_param())
        .arg(Param::count("packed_columns", "If `b` is packed, how many columns it had."))
        .shape(|call| {
            let (a, b) = (&call.input(0).shape, &call.input(1).shape);
            let unpacked = call.arg::<Option<usize>>("packed_columns")?.map(|columns| [b[1], columns.into()]);
            let shape = product_shape(a, unpacked.as_ref().map_or(b, |shape| shape), [false; 3])?;
            Ok(ArrayType::new(call.input(0).dtype, shape))
        })
        .strided_outputs()
        .workspace(|call| match call.device() {
            Device::Cpu => Ok(0),
            _ => {
                let result = product_shape(&call.input(0).shape, &call.input(1).shape, [false; 3])?;
                let bytes = library_bytes(call.array(0)?.shape_info(), &result.extents()?);
                Ok(workspace_bytes([(DType::UInt8, bytes)]))
            }
        })
        .cpu(|k| {
            let product = product(
                k.args(),
                [k.input(0), k.input(1), k.outputs()[0]],
                [k.optional(BIAS), k.optional(RESIDUAL)],
            )?;
            let (dtype, is_packed) = (product.c.dtype(), k.arg::<Option<usize>>("packed_columns")?.is_some());
            // SAFETY: the operands are a kernel's, and the shape rules have checked that they fit.
            unsafe {
                if dtype.is_float() {
                    dispatch!(dtype, T in ACCUMULATOR => matmul::cpu::floats::<T>(&product, is_packed, kernel_gelu(k.args())?))
                } else {
                    dispatch!(dtype, T in WIDTH => matmul::cpu::integers::<T>(&product))
                }
            }
        })
        .cuda(|k| {
            let product = product(
                k.args(),
                [k.input(0), k.input(1), k.outputs()[0]],
                [k.optional(BIAS), k.optional(RESIDUAL)],
            )?;
            let bytes = library_bytes(product.a.info(), product.c.shape());
            let workspace = slice_from_raw_parts_mut(k.take_workspace(DType::UInt8, bytes)?, bytes);
            // SAFETY: as on the CPU. Nothing is packed for CUDA.
            unsafe { matmul::cuda::run(k.launcher(), &product, workspace) }
        })
        .into()
});

/// A view with the last two axes swapped.
pub(crate) fn transposed(array: &NDArray) -> Result<NDArray> {
    let mut axes: Extents = (0..array.rank()).collect();
    axes.swap(array.rank() - 2, array.rank() - 1);
    array.permute(&axes)
}

/// `array` with its matrices one after another, each still by rows or by columns.
fn with_dense_batches(scope: &mut Scope<'_>, array: &NDArray) -> Result<NDArray> {
    if by_rows(array) { scope.dense(array) } else { transposed(&scope.dense(&transposed(array)?)?) }
}

/// Whether cuBLASLt can take `array` as a result or a residual, which it wants row by row.
fn by_rows(array: &NDArray) -> bool {
    matmul::cuda::can_read(array.shape_info())
        && (array.strides().last() == Some(&1) || array.shape().last() == Some(&1))
}

fn multiply(scope: &mut Scope<'_>, call: &Call<'_>, settings: Settings) -> Result<[NDArray; 1]> {
    let (x, y, result_shape) = (call.array(0)?, call.array(1)?, call.output(0)?.shape.extents()?);
    let as_matrix = |array: &NDArray, unit_axis, swap| match array.rank() {
        1 => with_unit_axis(array, unit_axis),
        _ if swap => transposed(array),
        _ => Ok(array.clone()),
    };
    let (mut a, mut b) = (as_matrix(x, 0, settings.transposed[0])?, as_matrix(y, 1, settings.transposed[1])?);
    if settings.transposed[2] {
        (a, b) = (transposed(&b)?, transposed(&a)?);
    }

    // The kernel's result has an axis of extent 1 for each vector, so arrays like the op's result need them too.
    let shape = product_shape(&Shape::from(a.shape()), &Shape::from(b.shape()), [false; 3])?.extents()?;
    let like_result = |array: Option<&NDArray>| {
        array.map(|array| array.broadcast_to(&result_shape)?.reshape(&shape)).transpose()
    };
    let (mut bias, mut residual) =
        (like_result(call.optional_array(BIAS))?, like_result(call.optional_array(RESIDUAL))?);
    let mut destination = like_result(call.destination(0))?;
    let mut args = Args::new().with("alpha", settings.alpha).with("relu", has_relu(call)?);

    let columns = shape[shape.len() - 1];
    match scope.device() {
        _ if !x.dtype().is_float() => {}
        Device::Cpu if b.rank() == 2 && columns >= FEWEST_PACKED_COLUMNS && scope.is_constant(&b) => {
            b = packed(scope, &b)?;
            args = args.with("packed_columns", columns);
        }
        Device::Cpu => {}
        _ => {
            for operand in
                [&mut a, &mut b].into_iter().filter(|operand| !matmul::cuda::can_read(operand.shape_info()))
            {
                *operand = scope.dense(operand)?;
            }
            if matmul::cuda::gains_from_dense_batches(a.shape_info(), b.shape_info()) {
                (a, b) = (with_dense_batches(scope, &a)?, with_dense_batches(scope, &b)?);
            }
            // cuBLASLt's bias is one dense row. Any other is a residual to it.
            match call.optional_array(BIAS) {
                Some(row) if row.len() == columns && row.shape().last() == Some(&columns) && y.rank() > 1 => {
                    bias = like_result(Some(&scope.dense(row)?))?;
                }
                _ if residual.is_none() => residual = bias.take(),
                _ => {}
            }
            residual = residual
                .map(|array| if by_rows(&array) { Ok(array) } else { scope.dense(&array) })
                .transpose()?;
            destination = destination.filter(by_rows);
        }
    }
    let inputs = [Some(&a), Some(&b), bias.as_ref(), residual.as_ref()];
    let result = apply_with_gelu(
        scope,
        call.args().given().get("gelu"),
        &KERNEL,
        &inputs,
        &args,
        destination.as_ref(),
    )?;
    Ok([call
        .destination(0)
        .filter(|_| destination.is_some())
        .cloned()
        .map_or_else(|| result.reshape(&result_shape), Ok)?])
}

/// Completes a record whose inputs are two matrices and perhaps addends.
fn with_body(op: Op, settings: fn(&Call<'_>) -> Result<Settings>) -> Op {
    op.shape(move |call| result_type(call, settings(call)?))
        .composite(move |scope, call| multiply(scope, call, settings(call)?))
        .gradient(move |scope, backward| {
            super::matmul_gradient::of_product(scope, backward, settings(backward)?)
        })
        .with_halves(Halves::Preferred)
        .tolerance(4.0)
}

fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -2.0, 2.0))
}

fn matmul() -> Op {
    let op = Op::new(
        "matmul",
        "The matrix product. As in NumPy, batch axes broadcast, and a vector is a row on the left or a \
         column on the right. Integers wrap.",
    )
    .aliases(["mMul", "mmul", "gemm", "gemv", "dot"])
    .input(Input::new("x", DTypeSet::NUMERIC))
    .input(Input::like("y", 0))
    .arg(Param::bool("transpose_x", "Swaps the last two axes of x first.").default(false))
    .arg(Param::bool("transpose_y", "Swaps the last two axes of y first.").default(false))
    .arg(Param::bool("transpose_result", "Swaps the last two axes of the product.").default(false))
    .arg(Param::float("alpha", "A factor on the product.").default(1.0))
    .sample(sample(&[&[3, 5], &[5, 4]]))
    .sample(sample(&[&[6], &[6]]))
    .sample(sample(&[&[5], &[2, 3, 5]]).arg("transpose_y", true))
    .sample(sample(&[&[2, 3, 35], &[35]]).arg("alpha", -2))
    .sample(sample(&[&[2, 1, 5, 4], &[3, 5, 7]]).arg("transpose_x", true).arg("transpose_result", true))
    .sample(sample(&[&[5, 6, 2, 3], &[5, 6, 4, 3]]).arg("transpose_y", true))
    .sample(sample(&[&[2, 16, 40], &[40, 72]]))
    .sample(sample(&[&[3, 19, 24], &[3, 24, 17]]));
    with_body(op, |call| {
        let transposed = [call.arg("transpose_x")?, call.arg("transpose_y")?, call.arg("transpose_result")?];
        Ok(Settings { transposed, alpha: call.arg("alpha")? })
    })
}

fn affine(name: &str, dtypes: DTypeSet, bias: Input) -> Op {
    let op = Op::new(name, "matmul(x, w) + b, in one pass. b broadcasts to the product.")
        .input(Input::new("x", dtypes))
        .input(Input::like("w", 0))
        .input(bias)
        .arg(Param::bool("transpose_w", "Swaps the last two axes of w first.").default(false))
        .sample(sample(&[&[3, 5], &[5, 4], &[4]]))
        .sample(sample(&[&[3, 5], &[5, 4], &[3, 1]]))
        .sample(sample(&[&[2, 9, 24], &[32, 24], &[1, 32]]).arg("transpose_w", true));
    with_body(op, |call| Ok(Settings { transposed: [false, call.arg("transpose_w")?, false], alpha: 1.0 }))
}

pub(crate) fn fused() -> Op {
    affine("fused_xw_plus_b", DTypeSet::FLOAT, Input::like("b", 0).optional())
        .sample(sample(&[&[2, 9, 24], &[24, 32], &[32], &[2, 9, 32]]).arg("relu", true))
        .sample(sample(&[&[3, 5], &[5, 4]]).absent().random(&[3, 4]).arg("gelu", "tanh"))
}

declare_ops![matmul().bp(), affine("xw_plus_b", DTypeSet::NUMERIC, Input::like("b", 0)).bp()];
