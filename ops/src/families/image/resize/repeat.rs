//! Nearest-neighbour enlargement by whole factors, which needs no matrix and takes two axes in a pass.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::image::resample::repeat;

use crate::{families::lists::with_shape, prelude::*};

/// Only for the CPU, whose maps are slow over short runs.
static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("repeat_pixels_kernel", "")
        .input(Input::new("x", DTypeSet::ALL))
        .arg(Param::count("down", ""))
        .arg(Param::count("across", ""))
        .shape(|call| {
            let ([lines, width, inner], down, across) = (call.dims(0)?, call.arg::<usize>("down")?, call.arg::<usize>("across")?);
            Ok(with_shape(call, [lines, down.into(), width, across.into(), inner].into()))
        })
        .cpu(|k| {
            let (x, factors) = (k.input(0), [k.arg("down")?, k.arg("across")?]);
            dispatch!(x.dtype(), T in WIDTH => repeat::cpu::<T>(k.read(0)?, [x.shape()[1], x.shape()[2]], factors, k.write(0)?))
        })
        .into()
});

/// Repeats each element along each axis by that axis's factor.
pub(super) fn repeat_all(scope: &mut Scope<'_>, mut x: NDArray, mut factors: Vec<usize>) -> Result<NDArray> {
    while let Some(axis) = factors.iter().rposition(|&factor| factor > 1) {
        let mut shape = Extents::from_slice(x.shape());
        let (lines, width, inner) =
            (shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product());
        let mut enlarge = |axis: usize| {
            shape[axis] *= factors[axis];
            std::mem::replace(&mut factors[axis], 1)
        };
        let (across, down) = (enlarge(axis), axis.checked_sub(1).map_or(1, enlarge));
        let runs = scope.reshape(&x, &[lines, width, inner])?;
        let repeated = if scope.device() == Device::Cpu {
            scope
                .apply(&KERNEL, &[Some(&runs)], &Args::new().with("down", down).with("across", across), &[])?
                .remove(0)
        } else {
            let copy = scope.allocate(x.dtype(), &[lines, down, width, across, inner])?;
            scope.copy_into(&runs.reshape(&[lines, 1, width, 1, inner])?, &copy)?;
            copy
        };
        x = repeated.reshape(&shape)?;
    }
    Ok(x)
}
