//! Gradients of ops.
//!
//! A map's comes from its formula (`formulas`) and a reduction's from its parts. A view or composite is run again
//! on a `tape`, which is then walked backwards. A record may state its own instead. From any of these come the op's
//! `_bp` form (`bp`) and the node that stands for its gradient in a graph (`node`).

mod backward;
mod bp;
mod formulas;
pub mod node;
mod partial_sums;
mod tape;

pub use backward::{Backward, Gradients};
pub(crate) use backward::{Forward, missing};
pub use bp::Bp;
pub(crate) use bp::{Derived, derive_bp};
use ndgraph_runtime::NDArray;
use ndgraph_shape::Result;
pub(crate) use tape::Tape;

use crate::{
    record::{Body, Op},
    run::Scope,
};

type GradientFn = Box<dyn Fn(&mut Scope<'_>, &Backward<'_>) -> Result<Gradients> + Send + Sync>;

/// Where an op's gradient comes from.
pub(crate) enum Gradient {
    /// Its body, which gives none if it is a kernel.
    OfBody,
    Stated(GradientFn),
    Stopped,
    Missing,
}

impl Op {
    /// States the gradient, which a kernel needs and any other body may use for speed or accuracy. It is written as a
    /// composite is, and returns a gradient for each input in order.
    ///
    /// `None`, or a list that ends early, means zeros. A gradient may have any float dtype and any shape that
    /// broadcasts against its input's: it is summed over the axes along which the input was repeated.
    pub fn gradient<T: IntoIterator<Item: Into<Option<NDArray>>>>(
        mut self,
        rule: impl Fn(&mut Scope<'_>, &Backward<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.gradient = Gradient::Stated(Box::new(move |scope, backward| {
            Ok(rule(scope, backward)?.into_iter().map(Into::into).collect())
        }));
        self
    }

    /// States the gradient as the op called `name`, which takes this op's inputs and args, and then the gradient of
    /// each output.
    pub fn gradient_by(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.gradient(move |scope, backward| {
            let upstream = (0..backward.outputs.len()).map(|position| backward.upstream(position));
            let upstream = upstream.collect::<Result<Vec<_>>>()?;
            let mut inputs = backward.arrays.to_vec();
            inputs.resize(inputs.len().max(backward.args.op.inputs.len()), None);
            inputs.extend(upstream.iter().map(Some));
            scope.call_all(&name, &inputs, backward.args.given)
        })
    }

    /// Says that no gradient flows through the op, so its outputs count as constants. Outputs that are not floats
    /// always do.
    pub fn stops_gradient(mut self) -> Self {
        self.gradient = Gradient::Stopped;
        self
    }

    /// Makes asking for the gradient an error, where one derived from the body would mean nothing.
    pub fn without_gradient(mut self) -> Self {
        self.gradient = Gradient::Missing;
        self
    }

    /// Whether a gradient may flow to the input at `position`, when it is a float.
    #[doc(hidden)]
    pub fn passes_gradient_to(&self, position: usize) -> bool {
        !matches!(self.gradient, Gradient::Stopped)
            && self.input_at(position).is_some_and(|input| input.is_passed_to_kernel())
            && (self.accepted_dtypes(position).iter().any(|dtype| dtype.is_float())
                || self.input_at(position).is_some_and(|input| input.has_any_dtypes))
    }

    /// Whether the record alone shows that there is no gradient. A composite may still have a part without one.
    #[doc(hidden)]
    pub fn lacks_gradient(&self) -> bool {
        matches!((&self.gradient, &self.body), (Gradient::Missing, _) | (Gradient::OfBody, Body::Kernel(_)))
    }

    /// Whether its gradient is meant to be its derivative, and not zero or a stand-in.
    #[doc(hidden)]
    pub fn has_true_gradient(&self) -> bool {
        let is_reparameterized = self.inputs.iter().any(|input| input.is_reparameterized);
        !(matches!(self.gradient, Gradient::Stopped) || self.is_gradient_a_surrogate || is_reparameterized)
    }

    /// Whether its gradient is that of the steps that it is made of.
    pub(crate) fn is_differentiated_by_parts(&self) -> bool {
        matches!((&self.gradient, &self.body), (Gradient::OfBody, Body::View(_) | Body::Composite(_)))
    }
}
