//! Reductions over any axes, with a formula before and a formula after.
//!
//! Long reductions are cut into splits whose partial results are then combined. Where the cuts fall depends on
//! the layout alone, so results repeat bit for bit with any number of threads.

pub mod cpu;
pub mod cuda;
pub mod rows;
pub mod scan;
pub mod squares;
pub mod tally;

use ndgraph_runtime::{Device, Operand};
use ndgraph_shape::{AxisSet, DType, DTypeSet, Extents, Result, ShapeInfo};
use smallvec::SmallVec;

pub use crate::expr::Combiner;
use crate::expr::{Builder, Expr, Formula, NodeId, Operation};

/// A complete reduction.
///
/// Its inputs are those of `before`, the first of which has the whole shape, and then any more that `after` reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    axes: AxisSet,
    combiner: Combiner,
    /// From an element of each input to a term: float32, float64, int64 or uint64.
    before: Formula,
    /// From the combined terms, or their position, and an element of each further input to the output.
    after: Formula,
}

impl Reduction {
    /// `after` receives the total in the dtype of `before`'s result, or a position as int64.
    pub fn new(
        input: DType,
        axes: AxisSet,
        combiner: Combiner,
        before: &dyn Fn(Expr<'_>) -> Expr<'_>,
        after: &dyn Fn(Expr<'_>) -> Expr<'_>,
    ) -> Result<Self> {
        let builder = Builder::default();
        let term = before(builder.input(input));
        // Integers wrap alike at any width, so two integer accumulators serve for all.
        let accumulator = match term.dtype() {
            float if float.is_float() => float.accumulator(),
            signed if DTypeSet::SIGNED.contains(signed) => DType::Int64,
            _ => DType::UInt64,
        };
        let before = builder.finish(&[term.cast(accumulator)])?;

        let builder = Builder::default();
        let result = match combiner.finds_position() {
            true => after(builder.input(DType::Int64)),
            false if term.dtype() == accumulator => after(builder.input(accumulator)),
            false if term.dtype().is_float() => after(builder.input(accumulator)).stored_as(term.dtype()),
            false => after(builder.input(accumulator).cast(term.dtype())),
        };
        Ok(Self { axes, combiner, before, after: builder.finish(&[result])? })
    }

    /// From the reduced inputs to a term.
    pub fn before(&self) -> &Formula {
        &self.before
    }

    /// From a total, and any further inputs, to the output.
    pub fn after(&self) -> &Formula {
        &self.after
    }

    /// Appends this reduction of `inputs` to a formula. The total of a row of one term is that term.
    #[doc(hidden)]
    pub fn splice<'a>(&self, builder: &'a Builder, inputs: &[Expr<'a>], has_one_term: bool) -> Expr<'a> {
        let term = builder.splice(&self.before, &|position| inputs[position])[0];
        let total = if has_one_term { term } else { term.total(self.combiner) };
        let further = &inputs[self.before.input_count..];
        builder.splice(&self.after, &|position| position.checked_sub(1).map_or(total, |at| further[at]))[0]
    }

    /// `formula` as a reduction, if it has one total and one output, which must have one value for each row. Also gives
    /// the positions among the formula's inputs of those that `before` reads, and of the further ones.
    /// Of the first kind, the one with the highest `rank` leads.
    #[doc(hidden)]
    pub fn from_formula(
        formula: &Formula,
        axes: AxisSet,
        rank: &dyn Fn(usize) -> usize,
    ) -> Option<(Self, [Vec<usize>; 2])> {
        let mut totals = (0..).zip(&formula.nodes).filter_map(|(id, node)| match node.operation {
            Operation::Total(combiner) => Some((id, combiner, node.operands()[0])),
            _ => None,
        });
        let ((total, combiner, term), None, &[output]) =
            (totals.next()?, totals.next(), &formula.outputs[..])
        else {
            return None;
        };
        let (mut reduced, further) = (formula.inputs_of(&[term]), formula.inputs_of(&[output]));
        // The first input gives the shape, even to terms that read none.
        reduced.extend((reduced.is_empty() && formula.input_count > 0).then_some(0));
        reduced.sort_by_key(|&input| std::cmp::Reverse(rank(input.into())));
        let before = formula.extract(&reduced, &[term]);
        let after = formula.extract(&[&[total], &further[..]].concat(), &[output]);
        let positions =
            [reduced, further].map(|inputs: Vec<NodeId>| inputs.into_iter().map(usize::from).collect());
        (before.input_count > 0).then_some((Self { axes, combiner, before, after }, positions))
    }

    pub fn axes(&self) -> AxisSet {
        self.axes
    }

    /// The formula before, the combiner and the formula after.
    pub fn parts(&self) -> (&Formula, Combiner, &Formula) {
        (&self.before, self.combiner, &self.after)
    }

    /// Whether there is a result for no terms.
    pub fn allows_empty(&self) -> bool {
        matches!(self.combiner, Combiner::Sum | Combiner::Product) || self.output_dtype() == DType::Bool
    }

    pub fn output_dtype(&self) -> DType {
        self.after.nodes[usize::from(self.after.outputs[0])].dtype
    }

    fn accumulator(&self) -> DType {
        self.before.nodes[usize::from(self.before.outputs[0])].dtype
    }

    /// The scratch memory that it needs on `device`, if its first input is `input`.
    pub fn workspace_bytes(&self, input: &ShapeInfo, device: Device) -> usize {
        let walk = self.walk(input);
        let partials = if device == Device::Cpu { cpu::partials(&walk) } else { cuda::partials(&walk) };
        partials * PARTIAL_BYTES
    }

    fn walk(&self, input: &ShapeInfo) -> Walk {
        let is_reduced = |axis: &usize| self.axes.contains(*axis);
        let kept: Extents = self.axes.complement(input.rank()).iter().collect();
        // Positions count in c order; other combiners may follow memory.
        let reduced: Extents = match self.combiner.finds_position() {
            true => self.axes.iter().collect(),
            false => input.axes_by_stride().into_iter().filter(is_reduced).collect(),
        };
        let count = |axes: &[usize]| axes.iter().map(|&axis| input.shape()[axis]).product::<usize>();
        let inner_step = |axes: &[usize]| {
            let inner = axes.iter().rfind(|&&axis| input.shape()[axis] > 1);
            inner.map_or(usize::MAX, |&axis| input.strides()[axis].unsigned_abs())
        };
        let along_kept = inner_step(&kept) < inner_step(&reduced);
        Walk { outputs: count(&kept), terms: count(&reduced), kept, reduced, along_kept }
    }
}

fn infos<'a>(operands: &[Operand<'a>]) -> SmallVec<[&'a ShapeInfo; 4]> {
    operands.iter().map(|operand| operand.info()).collect()
}

/// Room for a value and a position.
const PARTIAL_BYTES: usize = 16;

/// The order in which a reduction visits its input.
struct Walk {
    kept: Extents,
    reduced: Extents,
    outputs: usize,
    /// How many elements go into each output.
    terms: usize,
    /// Whether neighbours in memory belong to different outputs, as in a sum over the first axis.
    along_kept: bool,
}
