//! Convolution of channels-last images.

pub mod cpu;
pub mod cuda;
pub mod line_sums;

use super::window::{Axis, Window};

/// A 2-D convolution of channels-last images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub window: Window,
    /// Output channels, of all groups together.
    pub filters: usize,
    pub groups: usize,
}

impl Conv {
    /// The product of an `m × k` matrix with a `k × n` one.
    pub fn of_matrices([m, k, n]: [usize; 3]) -> Self {
        let x = Axis { input: m, output: m, ..Axis::UNIT };
        Self { window: Window { batch: 1, y: Axis::UNIT, x, channels: k }, filters: n, groups: 1 }
    }

    /// The input channels that one filter reads.
    pub fn group_channels(&self) -> usize {
        self.window.channels / self.groups
    }

    pub fn group_filters(&self) -> usize {
        self.filters / self.groups
    }

    /// Whether each channel has one filter of its own.
    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.groups == self.filters && self.group_channels() == 1
    }

    /// With few filters in a group, writing its patches out costs more than their product.
    pub fn makes_good_products(&self) -> bool {
        const FEWEST_GROUP_FILTERS: usize = 16;
        self.groups == 1 || self.group_filters() >= FEWEST_GROUP_FILTERS
    }

    /// How many taps of a patch are adjacent in the input. It is often a whole row of the kernel, which matters
    /// when channels are few.
    pub fn run_taps(&self) -> usize {
        if self.groups == 1 && self.window.x.dilation == 1 { self.window.x.kernel } else { 1 }
    }

    /// The weights in one filter.
    pub fn filter_len(&self) -> usize {
        self.window.taps() * self.group_channels()
    }
}
