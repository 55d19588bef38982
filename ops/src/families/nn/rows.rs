//! What softmax and layer normalisation share: working on some axes as on the rows of a matrix.

use crate::{families::lists::inverse_permutation, prelude::*};

pub(super) fn like_input(call: &Call<'_>) -> Result<ArrayType> {
    Ok(call.input(0).clone())
}

/// Runs a kernel that works on the last axis over `axes` of the first input.
pub(super) fn over_axes(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    axes: AxisSet,
    run: impl FnOnce(&mut Scope<'_>, &NDArray, Option<&NDArray>) -> Result<NDArray>,
) -> Result<NDArray> {
    let x = call.array(0)?;
    let order: Extents = axes.complement(x.rank()).iter().chain(axes.iter()).collect();
    let extent = |axes: AxisSet| axes.iter().map(|axis| x.shape()[axis]).product();
    let (moved, matrix) = (x.permute(&order)?, [extent(axes.complement(x.rank())), extent(axes)]);
    let destination =
        call.destination(0).and_then(|destination| destination.permute(&order).ok()?.reshape(&matrix).ok());
    let rows = scope.reshape(&moved, &matrix)?;
    let result = run(scope, &rows, destination.as_ref())?;
    match call.destination(0).filter(|_| destination.is_some()) {
        Some(written) => Ok(written.clone()),
        None => result.reshape(moved.shape())?.permute(&inverse_permutation(&order)),
    }
}

/// `reduction` of `terms` over `axes`, which stay.
pub(super) fn along(
    scope: &mut Scope<'_>,
    reduction: &str,
    axes: AxisSet,
    terms: &NDArray,
) -> Result<NDArray> {
    scope.call(
        reduction,
        &[terms],
        &Args::new().with("axes", axes.iter().collect::<Vec<_>>()).with("keep_dims", true),
    )
}
