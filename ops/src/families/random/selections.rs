//! Random choices among an array's own elements.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::random::permutation;

use super::{
    distributions::{check_seed, draw_key, key_input},
    draw, kept_elements, noise_shape, probability,
};
use crate::{
    families::{
        indexing::positions::counting,
        lists::{axis_of, extents_in, if_determined, of_any_dtype, output_extents, with_shape},
    },
    prelude::*,
};

/// The limit of SELU as x falls.
const SELU_FLOOR: f64 = -1.758_099_340_847_376_6;

static PERMUTATION: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("permutation", "")
        .input(key_input())
        .arg(Param::count("count", ""))
        .shape(|call| Ok(ArrayType::new(DType::Int64, [Dim::Known(call.arg("count")?)])))
        .cpu(|k| permutation::cpu(k.read(0)?, k.write(0)?))
        // SAFETY: kernels get dense operands, the key is `draw_key`'s, and the output is an int64 vector.
        .cuda(|k| unsafe { permutation::cuda(k.launcher(), k.input(0), k.outputs()[0]) })
        .into()
});

fn shuffle(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, axis, key) = (call.array(0)?, axis_of(call)?, draw_key(scope, call)?);
    let places =
        scope.apply(&PERMUTATION, &[Some(&key)], &Args::new().with("count", x.shape()[axis]), &[])?;
    Ok([scope.call("gather", &[x, &places[0]], &Args::new().with("axis", axis))?])
}

fn crop_type(call: &Call<'_>) -> Result<ArrayType> {
    check_seed(call)?;
    let (x, part) = (&call.input(0).shape, extents_in(call, "shape", 1)?);
    let fits = |(part, whole): (&Dim, &Dim)| {
        part.known().zip(whole.known()).is_none_or(|(part, whole)| part <= whole)
    };
    ensure!(
        part.len() == x.len() && part.iter().zip(x.iter()).all(fits),
        Shape,
        "`shape` {part} does not fit in x {x}"
    );
    Ok(with_shape(call, part))
}

fn crop(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, shape) = (call.array(0)?, output_extents(call)?);
    if x.shape() == &shape[..] {
        return Ok([scope.map([x], |[x]| x)?]);
    }
    // The corner stays on the device, so the part is gathered and not sliced.
    let (mut part, corner) = (x.clone(), draw(scope, call, DType::Float64, &[x.rank()], Args::new())?);
    for axis in (0..x.rank()).filter(|&axis| shape[axis] < x.shape()[axis]) {
        let (steps, starts) = (counting(scope, shape[axis])?, (x.shape()[axis] - shape[axis] + 1) as f64);
        let share = corner.slice(0, axis..axis + 1)?;
        let places =
            scope.map([&steps, &share], |[step, share]| step + (share * starts).cast(DType::Int64))?;
        part = scope.call("gather", &[&part, &places], &Args::new().with("axis", axis))?;
    }
    Ok([part])
}

fn alpha_dropout(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (keep, dropped) = (probability(call, "keep_probability")?, call.arg::<f64>("dropped_value")?);
    let variance = keep * (1.0 + (1.0 - keep) * dropped * dropped);
    let scale =
        call.arg::<Option<f64>>("scale")?.unwrap_or(if keep == 0.0 { 0.0 } else { variance.sqrt().recip() });
    let shift = call.arg::<Option<f64>>("shift")?.unwrap_or(-scale * dropped * (1.0 - keep));
    let kept = kept_elements(scope, call, keep)?;
    let output = scope.output(call, 0)?;
    scope.map_into(&output, [call.array(0)?, &kept], |[x, kept]| {
        kept.select(x * scale + shift, dropped * scale + shift)
    })?;
    Ok([output])
}

declare_ops![
    of_any_dtype("random_shuffle", "The slices of x along an axis, in a random order.").seeded()
        .arg(Param::int("axis", "The axis to shuffle along.").default(0))
        .shape(|call| check_seed(call).and(axis_of(call)).map(|_| call.input(0).clone()))
        .composite(shuffle)
        .sample(Sample::new().random(&[7, 3]).values(&[], [11]))
        .sample(Sample::new().random(&[2, 300]).arg("axis", 1).arg("seed", 3)),
    of_any_dtype("random_crop", "A part of x, at a random place.").list("shape", "The extents of the part.").seeded()
        .shape(crop_type)
        .composite(crop)
        .sample(Sample::new().random(&[5, 3, 7]).values(&[3], [2, 3, 4]).values(&[], [11])),
    Op::new(
            "alpha_dropout",
            "Sets elements to dropped_value at random, and gives scale times the result plus shift. By default it keeps \
             a mean of 0 and a variance of 1, for selu."
        )
        .input(Input::new("x", DTypeSet::FLOAT))
        .list("noise_shape", "The shape of the choices, which broadcasts to x; unset, that of x.").seeded()
    .arg(Param::float("keep_probability", "The chance that an element is kept.").required())
    .arg(Param::float("scale", "Unset, that which keeps a variance of 1."))
    .arg(Param::float("shift", "Unset, that which keeps a mean of 0."))
    .arg(Param::float("dropped_value", "What stands for an element that is dropped.").default(SELU_FLOOR))
    .shape(|call| {
        probability(call, "keep_probability").and(check_seed(call))?;
        if_determined(noise_shape(call)).map(|_| call.input(0).clone())
    })
    .composite(alpha_dropout)
    .bp_with(Bp::new().upstream_at(1).note("ND4J's also multiplies it by the forward's result."))
    .sample(Sample::new().random(&[3, 5]).arg("keep_probability", 0.6).arg("seed", 3))
    .sample(Sample::new().random(&[4, 3]).values(&[2], [4, 1]).values(&[], [5]).arg("keep_probability", 0.5)),
];
