//! Attention on CUDA, and the choice of its kernel. No kernel is compiled for a length.
//!
//! | Kernel | For |
//! |---|---|
//! | `few_rows.cu` | Halves, when a group has few rows or there is little work, as in decoding |
//! | `hopper/` | Other halves on Hopper, and their gradient |
//! | `tensor.cu` | Other halves of up to 128 features, on other GPUs or with strides that Hopper's copy engine cannot follow |
//! | `plain.cu` | Everything else |

mod groups;
pub mod hopper;

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

pub use self::groups::workspace_len;
use super::{
    Attention, K, MASK, Q, Sizes, V, Y,
    dropout::{self, Dropout},
    matrix_strides,
};
use crate::{
    cuda::{ByValue, Grid, Launcher, Module, PACK_BYTES},
    launch,
    random::PHILOX_HEADER,
};

const HEADER: &str = include_str!("attention.cuh");
const DROPOUT_HEADER: &str = include_str!("dropout.cuh");

static KEPT: Module = Module(&[PHILOX_HEADER, DROPOUT_HEADER, include_str!("kept.cu")]);

/// Halves in a pack.
const LANES: usize = PACK_BYTES / 2;
/// A wider head's sums do not fit the registers.
const WIDEST_HALF_HEAD: usize = 256;
/// The plain kernel repeats its scores for every 64 features of the result.
const WIDEST_PLAIN_HEAD: usize = 128;
/// The tensor cores' kernels count tokens in 32 bits.
const MOST_TOKENS: usize = 1 << 30;

/// Mirrors `AttentionSizes` in attention.cuh.
#[repr(C)]
#[derive(Clone, Copy)]
struct AttentionSizes {
    extents: [usize; 4],
    scale: f64,
    causal: i64,
    zeros: i64,
}

impl AttentionSizes {
    fn new(attention: &Attention<'_>) -> Self {
        let (&Attention { scale, causal, zeros, .. }, sizes) = (attention, attention.sizes());
        let extents = [sizes.queries, sizes.keys, sizes.depth, sizes.width];
        Self { extents, scale, causal: causal.into(), zeros: zeros as i64 }
    }
}

/// Mirrors `Dropout` in dropout.cuh.
#[repr(C)]
#[derive(Clone, Copy)]
struct DeviceDropout {
    seed: *const u8,
    threshold: u64,
    boost: f64,
}

impl DeviceDropout {
    fn new(dropout: Option<Dropout<'_>>) -> Self {
        dropout.map_or(Self { seed: std::ptr::null(), threshold: 0, boost: 1.0 }, |dropout| Self {
            seed: dropout.seed.address(),
            threshold: dropout.threshold().into(),
            boost: dropout::boost(dropout.keep_probability),
        })
    }
}

/// Whether heads of these sizes go to the tensor cores, provided that their rows are dense and aligned.
pub fn suits_tensor_cores(dtype: DType, depth: usize, width: usize) -> bool {
    let suits = |size: usize| size.is_multiple_of(LANES) && (1..=WIDEST_HALF_HEAD).contains(&size);
    dtype != dtype.accumulator() && suits(depth) && suits(width)
}

/// Whether a kernel beats two matmuls and a softmax on heads of these sizes.
pub fn beats_matmuls(dtype: DType, depth: usize, width: usize) -> bool {
    suits_tensor_cores(dtype, depth, width) || depth.max(width) <= WIDEST_PLAIN_HEAD
}

/// Whether rows with these strides are dense, and each starts on a pack of eight if the first does.
pub fn has_packed_rows(shape: &[usize], strides: &[isize]) -> bool {
    let mut axes = shape.iter().zip(strides).rev();
    axes.next().is_some_and(|(_, &stride)| stride == 1)
        && axes.all(|(&extent, stride)| extent == 1 || stride.unsigned_abs().is_multiple_of(LANES))
}

fn is_packed(operand: Operand<'_>) -> bool {
    operand.address().addr().is_multiple_of(PACK_BYTES) && has_packed_rows(operand.shape(), operand.strides())
}

impl Sizes {
    fn suits_tensor_cores(&self, dtype: DType) -> bool {
        suits_tensor_cores(dtype, self.depth, self.width)
            && [self.rows(), self.keys].iter().all(|count| (1..MOST_TOKENS).contains(count))
    }

    /// The features that a kernel is compiled for.
    fn head(&self, multiple: usize) -> usize {
        self.depth.max(self.width).next_multiple_of(multiple)
    }
}

impl Attention<'_> {
    fn mask_dtype(&self) -> DType {
        self.mask.unwrap_or(self.y).dtype()
    }
}

/// `spans` are the mask's, if [they were wanted](hopper::wants_spans).
///
/// # Safety
/// The operands must have shapes that fit and be prepared for the launcher's stream. All but the mask have one
/// dtype. `workspace` must have [`workspace_len`] elements of its accumulator, and it and `y` must overlap nothing.
pub unsafe fn run(
    launcher: &Launcher<'_>,
    attention: &Attention<'_>,
    spans: Option<Operand<'_>>,
    workspace: *mut u8,
) -> Result<()> {
    let (operands, sizes) = (attention.operands(), attention.sizes());
    let uses_tensor_cores = sizes.suits_tensor_cores(attention.y.dtype())
        && [Q, K, V, Y].into_iter().all(|position| is_packed(operands[position]));
    let has_dense_mask =
        attention.mask.is_none() || sizes.keys == 1 || matrix_strides(operands[MASK])[1] == 1;
    let (drops, is_decoding) = (attention.dropout.is_some(), groups::is_decoding(&sizes));
    let hopper_can = uses_tensor_cores && hopper::takes(launcher, attention);
    // SAFETY: the caller's contract, and each kernel's conditions have been checked.
    unsafe {
        if hopper_can && (drops || !(is_decoding || groups::is_little_work(&sizes))) {
            hopper::run(launcher, attention, spans)
        } else if !uses_tensor_cores || drops {
            groups::run_plain(launcher, attention, workspace)
        } else if hopper_can || is_decoding || !has_dense_mask || sizes.head(1) > groups::WIDEST_TILED_HEAD {
            groups::run_few_rows(launcher, attention, workspace)
        } else {
            groups::run_tiled(launcher, attention)
        }
    }
}

/// As [`dropout::draw_kept`].
///
/// # Safety
/// The seed and `kept`, which is dense, must be prepared for the launcher's stream.
pub unsafe fn draw_kept(
    launcher: &Launcher<'_>,
    dropout: Dropout<'_>,
    first_query: usize,
    kept: Operand<'_>,
) -> Result<()> {
    let [queries, keys] = [2, 1].map(|from_end| kept.shape()[kept.rank() - from_end]);
    let (grid, dropout) = (Grid::covering(kept.len(), 256), ByValue(DeviceDropout::new(Some(dropout))));
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, KEPT.draw_kept[], grid, (kept, dropout, kept.len(), first_query, queries, keys))
    }
}
