//! Building, copying and extending the regions of `if` and `while`.

use std::{collections::BTreeMap, mem, sync::Arc};

use ndgraph_ops::Args;
use ndgraph_shape::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::{Instruction, InstructionId, Ir, Origin, Region, Source, Usage, Value};
use crate::{
    fact::Fact,
    flow::{FlowOp, MOST_NESTED},
};

/// A loop inside another is built again each time that the outer one is, which could go on for ever.
const MOST_DISCARDED: usize = 1_000_000;

/// Something that adds instructions to an IR, and so can fill a region.
pub(crate) trait RegionBuilder: Sized {
    /// Lends the IR for a moment.
    fn with_ir<T>(&mut self, action: impl FnOnce(&mut Ir) -> T) -> T;

    /// The region in which `fill` makes outputs from inputs with these facts.
    fn region(
        &mut self,
        inputs: &[Fact],
        fill: impl FnOnce(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Region> {
        let inputs = self.with_ir(|ir| ir.open(inputs))?;
        let outputs = fill(self, &inputs);
        let region = self.with_ir(Ir::close);
        Ok(Region { outputs: outputs?, ..region })
    }

    /// Adds `instruction`, an `if` or a `while`, and gives all its outputs. `fill` is told which region to fill.
    ///
    /// A loop's regions are first filled as if its variables kept their facts. Where the body shows that they do not,
    /// they are filled again with what does hold.
    fn add_with_regions(
        &mut self,
        mut instruction: Instruction,
        mut fill: impl FnMut(&mut Self, usize, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let mut variables = self.with_ir(|ir| ir.loop_variables(&instruction));
        loop {
            let before = self.with_ir(|ir| ir.instruction_count());
            let regions = (0..instruction.op.subgraph_names().len())
                .map(|which| self.region(&variables, |own, inputs| fill(own, which, inputs)));
            instruction.regions = regions.collect::<Result<_>>()?;
            if self.with_ir(|ir| ir.settle(&instruction, &mut variables, before))? {
                return self.with_ir(|ir| ir.add_with_all_outputs(instruction, 0));
            }
        }
    }

    /// Adds an `if`, whose `then` is region 0.
    fn add_branch(
        &mut self,
        origin: &Arc<Origin>,
        condition: Value,
        mut fill: impl FnMut(&mut Self, usize) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let instruction = self.with_ir(|ir| ir.instruction(origin, "if", &[Some(condition)], Args::new()))?;
        self.add_with_regions(instruction, |own, which, _| fill(own, which))
    }

    /// Adds a `while`.
    fn add_loop(
        &mut self,
        origin: &Arc<Origin>,
        initial: &[Value],
        args: Args,
        mut goes_on: impl FnMut(&mut Self, &[Value]) -> Result<Value>,
        mut body: impl FnMut(&mut Self, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let initial: Vec<_> = initial.iter().copied().map(Some).collect();
        let instruction = self.with_ir(|ir| ir.instruction(origin, "while", &initial, args))?;
        self.add_with_regions(instruction, |own, which, variables| match which {
            0 => Ok(vec![goes_on(own, variables)?]),
            _ => body(own, variables),
        })
    }
}

impl RegionBuilder for Ir {
    fn with_ir<T>(&mut self, action: impl FnOnce(&mut Ir) -> T) -> T {
        action(self)
    }
}

impl Instruction {
    /// Whether it is a `while`, whose inputs are those of its regions and become its outputs.
    pub(crate) fn is_loop(&self) -> bool {
        self.op.subgraph_names().contains(&"body")
    }
}

impl Ir {
    /// Starts a region, which takes all new instructions until it is closed, and gives its inputs.
    pub(super) fn open(&mut self, inputs: &[Fact]) -> Result<Vec<Value>> {
        ensure!(
            self.depth() < MOST_NESTED,
            Unsupported,
            "subgraphs nest deeper than the limit of {MOST_NESTED}"
        );
        self.enter(Region::default());
        Ok(inputs.iter().map(|fact| self.argument(fact.clone())).collect())
    }

    pub(super) fn enter(&mut self, region: Region) {
        self.enclosing.push(mem::replace(&mut self.region, region));
    }

    pub(super) fn close(&mut self) -> Region {
        mem::replace(&mut self.region, self.enclosing.pop().unwrap_or_default())
    }

    fn loop_variables(&self, instruction: &Instruction) -> Vec<Fact> {
        let initial = instruction.inputs.iter().flatten().filter(|_| instruction.is_loop());
        initial.map(|&value| self.fact(value).without_elements()).collect()
    }

    /// Whether the facts of a loop's `variables` hold after its body too. If not, they become those that do.
    fn settle(
        &mut self,
        instruction: &Instruction,
        variables: &mut [Fact],
        instructions_before: usize,
    ) -> Result<bool> {
        let Some(flow) = FlowOp::of(&instruction.op).filter(|_| instruction.is_loop()) else {
            return Ok(true);
        };
        let next = self.infer_flow(flow, instruction, &Vec::from_iter(variables.iter().map(Some)))?;
        let mut changes: Vec<_> =
            variables.iter_mut().zip(next).filter(|(own, next)| !own.is_like(next)).collect();
        // What was read from a list before its items were known says nothing yet.
        if changes.iter().any(|(_, next)| next.is_list()) {
            changes.retain(|(_, next)| !matches!(next, Fact::Unknown));
        }
        let is_settled = changes.is_empty();
        changes.into_iter().for_each(|(own, next)| *own = next);
        if !is_settled {
            self.discarded += self.instruction_count() - instructions_before;
        }
        let limit =
            || error!(Unsupported, "its nested loops change their variables' types too often to follow");
        (self.discarded <= MOST_DISCARDED).then_some(is_settled).ok_or_else(limit)
    }

    /// The outer values that the regions of `instruction` read, with what they need of each. The host's reads within
    /// a region count as reads of data.
    pub(crate) fn captures(&self, instruction: &Instruction) -> BTreeMap<Value, Usage> {
        let mut found = BTreeMap::new();
        let Some(depth) = instruction.outputs.first().map(|output| self.values[output.index()].depth) else {
            return found;
        };
        let mut pending: Vec<_> = instruction.regions.iter().collect();
        while let Some(region) = pending.pop() {
            let inner = region.instructions.iter().map(|&id| &self[id]);
            pending.extend(inner.clone().flat_map(|inner| &inner.regions));
            let reads = inner
                .flat_map(Instruction::usages)
                .chain(region.outputs.iter().map(|&value| (value, Usage::Data)));
            for (value, usage) in reads.filter(|read| self.values[read.0.index()].depth <= depth) {
                let known = found.entry(value).or_insert(Usage::Shape);
                *known = usage.min(Usage::Data).max(*known);
            }
        }
        found
    }

    /// Adds copies of the instructions of `region`, and gives the copies of its outputs. `copies` has what stands for
    /// each of its inputs, and gains the other values' copies. An instruction in `substitutes` is copied from there.
    pub(crate) fn copy(
        &mut self,
        region: &Region,
        copies: &mut FxHashMap<Value, Value>,
        substitutes: &FxHashMap<InstructionId, Instruction>,
    ) -> Result<Vec<Value>> {
        for &id in &region.instructions {
            let (originals, mut instruction) =
                (self[id].outputs.clone(), substitutes.get(&id).unwrap_or(&self[id]).clone());
            let regions = mem::take(&mut instruction.regions);
            instruction
                .inputs
                .iter_mut()
                .flatten()
                .for_each(|input| *input = *copies.get(input).unwrap_or(input));
            let outputs = match &regions[..] {
                [] => self.add(instruction, originals.len())?,
                _ => self.add_with_regions(instruction, |ir, which, inputs| {
                    let region = &regions[which];
                    copies.extend(region.inputs.iter().copied().zip(inputs.iter().copied()));
                    ir.copy(region, copies, substitutes)
                })?,
            };
            for (original, copy) in originals.into_iter().zip(outputs) {
                self.values[copy.index()].name = self.values[original.index()].name.clone();
                copies.insert(original, copy);
            }
        }
        Ok(region.outputs.iter().map(|value| *copies.get(value).unwrap_or(value)).collect())
    }

    /// Gives the loop `id` one more variable, which starts as `initial` and of which `fact` always holds. `next` adds to
    /// the body what makes its next value. Returns it as the condition, the body and what follows the loop see it.
    pub(crate) fn add_loop_variable(
        &mut self,
        id: InstructionId,
        (initial, fact): (Value, Fact),
        next: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<[Value; 3]> {
        let mut regions = mem::take(&mut self.instructions[id.0 as usize].regions);
        self.enter(mem::take(&mut regions[0]));
        let in_condition = self.argument(fact.clone());
        regions[0] = self.close();
        self.enter(mem::take(&mut regions[1]));
        let in_body = self.argument(fact.clone());
        let next = next(self, in_body).map(|next| self.region.outputs.push(next));
        regions[1] = self.close();
        let result = self.add_value(fact, Source::Instruction(id));
        let instruction = &mut self.instructions[id.0 as usize];
        instruction.regions = regions;
        instruction.inputs.push(Some(initial));
        instruction.outputs.push(result);
        next.map(|()| [in_condition, in_body, result])
    }

    /// Puts the instructions that `add` adds before all others of the current region.
    pub(crate) fn at_start<T>(&mut self, add: impl FnOnce(&mut Self) -> T) -> T {
        let later = mem::take(&mut self.region.instructions);
        let result = add(self);
        self.region.instructions.extend(later);
        result
    }

    /// Whether `found` holds for an instruction of `region`, or of a region within it.
    pub(crate) fn any(&self, region: &Region, found: &impl Fn(&Instruction) -> bool) -> bool {
        let is_found = |instruction: &Instruction| {
            found(instruction) || instruction.regions.iter().any(|inner| self.any(inner, found))
        };
        region.instructions.iter().any(|&id| is_found(&self[id]))
    }

    /// The instructions of `region` and of the regions within it, each after those that it holds.
    pub(crate) fn walk(&self, region: &Region) -> Vec<InstructionId> {
        let mut all = Vec::with_capacity(region.instructions.len());
        for &id in &region.instructions {
            self[id].regions.iter().for_each(|inner| all.extend(self.walk(inner)));
            all.push(id);
        }
        all
    }
}
