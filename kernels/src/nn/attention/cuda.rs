//! Attention on CUDA: tensor cores for halves with usual heads, and a plain kernel for the rest.

use ndgraph_shape::{DType, Result};

use super::{Attention, Heads, K, MASK, OPERANDS, Q, V, Y};
use crate::cuda::{
    DeviceNest, Entry, Grid, IntoParameter, Launcher, MMA_HEADER, Module, PACK_BYTES, Parameter, index_dtype,
};

const HEADER: &str = include_str!("attention.cuh");

static PLAIN: Module = Module(&[HEADER, include_str!("plain.cu")]);
static TENSOR: Module = Module(&[MMA_HEADER, include_str!("squares.cuh"), HEADER, include_str!("tensor.cu")]);

// As in plain.cu, squares.cuh and tensor.cu.
const THREADS: usize = 128;
const PLAIN_QUERIES: usize = 32;
const PLAIN_COLUMNS: usize = 64;
const SIDE: usize = 64;
const STAGES: usize = 3;

/// Halves in a pack.
pub const LANES: usize = PACK_BYTES / 2;
/// A wider head's sums do not fit the registers, so it is far slower than two products and a softmax.
pub const WIDEST_HEAD: usize = 128;

/// Mirrors `AttentionSizes` in attention.cuh.
#[repr(C)]
struct AttentionSizes {
    extents: [usize; 4],
    strides: [[isize; 2]; OPERANDS],
    scale: f64,
    causal: i64,
    zeros: i64,
}

/// Whether heads of these sizes go to the tensor cores, provided that their rows are dense and aligned.
pub fn suits_tensor_cores(dtype: DType, depth: usize, width: usize) -> bool {
    let suits = |size: usize| size.is_multiple_of(LANES) && (1..=WIDEST_HEAD).contains(&size);
    dtype != dtype.accumulator() && suits(depth) && suits(width)
}

/// Whether rows with these strides are dense, and each starts on a pack of eight if the first does.
pub fn has_packed_rows(shape: &[usize], strides: &[isize]) -> bool {
    let mut axes = shape.iter().zip(strides).rev();
    axes.next().is_some_and(|(_, &stride)| stride == 1)
        && axes.all(|(&extent, stride)| extent == 1 || stride.unsigned_abs().is_multiple_of(LANES))
}

/// # Safety
/// The operands must have shapes that fit and be prepared for the launcher's stream. All but the mask have one
/// dtype. `y` must overlap nothing.
pub unsafe fn run(launcher: &Launcher<'_>, attention: &Attention<'_>) -> Result<()> {
    let Heads { queries, keys, depth, width, strides, nest } = attention.heads();
    let (operands, dtype) = (attention.operands(), attention.y.dtype());
    let mask_dtype = attention.mask.map_or(dtype, |mask| mask.dtype());
    let is_packed = |position: usize| {
        let operand = operands[position];
        operand.address().addr().is_multiple_of(PACK_BYTES)
            && has_packed_rows(operand.shape(), operand.strides())
    };
    let uses_tensor_cores = launcher.properties().architecture >= 80
        && suits_tensor_cores(dtype, depth, width)
        && [Q, K, V, Y].into_iter().all(is_packed)
        && (attention.mask.is_none() || keys == 1 || strides[MASK][1] == 1)
        && [queries, keys].iter().all(|count| (1..1 << 30).contains(count));

    let (scale, causal, zeros) = (attention.scale, attention.causal.into(), attention.zeros as i64);
    let problem = AttentionSizes { extents: [queries, keys, depth, width], strides, scale, causal, zeros };
    let heads = DeviceNest::new(&nest, OPERANDS);
    let arrays = [Some(attention.q), Some(attention.k), Some(attention.v), Some(attention.y), attention.mask];
    let addresses = arrays.map(IntoParameter::into_parameter);
    let [q, k, v, y, mask] = addresses.each_ref().map(Parameter::new);
    let parameters = [q, k, v, y, mask, Parameter::new(&problem), heads.parameter()];
    // SAFETY: the caller's contract, and the parameters are those of both kernels.
    let launch = |entry: Entry<'_>, grid| unsafe { launcher.launch(&entry, grid, &parameters) };
    if uses_tensor_cores {
        let head = depth.max(width).next_multiple_of(16);
        // As tensor.cu numbers them.
        let masking = attention.mask.map_or(0, |mask| {
            1 + usize::from(mask.shape()[mask.rank() - 1].is_multiple_of(LANES) && is_packed(MASK))
        });
        let index = index_dtype(nest.len(), &operands);
        let arguments =
            [dtype.into(), mask_dtype.into(), masking.into(), head.into(), index.into(), heads.loops.into()];
        let grid = Grid::new(nest.len() * queries.div_ceil(SIDE), THREADS);
        let shared_bytes = STAGES * 2 * head.next_multiple_of(SIDE) * SIDE * dtype.size();
        launch(Entry::new(&TENSOR, "attend_halves", &arguments), grid.with_shared_bytes(shared_bytes))
    } else {
        let blocks = nest.len() * queries.div_ceil(PLAIN_QUERIES) * width.div_ceil(PLAIN_COLUMNS);
        let arguments = [dtype.into(), mask_dtype.into(), heads.loops.into()];
        launch(Entry::new(&PLAIN, "attend", &arguments), Grid::new(blocks, THREADS))
    }
}
