//! Products as cuBLASLt takes them.

use ndgraph_runtime::{Operand, cuda::Stream};
use ndgraph_shape::{DType, LoopNest, Result, ShapeInfo};

use super::{A, B, BIAS, C, MatmulBatch, Product, RESIDUAL};
use crate::vendor::{
    alignment,
    cublas_lt::{Addresses, CublasPlan, CublasProblem, MatrixLayout},
};

/// The multiply-adds that the plain kernel does in the time of one launch.
const WORK_OF_A_LAUNCH: usize = 2 << 20;

/// Room for cuBLASLt to split `results` sums of `depth` terms each, which it does only if they are few. With less,
/// it chooses another kernel.
pub(super) fn workspace_bytes(dtype: DType, results: usize, depth: usize) -> usize {
    const MOST_BYTES: usize = 8 << 20;
    /// For its counters and tensor maps.
    const FIXED_BYTES: usize = 16 << 10;
    const FEWEST_TERMS_IN_A_PART: usize = 64;
    let bytes_per_result = depth / FEWEST_TERMS_IN_A_PART * dtype.accumulator().size();
    let bytes = results.saturating_mul(bytes_per_result).saturating_add(FIXED_BYTES);
    if dtype.is_float() { bytes.min(MOST_BYTES) } else { 0 }
}

/// Whether cuBLASLt can read an operand where it lies. It is worth copying one that it cannot.
pub fn can_read(info: &ShapeInfo) -> bool {
    let last = [info.rank() - 2, info.rank() - 1];
    let strides = last.map(|axis| info.strides()[axis]);
    info.strides().iter().all(|&stride| stride >= 0)
        && order(last.map(|axis| info.shape()[axis]), strides).is_some()
}

/// Whether operands whose batch axes do not merge, such as attention heads, would take so many calls of cuBLASLt
/// that copying them is quicker.
pub fn gains_from_dense_batches(a: &ShapeInfo, b: &ShapeInfo) -> bool {
    const MOST_CALLS: usize = 4;
    let batch = &a.shape()[..a.rank() - 2];
    if batch != &b.shape()[..b.rank() - 2] {
        return false;
    }
    let nest = LoopNest::new(a.shape(), 0..batch.len(), &[a, b]);
    nest.len() > MOST_CALLS * nest.extents().iter().max().unwrap_or(&1)
}

/// Whether a matrix is column-major, and its leading dimension; `None` if it is in neither order.
fn order([rows, cols]: [usize; 2], [row_stride, col_stride]: [isize; 2]) -> Option<(bool, usize)> {
    let leading = |lines: usize, line_stride: isize, len: usize, step: isize| {
        let leading = if lines == 1 { len } else { usize::try_from(line_stride).ok()? };
        ((len == 1 || step == 1) && leading >= len && i32::try_from(leading).is_ok()).then_some(leading)
    };
    let row_major = leading(rows, row_stride, cols, col_stride).map(|leading| (false, leading));
    row_major.or_else(|| Some((true, leading(cols, col_stride, rows, row_stride)?)))
}

impl MatmulBatch {
    pub(super) fn longest_level(&self) -> usize {
        (0..self.nest.depth()).max_by_key(|&level| self.nest.extents()[level]).unwrap_or(0)
    }

    /// Whether cuBLASLt can take the extents of loop `level`, and is worth a call for each iteration of the others.
    pub(super) fn suits_library(&self, level: usize) -> bool {
        let (&Self { m, n, k, ref nest, .. }, count) = (self, self.nest.extents()[level]);
        let is_many_small_calls = nest.depth() > 1 && (count * m * n).saturating_mul(k) < WORK_OF_A_LAUNCH;
        k > 0
            && !is_many_small_calls
            && [count, m, n, k].into_iter().all(|extent| i32::try_from(extent).is_ok())
    }
}

/// Returns whether cuBLASLt took the product. Its batches have one stride, so it gets the longest loop of the
/// nest, and is called for each iteration of the others.
pub(super) unsafe fn run(
    stream: &Stream,
    tf32: bool,
    product: &Product<'_>,
    batch: &MatmulBatch,
    workspace: *mut [u8],
) -> Result<bool> {
    let (nest, level) = (&batch.nest, batch.longest_level());
    let (count, inner) = (nest.extents()[level], nest.extents()[level + 1..].iter().product::<usize>());
    let Some(problem) = describe(product, batch, level, tf32, workspace.len()) else { return Ok(false) };
    let Some(plan) = CublasPlan::get(stream.gpu(), &problem)? else { return Ok(false) };
    for call in 0..nest.len() / count {
        let index = call / inner * inner * count + call % inner;
        let at = |position, operand: Option<Operand<'_>>| {
            operand.map_or(std::ptr::null_mut(), |operand| operand.at(nest.offset(position, index)))
        };
        let addresses = Addresses {
            a: at(A, Some(product.a)),
            b: at(B, Some(product.b)),
            c: at(C, Some(product.c)),
            bias: at(BIAS, product.bias),
            residual: at(RESIDUAL, product.residual),
            scale: std::ptr::null(),
            workspace: workspace.cast(),
        };
        // SAFETY: the contract of `super::run`, and the problem describes these operands.
        unsafe { plan.run(stream, product.alpha, &addresses)? };
    }
    Ok(true)
}

/// The library's view of loop `level` of the batch, if it has one that is worth using.
fn describe(
    product: &Product<'_>,
    batch: &MatmulBatch,
    level: usize,
    tf32: bool,
    workspace_bytes: usize,
) -> Option<CublasProblem> {
    let (&MatmulBatch { m, n, k, ref nest, .. }, dtype) = (batch, product.a.dtype());
    let count = nest.extents()[level];
    if !batch.suits_library(level) {
        return None;
    }
    // Every matrix of the batch must have the alignment that the plan is made for.
    let least_alignment = |position, operand: Operand<'_>| {
        let moving = (0..nest.depth()).filter(|&level| nest.extents()[level] > 1);
        let seconds = moving.map(|level| alignment(operand.at(nest.stride(position, level))));
        seconds.fold(alignment(operand.address()), u8::min)
    };
    let layout = |position: usize, operand, extents| {
        let (column_major, leading) = order(extents, batch.strides[position])?;
        let batch_stride = nest.stride(position, level).try_into().ok()?;
        Some(MatrixLayout {
            column_major,
            leading,
            batch_stride,
            alignment: least_alignment(position, operand),
        })
    };
    let row_major =
        |position, operand| layout(position, operand, [m, n]).filter(|layout| !layout.column_major);
    let is_one_row = (m == 1 || batch.strides[BIAS][0] == 0)
        && (n == 1 || batch.strides[BIAS][1] == 1)
        && (count == 1 || nest.stride(BIAS, level) == 0);
    if product.bias.is_some() && !is_one_row {
        return None;
    }
    Some(CublasProblem {
        dtype,
        float8_types: None,
        result_dtype: product.c.dtype(),
        count,
        m,
        n,
        k,
        a: layout(A, product.a, [m, k])?,
        b: layout(B, product.b, [k, n])?,
        c: row_major(C, product.c)?,
        residual: match product.residual {
            Some(residual) => Some(row_major(RESIDUAL, residual)?),
            None => None,
        },
        bias: product.bias.map(|bias| least_alignment(BIAS, bias)),
        relu: product.relu,
        tf32,
        workspace_bytes,
    })
}
