//! A sparse matrix applied along one axis. Resizing is one such pass for each axis, and so is its gradient.

pub mod repeat;

use std::ops::Range;

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cpu::{
        Real,
        parallel::{SharedSlice, for_each_range, for_each_rows},
        try_with_scratch,
    },
    cuda::{Divisor, Grid, Launcher, Module, index_dtype, lanes_dividing},
    launch, vectorized,
};

static RESAMPLE: Module = Module(&[include_str!("resample.cu")]);

/// Lines that share one walk over the matrix, when the axis is the innermost.
const LINES: usize = 8;

/// From a c-order `[outer, input, inner]` array to `[outer, output, inner]`.
#[derive(Clone, Copy)]
pub struct Resampling<Integers, Weights> {
    pub input: usize,
    pub output: usize,
    pub inner: usize,
    /// Output `i` sums the terms `starts[i]..starts[i + 1]` of `sources` and `weights`.
    pub starts: Integers,
    pub sources: Integers,
    pub weights: Weights,
    /// The value of an output that has no terms.
    pub fill: f64,
}

impl<T: Real> Resampling<&[i32], &[T]> {
    pub fn cpu(&self, x: &[T], y: &mut [T]) -> Result<()> {
        if self.inner == 1 {
            return self.along_lines(x, y);
        }
        for_each_rows(y, self.inner, |runs, y| {
            self.across_runs(x, runs, y);
            Ok(())
        })
    }

    /// Applies `next` to each run of the result, whose outermost axis that is, while the run is in cache.
    pub fn cpu_then(&self, next: &Self, x: &[T], y: &mut [T]) -> Result<()> {
        let len = next.output * next.inner;
        for_each_rows(y, len, |runs, y| {
            try_with_scratch(self.inner, |between| {
                for (run, y) in runs.zip(y.chunks_exact_mut(len)) {
                    self.across_runs(x, run..run + 1, between);
                    next.across_runs(between, 0..next.output, y);
                }
            })
        })
    }

    #[inline(always)]
    fn terms(&self, output: usize) -> (&[i32], &[T]) {
        let terms = self.starts[output] as usize..self.starts[output + 1] as usize;
        (&self.sources[terms.clone()], &self.weights[terms])
    }

    /// Writes some runs of the result, each `inner` long, to `y`.
    fn across_runs(&self, x: &[T], runs: Range<usize>, y: &mut [T]) {
        let (mut outer, mut output) = (runs.start / self.output, runs.start % self.output);
        vectorized! {
            for sums in y.chunks_exact_mut(self.inner) {
                let run = |source: i32| &x[(outer * self.input + source as usize) * self.inner..][..self.inner];
                let (sources, weights) = self.terms(output);
                match (sources, weights) {
                    (&[a, b, ..], &[u, v, ..]) => {
                        for ((sum, &a), &b) in sums.iter_mut().zip(run(a)).zip(run(b)) {
                            *sum = u * a + v * b;
                        }
                    }
                    (&[a], &[u]) => {
                        for (sum, &a) in sums.iter_mut().zip(run(a)) {
                            *sum = u * a;
                        }
                    }
                    _ => sums.fill(T::of(self.fill)),
                }
                for (&source, &weight) in sources.iter().zip(weights).skip(2) {
                    for (sum, &value) in sums.iter_mut().zip(run(source)) {
                        *sum += weight * value;
                    }
                }
                (outer, output) = if output + 1 < self.output { (outer, output + 1) } else { (outer + 1, 0) };
            }
        }
    }

    fn along_lines(&self, x: &[T], y: &mut [T]) -> Result<()> {
        let (count, y) = (y.len() / self.output, SharedSlice::new(y));
        for_each_range(count, self.sources.len().max(self.output), &|lines| {
            let x = &x[lines.start * self.input..lines.end * self.input];
            // SAFETY: the ranges of lines are disjoint.
            let y = unsafe { y.part(lines.start * self.output..lines.end * self.output) };
            let grouped = lines.len() / LINES * LINES;
            for line in (0..grouped).step_by(LINES) {
                self.lines::<LINES>(&x[line * self.input..], &mut y[line * self.output..]);
            }
            for line in grouped..lines.len() {
                self.lines::<1>(&x[line * self.input..], &mut y[line * self.output..]);
            }
            Ok(())
        })
    }

    /// Resamples the first `N` lines.
    fn lines<const N: usize>(&self, x: &[T], y: &mut [T]) {
        let (x, y) = (&x[..N * self.input], &mut y[..N * self.output]);
        for output in 0..self.output {
            let (sources, weights) = self.terms(output);
            // Adding to -0 changes nothing, not even a -0.
            let mut sums = [if sources.is_empty() { T::of(self.fill) } else { T::neg_zero() }; N];
            for (&source, &weight) in sources.iter().zip(weights) {
                assert!((source as usize) < self.input);
                for (line, sum) in sums.iter_mut().enumerate() {
                    // SAFETY: `x` has `N` lines, and the source was just checked.
                    *sum += weight * unsafe { *x.get_unchecked(line * self.input + source as usize) };
                }
            }
            for (line, sum) in sums.into_iter().enumerate() {
                // SAFETY: `y` has `N` lines.
                unsafe { *y.get_unchecked_mut(line * self.output + output) = sum };
            }
        }
    }
}

impl Resampling<Operand<'_>, Operand<'_>> {
    /// # Safety
    /// All must be dense, aligned and prepared for the launcher's stream. The integers must be int32 and in range,
    /// and the weights have the dtype that `x` accumulates in.
    pub unsafe fn cuda(&self, launcher: &Launcher<'_>, x: Operand<'_>, y: Operand<'_>) -> Result<()> {
        let lanes = lanes_dividing(self.inner, x.dtype());
        let (packs, index) = (y.len() / lanes, index_dtype(x.len().max(y.len()), &[]));
        let (packs_per_run, outputs) = (Divisor::new(self.inner / lanes), Divisor::new(self.output));
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                RESAMPLE.resample[x.dtype(), index, lanes],
                Grid::covering(packs, 256),
                (x, y, self.starts, self.sources, self.weights, self.fill, packs, self.input, packs_per_run, outputs)
            )
        }
    }
}
