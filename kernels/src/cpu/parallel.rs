//! Splitting work across threads. The drivers take `dyn` closures, so they are compiled once.
//!
//! Where ranges begin and end depends on the number of threads, so no result may depend on it.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use ndgraph_shape::Result;

use super::team::share;
pub use super::{pool::set_threads, team::threads};

/// Below about this many elements, waking another thread costs more than it saves.
const SMALLEST_SHARED: usize = 32 << 10;
/// Below about this many, so does handing a task to a thread that is awake.
const SMALLEST_TASK: usize = 4 << 10;
/// More tasks than threads let an idle thread take over from a slow one.
const TASKS_PER_THREAD: usize = 4;
/// Past this many for each thread, tasks are handed out several at a time.
const MOST_TURNS: usize = 32;

/// Calls `task` with each number below `count`, on several threads if `is_parallel`.
pub(crate) fn for_each_task(count: usize, is_parallel: bool, task: &(dyn Fn(usize) + Sync)) {
    if !is_parallel || count < 2 {
        return (0..count).for_each(task);
    }
    let grain = count.div_ceil(MOST_TURNS * threads());
    share(count.div_ceil(grain), &|turn| (turn * grain..count.min((turn + 1) * grain)).for_each(task));
}

/// Like [`for_each_task`], for tasks that can fail. Of several errors, the earliest task's is returned.
pub(crate) fn try_for_each_task(
    count: usize,
    is_parallel: bool,
    task: &(dyn Fn(usize) -> Result<()> + Sync),
) -> Result<()> {
    let earliest = Mutex::new((count, Ok(())));
    for_each_task(count, is_parallel, &|number| {
        if let Err(error) = task(number) {
            let mut earliest = earliest.lock().unwrap_or_else(PoisonError::into_inner);
            if number < earliest.0 {
                *earliest = (number, Err(error));
            }
        }
    });
    earliest.into_inner().unwrap_or_else(PoisonError::into_inner).1
}

/// Runs `work` on ranges that partition `0..count`, where each item costs about as much as `item_cost` elements.
/// Of several errors, the earliest range's is returned.
pub fn for_each_range(
    count: usize,
    item_cost: usize,
    work: &(dyn Fn(Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    let cost = count.saturating_mul(item_cost);
    if cost < SMALLEST_SHARED || count < 2 || threads() == 1 {
        return if count == 0 { Ok(()) } else { work(0..count) };
    }
    let tasks = (cost / SMALLEST_TASK).min(threads() * TASKS_PER_THREAD);
    // Equal shares, where there is enough for every thread.
    let tasks = if tasks > threads() { tasks - tasks % threads() } else { tasks }.min(count);
    let boundary = |task: usize| count / tasks * task + task.min(count % tasks);
    try_for_each_task(tasks, true, &|task| work(boundary(task)..boundary(task + 1)))
}

/// Runs `work(rows, elements)` on ranges of the rows of `output`, each row having `row_len` elements.
pub fn for_each_rows<T: Send>(
    output: &mut [T],
    row_len: usize,
    work: impl Fn(Range<usize>, &mut [T]) -> Result<()> + Sync,
) -> Result<()> {
    let count = output.len().checked_div(row_len).unwrap_or(0);
    let output = SharedSlice::new(output);
    for_each_range(count, row_len, &|rows| {
        // SAFETY: the ranges of rows are disjoint.
        work(rows.clone(), unsafe { output.part(rows.start * row_len..rows.end * row_len) })
    })
}

/// A slice whose disjoint parts several tasks write.
pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: std::marker::PhantomData<&'a mut [T]>,
}

// SAFETY: `part` requires that no element is reached from two threads at once.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: std::marker::PhantomData }
    }

    /// The whole slice, for parts that are not ranges.
    pub fn as_ptr(&self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.start, self.len)
    }

    /// # Safety
    /// No other part that overlaps `range` may be in use.
    #[inline]
    pub unsafe fn part(&self, range: Range<usize>) -> &'a mut [T] {
        assert!(range.start <= range.end && range.end <= self.len);
        // SAFETY: the range is within the borrowed slice, and the caller makes it exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
