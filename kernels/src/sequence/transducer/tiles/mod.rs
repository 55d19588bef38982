//! The two passes over a tile of a joint network's logits, which exist only a tile at a time.
//!
//! A tile is `[items, frames, steps, classes]`, and `next` has the class of each item's label at each step. The first pass
//! keeps each cell's normaliser and its edges: the log-probabilities of the blank and of the label. The second turns the
//! slopes of the loss by those edges into its gradient by the logits, and sums that over each block of cells, for the bias.

pub mod cpu;
pub mod cuda;

/// How many cells share a partial sum of the bias's gradient.
pub const BLOCK_CELLS: usize = 128;
/// Rows of logits are whole multiples of this, so that each starts on a pack.
pub const CLASS_MULTIPLE: usize = 8;

/// `tiles.cu` declares it too.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Tile {
    pub cells: usize,
    pub cells_per_item: usize,
    pub steps: usize,
    pub classes: usize,
    pub blank: usize,
}

impl Tile {
    /// From the shape of its logits.
    pub fn new([items, frames, steps, classes]: [usize; 4], blank: usize) -> Self {
        Self { cells: items * frames * steps, cells_per_item: frames * steps, steps, classes, blank }
    }
}
