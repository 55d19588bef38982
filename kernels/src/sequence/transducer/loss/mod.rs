//! The loss, in three passes. Scores are read in the first and the last, and nothing of their size is stored.
//!
//! 1. Each cell's row gives its normaliser and its two edges: the log-probabilities of the blank, which leads to
//!    the next frame, and of the next label, which leads to the next step.
//! 2. α and β, the sums over paths to and from each cell, are swept at the same time, a diagonal at once. They
//!    are float64 whatever the dtype: they reach the thousands, and the gradient is exp of their difference.
//! 3. They give the posterior use of each edge, and so each row's gradient.
//!
//! Edges, α and β are stored skewed, with cell (t, u) at `((t + u) % frames) * steps + u` from the item's first row.
//! That makes each diagonal contiguous and takes no extra room.

pub mod cpu;
pub mod cuda;

use ndgraph_shape::DType;

use super::TransducerLayout;

/// The dtypes and lengths of the workspace's pieces: normalisers, edges, α then β, and each item's log-likelihood.
pub fn workspace(layout: &TransducerLayout, dtype: DType) -> [(DType, usize); 4] {
    let (wide, pairs) = (dtype.accumulator(), layout.rows.saturating_mul(2));
    [(wide, pairs), (wide, pairs), (DType::Float64, pairs), (DType::Float64, layout.batch)]
}
