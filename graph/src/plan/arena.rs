//! Packing temporaries into one allocation, each for just the steps that use it.

use std::collections::BTreeMap;

use ndgraph_shape::{Result, error};

use super::{
    Draft, Storage,
    lanes::{Frontier, Timetable},
};

/// What vendor libraries expect of a fresh allocation.
pub(super) const ALIGNMENT: usize = 256;

/// A search stops after this many gaps, so that planning stays linear.
const MOST_GAPS_TRIED: usize = 256;

pub(super) struct Arena {
    /// By storage.
    pub(super) offsets: Vec<usize>,
    pub(super) bytes: usize,
}

/// A step gets only memory whose earlier users are sure to have finished, so sharing it never adds a wait.
pub(super) fn pack(draft: &Draft, schedule: &Timetable, reuses_memory: bool) -> Result<Arena> {
    let mut last_use = vec![None; draft.storages.len()];
    for (position, step) in draft.steps.iter().enumerate().filter(|_| reuses_memory) {
        step.locations().for_each(|location| last_use[location.storage] = Some(position));
    }
    let size = |storage: usize| match draft.storages[storage] {
        Storage::Temporary(bytes) => bytes.next_multiple_of(ALIGNMENT),
        _ => 0,
    };
    let mut free = FreeList::default();
    let mut offsets: Vec<Option<usize>> = vec![None; draft.storages.len()];
    let mut users = vec![Frontier::default(); draft.storages.len()];
    for (position, step) in draft.steps.iter().enumerate() {
        let done = &schedule.done[position];
        let temporaries =
            || step.locations().map(|location| location.storage).filter(|&storage| size(storage) > 0);
        let mut dying: Vec<_> =
            temporaries().filter(|&storage| last_use[storage] == Some(position)).collect();
        dying.sort_unstable();
        dying.dedup();
        if let [output] = &step.outputs[..]
            && offsets[output.storage].is_none()
            && let Some(donor) = dying.iter().position(|&storage| {
                size(storage) == size(output.storage)
                    && done.contains(&users[storage])
                    && step.can_overwrite(storage, output)
            })
        {
            offsets[output.storage] = offsets[dying.remove(donor)];
        }
        for storage in temporaries() {
            users[storage] = users[storage].with(schedule.slots[position].lane, position);
            if offsets[storage].is_none() {
                offsets[storage] = Some(free.take(size(storage), done)?);
            }
        }
        for storage in dying {
            free.give_back(offsets[storage].unwrap_or(0), Gap { len: size(storage), users: users[storage] });
        }
    }
    Ok(Arena { offsets: offsets.into_iter().map(|offset| offset.unwrap_or(0)).collect(), bytes: free.end })
}

#[derive(Clone, Copy)]
struct Gap {
    len: usize,
    /// The steps that used it last.
    users: Frontier,
}

#[derive(Default)]
struct FreeList {
    /// By offset. No two touch.
    gaps: BTreeMap<usize, Gap>,
    end: usize,
}

impl FreeList {
    /// The start of the smallest gap that fits and whose users are `done`; failing that, the arena grows.
    fn take(&mut self, bytes: usize, done: &Frontier) -> Result<usize> {
        let usable = self
            .gaps
            .iter()
            .take(MOST_GAPS_TRIED)
            .filter(|(_, gap)| gap.len >= bytes && done.contains(&gap.users));
        if let Some((&offset, &gap)) = usable.min_by_key(|(_, gap)| gap.len) {
            self.gaps.remove(&offset);
            self.gaps
                .extend((gap.len > bytes).then_some((offset + bytes, Gap { len: gap.len - bytes, ..gap })));
            return Ok(offset);
        }
        let final_gap = self.gaps.last_entry().filter(|gap| {
            gap.key() + gap.get().len == self.end && gap.get().len <= bytes && done.contains(&gap.get().users)
        });
        let offset = final_gap.map_or(self.end, |gap| gap.remove_entry().0);
        self.end = offset
            .checked_add(bytes)
            .ok_or_else(|| error!(Memory, "the graph's temporaries are too large to allocate"))?;
        Ok(offset)
    }

    fn give_back(&mut self, offset: usize, gap: Gap) {
        let joined = |a: Gap, b: Gap| Gap { len: a.len + b.len, users: a.users.union(b.users) };
        let gap = self.gaps.remove(&(offset + gap.len)).map_or(gap, |next| joined(gap, next));
        match self.gaps.range_mut(..offset).next_back() {
            Some((start, before)) if start + before.len == offset => *before = joined(*before, gap),
            _ => self.gaps.extend([(offset, gap)]),
        }
    }
}
