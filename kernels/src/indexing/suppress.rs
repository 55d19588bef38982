//! Greedy non-maximum suppression. Each row has its boxes best first, and each box its low corner first.

use ndgraph_runtime::Operand;
use ndgraph_runtime::fallible::try_with_capacity;
use ndgraph_shape::Result;

use crate::{
    cpu::{Real, parallel::for_each_rows},
    cuda::{Grid, Launcher, Module},
    launch,
};

static SUPPRESS: Module = Module(&[include_str!("suppress.cu")]);

#[derive(Clone, Copy)]
pub struct Suppression {
    pub row_len: usize,
    /// The most boxes that a row keeps.
    pub most: usize,
    /// A box goes if its intersection over union with one that is kept is above this.
    pub threshold: f64,
    /// Whether a box is given as its overlap with each box of its row, and not as corners.
    pub has_overlaps: bool,
}

fn overlaps<T: Real>(a: &[T; 4], b: &[T; 4], threshold: T) -> bool {
    let area = |corners: &[T; 4]| (corners[2] - corners[0]) * (corners[3] - corners[1]);
    let shared = |low: usize| {
        let end = if a[low + 2] < b[low + 2] { a[low + 2] } else { b[low + 2] };
        end - if a[low] > b[low] { a[low] } else { b[low] }
    };
    let (height, width, zero) = (shared(0), shared(1), T::default());
    height > zero && width > zero && height * width / (area(a) + area(b) - height * width) > threshold
}

impl Suppression {
    pub fn cpu<T: Real>(self, boxes: &[T], is_candidate: &[bool], is_kept: &mut [bool]) -> Result<()> {
        let (corners, threshold) = (boxes.as_chunks::<4>().0, T::of(self.threshold));
        for_each_rows(is_kept, self.row_len, |rows, is_kept| {
            let mut kept = try_with_capacity(self.most.min(self.row_len))?;
            for (first, is_kept) in rows.map(|row| row * self.row_len).zip(is_kept.chunks_mut(self.row_len)) {
                kept.clear();
                for (at, is_kept) in (first..).zip(is_kept) {
                    let suppresses = |&earlier: &usize| match self.has_overlaps {
                        true => boxes[at * self.row_len + earlier - first] > threshold,
                        false => overlaps(&corners[earlier], &corners[at], threshold),
                    };
                    *is_kept = is_candidate[at] && kept.len() < self.most && !kept.iter().any(suppresses);
                    kept.extend(is_kept.then_some(at));
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// The arrays must be dense and prepared for the launcher's stream, with four float32 or float64 numbers in
    /// `boxes` for each bool in the others, or with `has_overlaps` a row's length of them.
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        boxes: Operand<'_>,
        is_candidate: Operand<'_>,
        is_kept: Operand<'_>,
    ) -> Result<()> {
        let Self { row_len, most, threshold, has_overlaps } = self;
        let grid = Grid::new(is_kept.len() / row_len, 256);
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                SUPPRESS.suppress[boxes.dtype(), has_overlaps],
                grid,
                (boxes, is_candidate, is_kept, row_len, most.min(row_len), threshold)
            )
        }
    }
}
