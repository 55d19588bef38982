//! Planning for shapes that are yet to come.
//!
//! A GPU takes less time for a token of a language model than the host takes to plan and launch it. But the shapes grow by
//! equal steps, so another thread can plan the coming ones meanwhile.

use std::{
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        mpsc::{SyncSender, sync_channel},
    },
    thread::{self, JoinHandle, ThreadId},
};

use ndgraph_runtime::{Cache, fork};

use crate::plan::Signature;

/// How many runs ahead a plan is made, so that it is ready though the planning thread is slow to wake.
const RUNS_AHEAD: isize = 2;
const MOST_THREADS: usize = 64;

/// The signatures of a segment's last two new plans, for each thread that runs it.
pub(super) struct Trends(Cache<ThreadId, Arc<Mutex<Vec<Signature>>>>);

impl Trends {
    pub(super) fn new() -> Self {
        Self(Cache::new(MOST_THREADS))
    }

    /// Notes a signature that this thread runs for the first time, and gives the one that its trend leads to.
    pub(super) fn forecast(&self, latest: Signature) -> Option<Signature> {
        let recent = self.0.get_or_create(thread::current().id(), |_| Ok(Arc::default())).ok()?;
        let mut recent = recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.push(latest);
        let forecast = Signature::continued(recent[..].try_into().ok()?, RUNS_AHEAD);
        recent.remove(0);
        forecast
    }
}

type Task = Box<dyn FnOnce() + Send>;

/// A thread that starts with its first task, and ends with its graph.
#[derive(Default)]
pub(super) struct Forerunner(OnceLock<Option<Worker>>);

struct Worker {
    tasks: SyncSender<Task>,
    thread: JoinHandle<()>,
    generation: usize,
}

impl Forerunner {
    /// The task is dropped if the thread is behind, or cannot start. A run plans for itself what is missing.
    pub(super) fn offer(&self, task: impl FnOnce() + Send + 'static) {
        let start = || {
            let (tasks, queue) = sync_channel::<Task>(1);
            let thread = thread::Builder::new().name("ndgraph planner".into());
            let thread = thread.spawn(|| queue.into_iter().for_each(|task| task())).ok()?;
            Some(Worker { tasks, thread, generation: fork::generation() })
        };
        if let Some(worker) = self.0.get_or_init(start) {
            _ = worker.tasks.try_send(Box::new(task));
        }
    }
}

impl Drop for Forerunner {
    /// Waits, so that no task is using the GPU's driver when the process ends. A forked child has no thread to wait for.
    fn drop(&mut self) {
        match self.0.take().flatten() {
            Some(Worker { tasks, thread, generation }) if generation == fork::generation() => {
                drop(tasks);
                _ = thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
    }
}
