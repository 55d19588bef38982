//! Loaded kernels and their launches.

use std::{ffi::c_void, sync::Arc};

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID as LaunchAttribute};
use ndgraph_shape::{Result, error};
use smallvec::SmallVec;

use super::{Cubin, Gpu, Stream, driver};

/// The shape of a launch. Grids are one-dimensional, because y and z stop at 65,535 blocks.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    blocks: usize,
    threads: usize,
    shared_bytes: usize,
    cluster_blocks: usize,
    overlaps: bool,
}

impl Grid {
    /// `blocks` of `threads` each. No blocks is no launch.
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0, cluster_blocks: 1, overlaps: false }
    }

    /// Enough blocks to give each of `items` a thread.
    pub fn covering(items: usize, threads: usize) -> Self {
        Self::new(items.div_ceil(threads), threads)
    }

    /// Adds dynamic shared memory, up to the GPU's `shared_bytes_per_block`.
    pub fn with_shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Runs each `cluster_blocks` consecutive blocks together. More than one needs compute capability 9.0.
    #[doc(hidden)]
    pub fn in_clusters(self, cluster_blocks: usize) -> Self {
        Self { cluster_blocks, ..self }
    }

    /// Lets the kernel start before the previous one has ended, if the GPU can. It must call `await_previous_kernel`.
    #[doc(hidden)]
    pub fn overlapping(self) -> Self {
        Self { overlaps: true, ..self }
    }

    /// [`overlapping`](Self::overlapping), unless its blocks are so many that they would keep other streams' work off
    /// the GPU while they wait.
    #[doc(hidden)]
    pub fn overlapping_if_small(self) -> Self {
        const MOST_WAITING_THREADS: usize = 128 << 10;
        Self { overlaps: self.blocks.saturating_mul(self.threads) <= MOST_WAITING_THREADS, ..self }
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
        let mut attributes = SmallVec::<[_; 2]>::new();
        let mut ask = |id, value| attributes.push(sys::CUlaunchAttribute { id, pad: [0; 4], value });
        if grid.overlaps && self.gpu.properties().architecture >= 90 {
            let value = sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 };
            ask(LaunchAttribute::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, value);
        }
        if grid.cluster_blocks > 1 {
            let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
            (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (grid.cluster_blocks as u32, 1, 1);
            ask(LaunchAttribute::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, value);
        }
        let config = sys::CUlaunchConfig {
            gridDimX: blocks as u32,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: grid.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: grid.shared_bytes as u32,
            hStream: stream.as_raw().cast(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        self.gpu.bind()?;
        // SAFETY: the context is current, and the caller vouches for the parameters.
        unsafe { driver!(cuLaunchKernelEx(&config, self.raw, parameters.as_mut_ptr(), std::ptr::null_mut())) }
    }
}

impl Drop for LoadedKernel {
    fn drop(&mut self) {
        self.gpu.unload(self.module);
    }
}
