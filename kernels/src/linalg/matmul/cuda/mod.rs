//! Products on CUDA: the choice between cuBLASLt and our own kernels.

mod few_rows;
pub(crate) mod hopper;
mod library;
mod long;

use ndgraph_runtime::cuda::Gpu;
use ndgraph_shape::{DType, Result};

pub use self::few_rows::prefers_columns;
pub use self::library::{can_read, gains_from_dense_batches};
pub(crate) use self::long::is_long;
use super::{A, B, BIAS, C, MatmulBatch, OPERANDS, Product, RESIDUAL};
use crate::{
    cuda::{DeviceNest, Entry, Grid, IntoParameter, Launcher, Module, Parameter},
    linalg::epilogue::{
        EpilogueMap,
        cuda::{DeviceMap, EPILOGUE_HEADER},
    },
    reduce::rows::Prologue,
};

const MATRICES_HEADER: &str = include_str!("matrices.cuh");

static PLAIN: Module = Module(&[MATRICES_HEADER, EPILOGUE_HEADER, include_str!("plain.cu")]);

/// The side of the plain kernel's tile.
const TILE: usize = 16;

/// The workspace for a product that gives `results` sums of `depth` terms each.
pub fn workspace_bytes(dtype: DType, results: usize, depth: usize) -> usize {
    match is_long(dtype, depth) {
        true => long::workspace_bytes(dtype, results, depth),
        false => library::workspace_bytes(dtype, results, depth),
    }
}

/// # Safety
/// The operands must have shapes that fit and be prepared for the launcher's stream, as must the workspace.
/// `c` must overlap nothing, though it may be the residual.
pub unsafe fn run(launcher: &Launcher<'_>, product: &Product<'_>, workspace: *mut [u8]) -> Result<()> {
    // A recurrent layer's kernel may ask for a product with no columns, which cuBLASLt refuses.
    if product.c.info().is_empty() {
        return Ok(());
    }
    let (batch, dtype) = (MatmulBatch::new(product, product.b.info())?, product.c.dtype());
    // SAFETY: the caller's contract.
    unsafe {
        let is_done = match launcher.stream() {
            _ if is_long(dtype, batch.k) => long::run(launcher, product, &batch, workspace)?,
            _ if few_rows::suits(product, &batch) => false,
            Some(stream) if dtype.is_float() => {
                library::run(stream, launcher.allows_tf32(), product, &batch, workspace)?
            }
            _ => false,
        };
        if is_done { Ok(()) } else { with_own_kernel(launcher, product, &batch, None) }
    }
}

/// Whether the product's shapes are such that our own kernel computes it, which can apply an epilogue's map.
/// A dry run has no GPU.
pub fn takes_map(gpu: Option<&Gpu>, product: &Product<'_>) -> Result<bool> {
    let batch = MatmulBatch::new(product, product.b.info())?;
    Ok(is_small(product, &batch) || hopper::suits(gpu, product, &batch))
}

fn is_small(product: &Product<'_>, batch: &MatmulBatch) -> bool {
    few_rows::suits(product, batch) || !batch.suits_library(batch.longest_level())
}

/// Computes the product, and applies `map`, whose result is `c`.
///
/// # Safety
/// As for [`run`], for the map's arrays too.
pub unsafe fn run_with_map(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    map: &EpilogueMap<'_>,
    workspace: *mut [u8],
) -> Result<()> {
    let batch = MatmulBatch::new(product, product.b.info())?;
    // SAFETY: the caller's contract.
    unsafe {
        if is_small(product, &batch) {
            with_own_kernel(launcher, product, &batch, Some(map))
        } else if hopper::suits(launcher.stream().map(|stream| stream.gpu()), product, &batch) {
            hopper::run(launcher, product, map, 0)
        } else {
            // `takes_map` could not know that an array would be misaligned.
            run(launcher, product, workspace).and_then(|()| map.run_after(launcher, product.c))
        }
    }
}

/// Whether the product's kernel can compute `a`, which must then be one row.
pub fn takes_prologue(product: &Product<'_>) -> Result<bool> {
    let batch = MatmulBatch::new(product, product.b.info())?;
    Ok(batch.m == 1 && few_rows::suits(product, &batch))
}

/// Like [`run_with_map`], with the output of `prologue` for `a`, which is neither read nor written. Gives false,
/// and does nothing, if the product does not [take it](takes_prologue).
///
/// # Safety
/// As for [`run_with_map`], for the prologue's inputs too.
pub unsafe fn run_with_prologue(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    prologue: &Prologue<'_>,
    map: Option<&EpilogueMap<'_>>,
) -> Result<bool> {
    let (batch, map) = (MatmulBatch::new(product, product.b.info())?, DeviceMap::new(map, product.c, 1));
    if batch.m != 1 || !few_rows::suits(product, &batch) {
        return Ok(false);
    }
    // SAFETY: the caller's contract, and the kernel suits the product.
    unsafe { few_rows::run(launcher, product, &batch, Some(prologue), &map) }.map(|()| true)
}

/// Mirrors `Matrices` in matrices.cuh.
#[derive(Clone, Copy)]
#[repr(C)]
struct Matrices {
    extents: [usize; 3],
    strides: [[isize; 2]; OPERANDS],
    alpha: f64,
    relu: i64,
}

impl Matrices {
    fn new(product: &Product<'_>, &MatmulBatch { m, n, k, strides, .. }: &MatmulBatch) -> Self {
        Self { extents: [m, n, k], strides, alpha: product.alpha, relu: product.relu.into() }
    }
}

unsafe fn with_own_kernel(
    launcher: &Launcher<'_>,
    product: &Product<'_>,
    batch: &MatmulBatch,
    map: Option<&EpilogueMap<'_>>,
) -> Result<()> {
    let map = DeviceMap::new(map, product.c, 1);
    if few_rows::suits(product, batch) {
        // SAFETY: `run`'s contract, and the kernel suits the product.
        return unsafe { few_rows::run(launcher, product, batch, None, &map) };
    }
    let (&MatmulBatch { m, n, ref nest, .. }, matrices) = (batch, Matrices::new(product, batch));
    let grid = Grid::new(nest.len() * m.div_ceil(TILE) * n.div_ceil(TILE), TILE * TILE);
    let nest = DeviceNest::new(nest, OPERANDS);
    let arrays = [Some(product.a), Some(product.b), Some(product.c), product.bias, product.residual];
    let addresses = arrays.map(IntoParameter::into_parameter);
    let [a, b, c, bias, residual] = addresses.each_ref().map(Parameter::new);
    let parameters = [a, b, c, bias, residual, Parameter::new(&matrices), nest.parameter()];
    let arguments = [product.c.dtype().into(), nest.loops.into(), map.exists().into()];
    // SAFETY: `run`'s contract, and the parameters are the kernel's.
    unsafe { map.launch(launcher, Entry::new(&PLAIN, "matmul", &arguments), grid, &parameters) }
}
