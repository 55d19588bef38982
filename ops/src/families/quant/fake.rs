//! Fake quantisation: floats rounded to the values that integers of a few bits would stand for.

use crate::{
    families::{indexing::bounds::checked, lists::check_one_element, shape::creation::single_value},
    prelude::*,
};

const BOUNDS: [(usize, &str); 2] = [(1, "min"), (2, "max")];

/// The lowest and the highest integer.
fn codes(call: &Call<'_>) -> Result<[f64; 2]> {
    let bits: u64 = call.arg("bits")?;
    ensure!((2..=16).contains(&bits), Value, "`bits` must be from 2 to 16, not {bits}");
    Ok([call.arg::<bool>("narrow_range")?.into(), f64::from((1 << bits) - 1)])
}

/// The range, shifted so that 0 is one of its values, and the step between them.
fn nudged_range(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let ([lowest, highest], wide) = (codes(call)?, call.input(0).dtype.accumulator());
    let mut bound = |(position, name): (usize, &str)| match call.optional_array(position) {
        Some(bounds) if bounds.len() != 1 => scope.cast(bounds, wide),
        _ => single_value(scope, call, name, position, wide),
    };
    let (min, max) = (bound(BOUNDS[0])?, bound(BOUNDS[1])?);
    let width = scope.map([&min, &max], |[min, max]| max - min)?;
    let width =
        checked(scope, &width, |width| width.ge(0.0), "element {} of `min` is not at most that of `max`")?;
    scope.map_many([&min, &width], |[min, width]| {
        let step = width / (highest - lowest);
        // A range of no width holds only 0, whatever the step.
        let divisor = step.ne(0.0).select(step, 1.0);
        let zero = ((lowest - min / divisor).max(lowest).min(highest) + 0.5).floor();
        [(lowest - zero) * step, (highest - zero) * step, divisor]
    })
}

fn quantize(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let ([low, high, step], output) = (nudged_range(scope, call)?, scope.output(call, 0)?);
    scope.map_into(&output, [call.array(0)?, &low, &high, &step], |[x, low, high, step]| {
        ((x.max(low).min(high) - low) / step + 0.5).floor() * step + low
    })?;
    Ok([output])
}

fn straight_through(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Gradients> {
    let [low, high, _] = nudged_range(scope, backward)?;
    let inputs = [backward.array(0)?, &low, &high, &backward.upstream(0)?];
    let mut part = |position: usize| {
        backward.if_wanted(position, || {
            scope.map(inputs, |[x, low, high, dy]| {
                [x.ge(low) & x.le(high), x.lt(low), x.gt(high)][position].select(dy, 0.0)
            })
        })
    };
    Ok(vec![part(0)?, part(1)?, part(2)?])
}

fn fake_quantization(name: &str, summary: &str, bound: fn(&str) -> Input) -> Op {
    let doc = format!(
        "{summary} The range is first shifted so that 0 is one of them. The gradient ignores the rounding: it goes to x \
         within the range, and else to the bound that x is past."
    );
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(bound("min"))
        .input(bound("max"))
        .arg(Param::count("bits", "The width of the integers, from 2 to 16.").default(8))
        .arg(Param::bool("narrow_range", "Whether the lowest integer is left out.").default(false))
        .composite(quantize)
        .gradient(straight_through)
        .surrogate_gradient()
        .bp()
}

declare_ops![
    fake_quantization(
        "fake_quant_with_min_max_vars",
        "x, rounded to the nearest of 2^bits evenly spaced values from min to max.",
        |name| Input::like(name, 0).optional()
    )
    .aliases(["fake_quant_with_min_max_args"])
    .arg(Param::number("min", "The lowest value, unless it is an input."))
    .arg(Param::number("max", "The highest value, unless it is an input."))
    .shape(|call| {
        for (position, name) in BOUNDS {
            check_one_element(call, position, name)?;
            let is_given = call.optional(position).is_some() || call.args().given().get(name).is_some();
            ensure!(is_given, Value, "`{name}` is required, as an input or as an arg");
        }
        codes(call).map(|_| call.input(0).clone())
    })
    .sample(Sample::new().random(&[3, 5]).uniform(&[], -3.0, -1.0).uniform(&[1], 1.0, 3.0))
    .sample(Sample::new().random(&[7]).arg("min", -2.1).arg("max", 3).arg("bits", 4).arg("narrow_range", true)),
    fake_quantization(
        "fake_quant_with_min_max_vars_per_channel",
        "x, rounded to the nearest of 2^bits evenly spaced values from min to max, which are vectors along its last axis.",
        |name| Input::like(name, 0)
    )
    .aliases(["fake_quant_with_min_max_args_per_channel"])
    .shape(|call| {
        let x = call.input(0);
        for (position, name) in BOUNDS {
            let [count] = call.dims(position)?;
            x.shape[normalize_axis(-1, x.rank())?].unify(count, &format!("the channels of `x` and the length of `{name}`"))?;
        }
        codes(call).map(|_| x.clone())
    })
    .sample(Sample::new().random(&[3, 5]).uniform(&[5], -3.0, -1.0).uniform(&[5], 1.0, 3.0).arg("bits", 6)),
];
