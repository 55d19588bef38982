//! `rotary_embedding`, and the form of it that a transform finds in exported models.

use crate::prelude::*;

fn rotated_type(call: &Call<'_>) -> Result<ArrayType> {
    let x = &call.input(0).shape;
    ensure!(!x.is_empty(), Shape, "`x` must have rank 1 or more");
    let (last, mut pairs) = (x.len() - 1, x.clone());
    let rotated = call.arg::<Option<usize>>("rotated")?.map_or(x[last], Dim::Known);
    pairs[last] = rotated.try_map(|count| {
        let fits = count.is_multiple_of(2) && x[last].known().is_none_or(|extent| count <= extent);
        ensure!(fits, Shape, "the last axis of {x} does not start with {count} elements in pairs");
        Ok(count / 2)
    })?;
    for (name, ArrayType { shape, .. }) in [("cos", call.input(1)), ("sin", call.input(2))] {
        let fits = |(from_end, (&own, &wanted)): (usize, (&Dim, &Dim))| {
            (from_end > 0 && own == Dim::Known(1)) || own.may_equal(wanted)
        };
        ensure!(
            (1..=x.len()).contains(&shape.len())
                && shape.iter().rev().zip(pairs.iter().rev()).enumerate().all(fits),
            Shape,
            "`{name}` has shape {shape}, which does not broadcast to the pairs' {pairs}"
        );
    }
    Ok(call.input(0).clone())
}

fn rotate(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, cos, sin, output) = (call.array(0)?, call.array(1)?, call.array(2)?, scope.output(call, 0)?);
    let (axis, pairs) = (x.rank() - 1, cos.shape()[cos.rank() - 1]);
    let [first, second] = if call.arg("interleaved")? {
        [0, 1].map(|start| Slice::new(start, 2 * pairs as i64, 2))
    } else {
        [0..pairs, pairs..2 * pairs].map(Slice::from)
    };
    let inputs = [&x.slice(axis, first)?, &x.slice(axis, second)?, cos, sin];
    scope.map_into(&output.slice(axis, first)?, inputs, |[a, b, cos, sin]| a * cos - b * sin)?;
    scope.map_into(&output.slice(axis, second)?, inputs, |[a, b, cos, sin]| a * sin + b * cos)?;
    let rest = Slice::from(2 * pairs..x.shape()[axis]);
    scope.copy_into(&x.slice(axis, rest)?, &output.slice(axis, rest)?)?;
    Ok([output])
}

/// `x * cos + concat(-second, first) * sin` as one map, where `first` and `second` are the halves of the last axis of
/// `x`, whose extent must be even. `signs` holds -1 and 1 as a column. It is not registered.
pub fn fused_rotation() -> Op {
    Op::new("fused_rotation", "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("cos", 0))
        .input(Input::like("sin", 0))
        .input(Input::like("signs", 0))
        .shape(|call| {
            let shape =
                call.input(0).shape.broadcast(&call.input(1).shape)?.broadcast(&call.input(2).shape)?;
            Ok(ArrayType::new(call.input(0).dtype, shape))
        })
        .composite(|scope, call| {
            let shape = call.output(0)?.shape.extents()?;
            let axis = shape.len() - 1;
            let halves = [&shape[..axis], &[2, shape[axis] / 2]].concat();
            let [x, cos, sin] =
                [0, 1, 2].map(|position| call.array(position)?.broadcast_to(&shape)?.reshape(&halves));
            let (x, swapped) = (x?, Slice::new(None, None, -1));
            let inputs = [&x, &x.slice(axis, swapped)?, &cos?, &sin?, call.array(3)?];
            let y = scope.map(inputs, |[own, other, cos, sin, sign]| own * cos + other * sign * sin)?;
            Ok([scope.reshape(&y, &shape)?])
        })
}

declare_ops![
    Op::new(
        "rotary_embedding",
        "Turns pairs of elements on the last axis of x, each by its own angle. cos and sin have an element for \
         each pair on their last axis, and broadcast on the others."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(Input::like("cos", 0))
    .input(Input::like("sin", 0))
    .arg(Param::count("rotated", "How many leading elements are turned; unset, all."))
    .arg(Param::bool("interleaved", "Whether pairs are neighbours, or one from each half.").default(false))
    .shape(rotated_type)
    .composite(rotate)
    .sample(Sample::new().random(&[2, 5, 6]).random(&[5, 3]).random(&[5, 3]))
    .sample(Sample::new().random(&[3, 7]).random(&[2]).random(&[2]).arg("rotated", 4).arg("interleaved", true)),
];
