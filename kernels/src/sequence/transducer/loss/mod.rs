//! The losses of a lattice, in three passes. Scores are read in the first and the last, and nothing of their size is
//! stored.
//!
//! 1. Each cell's row gives its normaliser and its two edges: the log-probabilities of the blank, which leads to
//!    the next frame, and of the next label, which leads to the next step.
//! 2. α and β, the sums over paths to and from each cell, are swept at the same time, a diagonal at once. They
//!    are float64 whatever the dtype: they reach the thousands, and the gradient is exp of their difference.
//! 3. They give the posterior use of each edge, and so each row's gradient.
//!
//! Edges, α and β are stored skewed, with cell (t, u) at `((t + u) % frames) * steps + u` from the item's first row.
//! That makes each diagonal contiguous and takes no extra room.
//!
//! Other lattices are brought to this form.
//!
//! - In the modified topology a label takes a frame too. Counting only blanks as frames moves cell (t, u) to (t - u, u),
//!   in a regular lattice of T - U + 1 frames. Its last cell has no scores, and its blank costs nothing.
//! - A pruned lattice has scores for a band of steps in each frame. The edges of the other cells are impossible.
//! - With durations (TDT), each edge is several arcs that skip different numbers of frames. Those have their own sweep.

pub mod cpu;
pub mod cuda;

use ndgraph_shape::DType;

use super::TransducerLayout;

/// How many durations a TDT loss can have.
pub const MOST_DURATIONS: usize = 32;

/// Where a lattice's arcs lead, and what is added to their weights. `lattices.cuh` declares it too.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Arcs {
    pub delay_penalty: f64,
    pub fastemit_lambda: f64,
    /// What each arc's log-probability is lowered by.
    pub sigma: f64,
    /// How many scores at the end of each row are those of durations.
    pub duration_count: usize,
    pub durations: [u32; MOST_DURATIONS],
    pub is_modified: bool,
}

/// Which sums over paths are swept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    /// Those that give the loss.
    Loss,
    /// α and β, which the gradient needs.
    Both,
    /// α with maxima in place of sums.
    BestPath,
}

/// The dtypes and lengths of the workspace's pieces: normalisers, edges, α then β, each item's log-likelihood, and the
/// durations' log-probabilities. The scores have `score_rows` rows, which are fewer than the layout's if they are pruned.
pub fn workspace(
    layout: &TransducerLayout,
    score_rows: usize,
    arcs: &Arcs,
    dtype: DType,
) -> [(DType, usize); 5] {
    let (wide, pairs) = (dtype.accumulator(), layout.rows.saturating_mul(2));
    [
        (wide, score_rows.saturating_mul(2)),
        (wide, pairs),
        (DType::Float64, pairs),
        (DType::Float64, layout.batch),
        (wide, layout.rows.saturating_mul(arcs.duration_count)),
    ]
}
