//! Moving features along the weights, a *slab* of channels at a time, whose vectors and sums stay in cache.
//!
//! Every slab reads all of an image's weights. So they are first copied, as a *square* for each line in turn.

use std::ops::Range;

use ndgraph_shape::Result;

use super::{Content, Map, layout::Row, transposed};
use crate::{
    cpu::{
        Float,
        parallel::{SharedSlice, for_each_range, for_each_rows, threads},
        try_with_scratch,
    },
    linalg::gemm::{self, Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, padded_stride, panel_width},
    nn::criss_cross::SpreadDirection,
};

/// With fewer channels in a slab, reading the weights takes longer than multiplying by them.
const NARROWEST_SLAB: usize = 32;
/// Threads share a slab whose vectors take more bytes than this, rather than have one each.
const LARGEST_OWN_SLAB: usize = 3 << 20;

/// The elements of [`spread`]'s `squares`, which serve one image.
pub fn squares_len(map: &Map) -> usize {
    [map.images.min(1), map.height, map.width].into_iter().fold(map.lines(), usize::saturating_mul)
}

impl Map {
    /// Where the square of an image's line lies.
    fn square(&self, number: usize) -> Range<usize> {
        let start = |number: usize| {
            number.min(self.height) * self.width.pow(2)
                + number.saturating_sub(self.height) * self.height.pow(2)
        };
        start(number)..start(number + 1)
    }
}

/// Gathers or scatters the planar `features` into the planar `out`.
pub fn spread<T: Float<Wide: Tiled>>(
    map: &Map,
    flow: SpreadDirection,
    weights: &[T::Wide],
    features: &[T],
    out: &mut [T],
    squares: &mut [T::Wide],
) -> Result<()> {
    map.assert_holds(weights, Content::Weights);
    assert_eq!(squares.len(), squares_len(map));
    let content = Content::Features { channels: out.len() / (map.images * map.area()) };
    let (pitch, out) = (map.pitch(content), SharedSlice::new(out));
    let width = panel_width::<T::Wide>().max(NARROWEST_SLAB).min(pitch);
    let (count, stride) = (pitch.div_ceil(width), padded_stride::<T::Wide>(map.width * width));
    let len = map.height * stride;
    // Whole slabs keep their threads apart, but only if they divide about evenly.
    let are_own =
        len * size_of::<T::Wide>() <= LARGEST_OWN_SLAB && count.next_multiple_of(threads()) * 4 <= count * 5;
    for image in 0..map.images {
        copy_squares(map, image, flow, weights, squares)?;
        let compute = |slabs: Range<usize>| {
            try_with_scratch(2 * len, |scratch| {
                slabs.map(|slab| slab * width..pitch.min((slab + 1) * width)).try_for_each(|channels| {
                    let slab = Slab { map, content, image, channels, squares, stride };
                    // SAFETY: each slab is in one range.
                    unsafe { slab.compute(features, &out, scratch.split_at_mut(len)) }
                })
            })?
        };
        if are_own { for_each_range(count, len * map.lines(), &compute) } else { compute(0..count) }?;
    }
    Ok(())
}

fn copy_squares<T: Tiled>(
    map: &Map,
    image: usize,
    flow: SpreadDirection,
    weights: &[T],
    squares: &mut [T],
) -> Result<()> {
    let squares = SharedSlice::new(squares);
    for_each_range(map.lines(), map.area(), &|numbers| {
        for (number, line) in numbers.map(|number| (number, map.line(image, number))) {
            let from = line.weights(weights.as_ptr(), map);
            let from = if flow == SpreadDirection::Scatter { transposed(from) } else { from };
            // SAFETY: `spread` checked that the weights hold the line, and each line has a square of its own.
            unsafe {
                let to = Matrix::row_major(squares.part(map.square(number)).as_mut_ptr(), line.len);
                gemm::copy(from, line.len, line.len, to);
            }
        }
        Ok(())
    })
}

struct Slab<'a, W> {
    map: &'a Map,
    content: Content,
    image: usize,
    channels: Range<usize>,
    squares: &'a [W],
    /// From one row of the map to the next, in the vectors and in the sums.
    stride: usize,
}

impl<W: Tiled> Slab<'_, W> {
    /// Columns go into `sums`, and rows add to them.
    ///
    /// # Safety
    /// Nothing else may be using the slab's channels of `out`. The scratch must be `stride` long for each row.
    unsafe fn compute<T: Float<Wide = W>>(
        &self,
        features: &[T],
        out: &SharedSlice<'_, T>,
        (vectors, sums): (&mut [W], &mut [W]),
    ) -> Result<()> {
        let (&Self { map, content, image, stride, .. }, pitch) = (self, self.channels.len());
        let row = |y| Row { map, content, image, y, elements: self.channels.clone() };
        for_each_rows(vectors, stride, |rows, vectors| {
            rows.zip(vectors.chunks_mut(stride)).try_for_each(|(y, vectors)| row(y).load(features, vectors))
        })?;
        let first_column =
            [Matrix::row_major(vectors.as_ptr(), stride), Matrix::row_major(sums.as_mut_ptr(), stride)];
        for_each_range(map.width, map.height * map.height * pitch / 8, &|columns| {
            for x in columns {
                let [vectors, sums] = first_column.map(|matrix| matrix.starting_at(0, x * pitch));
                // SAFETY: the scratch holds the column, and no other has its sums.
                unsafe { self.multiply(map.height + x, vectors, sums, None) };
            }
            Ok(())
        })?;
        for_each_rows(sums, stride, |rows, sums| {
            for (y, sums) in rows.zip(sums.chunks_mut(stride)) {
                let vectors = Matrix::row_major(vectors[y * stride..].as_ptr(), pitch);
                let own = Matrix::row_major(sums.as_mut_ptr(), pitch);
                // SAFETY: the caller's contract, the scratch holds the row, and each row is in one range.
                unsafe {
                    self.multiply(y, vectors, own, Some(own));
                    row(y).store(sums, out)?;
                }
            }
            Ok(())
        })
    }

    /// # Safety
    /// As for [`Gemm::run_serial`], with a row in each matrix for each pixel of the line.
    unsafe fn multiply(&self, line: usize, vectors: Matrix<W>, sums: Matrix<W>, residual: Option<Matrix<W>>) {
        let len = self.map.line(self.image, line).len;
        let product = Gemm {
            m: len,
            n: self.channels.len(),
            k: len,
            a: Lhs::Strided(Matrix::row_major(self.squares[self.map.square(line)].as_ptr(), len)),
            b: Rhs::Strided(vectors),
            c: sums,
            epilogue: Epilogue { residual, ..Epilogue::default() },
        };
        // SAFETY: the caller's contract.
        unsafe { product.run_fetching(self.squares.get(self.map.square(line + 1)).unwrap_or_default()) }
    }
}
