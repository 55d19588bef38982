//! What a forked child must know: it has the parent's memory, but only the thread that forked.

use std::sync::{
    Once,
    atomic::{AtomicUsize, Ordering::Relaxed},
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
        crate::claim::note_fork();
    }

    // SAFETY: the handler takes no lock and allocates nothing.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[cfg(not(unix))]
fn watch_forks() {}
