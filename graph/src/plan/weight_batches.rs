//! Launching a training step's work on its weights together on CUDA: the casts at its start, and the updates at its end.
//!
//! A model has hundreds of weights, most of them small, and does the same to each.

use ndgraph_ops::{run::Work, select::many_maps};

use super::{Draft, Step, Storage};

/// Fewer maps gain little, and may be quicker on streams of their own.
const FEWEST_MAPS: usize = 4;

/// A backward pass starts at the position `backward`. The updates must have been placed.
pub(super) fn run(draft: &mut Draft, backward: Option<usize>) {
    let first_update = draft.steps.iter().rposition(|step| !is_map(step)).map_or(0, |position| position + 1);
    let last = if draft.updates > 0 { draft.steps.split_off(first_update) } else { Vec::new() };
    let first = backward.map_or_else(Vec::new, |backward| take_preparations(draft, backward));
    let others = std::mem::take(&mut draft.steps);
    let [first, last] = [first, last].map(|maps| in_batches(maps, draft.storages.len()));
    draft.steps = first.into_iter().chain(others).chain(last).collect();
}

fn is_map(step: &Step) -> bool {
    matches!(&step.work, Work::Map(formula) if !formula.can_fault())
}

/// Removes the maps before `backward` that follow from the plan's inputs alone, and give no more elements than they read.
fn take_preparations(draft: &mut Draft, backward: usize) -> Vec<Step> {
    let (uses, mut is_prepared) = (draft.uses(), vec![false; draft.storages.len()]);
    let (mut taken, steps) = (Vec::new(), std::mem::take(&mut draft.steps));
    for (position, step) in steps.into_iter().enumerate() {
        let is_ready = |storage: usize| match draft.storages[storage] {
            Storage::Input { .. } | Storage::Fixed(_) => {
                uses[storage].writers.iter().all(|&at| at > position)
            }
            _ => is_prepared[storage],
        };
        let is_own =
            |storage: usize| draft.storages[storage].is_temporary() && uses[storage].writers.len() == 1;
        let is_preparation = position < backward
            && is_map(&step)
            && step.reads().all(|input| is_ready(input.storage))
            && step.outputs.iter().all(|output| is_own(output.storage))
            && step.reads().any(|input| input.info.len() == step.outputs[0].info.len());
        if is_preparation {
            step.outputs.iter().for_each(|output| is_prepared[output.storage] = true);
            taken.push(step);
        } else {
            draft.steps.push(step);
        }
    }
    taken
}

/// Puts each of `maps` in the first batch after all those that it must follow.
fn in_batches(maps: Vec<Step>, storages: usize) -> Vec<Step> {
    // By storage: how many batches there are up to the last that writes it, and up to the last that uses it.
    let (mut written, mut used) = (vec![0; storages], vec![0; storages]);
    let mut batches = Vec::<Vec<Step>>::new();
    for step in maps {
        let earlier = step.reads().map(|input| written[input.storage]);
        let batch = earlier.chain(step.outputs.iter().map(|output| used[output.storage])).max().unwrap_or(0);
        step.locations().for_each(|location| used[location.storage] = used[location.storage].max(batch + 1));
        step.outputs.iter().for_each(|output| written[output.storage] = batch + 1);
        batches.resize_with(batches.len().max(batch + 1), Vec::new);
        batches[batch].push(step);
    }
    batches
        .into_iter()
        .flat_map(|batch| if batch.len() < FEWEST_MAPS { batch } else { vec![as_one_step(batch)] })
        .collect()
}

fn as_one_step(batch: Vec<Step>) -> Step {
    let formula =
        |step: &Step| if let Work::Map(formula) = &step.work { Some(formula.clone()) } else { None };
    Step {
        work: many_maps(batch.iter().filter_map(formula).collect()),
        instructions: batch.iter().flat_map(|step| &step.instructions).copied().collect(),
        inputs: batch.iter().flat_map(|step| &step.inputs).cloned().collect(),
        outputs: batch.into_iter().flat_map(|step| step.outputs).collect(),
        workspace: None,
    }
}
