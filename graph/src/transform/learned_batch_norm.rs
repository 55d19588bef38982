//! Folding a batch norm with given statistics into the convolution before it, when either may be trained.
//!
//! The folded weights are computed in each run, and gradients flow back through that. A step then neither passes over
//! the convolution's result nor keeps it.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{AxisSet, DType, Result};

use super::Records;
use crate::ir::{Instruction, Ir, Origin};

pub(super) fn fold(ir: &mut Ir, records: &Records) -> Result<bool> {
    ir.rewrite(&mut |ir, id| {
        let norm = ir[id].clone();
        let Some((mut convolution, dtype)) = foldable(ir, records, &norm) else { return Ok(None) };
        let (Some(weights), Some(mean), Some(variance)) =
            (convolution.input(1), norm.input(1), norm.input(2))
        else {
            return Ok(None);
        };
        let epsilon = ir.constant(NDArray::from_scalars(dtype, &[], [Scalar::Float(norm.arg("epsilon")?)])?);
        let filters =
            convolution.arg::<&str>("weight_layout")?.chars().map(|axis| if axis == 'O' { -1 } else { 1 });
        let along_filters = Args::new().with("shape", Vec::from_iter(filters));
        let mut call = |op, inputs: &[_], args| ir.call(&norm.origin, op, inputs, args);
        let none = Args::new;

        let spread = call("add", &[variance, epsilon], none())?;
        let deviation = call("sqrt", &[spread], none())?;
        let scale = match norm.input(3) {
            Some(gamma) => call("divide", &[gamma, deviation], none())?,
            None => call("reciprocal", &[deviation], none())?,
        };
        let factors = call("reshape", &[scale], along_filters)?;
        let weights = call("multiply", &[weights, factors], none())?;
        let shift = match convolution.input(2) {
            Some(bias) => call("subtract", &[bias, mean], none())?,
            None => call("neg", &[mean], none())?,
        };
        let shift = call("multiply", &[shift, scale], none())?;
        let bias = norm.input(4).map_or(Ok(shift), |beta| call("add", &[shift, beta], none()))?;
        convolution.origin = Origin::fused(vec![convolution.origin, Arc::clone(&norm.origin)]);
        convolution.inputs.truncate(1);
        convolution.inputs.extend([Some(weights), Some(bias)]);
        ir.add(convolution, 1).map(Some)
    })
}

/// The convolution whose result `norm` alone reads, and their dtype. Weights that are halves might not fit once scaled.
fn foldable(ir: &Ir, records: &Records, norm: &Instruction) -> Option<(Instruction, DType)> {
    let x =
        norm.input(0).filter(|&x| norm.calls(&records.batchnorm) && ir.is_local(x) && ir.reads(x) == 1)?;
    let convolution = ir.producer(x).filter(|producer| records.is_convolution(&producer.op))?;
    let (layout, dtype) = (convolution.arg::<&str>("layout").ok()?, ir.fact(x).dtype()?);
    let axes = AxisSet::new(&norm.arg::<Vec<i64>>("axes").ok()?, layout.len()).ok()?;
    let mut vectors = norm.inputs[1..].iter().flatten().copied().chain(convolution.input(2));
    let fits = dtype == dtype.accumulator()
        && axes.iter().eq([layout.find('C')?])
        && vectors.all(|vector| ir.fact(vector).rank() == Some(1));
    fits.then(|| (convolution.clone(), dtype))
}
