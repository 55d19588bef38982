//! Criss-cross attention on the CPU. Vectors are always float32 or float64, so halves are converted once.
//!
//! Every function checks its slices against the map before it forms a pointer into them.

mod layout;
mod spread;

use ndgraph_shape::Result;

pub use layout::{to_vectors, weights_to_planes};
pub use spread::{spread, squares_len};

use super::{Content, Map};
use crate::{
    cpu::{
        Real,
        lanes::sum_of,
        parallel::{for_each_range, for_each_rows},
    },
    linalg::gemm::{Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled},
    vectorized,
};

/// A row or a column. Pixels are numbered through the whole batch.
struct Line {
    first_pixel: usize,
    step: usize,
    len: usize,
    first_slot: usize,
}

impl Line {
    /// The line's vectors as the rows of a matrix.
    fn matrix<T>(&self, vectors: *const T, pitch: usize) -> Matrix<T> {
        Matrix::row_major(vectors.wrapping_add(self.first_pixel * pitch), self.step * pitch)
    }

    /// The square of weights between the line's pixels.
    fn weights<T>(&self, vectors: *const T, map: &Map) -> Matrix<T> {
        self.matrix(vectors, map.slots).starting_at(0, self.first_slot)
    }
}

impl Map {
    /// How many lines an image has: its rows, then its columns.
    fn lines(&self) -> usize {
        self.height + self.width
    }

    fn line(&self, image: usize, number: usize) -> Line {
        let corner = image * self.area();
        match number.checked_sub(self.height) {
            None => {
                Line { first_pixel: corner + number * self.width, step: 1, len: self.width, first_slot: 0 }
            }
            Some(x) => Line {
                first_pixel: corner + x,
                step: self.width,
                len: self.height,
                first_slot: self.first_column_slot,
            },
        }
    }

    fn assert_holds<T>(&self, vectors: &[T], content: Content) {
        assert_eq!(vectors.len(), self.images * self.area() * self.pitch(content));
    }
}

fn transposed<T>(matrix: Matrix<T>) -> Matrix<T> {
    Matrix { row_stride: matrix.col_stride, col_stride: matrix.row_stride, ..matrix }
}

/// The dot product of each vector of `a` with its neighbours in `b`. Unused slots get `filler`.
pub fn dots<T: Tiled>(
    map: &Map,
    [a, b]: [&[T]; 2],
    pitch: usize,
    weights: &mut [T],
    filler: T,
) -> Result<()> {
    [a, b].into_iter().for_each(|vectors| map.assert_holds(vectors, Content::Features { channels: pitch }));
    map.assert_holds(weights, Content::Weights);
    let (weights, lines) = (Matrix::row_major(weights.as_mut_ptr(), 0), map.lines());
    for_each_range(map.images * lines, map.area() * pitch.max(1), &|numbers| {
        for (image, number) in numbers.map(|number| (number / lines, number % lines)) {
            let (line, is_column) = (map.line(image, number), number >= map.height);
            let product = Gemm {
                m: line.len,
                n: line.len,
                k: pitch,
                a: Lhs::Strided(line.matrix(a.as_ptr(), pitch)),
                b: Rhs::Strided(transposed(line.matrix(b.as_ptr(), pitch))),
                c: line.weights(weights.at(0, 0), map),
                epilogue: Epilogue::default(),
            };
            // Only a row's vectors are adjacent, and so can be fetched ahead.
            let next_row = line.first_pixel + line.len..line.first_pixel + 2 * line.len;
            let upcoming = b.get(next_row.start * pitch..next_row.end * pitch).filter(|_| !is_column);
            // SAFETY: the slices hold the line, and no other line has these slots.
            unsafe {
                product.run_fetching(upcoming.unwrap_or_default());
                for pixel in 0..line.len {
                    let padding = line.len..line.len.next_multiple_of(super::SLOT_MULTIPLE);
                    padding
                        .chain(is_column.then_some(pixel))
                        .for_each(|slot| *product.c.at(pixel, slot) = filler);
                }
            }
        }
        Ok(())
    })
}

/// `e = a · (d - Σ a · d)` for each vector: the gradient of the energies whose softmax is `a`.
pub fn energy_gradient<T: Real>(map: &Map, a: &[T], d: &[T], e: &mut [T]) -> Result<()> {
    for_each_rows(e, map.slots, |pixels, e| {
        let [a, d] = [a, d].map(|vectors| vectors[pixels.start * map.slots..].chunks(map.slots));
        vectorized! {
            for (e, (a, d)) in e.chunks_mut(map.slots).zip(a.zip(d)) {
                e.iter_mut().zip(a.iter().zip(d)).for_each(|(e, (&a, &d))| *e = a * d);
                let mean = sum_of(e, |term| term);
                e.iter_mut().zip(a.iter().zip(d)).for_each(|(e, (&a, &d))| *e = a * (d - mean));
            }
        }
        Ok(())
    })
}
