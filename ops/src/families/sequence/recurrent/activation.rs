//! The activation functions that a cell can be given.
//!
//! Their slopes are written out, in terms of the result where that is cheaper. A cell's gradient runs at every
//! step, and one that is derived from the formula takes about twice the arithmetic.

use crate::{
    families::elementwise::activation::{elu, hard_sigmoid, softplus},
    prelude::*,
};

/// Of x, alpha and beta.
type Function = for<'e> fn(Expr<'e>, f64, f64) -> Expr<'e>;
/// The gradient of x, from x, y and the gradient of y, and alpha and beta.
type Chain = for<'e> fn([Expr<'e>; 3], f64, f64) -> Expr<'e>;

/// In the order of ND4J's codes.
pub(crate) const ACTIVATIONS: [&str; 11] = [
    "tanh",
    "relu",
    "sigmoid",
    "affine",
    "leaky_relu",
    "thresholded_relu",
    "scaled_tanh",
    "hard_sigmoid",
    "elu",
    "softsign",
    "softplus",
];

/// Also gives the defaults of those of alpha and beta that the function has.
fn definition(name: &str) -> (Function, Chain, &'static [f64]) {
    match name {
        "tanh" => (|x, _, _| x.tanh(), |[_, y, dy], _, _| dy - dy * y * y, &[]),
        "relu" => (|x, _, _| x.max(0.0), |[x, _, dy], _, _| x.gt(0.0).select(dy, 0.0), &[]),
        "sigmoid" => (|x, _, _| x.sigmoid(), |[_, y, dy], _, _| dy * (y - y * y), &[]),
        "affine" => (|x, alpha, beta| x * alpha + beta, |[.., dy], alpha, _| dy * alpha, &[1.0, 0.0]),
        "leaky_relu" => (
            |x, alpha, _| x.lt(0.0).select(x * alpha, x),
            |[x, _, dy], alpha, _| x.gt(0.0).select(dy, dy * alpha),
            &[0.01],
        ),
        "thresholded_relu" => (
            |x, alpha, _| x.le(alpha).select(x.constant(0.0), x),
            |[x, _, dy], alpha, _| x.gt(alpha).select(dy, 0.0),
            &[1.0],
        ),
        "scaled_tanh" => (
            |x, alpha, beta| (x * beta).tanh() * alpha,
            |[x, _, dy], alpha, beta| dy * (alpha * beta) / (x * beta).cosh().pow(2.0),
            &[1.0, 1.0],
        ),
        "hard_sigmoid" => (
            hard_sigmoid,
            |[_, y, dy], alpha, _| (y.gt(0.0) & y.lt(1.0)).select(dy * alpha, 0.0),
            &[0.2, 0.5],
        ),
        "elu" => (
            |x, alpha, _| elu(x, alpha),
            |[x, y, dy], alpha, _| x.gt(0.0).select(dy, dy * (y + alpha)),
            &[1.0],
        ),
        "softsign" => (|x, _, _| x / (x.abs() + 1.0), |[x, _, dy], _, _| dy / (x.abs() + 1.0).pow(2.0), &[]),
        _ => (|x, _, _| softplus(x), |[x, _, dy], _, _| dy * x.sigmoid(), &[]),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Activation {
    function: Function,
    chain: Chain,
    parameters: [f64; 2],
    /// A bound on the size of the argument.
    clip: Clip,
}

/// An activation's result, with what its gradient needs.
#[derive(Clone, Copy)]
pub(super) struct Activated<'e> {
    activation: Activation,
    unclipped: Expr<'e>,
    x: Expr<'e>,
    pub(super) y: Expr<'e>,
}

impl<'e> Activated<'e> {
    /// The gradient of the argument.
    pub(super) fn chain(self, dy: Expr<'e>) -> Expr<'e> {
        let Activation { chain, parameters: [alpha, beta], clip, .. } = self.activation;
        clip.chain(self.unclipped, chain([self.x, self.y, dy], alpha, beta))
    }
}

impl Activation {
    /// One that has no parameters.
    pub(super) fn plain(name: &str) -> Self {
        let (function, chain, _) = definition(name);
        Self { function, chain, parameters: [0.0; 2], clip: Clip::NONE }
    }

    /// Adds the args `ROLE_activation`, `ROLE_alpha` and `ROLE_beta`.
    pub(super) fn declare(op: Op, role: &str, default: &str, doc: &str) -> Op {
        op.arg(Param::choice(&format!("{role}_activation"), &ACTIVATIONS, doc).default(default))
            .arg(Param::float(
                &format!("{role}_alpha"),
                "Its alpha. The default is 0.01 for leaky_relu, 0.2 for hard_sigmoid, and 1 for affine, \
                 thresholded_relu, scaled_tanh and elu.",
            ))
            .arg(Param::float(
                &format!("{role}_beta"),
                "Its beta. The default is 0 for affine, 1 for scaled_tanh and 0.5 for hard_sigmoid.",
            ))
    }

    pub(super) fn read(call: &Call<'_>, role: &str, clip: Clip) -> Result<Self> {
        let name: &str = call.arg(&format!("{role}_activation"))?;
        let ((function, chain, defaults), mut parameters) = (definition(name), [0.0; 2]);
        for (position, parameter) in ["alpha", "beta"].into_iter().enumerate() {
            let (given, default) =
                (call.arg::<Option<f64>>(&format!("{role}_{parameter}"))?, defaults.get(position));
            let is_usable = given.is_none() || default.is_some();
            ensure!(is_usable, Value, "`{role}_{parameter}` is given, but {name} has no {parameter}");
            parameters[position] = given.or(default.copied()).unwrap_or(0.0);
        }
        Ok(Self { function, chain, parameters, clip })
    }

    pub(super) fn apply(self, unclipped: Expr<'_>) -> Activated<'_> {
        let x = self.clip.apply(unclipped);
        Activated {
            activation: self,
            unclipped,
            x,
            y: (self.function)(x, self.parameters[0], self.parameters[1]),
        }
    }
}

/// A bound on a value's size, or 0 for none.
#[derive(Clone, Copy)]
pub(super) struct Clip(f64);

impl Clip {
    pub(super) const NONE: Self = Self(0.0);

    pub(super) fn param(name: &str, what: &str) -> Param {
        Param::float(name, &format!("A bound on the size of {what}, or 0 for none.")).default(0.0)
    }

    pub(super) fn read(call: &Call<'_>, name: &str) -> Result<Self> {
        let bound: f64 = call.arg(name)?;
        ensure!(bound >= 0.0, Value, "`{name}` must not be negative, but is {bound}");
        Ok(Self(bound))
    }

    pub(super) fn apply(self, x: Expr<'_>) -> Expr<'_> {
        if self.0 == 0.0 { x } else { x.max(-self.0).min(self.0) }
    }

    pub(super) fn chain<'e>(self, x: Expr<'e>, dy: Expr<'e>) -> Expr<'e> {
        if self.0 == 0.0 { dy } else { x.abs().le(self.0).select(dy, 0.0) }
    }
}
