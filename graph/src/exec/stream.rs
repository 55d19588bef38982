//! A compiled graph's own random stream.

use std::sync::{Mutex, MutexGuard, PoisonError};

use ndgraph_runtime::{NDArray, random};
use ndgraph_shape::{DType, Result, ensure};

/// The stream's entry in a checkpoint.
pub(super) const ENTRY: &str = "ndgraph.random_stream";

/// It takes its key from the process's stream when it is first used, and again after each `set_seed`.
#[derive(Default)]
pub(super) struct RandomStream(Mutex<StreamState>);

#[derive(Default)]
struct StreamState {
    /// How many times the process's stream had started when the key was taken, which is never 0.
    restarts: u64,
    key: u64,
    position: u64,
}

impl RandomStream {
    fn current(&self) -> MutexGuard<'_, StreamState> {
        let (restarts, mut state) =
            (random::restarts(), self.0.lock().unwrap_or_else(PoisonError::into_inner));
        if state.restarts != restarts {
            *state = StreamState { restarts, key: random::next(), position: 0 };
        }
        state
    }

    /// The key and the position for one run.
    pub(super) fn advance(&self) -> [u64; 2] {
        let (salt, mut state) = (random::salt(), self.current());
        state.position = state.position.wrapping_add(1);
        [state.key ^ salt, state.position.wrapping_sub(1)]
    }

    pub(super) fn has_advanced(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).position > 0
    }

    pub(super) fn save(&self) -> Result<NDArray> {
        let state = self.current();
        NDArray::from_slice(&[state.key, state.position], &[2])
    }

    /// The key and the position in what [`save`](Self::save) gave.
    pub(super) fn parse(saved: &NDArray) -> Result<[u64; 2]> {
        let is_valid = saved.dtype() == DType::UInt64 && saved.shape() == [2];
        ensure!(is_valid, Format, "`{ENTRY}` must be uint64[2], but is {}", saved.shape_info());
        saved.to_vec().map(|words| [words[0], words[1]])
    }

    pub(super) fn resume(&self, [key, position]: [u64; 2]) {
        let restarts = random::restarts();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = StreamState { restarts, key, position };
    }
}
