//! Stopping a long run from outside.
//!
//! A caller runs work under [`watch`]. The work calls [`check`] between its pieces, where it holds guards but no locks.

use std::{cell::Cell, time::Duration};

use ndgraph_shape::{Result, ensure};

/// Soon enough to feel immediate. Asking can be slow: Python has to take its global lock.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Watch {
    /// Valid until the call of `watch` that set it returns.
    should_stop: *const dyn Fn() -> bool,
    next_poll: Duration,
    is_stopped: bool,
}

/// Runs `work`, and asks `should_stop` now and then, on this thread. Once that says yes, every [`check`] fails.
pub fn watch<T>(should_stop: &dyn Fn() -> bool, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Watch>);

    impl Drop for Restore {
        fn drop(&mut self) {
            WATCH.set(self.0);
        }
    }

    // SAFETY: only the lifetime changes, and `Restore` takes the pointer back before that ends.
    let should_stop: &'static dyn Fn() -> bool = unsafe { std::mem::transmute(should_stop) };
    let watch = Watch { should_stop, next_poll: now() + POLL_INTERVAL, is_stopped: false };
    let _outer = Restore(WATCH.replace(Some(watch)));
    work()
}

/// Fails if this thread's watcher wants the work to stop.
#[inline]
pub fn check() -> Result<()> {
    WATCH.get().map_or(Ok(()), poll)
}

/// Lets the watched work run to its end from here on, because it is about to change what its caller keeps.
pub fn commit() {
    WATCH.set(None);
}

fn poll(mut watch: Watch) -> Result<()> {
    if !watch.is_stopped && now() >= watch.next_poll {
        // What the watcher itself runs is not part of the work.
        WATCH.set(None);
        // SAFETY: the pointer was in `WATCH`, so its call of `watch` has not returned.
        watch.is_stopped = unsafe { (*watch.should_stop)() };
        watch.next_poll = now() + POLL_INTERVAL;
        WATCH.set(Some(watch));
    }
    ensure!(!watch.is_stopped, Interrupted, "the run was interrupted");
    Ok(())
}

/// A clock that ticks every few milliseconds. `Instant` would be a noticeable part of a tiny step.
#[cfg(target_os = "linux")]
fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(target_os = "linux"))]
fn now() -> Duration {
    thread_local!(static START: std::time::Instant = std::time::Instant::now());
    START.with(std::time::Instant::elapsed)
}
