//! Loops whose number of iterations follows from constants and shapes.

use ndgraph_runtime::{NDArray, Scalar};

use crate::{
    ir::{Instruction, Value},
    plan::Program,
};

/// A loop counts by ones from `start` for as long as it is below `limit`. Both are values of the region around it.
#[derive(Clone, Copy)]
pub(super) struct TripCount {
    pub(super) start: Value,
    pub(super) limit: Value,
}

impl TripCount {
    /// `None` unless planning knows both numbers.
    pub(super) fn evaluate<'a>(self, array: &dyn Fn(Value) -> Option<&'a NDArray>) -> Option<usize> {
        let number = |value| match only_element(array(value)?)? {
            Scalar::Int(number) => Some(number),
            _ => None,
        };
        usize::try_from((number(self.limit)? - number(self.start)?).max(0)).ok()
    }
}

fn only_element(array: &NDArray) -> Option<Scalar> {
    (array.len() == 1 && !array.is_placeholder()).then(|| array.to_scalars().ok()?.pop())?
}

impl Program {
    /// Of a loop whose condition is `counter < limit`, alone or together with a flag that stays true, as in ONNX's `Loop`.
    pub(super) fn trip_count(&self, instruction: &Instruction) -> Option<TripCount> {
        let [condition, body] = &instruction.regions[..] else { return None };
        let is = |value, wanted| self.constant(value).and_then(only_element) == Some(wanted);
        let operands =
            |value, op: &str| match self.ir.producer(value).filter(|own| own.op.name() == op)?.inputs[..] {
                [Some(a), Some(b)] => Some([a, b]),
                _ => None,
            };
        let variable = |value| condition.inputs.iter().position(|&input| input == value);
        let stays_true = |value| {
            variable(value).is_some_and(|at| {
                let is_kept = body.outputs[at] == body.inputs[at] || is(body.outputs[at], Scalar::Bool(true));
                is_kept && instruction.input(at).is_some_and(|first| is(first, Scalar::Bool(true)))
            })
        };
        let comparison = match operands(condition.outputs[0], "boolean_and") {
            Some([test, flag] | [flag, test]) if stays_true(flag) => test,
            _ => condition.outputs[0],
        };
        let [counter, limit] = operands(comparison, "less")?;
        let at = variable(counter)?;
        let ([a, b], start) = (operands(body.outputs[at], "add")?, instruction.input(at)?);
        let counts =
            [[a, b], [b, a]].iter().any(|&[old, step]| old == body.inputs[at] && is(step, Scalar::Int(1)));
        // With one dtype the counter cannot wrap before it reaches the limit.
        let dtype = self.ir.fact(counter).dtype().filter(|dtype| dtype.is_integer())?;
        let is_known = |value| {
            let (fact, mut own) =
                (self.ir.fact(value), condition.instructions.iter().map(|&id| &self.ir[id]));
            self.is_static(value)
                && fact.dtype() == Some(dtype)
                && fact.shape().is_some_and(|shape| shape.element_count().known() == Some(1))
                && own.all(|inner| !inner.outputs.contains(&value))
        };
        (counts && is_known(start) && is_known(limit)).then_some(TripCount { start, limit })
    }
}
