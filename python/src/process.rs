//! Native work that runs without the GIL, and how it meets Ctrl-C and `fork`.
//!
//! A forked child has only the thread that forked, so a lock that another thread held would stay locked for ever.
//! Work under the GIL cannot be under way at a fork. All other work passes a gate, and a fork closes that and waits
//! until each thread has left or paused. The gate is made of atomics, since a lock of its own would have the same fault.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use ndgraph_runtime::interrupt;
use pyo3::{exceptions::PyKeyboardInterrupt, prelude::*};

use crate::failure::Outcome;

const NAP: Duration = Duration::from_millis(1);
/// How long a fork first keeps the gate closed. A run comes to its next pause well within it.
const FIRST_PATIENCE: Duration = Duration::from_millis(200);

/// How many threads are past the gate.
static INSIDE: AtomicUsize = AtomicUsize::new(0);
/// How many forks keep it closed.
static FORKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Native work may call Python, which may call native work. Only the outermost call passes the gate.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static IS_MAIN: Cell<Option<bool>> = const { Cell::new(None) };
}

fn pass_gate() {
    loop {
        INSIDE.fetch_add(1, SeqCst);
        if FORKS.load(SeqCst) == 0 {
            return;
        }
        INSIDE.fetch_sub(1, SeqCst);
        while FORKS.load(SeqCst) > 0 {
            thread::sleep(NAP);
        }
    }
}

/// Runs `work` without the GIL, to its end.
pub fn detach<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send) -> T {
    struct Leave;

    impl Drop for Leave {
        fn drop(&mut self) {
            if DEPTH.replace(DEPTH.get() - 1) == 1 {
                INSIDE.fetch_sub(1, SeqCst);
            }
        }
    }

    #[expect(clippy::disallowed_methods)]
    py.detach(|| {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            pass_gate();
        }
        let _leave = Leave;
        work()
    })
}

/// What may happen between two steps of a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Between {
    /// Signal handlers run, and another thread may fork.
    Anything,
    /// The run holds a graph's variables, which a handler or a child might want. Only Ctrl-C's default effect applies.
    OnlyCtrlC,
}

/// Like [`detach`], but an exception from a signal handler stops `work` and is raised.
pub fn interruptibly<T: Send>(
    py: Python<'_>,
    between: Between,
    work: impl FnOnce() -> ndgraph::Result<T> + Send,
) -> Outcome<T> {
    let is_main = is_main_thread(py)?;
    let (result, raised) = detach(py, || {
        let raised = Cell::new(None);
        let should_stop = || {
            if between == Between::Anything && DEPTH.get() == 1 {
                INSIDE.fetch_sub(1, SeqCst);
                pass_gate();
            }
            let exception = is_main.then(|| Python::attach(|py| handle_signals(py, between).err())).flatten();
            exception.map(|exception| raised.set(Some(exception))).is_some()
        };
        (interrupt::watch(&should_stop, work), raised.take())
    });
    raised.map_or(Ok(()), Err::<(), PyErr>)?;
    Ok(result?)
}

/// Only that thread handles signals, so the others need not compete for the GIL.
fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    if let Some(is_main) = IS_MAIN.get() {
        return Ok(is_main);
    }
    let threading = py.import("threading")?;
    let is_main =
        threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)?;
    IS_MAIN.set(Some(is_main));
    Ok(is_main)
}

fn handle_signals(py: Python<'_>, between: Between) -> PyResult<()> {
    if between == Between::Anything {
        return py.check_signals();
    }
    // The functions of `signal` are written in Python, and running any Python runs the pending handlers.
    let signal = py.import("_signal")?;
    let handler = signal.call_method1("getsignal", (signal.getattr("SIGINT")?,))?;
    // SAFETY: this thread is attached.
    let take_ctrl_c = || unsafe { pyo3::ffi::PyOS_InterruptOccurred() } != 0;
    if handler.is(signal.getattr("default_int_handler")?) && take_ctrl_c() {
        return Err(PyKeyboardInterrupt::new_err(()));
    }
    Ok(())
}

/// Returns with the gate closed, and no other thread past it.
#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    // Other hooks of the fork may call us on this thread, and must not wait at the gate.
    if DEPTH.replace(DEPTH.get() + 1) > 0 {
        INSIDE.fetch_sub(1, SeqCst);
    }
    #[expect(clippy::disallowed_methods)]
    py.detach(|| {
        let mut patience = FIRST_PATIENCE;
        loop {
            FORKS.fetch_add(1, SeqCst);
            let start = Instant::now();
            while start.elapsed() < patience {
                if INSIDE.load(SeqCst) == 0 {
                    return;
                }
                thread::sleep(NAP);
            }
            // A thread inside may be waiting for an array that a paused one is using.
            FORKS.fetch_sub(1, SeqCst);
            thread::sleep(patience / 4);
            patience *= 2;
        }
    });
}

#[pyfunction]
pub fn after_fork_in_parent() {
    INSIDE.fetch_add(usize::from(DEPTH.replace(DEPTH.get() - 1) > 1), SeqCst);
    FORKS.fetch_sub(1, SeqCst);
}

#[pyfunction]
pub fn after_fork_in_child() {
    INSIDE.store(usize::from(DEPTH.replace(DEPTH.get() - 1) > 1), SeqCst);
    FORKS.store(0, SeqCst);
    IS_MAIN.set(Some(true));
}
