//! Criss-cross attention, as a small matrix product for each row and each column of a map.
//!
//! Callers' arrays are *planar*, `[N, planes, H, W]`: their columns are strided and their rows unaligned. The products
//! read *vectors*, `[N, H, W, pitch]`, in which either kind of line is a matrix with aligned, contiguous rows.
//!
//! - A vector of features is a pixel's channels, then zeros.
//! - A vector of weights has a *slot* for each pixel of the row, then one for each pixel of the column. Both runs are
//!   padded. The padding and the pixel's own slot in the column are *unused*, and must be zero when they are multiplied.

pub mod cpu;
pub mod cuda;

/// Each run of slots is a multiple of this, which keeps both aligned in every dtype.
const SLOT_MULTIPLE: usize = 8;
const CHANNEL_MULTIPLE: usize = 16;

/// The extents that all arrays of a call share, and the layout of its weights.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Map {
    images: usize,
    height: usize,
    width: usize,
    first_column_slot: usize,
    slots: usize,
}

impl Map {
    fn new(images: usize, height: usize, width: usize) -> Self {
        let first_column_slot = padded(width, SLOT_MULTIPLE);
        let slots = first_column_slot.saturating_add(padded(height, SLOT_MULTIPLE));
        Self { images, height, width, first_column_slot, slots }
    }

    pub fn of_planar(shape: &[usize]) -> Self {
        Self::new(shape[0], shape[2], shape[3])
    }

    pub fn of_vectors(shape: &[usize]) -> Self {
        Self::new(shape[0], shape[1], shape[2])
    }

    /// The shape of the vectors that hold `content`.
    pub fn vectors_shape(&self, content: Content) -> [usize; 4] {
        [self.images, self.height, self.width, self.pitch(content)]
    }

    /// The shape of the planar array that holds `content`.
    pub fn planar_shape(&self, content: Content) -> [usize; 4] {
        [self.images, self.planes(content), self.height, self.width]
    }

    fn area(&self) -> usize {
        self.height * self.width
    }

    fn planes(&self, content: Content) -> usize {
        match content {
            Content::Features { channels } => channels,
            Content::Weights => self.height + self.width - 1,
        }
    }

    fn pitch(&self, content: Content) -> usize {
        match content {
            Content::Features { channels } => padded(channels, CHANNEL_MULTIPLE),
            Content::Weights => self.slots,
        }
    }
}

/// What an array holds for each pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Features { channels: usize },
    Weights,
}

/// Which way features move along the weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpreadDirection {
    /// To each pixel from its neighbours.
    Gather,
    /// From each pixel to its neighbours.
    Scatter,
}

/// Saturates, which the size check on every new array then refuses.
fn padded(extent: usize, multiple: usize) -> usize {
    extent.checked_next_multiple_of(multiple).unwrap_or(usize::MAX)
}
