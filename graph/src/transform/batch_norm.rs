//! Folding a constant scale and shift of each channel into the convolution before them.
//!
//! That is a batch norm with given statistics, or the `multiply` and `add` that a frozen one is exported as.

use std::sync::Arc;

use ndgraph_ops::{
    Args,
    run::{Eager, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray};
use ndgraph_shape::{AxisSet, DType, Order, Result};

use super::{
    Compilation, Records,
    precision::{largest_magnitude, largest_value},
};
use crate::ir::{Instruction, Ir, Origin, Value};

const WEIGHTS: usize = 1;
const BIAS: usize = 2;
/// Where the largest weight is below this, float16 rounds the smaller ones coarsely.
const SMALLEST_FLOAT16_PEAK: f64 = 1e-3;

pub(super) fn fold(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let (records, half) = (compilation.records, compilation.options.precision.half());
    ir.rewrite(&mut |ir, id| {
        let Some(pair) = Pair::find(ir, records, &ir[id]) else { return Ok(None) };
        let outcome = match pair.obstacle() {
            Some(reason) => Err(reason),
            None => pair.folded(half).map_err(|error| error.context(ir[id].label()))?,
        };
        let Ok(parameters) = outcome.inspect_err(|reason| compilation.decline(ir[id].label(), reason)) else {
            return Ok(None);
        };
        let mut convolution = pair.convolution.clone();
        convolution.origin = Origin::fused(vec![convolution.origin, Arc::clone(&ir[id].origin)]);
        convolution.inputs.truncate(WEIGHTS);
        convolution.inputs.extend(parameters.map(|array| Some(ir.constant(array))));
        ir.add(convolution, 1).map(Some)
    })
}

/// A convolution with constant weights, and what combines its result with constants.
struct Pair<'a> {
    ir: &'a Ir,
    records: &'a Records,
    convolution: &'a Instruction,
    follower: &'a Instruction,
    result: Value,
    weights: &'a NDArray,
    channel_axis: usize,
    filter_axis: usize,
}

impl<'a> Pair<'a> {
    fn find(ir: &'a Ir, records: &'a Records, follower: &'a Instruction) -> Option<Self> {
        [&records.batchnorm, &records.multiply, &records.add].into_iter().find(|op| follower.calls(op))?;
        let computed = follower.inputs.iter().flatten().filter(|&&value| ir.constant_of(value).is_none());
        let [&result] = Vec::from_iter(computed)[..] else { return None };
        let convolution =
            ir.producer(result).filter(|one| records.is_convolution(&one.op) && ir.is_local(result))?;
        // Only then is the follower's output its first input, scaled and shifted.
        (!follower.calls(&records.batchnorm) || follower.input(0) == Some(result)).then_some(())?;
        convolution.input(BIAS).map_or(Some(()), |bias| ir.constant_of(bias).map(drop))?;
        let (layout, weight_layout) =
            (convolution.arg::<&str>("layout").ok()?, convolution.arg::<&str>("weight_layout").ok()?);
        let weights =
            ir.constant_of(convolution.input(WEIGHTS)?).filter(|weights| weights.rank() == layout.len())?;
        let (channel_axis, filter_axis) = (layout.find('C')?, weight_layout.find('O')?);
        Some(Self { ir, records, convolution, follower, result, weights, channel_axis, filter_axis })
    }

    fn constant(&self, instruction: &Instruction, position: usize) -> Option<&'a NDArray> {
        self.ir.constant_of(instruction.input(position)?)
    }

    /// The shape of a vector of the channels, along `axis`.
    fn along(&self, axis: usize) -> Vec<usize> {
        let channels = self.weights.shape()[self.filter_axis];
        (0..self.weights.rank()).map(|at| if at == axis { channels } else { 1 }).collect()
    }

    fn obstacle(&self) -> Option<&'static str> {
        let (output, rank) = (self.ir.fact(self.follower.outputs[0]), self.weights.rank());
        let spans_channels = if self.follower.calls(&self.records.batchnorm) {
            let axes = self.follower.arg::<Vec<i64>>("axes").and_then(|axes| AxisSet::new(&axes, rank));
            axes.is_ok_and(|axes| axes.iter().eq([self.channel_axis]))
        } else {
            let operand = self.constant(self.follower, 0).or(self.constant(self.follower, 1));
            operand.is_some_and(|operand| operand.broadcast_to(&self.along(self.channel_axis)).is_ok())
        };
        let checks = [
            (self.ir.reads(self.result) == 1, "the convolution's result is read elsewhere too"),
            (spans_channels && output.rank() == Some(rank), "its constants do not span just the channels"),
            (output.dtype() == Some(self.weights.dtype()), "its constants have another dtype"),
        ];
        checks.into_iter().find(|check| !check.0).map(|check| check.1)
    }

    /// The weights and bias with which the convolution gives the follower's output, if they fit the dtype that it will
    /// work in. `half` is that of float32 convolutions, if it is lowered.
    fn folded(&self, half: Option<DType>) -> Result<Result<[NDArray; 2], &'static str>> {
        let Self { ir, records, convolution, follower, weights, .. } = *self;
        let (mut backend, channels) = (Eager::new(&LaunchContext::CPU, ""), self.along(self.channel_axis));
        let scope = &mut Scope::new(&ir.registry, &mut backend);
        // The new bias is the result for an input of zeros.
        let old_bias = match self.constant(convolution, BIAS) {
            Some(bias) => bias.reshape(&channels)?,
            None => NDArray::zeros(weights.dtype(), &channels, Order::C)?,
        };
        let bias = follower.run(scope, &|value| ir.constant_of(value).or(Some(&old_bias)))?.remove(0);
        let scaled = match self.constant(follower, 0).or(self.constant(follower, 1)) {
            Some(scale) if follower.calls(&records.multiply) => {
                let scale = scale.broadcast_to(&channels)?.reshape(&self.along(self.filter_axis))?;
                scope.call("multiply", &[weights, &scale], &Args::new())?
            }
            Some(mean) if follower.calls(&records.batchnorm) => {
                let no_mean = NDArray::zeros(mean.dtype(), mean.shape(), Order::C)?;
                let inputs =
                    [Some(weights), Some(&no_mean), self.constant(follower, 2), self.constant(follower, 3)];
                scope
                    .call_all("batchnorm", &inputs, &follower.args.clone().with("axes", self.filter_axis))?
                    .remove(0)
            }
            _ => weights.clone(),
        };
        let dtype = half.filter(|_| weights.dtype() == DType::Float32).unwrap_or(weights.dtype());
        let (peak, largest_bias) = (largest_magnitude(scope, &scaled)?, largest_magnitude(scope, &bias)?);
        let underflows = dtype == DType::Float16
            && peak < SMALLEST_FLOAT16_PEAK
            && peak < largest_magnitude(scope, weights)?;
        if peak <= largest_value(dtype) && largest_bias <= largest_value(dtype) && !underflows {
            return Ok(Ok([scaled, bias.reshape(&[bias.len()])?]));
        }
        Ok(Err("the folded weights would not fit their dtype"))
    }
}
