//! Random arrays and dropout. A seed gives the same numbers on every device.

mod distributions;
mod selections;
mod stream;

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::random::draws::{self, Distribution};

use crate::families::lists::{check_one_element, extents_in, if_determined, output_extents};
use crate::{prelude::*, record::BoundArgs};

fn distribution(args: BoundArgs<'_>) -> Result<Distribution> {
    Ok(match (args.get("probability")?, args.get("is_normal")?) {
        (Some(probability), _) => Distribution::Bernoulli(probability),
        (None, true) => Distribution::Normal,
        (None, false) => Distribution::Uniform,
    })
}

static DRAW: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("draw", "")
        .seeded()
        .arg(Param::ints("shape", ""))
        .arg(Param::dtype("dtype", DTypeSet::ALL, ""))
        .arg(Param::float("probability", "That of a bool being true."))
        .arg(Param::bool("is_normal", "").default(false))
        .shape(|call| Ok(ArrayType::new(call.arg("dtype")?, &call.arg::<Vec<usize>>("shape")?[..])))
        .cpu(|k| {
            let seed = match k.optional(0).map(|seed| seed.dtype()) {
                Some(DType::Int64) => k.read::<i64>(0)?[0] as u64,
                Some(_) => k.read::<u64>(0)?[0],
                None => k.arg("seed")?,
            };
            let dtype = k.outputs()[0].dtype();
            match distribution(k.args())? {
                Distribution::Bernoulli(probability) => draws::bernoulli(seed, probability, k.write(0)?),
                Distribution::Normal => {
                    dispatch!(dtype, T in ACCUMULATOR => draws::normal::<T>(seed, k.write(0)?))
                }
                Distribution::Uniform => {
                    dispatch!(dtype, T in ACCUMULATOR => draws::uniform::<T>(seed, k.write(0)?))
                }
            }
        })
        // SAFETY: kernels get dense operands, the shape rules check the seed, and `draw`'s callers pick the dtype.
        .cuda(|k| unsafe {
            draws::cuda(
                k.launcher(),
                distribution(k.args())?,
                (k.arg::<Option<u64>>("seed")?.unwrap_or(0), k.optional(0)),
                k.outputs()[0],
            )
        })
        .into()
});

/// The seed is the last input that an op declares.
fn seed_position(call: &Call<'_>) -> usize {
    call.args.op.inputs.len() - 1
}

fn draw(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    dtype: DType,
    shape: &[usize],
    args: Args,
) -> Result<NDArray> {
    let (mut args, seed) =
        (args.with("shape", shape).with("dtype", dtype), call.optional_array(seed_position(call)));
    if seed.is_none() {
        args = args.with("seed", call.arg::<u64>("seed")?);
    }
    Ok(scope.apply(&DRAW, &[seed], &args, &[])?.remove(0))
}

pub(super) fn probability(call: &Call<'_>, name: &str) -> Result<f64> {
    let probability = call.arg(name)?;
    ensure!((0.0..=1.0).contains(&probability), Value, "`{name}` must be from 0 to 1, not {probability}");
    Ok(probability)
}

fn generator(name: &str, doc: &str, dtypes: DTypeSet, check: fn(&Call<'_>) -> Result<()>) -> Op {
    Op::new(name, doc)
        .list("shape", "The extents of the result.")
        .arg(Param::dtype("dtype", dtypes, "The dtype of the result.").default(DType::Float32))
        .shape(move |call| {
            check(call).and(check_one_element(call, seed_position(call), "seed"))?;
            Ok(ArrayType::new(call.arg("dtype")?, extents_in(call, "shape", 0)?))
        })
        .stops_gradient()
        .sample(Sample::new().arg("shape", [3, 5]).arg("seed", 7))
}

const BOUNDS: [(usize, &str); 2] = [(1, "min"), (2, "max")];

fn check_bounds(call: &Call<'_>) -> Result<()> {
    BOUNDS.into_iter().try_for_each(|(position, name)| check_one_element(call, position, name))?;
    let (min, max): (f64, f64) = (call.arg("min")?, call.arg("max")?);
    let are_args = call.optional(1).or(call.optional(2)).is_none();
    ensure!(
        (max - min).is_finite() && (min <= max || !are_args),
        Value,
        "no numbers run from {min} up to {max}"
    );
    Ok(())
}

fn uniform(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let dtype = call.output(0)?.dtype;
    let wide = if dtype.is_float() { dtype.accumulator() } else { DType::Float64 };
    let unit = draw(scope, call, wide, &output_extents(call)?, Args::new())?;
    let has_inputs = call.optional(1).or(call.optional(2)).is_some();
    if dtype == wide && !has_inputs && [call.arg::<f64>("min")?, call.arg("max")?] == [0.0, 1.0] {
        return Ok([unit]);
    }
    let [min, max] = BOUNDS.map(|(position, name)| match call.optional_array(position) {
        Some(bound) => bound.reshape(&[]),
        None => NDArray::from_scalars(wide, &[], [Scalar::Float(call.arg(name)?)]),
    });
    // Just over half the spacing of the dtype's numbers above 1, which keeps rounding from reaching `max`.
    let margin = 0.51
        * match dtype {
            DType::Float16 => 2f64.powi(-10),
            DType::BFloat16 => 2f64.powi(-7),
            DType::Float32 => f32::EPSILON.into(),
            _ => f64::EPSILON,
        };
    Ok([scope.map([&unit, &min?, &max?], |[unit, min, max]| {
        let [min, max] = [min, max].map(|bound| bound.cast(wide));
        let value = (unit * (max - min) + min).min((max - max.abs() * margin).max(min));
        if dtype.is_float() { value } else { value.floor() }.cast(dtype)
    })?])
}

fn normal(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (dtype, mean, stddev) = (call.output(0)?.dtype, call.arg::<f64>("mean")?, call.arg::<f64>("stddev")?);
    let standard =
        draw(scope, call, dtype.accumulator(), &output_extents(call)?, Args::new().with("is_normal", true))?;
    if [mean, stddev] == [0.0, 1.0] {
        return Ok([scope.cast(&standard, dtype)?]);
    }
    Ok([scope.map([&standard], |[standard]| (standard * stddev + mean).cast(dtype))?])
}

fn noise_shape(call: &Call<'_>) -> Result<Shape> {
    let x = &call.input(0).shape;
    if call.ints("noise_shape")?.is_none() {
        return Ok(x.clone());
    }
    let noise = extents_in(call, "noise_shape", 1)?;
    ensure!(noise.broadcasts_to(x), Shape, "`noise_shape` {noise} does not broadcast to x {x}");
    Ok(noise)
}

/// Which elements a dropout keeps, in its noise shape.
fn kept_elements(scope: &mut Scope<'_>, call: &Call<'_>, keep: f64) -> Result<NDArray> {
    draw(scope, call, DType::Bool, &noise_shape(call)?.extents()?, Args::new().with("probability", keep))
}

fn dropout(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    if !call.arg::<bool>("training")? {
        return Ok([scope.map([call.array(0)?], |[x]| x)?]);
    }
    let (keep, output) = (probability(call, "keep_probability")?, scope.output(call, 0)?);
    let kept = kept_elements(scope, call, keep)?;
    let scale = if keep == 0.0 { 0.0 } else { keep.recip() };
    scope.map_into(&output, [call.array(0)?, &kept], |[x, kept]| kept.select(x * scale, 0.0))?;
    Ok([output])
}

declare_ops![
    generator(
        "random_uniform",
        "Numbers spread evenly from min up to but not including max.",
        DTypeSet::NUMERIC,
        check_bounds
    )
    .input(Input::new("min", DTypeSet::NUMERIC).optional())
    .input(Input::like("max", 1).optional())
    .seeded()
    .aliases(["randomuniform"])
    .arg(Param::float("min", "The least value, unless it is an input.").default(0.0))
    .arg(Param::float("max", "The bound above, unless it is an input.").default(1.0))
    .composite(uniform)
    .sample(Sample::new().values(&[2], [2, 7]).values(&[], [2]).values(&[], [9]).values(&[], [11])),
    generator(
        "random_normal",
        "Normally distributed numbers, within 5.8 standard deviations of the mean.",
        DTypeSet::FLOAT,
        |call| {
            let stddev: f64 = call.arg("stddev")?;
            ensure!(stddev >= 0.0, Value, "`stddev` must not be negative, but is {stddev}");
            Ok(())
        }
    )
    .seeded()
    .aliases(["randomnormal"])
    .arg(Param::float("mean", "The mean.").default(0.0))
    .arg(Param::float("stddev", "The standard deviation.").default(1.0))
    .composite(normal)
    .sample(Sample::new().values(&[2], [2, 7]).values(&[], [11]).arg("mean", 1).arg("stddev", 2)),
    generator("random_bernoulli", "1 with some probability, and else 0.", DTypeSet::ALL, |call| {
        probability(call, "probability").map(drop)
    })
    .seeded()
    .arg(Param::float("probability", "The chance of a 1.").default(0.5))
    .composite(|scope, call| {
        let args = Args::new().with("probability", call.arg::<f64>("probability")?);
        let outcomes = draw(scope, call, DType::Bool, &output_extents(call)?, args)?;
        Ok([scope.cast(&outcomes, call.output(0)?.dtype)?])
    })
    .sample(Sample::new().values(&[2], [2, 7]).values(&[], [11]).arg("probability", 0.3)),
    Op::new("dropout", "Sets elements to 0 at random, and divides the others by keep_probability.")
        .input(Input::new("x", DTypeSet::FLOAT))
        .list("noise_shape", "The shape of the choices, which broadcasts to x; unset, that of x.")
        .seeded()
        .arg(Param::float("keep_probability", "The chance that an element is kept.").required())
        .arg(Param::bool("training", "If false, x passes unchanged. A trainer switches it.").default(true))
        .shape(|call| {
            probability(call, "keep_probability").and(check_one_element(
                call,
                seed_position(call),
                "seed",
            ))?;
            if_determined(noise_shape(call)).map(|_| call.input(0).clone())
        })
        .composite(dropout)
        .bp_with(Bp::new().upstream_at(1))
        .sample(Sample::new().random(&[3, 5]).arg("keep_probability", 0.6))
        .sample(
            Sample::new().random(&[4, 3]).values(&[2], [4, 1]).values(&[], [5]).arg("keep_probability", 0.5)
        ),
];
