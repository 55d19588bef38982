//! What is done once for a graph, whatever its inputs: dropping dead nodes, computing constant ones and fusing.

use std::sync::Arc;

use ndgraph_ops::{Registry, run::Eager};
use ndgraph_runtime::{Device, LaunchContext, NDArray};
use ndgraph_shape::{DType, Result};
use rustc_hash::FxHashMap;

use crate::{
    CompileOptions, Pass,
    instruction::Instruction,
    passes,
    plan::{SharedArenas, narrow_constants},
    validate::{Linked, Validated, ValueId},
};

/// The part of a graph that must run each time.
pub(crate) struct Program {
    pub(crate) registry: Registry,
    pub(crate) options: CompileOptions,
    pub(crate) shared_arenas: SharedArenas,
    pub(crate) instructions: Vec<Instruction>,
    /// By value; only those that are still read are kept.
    pub(crate) constants: Vec<Option<NDArray>>,
    /// Some of them again, in the half precision that the options ask for.
    pub(crate) half_constants: FxHashMap<ValueId, NDArray>,
    /// The graph's outputs, and then the next values of the variables that it updates.
    pub(crate) outputs: Vec<ValueId>,
    /// Those variables, with their names.
    pub(crate) updated: Vec<(ValueId, String)>,
    /// By value, where validation could tell.
    pub(crate) dtypes: Vec<Option<DType>>,
    /// By value: whether it follows from constants and shapes alone, so that a plan can fix it.
    pub(crate) is_static: Vec<bool>,
    /// By value: whether it is static and an op reads it on the host, directly or through other static values.
    pub(crate) is_shape_arithmetic: Vec<bool>,
}

impl Program {
    pub(crate) fn new(
        validated: &Validated<'_>,
        options: &CompileOptions,
        context: &LaunchContext,
    ) -> Result<Self> {
        let count = validated.types.len();
        let instruction = |linked: &Linked| {
            let node = &validated.graph.nodes[linked.position];
            let (inputs, outputs) = (linked.inputs.clone(), linked.outputs.clone());
            Instruction {
                label: node.label(),
                op: Arc::clone(&linked.op),
                args: node.args.clone(),
                inputs,
                outputs,
                parts: Vec::new(),
                flow: linked.flow.clone(),
            }
        };
        let mut program = Self {
            registry: options.registry.clone(),
            options: options.clone(),
            shared_arenas: SharedArenas::default(),
            instructions: validated.nodes.iter().map(instruction).collect(),
            constants: (0..count).map(|value| validated.constant(value).cloned()).collect(),
            half_constants: FxHashMap::default(),
            dtypes: validated.types.iter().map(|known| Some(known.as_ref()?.dtype)).collect(),
            outputs: validated
                .outputs
                .iter()
                .copied()
                .chain(validated.updates.iter().map(|update| update.1))
                .collect(),
            updated: validated
                .updates
                .iter()
                .zip(&validated.graph.updates)
                .map(|(ids, names)| (ids.0, names.0.clone()))
                .collect(),
            is_static: (0..count).map(|value| validated.is_given_static(value)).collect(),
            is_shape_arithmetic: vec![false; count],
        };
        program.drop_dead_code();
        program.find_shape_arithmetic();
        if options.has(Pass::ConstantFolding) {
            program.fold_constants(context)?;
        }
        if options.has(Pass::BatchNormFolding) {
            passes::batch_norm::fold(&mut program);
        }
        program.drop_dead_code();
        passes::run(&mut program);
        // The CPU has no launches to save, and would hold the joined weights twice.
        if options.has(Pass::SiblingProducts) && context.device() != Device::Cpu {
            passes::siblings::join(&mut program)?;
        }
        program.half_constants = narrow_constants(&program)?;
        Ok(program)
    }

    /// A value for a new instruction to give.
    pub(crate) fn add_value(&mut self, dtype: Option<DType>) -> ValueId {
        self.dtypes.push(dtype);
        self.constants.push(None);
        self.is_static.push(false);
        self.is_shape_arithmetic.push(false);
        self.constants.len() - 1
    }

    pub(crate) fn add_constant(&mut self, array: NDArray) -> ValueId {
        let value = self.add_value(Some(array.dtype()));
        (self.constants[value], self.is_static[value]) = (Some(array), true);
        value
    }

    /// Whether `instruction` must run, given which values are read.
    fn is_needed(&self, instruction: &Instruction, is_live: &[bool]) -> bool {
        !self.options.has(Pass::DeadCode) || is_live[instruction.outputs.clone()].contains(&true)
    }

    /// By value: whether an instruction or the graph's caller reads it.
    pub(crate) fn live_values(&self) -> Vec<bool> {
        let mut is_live = vec![false; self.constants.len()];
        self.outputs.iter().for_each(|&value| is_live[value] = true);
        for instruction in self.instructions.iter().rev() {
            if self.is_needed(instruction, &is_live) {
                instruction.inputs.iter().flatten().for_each(|&value| is_live[value] = true);
            }
        }
        is_live
    }

    fn drop_dead_code(&mut self) {
        let is_live = self.live_values();
        let mut instructions = std::mem::take(&mut self.instructions);
        instructions.retain(|instruction| self.is_needed(instruction, &is_live));
        self.instructions = instructions;
        self.constants
            .iter_mut()
            .zip(is_live)
            .filter(|(_, is_live)| !is_live)
            .for_each(|(constant, _)| *constant = None);
    }

    fn find_shape_arithmetic(&mut self) {
        self.is_static
            .iter_mut()
            .zip(&self.constants)
            .for_each(|(is_static, constant)| *is_static |= constant.is_some());
        for instruction in self.instructions.iter().filter(|_| self.options.has(Pass::ShapeArithmetic)) {
            let is_static = !instruction.op.is_collective()
                && instruction.value_inputs().all(|value| self.is_static[value]);
            self.is_static[instruction.outputs.clone()].fill(is_static);
        }
        for instruction in self.instructions.iter().rev() {
            if self.is_shape_arithmetic[instruction.outputs.clone()].contains(&true) {
                instruction.value_inputs().for_each(|value| self.is_shape_arithmetic[value] = true);
            }
            instruction
                .host_inputs()
                .for_each(|value| self.is_shape_arithmetic[value] = self.is_static[value]);
        }
    }

    fn fold_constants(&mut self, context: &LaunchContext) -> Result<()> {
        let mut remaining = Vec::new();
        for instruction in std::mem::take(&mut self.instructions) {
            if instruction.flow.is_some()
                || instruction.op.is_collective()
                || instruction.inputs.iter().flatten().any(|&value| self.constants[value].is_none())
            {
                remaining.push(instruction);
                continue;
            }
            let is_for_host = self.is_shape_arithmetic[instruction.outputs.clone()].contains(&true);
            let mut backend =
                Eager::new(if is_for_host { &LaunchContext::CPU } else { context }, &instruction.label);
            for (value, array) in
                instruction.lower(&self.registry, &mut backend, &|value| self.constants[value].as_ref())?
            {
                (self.constants[value], self.is_static[value]) = (Some(array), true);
            }
        }
        self.instructions = remaining;
        context.synchronize()
    }
}
