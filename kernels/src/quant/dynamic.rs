//! Rounding float32 activations to uint8, with the scale and the zero point that span them and 0.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use ndgraph_shape::Result;

use super::bytes::to_byte;
use crate::{
    cpu::parallel::{for_each_range, for_each_rows},
    vectorized,
};

/// Writes `y`, and gives its scale and zero point.
pub fn quantize(x: &[f32], y: &mut [u8]) -> Result<(f32, u8)> {
    // The bits of the most positive float are the largest with a sign, and those of the most negative the largest
    // without one. A NaN is beyond either.
    let (most, least) = (AtomicI32::new(0), AtomicU32::new((-0f32).to_bits()));
    for_each_range(x.len(), 1, &|part| {
        let (signed, unsigned) = vectorized! {
            let (mut signed, mut unsigned) = (0, 0);
            for value in &x[part] {
                (signed, unsigned) = (value.to_bits().cast_signed().max(signed), value.to_bits().max(unsigned));
            }
            (signed, unsigned)
        };
        most.fetch_max(signed, Relaxed);
        least.fetch_max(unsigned, Relaxed);
        Ok(())
    })?;
    let [most, least] = [most.into_inner().cast_unsigned(), least.into_inner()].map(f32::from_bits);
    let scale = if most == least { 1.0 } else { (most - least) / 255.0 };
    let zero_point = (-least / scale).round_ties_even() as u8;
    for_each_rows(y, 1, |part, y| {
        vectorized!(round(&x[part], scale, zero_point.into(), y));
        Ok(())
    })?;
    Ok((scale, zero_point))
}

#[inline(always)]
fn round(x: &[f32], scale: f32, zero_point: i32, y: &mut [u8]) {
    for (y, x) in y.iter_mut().zip(x) {
        *y = to_byte(x / scale, 0, zero_point);
    }
}
