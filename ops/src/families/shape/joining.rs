//! Arrays that are assembled from copies of others.

use crate::{
    families::lists::{axis_of, check_one_element, if_determined, output_extents, with_shape},
    prelude::*,
    record::{BoundArgs, EntryRule},
};

/// The common shape of the first `count` inputs, in which the extents on `summed` may differ and are added up.
pub(crate) fn common_shape(call: &Call<'_>, count: usize, summed: Option<usize>) -> Result<Shape> {
    let first = &call.input(0).shape;
    let mut shape = first.clone();
    for (position, ArrayType { dtype, shape: other }) in call.inputs().enumerate().take(count).skip(1) {
        let wanted = call.input(0).dtype;
        ensure!(*dtype == wanted, DType, "input {position} is {dtype}, but input 0 is {wanted}");
        let misfit =
            || error!(Shape, "input {position} has shape {other}, which does not fit input 0's {first}");
        if other.len() != shape.len() {
            return Err(misfit());
        }
        for (axis, (dim, &other)) in shape.iter_mut().zip(other.iter()).enumerate() {
            *dim = if summed == Some(axis) {
                *dim + other
            } else {
                dim.unify(other, "").map_err(|_| misfit())?
            };
        }
    }
    Ok(shape)
}

/// Copies `count` inputs one after another along `axis` of the output, each as the view that `part` gives.
fn join(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    count: usize,
    axis: usize,
    part: impl Fn(&NDArray) -> Result<NDArray>,
) -> Result<[NDArray; 1]> {
    let (output, mut start) = (scope.output(call, 0)?, 0);
    for position in 0..count {
        let part = part(call.array(position)?)?;
        let end = start + part.shape()[axis];
        scope.copy_into(&part, &output.slice(axis, start..end)?)?;
        start = end;
    }
    Ok([output])
}

/// How many inputs are not the axis.
fn part_count(call: &Call<'_>) -> Result<usize> {
    Ok(call.inputs().count() - usize::from(call.arg::<bool>("axis_is_last_input")?))
}

fn concat_axis(call: &Call<'_>) -> Result<usize> {
    let last = part_count(call)?;
    let Some(axis) = call.optional(last) else { return axis_of(call) };
    check_one_element(call, last, "axis")?;
    ensure!(last > 0, Value, "there is an axis, but nothing to join");
    ensure!(
        axis.dtype.is_integer(),
        DType,
        "the axis, which is the last input, must be an integer, not {}",
        axis.dtype
    );
    normalize_axis(call.values(last)?[0].to_f64() as i64, call.input(0).rank())
}

fn concatenated_type(call: &Call<'_>) -> Result<ArrayType> {
    match if_determined(concat_axis(call))? {
        Some(axis) => Ok(with_shape(call, common_shape(call, part_count(call)?, Some(axis))?)),
        None => Ok(with_shape(call, call.input(0).shape.iter().map(|_| Dim::Unknown).collect())),
    }
}

/// The parts' types, once the gradient that follows them is seen to have that of their concatenation.
fn part_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let count = part_count(call)?.saturating_sub(1);
    ensure!(count > 0, Value, "it takes at least one part, and then the gradient of the joined parts");
    let (dy, dtype) = (call.input(count), call.input(0).dtype);
    ensure!(
        dy.dtype == dtype,
        DType,
        "the parts and the gradient must have one dtype, not {dtype} and {}",
        dy.dtype
    );
    if let Some(axis) = if_determined(concat_axis(call))? {
        let joined = common_shape(call, count, Some(axis))?;
        ensure!(
            joined.agrees_with(&dy.shape),
            Shape,
            "the parts join to {joined}, but the gradient has shape {}",
            dy.shape
        );
    }
    Ok(call.inputs().take(count).cloned().collect())
}

fn split_gradient(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let (count, axis, mut end) = (part_count(call)? - 1, concat_axis(call)?, 0);
    let part = |position| {
        let output = scope.output(call, position)?;
        end += output.shape()[axis];
        scope.copy_into(&call.array(count)?.slice(axis, end - output.shape()[axis]..end)?, &output)?;
        Ok(output)
    };
    (0..count).map(part).collect()
}

fn concatenating(name: &str, doc: &str) -> Op {
    let has_axis = |args: BoundArgs<'_>| args.get("axis_is_last_input") == Ok(true);
    Op::new(name, doc)
        .with_entries(EntryRule::Moves)
        .input(Input::new("x", DTypeSet::ALL).repeated_with_any_dtypes().sizes_output_if(has_axis))
        .arg(Param::int("axis", "The axis to join along.").default(0))
        .arg(
            Param::bool(
                "axis_is_last_input",
                "Whether the last input is the axis, which alone is read on the host.",
            )
            .default(false),
        )
}

fn new_axis(call: &Call<'_>) -> Result<usize> {
    normalize_axis(call.arg("axis")?, call.input(0).rank() + 1)
}

declare_ops![
    concatenating("concat", "Joins arrays along an axis that they have.")
        .aliases(["ParallelConcat", "concat_v2", "concatv2"])
        .shape(concatenated_type)
        .composite(|scope, call| join(scope, call, part_count(call)?, concat_axis(call)?, |x| Ok(x.clone())))
        .sample(Sample::new().random(&[2, 5]).random(&[3, 5]))
        .sample(Sample::new().random(&[2, 3]).random(&[2, 1]).random(&[2, 4]).arg("axis", -1)),
    concatenating("concat_bp", "The gradient of concat by each part. That of the result follows the parts.")
        .outputs(["dx"])
        .shape(part_types)
        .composite(split_gradient)
        .sample(Sample::new().random(&[2, 3]).random(&[2, 1]).random(&[2, 4]).arg("axis", -1)),
    Op::new("stack", "Joins arrays of one shape along a new axis.")
        .with_entries(EntryRule::Moves)
        .aliases(["pack", "Pack", "parallel_stack"])
        .input(Input::new("x", DTypeSet::ALL).repeated())
        .arg(Param::int("axis", "Where the new axis is in the result.").default(0))
        .shape(|call| {
            let mut dims = common_shape(call, call.inputs().count(), None)?.to_vec();
            dims.insert(new_axis(call)?, call.inputs().count().into());
            Ok(with_shape(call, dims[..].into()))
        })
        .composite(|scope, call| {
            let (axis, mut shape) = (new_axis(call)?, output_extents(call)?);
            shape[axis] = 1;
            join(scope, call, call.inputs().count(), axis, |x| x.reshape(&shape))
        })
        .sample(Sample::new().random(&[3, 5]).random(&[3, 5]).arg("axis", -1)),
];
