//! Fusion: joining maps and reductions into groups, each of which becomes one step.
//!
//! There are three sweeps over the steps.
//!
//! 1. A map moves into the steps that read it, if that computes nothing twice or the map is cheap. A reduction takes in
//!    the one map that finishes its totals. Settling these first keeps a square with its sum, whatever is around them.
//! 2. Groups that share values join, with an output for each value that something else reads.
//! 3. A group that reads a concatenation is cut into a piece for each part (`concatenation`).
//!
//! Groups have a bounded size, and every question about other steps is a search of an index, so the time is linear.

mod align;
mod concatenation;
mod group;
mod merge;

use std::{
    collections::BTreeSet,
    ops::{Bound::Excluded, Range},
};

use ndgraph_ops::select::epilogue::OpenKernel;
use ndgraph_runtime::Device;
use ndgraph_shape::Result;
use smallvec::SmallVec;

use self::{align::Alignment, group::Group, merge::Merge};
use super::{Draft, Location, Program, Step, Storage};
use crate::{CompileOptions, Pass};

/// Up to this many elements, a step costs little more than its launch.
const LARGEST_SMALL: usize = 4096;
/// The most operations that are computed again rather than stored.
const MOST_RECOMPUTED: usize = 4;

pub(super) fn run(draft: &mut Draft, program: &Program, device: Device) -> Result<()> {
    let options = &program.options;
    if !options.has(Pass::MapFusion) && !options.has(Pass::ReductionFusion) {
        return Ok(());
    }
    let mut fuser = Fuser::new(draft, program, device);
    let positions = 0..draft.steps.len();
    for position in positions.clone() {
        while fuser.inline_a_map(position).is_some() {}
        fuser.join_a_producer(position, true);
    }
    for mut position in positions.clone() {
        while let Some(joined) =
            fuser.join_a_producer(position, false).or_else(|| fuser.join_a_sibling(position))
        {
            position = joined;
        }
    }
    for position in positions {
        fuser.cut_at_concatenation(position);
    }

    let places = fuser.places;
    let fused = places.iter().map(|place| match place {
        Place::Group(group) if group.is_one_step() => Ok(None),
        Place::Group(group) => {
            group.to_step(&draft.steps, &mut draft.storages, device).map(|step| Some(vec![step]))
        }
        Place::Pieces(pieces) => pieces
            .iter()
            .map(|piece| piece.to_step(&draft.steps, &mut draft.storages, device))
            .collect::<Result<_>>()
            .map(Some),
        Place::Vacant => Ok(Some(Vec::new())),
        Place::Other => Ok(None),
    });
    let fused: Vec<Option<Vec<Step>>> = fused.collect::<Result<_>>()?;
    for (step, replacement) in std::mem::take(&mut draft.steps).into_iter().zip(fused) {
        match replacement {
            Some(steps) => draft.steps.extend(steps),
            None => draft.steps.push(step),
        }
    }
    Ok(())
}

/// What is now at the position of a recorded step.
enum Place {
    /// That step, which cannot be fused.
    Other,
    Group(Box<Group>),
    Pieces(Vec<Group>),
    Vacant,
}

/// Pairs of a storage and the position of a step that reads it, or of one that writes it.
#[derive(Default)]
struct Accesses(BTreeSet<(usize, usize)>);

impl Accesses {
    fn within(&self, storage: usize, positions: Range<usize>) -> impl DoubleEndedIterator<Item = usize> {
        self.0.range((storage, positions.start)..(storage, positions.end)).map(|access| access.1)
    }

    fn all(&self, storage: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.within(storage, 0..usize::MAX)
    }

    fn any_between(&self, storage: usize, [first, last]: [usize; 2]) -> bool {
        self.0.range((Excluded((storage, first)), Excluded((storage, last)))).next().is_some()
    }
}

/// What the recorded steps do with a storage.
#[derive(Clone, Copy, Default)]
struct Demand {
    /// How many elements would be computed if each reader computed what it reads.
    elements: usize,
    has_other_reader: bool,
    is_next_value: bool,
}

struct Fuser<'a> {
    /// As they were recorded.
    steps: &'a [Step],
    storages: &'a [Storage],
    options: &'a CompileOptions,
    device: Device,
    /// The position at which a backward pass starts.
    backward: usize,
    places: Vec<Place>,
    readers: Accesses,
    writers: Accesses,
    /// By storage.
    demands: Vec<Demand>,
}

impl<'a> Fuser<'a> {
    fn new(draft: &'a Draft, program: &'a Program, device: Device) -> Self {
        let (mut places, mut demands) = (Vec::new(), vec![Demand::default(); draft.storages.len()]);
        let (mut readers, mut writers) = (Vec::new(), Vec::new());
        for (position, step) in draft.steps.iter().enumerate() {
            let is_update = position >= draft.steps.len() - draft.updates;
            let group = Group::of(step, position).filter(|_| !is_update);
            for input in group.iter().flat_map(|group| &group.inputs) {
                let elements = &mut demands[input.storage].elements;
                *elements = elements.saturating_add(group.as_ref().map_or(0, Group::len));
            }
            for input in step.reads() {
                demands[input.storage].has_other_reader |= group.is_none();
                demands[input.storage].is_next_value |= is_update;
                readers.push((input.storage, position));
            }
            writers.extend(step.outputs.iter().map(|output| (output.storage, position)));
            places.push(group.map_or(Place::Other, |group| Place::Group(Box::new(group))));
        }
        let [readers, writers] = [readers, writers].map(|pairs| Accesses(pairs.into_iter().collect()));
        Self {
            steps: &draft.steps,
            storages: &draft.storages,
            options: &program.options,
            device,
            backward: draft.backward_start(program).unwrap_or(usize::MAX),
            places,
            readers,
            writers,
            demands,
        }
    }

    fn group(&self, position: usize) -> Option<&Group> {
        if let Place::Group(group) = &self.places[position] { Some(group) } else { None }
    }

    fn take(&mut self, position: usize) -> Option<Group> {
        let Place::Group(group) = std::mem::replace(&mut self.places[position], Place::Vacant) else {
            return None;
        };
        for input in &group.inputs {
            self.readers.0.remove(&(input.storage, position));
        }
        for output in group.written() {
            self.writers.0.remove(&(output.storage, position));
        }
        Some(*group)
    }

    fn note_accesses(&mut self, position: usize, group: &Group) {
        self.readers.0.extend(group.inputs.iter().map(|input| (input.storage, position)));
        self.writers.0.extend(group.written().map(|output| (output.storage, position)));
    }

    fn put(&mut self, position: usize, group: Group) {
        self.note_accesses(position, &group);
        self.places[position] = Place::Group(Box::new(group));
    }

    /// The position of the last step before `position` to write the storage of `input`.
    fn producer_of(&self, input: &Location, position: usize) -> Option<usize> {
        self.writers.within(input.storage, 0..position).next_back()
    }

    /// Whether a storage is a temporary that only the step at `reader` reads.
    fn is_private(&self, storage: usize, reader: usize) -> bool {
        self.storages[storage].is_temporary() && self.readers.all(storage).all(|position| position == reader)
    }

    fn has_steady_inputs(&self, group: &Group, span: [usize; 2]) -> bool {
        !group.inputs.iter().any(|input| self.writers.any_between(input.storage, span))
    }

    /// Whether `group` can move from one end of `span` to the other.
    fn can_move(&self, group: &Group, span: [usize; 2]) -> bool {
        let is_touched = |output: &Location| {
            self.readers.any_between(output.storage, span) || self.writers.any_between(output.storage, span)
        };
        self.has_steady_inputs(group, span) && !group.written().any(is_touched)
    }

    /// Whether the options and the two groups' own storages let them join.
    fn may_join(&self, producer: &Group, consumer: &Group) -> bool {
        let pass =
            if producer.totals + consumer.totals > 0 { Pass::ReductionFusion } else { Pass::MapFusion };
        let is_overwritten = |location: &Location| consumer.writes(location.storage);
        // A fault must name its own node, which is the last of its group.
        self.options.has(pass)
            && !producer.can_fault
            && !producer.overwrites_input()
            && !producer.inputs.iter().chain(producer.written()).any(is_overwritten)
    }

    /// Whether the group at `source` is a map that can move into a matmul or a convolution, and should rather than into
    /// `consumer`. On the CPU that costs next to nothing, and leaves a lone softmax or layer norm its hand-written loops.
    /// On CUDA it saves a pass over memory if the map's result is stored anyway, as in a squeeze-and-excite block.
    fn is_better_as_epilogue(&self, source: usize, consumer: &Group) -> bool {
        let Some(map) = self.group(source).filter(|group| group.is_map()) else { return false };
        let is_on_cpu = self.device == Device::Cpu;
        let is_kernel_result = |input: &Location| {
            self.producer_of(input, source)
                .and_then(|kernel| OpenKernel::of(&self.steps[kernel].work))
                .is_some_and(|kernel| is_on_cpu || kernel.is_depthwise())
                && self.is_private(input.storage, source)
                && map.spans(input)
        };
        // A stored half could overflow.
        let is_wide = |output: &Location| output.info.dtype() == output.info.dtype().accumulator();
        let is_shared = |output: &Location| {
            !self.storages[output.storage].is_temporary() || self.readers.all(output.storage).nth(1).is_some()
        };
        self.options.has(Pass::Epilogues)
            && !consumer.is_map()
            && map.written().all(|output| if is_on_cpu { is_wide(output) } else { is_shared(output) })
            && map.inputs.iter().any(is_kernel_result)
    }

    /// Whether a variable's next value comes from `group`. That is computed in place only by a map that ends the run.
    fn feeds_update(&self, group: &Group) -> bool {
        group.written().any(|output| self.demands[output.storage].is_next_value)
    }

    /// Makes the group at `position` compute one of its inputs, and drops the map that did if nothing else needs it.
    fn inline_a_map(&mut self, position: usize) -> Option<()> {
        let consumer = self.group(position)?;
        let (source, merge) = consumer.inputs.iter().find_map(|read| {
            let source = self.producer_of(read, position)?;
            let producer = self.group(source).filter(|producer| producer.is_map())?;
            let [(link, _)] = &producer.outputs[..] else { return None };
            let is_allowed = self.pays_to_inline(producer, link, consumer, read)
                && self.may_join(producer, consumer)
                && !self.is_better_as_epilogue(source, consumer)
                && self.has_steady_inputs(producer, [source, position]);
            let alignment = is_allowed.then(|| Alignment::new(producer, link, consumer, read))??;
            Some((source, Merge::inlining(producer, consumer, &alignment)?))
        })?;
        let (consumer, link) = (self.take(position)?, self.group(source)?.outputs[0].0.storage);
        let is_needed = self.readers.all(link).next().is_some() || merge.reads(link);
        let producer = if is_needed { self.group(source)?.clone() } else { self.take(source)? };
        self.put(position, merge.apply(producer, consumer));
        Some(())
    }

    fn pays_to_inline(&self, producer: &Group, link: &Location, consumer: &Group, read: &Location) -> bool {
        let demand = self.demands[link.storage];
        let is_stored_anyway = demand.has_other_reader
            || !self.storages[link.storage].is_temporary()
            || self.writers.all(link.storage).nth(1).is_some();
        if is_stored_anyway || consumer.is_copy && consumer.crosses(read) {
            return false;
        }
        let is_cheap = || {
            let bytes = |location: &Location| location.info.dtype().size();
            let read_bytes: usize =
                producer.inputs.iter().filter(|input| producer.spans(input)).map(bytes).sum();
            let most_operations = match consumer.len() > producer.len() {
                // The CPU would make a pass over each tile for what one launch does once. Widening is the least of those.
                true if self.device == Device::Cpu && consumer.len() > LARGEST_SMALL => {
                    producer.inputs.iter().all(|input| bytes(input) < bytes(link)).into()
                }
                true => 1,
                false => MOST_RECOMPUTED,
            };
            producer.cheap_operations.is_some_and(|count| count <= most_operations)
                && read_bytes <= bytes(link)
                && !producer.crosses(link)
        };
        demand.elements <= producer.len() || is_cheap()
    }

    /// Joins the group at `position` with one that writes what it reads, and gives the position of the result.
    fn join_a_producer(&mut self, position: usize, only_to_finish_totals: bool) -> Option<usize> {
        let consumer = self.group(position)?;
        let links = consumer.inputs.iter().filter_map(|read| Some((self.producer_of(read, position)?, read)));
        let mut links: SmallVec<[_; 8]> = links.collect();
        // The latest producer has the fewest steps to move past, and its largest link says most about how the axes match.
        links.sort_by_key(|&(source, read)| std::cmp::Reverse((source, read.info.len())));
        links.dedup_by_key(|link| link.0);
        let join = links.into_iter().find_map(|(source, read)| {
            let producer = self.group(source)?;
            let link = producer.written().find(|output| output.storage == read.storage)?;
            let finishes_totals = || {
                let is_per_row = consumer.len() == link.info.len() && consumer.len() < producer.len();
                is_per_row && consumer.is_map() && self.is_private(link.storage, position)
            };
            (!only_to_finish_totals || finishes_totals()).then_some(())?;
            self.plan_join([source, position], link, read)
        })?;
        self.join(join)
    }

    /// Joins the reduction at `position` with the last one to read the same elements, over the same rows.
    fn join_a_sibling(&mut self, position: usize) -> Option<usize> {
        let consumer = self.group(position).filter(|group| !group.is_map())?;
        let join = consumer.inputs.iter().filter(|read| consumer.spans(read)).find_map(|read| {
            let source = self.readers.within(read.storage, 0..position).next_back()?;
            let sibling = self.group(source).filter(|group| !group.is_map())?;
            let link =
                sibling.inputs.iter().find(|input| input.storage == read.storage && sibling.spans(input))?;
            self.plan_join([source, position], link, read)
        })?;
        self.join(join)
    }

    /// How to join the groups at the ends of `span`, which have the same elements as `link` and as `read`.
    fn plan_join(&self, span: [usize; 2], link: &Location, read: &Location) -> Option<Merger> {
        let [producer, consumer] = [self.group(span[0])?, self.group(span[1])?];
        let is_update = self.feeds_update(producer) || self.feeds_update(consumer);
        let are_updates_in_place = producer.is_map() && consumer.is_map() && self.feeds_update(consumer);
        let needs_own_map = consumer.overwrites_input() || is_update && !are_updates_in_place;
        let is_faster_apart = self.is_better_as_epilogue(span[0], consumer)
            || consumer.crosses(read)
            || self.device != Device::Cpu && producer.is_better_before(consumer);
        let is_allowed = self.may_join(producer, consumer) && !needs_own_map && !is_faster_apart;
        // The results of a backward step would be held through the rest of the forward pass.
        let may_move_up = !is_update && !(span[0] + 1..=span[1]).contains(&self.backward);
        let position = match is_allowed {
            true if self.can_move(producer, span) => span[1],
            // Of two faults, the earlier node's must be raised.
            true if may_move_up && !consumer.can_fault && self.can_move(consumer, span) => span[0],
            _ => return None,
        };
        let alignment = Alignment::new(producer, link, consumer, read)?;
        let merge =
            Merge::joining(producer, consumer, &alignment, &|storage| self.is_private(storage, span[1]))?;
        Some(Merger { span, position, merge })
    }

    fn join(&mut self, Merger { span, position, merge }: Merger) -> Option<usize> {
        let (producer, consumer) = (self.take(span[0])?, self.take(span[1])?);
        self.put(position, merge.apply(producer, consumer));
        Some(position)
    }
}

struct Merger {
    /// The positions of the two groups, and that of the result.
    span: [usize; 2],
    position: usize,
    merge: Merge,
}
