//! Repeating pixels with a kernel, since the CPU's maps are slow over short runs.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::image::resample::repeat;

use crate::prelude::*;

/// How often each pixel is repeated, down and across.
type Factors = [usize; 2];

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("repeat_pixels_kernel", "")
        .input(Input::new("x", DTypeSet::ALL))
        .shape(|call| {
            let ([lines, width, inner], &[down, across]) = (call.dims(0)?, call.args().parameters::<Factors>()?);
            Ok(ArrayType::new(call.input(0).dtype, [lines, down.into(), width, across.into(), inner]))
        })
        .cpu(|k| {
            let (x, factors) = (k.input(0), *k.args().parameters::<Factors>()?);
            dispatch!(x.dtype(), T in WIDTH => repeat::cpu::<T>(k.read(0)?, [x.shape()[1], x.shape()[2]], factors, k.write(0)?))
        })
        .into()
});

pub(super) fn pixels(scope: &mut Scope<'_>, x: &NDArray, factors: Factors) -> Result<NDArray> {
    Ok(scope.apply(&KERNEL, &[Some(x)], &Args::of(factors), &[])?.remove(0))
}
