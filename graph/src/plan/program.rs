//! A transformed IR, with what all of its plans share.

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::Result;
use rustc_hash::FxHashMap;

use super::{
    control::Verdicts,
    growth::{self, Growth},
    join::{MOST_PATTERNS, Patterns},
    prepacked::Prepacked,
    replay::SharedArenas,
};
use crate::{
    ir::{InstructionId, Ir, Usage, Value},
    options::{CompileOptions, Pass},
};

pub(crate) struct Program {
    pub(crate) ir: Ir,
    pub(crate) options: CompileOptions,
    pub(crate) device: Device,
    pub(super) prepacked: Prepacked,
    pub(super) patterns: Patterns,
    pub(super) shared_arenas: SharedArenas,
    pub(super) verdicts: Verdicts,
    /// Whether a plan has had its kernels compiled side by side.
    pub(super) has_compiled: std::sync::Once,
    /// For each `if` and `while`, the outer values that its regions read.
    captures: FxHashMap<InstructionId, Vec<(Value, Usage)>>,
    /// For each concatenation that grows in place.
    growths: FxHashMap<InstructionId, Growth>,
    /// Indexed by value: whether it follows from constants and shapes alone, so that a plan can fix it.
    is_static: Vec<bool>,
    /// Indexed by value: whether it is static and an op reads it on the host, directly or through other static values.
    is_shape_arithmetic: Vec<bool>,
}

impl Program {
    pub(crate) fn new(mut ir: Ir, options: &CompileOptions, device: Device) -> Result<Self> {
        let growths = growth::add_rooms(&mut ir, options)?.into_iter().collect();
        ir.count_reads();
        let (all, values) = (ir.walk(&ir.region), (0..ir.value_count()).map(Value::at));
        let with_regions = all.iter().filter(|&&id| !ir[id].regions.is_empty());
        let mut program = Self {
            options: options.clone(),
            device,
            prepacked: Prepacked::new(values.clone().filter_map(|value| ir.constant_of(value)), all.len()),
            patterns: Patterns::new(MOST_PATTERNS),
            growths,
            shared_arenas: SharedArenas::default(),
            verdicts: Verdicts::default(),
            has_compiled: std::sync::Once::new(),
            captures: with_regions.map(|&id| (id, ir.captures(&ir[id]).into_iter().collect())).collect(),
            is_static: values.map(|value| ir.constant_of(value).is_some()).collect(),
            is_shape_arithmetic: vec![false; ir.value_count()],
            ir,
        };
        program.find_shape_arithmetic(&all);
        program.judge_control_flow(&all);
        Ok(program)
    }

    fn find_shape_arithmetic(&mut self, all: &[InstructionId]) {
        for &id in all.iter().filter(|_| self.options.has(Pass::ShapeArithmetic)) {
            let is_static = !self.ir[id].op.is_impure()
                && self.reads(id).all(|(value, usage)| usage == Usage::Shape || self.is_static(value));
            self.ir[id].outputs.iter().for_each(|value| self.is_static[value.index()] = is_static);
        }
        self.find_stacks(all).into_iter().for_each(|bound| self.is_shape_arithmetic[bound.index()] = true);
        for &id in all.iter().rev() {
            let least = if self.is_for_host(id) { Usage::Data } else { Usage::Host };
            for (value, _) in Vec::from_iter(self.reads(id).filter(|read| read.1 >= least)) {
                self.is_shape_arithmetic[value.index()] = self.is_static(value);
            }
        }
    }

    /// The outer values that the regions of an instruction read.
    pub(crate) fn captures(&self, id: InstructionId) -> &[(Value, Usage)] {
        self.captures.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The inputs of an instruction, its captures and its room.
    pub(crate) fn reads(&self, id: InstructionId) -> impl Iterator<Item = (Value, Usage)> {
        let room = self.room_of(id).map(|room| (room, Usage::Data));
        self.ir[id].usages().chain(self.captures(id).iter().copied()).chain(room)
    }

    pub(crate) fn growths(&self) -> impl Iterator<Item = Growth> {
        self.growths.values().copied()
    }

    pub(super) fn growth(&self, id: InstructionId) -> Option<Growth> {
        self.growths.get(&id).copied()
    }

    pub(super) fn room_of(&self, id: InstructionId) -> Option<Value> {
        Some(self.growth(id)?.room)
    }

    /// Whether `value` is the start of a room.
    pub(super) fn is_grown(&self, value: Value) -> bool {
        self.ir.producer_id(value).is_some_and(|id| self.growths.contains_key(&id))
    }

    pub(crate) fn pattern_count(&self) -> usize {
        self.patterns.values().len()
    }

    /// Forgets what its plans share.
    pub(crate) fn release_caches(&self) {
        self.patterns.clear();
        self.prepacked.clear();
    }

    pub(crate) fn constant(&self, value: Value) -> Option<&NDArray> {
        self.ir.constant_of(value)
    }

    pub(crate) fn is_static(&self, value: Value) -> bool {
        self.is_static[value.index()]
    }

    pub(crate) fn is_shape_arithmetic(&self, value: Value) -> bool {
        self.is_shape_arithmetic[value.index()]
    }

    /// Whether one of an instruction's outputs is shape arithmetic.
    pub(super) fn is_for_host(&self, id: InstructionId) -> bool {
        self.ir[id].outputs.iter().any(|&value| self.is_shape_arithmetic(value))
    }
}
