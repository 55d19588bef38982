//! The form of attention that a transform puts in place of products and a softmax.

use ndgraph_kernels::nn::attention::Zeros;

use super::split;
use crate::{
    families::linalg::matmul::product_shape, prelude::*, select::attention::Problem, views::transposed,
};

const ADDENDS: [usize; 2] = [3, 4];
const K: usize = 5;
const FLAT: usize = 6;

/// `matmul(softmax(scale * matmul(q, keys) + mask + bias), v)`, for any shapes that those ops take. It is not
/// registered.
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
        .arg(Param::bool("guarded", "Whether NaNs of the softmax become zeros."))
        .shape(result_type)
        .composite(compose)
        .with_halves(Halves::Preferred)
}

fn addends<'a>(call: &Call<'a>) -> impl Iterator<Item = &'a ArrayType> {
    ADDENDS.into_iter().filter_map(|position| call.optional(position))
}

/// The shape of `matmul(q, keys)`.
fn scores_shape(call: &Call<'_>) -> Result<Shape> {
    product_shape(&call.input(0).shape, &call.input(1).shape, [false; 3])
}

fn result_type(call: &Call<'_>) -> Result<ArrayType> {
    let weights = addends(call).try_fold(scores_shape(call)?, |all, addend| all.broadcast(&addend.shape))?;
    Ok(ArrayType::new(call.input(0).dtype, product_shape(&weights, &call.input(2).shape, [false; 3])?))
}

/// For shapes that the kernel does not take, or takes more slowly.
fn spelled_out(scope: &mut Scope<'_>, call: &Call<'_>, mask: Option<&NDArray>) -> Result<[NDArray; 1]> {
    let (q, scale, none) = (call.array(0)?, call.arg::<f64>("scale")?, Args::new());
    let scores = scope.call("matmul", &[q, call.array(1)?], &Args::new().with("alpha", scale))?;
    let masked = mask.map_or(Ok(scores.clone()), |mask| scope.call("add", &[&scores, mask], &none))?;
    let weights = scope.call("softmax", &[&masked], &none)?;
    let weights = match call.arg("guarded")? {
        true => scope.map([&weights], |[weight]| weight.eq(weight).select(weight, 0.0).cast(q.dtype()))?,
        false => scope.cast(&weights, q.dtype())?,
    };
    Ok([scope.call("matmul", &[&weights, call.array(2)?], &none)?])
}

fn compose(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let mask = match ADDENDS.map(|position| call.optional_array(position)) {
        [Some(mask), Some(bias)] => Some(scope.call("add", &[mask, bias], &Args::new())?),
        [mask, bias] => mask.or(bias).cloned(),
    };
    let scores = scores_shape(call)?;
    let widest_head = scope.selector().widest_fused_head();
    let suits_kernel = (0..3).all(|position| call.input(position).rank() >= 2)
        && [call.array(0)?, call.array(2)?]
            .iter()
            .all(|array| array.shape()[array.rank() - 1] <= widest_head)
        && addends(call).all(|addend| addend.shape.broadcasts_to(&scores));
    if !suits_kernel {
        return spelled_out(scope, call, mask.as_ref());
    }
    let swapped = transposed(call.array(1)?)?;
    let only_leading_axes_merge = |k: &&NDArray| {
        let matrix = |shape: &Shape| split(shape).map(|shape| shape.1);
        k.shape() == swapped.shape() && matrix(&call.input(FLAT).shape) == matrix(&call.input(K).shape)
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
    problem.attend(scope, call)
}
