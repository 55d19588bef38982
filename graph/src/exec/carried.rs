//! The carried values of a compiled graph: what each thread's last run left for its next.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ndgraph_runtime::NDArray;

use crate::definition::Graph;

thread_local! {
    /// It lives as long as its thread, which it stands for.
    static THREAD: Arc<()> = Arc::new(());
}

/// An array for each carry.
type CarriedState = Arc<[NDArray]>;

pub(super) struct Carried {
    /// For each carry, its input's name and the position of its value among a run's results.
    carries: Vec<(String, usize)>,
    states: Mutex<Vec<(Weak<()>, CarriedState)>>,
}

impl Carried {
    pub(super) fn new(graph: &Graph) -> Self {
        let inputs = graph.carries.iter().map(|carry| carry.1.clone());
        Self { carries: inputs.zip(graph.results().1).collect(), states: Mutex::default() }
    }

    fn states(&self) -> MutexGuard<'_, Vec<(Weak<()>, CarriedState)>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What this thread's last run left, by input name, but for the inputs that `feeds` start afresh.
    pub(super) fn recall(&self, feeds: &[(&str, &NDArray)]) -> Vec<(&str, NDArray)> {
        if self.carries.is_empty() {
            return Vec::new();
        }
        let thread = THREAD.with(Arc::downgrade);
        let state =
            self.states().iter().find(|state| state.0.ptr_eq(&thread)).map(|state| Arc::clone(&state.1));
        let named =
            self.carries.iter().map(|carry| carry.0.as_str()).zip(state.as_deref().unwrap_or_default());
        named
            .filter(|(name, _)| !feeds.iter().any(|feed| feed.0 == *name))
            .map(|(name, array)| (name, array.clone()))
            .collect()
    }

    /// Keeps the carried ones of a run's `results` for this thread, and frees what threads that have ended left.
    pub(super) fn keep(&self, results: &[NDArray]) {
        if self.carries.is_empty() {
            return;
        }
        let (thread, state) = (
            THREAD.with(Arc::downgrade),
            self.carries.iter().map(|carry| results[carry.1].clone()).collect(),
        );
        let mut states = self.states();
        let stale =
            Vec::from_iter(states.extract_if(.., |old| old.0.ptr_eq(&thread) || old.0.strong_count() == 0));
        states.push((thread, state));
        // Freeing an array may wait for the device, which must not happen under the lock.
        drop((states, stale));
    }
}
