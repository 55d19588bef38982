//! Computing nodes on the host while planning.

use ndgraph_ops::{
    Registry,
    run::{Arrays, Eager},
};
use ndgraph_runtime::{LaunchContext, NDArray, Scalar};
use ndgraph_shape::{Order, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Instruction, Value};

/// Calls on longer arrays are not remembered.
const LONGEST_REMEMBERED: usize = 32;

/// The dtypes and shapes of a call's inputs, and their elements where those matter.
type InputSummary = SmallVec<[i64; 16]>;

/// Exporters repeat their shape arithmetic for each layer, so it remembers what it has computed.
#[derive(Default)]
pub(super) struct Calculator<'a>(FxHashMap<(&'a str, InputSummary), Vec<(&'a Instruction, Arrays)>>);

impl<'a> Calculator<'a> {
    /// The outputs of `instruction`. Only those inputs whose shapes alone matter may be placeholders.
    pub(super) fn compute<'v>(
        &mut self,
        registry: &Registry,
        instruction: &'a Instruction,
        array: impl Fn(Value) -> Option<&'v NDArray> + Copy,
    ) -> Result<Arrays> {
        let Some(inputs) = describe_inputs(instruction, array) else {
            return compute_on_host(registry, instruction, array);
        };
        let calls = self.0.entry((instruction.op.name(), inputs)).or_default();
        let is_same = |(earlier, _): &&(&Instruction, Arrays)| {
            earlier.args == instruction.args && earlier.outputs.len() == instruction.outputs.len()
        };
        if let Some((_, outputs)) = calls.iter().rev().take(LONGEST_REMEMBERED).find(is_same) {
            return Ok(outputs.clone());
        }
        let outputs = compute_on_host(registry, instruction, array)?;
        calls.push((instruction, outputs.clone()));
        Ok(outputs)
    }
}

/// `None` unless the values that matter are a few integers, and the op and its args say all that is done with them.
fn describe_inputs<'v>(
    instruction: &Instruction,
    array: impl Fn(Value) -> Option<&'v NDArray>,
) -> Option<InputSummary> {
    let mut words = InputSummary::new();
    for input in &instruction.inputs {
        let given = input.and_then(&array);
        words.extend(given.map_or([-1; 2], |given| [given.dtype() as i64, given.rank() as i64]));
        words.extend(given.iter().flat_map(|given| given.shape()).map(|&extent| extent as i64));
    }
    for value in instruction.data_inputs() {
        for element in array(value).filter(|given| given.len() <= LONGEST_REMEMBERED)?.to_scalars().ok()? {
            let Scalar::Int(element) = element else { return None };
            words.push(element as i64);
        }
    }
    Some(words)
}

fn compute_on_host<'v>(
    registry: &Registry,
    instruction: &Instruction,
    array: impl Fn(Value) -> Option<&'v NDArray> + Copy,
) -> Result<Arrays> {
    // An op may pass an input whose shape alone matters through a cast, which a placeholder cannot give values to.
    let unknown = instruction.inputs.iter().flatten();
    let unknown =
        unknown.filter_map(|&value| Some((value, array(value).filter(|array| array.is_placeholder())?)));
    let zeros = unknown.map(|(value, like)| {
        Ok((value, NDArray::zeros(like.dtype(), &[], Order::C)?.broadcast_to(like.shape())?))
    });
    let zeros = zeros.collect::<Result<Vec<_>>>()?;
    let mut host = Eager::new(&LaunchContext::CPU, instruction.label()).repeatable();
    instruction.lower(registry, &mut host, &|value| {
        zeros.iter().find(|entry| entry.0 == value).map(|entry| &entry.1).or_else(|| array(value))
    })
}
