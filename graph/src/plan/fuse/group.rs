//! Groups: recorded steps that run in one loop nest, with the arrays that they read and write there.

use std::sync::Arc;

use ndgraph_kernels::{
    expr::{Builder, Expr, Formula},
    reduce::{Reduction, rows::RowFormula},
};
use ndgraph_ops::run::Work;
use ndgraph_runtime::Device;
use ndgraph_shape::{AxisSet, DType, Extents, Order, Result, ShapeInfo, Strides, bail};
use smallvec::SmallVec;

use super::{LARGEST_SMALL, Location, Step, Storage};

/// A longer column is shared between the blocks of a CUDA kernel.
const LONGEST_HELD_COLUMN: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Axis {
    pub(super) extent: usize,
    /// Never so for an extent of 1.
    pub(super) is_reduced: bool,
}

pub(super) type Axes = SmallVec<[Axis; 4]>;

/// Where a value within a group comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Input(u16),
    Result { member: u16, output: u16 },
}

/// A recorded step, by its position, with the sources of its inputs.
#[derive(Clone, PartialEq)]
pub(super) struct Member {
    pub(super) step: usize,
    pub(super) sources: SmallVec<[Source; 3]>,
}

#[derive(Clone)]
pub(super) struct Group {
    /// Every input and output broadcasts to these. An output spans them all, or all that are not reduced.
    pub(super) axes: Axes,
    pub(super) inputs: Vec<Location>,
    pub(super) outputs: Vec<(Location, Source)>,
    /// Each after those that it reads.
    pub(super) members: Vec<Member>,
    /// How many of them reduce, and how many nodes their formulas have.
    pub(super) totals: usize,
    pub(super) nodes: usize,
    /// As [`Formula::cheap_operations`] counts them.
    pub(super) cheap_operations: Option<usize>,
    pub(super) is_copy: bool,
    pub(super) finds_position: bool,
    pub(super) can_fault: bool,
}

/// Whether the two give the same element at each point of a nest of `rank` axes.
pub(super) fn is_same_view(a: &Location, b: &Location, rank: usize) -> bool {
    (a.storage, a.byte_offset, a.info.dtype()) == (b.storage, b.byte_offset, b.info.dtype())
        && (0..rank).all(|axis| a.info.broadcast_stride(axis, rank) == b.info.broadcast_stride(axis, rank))
}

/// A view of `location`'s storage with these extents and strides. Axes that it does not move along get the extent 1.
pub(super) fn restrided(
    location: &Location,
    offset: isize,
    axes: impl Iterator<Item = (usize, isize)>,
) -> Option<Location> {
    let (shape, strides): (Extents, Strides) =
        axes.map(|(extent, stride)| (if stride == 0 { 1 } else { extent }, stride)).unzip();
    let info = ShapeInfo::strided(location.info.dtype(), &shape, &strides).ok()?;
    let byte_offset = location.byte_offset + offset * info.dtype().size() as isize;
    Some(Location { storage: location.storage, byte_offset, info })
}

/// `location`, which broadcasts to a reduction's `output`, with an axis of extent 1 for each that the output lacks.
fn with_reduced_axes(
    location: &Location,
    output: &ShapeInfo,
    shape: &[usize],
    reduced: AxisSet,
) -> Option<Location> {
    let mut own_axes = 0..output.rank();
    let axes = shape.iter().enumerate().map(|(axis, &extent)| {
        let own =
            (output.rank() == shape.len() || !reduced.contains(axis)).then(|| own_axes.next()).flatten();
        (extent, own.map_or(0, |own| location.info.broadcast_stride(own, output.rank())))
    });
    restrided(location, 0, axes)
}

impl Group {
    /// The group of just `step`, if it can be fused.
    pub(super) fn of(step: &Step, position: usize) -> Option<Self> {
        let (mut reads, mut written): (Vec<_>, _) = (step.reads().cloned().collect(), step.outputs.clone());
        let (shape, reduced, nodes, formula) = match &step.work {
            Work::Map(formula) => {
                (step.outputs.first()?.info.shape(), None, formula.node_count(), Some(formula))
            }
            Work::Rows(rows) => (rows.shape(), Some(rows.axes()), rows.formula().node_count(), None),
            Work::Reduce(reduction) => {
                let (shape, output) = (step.reads().next()?.info.shape(), &step.outputs.first()?.info);
                for location in
                    reads.iter_mut().skip(reduction.before().input_dtypes().count()).chain(&mut written)
                {
                    *location = with_reduced_axes(location, output, shape, reduction.axes())?;
                }
                (
                    shape,
                    Some(reduction.axes()),
                    reduction.before().node_count() + reduction.after().node_count(),
                    None,
                )
            }
            _ => return None,
        };
        let is_reduced = |axis: usize| shape[axis] > 1 && reduced.is_some_and(|axes| axes.contains(axis));
        let finds_position =
            matches!(&step.work, Work::Reduce(reduction) if reduction.parts().1.finds_position());
        // Over rows of one element, only a plain reduction is a map.
        let needs_rows = finds_position || matches!(step.work, Work::Rows(_));
        if shape.contains(&0)
            || needs_rows && !(0..shape.len()).any(is_reduced)
            || nodes > usize::from(u8::MAX)
        {
            return None;
        }
        let mut inputs = Vec::new();
        let mut source = |read: Location| {
            Source::Input(inputs.iter().position(|known| *known == read).unwrap_or_else(|| {
                inputs.push(read);
                inputs.len() - 1
            }) as u16)
        };
        let sources = reads.into_iter().map(&mut source).collect();
        Some(Self {
            axes: (0..shape.len())
                .map(|axis| Axis { extent: shape[axis], is_reduced: is_reduced(axis) })
                .collect(),
            inputs,
            outputs: written
                .into_iter()
                .zip((0..).map(|output| Source::Result { member: 0, output }))
                .collect(),
            members: vec![Member { step: position, sources }],
            totals: reduced.is_some().into(),
            nodes,
            cheap_operations: formula.and_then(Formula::cheap_operations),
            is_copy: formula.is_some_and(Formula::is_copy),
            finds_position,
            can_fault: step.work.is_check(),
        })
    }

    pub(super) fn is_one_step(&self) -> bool {
        self.members.len() == 1
    }

    pub(super) fn is_map(&self) -> bool {
        !self.axes.iter().any(|axis| axis.is_reduced)
    }

    pub(super) fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    pub(super) fn written(&self) -> impl Iterator<Item = &Location> + Clone {
        self.outputs.iter().map(|output| &output.0)
    }

    pub(super) fn writes(&self, storage: usize) -> bool {
        self.written().any(|output| output.storage == storage)
    }

    pub(super) fn overwrites_input(&self) -> bool {
        self.inputs.iter().any(|input| self.writes(input.storage))
    }

    pub(super) fn stride(&self, location: &Location, axis: usize) -> isize {
        location.info.broadcast_stride(axis, self.axes.len())
    }

    /// How many elements of `location` it visits.
    fn size_of(&self, location: &Location) -> usize {
        let moving = (0..self.axes.len()).filter(|&axis| self.stride(location, axis) != 0);
        moving.map(|axis| self.axes[axis].extent).product()
    }

    /// Whether `location` moves along every axis.
    pub(super) fn spans(&self, location: &Location) -> bool {
        self.size_of(location) == self.len()
    }

    /// Whether `location` runs through memory along another axis than some operand of its size does. That is no matter
    /// if they are small, except to a copy, which has a faster kernel for it.
    pub(super) fn crosses(&self, location: &Location) -> bool {
        let innermost = |location: &Location| {
            let moving = (0..self.axes.len()).filter(|&axis| self.axes[axis].extent > 1);
            moving.min_by_key(|&axis| self.stride(location, axis).unsigned_abs())
        };
        let differs = |other: &Location| self.spans(other) && innermost(other) != innermost(location);
        (self.is_copy || self.len() > LARGEST_SMALL)
            && self.spans(location)
            && self.inputs.iter().chain(self.written()).any(differs)
    }

    /// Whether it sums long columns into wide totals, which the map `reader` spreads over them again. On CUDA that is a
    /// second launch in any case, and one of its own reads the values that this stores in place of their sources.
    pub(super) fn is_better_before(&self, reader: &Self) -> bool {
        let Some(terms) = self.inputs.iter().find(|input| self.spans(input)) else { return false };
        let moving = (0..self.axes.len()).filter(|&axis| self.axes[axis].extent > 1);
        let innermost = moving.min_by_key(|&axis| self.stride(terms, axis).unsigned_abs());
        let column: usize = self.axes.iter().filter(|axis| axis.is_reduced).map(|axis| axis.extent).product();
        let is_read_total = |output: &Location| {
            !self.spans(output)
                && output.info.dtype() == output.info.dtype().accumulator()
                && reader.inputs.iter().any(|input| input.storage == output.storage)
        };
        column > LONGEST_HELD_COLUMN
            && innermost.is_some_and(|axis| !self.axes[axis].is_reduced)
            && reader.is_map()
            && reader.len() == self.len()
            && self.written().any(is_read_total)
    }

    fn formula(&self, steps: &[Step]) -> Result<Formula> {
        let builder = Builder::default();
        let inputs: Vec<_> = self.inputs.iter().map(|input| builder.input(input.info.dtype())).collect();
        let mut results = Vec::<Vec<Expr<'_>>>::new();
        let value = |results: &[Vec<_>], source: Source| match source {
            Source::Input(input) => inputs[usize::from(input)],
            Source::Result { member, output } => results[usize::from(member)][usize::from(output)],
        };
        for member in &self.members {
            let own: SmallVec<[_; 4]> =
                member.sources.iter().map(|&source| value(&results, source)).collect();
            let step = &steps[member.step];
            results.push(match &step.work {
                Work::Map(formula) => builder.splice(formula, &|position| own[position]),
                Work::Rows(rows) => builder.splice(rows.formula(), &|position| own[position]),
                Work::Reduce(reduction) => {
                    let has_one_term =
                        step.reads().next().is_some_and(|x| x.info.len() == step.outputs[0].info.len());
                    vec![reduction.splice(&builder, &own, has_one_term)]
                }
                other => bail!(Unsupported, "`{}` cannot be fused", other.name()),
            });
        }
        let outputs: Vec<_> = self.outputs.iter().map(|output| value(&results, output.1)).collect();
        let formula = builder.finish(&outputs)?;
        Ok(if self.totals > 0 { formula.kept_wide() } else { formula })
    }

    /// The plainest kind of step that does the group's work. Its workspace is added to `storages`.
    pub(super) fn to_step(
        &self,
        steps: &[Step],
        storages: &mut Vec<Storage>,
        device: Device,
    ) -> Result<Step> {
        let (formula, outputs) = (self.formula(steps)?, Vec::from_iter(self.written().cloned()));
        let shape: Extents = self.axes.iter().map(|axis| axis.extent).collect();
        let reduced = (0..).zip(&self.axes).filter(|entry| entry.1.is_reduced).map(|entry| entry.0);
        let reduced = AxisSet::new(&Vec::from_iter(reduced), shape.len())?;
        // The first input of a reduction decides the order of its loops, which matters most to the largest.
        let reduction = (!self.spans(&outputs[0]))
            .then(|| Reduction::from_formula(&formula, reduced, &|input| self.size_of(&self.inputs[input])));
        let (work, inputs, workspace_bytes) = match reduction.flatten() {
            Some((reduction, [terms, further])) => {
                let mut inputs = Vec::from_iter(terms.iter().map(|&input| self.inputs[input].clone()));
                inputs[0].info = inputs[0].info.broadcast_to(&shape)?;
                for input in further.iter().map(|&input| &self.inputs[input]) {
                    let axes = (0..shape.len()).map(|axis| (shape[axis], self.stride(input, axis)));
                    inputs.extend(restrided(input, 0, axes));
                }
                let bytes = reduction.workspace_bytes(&inputs[0].info, device);
                (Work::Reduce(reduction), inputs, bytes)
            }
            None if self.is_map() => (Work::Map(formula), self.inputs.clone(), 0),
            None => {
                let rows = RowFormula::new(formula, &shape, reduced);
                let layouts =
                    Vec::from_iter(self.inputs.iter().chain(&outputs).map(|location| &location.info));
                let bytes = rows.workspace_bytes(&layouts, device);
                (Work::Rows(Arc::new(rows)), self.inputs.clone(), bytes)
            }
        };
        let mut workspace = None;
        if workspace_bytes > 0 {
            let info = ShapeInfo::dense(DType::UInt8, &[workspace_bytes], Order::C)?;
            workspace = Some(Location { storage: storages.len(), byte_offset: 0, info });
            storages.push(Storage::Temporary(workspace_bytes));
        }
        let instructions =
            self.members.iter().flat_map(|member| &steps[member.step].instructions).copied().collect();
        Ok(Step { work, instructions, inputs: inputs.into_iter().map(Some).collect(), outputs, workspace })
    }
}
