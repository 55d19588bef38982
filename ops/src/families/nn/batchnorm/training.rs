//! Batch normalisation of a whole batch on one device, which passes over it fewer times than the steps do.

use super::{
    activations, arrays, check_eps, check_shapes, eps, inverse_deviation,
    kernels::channel_sums,
    line, local_divisor, parameter,
    passes::{self, Coefficients},
    per_channel, per_element, sampled, statistic,
};
use crate::prelude::*;

/// An element of each channel. Sums are taken of the distances from it, so the variance does not cancel however large
/// the mean is.
fn pivots(x: &NDArray) -> Result<NDArray> {
    if x.is_empty() {
        return NDArray::zeros(x.dtype(), &x.shape()[1..2], Order::C);
    }
    let first = |view: NDArray, axis| view.slice(axis, 0..1);
    (0..x.rank()).filter(|&axis| axis != 1).try_fold(x.clone(), first)?.reshape(&x.shape()[1..2])
}

fn mean_and_variance([pivot, sum, squares]: [Expr<'_>; 3], count: f64) -> [Expr<'_>; 2] {
    let shift = sum / count;
    [pivot + shift, (squares / count - shift * shift).max(0.0)]
}

fn forward(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let ([x, gamma, beta], eps, count) = (arrays(call)?, call.arg("eps")?, local_divisor(call));
    passes::run(scope, call, &[x], [&pivots(x)?, gamma, beta], &|[pivot, gamma, beta, sum, squares]| {
        let [mean, variance] = mean_and_variance([pivot, sum, squares], count);
        let line = line(mean, gamma * inverse_deviation(variance, eps), beta, x.dtype());
        Coefficients {
            line,
            scale: None,
            results: [mean, variance].map(|result| result.cast(DType::Float64)),
        }
    })
}

fn backward(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let ([x, gamma, beta, dy], eps, count) = (arrays(call)?, call.arg("eps")?, local_divisor(call));
    let [mean, variance] = match call.optional_array(4).zip(call.optional_array(5)) {
        Some((mean, variance)) => [mean.clone(), variance.clone()],
        None => {
            let pivots = pivots(x)?;
            let [sums, squares] = channel_sums(scope, x, None, Some(&pivots))?;
            per_channel(scope, [&pivots, &sums, &squares], |sums| mean_and_variance(sums, count))?
        }
    };
    let dtypes = [gamma.dtype(), beta.dtype()];
    passes::run(scope, call, &[x, dy], [&mean, &variance, gamma], &|[
        mean,
        variance,
        gamma,
        dbeta,
        products,
    ]| {
        let r = inverse_deviation(variance, eps);
        let (scale, dgamma) = (gamma * r, products * r);
        Coefficients {
            line: line(mean, scale * r * dgamma / -count, scale * dbeta / -count, x.dtype()),
            scale: Some(scale.cast(x.dtype().accumulator())),
            results: [dgamma.cast(dtypes[0]), dbeta.cast(dtypes[1])],
        }
    })
}

/// What `backward` gives, in steps that have gradients in their turn.
fn spelled_out(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<Vec<NDArray>> {
    let ([x, gamma, _], dy, eps, count) =
        (arrays(call)?, call.upstream(0)?, call.arg("eps")?, local_divisor(call));
    let channels = Extents::from_iter(x.shape()[1..2].iter().copied().chain((2..x.rank()).map(|_| 1)));
    let (mean, variance) =
        (call.result(scope, 1)?.reshape(&channels)?, call.result(scope, 2)?.reshape(&channels)?);
    let scale = scope.map([&variance], |[variance]| inverse_deviation(variance, eps))?;
    let standard = scope.map([x, &mean, &scale], |[x, mean, scale]| (x - mean) * scale)?;
    let (dy, products) =
        (scope.cast(&dy, DType::Float64)?, scope.map([&dy, &standard], |[dy, standard]| dy * standard)?);
    let (dgamma, dbeta) = (scope.sum_to(&products, &channels)?, scope.sum_to(&dy, &channels)?);
    let inputs = [&dy, &standard, &dgamma, &dbeta, &scale, &gamma.reshape(&channels)?];
    let dx = scope.map(inputs, |[dy, standard, dgamma, dbeta, scale, gamma]| {
        ((dy - (dbeta + standard * dgamma) / count) * scale * gamma).cast(x.dtype())
    })?;
    Ok(vec![dx, dgamma.reshape(gamma.shape())?, dbeta.reshape(gamma.shape())?])
}

fn gradient(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<Vec<NDArray>> {
    let ([x, gamma, beta], dy) = (arrays(call)?, call.upstream(0)?);
    let saved = call.optional_result(1).zip(call.optional_result(2));
    let inputs =
        [Some(x), Some(gamma), Some(beta), Some(&dy), saved.map(|saved| saved.0), saved.map(|saved| saved.1)];
    let mut gradients = match scope.is_taping() {
        true => spelled_out(scope, call)?,
        false => scope.call_all("batchnorm_training_bp", &inputs, call.args().given())?,
    };
    if call.optional_upstream(1).or(call.optional_upstream(2)).is_some() {
        let (mean, count) = (call.result(scope, 1)?, local_divisor(call));
        let inputs = [&gradients[0], x, &mean, &call.upstream(1)?, &call.upstream(2)?];
        gradients[0] = per_element(scope, call, inputs, |[dx, x, mean, dmean, dvariance]| {
            dx + (dmean + (x - mean) * dvariance * 2.0) / count
        })?;
    }
    Ok(gradients)
}

fn training(name: &str, doc: &str) -> Op {
    Op::new(name, doc).input(activations("x")).input(parameter("gamma")).input(parameter("beta")).arg(eps())
}

declare_ops![
    sampled(
        training(
            "batchnorm_training",
            "Normalises each channel of [N, C, ...] by its own mean and biased variance, then applies gamma and beta. \
             Both statistics are returned as float64.",
        )
        .outputs(["y", "mean", "variance"])
        .shape(|call| {
            let [y, statistic] = check_eps(call).and(check_shapes(call, None))?;
            Ok([y, statistic.clone(), statistic])
        })
        .composite(forward)
        .with_halves(Halves::Accepted)
        .gradient(gradient),
        |sample, _, channels| sample.random(channels).random(channels),
    ),
    sampled(
        training("batchnorm_training_bp", "The gradients of batchnorm_training. Passing its mean and variance saves a pass over x.")
            .input(Input::like("dy", 0))
            .input(statistic("mean").optional())
            .input(statistic("variance").optional())
            .outputs(["dx", "dgamma", "dbeta"])
            .shape(|call| {
                let are_paired = call.optional(4).is_some() == call.optional(5).is_some();
                ensure!(are_paired, Value, "`mean` and `variance` must be given together or not at all");
                let [dx, _] = check_eps(call).and(check_shapes(call, Some(3)))?;
                Ok([dx, call.input(1).clone(), call.input(2).clone()])
            })
            .composite(backward),
        |sample, shape, channels| sample.random(channels).random(channels).random(shape).random(channels).uniform(channels, 2.0, 6.0),
    )
    .sample(Sample::new().random(&[6, 3, 4]).random(&[3]).random(&[3]).random(&[6, 3, 4])),
];
