//! Who may use a buffer now: any number of readers or one writer.
//!
//! A thread waits for other threads' claims. Waiting for its own, directly or round a circle of waiting
//! threads, would never end, so that is an error.

use std::sync::{
    Arc, Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU64, Ordering},
};

use ndgraph_shape::{Result, ensure};
use smallvec::SmallVec;

use crate::{
    buffer::{Access, Buffer, State},
    cache::lock,
};

/// Unlike `std::thread::ThreadId`, this is read without touching a reference count.
type ThreadKey = u64;

static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
/// The threads with lower keys were those of an ancestor process, and only [`FORKER`] came along.
static FIRST_KEY_SINCE_FORK: AtomicU64 = AtomicU64::new(0);
static FORKER: AtomicU64 = AtomicU64::new(0);

fn this_thread() -> ThreadKey {
    thread_local!(static KEY: ThreadKey = {
        // From the first claim on, forks must be noticed.
        crate::fork::generation();
        NEXT_KEY.fetch_add(1, Ordering::Relaxed)
    });
    KEY.with(|key| *key)
}

/// Runs in a forked child, which must not wait for the claims of threads that it does not have.
#[cfg(unix)]
pub(crate) fn note_fork() {
    FORKER.store(this_thread(), Ordering::Relaxed);
    FIRST_KEY_SINCE_FORK.store(NEXT_KEY.load(Ordering::Relaxed), Ordering::Relaxed);
}

fn is_in_this_process(thread: ThreadKey) -> bool {
    thread >= FIRST_KEY_SINCE_FORK.load(Ordering::Relaxed) || thread == FORKER.load(Ordering::Relaxed)
}

/// What each blocked thread is waiting for. Locked before any buffer's state, never after.
static WAITING: Mutex<Vec<(ThreadKey, Arc<Buffer>, Access)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(crate) struct Claims {
    holders: SmallVec<[ThreadKey; 2]>,
    exclusive: bool,
    waiters: u32,
}

impl Claims {
    pub(crate) fn is_sole(&self) -> bool {
        self.holders.len() == 1
    }

    pub(crate) fn is_free(&self) -> bool {
        self.holders.is_empty()
    }

    fn blockers(&self, access: Access) -> &[ThreadKey] {
        if self.exclusive || access != Access::Read { &self.holders } else { &[] }
    }
}

/// Claims `buffer` for this thread, and returns its locked state.
pub(crate) fn acquire(buffer: &Arc<Buffer>, access: Access) -> Result<MutexGuard<'_, State>> {
    let mut state = lock(&buffer.state);
    while !state.claims.blockers(access).is_empty() {
        state.claims.holders.retain(|holder| is_in_this_process(*holder));
        drop(state);
        wait_until_free(buffer, access)?;
        state = lock(&buffer.state);
    }
    state.claims.holders.push(this_thread());
    state.claims.exclusive = access != Access::Read;
    Ok(state)
}

/// Ends one of this thread's claims on `buffer`.
pub(crate) fn release(buffer: &Buffer, mut state: MutexGuard<'_, State>) {
    let (claims, me) = (&mut state.claims, this_thread());
    if let Some(position) = claims.holders.iter().position(|&holder| holder == me) {
        claims.holders.swap_remove(position);
    }
    if claims.waiters > 0 {
        buffer.released.notify_all();
    }
}

#[cold]
fn wait_until_free(buffer: &Arc<Buffer>, access: Access) -> Result<()> {
    let me = this_thread();
    let mut waiting = lock(&WAITING);
    let mut blockers = lock(&buffer.state).claims.blockers(access).to_vec();
    ensure!(
        !blockers.contains(&me),
        Conflict,
        "the array is in use by a guard that this thread holds; end that guard first"
    );
    let mut visited = 0;
    while let Some(&blocker) = blockers.get(visited) {
        ensure!(
            blocker != me,
            Conflict,
            "the array is in use by a thread that is waiting for a guard that this one holds"
        );
        for (_, wanted, access) in waiting.iter().filter(|entry| entry.0 == blocker) {
            for &holder in lock(&wanted.state).claims.blockers(*access) {
                if !blockers.contains(&holder) {
                    blockers.push(holder);
                }
            }
        }
        visited += 1;
    }
    waiting.push((me, Arc::clone(buffer), access));
    drop(waiting);

    let mut state = lock(&buffer.state);
    state.claims.waiters += 1;
    let is_blocked = |state: &mut State| !state.claims.blockers(access).is_empty();
    state = buffer.released.wait_while(state, is_blocked).unwrap_or_else(PoisonError::into_inner);
    state.claims.waiters -= 1;
    drop(state);
    lock(&WAITING).retain(|entry| entry.0 != me);
    Ok(())
}
