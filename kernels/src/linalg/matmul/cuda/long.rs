//! Products whose inner axis is so long that one running sum would lose accuracy.
//!
//! The axis is cut into parts, which become one more batch axis for cuBLASLt. A kernel then adds them up in float64.

use std::ptr::slice_from_raw_parts_mut;

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Extents, LoopNest, Order, Result, ShapeInfo, Strides};

use super::{A, B, C, MATRICES_HEADER, MatmulBatch, Matrices, OPERANDS, Product, library};
use crate::{
    accumulate::{LONGEST_CHAIN, LONGEST_WHOLE_PRODUCT},
    cuda::{DeviceNest, Entry, Grid, IntoParameter, Launcher, Module, Parameter, WARP},
};

static LONG: Module = Module(&[MATRICES_HEADER, include_str!("long.cu")]);

const THREADS: usize = 256;
const MOST_PARTS: usize = 32 << 10;
/// Parts are whole multiples of this, so that each is as aligned as the first.
const PART_UNIT: usize = 64;
/// The start of the workspace is cuBLASLt's own.
const LIBRARY_BYTES: usize = 64 << 10;

/// How many times as many terms a sum may have, if its result is rounded to `dtype` anyway.
fn leeway(dtype: DType) -> usize {
    if dtype == dtype.accumulator() { 1 } else { 4 }
}

pub(crate) fn is_long(dtype: DType, depth: usize) -> bool {
    dtype.is_float() && depth > leeway(dtype) * LONGEST_WHOLE_PRODUCT
}

/// With many results the parts are longer, so that their products take far less memory and time than the factors.
fn part_count(dtype: DType, results: usize, depth: usize) -> usize {
    depth.div_ceil(leeway(dtype) * LONGEST_CHAIN.max(4 * results.isqrt())).min(MOST_PARTS)
}

pub(super) fn workspace_bytes(dtype: DType, results: usize, depth: usize) -> usize {
    let bytes_per_result = part_count(dtype, results, depth) * dtype.accumulator().size();
    results.saturating_mul(bytes_per_result).saturating_add(LIBRARY_BYTES)
}

/// Returns whether cuBLASLt took the parts.
///
/// # Safety
/// As for [`super::run`].
pub(super) unsafe fn run(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    batch: &MatmulBatch,
    workspace: *mut [u8],
) -> Result<bool> {
    let (dtype, results, wide) = (product.c.dtype(), product.c.len(), product.c.dtype().accumulator());
    let room = workspace.len().saturating_sub(LIBRARY_BYTES) / (results * wide.size());
    if room == 0 {
        return Ok(false);
    }
    let len = batch.k.div_ceil(part_count(dtype, results, batch.k).min(room)).next_multiple_of(PART_UNIT);
    let (whole, count) = (batch.k / len, batch.k.div_ceil(len));
    let partials = ShapeInfo::dense(wide, &[count, results], Order::C)?;
    let partials = Operand::new(workspace.cast::<u8>().wrapping_add(LIBRARY_BYTES), &partials);
    let steps = [batch.strides[A][1] * len as isize, batch.strides[B][0] * len as isize, results as isize];
    for (first, parts, k) in [(0, whole, len), (whole, count - whole, batch.k % len)] {
        let [a, b, c] = [(A, product.a), (B, product.b), (C, partials)]
            .map(|(position, all)| Operand::new(all.at(first as isize * steps[position]), all.info()));
        let bare = Product { a, b, c, alpha: 1.0, bias: None, residual: None, relu: false };
        let (cut, own) =
            (batch.in_parts(parts, k, steps)?, slice_from_raw_parts_mut(workspace.cast(), LIBRARY_BYTES));
        let Some(stream) = launcher.stream().filter(|_| parts > 0) else { continue };
        // SAFETY: the caller's contract. The parts lie within the factors, and their products within the workspace.
        if !unsafe { library::run(stream, launcher.allows_tf32(), &bare, &cut, own)? } {
            return Ok(false);
        }
    }

    let across = (results / launcher.properties().multiprocessors).next_power_of_two().min(WARP);
    let (matrices, nest, width) =
        (Matrices::new(product, batch), DeviceNest::new(&batch.nest, OPERANDS), across as i32);
    let addresses =
        [Some(partials), Some(product.c), product.bias, product.residual].map(IntoParameter::into_parameter);
    let [partials, c, bias, residual] = addresses.each_ref().map(Parameter::new);
    let [matrices, total, count, width] =
        [Parameter::new(&matrices), Parameter::new(&results), Parameter::new(&count), Parameter::new(&width)];
    let parameters = [partials, c, bias, residual, matrices, nest.parameter(), total, count, width];
    let (arguments, grid) = ([dtype.into(), nest.loops.into()], Grid::new(results.div_ceil(across), THREADS));
    // SAFETY: the caller's contract, and the parameters are the kernel's.
    unsafe { launcher.launch(&Entry::new(&LONG, "add_parts", &arguments), grid, &parameters) }.map(|()| true)
}

impl MatmulBatch {
    /// The products of `parts` ranges of `k` terms, with dense results. `a`, `b` and `c` move by `steps` between them.
    fn in_parts(&self, parts: usize, k: usize, steps: [isize; 3]) -> Result<Self> {
        let &Self { m, n, mut strides, ref nest, .. } = self;
        let shape: Extents = [parts].into_iter().chain(nest.extents().iter().copied()).collect();
        let stride = |operand: usize, level: usize| match operand {
            A | B => nest.stride(operand, level),
            C => (nest.extents()[level + 1..].iter().product::<usize>() * m * n) as isize,
            _ => 0,
        };
        let outer = |operand: usize| {
            let own = (0..nest.depth()).map(|level| stride(operand, level));
            let strides: Strides = [*steps.get(operand).unwrap_or(&0)].into_iter().chain(own).collect();
            ShapeInfo::strided(DType::UInt8, &shape, &strides)
        };
        let outer = (0..OPERANDS).map(outer).collect::<Result<Vec<_>>>()?;
        strides[C] = [n as isize, 1];
        Ok(Self { m, n, k, strides, nest: LoopNest::new(&shape, 0..shape.len(), &Vec::from_iter(&outer)) })
    }
}
