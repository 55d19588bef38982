//! Questions about an array's shape.

use crate::{families::lists::axis_of, prelude::*, record::EntryRule};

fn result_dtype() -> Param {
    Param::dtype("dtype", DTypeSet::INDEXING, "The dtype of the result.").default(DType::Int64)
}

pub(super) fn written(output: &ArrayType, answer: &Shape) -> Result<NDArray> {
    let numbers = answer.extents()?;
    let fits = output.dtype == DType::Int64 || numbers.iter().all(|&number| i32::try_from(number).is_ok());
    ensure!(fits, DType, "int32 cannot hold {numbers:?}");
    let values = numbers.iter().map(|&number| Scalar::Int(number as i128));
    NDArray::from_scalars(output.dtype, &output.shape.extents()?, values)
}

/// An op that answers with numbers from its input's shape: a vector of them, or else one scalar.
fn shape_query(name: &str, doc: &str, is_vector: bool, answer: fn(&Call<'_>) -> Result<Shape>) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", DTypeSet::ALL).shape_only())
        .arg(result_dtype())
        .shape(move |call| {
            let shape = Shape::from_iter(is_vector.then_some(answer(call)?.len()));
            Ok(ArrayType::new(call.arg("dtype")?, shape))
        })
        .with_entries(EntryRule::Reports(answer))
        .composite(move |_, call| Ok([written(call.output(0)?, &answer(call)?)?]))
        .sample(Sample::new().random(&[2, 3, 4]))
}

fn chosen_extents(call: &Call<'_>) -> Result<Shape> {
    let x = &call.input(0).shape;
    let chosen = Slice::new(call.arg::<i64>("start")?, call.arg::<Option<i64>>("end")?, 1);
    let (first, count) = chosen.resolve(x.len())?;
    Ok(x[first..][..count].into())
}

declare_ops![
    shape_query("shape_of", "The extents of x.", true, chosen_extents)
        .aliases(["shape"])
        .arg(Param::int("start", "The first axis to report, as in a Python slice.").default(0))
        .arg(Param::int("end", "The axis to stop before."))
        .sample(Sample::new().random(&[2, 3, 4]).arg("start", 1).arg("end", -1)),
    shape_query("size", "The number of elements of x.", false, |call| Ok([call
        .input(0)
        .shape
        .element_count()]
    .into())),
    shape_query("rank", "The number of axes of x.", false, |call| Ok(
        [Dim::Known(call.input(0).rank())].into()
    )),
    shape_query("size_at", "The extent of one axis of x.", false, |call| Ok([
        call.input(0).shape[axis_of(call)?]
    ]
    .into()))
    .arg(Param::int("axis", "The axis.").default(0)),
    Op::new("shapes_of", "The extents of each input.")
        .aliases(["shape_n"])
        .input(Input::new("x", DTypeSet::ALL).repeated_with_any_dtypes().shape_only())
        .arg(result_dtype())
        .shape(|call| {
            let dtype = call.arg("dtype")?;
            Ok(call.inputs().map(|x| ArrayType::new(dtype, [x.rank().into()])).collect::<Vec<_>>())
        })
        .composite(|_, call| {
            let answer = |(position, x): (usize, &ArrayType)| written(call.output(position)?, &x.shape);
            call.inputs().enumerate().map(answer).collect::<Result<Vec<_>>>()
        })
        .sample(Sample::new().random(&[2, 3, 4]).random(&[5])),
];
