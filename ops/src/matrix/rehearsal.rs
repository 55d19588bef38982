//! Trying a gradient on placeholders, so that a graph is refused when it is differentiated, not when it runs.

use std::sync::Arc;

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{ErrorKind, Extents, Order, Result, ShapeInfo};

use super::GradientStatus;
use crate::{
    Args, Registry,
    gradient::missing,
    record::{ArrayType, Op},
    run::{Inputs, Request, Scope, Sizing},
};

/// An input's type, and its values if it is a constant.
type KnownInput<'a> = Option<(&'a ArrayType, Option<&'a NDArray>)>;

/// Fails if the gradient of a call of `forward`, or of one of its parts, is missing. Nothing is computed. Where too
/// little is known about the node's `inputs` to try it, the op's sample stands in.
pub fn rehearse(
    registry: &Registry,
    [forward, op]: [&Arc<Op>; 2],
    args: &Args,
    inputs: Option<&[KnownInput<'_>]>,
) -> Result<()> {
    let stand_in = |(known, constant): (&ArrayType, Option<&NDArray>)| {
        let shape: Extents = known.shape.iter().map(|dim| dim.known().unwrap_or(1)).collect();
        let placeholder = NDArray::placeholder(ShapeInfo::dense(known.dtype, &shape, Order::C)?, Device::Cpu);
        Ok(constant.cloned().unwrap_or(placeholder))
    };
    let attempt = |inputs: &[KnownInput<'_>]| {
        let arrays =
            inputs.iter().map(|input| input.map(stand_in).transpose()).collect::<Result<Vec<_>>>()?;
        let arrays: Inputs<'_> = arrays.iter().map(Option::as_ref).collect();
        Scope::new(registry, &mut Sizing::new(Device::Cpu)).run(&Request::new(op, &arrays, args)).map(drop)
    };
    match inputs.map(attempt) {
        Some(Ok(())) => Ok(()),
        Some(Err(error)) if error.kind() == ErrorKind::Unsupported => Err(error),
        _ if GradientStatus::of(registry, forward) == GradientStatus::Missing => Err(missing(forward)),
        _ => Ok(()),
    }
}
