//! The form of attention that a graph's pass puts in place of products and a softmax.

use ndgraph_kernels::nn::attention::Zeros;

use super::{check_mask, shapes, split};
use crate::{prelude::*, select::attention::Problem, views::transposed};

const ADDENDS: [usize; 2] = [3, 4];
const K: usize = 5;
const FLAT: usize = 6;

/// `matmul(softmax(scale * matmul(q, keys) + mask + bias), v)`, refusing whatever those ops would do differently
/// or faster. It is not registered.
///
/// If `k` is given, then `flat` is a reshape of it, and `keys` a reshape of `flat` with its last two axes swapped.
pub fn fused_attention() -> Op {
    Op::new("fused_attention", "")
        .input(Input::new("q", DTypeSet::FLOAT))
        .input(Input::like("keys", 0))
        .input(Input::like("v", 0))
        .input(Input::new("mask", DTypeSet::FLOAT).optional())
        .input(Input::new("bias", DTypeSet::FLOAT).optional())
        .input(Input::like("k", 0).optional())
        .input(Input::new("flat", DTypeSet::FLOAT).optional().shape_only())
        .arg(Param::float("scale", ""))
        .arg(Param::int("axis", "The softmax's."))
        .arg(Param::bool("guarded", "Whether NaNs of the softmax become zeros."))
        .shape(result_type)
        .composite(compose)
        .with_halves(Halves::Preferred)
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let (q, mut k, v) = (&call.input(0).shape, call.input(1).shape.clone(), &call.input(2).shape);
    let rank = k.len();
    ensure!(rank >= 2, Shape, "`keys` must be matrices");
    k.swap(rank - 2, rank - 1);
    let (scores, result) = shapes(q, &k, v)?;
    // Unlike attention's, a product's heads only broadcast.
    let mut leading = [q, &k, v].into_iter().filter_map(split).map(|shape| shape.0);
    leading.try_fold(Shape::default(), |all, one| all.broadcast(&one))?;
    for addend in ADDENDS.into_iter().filter_map(|position| call.optional(position)) {
        check_mask(&addend.shape, &scores)?;
    }
    let softmax_rank =
        ADDENDS.into_iter().filter_map(|position| call.optional(position)).map(ArrayType::rank);
    let softmax_rank = softmax_rank.fold(q.len().max(rank), usize::max) as i64;
    ensure!([-1, softmax_rank - 1].contains(&call.arg("axis")?), Shape, "the softmax is not over the keys");
    Ok(ArrayType::new(call.input(0).dtype, result))
}

fn compose(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let swapped = transposed(call.array(1)?)?;
    let only_leading_axes_merge = |k: &&NDArray| {
        let matrix = |shape: &Shape| split(shape).map(|shape| shape.1);
        k.shape() == swapped.shape() && matrix(&call.input(FLAT).shape) == matrix(&call.input(K).shape)
    };
    let mask = match ADDENDS.map(|position| call.optional_array(position)) {
        [Some(mask), Some(bias)] => Some(scope.call("add", &[mask, bias], &Args::new())?),
        [mask, bias] => mask.or(bias).cloned(),
    };
    let problem = Problem {
        q: call.array(0)?,
        k: call.optional_array(K).filter(only_leading_axes_merge).unwrap_or(&swapped),
        v: call.array(2)?,
        mask: mask.as_ref(),
        scale: call.arg("scale")?,
        causal: false,
        zeros: if call.arg("guarded")? { Zeros::Always } else { Zeros::Never },
        // Exporters merge the heads next.
        joins_heads: true,
    };
    let head = [problem.q, problem.v].map(|array| array.shape()[array.rank() - 1]);
    let is_faster = head.iter().all(|&size| size <= scope.selector().widest_fused_head());
    ensure!(is_faster, Shape, "the products are faster for heads of {head:?} features");
    problem.attend(scope, call)
}
