//! The gradients of `matmul` and `xw_plus_b`.

use super::matmul::{Settings, product_shape};
use crate::{
    prelude::*,
    views::{transposed, with_unit_axis},
};

/// The gradients of the two factors, and of a bias.
pub(super) fn of_product(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    settings: Settings,
) -> Result<Gradients> {
    let (x, y, upstream) = (backward.array(0)?, backward.array(1)?, backward.upstream(0)?);
    let is_swapped = [settings.transposed[0] && x.rank() > 1, settings.transposed[1] && y.rank() > 1];
    let as_matrix = |array: &NDArray, position: usize| match array.rank() {
        1 => with_unit_axis(array, position),
        _ if is_swapped[position] => transposed(array),
        _ => Ok(array.clone()),
    };
    let (a, b) = (as_matrix(x, 0)?, as_matrix(y, 1)?);
    let shape = product_shape(
        &Shape::from(a.shape()),
        &Shape::from(b.shape()),
        [false, false, settings.transposed[2]],
    )?;
    let dc = upstream.reshape(&shape.extents()?)?;
    let dc = if settings.transposed[2] { transposed(&dc)? } else { dc };
    // Swapping within the product leaves each gradient dense in the axes of its input.
    let args = |position: usize| {
        Args::new().with("alpha", settings.alpha).with("transpose_result", is_swapped[position])
    };

    let dx = backward.if_wanted(0, || {
        let da = scope.call("matmul", &[&dc, &transposed(&b)?], &args(0))?;
        if x.rank() == 1 { scope.sum_to(&da, a.shape())?.reshape(x.shape()) } else { Ok(da) }
    })?;
    let dy = backward.if_wanted(1, || {
        // With one matrix for all batches, their rows are one long sum.
        let mut stacked = |array: &NDArray| match array.shape().split_last() {
            Some((&columns, rows)) if b.rank() == 2 => {
                scope.reshape(array, &[rows.iter().product(), columns])
            }
            _ => Ok(array.clone()),
        };
        let (a, dc) = (stacked(&a)?, stacked(&dc)?);
        let db = scope.call("matmul", &[&transposed(&a)?, &dc], &args(1))?;
        if y.rank() == 1 { db.reshape(y.shape()) } else { Ok(db) }
    })?;
    Ok(vec![dx, dy, Some(upstream)])
}
