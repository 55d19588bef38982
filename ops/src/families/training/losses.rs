//! ND4J's losses, each with its `_grad` form.

use std::f64::consts::TAU;

use crate::{
    families::{elementwise::activation::softplus, wide::Wide},
    prelude::*,
};

const REDUCTIONS: &[&str] = &["none", "sum", "mean_by_weight", "mean_by_nonzero_weight"];
const ANY: [f64; 2] = [-3.0, 3.0];
const PROBABILITY: [f64; 2] = [0.1, 0.9];

/// The shape of the first input, which the labels at `position` must share.
fn labelled_shape(call: &Call<'_>, position: usize) -> Result<Shape> {
    let (x, labels) = (&call.input(0).shape, &call.input(position).shape);
    ensure!(
        x.agrees_with(labels),
        Shape,
        "`labels` has shape {labels}, but `{}` has shape {x}",
        call.input_name(0)
    );
    Ok(x.clone())
}

fn without_axis(shape: &Shape, axis: i64) -> Result<Shape> {
    Ok(AxisSet::new(&[axis], shape.len())?.complement(shape.len()).iter().map(|axis| shape[axis]).collect())
}

/// A loss of (predictions, weights, labels). `shape` gives the shape of the terms that `terms` computes, and
/// `sample_weights` broadcasts to those of `[2, 3, 3]` predictions.
fn weighted(
    op: Op,
    (first, [low, high]): (&str, [f64; 2]),
    shape: fn(&Call<'_>, Shape) -> Result<Shape>,
    sample_weights: &[usize],
    terms: impl Fn(&mut Scope<'_>, &Call<'_>, [&NDArray; 2]) -> Result<NDArray> + Send + Sync + 'static,
) -> Op {
    let sample = |reduction: &str, weights: &[usize]| {
        let sample = Sample::new().uniform(&[2, 3, 3], low, high).uniform(weights, 0.5, 2.0);
        sample.uniform(&[2, 3, 3], 0.0, 1.0).arg("reduction", reduction)
    };
    op.input(Input::new(first, DTypeSet::FLOAT))
        .input(Input::like("weights", 0))
        .input(Input::like("labels", 0))
        .outputs(["loss"])
        .arg(
            Param::choice(
                "reduction",
                REDUCTIONS,
                "What becomes of the weighted terms. A mean divides their sum by the total weight, or by the number \
                 of terms whose weight is not 0, and is 0 if that is.",
            )
            .default("mean_by_nonzero_weight"),
        )
        .shape(move |call| {
            let (terms, weights) = (shape(call, labelled_shape(call, 2)?)?, &call.input(1).shape);
            ensure!(weights.broadcasts_to(&terms), Shape, "`weights` {weights} does not broadcast to the losses {terms}");
            let is_reduced = call.arg::<&str>("reduction")? != "none";
            Ok(ArrayType::new(call.input(0).dtype, if is_reduced { Shape::default() } else { terms }))
        })
        .wide_composite(move |scope, call, inputs| {
            let [predictions, weights, labels] = inputs.first()?;
            let terms = terms(scope, call, [predictions, labels])?;
            Ok([reduce(scope, &terms, weights, call.arg("reduction")?)?])
        })
        .bp_with(Bp::loss())
        .sample(sample("none", sample_weights))
        .sample(sample("mean_by_weight", sample_weights))
        .sample(sample("mean_by_nonzero_weight", &[]))
}

fn reduce(scope: &mut Scope<'_>, terms: &NDArray, weights: &NDArray, reduction: &str) -> Result<NDArray> {
    let weighted = scope.map([terms, weights], |[term, weight]| term * weight)?;
    if reduction == "none" {
        return Ok(weighted);
    }
    let total = scope.call("reduce_sum", &[&weighted], &Args::new())?;
    let shares = match reduction {
        "sum" => return Ok(total),
        "mean_by_weight" => weights.clone(),
        _ => scope.map([weights], |[weight]| weight.ne(0.0).cast(weight.dtype()))?,
    };
    let (share, repeats) =
        (scope.call("reduce_sum", &[&shares], &Args::new())?, terms.len() / weights.len().max(1));
    scope.map([&total, &share], |[total, share]| {
        let divisor = share * repeats as f64;
        divisor.ne(0.0).select(total / divisor.ne(0.0).select(divisor, 1.0), 0.0)
    })
}

/// A weighted loss with a term for each element, from the prediction, the label and `arg`'s value.
fn elementwise(
    name: &str,
    doc: &str,
    first: (&str, [f64; 2]),
    arg: Option<Param>,
    term: for<'e> fn(Expr<'e>, Expr<'e>, f64) -> Expr<'e>,
) -> Op {
    let arg_name = arg.as_ref().map(|arg| arg.name.clone());
    weighted(
        arg.into_iter().fold(Op::new(name, doc), Op::arg),
        first,
        |_, shape| Ok(shape),
        &[3],
        move |scope, call, inputs| {
            let value = arg_name.as_ref().map_or(Ok(0.0), |name| call.arg(name))?;
            scope.map(inputs, |[prediction, label]| term(prediction, label, value))
        },
    )
}

fn label_smoothing() -> Param {
    Param::float("label_smoothing", "The share of each label that is spread evenly over the classes.")
        .default(0.0)
}

fn cross_entropy(
    scope: &mut Scope<'_>,
    [logits, labels]: [&NDArray; 2],
    axis: i64,
    smoothing: f64,
) -> Result<NDArray> {
    let spread = smoothing / logits.shape()[normalize_axis(axis, logits.rank())?].max(1) as f64;
    let log_probabilities = scope.call("log_softmax", &[logits], &Args::new().with("axis", axis))?;
    let terms = scope.map([&log_probabilities, labels], |[log_probability, label]| {
        let label = label * (1.0 - smoothing) + spread;
        // A class that is ruled out adds nothing, unless it is labelled.
        let counts = label.ne(0.0) | log_probability.ne(f64::NEG_INFINITY);
        counts.select(-log_probability, 0.0) * label
    })?;
    scope.call("reduce_sum", &[&terms], &Args::new().with("axes", axis))
}

fn sparse_cross_entropy(scope: &mut Scope<'_>, _: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 1]> {
    let [labels, logits] = inputs.first()?;
    let rows = scope.reshape(logits, &[labels.len(), logits.shape()[labels.rank()]])?;
    let (log_probabilities, labels) =
        (scope.call("log_softmax", &[&rows], &Args::new())?, scope.reshape(labels, &[labels.len()])?);
    Ok([scope.call("nll_loss", &[&log_probabilities, &labels], &Args::new().with("reduction", "none"))?])
}

fn log_poisson(scope: &mut Scope<'_>, call: &Call<'_>, inputs: [&NDArray; 2]) -> Result<NDArray> {
    let is_full: bool = call.arg("full")?;
    scope.map(inputs, |[log_rate, count]| {
        let loss = log_rate.exp() - count * log_rate;
        let large = count.gt(1.0).select(count, 1.0);
        let stirling = large * large.log() - large + (large * TAU).log() * 0.5;
        if is_full { loss + count.gt(1.0).select(stirling, 0.0) } else { loss }
    })
}

fn cosine_distance(scope: &mut Scope<'_>, call: &Call<'_>, inputs: [&NDArray; 2]) -> Result<NDArray> {
    let products = scope.map(inputs, |[prediction, label]| prediction * label)?;
    let along = Args::new().with("axes", call.arg::<i64>("axis")?).with("keep_dims", true);
    let cosines = scope.call("reduce_sum", &[&products], &along)?;
    scope.map([&cosines], |[cosine]| 1.0 - cosine)
}

/// The mean square of the differences between a row's errors is twice their unbiased variance.
fn pairwise_squares(scope: &mut Scope<'_>, _: &Call<'_>, inputs: [&NDArray; 2]) -> Result<NDArray> {
    let errors = scope.map(inputs, |[prediction, label]| prediction - label)?;
    let (mut shape, len) = (vec![1; errors.rank()], errors.shape()[1..].iter().product());
    shape[0] = errors.shape()[0];
    let (rows, along) = (scope.reshape(&errors, &[shape[0], len])?, Args::new().with("axes", 1));
    let variances = match len {
        0 => scope.call("reduce_sum", &[&rows], &along)?,
        _ => scope.call("reduce_variance", &[&rows], &along.with("bias_corrected", len > 1))?,
    };
    scope.map([&variances.reshape(&shape)?], |[variance]| variance * 4.0)
}

declare_ops![
    elementwise("absolute_difference_loss", "|predictions - labels|, weighted and reduced.", ("predictions", ANY), None, |x, label, _| (x - label).abs()),
    elementwise("mean_sqerr_loss", "(predictions - labels) squared, weighted and reduced.", ("predictions", ANY), None, |x, label, _| (x - label) * (x - label)),
    elementwise(
        "huber_loss",
        "Half the squared error, continued in a straight line past delta, weighted and reduced.",
        ("predictions", ANY),
        Some(Param::float("delta", "The error at which the loss becomes linear.").default(1.0)),
        |x, label, delta| {
            let error = (x - label).abs();
            error.le(delta).select(error * error * 0.5, (error - 0.5 * delta) * delta)
        },
    ),
    elementwise(
        "log_loss",
        "The binary cross-entropy of probabilities, weighted and reduced.",
        ("predictions", PROBABILITY),
        Some(Param::float("epsilon", "Added to each probability before its logarithm is taken.").default(1e-7)),
        |p, label, epsilon| (label - 1.0) * (1.0 - p + epsilon).log() - label * (p + epsilon).log(),
    ),
    elementwise(
        "sigm_cross_entropy_loss",
        "The binary cross-entropy of sigmoid(logits), weighted and reduced.",
        ("logits", ANY),
        Some(label_smoothing()),
        |x, label, smoothing| softplus(x) - x * (label * (1.0 - smoothing) + 0.5 * smoothing),
    ),
    elementwise("hinge_loss", "max(0, 1 - (2 * labels - 1) * logits), weighted and reduced.", ("logits", ANY), None, |x, label, _| {
        let shortfall = 1.0 - (label * 2.0 - 1.0) * x;
        shortfall.le(0.0).select(x.constant(0.0), shortfall)
    }),
    weighted(
        Op::new("log_poisson_loss", "exp(log_predictions) - labels * log_predictions, weighted and reduced.").arg(
            Param::bool("full", "Adds Stirling's approximation of log(labels!) for labels above 1. ND4J adds it for all, which gives NaN at 0.")
                .default(false),
        ),
        ("log_predictions", ANY),
        |_, shape| Ok(shape),
        &[3],
        log_poisson,
    )
    .sample(Sample::new().random(&[3, 5]).values(&[], [0.5]).uniform(&[3, 5], 0.0, 6.0).arg("full", true)),
    weighted(
        Op::new(
            "cosine_distance_loss",
            "1 - the dot product of predictions and labels along an axis, weighted and reduced. Both should have unit \
             length. The axis is kept, with extent 1.",
        )
        .arg(Param::int("axis", "The axis of the vectors.").default(-1)),
        ("predictions", [-1.0, 1.0]),
        |call, mut shape| {
            let axis = normalize_axis(call.arg("axis")?, shape.len())?;
            shape[axis] = 1.into();
            Ok(shape)
        },
        &[3, 1],
        cosine_distance,
    ),
    weighted(
        Op::new(
            "mean_pairwssqerr_loss",
            "For each index of the first axis, twice the mean squared difference between two of its errors, weighted and \
             reduced. The other axes are kept, with extent 1.",
        ),
        ("predictions", ANY),
        |_, mut shape| {
            ensure!(!shape.is_empty(), Shape, "`predictions` must have a batch axis, but is a scalar");
            shape[1..].fill(1.into());
            Ok(shape)
        },
        &[2, 1, 1],
        pairwise_squares,
    ),
    Op::new(
        "weighted_cross_entropy_with_logits",
        "The binary cross-entropy of sigmoid(logits), with the term of the positive class scaled by `weights`.",
    )
    .input(Input::new("targets", DTypeSet::FLOAT))
    .input(Input::like("logits", 0))
    .input(Input::like("weights", 0))
    .outputs(["loss"])
    .map(|[target, x, weight], _| Ok((1.0 - target) * softplus(x) + weight * target * softplus(-x)))
    .sample(Sample::new().uniform(&[3, 5], 0.0, 1.0).random(&[3, 5]).uniform(&[5], 0.5, 2.0)),
    weighted(
        Op::new(
            "softmax_cross_entropy_loss",
            "The cross-entropy of softmax(logits) along the last axis, weighted and reduced. Smoothing counts the \
             classes on that axis, where ND4J takes the extent of axis 1.",
        )
        .arg(label_smoothing()),
        ("logits", ANY),
        |_, shape| without_axis(&shape, -1),
        &[3],
        |scope, call, inputs| cross_entropy(scope, inputs, -1, call.arg("label_smoothing")?),
    ),
    Op::new("softmax_cross_entropy_loss_with_logits", "The cross-entropy of softmax(logits) along an axis.")
        .input(Input::new("logits", DTypeSet::FLOAT))
        .input(Input::like("labels", 0))
        .outputs(["loss"])
        .arg(Param::int("axis", "The axis of the classes.").default(-1))
        .shape(|call| Ok(ArrayType::new(call.input(0).dtype, without_axis(&labelled_shape(call, 1)?, call.arg("axis")?)?)))
        .wide_composite(|scope, call, inputs| Ok([cross_entropy(scope, inputs.first()?, call.arg("axis")?, 0.0)?]))
        .bp_with(Bp::loss())
        .sample(Sample::new().random(&[2, 5, 3]).uniform(&[2, 5, 3], 0.0, 1.0).arg("axis", 1)),
    Op::new(
        "sparse_softmax_cross_entropy_loss_with_logits",
        "The cross-entropy of softmax(logits) along the last axis, with each label the number of a class.",
    )
    .input(Input::new("labels", DTypeSet::INTEGER))
    .input(Input::new("logits", DTypeSet::FLOAT))
    .outputs(["loss"])
    .shape(|call| {
        let (labels, logits) = (&call.input(0).shape, call.input(1));
        let fits = labels.agrees_with(&without_axis(&logits.shape, -1)?);
        ensure!(fits, Shape, "`labels` {labels} must have the shape of `logits` {} less its last axis", logits.shape);
        Ok(ArrayType::new(logits.dtype, labels.clone()))
    })
    .wide_composite(sparse_cross_entropy)
    .bp_with(Bp::loss())
    .sample(Sample::new().uniform(&[2, 3], 0.0, 4.0).random(&[2, 3, 5])),
    Op::new("l2_loss", "Half the sum of squares.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .outputs(["loss"])
        .shape(|call| Ok(ArrayType::new(call.input(0).dtype, Shape::default())))
        .wide_composite(|scope, _, inputs| {
            let total = scope.call("reduce_sqnorm", &inputs.first::<1>()?, &Args::new())?;
            Ok([scope.map([&total], |[total]| total * 0.5)?])
        })
        .sample(Sample::new().random(&[3, 5])),
];
