//! The lines that a loop over batches shows.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

/// Gives a line for the first step, at most one a second after it, and one for the last.
pub(super) struct Progress {
    /// The number of the last step, if it is known.
    last_step: Option<u64>,
    shown_at: Instant,
    has_shown: bool,
    /// The losses since then.
    losses: Vec<f64>,
}

impl Progress {
    pub(super) fn new(last_step: Option<u64>) -> Self {
        Self { last_step, shown_at: Instant::now(), has_shown: false, losses: Vec::new() }
    }

    pub(super) fn note(&mut self, step: u64, loss: f64) -> Option<String> {
        self.losses.push(loss);
        (!self.has_shown || self.shown_at.elapsed() >= INTERVAL).then(|| self.flush(step))?
    }

    /// A line with the mean of the losses that none has shown yet, if there are any.
    pub(super) fn flush(&mut self, step: u64) -> Option<String> {
        let count = self.losses.last().map(|_| self.losses.len() as f64)?;
        let (loss, rate) =
            (self.losses.drain(..).sum::<f64>() / count, count / self.shown_at.elapsed().as_secs_f64());
        (self.shown_at, self.has_shown) = (Instant::now(), true);
        let total = self.last_step.map(|last| format!(" of {last}")).unwrap_or_default();
        Some(format!("step {step}{total}: loss {loss:.5}, {rate:.2} steps/s"))
    }
}
