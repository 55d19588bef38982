//! Running a translation as it is made.

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{DType, Result, Shape};

use super::{Call, Emitter, translation::Translation};
use crate::{Args, Caller};

struct Direct {
    arrays: Vec<NDArray>,
    /// That of the call's inputs, which a step that reads only constants could not tell.
    device: Device,
}

impl Emitter for Direct {
    fn dtype(&self, value: usize) -> DType {
        self.arrays[value].dtype()
    }

    fn shape(&self, value: usize) -> Option<Shape> {
        Some(self.arrays[value].shape().into())
    }

    fn constant_of(&self, value: usize) -> Option<NDArray> {
        Some(self.arrays[value].clone())
    }

    fn constant(&mut self, array: NDArray) -> usize {
        self.arrays.push(array);
        self.arrays.len() - 1
    }

    fn call(
        &mut self,
        op: &str,
        inputs: &[Option<usize>],
        args: Args,
        _: Option<usize>,
    ) -> Result<Vec<usize>> {
        let inputs = inputs.iter().map(|input| input.map(|value| &self.arrays[value]));
        let outputs = Caller::new(op).inputs(inputs).args(args).device(self.device).run()?;
        Ok(outputs.into_iter().map(|output| self.constant(output)).collect())
    }
}

pub(super) fn run(call: &Call, inputs: &[&NDArray]) -> Result<Vec<NDArray>> {
    let on_gpu = inputs.iter().map(|input| input.device()).find(|&device| device != Device::Cpu);
    let arrays = inputs.iter().copied().cloned().collect();
    let mut direct = Direct { arrays, device: call.device.or(on_gpu).unwrap_or(Device::Cpu) };
    let handles: Vec<_> = (0..inputs.len()).map(Some).collect();
    let translation = Translation::new(call, &mut direct, &handles, None);
    let outputs = call.translate_at(&translation)?;
    translation.check_all_read().map_err(|error| call.named_in(error))?;
    Ok(outputs.into_iter().map(|output| direct.arrays[output].clone()).collect())
}
