//! `nll_loss`.

use crate::{families::indexing::bounds::below, prelude::*, views::with_unit_axis};

fn loss_type(call: &Call<'_>) -> Result<ArrayType> {
    let (ArrayType { dtype, shape: x, .. }, labels) = (call.input(0), &call.input(1).shape);
    let misfit = || error!(Shape, "`labels` {labels} must have the shape of `log_probs` {x} without axis 1");
    if x.len() < 2 || labels.len() + 1 != x.len() {
        return Err(misfit());
    }
    let dims = x[..1].iter().chain(&x[2..]).zip(labels.iter());
    let each =
        dims.map(|(&own, &other)| own.unify(other, "").map_err(|_| misfit())).collect::<Result<_>>()?;
    if call.optional(2).is_some() {
        call.dims::<1>(2)?[0].unify(x[1], "the numbers of classes in `weights` and `log_probs`")?;
    }
    Ok(ArrayType::new(*dtype, if call.arg::<&str>("reduction")? == "none" { each } else { Shape::default() }))
}

/// Whether each label counts, the labels with 0 for those that do not, and their weights.
fn weighted_labels(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let (x, labels) = (call.array(0)?, call.array(1)?);
    let (wide, ignored) = (x.dtype().accumulator(), call.arg::<Option<i64>>("ignore_index")?);
    let [counts, labels] = scope.map_many([labels], |[label]| {
        let counts = match ignored {
            Some(ignored) => label.cast(DType::Int64).ne(Scalar::Int(ignored.into())),
            None => label.eq(label),
        };
        [counts, counts.select(label, 0.0)]
    })?;
    let labels = below(scope, &labels, x.shape()[1])?;
    let weights = match call.optional_array(2) {
        Some(by_class) => {
            let weights = scope.call("gather", &[by_class, &labels], &Args::new())?;
            scope.map([&counts, &weights], |[counts, weight]| counts.select(weight.cast(wide), 0.0))?
        }
        None => scope.map([&counts], |[counts]| counts.cast(wide))?,
    };
    Ok([counts, labels, weights])
}

fn loss(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, [counts, labels, weights]) = (call.array(0)?, weighted_labels(scope, call)?);
    let wide = x.dtype().accumulator();
    // Classes that lie last in memory are gathered there, without a copy.
    let axis = if x.strides()[1] == 1 { x.rank() - 1 } else { 1 };
    let by_class =
        x.permute(&Vec::from_iter([0].into_iter().chain(2..=axis).chain([1]).chain(axis + 1..x.rank())))?;
    let indices = with_unit_axis(&labels, axis)?;
    let picked = scope.call("gather_elements", &[&by_class, &indices], &Args::new().with("axis", axis))?;
    // Selecting keeps an infinity at an ignored place out of the sum.
    let losses = scope
        .map([&counts, &picked.reshape(labels.shape())?, &weights], |[counts, picked, weight]| {
            -counts.select(picked.cast(wide), 0.0) * weight
        })?;
    let mut sum = |array| scope.call("reduce_sum", &[array], &Args::new());
    let loss = match call.arg("reduction")? {
        "none" => losses,
        "sum" => sum(&losses)?,
        _ => {
            let (total, weight) = (sum(&losses)?, sum(&weights)?);
            scope.map([&total, &weight], |[total, weight]| total / weight)?
        }
    };
    Ok([scope.cast(&loss, x.dtype())?])
}

/// A formula, where the derived gradient would scatter into zeros. That of a softmax before it then takes it in.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Gradients> {
    if backward.wants(2) {
        return backward.derived(scope);
    }
    let (x, [counts, labels, weights]) = (backward.array(0)?, weighted_labels(scope, backward)?);
    let mut dy = scope.cast(&backward.upstream(0)?, weights.dtype())?;
    if backward.arg::<&str>("reduction")? == "mean" {
        let total = scope.call("reduce_sum", &[&weights], &Args::new())?;
        dy = scope.map([&dy, &total], |[dy, total]| dy / total)?;
    }
    let slopes =
        scope.map([&counts, &weights, &dy], |[counts, weight, dy]| counts.select(-(weight * dy), 0.0))?;
    let along = Extents::from_iter(x.shape()[1..2].iter().copied().chain((2..x.rank()).map(|_| 1)));
    let classes = NDArray::from_slice(&try_collect(0..x.shape()[1] as i64)?, &along)?;
    let (labels, dx) =
        (scope.cast(&labels, DType::Int64)?, scope.allocate_like(x.dtype(), x.shape(), [x].into_iter())?);
    let inputs = [&classes, &with_unit_axis(&labels, 1)?, &with_unit_axis(&slopes, 1)?];
    scope.map_into(&dx, inputs, |[class, label, slope]| class.eq(label).select(slope, 0.0))?;
    Ok(vec![Some(dx)])
}

declare_ops![
    Op::new(
        "nll_loss",
        "The negative log-likelihood of labels, where axis 1 of log_probs is the class. A label that is not a \
         class is an error."
    )
    .input(Input::new("log_probs", DTypeSet::FLOAT))
    .input(Input::new("labels", DTypeSet::INTEGER))
    .input(Input::like("weights", 0).optional())
    .outputs(["loss"])
    .arg(
        Param::choice("reduction", &["mean", "sum", "none"], "The mean divides by the labels' total weight.")
            .default("mean")
    )
    .arg(Param::int("ignore_index", "A label whose loss and weight are 0."))
    .shape(loss_type)
    .composite(loss)
    .gradient(gradient)
    .sample(Sample::new().random(&[4, 5]).uniform(&[4], 0.0, 4.0).uniform(&[5], 0.5, 2.0))
    .sample(
        Sample::new().random(&[2, 5, 3]).uniform(&[2, 3], 0.0, 4.0).arg("ignore_index", 1).arg("reduction", "none")
    ),
];
