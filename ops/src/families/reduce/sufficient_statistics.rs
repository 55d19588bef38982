//! Moments in two steps, between which the sums of several arrays can be added.

use super::reduction::{axes, over_axes, reduced_type, term_count};
use crate::{
    families::{
        shape::creation::repeated,
        wide::{Wide, keeping},
    },
    prelude::*,
};

fn statistics_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let (sums, scalar) = (reduced_type(call)?, ArrayType::new(call.input(0).dtype, Shape::default()));
    let shift = call.arg::<Option<f64>>("shift")?.map(|_| scalar.clone());
    Ok([scalar, sums.clone(), sums].into_iter().chain(shift).collect())
}

fn statistics(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<Vec<NDArray>> {
    let ([x], shift, args) = (inputs.first()?, call.arg::<Option<f64>>("shift")?, keeping(axes(call)?));
    let shifted = shift.map_or_else(|| Ok(x.clone()), |shift| scope.map([x], |[x]| x - shift))?;
    let mut outputs = vec![
        repeated(scope, x.dtype(), Scalar::Float(term_count(call)?), &[])?,
        scope.call("reduce_sum", &[&shifted], &args)?,
        scope.call("reduce_sqnorm", &[&shifted], &args)?,
    ];
    outputs.extend(shift.map(|shift| repeated(scope, x.dtype(), Scalar::Float(shift), &[])).transpose()?);
    Ok(outputs)
}

declare_ops![
    over_axes(
        "sufficient_statistics",
        "How many values there are, their sum and the sum of their squares, for normalize_moments.",
        DTypeSet::FLOAT,
        [-4.0, 4.0]
    )
    .outputs(["count", "sum", "squares", "shift"])
    .arg(Param::float(
        "shift",
        "Subtracted from each value first, and given as a fourth output. ND4J only does the latter."
    ))
    .shape(statistics_types)
    .wide_composite(statistics)
    .tolerance(4.0)
    .sample(Sample::new().random(&[3, 5]).arg("axes", 0).arg("shift", 0.5)),
    Op::new("normalize_moments", "The mean and the variance, from what sufficient_statistics gives.")
        .input(Input::new("count", DTypeSet::NUMERIC))
        .input(Input::new("sum", DTypeSet::FLOAT))
        .input(Input::like("squares", 1))
        .outputs(["mean", "variance"])
        .arg(Param::float("shift", "What was subtracted from each value.").default(0.0))
        .shape(|call| {
            let [count, sum, squares] = [0, 1, 2].map(|position| &call.input(position).shape);
            Ok(vec![ArrayType::new(call.input(1).dtype, sum.broadcast(squares)?.broadcast(count)?); 2])
        })
        .composite(|scope, call| {
            let shift: f64 = call.arg("shift")?;
            scope.map_many([call.array(0)?, call.array(1)?, call.array(2)?], |[count, sum, squares]| {
                // The variance may be a small difference of large numbers.
                let [count, wide_sum, squares] = [count, sum, squares].map(|x| x.cast(DType::Float64));
                let mean = wide_sum / count;
                [mean + shift, squares / count - mean * mean].map(|moment| moment.cast(sum.dtype()))
            })
        })
        .sample(Sample::new().values(&[], [4]).random(&[2, 3]).uniform(&[2, 3], 5.0, 9.0).arg("shift", 1)),
];
