//! Copies between planar arrays and vectors, a row of the map at a time.

use std::ops::Range;

use ndgraph_runtime::Element;
use ndgraph_shape::Result;

use super::{Content, Map, transposed};
use crate::{
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range, for_each_rows},
        simd::prefetch_run,
        try_with_scratch,
    },
    linalg::gemm::{self, Matrix, Tiled},
};

/// How many planes change layout together: a cache line of each vector.
const PLANES_AT_ONCE: usize = 16;

/// Some elements of the vectors of one row of the map, which lie one after another.
pub(super) struct Row<'a> {
    pub map: &'a Map,
    pub content: Content,
    pub image: usize,
    pub y: usize,
    /// A multiple of 8 of them.
    pub elements: Range<usize>,
}

impl Row<'_> {
    /// Where the planar array has `element` of the row's vectors, unless that is unused.
    fn planar(&self, element: usize) -> Option<Range<usize>> {
        let &Self { map, content, image, y, .. } = self;
        let plane = match (content, element.checked_sub(map.first_column_slot)) {
            (Content::Features { channels }, _) => (element < channels).then_some(element),
            (Content::Weights, None) => (element < map.width).then_some(element),
            (Content::Weights, Some(other)) => {
                (other != y && other < map.height).then(|| map.width + other - usize::from(other > y))
            }
        };
        let start = (image * map.planes(content) + plane?) * map.area() + y * map.width;
        Some(start..start + map.width)
    }

    /// The groups of elements that change layout together, each with its place among `vectors`.
    fn groups<T: Copy>(&self, vectors: *const [T]) -> impl Iterator<Item = (Range<usize>, Matrix<T>)> {
        let (Range { start, end }, pitch) = (self.elements.clone(), self.elements.len());
        assert!(vectors.len() >= self.map.width * pitch);
        let vectors = Matrix::row_major(vectors.cast::<T>(), pitch);
        (start..end)
            .step_by(PLANES_AT_ONCE)
            .map(move |first| (first..end.min(first + PLANES_AT_ONCE), vectors.starting_at(0, first - start)))
    }

    /// The group's rows in `planar`, if they need neither converting nor padding. It fetches those below them, since
    /// planes are too many for the hardware to follow.
    fn in_place<T: Float>(&self, group: &Range<usize>, planar: *const [T]) -> Option<Matrix<T::Wide>> {
        let (first, last) = (self.planar(group.start)?, self.planar(group.end - 1)?);
        assert!(last.end <= planar.len());
        let rows = Matrix::row_major(planar.cast::<T>().wrapping_add(first.start), self.map.area());
        (0..group.len())
            .for_each(|plane| prefetch_run(rows.at(plane, first.len()).wrapping_byte_add(63), first.len()));
        let is_whole = last.start - first.start == (group.len() - 1) * self.map.area();
        (is_whole && T::DTYPE == T::Wide::DTYPE).then(|| Matrix::row_major(rows.ptr.cast(), self.map.area()))
    }

    /// Unused elements become zero.
    pub fn load<T: Float<Wide: Tiled>>(&self, planar: &[T], vectors: &mut [T::Wide]) -> Result<()> {
        let width = self.map.width;
        for (group, place) in self.groups(std::ptr::from_mut(&mut *vectors)) {
            // SAFETY: the rows and the vectors both hold the group for the map's width.
            let copy = |rows| unsafe { gemm::copy(transposed(rows), width, group.len(), place) };
            if let Some(rows) = self.in_place(&group, planar) {
                copy(rows);
                continue;
            }
            try_with_scratch(group.len() * width, |strip| {
                for (element, wide) in group.clone().zip(strip.chunks_mut(width)) {
                    match self.planar(element) {
                        Some(row) => T::widen_slice(&planar[row], wide),
                        None => wide.fill(Real::of(0.0)),
                    }
                }
                copy(Matrix::row_major(strip.as_ptr(), width));
            })?;
        }
        Ok(())
    }

    /// # Safety
    /// Nothing else may be using these elements of this row in `planar`.
    pub unsafe fn store<T: Float<Wide: Tiled>>(
        &self,
        vectors: &[T::Wide],
        planar: &SharedSlice<'_, T>,
    ) -> Result<()> {
        let width = self.map.width;
        for (group, place) in self.groups(vectors) {
            // SAFETY: as in `load`, and by the caller's contract.
            let copy = |rows| unsafe { gemm::copy(transposed(place), group.len(), width, rows) };
            if let Some(rows) = self.in_place(&group, planar.as_ptr()) {
                copy(rows);
                continue;
            }
            try_with_scratch(group.len() * width, |strip| {
                copy(Matrix::row_major(strip.as_mut_ptr(), width));
                for (element, wide) in group.clone().zip(strip.chunks(width)) {
                    if let Some(row) = self.planar(element) {
                        // SAFETY: the caller's contract.
                        T::narrow_slice(wide, unsafe { planar.part(row) });
                    }
                }
            })?;
        }
        Ok(())
    }
}

/// Unused elements become zero.
pub fn to_vectors<T: Float<Wide: Tiled>>(
    map: &Map,
    content: Content,
    planar: &[T],
    vectors: &mut [T::Wide],
) -> Result<()> {
    let pitch = map.pitch(content);
    for_each_rows(vectors, map.width * pitch, |rows, vectors| {
        for (row, vectors) in rows.zip(vectors.chunks_mut(map.width * pitch)) {
            Row { map, content, image: row / map.height, y: row % map.height, elements: 0..pitch }
                .load(planar, vectors)?;
        }
        Ok(())
    })
}

pub fn weights_to_planes<T: Float<Wide: Tiled>>(
    map: &Map,
    weights: &[T::Wide],
    planar: &mut [T],
) -> Result<()> {
    let (planar, row_len) = (SharedSlice::new(planar), map.width * map.slots);
    for_each_range(map.images * map.height, row_len, &|rows| {
        for row in rows {
            let (image, y) = (row / map.height, row % map.height);
            let own = Row { map, content: Content::Weights, image, y, elements: 0..map.slots };
            // SAFETY: each row is in one range.
            unsafe { own.store(&weights[row * row_len..], &planar) }?;
        }
        Ok(())
    })
}
