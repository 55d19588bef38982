//! Doing equal work once: a step that repeats an earlier one is dropped, and its readers read the earlier results.

use ndgraph_runtime::Device;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Draft, Location, Step, Storage};

/// Only the latest steps with the same inputs are compared, so that planning stays linear.
const MOST_COMPARED: usize = 16;

pub(super) fn run(draft: &mut Draft) {
    let (uses, count) = (draft.uses(), draft.steps.len());
    let mut replacements = first_of_equal_numbers(&draft.storages);
    let mut by_inputs = FxHashMap::<SmallVec<[(usize, isize); 4]>, SmallVec<[usize; 2]>>::default();
    for (position, mut step) in
        std::mem::replace(&mut draft.steps, Vec::with_capacity(count)).into_iter().enumerate()
    {
        step.inputs.iter_mut().flatten().for_each(|input| input.storage = replacements[input.storage]);
        // What is written again later, other than by the updates that end a run, is not one value.
        let is_final = |input: &Location| {
            matches!(draft.storages[input.storage], Storage::Input { .. }) && position < count - draft.updates
                || uses[input.storage].writers.last().is_none_or(|&writer| writer < position)
        };
        let is_own = |output: &Location| {
            draft.storages[output.storage].is_temporary() && uses[output.storage].writers[..] == [position]
        };
        if step.reads().all(is_final) && step.outputs.iter().all(is_own) {
            let alike = by_inputs
                .entry(step.reads().map(|input| (input.storage, input.byte_offset)).collect())
                .or_default();
            let mut earlier = alike.iter().rev().take(MOST_COMPARED).map(|&earlier| &draft.steps[earlier]);
            if let Some(earlier) = earlier.find(|earlier| repeats(&step, earlier)) {
                step.outputs
                    .iter()
                    .zip(&earlier.outputs)
                    .for_each(|(new, old)| replacements[new.storage] = old.storage);
                continue;
            }
            alike.push(draft.steps.len());
        }
        draft.steps.push(step);
    }
}

/// For each storage, the first that holds the same float scalar, or itself. Exporters write such a constant for each of its uses.
fn first_of_equal_numbers(storages: &[Storage]) -> Vec<usize> {
    let number = |storage: &Storage| match storage {
        Storage::Fixed(array)
            if array.len() == 1
                && array.covers_buffer()
                && array.dtype().is_float()
                && array.device() == Device::Cpu =>
        {
            let number = array.to_scalars().ok()?[0].to_f64();
            (!number.is_nan()).then_some((array.dtype(), number.to_bits()))
        }
        _ => None,
    };
    let mut firsts = FxHashMap::default();
    let first = |(position, storage)| {
        number(storage).map_or(position, |number| *firsts.entry(number).or_insert(position))
    };
    storages.iter().enumerate().map(first).collect()
}

fn repeats(step: &Step, earlier: &Step) -> bool {
    fn layouts(step: &Step) -> impl Iterator<Item = impl PartialEq> {
        step.outputs.iter().map(|output| (output.byte_offset, &output.info))
    }
    step.inputs == earlier.inputs && step.work == earlier.work && layouts(step).eq(layouts(earlier))
}
