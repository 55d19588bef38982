//! Batch normalisation in steps, between which the caller sums statistics and their gradients over shards.

use super::{
    activations, arrays, check_eps, check_shapes, eps, inverse_deviation,
    kernels::{channel_sums, nonzero_gamma},
    line, local_count, local_divisor, on_line, parameter, per_channel, per_element, sampled, statistic,
};
use crate::prelude::*;

fn count() -> Param {
    Param::count("count", "The number of elements in a channel over all shards; 0 means those of this one.")
        .default(0)
}

/// What sums are divided by.
fn divisor(call: &Call<'_>) -> Result<f64> {
    let (count, local) = (call.arg::<usize>("count")?, local_count(call).known().unwrap_or(0));
    ensure!(
        count == 0 || count >= local,
        Value,
        "`count` is {count}, but this shard alone has {local} elements in a channel"
    );
    Ok(if count == 0 { local_divisor(call) } else { count as f64 })
}

fn inverse_deviation_of<'e>(ex: Expr<'e>, exs: Expr<'e>, eps: f64) -> Expr<'e> {
    // `max` keeps a GPU from fusing the two steps, which would give a lone element a variance other than 0.
    inverse_deviation(exs - (ex * ex).max(0.0), eps)
}

fn expectation(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let (sums, count) = (channel_sums(scope, call.array(0)?, None, None)?, divisor(call)?);
    per_channel(scope, sums.each_ref(), |sums| sums.map(|sum| sum / count))
}

fn expectation_bp(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ([x, dex, dexs], count) = (arrays(call)?, divisor(call)?);
    // The two terms cancel about a mean that is not given, so this formula stays in float64.
    let [offset, slope] = per_channel(scope, [dex, dexs], |[dex, dexs]| [dex / count, dexs * 2.0 / count])?;
    Ok([per_element(scope, call, [x, &slope, &offset], |[x, slope, offset]| x * slope + offset)?])
}

fn expectation_inplace_bp(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let [dx, y, dex, dexs, ex, exs, gamma, beta] = arrays(call)?;
    let (count, eps, gamma) = (divisor(call)?, call.arg("eps")?, nonzero_gamma(scope, gamma)?);
    let [centre, slope, offset] =
        per_channel(scope, [dex, dexs, ex, exs, &gamma, beta], |[dex, dexs, ex, exs, gamma, beta]| {
            let r = inverse_deviation_of(ex, exs, eps);
            let slope = r.eq(0.0).select(r, dexs * 2.0 / (gamma * r * count));
            line(beta, slope, (dex + dexs * 2.0 * ex) / count, y.dtype())
        })?;
    let inputs = [dx, y, &centre, &slope, &offset];
    Ok([per_element(scope, call, inputs, |[dx, rest @ ..]| dx + on_line(rest))?])
}

fn normalise(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ([x, vectors @ ..], eps) = (arrays::<5>(call)?, call.arg("eps")?);
    let [centre, slope, offset] = per_channel(scope, vectors, |[ex, exs, gamma, beta]| {
        line(ex, gamma * inverse_deviation_of(ex, exs, eps), beta, x.dtype())
    })?;
    Ok([per_element(scope, call, [x, &centre, &slope, &offset], on_line)?])
}

/// Which side of the forward op a backward op is given.
#[derive(Clone, Copy, PartialEq)]
enum Saved {
    Input,
    Output,
}

fn normalise_bp(scope: &mut Scope<'_>, call: &Call<'_>, saved: Saved) -> Result<[NDArray; 5]> {
    let ([array, ex, exs, gamma, beta, dy], eps) = (arrays(call)?, call.arg("eps")?);
    let [wide, gamma_dtype, beta_dtype] = [dy.dtype().accumulator(), gamma.dtype(), beta.dtype()];
    let (gamma, centres) = match saved {
        Saved::Input => (gamma.clone(), ex),
        Saved::Output => (nonzero_gamma(scope, gamma)?, beta),
    };
    let [dbeta, products] = channel_sums(scope, array, Some(dy), Some(centres))?;
    let vectors = [ex, exs, &gamma, &dbeta, &products];
    let [scale, dex, dexs, dgamma, dbeta] =
        per_channel(scope, vectors, |[ex, exs, gamma, dbeta, products]| {
            let r = inverse_deviation_of(ex, exs, eps);
            let dgamma = if saved == Saved::Input { products * r } else { products / gamma };
            let dexs = gamma * r * r * dgamma * -0.5;
            let dex = -(gamma * r * dbeta) - ex * dexs * 2.0;
            [(gamma * r).cast(wide), dex, dexs, dgamma.cast(gamma_dtype), dbeta.cast(beta_dtype)]
        })?;
    Ok([per_element(scope, call, [dy, &scale], |[dy, scale]| dy * scale)?, dex, dexs, dgamma, dbeta])
}

/// Adds the inputs `ex`, `exs`, `gamma` and `beta`, and `eps`.
fn normalising(op: Op) -> Op {
    op.input(statistic("ex"))
        .input(statistic("exs"))
        .input(parameter("gamma"))
        .input(parameter("beta"))
        .arg(eps())
}

/// Adds values for those inputs.
fn normalising_sample(sample: Sample, channels: &[usize]) -> Sample {
    sample
        .uniform(channels, -1.0, 1.0)
        .uniform(channels, 2.0, 6.0)
        .uniform(channels, 0.5, 2.0)
        .random(channels)
}

fn forward(name: &str, doc: &str) -> Op {
    let op = normalising(Op::new(name, doc).input(activations("x")))
        .shape(|call| check_eps(call).and(check_shapes(call, None)).map(|[y, _]| y))
        .composite(normalise)
        .gradient_by("sync_batchnorm_bp");
    sampled(op, |sample, _, channels| normalising_sample(sample, channels))
}

fn backward(name: &str, doc: &str, saved: Saved) -> Op {
    let op =
        normalising(Op::new(name, doc).input(activations(if saved == Saved::Input { "x" } else { "y" })))
            .input(Input::like("dy", 0))
            .outputs(["dx", "dex", "dexs", "dgamma", "dbeta"])
            .shape(|call| {
                let [dx, statistic] = check_eps(call).and(check_shapes(call, Some(5)))?;
                Ok([dx, statistic.clone(), statistic, call.input(3).clone(), call.input(4).clone()])
            })
            .composite(move |scope, call| normalise_bp(scope, call, saved))
            .without_gradient();
    sampled(op, |sample, shape, channels| normalising_sample(sample, channels).random(shape))
}

declare_ops![
    sampled(
        Op::new("expectation", "The float64 means of x and of its square in each channel of [N, C, ...]. With count, those of shards add up.")
            .aliases(["expectation_forward"])
            .input(activations("x"))
            .outputs(["ex", "exs"])
            .arg(count())
            .shape(|call| {
                let [_, statistic] = check_shapes(call, None)?;
                divisor(call).map(|_| [statistic.clone(), statistic])
            })
            .composite(expectation)
            .gradient_by("expectation_bp"),
        |sample, _, _| sample,
    ),
    sampled(
        Op::new("expectation_bp", "The gradient of expectation: (dex + 2 * dexs * x) / count.")
            .aliases(["expectation_backward"])
            .input(activations("x"))
            .input(statistic("dex"))
            .input(statistic("dexs"))
            .outputs(["dx"])
            .arg(count())
            .shape(|call| check_shapes(call, None).and_then(|[dx, _]| divisor(call).map(|_| dx)))
            .composite(expectation_bp),
        |sample, _, channels| sample.random(channels).random(channels),
    ),
    forward("sync_batchnorm", "gamma * (x - ex) / sqrt(exs - ex * ex + eps) + beta in each channel of [N, C, ...].")
        .aliases(["batchnorm_forward"]),
    backward("sync_batchnorm_bp", "The gradients of sync_batchnorm. For training, add expectation_bp to dx.", Saved::Input)
        .alias_leading_with("batchnorm_backward", 5),
    forward("sync_batchnorm_inplace", "sync_batchnorm, written over x.").aliases(["inp_batchnorm_forward"]).overwrites(0),
    backward("sync_batchnorm_inplace_bp", "sync_batchnorm_bp from y in place of x. It overwrites nothing, and gamma must hold no 0.", Saved::Output)
        .alias_leading_with("inp_batchnorm_backward", 5),
    sampled(
        normalising(
            Op::new("expectation_inplace_bp", "Adds expectation_bp to dx, in place, from y in place of x. gamma must hold no 0.")
                .input(activations("dx"))
                .input(Input::like("y", 0))
                .input(statistic("dex"))
                .input(statistic("dexs"))
        )
        .aliases(["inp_expectation_backward"])
        .outputs(["dx"])
        .arg(count())
        .overwrites(0)
        .shape(|call| check_eps(call).and(check_shapes(call, Some(1))).and_then(|[dx, _]| divisor(call).map(|_| dx)))
        .composite(expectation_inplace_bp),
        |sample, shape, channels| normalising_sample(sample.random(shape).random(channels).random(channels), channels),
    ),
];
