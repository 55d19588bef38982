//! Evenly spaced numbers.

use super::creation::single_value;
use crate::{
    families::{
        indexing::positions::{counting, whole},
        lists::{check_one_element, host_integers, if_determined, number, required_extent},
    },
    prelude::*,
};

const RANGE_BOUNDS: [&str; 3] = ["start", "limit", "step"];

fn range_bounds(call: &Call<'_>) -> Result<[Scalar; 3]> {
    let given = |position: usize| number(call, RANGE_BOUNDS[position], position);
    let step = given(2)?.unwrap_or(Scalar::Int(1));
    match (given(0)?, given(1)?) {
        (start, Some(limit)) => Ok([start.unwrap_or(Scalar::Int(0)), limit, step]),
        (Some(limit), None) if call.optional(0).is_some() => Ok([Scalar::Int(0), limit, step]),
        _ => bail!(Value, "`limit` is required, as an input or as an arg"),
    }
}

fn range_len(bounds @ [start, limit, step]: [Scalar; 3]) -> Result<usize> {
    let is_valid = step.to_f64() != 0.0 && bounds.iter().all(|bound| bound.to_f64().is_finite());
    ensure!(is_valid, Value, "no range runs from {start} to {limit} in steps of {step}");
    let count = match bounds {
        [Scalar::Int(start), Scalar::Int(limit), Scalar::Int(step)] => {
            (limit - start + step - step.signum()) / step
        }
        _ => ((limit.to_f64() - start.to_f64()) / step.to_f64()).ceil() as i128,
    };
    Ok(usize::try_from(count.max(0)).unwrap_or(usize::MAX))
}

fn range_type(call: &Call<'_>) -> Result<ArrayType> {
    let bounds = if_determined(range_bounds(call))?;
    let is_fractional = bounds.iter().flatten().any(|bound| matches!(bound, Scalar::Float(_)));
    let own = call
        .inputs()
        .next()
        .map_or(if is_fractional { DType::Float32 } else { DType::Int64 }, |input| input.dtype);
    let dtype = call.arg::<Option<DType>>("dtype")?.unwrap_or(own);
    Ok(ArrayType::new(
        dtype,
        [bounds.map(range_len).transpose()?.map_or_else(|| counted_extent(call), Dim::Known)],
    ))
}

/// The extent that a range counts up to, from 0 in steps of 1.
fn counted_extent(call: &Call<'_>) -> Dim {
    let is = |position: usize, value: i128| {
        number(call, RANGE_BOUNDS[position], position)
            .is_ok_and(|given| given.is_none_or(|given| given == Scalar::Int(value)))
    };
    match call.entries_of(1).as_deref() {
        Some([limit]) if is(0, 0) && is(2, 1) => limit.extent(),
        _ => Dim::Unknown,
    }
}

fn range(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ([start, limit, step], output) = (range_bounds(call)?, scope.output(call, 0)?);
    let places = counting(scope, output.len())?;
    scope.map_into(&output, [&places], |[place]| match (start, step) {
        // Wrapping arithmetic is exact wherever the term itself fits.
        (Scalar::Int(start), Scalar::Int(step)) => {
            let term = place * Scalar::Int((step as i64).into()) + Scalar::Int((start as i64).into());
            if start >= 0 && limit.to_f64() >= 0.0 { term.cast(DType::UInt64) } else { term }
        }
        _ => place.cast(DType::Float64) * step + start,
    })?;
    Ok([output])
}

fn lin_space_type(call: &Call<'_>) -> Result<ArrayType> {
    for (position, name) in ["start", "stop"].into_iter().enumerate() {
        check_one_element(call, position, name)?;
        let is_given = call.optional(position).is_some() || call.args().given().get(name).is_some();
        ensure!(is_given, Value, "`{name}` is required, as an input or as an arg");
    }
    let own = call.optional(0).map_or(DType::Float32, |start| start.dtype);
    Ok(ArrayType::new(call.arg::<Option<DType>>("dtype")?.unwrap_or(own), [required_extent(call, "count")?]))
}

fn lin_space(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let output = scope.output(call, 0)?;
    let (places, last) = (counting(scope, output.len())?, whole(output.len().max(2) - 1));
    let start = single_value(scope, call, "start", 0, DType::Float64)?;
    let stop = single_value(scope, call, "stop", 1, DType::Float64)?;
    scope.map_into(&output, [&places, &start, &stop], |[place, start, stop]| {
        place.eq(last).select(stop, start + (stop - start) * place / last)
    })?;
    Ok([output])
}

declare_ops![
    Op::new("range", "The numbers from start up to but not including limit. A single input is the limit.")
        .input(Input::new("start", DTypeSet::NUMERIC).optional().host())
        .input(Input::new("limit", DTypeSet::NUMERIC).optional().host())
        .input(Input::new("step", DTypeSet::NUMERIC).optional().host())
        .arg(Param::number("start", "The first number; unset, 0."))
        .arg(Param::number("limit", "The number to stop before."))
        .arg(Param::number("step", "The difference between neighbours; unset, 1."))
        .arg(Param::dtype(
            "dtype",
            DTypeSet::NUMERIC,
            "The dtype of the result; unset, that of the first input, or int64 or float32 by the args."
        ))
        .shape(range_type)
        .composite(range)
        .sample(Sample::new().values(&[], [2]).values(&[], [19]).values(&[], [3]))
        .sample(Sample::new().arg("start", 5).arg("limit", 1).arg("step", -0.5)),
    Op::new("lin_space", "count evenly spaced numbers from start up to and including stop.")
        .input(Input::new("start", DTypeSet::NUMERIC).optional())
        .input(Input::like("stop", 0).optional())
        .input(host_integers("count"))
        .arg(Param::number("start", "The first number."))
        .arg(Param::number("stop", "The last number, unless there is only one."))
        .arg(Param::count("count", "How many numbers."))
        .arg(Param::dtype(
            "dtype",
            DTypeSet::NUMERIC,
            "The dtype of the result; unset, that of the input start, or float32."
        ))
        .shape(lin_space_type)
        .composite(lin_space)
        .sample(Sample::new().random(&[]).random(&[]).values(&[], [5])),
];
