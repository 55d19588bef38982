//! A thread and its helpers, which share the tasks of one kernel after another.
//!
//! On many cores, a graph's kernels are over sooner than a sleeping thread wakes. So the *leader* starts on its tasks
//! at once, and the *helpers*, which are jobs in a rayon [`pool`], stay awake for a moment to see whether more come.

use std::{
    any::Any,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{
            AtomicIsize, AtomicPtr, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use ndgraph_runtime::fork;

use super::pool;

/// How long a thread with nothing to do stays awake: several times what waking it takes.
const PATIENCE: Duration = Duration::from_micros(500);
/// Polls between two offers of the core to other threads.
const POLLS: usize = 64;

thread_local! {
    static TEAM: Arc<Team> = Arc::new(Team {
        leader: thread::current(),
        job: AtomicPtr::default(),
        helpers: AtomicUsize::new(0),
        generation: AtomicUsize::new(0),
        unclaimed: Apart(AtomicIsize::new(0)),
        unfinished: Apart(AtomicUsize::new(0)),
    });
    static IS_IN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// How many threads would share a kernel's tasks. Within a task, the others are busy already.
pub fn threads() -> usize {
    if IS_IN_TASK.get() { 1 } else { pool::size() }
}

/// Calls `task` with each number below `count`, on up to [`threads`] threads. Lower numbers start first.
pub(super) fn share(count: usize, task: &(dyn Fn(usize) + Sync)) {
    let job =
        TeamJob { count, task, helpers: threads().min(count).saturating_sub(1), panic: Mutex::new(None) };
    if job.helpers == 0 {
        return (0..count).for_each(task);
    }
    TEAM.with(|team| team.lead(&job));
    if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
        resume_unwind(payload);
    }
}

struct TeamJob<'a> {
    count: usize,
    task: &'a (dyn Fn(usize) + Sync),
    /// How many helpers it can use.
    helpers: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Keeps a counter that many threads write out of the cache lines of its neighbours.
#[repr(align(128))]
struct Apart<T>(T);

struct Team {
    leader: Thread,
    /// On the leader's stack, and valid while `unfinished` is above zero.
    job: AtomicPtr<TeamJob<'static>>,
    /// Those that are queued in the pool, working or waiting.
    helpers: AtomicUsize,
    /// The fork generation of the process that has those helpers.
    generation: AtomicUsize,
    /// Lowering it from above zero claims a task.
    unclaimed: Apart<AtomicIsize>,
    unfinished: Apart<AtomicUsize>,
}

impl Team {
    fn lead(self: &Arc<Self>, job: &TeamJob<'_>) {
        if self.generation.load(Relaxed) != fork::generation() {
            self.generation.store(fork::generation(), Relaxed);
            self.helpers.store(0, Relaxed);
        }
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.unfinished.0.store(job.count, Relaxed);
        self.unclaimed.0.store(job.count as isize, Release);
        self.work();
        let is_finished = || self.unfinished.0.load(Acquire) == 0;
        if !soon(is_finished) {
            while !is_finished() {
                thread::park();
            }
        }
    }

    fn help(self: &Arc<Self>) {
        // A leader that belongs to the pool may later find its own call for help in its queue.
        if thread::current().id() != self.leader.id() {
            while soon(|| self.unclaimed.0.load(Relaxed) > 0) {
                self.work();
            }
        }
        self.helpers.fetch_sub(1, Relaxed);
    }

    /// Runs tasks until all are claimed.
    fn work(self: &Arc<Self>) {
        let (mut finished, was_in_task) = (0, IS_IN_TASK.replace(true));
        while let left @ 1.. = self.unclaimed.0.fetch_sub(1, Acquire) {
            // SAFETY: the leader keeps its job until this thread has reported the task that it just claimed.
            let job = unsafe { &*self.job.load(Relaxed) };
            let run = || {
                self.enlist(job.helpers);
                (job.task)(job.count - left as usize);
            };
            if let Err(payload) = catch_unwind(AssertUnwindSafe(run)) {
                *job.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
            }
            finished += 1;
        }
        IS_IN_TASK.set(was_in_task);
        if finished > 0 && self.unfinished.0.fetch_sub(finished, Release) == finished {
            self.leader.unpark();
        }
    }

    /// Waking a thread is slow for the waker too, so each wakes only two.
    fn enlist(self: &Arc<Self>, wanted: usize) {
        for _ in 0..2 {
            if self
                .helpers
                .fetch_update(Relaxed, Relaxed, |count| (count < wanted).then_some(count + 1))
                .is_ok()
            {
                let team = Arc::clone(self);
                pool::spawn(move || team.help());
            }
        }
    }
}

/// Waits for `condition`, and gives whether it came to hold within [`PATIENCE`].
fn soon(condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..POLLS {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use rayon::prelude::*;

    use super::*;

    fn in_pool(threads: usize, test: impl FnOnce() + Send) {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(test);
    }

    fn assert_each_task_runs_once(count: usize) {
        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
        share(count, &|task| share(2, &|half| _ = runs[task].fetch_add(1 + half, Relaxed)));
        assert!(runs.into_iter().all(|runs| runs.into_inner() == 3), "of {count} tasks");
    }

    #[test]
    fn each_task_runs_once_for_one_leader_or_many() {
        in_pool(5, || {
            (0..20_000).for_each(|job| assert_each_task_runs_once(job % 23));
            (0..20_000).into_par_iter().for_each(|job| assert_each_task_runs_once(job % 23));
        });
    }

    #[test]
    fn every_thread_joins_in_and_the_last_wakes_the_leader() {
        in_pool(6, || {
            let (all, leader) = (Barrier::new(6), thread::current().id());
            share(6, &|_| {
                all.wait();
                if thread::current().id() != leader {
                    thread::sleep(20 * PATIENCE);
                }
            });
        });
    }

    #[test]
    fn a_panic_reaches_the_leader_after_the_other_tasks() {
        in_pool(3, || {
            let finished = AtomicUsize::new(0);
            let task = |task| {
                assert!(task != 7, "planted");
                finished.fetch_add(1, Relaxed);
            };
            let payload = catch_unwind(|| share(40, &task)).unwrap_err();
            assert_eq!((payload.downcast_ref(), finished.into_inner()), (Some(&"planted"), 39));
            assert_each_task_runs_once(40);
        });
    }
}
