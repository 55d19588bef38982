//! From attention's inputs to views with the same leading axes, and the kernel that takes those.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{
    cuda::PACK_BYTES,
    nn::attention::{self, Attention, Zeros},
};
use ndgraph_runtime::Operand;

use super::MASKS;
use crate::{prelude::*, record::BoundArgs};

/// What attention is given, once its shapes have been checked.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub q: &'a NDArray,
    pub k: &'a NDArray,
    pub v: &'a NDArray,
    pub mask: Option<&'a NDArray>,
    pub scale: f64,
    pub causal: bool,
    pub zeros: Zeros,
}

impl Problem<'_> {
    /// How many groups of heads a result of `shape` has, unless its keys and values simply broadcast.
    pub(super) fn groups(&self, shape: &[usize]) -> Option<usize> {
        [self.k, self.v]
            .map(|array| heads(array.shape()))
            .into_iter()
            .find(|&own| own != 1 && own != heads(shape))
    }

    pub(super) fn scores_shape(&self, shape: &[usize]) -> Vec<usize> {
        [&shape[..shape.len() - 1], &[self.k.shape()[self.k.rank() - 2]]].concat()
    }
}

fn operands<'a>(
    args: BoundArgs<'_>,
    [q, k, v, y]: [Operand<'a>; 4],
    mask: Option<Operand<'a>>,
) -> Result<Attention<'a>> {
    let zeros = Zeros::ALL[args.get::<usize>("zeros")?];
    Ok(Attention { q, k, v, y, mask, scale: args.get("scale")?, causal: args.get("causal")?, zeros })
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("attention_kernel", "")
        .input(Input::new("q", DTypeSet::FLOAT).strided())
        .input(Input::like("k", 0).strided())
        .input(Input::like("v", 0).strided())
        .input(Input::new("mask", MASKS).optional().strided())
        .arg(Param::float("scale", ""))
        .arg(Param::bool("causal", ""))
        .arg(Param::count("zeros", ""))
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
                // SAFETY: the operands are a kernel's, and `attend` gave them fitting shapes and dtypes.
                unsafe { attention::cpu::run::<T>(&operands) };
                Ok(())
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

fn allocate_result(
    scope: &mut Scope<'_>,
    dtype: DType,
    shape: &[usize],
    joins_heads: bool,
) -> Result<NDArray> {
    let mut axes: Extents = (0..shape.len()).collect();
    if joins_heads && shape.len() >= 4 {
        axes.swap(shape.len() - 3, shape.len() - 2);
    }
    scope.allocate(dtype, &axes.iter().map(|&axis| shape[axis]).collect::<Extents>())?.permute(&axes)
}

/// The number of heads: the extent of the third axis from the end, if there is one.
fn heads(shape: &[usize]) -> usize {
    shape.iter().nth_back(2).copied().unwrap_or(1)
}

/// `array` with the leading axes of a result of `shape`. If `groups` is given, its heads are cut into that many
/// groups, each of which has either all its heads or one that they share.
pub(super) fn spread(array: &NDArray, shape: &[usize], groups: Option<usize>) -> Result<NDArray> {
    let (leading, matrix) = (&shape[..shape.len() - 2], &array.shape()[array.rank() - 2..]);
    let Some(groups) = groups else { return array.broadcast_to(&[leading, matrix].concat()) };
    let (batch, own) = (&leading[..leading.len() - 1], heads(array.shape()).max(groups));
    array
        .broadcast_to(&[batch, &[own], matrix].concat())?
        .reshape(&[batch, &[groups, own / groups], matrix].concat())?
        .broadcast_to(&[batch, &[groups, heads(shape) / groups], matrix].concat())
}

/// A copy of `mask` whose rows are whole packs, if they are not, and if it is small beside the scores. The layers of a
/// graph share it.
fn with_padded_rows(scope: &mut Scope<'_>, mask: &NDArray) -> Result<NDArray> {
    let (last, mut shape) = (mask.rank() - 1, Extents::from_slice(mask.shape()));
    let mut repeated = (0..last).filter(|&axis| mask.strides()[axis] == 0 && shape[axis] > 1).peekable();
    let padding = shape[last].next_multiple_of(attention::cuda::LANES) - shape[last];
    if padding == 0 || repeated.peek().is_none() {
        return Ok(mask.clone());
    }
    let distinct = repeated.try_fold(mask.clone(), |part, axis| part.slice(axis, 0..1))?;
    let padded = scope.shared("padded mask".into(), &[Some(&distinct)], |scope| {
        let padded =
            scope.allocate(mask.dtype(), &[&distinct.shape()[..last], &[shape[last] + padding]].concat())?;
        scope.copy_into(&distinct, &padded.slice(last, 0..shape[last])?)?;
        scope.fill(&padded.slice(last, shape[last]..shape[last] + padding)?, Scalar::Int(0))?;
        Ok(vec![padded])
    })?;
    shape[last] += padding;
    padded[0].broadcast_to(&shape)
}

/// Computes output 0 of `call`. If it `joins_heads`, each query's are adjacent, so that merging them is a view.
pub(super) fn attend(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    problem: Problem<'_>,
    joins_heads: bool,
) -> Result<[NDArray; 1]> {
    let (Problem { q, k, v, .. }, shape) = (problem, call.output(0)?.shape.extents()?);
    let (dtype, rank, is_cpu) = (q.dtype(), shape.len(), scope.device() == Device::Cpu);
    let result = call
        .destination(0)
        .cloned()
        .map_or_else(|| allocate_result(scope, dtype, &shape, joins_heads), Ok)?;
    if result.is_empty() {
        return Ok([result]);
    }
    let working = if is_cpu { dtype.accumulator() } else { dtype };
    let y =
        if working == dtype { result.clone() } else { allocate_result(scope, working, &shape, joins_heads)? };
    let groups = problem.groups(&shape);

    let wants_packs =
        !is_cpu && attention::cuda::suits_tensor_cores(dtype, q.shape()[q.rank() - 1], shape[rank - 1]);
    let mut inputs = Vec::new();
    for array in [q, k, v] {
        let is_packed = array.byte_offset().is_multiple_of(PACK_BYTES)
            && attention::cuda::has_packed_rows(array.shape(), array.strides());
        let array =
            if wants_packs && !is_packed { scope.dense(array)? } else { scope.cast(array, working)? };
        inputs.push(spread(&array, &shape, groups)?);
    }
    if let Some(mask) = problem.mask {
        let is_readable = [DType::Bool, working].contains(&mask.dtype());
        let mask = if is_readable { mask.clone() } else { scope.cast(mask, dtype.accumulator())? };
        let mut mask = mask.broadcast_to(&problem.scores_shape(&shape))?;
        if wants_packs {
            mask = with_padded_rows(scope, &mask)?;
        }
        inputs.push(spread(&mask, &shape, groups)?);
    }
    let args = Args::new()
        .with("scale", problem.scale)
        .with("causal", problem.causal)
        .with("zeros", problem.zeros as usize);
    let inputs: Vec<_> = inputs.iter().map(Some).collect();
    scope.apply(&KERNEL, &inputs, &args, &[Some(&spread(&y, &shape, groups)?)])?;
    if working != dtype {
        scope.copy_into(&y, &result)?;
    }
    Ok([result])
}
