//! A batch's items, as CUDA kernels see them.

use ndgraph_runtime::cuda::FaultReporter;
use ndgraph_shape::{DType, Result};

use super::TransducerLayout;
use crate::{
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module},
    launch,
};

/// A module whose sources follow `items.cuh` and the headers that it needs.
macro_rules! transducer_module {
    ($($source:expr),+) => {
        Module(&[
            $crate::reduce::rows::normalizers::cuda::ROW_HEADER,
            $crate::sequence::sequence_loss::SEQUENCE_LOSS_HEADER,
            $crate::sequence::transducer::items::ITEMS_HEADER,
            $($source),+
        ])
    };
}
pub(super) use transducer_module;

pub(super) const ITEMS_HEADER: &str = include_str!("items.cuh");
pub(super) const STREAMING_HEADER: &str = include_str!("streaming.cuh");

static ITEMS: Module = transducer_module!(include_str!("items.cu"));

/// `Items` in `items.cuh`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DeviceItems {
    pub(super) layout: TransducerLayout,
    lengths: [DeviceIntegers; 2],
    ends: *mut u8,
    fault: FaultReporter,
}

impl DeviceItems {
    /// The dtype and length of the workspace that [`place`](Self::place) needs.
    pub fn workspace(layout: &TransducerLayout) -> (DType, usize) {
        (DType::Int64, if layout.is_packed() { layout.batch } else { 0 })
    }

    /// Of a padded layout. Each kernel that reads an item checks its lengths, of which there must be one for each.
    pub fn padded(launcher: &Launcher<'_>, layout: TransducerLayout, lengths: [DeviceIntegers; 2]) -> Self {
        Self { layout, lengths, ends: std::ptr::null_mut(), fault: launcher.fault() }
    }

    /// Queues what [`TransducerLayout::items`] does. Padded items need no launch, since each kernel that reads their
    /// lengths checks them; `is_idle` says that none will.
    ///
    /// # Safety
    /// The lengths, and `batch_offset` if it is present and the layout is packed, must have an element for each
    /// item. They and the workspace must be prepared for the launcher's stream.
    pub unsafe fn place(
        launcher: &Launcher<'_>,
        layout: TransducerLayout,
        lengths: [DeviceIntegers; 2],
        batch_offset: DeviceIntegers,
        workspace: *mut u8,
        is_idle: bool,
    ) -> Result<Self> {
        let items = Self { layout, lengths, ends: workspace, fault: launcher.fault() };
        if layout.is_packed() || is_idle {
            // SAFETY: the caller's contract.
            unsafe {
                launch!(launcher, ITEMS.place_items[], Grid::new(1, 32), (ByValue(items), batch_offset))?
            };
        }
        Ok(items)
    }
}
