//! Following a pattern backwards from its last instruction, and replacing it with one instruction.

use std::sync::Arc;

use ndgraph_ops::{
    Args,
    record::{Entry, Op},
};
use ndgraph_runtime::Scalar;
use ndgraph_shape::Result;

use super::{Compilation, Records};
use crate::ir::{Instruction, Ir, Origin, Value};

/// What takes the place of a pattern. Its result is cast to the pattern's dtype.
pub(super) struct Fusion {
    pub(super) op: Arc<Op>,
    pub(super) args: Args,
    pub(super) inputs: Vec<Option<Value>>,
    /// Where the instructions before the last came from, the latest first.
    pub(super) absorbed: Vec<Arc<Origin>>,
}

/// `None` if the pattern is not there, and a reason if it is but must stay.
pub(super) type Match = Option<Result<Fusion, &'static str>>;

pub(super) fn replace(
    ir: &mut Ir,
    compilation: &mut Compilation<'_>,
    recognize: impl for<'a> Fn(Walk<'a>, &'a Instruction) -> Match,
) -> Result<bool> {
    ir.rewrite(&mut |ir, id| match recognize(Walk::new(ir, compilation.records), &ir[id]) {
        Some(Ok(Fusion { op, args, inputs, absorbed })) => {
            let origin =
                Origin::fused(absorbed.into_iter().rev().chain([Arc::clone(&ir[id].origin)]).collect());
            let fused = Instruction::new(&origin, op, &inputs, args);
            let result = ir.add(fused, 1).map_err(|error| error.context(origin.labels().join(" + ")))?[0];
            Ok(Some(vec![match [result, ir[id].outputs[0]].map(|value| ir.fact(value).dtype()) {
                [Some(own), Some(wanted)] if own != wanted => {
                    ir.call(&origin, "cast", &[result], Args::new().with("dtype", wanted))?
                }
                _ => result,
            }]))
        }
        Some(Err(reason)) => {
            compilation.decline(ir[id].label(), reason);
            Ok(None)
        }
        None => Ok(None),
    })
}

/// Steps from values back to the instructions that produce them. Clone it to try an alternative.
#[derive(Clone)]
pub(super) struct Walk<'a> {
    pub(super) ir: &'a Ir,
    pub(super) records: &'a Records,
    visited: Vec<Arc<Origin>>,
    /// Whether something outside the pattern reads a value inside it.
    is_shared: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(ir: &'a Ir, records: &'a Records) -> Self {
        Self { ir, records, visited: Vec::new(), is_shared: false }
    }

    /// Work outside a loop must not move into it, so this looks no further than the current region.
    pub(super) fn producer(&self, value: Value) -> Option<&'a Instruction> {
        self.ir.producer(value).filter(|_| self.ir.is_local(value))
    }

    /// Visits the producer of `value`, which the pattern reads `reads` times.
    pub(super) fn step(&mut self, value: Value, reads: usize) -> Option<&'a Instruction> {
        let instruction = self.producer(value)?;
        self.is_shared |= self.ir.reads(value) != reads;
        self.visited.push(Arc::clone(&instruction.origin));
        Some(instruction)
    }

    /// Visits the producer of `value` only if nothing else reads that, and `accept` finds something in it.
    pub(super) fn step_if<T>(
        &mut self,
        value: Value,
        accept: impl FnOnce(&Self, &'a Instruction) -> Option<T>,
    ) -> Option<T> {
        let instruction = self.producer(value).filter(|_| self.ir.reads(value) == 1)?;
        accept(self, instruction).inspect(|_| self.visited.push(Arc::clone(&instruction.origin)))
    }

    /// Visits the producer of `value` only if it calls `op`, and gives its inputs.
    pub(super) fn call<const N: usize>(&mut self, value: Value, op: &Arc<Op>) -> Option<[Value; N]> {
        let inputs = self.producer(value)?.call_of(op)?;
        self.step(value, 1).map(|_| inputs)
    }

    /// The value of a constant with one element and at most one axis.
    pub(super) fn number(&self, value: Value) -> Option<f64> {
        let constant = self.ir.constant_of(value).filter(|array| array.len() == 1 && array.rank() <= 1)?;
        Some(constant.to_scalars().ok()?[0].to_f64())
    }

    /// What is known of the list that `instruction` takes either as the arg `name` or as its input at `position`.
    pub(super) fn list(&self, instruction: &Instruction, name: &str, position: usize) -> Option<Vec<Entry>> {
        let Some(value) = instruction.input(position) else {
            return Some(
                instruction.arg::<Option<Vec<i64>>>(name).ok()??.into_iter().map(Entry::from).collect(),
            );
        };
        let fact = self.ir.fact(value);
        let Some(array) = fact.values() else { return fact.entries().map(Vec::from) };
        let entry = |number| {
            if let Scalar::Int(number) = number { Some(i64::try_from(number).ok()?.into()) } else { None }
        };
        array.to_scalars().ok()?.into_iter().map(entry).collect()
    }

    /// If `value` is a reshape in c order: of what, and to which extents, if any of them is known.
    pub(super) fn reshape(&self, value: Value) -> Option<(Value, Vec<Entry>)> {
        let reshape = self
            .producer(value)
            .filter(|own| own.calls(&self.records.reshape) && own.arg("order") == Ok("c"))?;
        Some((reshape.input(0)?, self.list(reshape, "shape", 1).unwrap_or_default()))
    }

    /// The array that `value` is, with its last two axes swapped.
    pub(super) fn transpose(&self, value: Value) -> Option<Value> {
        let permute = self.producer(value).filter(|own| own.calls(&self.records.permute))?;
        let order = self.list(permute, "permutation", 1)?;
        let swaps =
            order.len() >= 2 && swapping_last_axes(order.len()).into_iter().map(Entry::from).eq(order);
        permute.input(0).filter(|_| swaps)
    }

    /// Ends the walk with a call of `op`, unless a check fails. Each check has the reason why it must hold.
    pub(super) fn fuse(
        self,
        op: &Arc<Op>,
        inputs: Vec<Option<Value>>,
        args: Args,
        checks: &[(bool, &'static str)],
    ) -> Match {
        let shared = [(!self.is_shared, "a value within it is read elsewhere too")];
        Some(match shared.iter().chain(checks).find(|check| !check.0) {
            Some(&(_, reason)) => Err(reason),
            None => Ok(Fusion { op: Arc::clone(op), args, inputs, absorbed: self.visited }),
        })
    }
}

/// The permutation of a transpose.
pub(super) fn swapping_last_axes(rank: usize) -> Vec<i64> {
    let mut order = Vec::from_iter(0..rank as i64);
    order.swap(rank - 2, rank - 1);
    order
}

impl Instruction {
    /// The inputs, if this calls `op` on exactly `N` of them.
    pub(super) fn call_of<const N: usize>(&self, op: &Arc<Op>) -> Option<[Value; N]> {
        self.calls(op).then(|| Vec::from_iter(self.inputs.iter().flatten().copied()).try_into().ok())?
    }

    /// The inputs of the commutative `op`, in both orders.
    pub(super) fn either_way(&self, op: &Arc<Op>) -> impl Iterator<Item = [Value; 2]> + use<> {
        self.call_of(op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// For a call of `matmul` or `xw_plus_b` that is `x @ w` or `x @ wᵀ`, whether it is the second.
    pub(crate) fn transposes_weights(&self, records: &Records) -> Option<bool> {
        if self.calls(&records.xw_plus_b) {
            return self.arg("transpose_w").ok();
        }
        let is_plain = self.calls(&records.matmul)
            && ["transpose_x", "transpose_result"].iter().all(|name| self.arg(name) == Ok(false))
            && self.arg("alpha") == Ok(1.0);
        is_plain.then(|| self.arg("transpose_y").ok())?
    }
}
