//! From attention's inputs to views with the same leading axes, and the kernel that takes those.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::attention::{self, Attention, Zeros};
use ndgraph_runtime::Operand;

use super::Exact;
use crate::{prelude::*, record::BoundArgs};

/// The dtypes that a mask may have.
pub(crate) const MASKS: DTypeSet = DTypeSet::FLOAT.union(DTypeSet::BOOL);

/// What attention is given, once its shapes have been checked.
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub q: &'a NDArray,
    pub k: &'a NDArray,
    pub v: &'a NDArray,
    pub mask: Option<&'a NDArray>,
    pub scale: f64,
    pub causal: bool,
    pub zeros: Zeros,
    /// Whether each query's heads are adjacent in a new result, so that merging them is a view.
    pub joins_heads: bool,
}

#[derive(Debug, PartialEq)]
struct AttentionParameters {
    scale: Exact,
    causal: bool,
    zeros: Zeros,
}

impl Problem<'_> {
    /// How many groups of heads a result of `shape` has, unless its keys and values simply broadcast.
    pub(crate) fn groups(&self, shape: &[usize]) -> Option<usize> {
        [self.k, self.v]
            .map(|array| heads(array.shape()))
            .into_iter()
            .find(|&own| own != 1 && own != heads(shape))
    }

    pub(crate) fn scores_shape(&self, shape: &[usize]) -> Vec<usize> {
        [&shape[..shape.len() - 1], &[self.k.shape()[self.k.rank() - 2]]].concat()
    }

    /// Computes output 0 of `call`.
    pub(crate) fn attend(self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
        let result = match call.destination(0) {
            Some(destination) => destination.clone(),
            None => self.allocate_result(scope, self.q.dtype(), &call.output(0)?.shape.extents()?)?,
        };
        if !result.is_empty() {
            scope.selector().attention(scope, self, &result)?;
        }
        Ok([result])
    }

    pub(super) fn allocate_result(
        &self,
        scope: &mut Scope<'_>,
        dtype: DType,
        shape: &[usize],
    ) -> Result<NDArray> {
        let mut axes: Extents = (0..shape.len()).collect();
        if self.joins_heads && shape.len() >= 4 {
            axes.swap(shape.len() - 3, shape.len() - 2);
        }
        scope.allocate(dtype, &axes.iter().map(|&axis| shape[axis]).collect::<Extents>())?.permute(&axes)
    }

    /// The mask with the shape of the scores, and a dtype that the kernel which writes `y` can read.
    pub(super) fn readable_mask(&self, scope: &mut Scope<'_>, y: &NDArray) -> Result<Option<NDArray>> {
        let Some(mask) = self.mask else { return Ok(None) };
        let is_readable = [DType::Bool, y.dtype()].contains(&mask.dtype());
        let mask = if is_readable { mask.clone() } else { scope.cast(mask, y.dtype().accumulator())? };
        mask.broadcast_to(&self.scores_shape(y.shape())).map(Some)
    }

    /// Runs the kernel on the arrays as they are, and writes `y`.
    pub(super) fn apply(self, scope: &mut Scope<'_>, y: &NDArray) -> Result<()> {
        let (Self { scale, causal, zeros, .. }, groups) = (self, self.groups(y.shape()));
        let arrays = [self.q, self.k, self.v].into_iter().chain(self.mask);
        let arrays = arrays.map(|array| spread(array, y.shape(), groups)).collect::<Result<Vec<_>>>()?;
        let inputs: Vec<_> = arrays.iter().map(Some).collect();
        let args = Args::of(AttentionParameters { scale: Exact(scale), causal, zeros });
        scope.apply(&KERNEL, &inputs, &args, &[Some(&spread(y, y.shape(), groups)?)]).map(drop)
    }
}

fn operands<'a>(
    args: BoundArgs<'_>,
    [q, k, v, y]: [Operand<'a>; 4],
    mask: Option<Operand<'a>>,
) -> Result<Attention<'a>> {
    let &AttentionParameters { scale: Exact(scale), causal, zeros } = args.parameters()?;
    Ok(Attention { q, k, v, y, mask, scale, causal, zeros })
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("attention_kernel", "")
        .input(Input::new("q", DTypeSet::FLOAT).strided())
        .input(Input::like("k", 0).strided())
        .input(Input::like("v", 0).strided())
        .input(Input::new("mask", MASKS).optional().strided())
        .shape(|call| {
            let (mut y, last) = (call.input(0).clone(), call.input(0).rank() - 1);
            y.shape[last] = call.input(2).shape[last];
            Ok(y)
        })
        .strided_outputs()
        .cpu(|k| {
            let operands =
                operands(k.args(), [k.input(0), k.input(1), k.input(2), k.outputs()[0]], k.optional(3))?;
            dispatch!(operands.y.dtype(), T in ACCUMULATOR => {
                // SAFETY: the operands are a kernel's, and the selector gave them fitting shapes and dtypes.
                unsafe { attention::cpu::run::<T>(&operands) }
            })
        })
        .cuda(|k| {
            let operands =
                operands(k.args(), [k.input(0), k.input(1), k.input(2), k.outputs()[0]], k.optional(3))?;
            // SAFETY: as on the CPU.
            unsafe { attention::cuda::run(k.launcher(), &operands) }
        })
        .into()
});

/// The number of heads: the extent of the third axis from the end, if there is one.
fn heads(shape: &[usize]) -> usize {
    shape.iter().nth_back(2).copied().unwrap_or(1)
}

/// `array` with the leading axes of a result of `shape`. If `groups` is given, its heads are cut into that many
/// groups, each of which has either all its heads or one that they share.
pub(crate) fn spread(array: &NDArray, shape: &[usize], groups: Option<usize>) -> Result<NDArray> {
    let (leading, matrix) = (&shape[..shape.len() - 2], &array.shape()[array.rank() - 2..]);
    let Some(groups) = groups else { return array.broadcast_to(&[leading, matrix].concat()) };
    let (batch, own) = (&leading[..leading.len() - 1], heads(array.shape()).max(groups));
    array
        .broadcast_to(&[batch, &[own], matrix].concat())?
        .reshape(&[batch, &[groups, own / groups], matrix].concat())?
        .broadcast_to(&[batch, &[groups, heads(shape) / groups], matrix].concat())
}
