//! A buffer whose memory another library uses too.
//!
//! That library sees one side of the buffer, and may write it between any two of our uses. So only that side may
//! be written, and a copy on the other side serves one use.

use std::{
    any::Any,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ndgraph_shape::{Result, ensure};

use super::Access;
use crate::{Device, cuda::Stream};

/// Where a shared buffer lives.
pub(crate) struct Loan {
    pub(crate) device: Device,
    pub(crate) start: usize,
    pub(crate) is_read_only: bool,
    /// What keeps the memory alive, if it is the other library's.
    pub(crate) owner: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether we have written it since that library was last told.
    pub(crate) was_written: AtomicBool,
}

impl Loan {
    pub(crate) fn new(device: Device, start: usize, is_read_only: bool) -> Self {
        Self { device, start, is_read_only, owner: None, was_written: AtomicBool::new(false) }
    }

    pub(crate) fn register(&self, access: Access) {
        if access != Access::Read {
            self.was_written.store(true, Ordering::Relaxed);
        }
    }

    /// Checks a use on `stream` or the host, and returns whether it is on the other side from the loan.
    pub(crate) fn is_away(&self, access: Access, stream: Option<&Stream>) -> Result<bool> {
        let (home, user) = (self.device, stream.map_or(Device::Cpu, Stream::device));
        if access != Access::Read {
            ensure!(!self.is_read_only, Value, "the array is read-only");
            ensure!(
                home == user,
                Device,
                "the array is shared with another library on {home}, so {user} cannot write it"
            );
        }
        Ok(home != user)
    }
}
