//! Seeing through views: one loop nest for two groups, from the strides with which each reaches the same storage.
//!
//! The nest is the consumer's, with an axis cut in two wherever it runs over several of the producer's. Each axis then
//! steps along one axis of the producer, so the producer's other operands are views of that nest too.

use ndgraph_shape::{MAX_RANK, Strides};
use smallvec::SmallVec;

use super::{
    Location,
    group::{Axes, Axis, Group, is_same_view, restrided},
};

/// One of a group's own axes, and how many of its steps an axis of the common nest takes at a time.
type Motion = Option<(usize, isize)>;

/// How one group's operands become views of the common nest.
#[derive(Default)]
pub(super) struct Translation {
    /// By axis of the nest. If there are none, the nest is the group's own.
    motions: Option<SmallVec<[Motion; 4]>>,
    /// Axes of the group, each with where the nest starts on it.
    starts: SmallVec<[(usize, isize); 4]>,
}

impl Translation {
    pub(super) fn apply(&self, group: &Group, location: &Location, axes: &[Axis]) -> Option<Location> {
        let Some(motions) = &self.motions else { return Some(location.clone()) };
        let distance = |(axis, steps): (usize, isize)| steps * group.stride(location, axis);
        let strides = motions.iter().map(|motion| motion.map_or(0, distance));
        restrided(
            location,
            self.starts.iter().copied().map(distance).sum(),
            axes.iter().map(|axis| axis.extent).zip(strides),
        )
    }
}

pub(super) struct Alignment {
    pub(super) axes: Axes,
    pub(super) producer: Translation,
    pub(super) consumer: Translation,
    /// Whether the nest has each of the producer's iterations once, or once in each row. Only then can the producer
    /// reduce, or store its results.
    pub(super) is_complete: bool,
}

/// Neighbouring axes of the producer that all its operands go through with one stride.
struct AxisRun {
    /// The innermost of them.
    axis: usize,
    extent: isize,
    stride: isize,
    /// The lowest and highest positions that the consumer reaches.
    reached: [isize; 2],
}

impl Alignment {
    /// `link` is an operand of `producer`, and `read` is a view of the same storage in `consumer`. There is no alignment
    /// if it leaves `link`, or takes steps that the producer's axes cannot follow.
    pub(super) fn new(producer: &Group, link: &Location, consumer: &Group, read: &Location) -> Option<Self> {
        let has_same_extents =
            producer.axes.iter().map(|axis| axis.extent).eq(consumer.axes.iter().map(|axis| axis.extent));
        if !(has_same_extents && is_same_view(link, read, consumer.axes.len())) {
            return Self::through_view(producer, link, consumer, read);
        }
        let axes = if producer.is_map() { &consumer.axes } else { &producer.axes };
        (consumer.is_map() || consumer.axes == *axes).then(|| Self {
            axes: axes.clone(),
            producer: Translation::default(),
            consumer: Translation::default(),
            is_complete: true,
        })
    }

    fn through_view(producer: &Group, link: &Location, consumer: &Group, read: &Location) -> Option<Self> {
        let (bytes, size) = (read.byte_offset - link.byte_offset, link.info.dtype().size() as isize);
        (link.info.dtype() == read.info.dtype() && bytes % size == 0).then_some(())?;
        // A total stands still along its row, and so may its reader. Strides past both views pair those axes in c order.
        let (is_total, is_repeated) = (!producer.spans(link), !consumer.spans(read));
        let beyond = (link.info.reach().len() + read.info.reach().len()) as isize + (bytes / size).abs();
        let beyond = if is_total && is_repeated { beyond } else { 0 };
        let mut runs = runs(producer, &strides_with_rows(producer, link, beyond)?)?;
        let read_strides = strides_with_rows(consumer, read, beyond)?;

        let (mut rest, mut starts) = (bytes / size, SmallVec::new());
        for run in &mut runs {
            run.reached = [rest / run.stride; 2];
            starts.push((run.axis, rest / run.stride));
            rest %= run.stride;
        }
        let mut nest = SmallVec::<[(Axis, Motion, Motion); 4]>::new();
        for (position, (&axis, &stride)) in consumer.axes.iter().zip(&read_strides).enumerate() {
            let (outermost, mut extent, mut steps) = (nest.len(), axis.extent as isize, 1);
            if stride == 0 {
                nest.push((axis, None, Some((position, 1))));
            }
            while stride != 0 && extent > 1 {
                let run = runs.iter_mut().find(|run| run.stride <= (stride * steps).abs())?;
                let step = stride * steps / run.stride;
                let own =
                    if (extent - 1) * step.abs() < run.extent { extent } else { run.extent / step.abs() };
                (step * run.stride == stride * steps && own > 1 && extent % own == 0).then_some(())?;
                run.reached[usize::from(step > 0)] += (own - 1) * step;
                nest.insert(
                    outermost,
                    (Axis { extent: own as usize, ..axis }, Some((run.axis, step)), Some((position, steps))),
                );
                (extent, steps) = (extent / own, steps * own);
            }
        }
        (rest == 0 && runs.iter().all(|run| run.reached[0] >= 0 && run.reached[1] < run.extent))
            .then_some(())?;

        let is_consumers_nest = nest.len() == consumer.axes.len() && (is_repeated || !is_total);
        if is_total && !is_repeated {
            let row = producer.axes.iter().enumerate().filter(|entry| entry.1.is_reduced);
            nest.extend(
                row.map(|(position, &axis)| (Axis { is_reduced: false, ..axis }, Some((position, 1)), None)),
            );
        }
        for (axis, motion, _) in nest.iter_mut().filter(|_| !producer.is_map()) {
            let is_reduced = motion.is_some_and(|(own, _)| producer.axes[own].is_reduced);
            (consumer.is_map() || axis.is_reduced == is_reduced).then_some(())?;
            axis.is_reduced = is_reduced;
        }
        (nest.len() <= MAX_RANK).then(|| Self {
            axes: nest.iter().map(|entry| entry.0).collect(),
            is_complete: is_complete(producer, &nest),
            producer: Translation { motions: Some(nest.iter().map(|entry| entry.1).collect()), starts },
            consumer: Translation {
                motions: (!is_consumers_nest).then(|| nest.iter().map(|entry| entry.2).collect()),
                starts: SmallVec::new(),
            },
        })
    }
}

/// The strides of `location`. Along the axes where it stands still, they are those of a dense array of `unit`s.
fn strides_with_rows(group: &Group, location: &Location, mut unit: isize) -> Option<Strides> {
    let mut strides: Strides = (0..group.axes.len()).map(|axis| group.stride(location, axis)).collect();
    for (stride, axis) in
        strides.iter_mut().zip(&group.axes).rev().filter(|entry| *entry.0 == 0 && entry.1.extent > 1)
    {
        (*stride, unit) = (unit, unit.checked_mul(axis.extent as isize)?);
    }
    Some(strides)
}

/// The producer's runs, outermost first, if the link's `strides` go forwards and name each element once.
fn runs(producer: &Group, strides: &[isize]) -> Option<SmallVec<[AxisRun; 4]>> {
    let mut order: SmallVec<[usize; 4]> = (0..strides.len()).filter(|&axis| strides[axis] != 0).collect();
    order.sort_by_key(|&axis| strides[axis]);
    let mut runs = SmallVec::<[AxisRun; 4]>::new();
    for axis in order {
        let (extent, stride) = (producer.axes[axis].extent as isize, strides[axis]);
        (stride >= runs.last().map_or(1, |inner| inner.stride * inner.extent)).then_some(())?;
        let continues = |inner: &&mut AxisRun| {
            let nests = |operand| {
                producer.stride(operand, axis) == producer.stride(operand, inner.axis) * inner.extent
            };
            stride == inner.stride * inner.extent
                && producer.axes[axis].is_reduced == producer.axes[inner.axis].is_reduced
                && producer.inputs.iter().chain(producer.written()).all(nests)
        };
        match runs.last_mut().filter(continues) {
            Some(inner) => inner.extent *= extent,
            None => runs.push(AxisRun { axis, extent, stride, reached: [0; 2] }),
        }
    }
    runs.reverse();
    Some(runs)
}

/// See [`Alignment::is_complete`]. The nest stays within the producer's runs.
fn is_complete(producer: &Group, nest: &[(Axis, Motion, Motion)]) -> bool {
    let moving = || {
        nest.iter()
            .filter_map(|(axis, motion, _)| motion.map(|(run, step)| (run, step.unsigned_abs(), axis.extent)))
    };
    let mut loops: SmallVec<[_; 4]> = moving().collect();
    loops.sort_unstable();
    let is_injective =
        loops.windows(2).all(|pair| pair[0].0 != pair[1].0 || pair[0].1 * pair[0].2 <= pair[1].1);
    let others = || nest.iter().filter(|entry| entry.0.extent > 1);
    let repeats_nowhere = others().all(|entry| entry.1.is_some());
    let repeats_along_rows =
        producer.is_map() && others().all(|entry| entry.1.is_none() == entry.0.is_reduced);
    is_injective
        && moving().map(|entry| entry.2).product::<usize>() == producer.len()
        && (repeats_nowhere || repeats_along_rows)
}
