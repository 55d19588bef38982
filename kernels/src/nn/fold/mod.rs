//! The reverse of sliding a window: each input pixel sums a term from every window that reads it.
//!
//! That is `col2im`, and the input gradient of pooling and of strided convolution. Pixels gather their terms in a
//! fixed order, so results repeat.

pub mod cpu;
pub mod cuda;

/// What a window gives to the pixel that one of its taps reads. Arrays are channels-last.
#[derive(Clone, Copy)]
pub enum Terms<Values, Positions> {
    /// The tap's own value, in `[output pixels, taps, channels]`.
    Columns(Values),
    /// The window's value.
    Shared(Values),
    /// The window's value times the tap's weight, in `[taps, channels]`.
    Weighted(Values, Values),
    /// The window's value, if its position from [`argmax`](super::pool::argmax) is the pixel's.
    Selected(Values, Positions),
}
