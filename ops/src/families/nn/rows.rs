//! What softmax and layer normalisation share.

use crate::prelude::*;

pub(super) fn like_input(call: &Call<'_>) -> Result<ArrayType> {
    Ok(call.input(0).clone())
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
