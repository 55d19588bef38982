//! Ops that take any number of arrays: their sum, mean or maximum, copies of them, and `assert`.

use ndgraph_kernels::{elementwise::assert, expr::Builder};

use crate::{families::indexing::positions::whole, prelude::*};

/// The most arrays that one pass reads, which keeps its kernel's parameters and registers few.
const MOST_TERMS: usize = 8;

const ASSERT_MESSAGE: &str = "element {} of `cond` is false";

/// The sum of arrays that broadcast together, in order and in the accumulator dtype.
pub(crate) fn sum_of(scope: &mut Scope<'_>, terms: &[NDArray]) -> Result<NDArray> {
    let mut total = None;
    for chunk in terms.chunks(MOST_TERMS) {
        let (builder, arrays) = (Builder::default(), total.iter().chain(chunk).collect::<Vec<&NDArray>>());
        let inputs: Vec<_> = arrays.iter().map(|array| builder.input(array.dtype())).collect();
        let sum = inputs.into_iter().map(|x| x.cast(x.dtype().accumulator())).reduce(|sum, x| sum + x);
        total = scope.map_formula(builder.finish(sum.as_slice())?, &arrays)?.pop();
    }
    total.ok_or_else(|| error!(Value, "there is nothing to add"))
}

fn broadcast_shape(call: &Call<'_>) -> Result<Shape> {
    call.inputs().try_fold(Shape::default(), |shape, x| shape.broadcast(&x.shape))
}

fn merging(name: &str, doc: &str, dtypes: DTypeSet) -> Op {
    Op::new(name, doc)
        .input(Input::new("x", dtypes).repeated())
        .shape(|call| Ok(ArrayType::new(call.input(0).dtype, broadcast_shape(call)?)))
        .sample(Sample::new().random(&[3, 5]).random(&[3, 5]).random(&[5]))
}

fn total(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    sum_of(scope, &call.arrays.iter().flatten().copied().cloned().collect::<Vec<_>>())
}

/// Whether `x` takes the place of the `largest` so far. The first NaN stays, as does the first of equals.
fn beats<'e>(x: Expr<'e>, largest: Expr<'e>) -> Expr<'e> {
    !(x.le(largest) | largest.is_nan())
}

fn merge_max(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let mut largest = call.array(0)?.clone();
    // A single array meets itself, which copies it.
    for &x in call.arrays.iter().flatten().skip(usize::from(call.arrays.len() > 1)) {
        largest = scope.map([x, &largest], |[x, largest]| beats(x, largest).select(x, largest))?;
    }
    Ok([largest])
}

fn merge_max_index(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (mut largest, dtype) = (call.array(0)?.clone(), call.output(0)?.dtype);
    let mut winner = scope.allocate(dtype, largest.shape())?;
    scope.fill(&winner, whole(0))?;
    for (position, &x) in call.arrays.iter().flatten().enumerate().skip(1) {
        [largest, winner] = scope.map_many([x, &largest, &winner], |[x, largest, winner]| {
            let wins = beats(x, largest);
            [wins.select(x, largest), (!wins).select(winner, whole(position))]
        })?;
    }
    Ok([winner])
}

declare_ops![
    merging("merge_add", "The sum of arrays that broadcast together.", DTypeSet::NUMERIC)
        .aliases(["mergeadd", "mergesum", "add_n", "addn", "accumulaten", "accumulate_n"])
        .composite(|scope, call| {
            let total = total(scope, call)?;
            Ok([scope.cast(&total, call.input(0).dtype)?])
        })
        .bp_with(Bp::new().aliases(["mergeadd_bp"])),
    merging("merge_avg", "The mean of arrays that broadcast together.", DTypeSet::FLOAT)
        .aliases(["mergeavg"])
        .composite(|scope, call| {
            let (total, count) = (total(scope, call)?, call.inputs().count() as f64);
            Ok([scope.map([&total], |[total]| (total / count).cast(call.input(0).dtype))?])
        })
        .bp_with(Bp::new().aliases(["mergeavg_bp"])),
    merging(
        "merge_max",
        "The maximum of arrays that broadcast together, or NaN if one is. The first of equals gets the gradient.",
        DTypeSet::NUMERIC
    )
    .aliases(["mergemax", "MergeMax"])
    .composite(merge_max)
    .bp_with(Bp::new().aliases(["mergemax_bp"])),
    merging("merge_max_index", "Which of the arrays merge_max takes each element from.", DTypeSet::NUMERIC)
        .aliases(["mergemaxindex", "MergeMaxIndex"])
        .arg(Param::dtype("dtype", DTypeSet::INDEXING, "The dtype of the result.").default(DType::Int64))
        .shape(|call| Ok(ArrayType::new(call.arg("dtype")?, broadcast_shape(call)?)))
        .composite(merge_max_index),
    Op::new("identity_n", "A copy of each array.")
        .input(Input::new("x", DTypeSet::ALL).any_number())
        .shape(|call| {
            ensure!(call.inputs().next().is_some(), Value, "it needs at least one input");
            Ok(call.inputs().cloned().collect::<Vec<_>>())
        })
        .composite(|scope, call| call
            .arrays
            .iter()
            .flatten()
            .map(|&x| scope.map([x], |[x]| x))
            .collect::<Result<Vec<_>>>())
        .sample(Sample::new().random(&[3, 5]).random(&[2])),
    Op::new("assert", "A copy of cond, of which a false element is an error. The data is not read.")
        .aliases(["Assert"])
        .input(Input::new("cond", DTypeSet::BOOL))
        .input(Input::new("data", DTypeSet::ALL).shape_only().any_number())
        .arg(Param::text("message", "What the error says, of which CUDA shows 127 bytes. `{}` stands for the position.").default(ASSERT_MESSAGE))
        .shape(|call| Ok(call.input(0).clone()))
        .cpu(|k| assert::cpu(k.read(0)?, k.write(0)?, k.arg("message")?))
        // SAFETY: kernels get dense operands, and the output is like the input.
        .cuda(|k| unsafe { assert::cuda(k.launcher(), k.input(0), k.outputs()[0], k.arg("message")?) })
        .runs_when_empty()
        .sample(Sample::new().values(&[3], [1, 1, 1]).random(&[2])),
];
