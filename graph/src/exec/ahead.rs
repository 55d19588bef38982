//! Planning for shapes that are yet to come.
//!
//! A GPU takes less time for a short request, or for a token of a language model, than the host takes to plan and launch
//! it. But a cache grows by equal steps, and the lengths of requests lie in a range. So another thread can plan meanwhile.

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
/// Fewer lengths than this may be all that there are, such as a full batch and the last one.
const LENGTHS_OF_A_RANGE: usize = 5;
const MOST_THREADS: usize = 64;

/// The signatures of a segment's latest new plans, for each thread that runs it.
pub(super) struct Trends(Cache<ThreadId, Arc<Mutex<Vec<Arc<Signature>>>>>);

pub(super) enum Forecast {
    Next(Signature),
    /// Others may come between these.
    Among(Vec<Arc<Signature>>),
}

impl Trends {
    pub(super) fn new() -> Self {
        Self(Cache::new(MOST_THREADS))
    }

    /// Notes a signature that this thread runs for the first time.
    pub(super) fn forecast(&self, latest: Signature) -> Option<Forecast> {
        let recent = self.0.get_or_create(thread::current().id(), |_| Ok(Arc::default())).ok()?;
        let mut recent = recent.lock().unwrap_or_else(PoisonError::into_inner);
        if recent.len() == LENGTHS_OF_A_RANGE {
            recent.remove(0);
        }
        recent.push(Arc::new(latest));
        let next = Signature::continued(recent.last_chunk()?.each_ref().map(Arc::as_ref), RUNS_AHEAD);
        let among = || (recent.len() == LENGTHS_OF_A_RANGE).then(|| Forecast::Among(recent.clone()));
        next.map(Forecast::Next).or_else(among)
    }
}

/// It is given a function that says whether its graph is still alive.
type Task = Box<dyn FnOnce(&dyn Fn() -> bool) + Send>;

/// A thread that starts with its first task, and ends with its graph.
#[derive(Default)]
pub(super) struct Forerunner(OnceLock<Option<Worker>>);

struct Worker {
    tasks: SyncSender<Task>,
    thread: JoinHandle<()>,
    generation: usize,
    is_alive: Arc<()>,
}

impl Forerunner {
    /// The task is dropped if the thread is behind, or cannot start. A run plans for itself what is missing.
    pub(super) fn offer(&self, task: impl FnOnce(&dyn Fn() -> bool) + Send + 'static) {
        let start = || {
            let (tasks, queue) = sync_channel::<Task>(1);
            // NVRTC recurses deeply.
            let thread = thread::Builder::new().name("ndgraph planner".into()).stack_size(16 << 20);
            let is_alive = Arc::new(());
            let graph = Arc::downgrade(&is_alive);
            let work = move || queue.into_iter().for_each(|task| task(&|| graph.strong_count() > 0));
            Some(Worker { tasks, thread: thread.spawn(work).ok()?, generation: fork::generation(), is_alive })
        };
        if let Some(worker) = self.0.get_or_init(start) {
            _ = worker.tasks.try_send(Box::new(task));
        }
    }

    /// Waits for the tasks that it has taken.
    pub(super) fn finish(&self) {
        let worker = self.0.get().and_then(Option::as_ref);
        if let Some(worker) = worker.filter(|worker| worker.generation == fork::generation()) {
            let (done, waiter) = sync_channel(1);
            _ = worker.tasks.send(Box::new(move |_| _ = done.send(())));
            _ = waiter.recv();
        }
    }
}

impl Drop for Forerunner {
    /// Waits, so that no task is using the GPU's driver when the process ends. A forked child has no thread to wait for.
    fn drop(&mut self) {
        match self.0.take().flatten() {
            Some(Worker { tasks, thread, generation, is_alive }) if generation == fork::generation() => {
                drop((tasks, is_alive));
                _ = thread.join();
            }
            inherited => std::mem::forget(inherited),
        }
    }
}
