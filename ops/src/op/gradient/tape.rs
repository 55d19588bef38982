//! Differentiating a composite: its steps are noted as it runs, and then undone from the last to the first.
//!
//! Steps are told apart by the memory that they read and write, so views, writes into part of an array and updates
//! in place all need no rules of their own.

use std::sync::Arc;

use ndgraph_kernels::expr::Formula;
use ndgraph_runtime::{BufferId, NDArray};
use ndgraph_shape::Result;
use rustc_hash::FxHashMap;

use super::{
    Gradients,
    backward::Forward,
    formulas,
    partial_sums::{PartialSums, is_whole},
};
use crate::{
    Args,
    record::{Call, Op},
    run::{Arrays, Inputs, Request, Scope},
};

enum Action {
    Formula(Formula),
    Call(Arc<Op>, Args),
}

struct TapeEntry {
    action: Action,
    /// The inputs that depend on a wanted input, where they were read.
    varying: Vec<Option<NDArray>>,
    /// The inputs and then a call's outputs, or copies of those that were overwritten later.
    values: Vec<Option<NDArray>>,
    outputs: Arrays,
}

#[derive(Default)]
pub(crate) struct Tape {
    steps: Vec<TapeEntry>,
    /// For each buffer that holds varying values, the views that were written with them, in order.
    written: FxHashMap<BufferId, Vec<NDArray>>,
    /// For each buffer, the steps and positions of the `values` that are still in it.
    readers: FxHashMap<BufferId, Vec<(usize, usize)>>,
}

impl TapeEntry {
    fn varies(&self) -> bool {
        self.varying.iter().any(Option::is_some)
    }
}

impl Tape {
    fn varying(&self, array: Option<&NDArray>) -> Option<NDArray> {
        array.filter(|array| self.written.contains_key(&array.buffer_id())).cloned()
    }

    fn push(&mut self, step: TapeEntry) {
        let overwrites = || step.outputs.iter().any(|output| self.written.contains_key(&output.buffer_id()));
        if step.varies() {
            for output in step.outputs.iter().filter(|output| output.dtype().is_float()) {
                self.written.entry(output.buffer_id()).or_default().push(output.clone());
            }
            for (position, value) in step.values.iter().enumerate() {
                let Some(value) = value else { continue };
                self.readers.entry(value.buffer_id()).or_default().push((self.steps.len(), position));
            }
        } else if !overwrites() {
            return;
        }
        self.steps.push(step);
    }

    /// Notes a formula that is about to run. `scope` has no tape.
    pub(crate) fn note_formula(
        &mut self,
        scope: &mut Scope<'_>,
        formula: &Formula,
        inputs: &[Option<&NDArray>],
        outputs: &[NDArray],
    ) -> Result<()> {
        self.push(TapeEntry {
            action: Action::Formula(formula.clone()),
            varying: inputs.iter().map(|&input| self.varying(input)).collect(),
            values: inputs.iter().map(|input| input.cloned()).collect(),
            outputs: outputs.into(),
        });
        for output in outputs {
            let Some(readers) = self.readers.get_mut(&output.buffer_id()) else { continue };
            for (step, position) in std::mem::take(readers) {
                match &mut self.steps[step].values[position] {
                    Some(value) if value.may_meet(output) => *value = copy(scope, value)?,
                    _ => readers.push((step, position)),
                }
            }
        }
        Ok(())
    }

    /// Runs a call that is one step, and notes it. `scope` has no tape.
    pub(crate) fn note_call(&mut self, scope: &mut Scope<'_>, request: &Request<'_>) -> Result<Arrays> {
        let Request { op, inputs, args, .. } = *request;
        let mut outputs = scope.run(&Request::new(op, inputs, args))?;
        for position in 0..outputs.len() {
            let others = inputs.iter().flatten().copied().chain(&outputs[..position]);
            outputs[position] = detached(scope, &outputs[position], others)?;
        }
        let varying = |(position, &input)| self.varying(input).filter(|_| op.passes_gradient_to(position));
        self.push(TapeEntry {
            action: Action::Call(Arc::clone(op), args.clone()),
            varying: inputs.iter().enumerate().map(varying).collect(),
            values: inputs
                .iter()
                .copied()
                .chain(outputs.iter().map(Some))
                .map(|value| value.cloned())
                .collect(),
            outputs: outputs.clone(),
        });
        Ok(outputs)
    }
}

fn copy(scope: &mut Scope<'_>, array: &NDArray) -> Result<NDArray> {
    scope.map([array], |[value]| value)
}

/// `array` in a buffer of its own, so that each of its elements has a gradient of its own.
fn detached<'a>(
    scope: &mut Scope<'_>,
    array: &NDArray,
    mut others: impl Iterator<Item = &'a NDArray>,
) -> Result<NDArray> {
    let is_shared = !is_whole(array) || others.any(|other| other.shares_buffer(array));
    if is_shared && array.dtype().is_float() { copy(scope, array) } else { Ok(array.clone()) }
}

/// The gradients of the `wanted` inputs of `call`, whose outputs `compose` computes.
pub(super) fn differentiate(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    compose: &dyn Fn(&mut Scope<'_>, &Call<'_>) -> Result<Arrays>,
    upstream: &[Option<NDArray>],
    wanted: &[bool],
) -> Result<Gradients> {
    let (mut tape, mut sources) = (Tape::default(), Vec::new());
    for (position, input) in call.arrays.iter().enumerate() {
        let others = call.arrays.iter().enumerate().filter(|other| other.0 != position);
        let others = others.filter_map(|other| *other.1);
        let source =
            input.filter(|_| wanted[position]).map(|input| detached(scope, input, others)).transpose()?;
        tape.written.extend(source.as_ref().map(|source| (source.buffer_id(), Vec::new())));
        sources.push(source);
    }
    let arrays: Inputs<'_> =
        sources.iter().zip(call.arrays).map(|(source, &input)| source.as_ref().or(input)).collect();
    let outputs = compose(&mut scope.with_tape(&mut tape), &Call { arrays: &arrays, ..*call })?;

    let mut sums = FxHashMap::<BufferId, PartialSums>::default();
    for (output, gradient) in outputs.iter().zip(upstream) {
        if let Some((output, gradient)) = tape.varying(Some(output)).zip(gradient.as_ref()) {
            let gradient = scope.gradient_like(gradient, &output)?;
            sums.entry(output.buffer_id()).or_default().add(scope, &output, &gradient)?;
        }
    }
    while let Some(step) = tape.steps.pop() {
        let mut upstream = vec![None; step.outputs.len()];
        for (output, gradient) in step.outputs.iter().zip(&mut upstream).rev() {
            let Some(earlier) = tape.written.get_mut(&output.buffer_id()) else { continue };
            earlier.pop_if(|_| step.varies());
            let was_written_before = earlier.iter().any(|view| view.may_meet(output));
            *gradient =
                sums.entry(output.buffer_id()).or_default().take(scope, output, was_written_before)?;
        }
        if upstream.iter().all(Option::is_none) {
            continue;
        }
        for (input, gradient) in step.varying.iter().zip(undo(scope, &step, &upstream)?) {
            if let Some((input, gradient)) = input.as_ref().zip(gradient) {
                sums.entry(input.buffer_id()).or_default().add(scope, input, &gradient)?;
            }
        }
    }
    let total = |source: &Option<NDArray>| match source {
        Some(source) => sums.entry(source.buffer_id()).or_default().take(scope, source, false),
        None => Ok(None),
    };
    sources.iter().map(total).collect()
}

fn undo(scope: &mut Scope<'_>, step: &TapeEntry, upstream: &[Option<NDArray>]) -> Result<Gradients> {
    let wanted: Vec<_> = step.varying.iter().map(Option::is_some).collect();
    let values: Vec<_> = step.values.iter().map(Option::as_ref).collect();
    let (inputs, results) = values.split_at(wanted.len());
    match &step.action {
        Action::Formula(formula) => {
            let inputs: Vec<_> = inputs.iter().flatten().copied().collect();
            let gradient = |(position, &is_wanted): (usize, &bool)| match is_wanted {
                true => formulas::of_map(scope, formula, &inputs, upstream, position),
                false => Ok(None),
            };
            wanted.iter().enumerate().map(gradient).collect()
        }
        Action::Call(op, args) => {
            Forward { op, inputs, args, results }.differentiate(scope, upstream, &wanted)
        }
    }
}
