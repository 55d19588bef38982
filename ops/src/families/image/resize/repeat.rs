//! Nearest-neighbour enlargement by whole factors, which needs no matrix and takes two axes in a pass.

use crate::prelude::*;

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
        x = scope.selector().repeat_pixels(scope, &runs, down, across)?.reshape(&shape)?;
    }
    Ok(x)
}
