//! Computing an activation again for the backward pass, so that it is not held until then.
//!
//! A layer's gradient reads an activation's result, and the activation's own gradient reads its input. So the input is
//! kept anyway, and one more map halves what the two take.

use ndgraph_ops::run::Work;

use super::{Draft, Location, Step};

/// Less memory is not worth a launch.
const FEWEST_ELEMENTS: usize = 1 << 18;

/// The backward pass starts at the position `backward`.
pub(super) fn run(draft: &mut Draft, backward: usize) {
    let (uses, end) = (draft.uses(), draft.steps.len() - draft.updates);
    // By storage: the positions of the steps that read it.
    let mut readers = vec![Vec::new(); draft.storages.len()];
    for (position, step) in draft.steps.iter().enumerate() {
        step.reads().for_each(|input| readers[input.storage].push(position));
    }
    // By storage: what the backward pass reads in its place.
    let mut replacements = Vec::from_iter(0..draft.storages.len());
    let mut repeats = Vec::<(usize, Step)>::new();
    for (position, step) in draft.steps[..backward].iter().enumerate() {
        let (Work::Map(formula), [output]) = (&step.work, &step.outputs[..]) else { continue };
        let own = &readers[output.storage];
        let (early, late @ [first, ..]) = own.split_at(own.partition_point(|&at| at < backward)) else {
            continue;
        };
        let large = Vec::from_iter(step.reads().filter(|input| input.info.len() == output.info.len()));
        let [input] = large[..] else { continue };
        let last_read = readers[input.storage].last().copied().unwrap_or(position);
        let is_worthwhile = output.info.len() >= FEWEST_ELEMENTS
            && !early.is_empty()
            && draft.storages[input.storage].is_temporary()
            && last_read >= backward
            && replacements[input.storage] == input.storage
            // Beside the one product that reads it, a pass over the array counts for little.
            && late.len() == 1
            && matches!(draft.steps[*first].work, Work::Kernel(..))
            && *first < end;
        let is_repeatable = draft.storages[output.storage].is_temporary()
            && uses[output.storage].writers[..] == [position]
            && !formula.can_fault()
            && step
                .reads()
                .all(|input| uses[input.storage].writers.iter().all(|&at| at < position || at >= end));
        if is_worthwhile && is_repeatable {
            replacements[output.storage] = draft.storages.len();
            let outputs = vec![Location { storage: draft.storages.len(), ..output.clone() }];
            draft.storages.push(draft.storages[output.storage].clone());
            repeats.push((last_read.min(*first), Step { outputs, ..step.clone() }));
        }
    }
    repeats.sort_by_key(|repeat| repeat.0);
    let mut repeats = repeats.into_iter().peekable();
    for (position, mut step) in (backward..).zip(draft.steps.split_off(backward)) {
        draft.steps.extend(
            std::iter::from_fn(|| repeats.next_if(|repeat| repeat.0 == position)).map(|repeat| repeat.1),
        );
        step.inputs.iter_mut().flatten().for_each(|input| input.storage = replacements[input.storage]);
        draft.steps.push(step);
    }
}
