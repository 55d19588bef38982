//! Cutting a segment into pieces that are planned apart, and finding those that are alike.
//!
//! A model repeats its layers, and a new length changes the arrays of only some of their pieces. So the steps of a piece
//! are made once for each class and signature, and `join` puts them together.

use std::{ops::Range, sync::Arc};

use ndgraph_ops::{NarrowProduct, gradient::node::GradientOf, record::Halves};
use ndgraph_runtime::Device;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Program, Segment, signature::InputSignature};
use crate::{
    ir::{InstructionId, Usage, Value},
    options::Pass,
};

/// A constant with more elements is an input of its piece, so that layers with different weights are alike.
const LARGEST_LITERAL: usize = 16;
/// Only the latest classes with the same wiring are compared, so that the time stays linear.
const MOST_COMPARED: usize = 16;

pub(crate) struct Piece {
    /// Its inputs include its weights, and its outputs are those of the whole segment that it computes.
    pub(super) segment: Segment,
    /// The position of each of those outputs among the whole segment's.
    pub(super) output_positions: Vec<usize>,
    /// The values that later pieces use, with the most that one of them needs.
    pub(super) exports: Vec<(Value, Usage)>,
    /// The first instruction of the first piece that differs from this one only in its inputs.
    pub(super) class: InstructionId,
}

/// A piece but for its args, with its values numbered in the order in which it meets them.
#[derive(Default, PartialEq, Eq, Hash)]
struct Wiring {
    words: Vec<usize>,
    literals: Vec<InputSignature>,
}

impl Program {
    /// None if the segment is planned whole.
    pub(super) fn pieces_of(&self, segment: &Segment) -> Vec<Piece> {
        let ranges = if self.may_cut(segment) { self.ranges(&segment.instructions) } else { Vec::new() };
        if ranges.len() < 2 {
            return Vec::new();
        }
        let mut pieces = self.bound(segment, &ranges);
        let mut classes = FxHashMap::<Wiring, Vec<usize>>::default();
        for position in 0..pieces.len() {
            let Some(wiring) = self.wiring(&pieces[position]) else { continue };
            let alike = classes.entry(wiring).or_default();
            let args = |at: usize| pieces[at].segment.instructions.iter().map(|&id| &self.ir[id].args);
            match alike.iter().rev().take(MOST_COMPARED).find(|&&first| args(first).eq(args(position))) {
                Some(&first) => pieces[position].class = pieces[first].class,
                None => alike.push(position),
            }
        }
        pieces
    }

    /// A gradient reuses steps of its forward, and an update is placed among all the steps, so those need one draft.
    fn may_cut(&self, segment: &Segment) -> bool {
        let is_gradient = |&id: &InstructionId| {
            self.ir[id].op.extension::<GradientOf>().is_some() || self.ir[id].op.name().ends_with("_bp")
        };
        segment.is_planned
            && self.options.has(Pass::Pieces)
            && segment.updates.is_empty()
            && !segment.instructions.iter().any(is_gradient)
    }

    /// Fusion ends at a product's inputs, so a piece may start there. But a value stays with a reader that it might fuse
    /// with: its first, or one that is near and reads nothing newer.
    fn ranges(&self, instructions: &[InstructionId]) -> Vec<Range<usize>> {
        // The position of each value's writer, and whether it has been read.
        let mut writers = FxHashMap::<Value, (usize, bool)>::default();
        let (mut starts, mut last_products) = (vec![0], [0; 2]);
        for (position, &id) in instructions.iter().enumerate() {
            let (mut earliest, mut newest) = (position, None);
            for (value, _) in self.reads(id).filter(|read| read.1 == Usage::Data) {
                let Some((writer, is_read)) = writers.get_mut(&value) else { continue };
                earliest = if std::mem::replace(is_read, true) { earliest } else { earliest.min(*writer) };
                newest = newest.max(Some(*writer));
            }
            if self.ends_fusion(id) {
                starts.extend((position > 0).then_some(position));
                last_products = [last_products[1], position];
            } else {
                let earliest = newest
                    .filter(|&writer| writer >= last_products[0])
                    .map_or(earliest, |near| near.min(earliest));
                starts.truncate(starts.partition_point(|&start| start <= earliest));
            }
            let outputs = self.ir[id].outputs.iter().filter(|&&value| !self.is_shape_arithmetic(value));
            writers.extend(outputs.map(|&value| (value, (position, false))));
        }
        let ends = starts.iter().skip(1).copied().chain([instructions.len()]);
        starts.iter().zip(ends).map(|(&start, end)| start..end).collect()
    }

    /// The CPU widens the factors of a product of halves, and that fuses with the formulas before it.
    fn ends_fusion(&self, id: InstructionId) -> bool {
        let dtype = self.ir[id].input(0).and_then(|factor| self.ir.fact(factor).dtype());
        let is_widened = self.device == Device::Cpu
            && dtype.is_some_and(|dtype| dtype.is_float() && dtype != dtype.accumulator());
        let op = &self.ir[id].op;
        (op.halves() == Halves::Preferred || op.extension::<NarrowProduct>().is_some()) && !is_widened
    }

    /// The pieces with their inputs, outputs and exports, each in a class of its own.
    fn bound(&self, segment: &Segment, ranges: &[Range<usize>]) -> Vec<Piece> {
        let mut wanted = FxHashMap::<Value, Vec<usize>>::default();
        segment.outputs.iter().enumerate().for_each(|(at, &value)| wanted.entry(value).or_default().push(at));
        let all: FxHashSet<_> = self.written(&segment.instructions).collect();
        let mut passed_on =
            Vec::from_iter((0..segment.outputs.len()).filter(|&at| !all.contains(&segment.outputs[at])));
        let (mut used_later, mut pieces) = (FxHashMap::<Value, Usage>::default(), Vec::new());
        for instructions in ranges.iter().rev().map(|range| &segment.instructions[range.clone()]) {
            let written = || self.written(instructions);
            let mut output_positions = std::mem::take(&mut passed_on);
            output_positions.extend(written().filter_map(|value| wanted.get(&value)).flatten());
            let outputs = Vec::from_iter(output_positions.iter().map(|&at| segment.outputs[at]));
            let exports = written().filter_map(|value| Some((value, used_later.remove(&value)?))).collect();

            let (own, mut seen, mut inputs) =
                (FxHashSet::from_iter(written()), FxHashSet::default(), Vec::new());
            let reads = instructions.iter().flat_map(|&id| self.reads(id));
            for (value, usage) in reads.chain(outputs.iter().map(|&value| (value, Usage::Data))) {
                if !own.contains(&value) && !self.is_literal(value) {
                    let most = used_later.entry(value).or_insert(usage);
                    *most = usage.max(*most);
                    inputs.extend(seen.insert(value).then_some(value));
                }
            }
            let segment = segment.part(instructions, inputs, outputs);
            pieces.push(Piece { segment, output_positions, exports, class: instructions[0] });
        }
        pieces.reverse();
        pieces
    }

    fn written(&self, instructions: &[InstructionId]) -> impl Iterator<Item = Value> {
        instructions.iter().flat_map(|&id| self.ir[id].outputs.iter().copied())
    }

    /// Whether `value` is a constant whose elements planning may read.
    fn is_literal(&self, value: Value) -> bool {
        self.constant(value)
            .is_some_and(|array| array.len() <= LARGEST_LITERAL || self.is_shape_arithmetic(value))
    }

    /// `None` if the piece is like no other.
    fn wiring(&self, piece: &Piece) -> Option<Wiring> {
        let (mut wiring, mut numbers) = (Wiring::default(), FxHashMap::<Value, usize>::default());
        let mut note = |wiring: &mut Wiring, value: Option<Value>| {
            let Some(value) = value else {
                wiring.words.push(usize::MAX);
                return Some(());
            };
            let count = numbers.len();
            let number = *numbers.entry(value).or_insert(count);
            wiring.words.push(number);
            if number == count {
                let traits = [
                    self.is_static(value),
                    self.is_shape_arithmetic(value),
                    self.is_literal(value),
                    self.is_grown(value),
                ];
                wiring.words.extend(
                    traits.map(usize::from).into_iter().chain([self.constant(value).is_some().into()]),
                );
                match self.constant(value).filter(|_| self.is_literal(value)) {
                    Some(array) if array.len() > LARGEST_LITERAL => wiring.words.push(value.index()),
                    Some(array) => wiring.literals.push(InputSignature::elements(array).ok()?),
                    None => {}
                }
            }
            Some(())
        };
        for &id in &piece.segment.instructions {
            let instruction = Some(&self.ir[id]).filter(|instruction| instruction.regions.is_empty())?;
            let counts = [instruction.inputs.len(), instruction.outputs.len()];
            wiring.words.extend([Arc::as_ptr(&instruction.op).addr()].into_iter().chain(counts));
            let outputs = instruction.outputs.iter().map(|&value| Some(value));
            let mut values = instruction.inputs.iter().copied().chain([self.room_of(id)]).chain(outputs);
            values.try_for_each(|value| note(&mut wiring, value))?;
        }
        for values in [&piece.segment.inputs, &piece.segment.outputs] {
            values
                .iter()
                .map(|&value| Some(value))
                .chain([None])
                .try_for_each(|value| note(&mut wiring, value))?;
        }
        for &(value, usage) in &piece.exports {
            note(&mut wiring, Some(value))?;
            wiring.words.push(usage as usize);
        }
        Some(wiring)
    }
}
