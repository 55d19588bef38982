//! The exponential, gamma, Poisson and categorical distributions.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::random::variates::{self, Variate};

use super::{draw, generator, seed_position};
use crate::{
    families::{
        indexing::{bounds::checked, positions::whole, search::count_at_most},
        lists::{
            axis_of, check_one_element, extents_in, host_integers, inverse_permutation, output_extents,
            required_extent,
        },
    },
    prelude::*,
    record::BoundArgs,
};

/// The key of a stream of words, for a kernel that takes as many as it needs.
pub(super) fn draw_key(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    draw(scope, call, DType::Float64, &[2], Args::new())
}

pub(super) fn key_input() -> Input {
    Input::new("key", DTypeSet::of(&[DType::Float64]))
}

pub(super) fn check_seed(call: &Call<'_>) -> Result<()> {
    check_one_element(call, seed_position(call), "seed")
}

fn variate(args: BoundArgs<'_>) -> Result<Variate> {
    Ok([Variate::Gamma, Variate::Poisson][args.get::<usize>("variate")?])
}

static VARIATES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("variates", "")
        .input(key_input())
        .input(Input::new("parameters", DTypeSet::FLOAT))
        .arg(Param::ints("shape", ""))
        .arg(Param::count("variate", ""))
        .shape(|call| Ok(ArrayType::new(call.input(1).dtype, &call.arg::<Vec<usize>>("shape")?[..])))
        .cpu(|k| dispatch!(k.input(1).dtype(), T in ACCUMULATOR => variate(k.args())?.cpu::<T>(k.read(0)?, k.read(1)?, k.write(0)?)))
        // SAFETY: kernels get dense operands, and `draw_variates` widens the parameters, whose shape ends the output's.
        .cuda(|k| unsafe { variate(k.args())?.cuda(k.launcher(), [k.input(0), k.input(1)], k.outputs()[0]) })
        // Only `random_gamma` lets a gradient reach it.
        .gradient(|scope, backward| {
            let inputs = [backward.array(1)?, &backward.result(scope, 0)?];
            let slopes = scope.apply(&GAMMA_SLOPES, &inputs.map(Some), &Args::new(), &[])?.remove(0);
            Ok([None, Some(scope.map([&slopes, &backward.upstream(0)?], |[slope, dy]| slope * dy)?)])
        })
        .into()
});

static GAMMA_SLOPES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("gamma_slopes", "")
        .input(Input::new("shapes", DTypeSet::FLOAT))
        .input(Input::like("variates", 0))
        .shape(|call| Ok(call.input(1).clone()))
        .cpu(|k| dispatch!(k.input(0).dtype(), T in ACCUMULATOR => variates::gamma_slopes_cpu::<T>(k.read(0)?, k.read(1)?, k.write(0)?)))
        // SAFETY: kernels get dense operands, and the inputs are those and the output of `VARIATES`.
        .cuda(|k| unsafe { variates::gamma_slopes_cuda(k.launcher(), [k.input(0), k.input(1)], k.outputs()[0]) })
        .into()
});

/// Variates in the output's shape, which ends with that of `parameters`. Halves give float32.
fn draw_variates(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    variate: Variate,
    parameters: &NDArray,
) -> Result<NDArray> {
    let (key, parameters) =
        (draw_key(scope, call)?, scope.cast(parameters, parameters.dtype().accumulator())?);
    let args = Args::new().with("shape", &output_extents(call)?[..]).with("variate", variate as usize);
    Ok(scope.apply(&VARIATES, &[Some(&key), Some(&parameters)], &args, &[])?.remove(0))
}

/// The shape that the parameters, which lie between the inputs `shape` and `seed`, broadcast to.
fn parameters_shape(call: &Call<'_>) -> Result<Shape> {
    let mut parameters = (1..seed_position(call)).filter_map(|position| call.optional(position));
    parameters.try_fold(Shape::default(), |shape, parameter| shape.broadcast(&parameter.shape))
}

/// An op that draws from a distribution for each element of its parameters.
fn for_each_parameter(name: &str, doc: &str, parameter: Input) -> Op {
    Op::new(name, doc)
        .list("shape", "The extents of the result before those of the parameters.")
        .input(parameter)
        .shape(|call| {
            check_seed(call)?;
            let has_shape = call.optional(0).is_some() || call.args().given().get("shape").is_some();
            let mut shape = if has_shape { extents_in(call, "shape", 0)? } else { Shape::default() };
            parameters_shape(call)?.iter().for_each(|&dim| shape.push(dim));
            Ok(ArrayType::new(call.input(1).dtype, shape))
        })
}

fn is_positive(x: Expr<'_>) -> Expr<'_> {
    x.gt(0.0) & x.lt(f64::INFINITY)
}

fn gamma(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let dtype = call.output(0)?.dtype;
    let alpha =
        checked(scope, call.array(1)?, is_positive, "element {} of `alpha` is not positive and finite")?;
    let standard = draw_variates(
        scope,
        call,
        Variate::Gamma,
        &alpha.broadcast_to(&parameters_shape(call)?.extents()?)?,
    )?;
    let Some(beta) = call.optional_array(2) else { return Ok([scope.cast(&standard, dtype)?]) };
    let beta = checked(scope, beta, is_positive, "element {} of `beta` is not positive and finite")?;
    Ok([scope.map([&standard, &beta], |[standard, beta]| (standard / beta).cast(dtype))?])
}

fn poisson(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let message = "element {} of `rate` is not from 0 to 1e18";
    let rates =
        checked(scope, call.array(1)?, |rate| rate.ge(0.0) & rate.cast(DType::Float64).le(1e18), message)?;
    let counts = draw_variates(scope, call, Variate::Poisson, &rates)?;
    Ok([scope.cast(&counts, call.output(0)?.dtype)?])
}

fn multinomial_type(call: &Call<'_>) -> Result<ArrayType> {
    check_seed(call)?;
    let (mut shape, axis) = (call.input(0).shape.clone(), axis_of(call)?);
    ensure!(shape[axis] != Dim::Known(0), Shape, "axis {axis} of `logits` {shape} has no classes");
    shape[axis] = required_extent(call, "count")?;
    Ok(ArrayType::new(call.arg("dtype")?, shape))
}

/// Each draw is a point on a line, of which each class has a stretch as long as its weight.
fn multinomial(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (logits, axis, output) = (call.array(0)?, axis_of(call)?, call.output(0)?);
    let order: Extents = (0..logits.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let (shape, classes) = (output.shape.extents()?, logits.shape()[axis]);
    let rows = scope.reshape(&logits.permute(&order)?, &[logits.len() / classes, classes])?;
    let largest = scope.call("reduce_max", &[&rows], &Args::new().with("axes", 1).with("keep_dims", true))?;
    let message = "distribution {} of `logits` has NaN or infinity, or only -infinity";
    let largest = checked(scope, &largest, |largest| largest.abs().lt(f64::INFINITY), message)?;
    let weights = scope.map([&rows, &largest], |[logit, largest]| {
        (logit.cast(logit.dtype().accumulator()) - largest).exp().cast(DType::Float64)
    })?;
    let ends = scope.call("cumsum", &[&weights], &Args::new().with("axes", 1))?;
    let shares = draw(scope, call, DType::Float64, &[rows.shape()[0], shape[axis]], Args::new())?;
    let points =
        scope.map([&shares, &ends.slice(1, classes - 1..classes)?], |[share, total]| share * total)?;
    let passed = count_at_most(scope, &ends, &points)?;
    let drawn = scope.map([&passed], |[passed]| passed.min(whole(classes - 1)).cast(output.dtype))?;
    let moved: Extents = order.iter().map(|&axis| shape[axis]).collect();
    Ok([drawn.reshape(&moved)?.permute(&inverse_permutation(&order))?])
}

declare_ops![
    generator("random_exponential", "Exponentially distributed numbers, whose mean is 1 / rate.", DTypeSet::FLOAT, |call| {
        let rate: f64 = call.arg("rate")?;
        ensure!(rate > 0.0, Value, "`rate` must be positive, not {rate}");
        Ok(())
    }).seeded()
    .arg(Param::float("rate", "The parameter that is often called lambda.").default(1.0))
    .composite(|scope, call| {
        let (dtype, mean) = (call.output(0)?.dtype, call.arg::<f64>("rate")?.recip());
        let unit = draw(scope, call, dtype.accumulator(), &output_extents(call)?, Args::new())?;
        Ok([scope.map([&unit], |[unit]| ((1.0 - unit).log().abs() * mean).cast(dtype))?])
    })
    .sample(Sample::new().values(&[2], [2, 7]).values(&[], [11]).arg("rate", 2)),
    for_each_parameter(
            "random_gamma",
            "Gamma-distributed numbers of shape alpha and rate beta, whose mean is alpha / beta. As in PyTorch, the \
             gradient by alpha is that of a number that keeps its quantile.",
            Input::new("alpha", DTypeSet::FLOAT).reparameterized()
        )
        .input(Input::like("beta", 1).optional()).seeded()
    .composite(gamma)
    .bp_with(Bp::new().tolerance(10.0))
    .sample(Sample::new().values(&[1], [5]).uniform(&[3], 0.3, 4.0).uniform(&[2, 1], 0.5, 2.0).values(&[], [11]))
    .sample(Sample::new().absent().uniform(&[7], 0.3, 4.0).arg("seed", 3)),
    for_each_parameter(
        "random_poisson",
        "Poisson-distributed counts whose mean is rate, in its dtype.",
        Input::new("rate", DTypeSet::FLOAT)
    ).seeded()
    .composite(poisson)
    .stops_gradient()
    .sample(Sample::new().values(&[1], [5]).uniform(&[2, 4], 0.0, 25.0).values(&[], [11])),
    Op::new("random_multinomial", "Classes that are drawn independently with the probabilities softmax(logits).")
            .input(Input::new("logits", DTypeSet::FLOAT))
            .input(host_integers("count")).seeded()
    .arg(Param::count("count", "How many are drawn from each distribution.").default(1))
    .arg(Param::int("axis", "The axis of the classes, and in the result that of the draws.").default(-1))
    .arg(Param::dtype("dtype", DTypeSet::INDEXING, "The dtype of the result.").default(DType::Int64))
    .shape(multinomial_type)
    .composite(multinomial)
    .sample(Sample::new().random(&[3, 5]).values(&[], [4]).values(&[], [11]))
    .sample(Sample::new().random(&[5, 2]).arg("axis", 0).arg("seed", 3)),
];
