//! What a gradient is told, and the choice of where it comes from.

use std::{cell::OnceCell, ops::Deref, sync::Arc};

use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result, Shape, bail, error};

use super::{Gradient, formulas, tape};
use crate::{
    Args,
    record::{Body, Call, Inferred, Op},
    run::{Arrays, Request, Scope, input_types},
};

/// A gradient for each input of a call, with `None` for zeros.
pub type Gradients = Vec<Option<NDArray>>;

/// The forward call that a gradient is taken of, to which it dereferences, and the gradients of its outputs.
pub struct Backward<'a> {
    call: Call<'a>,
    forward: &'a Forward<'a>,
    upstream: &'a [Option<NDArray>],
    wanted: &'a [bool],
    recomputed: OnceCell<Arrays>,
}

/// A call that has been made, with those of its outputs that were kept.
pub(crate) struct Forward<'a> {
    pub(crate) op: &'a Arc<Op>,
    pub(crate) inputs: &'a [Option<&'a NDArray>],
    pub(crate) args: &'a Args,
    pub(crate) results: &'a [Option<&'a NDArray>],
}

impl<'a> Deref for Backward<'a> {
    type Target = Call<'a>;

    fn deref(&self) -> &Call<'a> {
        &self.call
    }
}

impl<'a> Backward<'a> {
    /// Whether the gradient of the input at `position` is wanted. If not, whatever is returned for it is dropped.
    pub fn wants(&self, position: usize) -> bool {
        self.wanted.get(position) == Some(&true)
    }

    /// `compute`'s result if the gradient of the input at `position` is wanted.
    pub(crate) fn if_wanted(
        &self,
        position: usize,
        compute: impl FnOnce() -> Result<NDArray>,
    ) -> Result<Option<NDArray>> {
        self.wants(position).then(compute).transpose()
    }

    /// The gradient of output `position`, with that output's type and any strides; zeros if none reaches it.
    pub fn upstream(&self, position: usize) -> Result<NDArray> {
        let output = self.output(position)?;
        let zeros = || filled(output.dtype, &output.shape.extents()?, 0);
        self.optional_upstream(position).cloned().map_or_else(zeros, Ok)
    }

    /// The gradient of output `position`, if one reaches it. At least one output has one.
    pub fn optional_upstream(&self, position: usize) -> Option<&'a NDArray> {
        self.upstream.get(position)?.as_ref()
    }

    /// The value of output `position` if the forward's own is at hand, as it is in a graph.
    pub(crate) fn optional_result(&self, position: usize) -> Option<&'a NDArray> {
        self.forward.results.get(position).copied().flatten()
    }

    /// The value of output `position`: the forward's own in a graph, and otherwise computed again.
    pub fn result(&self, scope: &mut Scope<'_>, position: usize) -> Result<NDArray> {
        let Forward { op, inputs, args, .. } = self.forward;
        if let Some(result) = self.optional_result(position) {
            return Ok(result.clone());
        }
        self.output(position)?;
        let outputs = match self.recomputed.get() {
            Some(outputs) => outputs,
            None => {
                let outputs = scope.run(&Request::new(op, inputs, args))?;
                self.recomputed.get_or_init(|| outputs)
            }
        };
        Ok(outputs[position].clone())
    }

    /// The gradients of `compose`, which computes the op's outputs from differentiable parts as a composite would.
    pub(crate) fn through<T: IntoIterator<Item = NDArray>>(
        &self,
        scope: &mut Scope<'_>,
        compose: impl Fn(&mut Scope<'_>, &Call<'_>) -> Result<T>,
    ) -> Result<Gradients> {
        let compose =
            |scope: &mut Scope<'_>, call: &Call<'_>| Ok(compose(scope, call)?.into_iter().collect());
        tape::differentiate(scope, &self.call, &compose, self.upstream, self.wanted)
    }

    /// The gradients that the op's body gives, for the cases that a stated gradient leaves to it.
    pub(crate) fn derived(&self, scope: &mut Scope<'_>) -> Result<Gradients> {
        let op = self.forward.op;
        match (op.infer_for_running(&self.call)?.1, &op.body) {
            (Inferred::Map(formula), _) => {
                let present = self.forward.inputs.iter().enumerate();
                let (positions, inputs): (Vec<_>, Vec<_>) =
                    present.filter_map(|(position, input)| Some((position, (*input)?))).unzip();
                let mut gradients = vec![None; self.forward.inputs.len()];
                for (at, position) in positions.into_iter().enumerate().filter(|entry| self.wants(entry.1)) {
                    gradients[position] = formulas::of_map(scope, &formula, &inputs, self.upstream, at)?;
                }
                Ok(gradients)
            }
            (Inferred::Reduce(reduction), _) => {
                Ok(vec![formulas::of_reduction(scope, &reduction, self.array(0)?, &self.upstream(0)?)?])
            }
            (_, Body::View(compose) | Body::Composite(compose)) => self.through(scope, compose),
            _ => Err(missing(op)),
        }
    }
}

pub(crate) fn missing(op: &Op) -> ndgraph_shape::Error {
    error!(Unsupported, "op `{}` has no gradient", op.name)
}

impl Forward<'_> {
    /// The gradients of the `wanted` inputs, each with its input's type. They may be views of other arrays.
    pub(crate) fn differentiate(
        &self,
        scope: &mut Scope<'_>,
        upstream: &[Option<NDArray>],
        wanted: &[bool],
    ) -> Result<Gradients> {
        let (op, types) = (self.op, input_types(self.inputs));
        let call = Call::new(op.bind(self.args), scope.device(), &types, self.inputs);
        let outputs = op.infer(&call)?;
        let mut seeds = Vec::new();
        for (gradient, output) in upstream.iter().zip(outputs.iter()) {
            let gradient =
                gradient.as_ref().filter(|gradient| output.dtype.is_float() && !gradient.is_empty());
            let fit = |gradient: &NDArray| {
                // The shape rule of an op that is sized by data leaves an extent unknown.
                let shape = output.shape.extents().unwrap_or_else(|_| gradient.shape().into());
                let gradient = scope.reshape(gradient, &shape)?;
                scope.cast(&gradient, output.dtype)
            };
            seeds.push(gradient.map(fit).transpose()?);
        }
        let is_wanted = |(position, input): (usize, &Option<&NDArray>)| {
            wanted.get(position) == Some(&true)
                && op.passes_gradient_to(position)
                && input.is_some_and(|input| input.dtype().is_float() && !input.is_empty())
        };
        let wanted: Vec<_> = self.inputs.iter().enumerate().map(is_wanted).collect();
        if !wanted.contains(&true) || seeds.iter().all(Option::is_none) {
            return Ok(vec![None; wanted.len()]);
        }
        let backward = Backward {
            call: Call { outputs: &outputs, ..call },
            forward: self,
            upstream: &seeds,
            wanted: &wanted,
            recomputed: OnceCell::new(),
        };
        let mut gradients = match &op.gradient {
            Gradient::Stated(rule) => rule(scope, &backward)?,
            Gradient::OfBody => backward.derived(scope)?,
            Gradient::Stopped | Gradient::Missing => return Err(missing(op)),
        };
        gradients.resize(wanted.len(), None);
        for (position, gradient) in gradients.iter_mut().enumerate() {
            let fit = |gradient: NDArray| {
                scope.gradient_like(&gradient, call.array(position)?).map_err(|error| {
                    error.context(format_args!("the gradient of input `{}`", call.input_name(position)))
                })
            };
            *gradient = gradient.take().filter(|_| wanted[position]).map(fit).transpose()?;
        }
        Ok(gradients)
    }
}

/// A read-only array of one value, which takes no memory.
pub(crate) fn filled(dtype: DType, shape: &[usize], value: i128) -> Result<NDArray> {
    NDArray::from_scalars(dtype, &[], [Scalar::Int(value)])?.broadcast_to(shape)
}

impl Scope<'_> {
    /// `array` itself if it has `dtype`, and else a converted copy.
    pub fn cast(&mut self, array: &NDArray, dtype: DType) -> Result<NDArray> {
        if array.dtype() == dtype { Ok(array.clone()) } else { self.map([array], |[x]| x.cast(dtype)) }
    }

    /// Undoes broadcasting: sums `array` over the axes along which an array of `shape` would be repeated to meet it.
    #[doc(hidden)]
    pub fn sum_to(&mut self, array: &NDArray, shape: &[usize]) -> Result<NDArray> {
        let full = Shape::from(shape).broadcast(&array.shape().into())?.extents()?;
        let (array, added) = (array.broadcast_to(&full)?, full.len() - shape.len());
        let is_repeated = |&axis: &usize| full[axis] != 1 && (axis < added || shape[axis - added] == 1);
        let axes: Vec<_> = (0..full.len()).filter(is_repeated).collect();
        if axes.is_empty() {
            return array.reshape(shape);
        }
        self.call("reduce_sum", &[&array], &Args::new().with("axes", axes))?.reshape(shape)
    }

    /// `gradient` with the dtype and shape of `input`.
    pub(crate) fn gradient_like(&mut self, gradient: &NDArray, input: &NDArray) -> Result<NDArray> {
        if !gradient.dtype().is_float() {
            bail!(DType, "a gradient must be of floats, not {}", gradient.dtype());
        }
        let summed = self.sum_to(gradient, input.shape())?;
        self.cast(&summed, input.dtype())
    }
}
