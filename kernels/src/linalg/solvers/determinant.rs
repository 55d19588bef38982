//! The signed product of the diagonal of each float64 matrix. Exponents are summed apart, so no partial product
//! overflows or underflows.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{Batch, GROUP_HEADER};
use crate::{
    cuda::{Grid, Launcher, Module, WARP},
    launch,
};

static DETERMINANT: Module = Module(&[GROUP_HEADER, include_str!("determinant.cu")]);

pub fn cpu(batch: Batch, factors: &[f64], signs: &[i32], products: &mut [f64]) -> Result<()> {
    for (index, (product, &sign)) in products.iter_mut().zip(signs).enumerate() {
        let (mut fraction, mut exponent) = (f64::from(sign), 0);
        for &pivot in batch.matrix(factors, index).iter().step_by(batch.rows + 1) {
            let (pivot, own_exponent) = libm::frexp(pivot);
            let (joint, carried) = libm::frexp(fraction * pivot);
            (fraction, exponent) = (joint, exponent + own_exponent + carried);
        }
        *product = libm::scalbn(fraction, exponent);
    }
    Ok(())
}

/// # Safety
/// The arrays must be dense and prepared for the launcher's stream, with the types that [`cpu`] takes.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    factors: Operand<'_>,
    signs: Operand<'_>,
    products: Operand<'_>,
) -> Result<()> {
    let Batch { count, rows: size, .. } = Batch::of(factors);
    let lanes = if size > WARP { WARP } else { 1 };
    let grid = Grid::covering(count * lanes, 64);
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, DETERMINANT.multiply_pivots[lanes], grid, (factors, signs, products, count, size))
    }
}
