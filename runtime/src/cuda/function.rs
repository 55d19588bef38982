//! Loaded kernels and their launches.

use std::{ffi::c_void, sync::Arc};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};
use ndgraph_shape::{Result, error};

use super::{Cubin, Gpu, Stream, driver};

/// The shape of a launch. Grids are one-dimensional, because y and z stop at 65,535 blocks.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    blocks: usize,
    threads: usize,
    shared_bytes: usize,
}

impl Grid {
    /// `blocks` of `threads` each. No blocks is no launch.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    /// Enough blocks to give each of `items` a thread.
    pub fn covering(items: usize, threads: usize) -> Self {
        Self::new(items.div_ceil(threads), threads)
    }

    /// Adds dynamic shared memory, up to the GPU's `shared_bytes_per_block`.
    pub fn with_shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }
}

/// A kernel that is loaded on one GPU.
pub struct LoadedKernel {
    gpu: &'static Gpu,
    module: sys::CUmodule,
    raw: sys::CUfunction,
}

// SAFETY: the driver allows modules and functions to be used from any thread.
unsafe impl Send for LoadedKernel {}
// SAFETY: as for `Send`.
unsafe impl Sync for LoadedKernel {}

impl LoadedKernel {
    pub(super) fn load(gpu: &'static Gpu, cubin: &Cubin) -> Result<Self> {
        gpu.bind()?;
        let (mut module, mut static_bytes) = (std::ptr::null_mut(), 0);
        // SAFETY: the context is current, and the image is NVRTC's output, whole by its checksum.
        unsafe {
            driver!(cuModuleLoadData(&mut module, cubin.image.as_ptr().cast()))?;
            let mut function = Self { gpu, module, raw: std::ptr::null_mut() };
            driver!(cuModuleGetFunction(&mut function.raw, module, cubin.symbol.as_ptr()))?;
            // Opt in to all the shared memory there is; a launch still takes only what it asks for.
            driver!(cuFuncGetAttribute(
                &mut static_bytes,
                Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                function.raw
            ))?;
            let limit = gpu.properties().shared_bytes_per_block as i32 - static_bytes;
            driver!(cuFuncSetAttribute(
                function.raw,
                Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                limit
            ))?;
            Ok(function)
        }
    }

    /// Queues the kernel on `stream`.
    ///
    /// # Safety
    /// `parameters` must point to values of the kernel's parameter types, and the kernel must touch only memory
    /// that is prepared for `stream`.
    pub unsafe fn launch(
        self: &Arc<Self>,
        stream: &Stream,
        grid: Grid,
        parameters: &mut [*mut c_void],
    ) -> Result<()> {
        if grid.blocks == 0 {
            return Ok(());
        }
        let blocks = i32::try_from(grid.blocks)
            .map_err(|_| error!(Memory, "a grid of {} blocks is too large", grid.blocks))?;
        stream.retain(self);
        let (threads, shared, stream) =
            (grid.threads as u32, grid.shared_bytes as u32, stream.as_raw().cast());
        self.gpu.bind()?;
        // SAFETY: the context is current, and the caller vouches for the parameters.
        unsafe {
            let (parameters, extra) = (parameters.as_mut_ptr(), std::ptr::null_mut());
            driver!(cuLaunchKernel(
                self.raw,
                blocks as u32,
                1,
                1,
                threads,
                1,
                1,
                shared,
                stream,
                parameters,
                extra
            ))
        }
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        self.gpu.unload(self.module);
    }
}
