//! What a forked child must know: it has the parent's memory, but only the thread that forked.

use std::sync::{
    Once,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that differs between a process and any child that it forks after this call.
///
/// State that must not be inherited, such as a thread pool, keeps the number under which it was made.
#[inline]
pub fn generation() -> usize {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(watch_forks);
    GENERATION.load(Relaxed)
}

#[cfg(unix)]
fn watch_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        note_fork();
    }

    // SAFETY: the handler takes no lock and allocates nothing.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(unix))]
fn watch_forks() {}

/// Unlike `std::thread::ThreadId`, this is read without touching a reference count.
pub(crate) type ThreadKey = u64;

static NEXT_KEY: AtomicU64 = AtomicU64::new(0);
/// The threads with lower keys were those of an ancestor process, and only [`FORKER`] came along.
static FIRST_KEY_SINCE_FORK: AtomicU64 = AtomicU64::new(0);
static FORKER: AtomicU64 = AtomicU64::new(0);

pub(crate) fn this_thread() -> ThreadKey {
    thread_local!(static KEY: ThreadKey = {
        // From the first claim on, forks must be noticed.
        generation();
        NEXT_KEY.fetch_add(1, Relaxed)
    });
    KEY.with(|key| *key)
}

/// Runs in a forked child, which must not wait for the claims of threads that it does not have.
#[cfg(unix)]
fn note_fork() {
    FORKER.store(this_thread(), Relaxed);
    FIRST_KEY_SINCE_FORK.store(NEXT_KEY.load(Relaxed), Relaxed);
}

pub(crate) fn is_in_this_process(thread: ThreadKey) -> bool {
    thread >= FIRST_KEY_SINCE_FORK.load(Relaxed) || thread == FORKER.load(Relaxed)
}
