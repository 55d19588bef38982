//! The gradient of one buffer, which arrives in parts as the steps that read views of it are undone.

use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{Extents, Result, ShapeInfo};

use crate::run::Scope;

/// Parts are kept apart for as long as they can be, since most are asked for again under the same view.
#[derive(Default)]
pub(super) struct PartialSums {
    /// Views that do not overlap themselves, each with a gradient of its shape.
    parts: Vec<(NDArray, NDArray)>,
    /// A vector as long as the buffer, into which parts that fit no other way are added.
    mirror: Option<NDArray>,
}

/// Whether `view` holds each element of its buffer once.
pub(super) fn is_whole(view: &NDArray) -> bool {
    view.covers_buffer() && !view.shape_info().may_overlap_itself()
}

impl PartialSums {
    /// Adds `gradient`, which has the type of `view`.
    pub(super) fn add(&mut self, scope: &mut Scope<'_>, view: &NDArray, gradient: &NDArray) -> Result<()> {
        let (mut view, rank) = (view.clone(), view.rank());
        if view.is_empty() {
            return Ok(());
        }
        for axis in 0..rank {
            if view.strides()[axis] == 0 {
                view = view.slice(axis, 0..1)?;
            }
        }
        let gradient = scope.sum_to(gradient, view.shape())?;
        let shortest =
            (0..rank).filter(|&axis| view.shape()[axis] > 1).min_by_key(|&axis| view.shape()[axis]);
        match shortest.filter(|_| view.shape_info().may_overlap_itself()) {
            // Sliding windows.
            Some(axis) => (0..view.shape()[axis]).try_for_each(|at| {
                self.add(scope, &view.slice(axis, at..at + 1)?, &gradient.slice(axis, at..at + 1)?)
            }),
            None => {
                self.parts.push((view, gradient));
                Ok(())
            }
        }
    }

    /// The gradient of the elements of `view`. If an earlier step wrote them too, they are then cleared for it.
    pub(super) fn take(
        &mut self,
        scope: &mut Scope<'_>,
        view: &NDArray,
        was_written_before: bool,
    ) -> Result<Option<NDArray>> {
        let (touching, apart): (Vec<_>, Vec<_>) =
            self.parts.drain(..).partition(|part| part.0.may_meet(view));
        self.parts = apart;
        let can_be_viewed = |(part, _): &(NDArray, NDArray)| {
            matching_axes(part, view).is_some() || (is_whole(part) && (is_whole(view) || !was_written_before))
        };
        if self.mirror.is_some() || !touching.iter().all(can_be_viewed) {
            return self.take_from_mirror(scope, view, touching, was_written_before).map(Some);
        }
        let mut sum: Option<NDArray> = None;
        for (part, gradient) in touching {
            let term = if let Some(axes) = matching_axes(&part, view) {
                let stride = |axis: &Option<usize>| axis.map_or(0, |axis| gradient.strides()[axis]);
                let strides: Vec<_> = axes.iter().map(stride).collect();
                gradient.view(ShapeInfo::strided(view.dtype(), view.shape(), &strides)?, 0)?
            } else {
                let gradient = laid_out_like(scope, gradient, &part)?;
                let shift = view.offset() as isize - part.offset() as isize;
                let term = gradient.view(view.shape_info().clone(), shift)?;
                self.parts.extend((!is_whole(view)).then_some((part, gradient)));
                term
            };
            sum = Some(match sum {
                Some(sum) => scope.map([&sum, &term], |[sum, term]| sum + term)?,
                None => term,
            });
        }
        Ok(sum)
    }

    fn take_from_mirror(
        &mut self,
        scope: &mut Scope<'_>,
        view: &NDArray,
        parts: Vec<(NDArray, NDArray)>,
        was_written_before: bool,
    ) -> Result<NDArray> {
        let (mut is_blank, mirror) = match self.mirror.take() {
            Some(mirror) => (false, mirror),
            None => (true, vector_like_buffer(scope, view)?),
        };
        if is_blank && !parts.first().is_some_and(|part| is_whole(&part.0)) {
            scope.fill(&mirror, Scalar::Int(0))?;
        }
        for (part, gradient) in parts {
            let sum = mirrored(&mirror, &part)?;
            if std::mem::take(&mut is_blank) {
                scope.copy_into(&gradient, &sum)?;
            } else {
                scope.map_into(&sum, [&sum, &gradient], |[sum, term]| sum + term)?;
            }
        }
        let sum = mirrored(&mirror, view)?;
        if is_whole(view) {
            return Ok(sum);
        }
        self.mirror = Some(mirror);
        let copy = scope.map([&sum], |[sum]| sum)?;
        if was_written_before {
            scope.fill(&sum, Scalar::Int(0))?;
        }
        Ok(copy)
    }
}

/// If `view` has the elements of `part` under permuted axes: for each of its axes longer than 1, that of `part`.
fn matching_axes(part: &NDArray, view: &NDArray) -> Option<Vec<Option<usize>>> {
    let step = |array: &NDArray, axis: usize| (array.shape()[axis], array.strides()[axis]);
    let find = |axis| match step(view, axis) {
        (1, _) => Some(None),
        wanted => (0..part.rank()).find(|&other| step(part, other) == wanted).map(Some),
    };
    (part.offset() == view.offset() && part.len() == view.len())
        .then(|| (0..view.rank()).map(find).collect())?
}

/// `gradient` with the strides of `whole`, so that a view of the one can be taken of the other.
fn laid_out_like(scope: &mut Scope<'_>, gradient: NDArray, whole: &NDArray) -> Result<NDArray> {
    let steps = |array: &NDArray| -> Extents {
        let moving = array.shape().iter().zip(array.strides()).filter(|(extent, _)| **extent > 1);
        moving.map(|(_, stride)| stride.cast_unsigned()).collect()
    };
    if steps(&gradient) == steps(whole) {
        return Ok(gradient);
    }
    let copy = mirrored(&vector_like_buffer(scope, whole)?, whole)?;
    scope.copy_into(&gradient, &copy)?;
    Ok(copy)
}

fn vector_like_buffer(scope: &mut Scope<'_>, view: &NDArray) -> Result<NDArray> {
    scope.allocate(view.dtype(), &[view.buffer_bytes() / view.dtype().size()])
}

/// The elements of `mirror` at the places that `view` has in its own buffer.
fn mirrored(mirror: &NDArray, view: &NDArray) -> Result<NDArray> {
    mirror.view(view.shape_info().clone(), view.offset() as isize)
}
