//! Derivatives of a convolution, of any order.
//!
//! The sum of `dy` times the convolution of `x` by `w` is linear in each of the three. Its partial derivatives are the
//! input gradient, the weight gradient and the convolution itself, so the gradient of each of these is one of the others.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::window::Axis;

use super::{Convolution, ConvolutionEpilogue};
use crate::prelude::*;

static PARTIAL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("convolution_partial", "")
        .input(Input::new("x", DTypeSet::FLOAT).optional())
        .input(Input::new("w", DTypeSet::FLOAT).optional())
        .input(Input::new("dy", DTypeSet::FLOAT).optional())
        .shape(absent_type)
        .composite(|scope, call| {
            let convolution: &Convolution = call.args().parameters()?;
            Ok([match [0, 1, 2].map(|position| call.optional_array(position)) {
                [None, Some(w), Some(dy)] => convolution.input_gradient(scope, dy, w, None)?,
                [Some(x), None, Some(dy)] => convolution.weight_gradient(scope, x, dy)?,
                _ => convolution.forward(
                    scope,
                    call.array(0)?,
                    call.array(1)?,
                    ConvolutionEpilogue::default(),
                )?,
            }])
        })
        .gradient(|scope, backward| {
            let (convolution, upstream) =
                (backward.args().parameters::<Convolution>()?, backward.upstream(0)?);
            let gradient = |position: usize| {
                let mut operands = [0, 1, 2].map(|other| backward.optional_array(other).or(Some(&upstream)));
                operands[position] = None;
                backward.if_wanted(position, || convolution.partial(scope, operands, None))
            };
            (0..3).map(gradient).collect::<Result<Gradients>>()
        })
        .into()
});

/// The type of the one input that is not given.
fn absent_type(call: &Call<'_>) -> Result<ArrayType> {
    let &Convolution { depth, y, x, groups } = call.args().parameters()?;
    let spatial = |extent: fn(Axis) -> usize| depth.into_iter().chain([y, x]).map(extent);
    let given: Vec<_> =
        (0..3).filter_map(|position| call.optional_array(position)).map(NDArray::shape).collect();
    let [first, second] = given[..] else { bail!(Value, "it takes two of `x`, `w` and `dy`") };
    let last = |shape: &[usize]| shape[shape.len() - 1];
    let images = |batch, extent, channels| {
        Extents::from_iter([batch].into_iter().chain(spatial(extent)).chain([channels]))
    };
    let (dtype, shape) = match (call.optional(0), call.optional(1)) {
        (None, _) => {
            (call.input(1).dtype, images(second[0], |axis| axis.input, groups * first[first.len() - 2]))
        }
        (Some(x), None) => {
            (x.dtype, spatial(|axis| axis.kernel).chain([last(first) / groups, last(second)]).collect())
        }
        (Some(x), Some(_)) => (x.dtype, images(first[0], |axis| axis.output, last(second))),
    };
    Ok(ArrayType::new(dtype, &shape[..]))
}

impl Convolution {
    /// The derivative by whichever of `x`, `w` and `dy` is absent, plus `bias`, in steps that have gradients.
    pub(super) fn partial(
        &self,
        scope: &mut Scope<'_>,
        operands: [Option<&NDArray>; 3],
        bias: Option<&NDArray>,
    ) -> Result<NDArray> {
        let result = scope.apply(&PARTIAL, &operands, &Args::of(*self), &[])?.remove(0);
        let Some(bias) = bias else { return Ok(result) };
        scope.map([&result, bias], |[sum, bias]| (sum + bias).cast(result.dtype()))
    }
}
