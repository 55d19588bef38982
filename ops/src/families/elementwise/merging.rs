//! Ops that take any number of arrays: sums of them, copies of them, and `assert`.

use ndgraph_kernels::{elementwise::assert, expr::Builder};

use crate::prelude::*;

/// The most arrays that one pass reads, which keeps its kernel's parameters and registers few.
const MOST_TERMS: usize = 8;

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

declare_ops![
    Op::new("merge_add", "The sum of arrays that broadcast together.")
        .aliases(["mergeadd", "mergesum", "add_n", "addn", "accumulaten", "accumulate_n"])
        .input(Input::new("x", DTypeSet::NUMERIC).repeated())
        .shape(|call| {
            let shape = call.inputs().try_fold(Shape::default(), |shape, x| shape.broadcast(&x.shape))?;
            Ok(ArrayType::new(call.input(0).dtype, shape))
        })
        .composite(|scope, call| {
            let total = sum_of(scope, &call.arrays.iter().flatten().copied().cloned().collect::<Vec<_>>())?;
            Ok([scope.cast(&total, call.input(0).dtype)?])
        })
        .bp_with(Bp::new().aliases(["mergeadd_bp"]))
        .sample(Sample::new().random(&[3, 5]).random(&[3, 5]).random(&[5])),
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
        .shape(|call| Ok(call.input(0).clone()))
        .cpu(|k| assert::cpu(k.read(0)?, k.write(0)?))
        // SAFETY: kernels get dense operands, and the output is like the input.
        .cuda(|k| unsafe { assert::cuda(k.launcher(), k.input(0), k.outputs()[0]) })
        .runs_when_empty()
        .sample(Sample::new().values(&[3], [1, 1, 1]).random(&[2])),
];
