//! Launching neighbouring maps together on CUDA, if they are small and independent.
//!
//! A decoder's layer rotates its queries and keys, and appends its keys and values to a cache. Each of those takes less
//! time than its launch.

use ndgraph_kernels::expr::Formula;
use ndgraph_ops::{run::Work, select::batch_of_maps};

use super::{Draft, Location, Step};

/// A larger map takes several times as long as its launch.
const MOST_ELEMENTS: usize = 1 << 20;
/// These bound the kernel's parameters, of which a launch takes 4 KiB, and the time to compile it.
const MOST_OPERANDS: usize = 28;
const MOST_MAPS: usize = 6;
const MOST_NODES: usize = 32;
const MOST_AXES: usize = 4;

pub(super) fn run(draft: &mut Draft) {
    // A variable is updated in place by a map of its own.
    if draft.updates > 0 {
        return;
    }
    let mut batches: Vec<Vec<Step>> = Vec::new();
    for step in std::mem::take(&mut draft.steps) {
        match batches.last_mut() {
            Some(batch) if can_join(batch, &step) => batch.push(step),
            _ => batches.push(vec![step]),
        }
    }
    draft.steps = batches.into_iter().filter_map(as_one_step).collect();
}

/// The formula of a step that may be part of a batch.
fn small_map(step: &Step) -> Option<&Formula> {
    let (Work::Map(formula), result) = (&step.work, &step.outputs.first()?.info) else { return None };
    let axes = || (0..result.rank()).filter(|&axis| result.shape()[axis] > 1);
    let innermost = axes().min_by_key(|&axis| result.strides()[axis].unsigned_abs());
    // A transpose has a faster kernel to itself.
    let is_transpose = formula.is_copy()
        && innermost.is_some_and(|axis| {
            step.reads().any(|input| input.info.broadcast_stride(axis, result.rank()).abs() > 1)
        });
    let is_small =
        result.len() <= MOST_ELEMENTS && axes().count() <= MOST_AXES && formula.node_count() <= MOST_NODES;
    (is_small && !is_transpose && !formula.can_fault()).then_some(formula)
}

fn can_join(batch: &[Step], step: &Step) -> bool {
    let spares = |writer: &Step, other: &Step| {
        writer.outputs.iter().all(|output| other.locations().all(|location| are_apart(output, location)))
    };
    batch.len() < MOST_MAPS
        && [&batch[0], step].into_iter().all(|step| small_map(step).is_some())
        && batch.iter().chain([step]).flat_map(Step::locations).count() <= MOST_OPERANDS
        && batch.iter().all(|earlier| spares(earlier, step) && spares(step, earlier))
}

/// Whether two views are sure to share no byte, as two slices of one array along any axis are.
fn are_apart(a: &Location, b: &Location) -> bool {
    let apart_in_each = |period: usize| {
        let ([start, len], [other_start, other_len]) = (span_within(a, period), span_within(b, period));
        let distance = (other_start - start).rem_euclid(period as i128);
        len <= distance && distance + other_len <= period as i128
    };
    a.storage != b.storage
        || steps_in_bytes(a).map(|step| step.1.unsigned_abs()).chain([usize::MAX]).any(apart_in_each)
}

/// The extent and the stride of each axis that moves.
fn steps_in_bytes(view: &Location) -> impl Iterator<Item = (usize, isize)> {
    let strides = view.info.strides().iter().map(|stride| stride * view.info.dtype().size() as isize);
    view.info.shape().iter().copied().zip(strides).filter(|&(extent, stride)| extent > 1 && stride != 0)
}

/// The first byte and the length of a range that holds all of `view`, if whole multiples of `period` are ignored.
fn span_within(view: &Location, period: usize) -> [i128; 2] {
    let within = steps_in_bytes(view).filter(|step| !step.1.unsigned_abs().is_multiple_of(period));
    within.fold(
        [view.byte_offset as i128, view.info.dtype().size() as i128],
        |[start, len], (extent, stride)| {
            let reach = (extent - 1) as i128 * stride as i128;
            [start + reach.min(0), len + reach.abs()]
        },
    )
}

fn as_one_step(mut batch: Vec<Step>) -> Option<Step> {
    if batch.len() == 1 {
        return batch.pop();
    }
    let work = batch_of_maps(batch.iter().filter_map(small_map).cloned().collect());
    let all = batch.into_iter().reduce(|mut all, step| {
        all.instructions.extend(step.instructions);
        all.inputs.extend(step.inputs);
        all.outputs.extend(step.outputs);
        all
    });
    Some(Step { work, ..all? })
}

#[cfg(test)]
mod tests {
    use ndgraph_shape::{DType, ShapeInfo};

    use super::*;

    fn view(offset: isize, shape: &[usize], strides: &[isize]) -> Location {
        Location {
            storage: 0,
            byte_offset: 4 * offset,
            info: ShapeInfo::strided(DType::Float32, shape, strides).unwrap(),
        }
    }

    #[test]
    fn views_are_apart_only_if_they_share_no_element() {
        let elements = |view: &Location| {
            let (shape, strides) = (view.info.shape(), view.info.strides());
            let at = |index: usize| {
                (index / shape[1]) as isize * strides[0] + (index % shape[1]) as isize * strides[1]
            };
            Vec::from_iter((0..view.info.len()).map(|index| view.byte_offset / 4 + at(index)))
        };
        let layouts =
            [([2, 3], [8, 1]), ([3, 2], [4, -1]), ([1, 5], [0, 2]), ([2, 1], [-8, 1]), ([2, 2], [3, 8])];
        let views = Vec::from_iter(
            (8..24).flat_map(|offset| layouts.map(|(shape, strides)| view(offset, &shape, &strides))),
        );
        for (a, b) in
            views.iter().flat_map(|a| views.iter().map(move |b| (a, b))).filter(|(a, b)| are_apart(a, b))
        {
            assert!(
                elements(a).iter().all(|element| !elements(b).contains(element)),
                "{} and {}",
                a.info,
                b.info
            );
        }
        assert!(are_apart(&view(0, &[2, 40, 8], &[328, 8, 1]), &view(320, &[2, 2, 4], &[328, 4, 1])));
    }
}
