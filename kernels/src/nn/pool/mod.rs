//! Max and average pooling of channels-last images.

pub mod argmax;
pub mod cpu;
pub mod cuda;

/// A window with no input in it gives -infinity or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// It propagates NaN.
    Max,
    Average {
        count_padding: bool,
    },
}
