//! The gamma function and its relatives.

use std::sync::Arc;

use ndgraph_kernels::elementwise::special::Function;

use crate::prelude::*;

fn broadcast_type(call: &Call<'_>) -> Result<ArrayType> {
    call.inputs().try_fold(call.input(0).clone(), |joint, input| {
        Ok(ArrayType::new(joint.dtype.promote(input.dtype)?, joint.shape.broadcast(&input.shape)?))
    })
}

/// Its inputs have one dtype, and each is a scalar or has the output's shape.
fn kernel(name: &str, function: Function) -> Arc<Op> {
    Op::new(name, "")
        .input(Input::new("arguments", DTypeSet::FLOAT).repeated())
        .shape(broadcast_type)
        .cpu(move |k| {
            dispatch!(k.input(0).dtype(), T in FLOAT => {
                function.cpu::<T>([k.read_optional(0)?, k.read_optional(1)?, k.read_optional(2)?], k.write(0)?)
            })
        })
        // SAFETY: kernels get dense operands, and `special` gives the inputs their dtypes and shapes.
        .cuda(move |k| unsafe { function.cuda(k.launcher(), [0, 1, 2].map(|at| k.optional(at)), k.outputs()[0]) })
        .into()
}

/// An op whose inputs broadcast and promote.
fn special(name: &str, doc: &str, function: Function) -> Op {
    let kernel = kernel(name, function);
    Op::new(name, doc).shape(broadcast_type).composite(move |scope, call| {
        let output = call.output(0)?;
        let (shape, mut inputs) = (output.shape.extents()?, Vec::new());
        for input in call.arrays.iter().flatten() {
            let input = scope.cast(input, output.dtype)?;
            let is_single = input.len() == 1 && input.shape() != &shape[..];
            inputs.push(if is_single { input.reshape(&[])? } else { input.broadcast_to(&shape)? });
        }
        let inputs: Vec<_> = inputs.iter().map(Some).collect();
        scope.apply(&kernel, &inputs, &Args::new(), &[call.destination(0)])
    })
}

fn float(name: &str) -> Input {
    Input::new(name, DTypeSet::FLOAT)
}

/// The inputs as float64, in which large parameters cancel less, and the gradient of the output.
fn gradient_operands<const N: usize>(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
) -> Result<([NDArray; N], NDArray)> {
    let inputs = (0..N).map(|position| scope.cast(backward.array(position)?, DType::Float64));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    Ok((std::array::from_fn(|position| inputs[position].clone()), backward.upstream(0)?))
}

/// Refuses the gradient of all inputs but the last, which has no closed form.
fn only_last(backward: &Backward<'_>) -> Result<()> {
    match (0..backward.inputs().count() - 1).find(|&position| backward.wants(position)) {
        Some(position) => bail!(Unsupported, "input `{}` has no gradient", backward.input_name(position)),
        None => Ok(()),
    }
}

fn apply(scope: &mut Scope<'_>, name: &str, inputs: &[&NDArray]) -> Result<NDArray> {
    scope.call(name, inputs, &Args::new())
}

/// `power * logarithm`, and 0 where the power is 0 and the logarithm infinite.
fn log_of_power<'e>(power: Expr<'e>, logarithm: Expr<'e>) -> Expr<'e> {
    (power.eq(0.0) & logarithm.eq(f64::NEG_INFINITY)).select(power, power * logarithm)
}

fn incomplete_gamma(name: &str, doc: &str, function: Function, sign: f64) -> Op {
    special(name, doc, function)
        .input(float("a"))
        .input(float("x").promotes_with(0))
        .gradient(move |scope, backward| {
            only_last(backward)?;
            let ([a, x], dy) = gradient_operands(scope, backward)?;
            let log_gamma = apply(scope, "lgamma", &[&a])?;
            let dx = scope.map([&a, &x, &log_gamma, &dy], |[a, x, log_gamma, dy]| {
                dy * (log_of_power(a - 1.0, x.log()) - x - log_gamma).exp() * sign
            })?;
            Ok([None, Some(dx)])
        })
        .sample(Sample::new().uniform(&[3, 5], 0.1, 9.0).uniform(&[5], 0.1, 9.0))
        .sample(Sample::new().values(&[], [2000]).uniform(&[1100], 1900.0, 2100.0))
}

declare_ops![
    special("lgamma", "The logarithm of the absolute value of the gamma function.", Function::Lgamma)
        .input(float("x"))
        .gradient(|scope, backward| {
            let ([x], dy) = gradient_operands(scope, backward)?;
            let slope = apply(scope, "digamma", &[&x])?;
            Ok([scope.map([&slope, &dy], |[slope, dy]| slope * dy)?])
        })
        .sample(Sample::new().uniform(&[3, 5], -0.9, -0.1))
        .sample(Sample::new().uniform(&[1100], 0.1, 30.0)),
    special("digamma", "The derivative of lgamma. It is NaN at negative integers.", Function::Digamma)
        .input(float("x"))
        .gradient(|scope, backward| {
            let ([x], dy) = gradient_operands(scope, backward)?;
            let slope = apply(scope, "polygamma", &[&NDArray::scalar(1f64)?, &x])?;
            Ok([scope.map([&slope, &dy], |[slope, dy]| slope * dy)?])
        })
        .sample(Sample::new().uniform(&[3, 5], -0.9, -0.1))
        .sample(Sample::new().uniform(&[1100], 0.1, 30.0)),
    special(
        "polygamma",
        "The n-th derivative of digamma at x. It is NaN unless n is a whole number from 0.",
        Function::Polygamma
    )
    .aliases(["polyGamma", "PolyGamma"])
    .input(Input::new("n", DTypeSet::NUMERIC))
    .input(float("x").promotes_with(0))
    .gradient(|scope, backward| {
        let ([n, x], dy) = gradient_operands(scope, backward)?;
        let next = scope.map([&n], |[n]| n + 1.0)?;
        let slope = apply(scope, "polygamma", &[&next, &x])?;
        Ok([None, Some(scope.map([&slope, &dy], |[slope, dy]| slope * dy)?)])
    })
    .sample(Sample::new().values(&[4], [0, 1, 2, 5]).uniform(&[3, 4], 1.0, 20.0)),
    special(
        "zeta",
        "The Hurwitz zeta function: the sum of (q + k)^-x over k from 0, for x > 1. Only q has a gradient.",
        Function::Zeta
    )
    .aliases(["Zeta"])
    .input(float("x"))
    .input(float("q").promotes_with(0))
    .gradient(|scope, backward| {
        only_last(backward)?;
        let ([x, q], dy) = gradient_operands(scope, backward)?;
        let next = scope.map([&x], |[x]| x + 1.0)?;
        let sum = apply(scope, "zeta", &[&next, &q])?;
        Ok([None, Some(scope.map([&x, &sum, &dy], |[x, sum, dy]| -x * sum * dy)?)])
    })
    .sample(Sample::new().uniform(&[3, 5], 1.2, 8.0).uniform(&[3, 1], 0.5, 20.0)),
    incomplete_gamma(
        "igamma",
        "The regularised lower incomplete gamma function P(a, x). Only x has a gradient.",
        Function::Igamma,
        1.0
    ),
    incomplete_gamma(
        "igammac",
        "1 - igamma(a, x), accurate where it is small. Only x has a gradient.",
        Function::Igammac,
        -1.0
    ),
    special(
        "betainc",
        "The regularised incomplete beta function of a and b at x. Only x has a gradient.",
        Function::Betainc
    )
    .aliases(["BetaInc", "betaInc"])
    .input(float("a"))
    .input(Input::like("b", 0))
    .input(Input::like("x", 0))
    .gradient(|scope, backward| {
        only_last(backward)?;
        let ([a, b, x], dy) = gradient_operands(scope, backward)?;
        let total = scope.map([&a, &b], |[a, b]| a + b)?;
        let [of_a, of_b, of_total] = [&a, &b, &total].map(|value| apply(scope, "lgamma", &[value]));
        let log_beta = scope.map([&of_a?, &of_b?, &of_total?], |[a, b, total]| a + b - total)?;
        let dx = scope.map([&a, &b, &x, &log_beta, &dy], |[a, b, x, log_beta, dy]| {
            dy * (log_of_power(a - 1.0, x.log()) + log_of_power(b - 1.0, (-x).log1p()) - log_beta).exp()
        })?;
        Ok([None, None, Some(dx)])
    })
    .sample(Sample::new().uniform(&[3, 5], 0.2, 9.0).uniform(&[5], 0.2, 9.0).uniform(&[3, 5], 0.02, 0.98))
    .sample(Sample::new().values(&[], [2000]).values(&[], [3000]).uniform(&[7], 0.38, 0.42)),
];
