//! Connectionist temporal classification: the loss, forced alignment and decoding.
//!
//! An item with m labels has a lattice of m + 1 *pairs* of states in each frame: a blank, then the label that
//! follows it. The last pair has no label. The loss differs from the textbook's in two ways, on both devices:
//!
//! - Probabilities are `Scaled` numbers rather than logarithms. A step then needs no logarithm, and keeps its
//!   relative precision however long the sequence is.
//! - The recurrences are stored only once in each chunk of frames, and recomputed between for the gradient.

pub mod cpu;
pub mod cuda;

/// The frames between two checkpoints. Mantissas grow by at most 3·√2 a frame, so they stay in range this long.
const CHUNK: usize = 16;

/// The extents of the scores, which have a row of classes for each frame of each item.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub frames: usize,
    pub batch: usize,
    pub classes: usize,
    pub time_major: bool,
}

impl Sizes {
    pub fn rows(&self) -> usize {
        self.frames.saturating_mul(self.batch)
    }

    fn chunks(&self) -> usize {
        self.frames.div_ceil(CHUNK)
    }

    fn row(&self, item: usize, frame: usize) -> usize {
        if self.time_major { frame * self.batch + item } else { item * self.frames + frame }
    }

    fn item_and_frame(&self, row: usize) -> (usize, usize) {
        if self.time_major {
            (row % self.batch, row / self.batch)
        } else {
            (row / self.frames, row % self.frames)
        }
    }
}

/// The extents of the labels, which are padded to a matrix or concatenated in a vector.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct LabelSizes {
    pub count: usize,
    /// The last extent.
    pub width: usize,
    pub is_concatenated: bool,
}

impl LabelSizes {
    /// The most labels that an item with a path can have.
    fn longest(&self, sizes: Sizes) -> usize {
        self.width.min(sizes.frames)
    }

    /// The most strips that the batch can need, when each item's pairs are cut into strips of `strip_len`.
    fn strips(&self, sizes: Sizes, strip_len: usize) -> usize {
        let if_all_are_longest = sizes.batch.saturating_mul(self.longest(sizes) / strip_len + 1);
        if_all_are_longest.min((self.count / strip_len).saturating_add(sizes.batch))
    }
}
