//! Where work is queued.

use ndgraph_shape::Result;

use crate::{Device, cuda::Stream};

/// A device and, on CUDA, the stream that work is queued on.
#[derive(Clone, Debug)]
pub struct LaunchContext {
    stream: Option<Stream>,
}

impl LaunchContext {
    /// The host, where work is finished when a call returns.
    pub const CPU: Self = Self { stream: None };

    /// `device`, with the calling thread's default stream. Fails if the device cannot be used.
    pub fn new(device: Device) -> Result<Self> {
        match device {
            Device::Cpu => Ok(Self::CPU),
            Device::Cuda(ordinal) => Stream::for_this_thread(ordinal).map(Self::from),
        }
    }

    /// The device that work runs on.
    pub fn device(&self) -> Device {
        self.stream.as_ref().map_or(Device::Cpu, Stream::device)
    }

    /// The stream, unless the device is the CPU.
    pub fn stream(&self) -> Option<&Stream> {
        self.stream.as_ref()
    }

    /// Waits for all queued work, and reports any bad value that a kernel met.
    pub fn synchronize(&self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), Stream::synchronize)
    }
}

impl From<Stream> for LaunchContext {
    fn from(stream: Stream) -> Self {
        Self { stream: Some(stream) }
    }
}
