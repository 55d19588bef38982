//! CUDA, loaded at run time: nothing here is touched until a GPU is asked for.

mod bindings;
mod borrowed;
mod capture;
mod conditional;
mod disk_cache;
mod event;
mod fault;
mod foreign_streams;
mod function;
mod gpu;
mod libraries;
mod library_folders;
mod memory;
mod nvrtc;
mod stream;
mod transfer;

use std::ffi::CStr;

pub use capture::CapturedGraph;
pub use conditional::Condition;
use cudarc::driver::sys;
pub use event::Event;
pub use fault::FaultReporter;
pub use function::{Grid, LoadedKernel};
pub use gpu::{Gpu, KernelKey, Properties};
pub use libraries::Library;
pub(crate) use memory::DeviceMemory;
use ndgraph_shape::{Error, ErrorKind, Result};
pub use nvrtc::{Cubin, KernelSource};
pub use stream::Stream;
pub(crate) use transfer::SMALLEST_PINNED_COPY;
pub use transfer::{copy_on_device, read_from_device};

/// Turns the status of the driver call named `action` into an error.
pub fn check(status: sys::CUresult, action: &str) -> Result<()> {
    if status == sys::CUresult::CUDA_SUCCESS { Ok(()) } else { Err(driver_error(status, action)) }
}

#[cold]
fn driver_error(status: sys::CUresult, action: &str) -> Error {
    let mut text = std::ptr::null();
    // SAFETY: a status came from the driver, so it is loaded; it gives null or a static string.
    let reason = unsafe {
        sys::cuGetErrorString(status, &mut text);
        if text.is_null() { "unknown error".into() } else { CStr::from_ptr(text).to_string_lossy() }
    };
    let kind =
        if status == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY { ErrorKind::Memory } else { ErrorKind::Device };
    Error::new(kind, format!("{action} failed: {reason} (CUDA error {})", status as u32))
}

/// Calls a driver function and checks its status.
macro_rules! driver {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::check(cudarc::driver::sys::$function($($argument),*), stringify!($function))
    };
}
use driver;
