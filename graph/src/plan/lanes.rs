//! Spreading steps over lanes, each of which is a CUDA stream, so that independent branches run together.
//!
//! The steps stay in their recorded order, which remains a valid way to run them on one stream.

use smallvec::SmallVec;

use super::{Draft, Location, Storage};

pub(super) const MOST_LANES: usize = 8;

/// A step over this many elements fills a large GPU, so nothing gains from running beside it.
const LARGEST_SIDE_STEP: usize = 4 << 20;

/// A set of steps: on each lane, those before this position in the plan.
#[derive(Clone, Copy, Default)]
pub(super) struct Frontier([usize; MOST_LANES]);

impl Frontier {
    pub(super) fn with(mut self, lane: usize, position: usize) -> Self {
        self.0[lane] = self.0[lane].max(position + 1);
        self
    }

    pub(super) fn union(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane].max(other.0[lane])))
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0).all(|(&own, other)| own >= other)
    }

    /// The position of the last step on each lane that has one, the latest first.
    fn last_steps(self) -> SmallVec<[usize; MOST_LANES]> {
        let mut steps: SmallVec<_> = self.0.iter().filter_map(|end| end.checked_sub(1)).collect();
        steps.sort_unstable_by(|a: &usize, b| b.cmp(a));
        steps
    }
}

/// Where a step runs.
#[derive(Clone, Default)]
pub(super) struct Slot {
    pub(super) lane: usize,
    /// The positions of the steps on other lanes that must finish first.
    pub(super) waits: SmallVec<[usize; 1]>,
    pub(super) is_awaited: bool,
}

pub(super) struct Timetable {
    /// By step.
    pub(super) slots: Vec<Slot>,
    /// Indexed by step: that step, and the steps that are sure to finish before it starts.
    pub(super) done: Vec<Frontier>,
}

/// A schedule on at most `lanes` lanes. Collectives take the second in any case, to run beside the other steps.
pub(super) fn schedule(draft: &Draft, lanes: usize) -> Timetable {
    let mut schedule = Timetable { slots: Vec::new(), done: Vec::new() };
    let (mut writers, mut users) = [(); 2].map(|()| vec![Frontier::default(); draft.storages.len()]).into();
    let mut queued = Frontier::default();
    for (position, step) in draft.steps.iter().enumerate() {
        let producers =
            step.reads().fold(Frontier::default(), |all, input| all.union(writers[input.storage]));
        let earlier = if step.waits_for_all() { queued } else { producers };
        let needed = step.outputs.iter().fold(earlier, |all, output| all.union(users[output.storage]));
        let is_large = |location: &Location| {
            location.info.len() >= LARGEST_SIDE_STEP
                && !matches!(draft.storages[location.storage], Storage::Fixed(_))
        };
        let is_confined = lanes == 1 || step.reads().chain(&step.outputs).any(is_large);
        let lane = match () {
            // Every rank must start them in the same order.
            () if step.work.is_collective() => 1,
            () if is_confined => 0,
            () => schedule.best_lane(lanes, queued, producers, needed),
        };

        let mut done =
            queued.0[lane].checked_sub(1).map_or_else(Frontier::default, |last| schedule.done[last]);
        let mut waits = SmallVec::new();
        for earlier in needed.last_steps() {
            if !done.contains(&schedule.done[earlier]) {
                done = done.union(schedule.done[earlier]);
                schedule.slots[earlier].is_awaited = true;
                waits.push(earlier);
            }
        }
        schedule.slots.push(Slot { lane, waits, is_awaited: false });
        schedule.done.push(done.with(lane, position));
        queued = queued.with(lane, position);
        for storage in step.locations().map(|location| location.storage) {
            users[storage] = users[storage].with(lane, position);
        }
        for storage in step.outputs.iter().map(|output| output.storage) {
            writers[storage] = writers[storage].with(lane, position);
        }
    }
    schedule
}

impl Timetable {
    /// A lane that ends in one of the step's `producers`, or else one that will be idle, or else the stalest.
    fn best_lane(&self, lanes: usize, queued: Frontier, producers: Frontier, needed: Frontier) -> usize {
        let done = needed.last_steps().into_iter().fold(needed, |all, step| all.union(self.done[step]));
        let rank = |&lane: &usize| match queued.0[lane] {
            end if end > 0 && end == producers.0[lane] => 0,
            end if end <= done.0[lane] => 1,
            end => 2 + end,
        };
        (0..lanes).min_by_key(rank).unwrap_or(0)
    }
}
