//! The rayon pool that kernels find their helpers in.
//!
//! A thread that belongs to a pool uses that one. Any other uses rayon's global pool, until [`set_threads`] or a fork
//! replaces it: the global pool can neither be resized, nor get back the threads that a forked child lacks.

use std::sync::{
    PoisonError, RwLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use ndgraph_runtime::fork;
use ndgraph_shape::{Result, ensure, error};
use rayon::{ThreadPool, ThreadPoolBuilder};

const MOST_THREADS: usize = 1024;

/// What `set_threads` was last given, or 0. A forked child keeps it.
static CHOSEN: AtomicUsize = AtomicUsize::new(0);
/// With the fork generation that it was made in. It has no pool if the system refused a forked child its threads.
static OWN: RwLock<(usize, Option<ThreadPool>)> = RwLock::new((0, None));

/// Sets how many threads share a CPU kernel, from 1 to 1024. Kernels that are running finish as they began.
///
/// The default is one for each core. Work that is called from a rayon pool of your own uses that pool instead.
pub fn set_threads(count: usize) -> Result<()> {
    ensure!(
        (1..=MOST_THREADS).contains(&count),
        Value,
        "the number of threads must be from 1 to {MOST_THREADS}, not {count}"
    );
    let pool = build(count)?;
    let mut own = OWN.write().unwrap_or_else(PoisonError::into_inner);
    replace(&mut own, Some(pool));
    CHOSEN.store(count, Relaxed);
    Ok(())
}

pub(super) fn size() -> usize {
    match uses_own() {
        true => with_own(|pool| pool.map_or(1, ThreadPool::current_num_threads)),
        false => rayon::current_num_threads(),
    }
}

pub(super) fn spawn(job: impl FnOnce() + Send + 'static) {
    match uses_own() {
        true => with_own(|pool| pool.map_or((), |pool| pool.spawn(job))),
        false => rayon::spawn(job),
    }
}

fn uses_own() -> bool {
    (fork::generation() > 0 || CHOSEN.load(Relaxed) > 0) && rayon::current_thread_index().is_none()
}

fn with_own<T>(work: impl FnOnce(Option<&ThreadPool>) -> T) -> T {
    let own = OWN.read().unwrap_or_else(PoisonError::into_inner);
    if own.0 == fork::generation() {
        return work(own.1.as_ref());
    }
    drop(own);
    let mut own = OWN.write().unwrap_or_else(PoisonError::into_inner);
    if own.0 != fork::generation() {
        replace(&mut own, build(CHOSEN.load(Relaxed)).ok());
    }
    work(own.1.as_ref())
}

/// 0 stands for rayon's default.
fn build(count: usize) -> Result<ThreadPool> {
    let builder = ThreadPoolBuilder::new().num_threads(count);
    builder.build().map_err(|cause| error!(Device, "cannot start the threads: {cause}"))
}

fn replace(own: &mut (usize, Option<ThreadPool>), pool: Option<ThreadPool>) {
    let (generation, old) = std::mem::replace(own, (fork::generation(), pool));
    if generation != fork::generation() {
        // Stopping a pool takes locks that its threads may have held at the fork.
        std::mem::forget(old);
    }
}
