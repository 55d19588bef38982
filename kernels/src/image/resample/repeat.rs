//! Nearest-neighbour enlargement by whole factors on the CPU, in one pass over two adjacent axes.

use ndgraph_shape::Result;

use crate::{cpu::parallel::for_each_rows, vectorized};

/// From a c-order `[lines, width, inner]` array to `[lines, down, width, across, inner]`.
pub fn cpu<T: Copy + Send + Sync>(
    x: &[T],
    [width, inner]: [usize; 2],
    [down, across]: [usize; 2],
    y: &mut [T],
) -> Result<()> {
    let (x_len, y_len) = (width * inner, width * across * inner);
    for_each_rows(y, down * y_len, |lines, y| {
        vectorized! {
            for (source, copies) in x[lines.start * x_len..].chunks_exact(x_len).zip(y.chunks_exact_mut(down * y_len)) {
                let (first, others) = copies.split_at_mut(y_len);
                widen(source, inner, across, first);
                for other in others.chunks_exact_mut(y_len) {
                    other.copy_from_slice(first);
                }
            }
        }
        Ok(())
    })
}

#[inline(always)]
fn widen<T: Copy>(source: &[T], inner: usize, across: usize, line: &mut [T]) {
    match (inner, across) {
        // The usual factor, as a constant so that it becomes a shuffle.
        (1, 2) => line.as_chunks_mut().0.iter_mut().zip(source).for_each(|(pair, &value)| *pair = [value; 2]),
        (1, _) => line.chunks_exact_mut(across).zip(source).for_each(|(copies, &value)| copies.fill(value)),
        _ => {
            for (copies, run) in line.chunks_exact_mut(across * inner).zip(source.chunks_exact(inner)) {
                copies.chunks_exact_mut(inner).for_each(|copy| copy.copy_from_slice(run));
            }
        }
    }
}
