//! Compiling the kernels of a plan that has no arrays yet.

use ndgraph_runtime::{Device, NDArray, cuda::Gpu};
use ndgraph_shape::Result;

use super::{Plan, Program, Storage, arena::ALIGNMENT, launch::Addressed, signature::misalignment};

/// Stands for the start of every buffer.
const BUFFER: usize = ALIGNMENT << 16;

impl Plan {
    /// `inputs` are placeholders with the plan's signature.
    pub(crate) fn precompile(&self, program: &Program, inputs: &[&NDArray]) -> Result<()> {
        let Device::Cuda(ordinal) = program.device else { return Ok(()) };
        let misaligned = |storage: &Storage| match storage {
            &(Storage::Input { position, .. } | Storage::Room { position }) => misalignment(inputs[position]),
            Storage::Fixed(array) => misalignment(array),
            Storage::Result(_) | Storage::Temporary(_) => 0,
        };
        let bases = Vec::from_iter(self.storages.iter().map(|storage| BUFFER + misaligned(storage)));
        // SAFETY: compiling looks only at how the addresses are aligned.
        unsafe { Addressed::new(self, program, &bases) }.compile_together(Gpu::get(ordinal)?);
        Ok(())
    }
}
