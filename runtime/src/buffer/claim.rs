//! Who may use a buffer now: any number of readers or one writer.
//!
//! A thread waits for other threads' claims. Waiting for its own, directly or round a circle of waiting
//! threads, would never end, so that is an error.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ndgraph_shape::{Result, ensure};
use smallvec::SmallVec;

use super::{Access, Buffer, State};
use crate::{
    cache::lock,
    fork::{ThreadKey, is_in_this_process, this_thread},
};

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
