use std::ops::Range;

use ndgraph_runtime::{Element, Operand, Scalar, dispatch};
use ndgraph_shape::{DType, Result};

use super::{Scan, Total};
use crate::{
    accumulate::{LONGEST_CHAIN, RunningSum},
    cpu::parallel::{SharedSlice, for_each_range},
};

/// How many neighbouring columns are scanned together.
const BAND: usize = 512;

fn log_add_exp(a: f64, b: f64) -> f64 {
    let (low, high) = if a < b { (a, b) } else { (b, a) };
    if low == high && high.is_infinite() { high } else { high + (low - high).exp().ln_1p() }
}

/// # Safety
/// Both must be dense host arrays of rank 3 with one shape and dtype, and nothing else may use `y`.
pub unsafe fn run(scan: Scan, x: Operand<'_>, y: Operand<'_>) -> Result<()> {
    // SAFETY: the caller's contract.
    unsafe {
        if x.dtype() == DType::Float64 && scan.total == Total::Sum && x.shape()[1] > LONGEST_CHAIN {
            let (terms, sums, zero) = (x.as_slice()?, y.as_mut_slice()?, RunningSum::default());
            return totals(scan, x.shape(), terms, sums, zero, RunningSum::plus, RunningSum::value);
        }
        if x.dtype().is_float() {
            return dispatch!(x.dtype(), T in FLOAT => floats::<T>(scan, x.shape(), x.as_slice()?, y.as_mut_slice()?));
        }
        dispatch!(x.dtype(), T in WIDTH => integers::<T>(scan, x.shape(), x.as_slice()?, y.as_mut_slice()?))
    }
}

fn floats<T: Element + Into<f64>>(scan: Scan, shape: &[usize], x: &[T], y: &mut [T]) -> Result<()> {
    let narrow = |total| T::from_scalar(Scalar::Float(total));
    match scan.total {
        Total::Sum => totals(scan, shape, x, y, 0.0, |total, term| total + term.into(), narrow),
        Total::Product => totals(scan, shape, x, y, 1.0, |total, term| total * term.into(), narrow),
        Total::LogSumExp => totals(
            scan,
            shape,
            x,
            y,
            f64::NEG_INFINITY,
            |total, term| log_add_exp(total, term.into()),
            narrow,
        ),
    }
}

fn integers<T: Element + Into<u64>>(scan: Scan, shape: &[usize], x: &[T], y: &mut [T]) -> Result<()> {
    let narrow = |total: u64| T::from_scalar(Scalar::Int(total.into()));
    match scan.total {
        Total::Product => totals(scan, shape, x, y, 1, |total, term| total.wrapping_mul(term.into()), narrow),
        _ => totals(scan, shape, x, y, 0, |total, term| total.wrapping_add(term.into()), narrow),
    }
}

/// A type that a total is kept in.
trait Accumulator: Copy + Sync {
    /// Called after each [`LONGEST_CHAIN`] terms.
    #[inline(always)]
    fn regroup(&mut self) {}
}

impl Accumulator for u64 {}
impl Accumulator for f64 {}

impl Accumulator for RunningSum {
    #[inline(always)]
    fn regroup(&mut self) {
        *self = self.regrouped();
    }
}

fn totals<T: Element, Wide: Accumulator>(
    Scan { exclusive, reverse, .. }: Scan,
    shape: &[usize],
    x: &[T],
    y: &mut [T],
    neutral: Wide,
    include: impl Fn(Wide, T) -> Wide + Sync,
    narrow: impl Fn(Wide) -> T + Sync,
) -> Result<()> {
    let (len, inner, y) = (shape[1], shape[2], SharedSlice::new(y));
    let bands = inner.div_ceil(BAND);
    let advance = |total: &mut Wide, term: T| {
        let before = std::mem::replace(total, include(*total, term));
        narrow(if exclusive { before } else { *total })
    };
    // SAFETY: each element belongs to one band of one outer index, which one task has.
    let pairs = |places: Range<usize>| x[places.clone()].iter().zip(unsafe { y.part(places) });
    for_each_range(shape[0] * bands, len * inner.min(BAND), &|items| {
        let mut totals = [neutral; BAND];
        for item in items {
            let (first, column) = (item / bands * len * inner, item % bands * BAND);
            if inner == 1 {
                let mut total = neutral;
                for done in (0..len).step_by(LONGEST_CHAIN) {
                    let end = len.min(done + LONGEST_CHAIN);
                    let write = |(&term, y): (&T, &mut T)| *y = advance(&mut total, term);
                    if reverse {
                        pairs(first + len - end..first + len - done).rev().for_each(write)
                    } else {
                        pairs(first + done..first + end).for_each(write)
                    }
                    total.regroup();
                }
                continue;
            }
            let totals = &mut totals[..BAND.min(inner - column)];
            totals.fill(neutral);
            for step in 0..len {
                let start = first + if reverse { len - 1 - step } else { step } * inner + column;
                for ((&term, y), total) in pairs(start..start + totals.len()).zip(&mut *totals) {
                    *y = advance(total, term);
                }
                if (step + 1).is_multiple_of(LONGEST_CHAIN) {
                    totals.iter_mut().for_each(Wide::regroup);
                }
            }
        }
        Ok(())
    })
}
