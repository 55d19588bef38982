//! Replacing instructions, and dropping those that nothing needs.

use std::mem;

use ndgraph_shape::Result;

use super::{Instruction, InstructionId, Ir, Region, Source, Value};
use crate::fact::Fact;

/// What stands for each output of an instruction, or `None` to keep it.
pub(crate) type Replacement = Option<Vec<Value>>;

type Rewrite<'a> = &'a mut dyn FnMut(&mut Ir, InstructionId) -> Result<Replacement>;

impl Ir {
    /// How many inputs and outputs name `value`. It is right during a rewrite, which counts even the instructions that
    /// it has left unread.
    pub(crate) fn reads(&self, value: Value) -> usize {
        self.reads[value.index()] as usize
    }

    pub(crate) fn count_reads(&mut self) {
        fn count(instructions: &[Instruction], region: &Region, reads: &mut [u32]) {
            for id in &region.instructions {
                let instruction = &instructions[id.0 as usize];
                instruction.inputs.iter().flatten().for_each(|value| reads[value.index()] += 1);
                instruction.regions.iter().for_each(|inner| count(instructions, inner, reads));
            }
            region.outputs.iter().for_each(|value| reads[value.index()] += 1);
        }
        self.reads.fill(0);
        count(&self.instructions, &self.region, &mut self.reads);
    }

    /// Shows `rewrite` each instruction in running order, after those that it holds. What `rewrite` adds goes before
    /// the instruction, and is not shown to it. Returns whether anything was replaced.
    pub(crate) fn rewrite(&mut self, rewrite: Rewrite<'_>) -> Result<bool> {
        self.count_reads();
        let mut current: Vec<_> = (0..self.value_count()).map(Value::at).collect();
        self.rewrite_region(&mut current, rewrite)?;
        Ok(current.into_iter().enumerate().any(|(index, value)| value.index() != index))
    }

    /// `current` has what now stands for each value.
    fn rewrite_region(&mut self, current: &mut [Value], rewrite: Rewrite<'_>) -> Result<()> {
        let update = |value: &mut Value, current: &[Value]| *value = current[value.index()];
        for id in mem::take(&mut self.region.instructions) {
            let instruction = &mut self.instructions[id.0 as usize];
            instruction.inputs.iter_mut().flatten().for_each(|input| update(input, current));
            let mut regions = mem::take(&mut instruction.regions);
            for region in &mut regions {
                self.enter(mem::take(region));
                let outcome = self.rewrite_region(current, rewrite);
                *region = self.close();
                outcome?;
            }
            self.instructions[id.0 as usize].regions = regions;
            let Some(replacement) = rewrite(self, id)? else {
                self.region.instructions.push(id);
                continue;
            };
            for (old, new) in self[id].outputs.clone().into_iter().zip(replacement) {
                current[old.index()] = new;
                self.reads[new.index()] += self.reads[old.index()];
                let old = &mut self.values[old.index()];
                let (name, is_public) = (old.name.take(), mem::take(&mut old.is_public));
                let new = &mut self.values[new.index()];
                if !new.is_public && (is_public || new.name.is_none()) {
                    (new.name, new.is_public) = (name, is_public);
                }
            }
        }
        self.region.outputs.iter_mut().for_each(|output| update(output, current));
        Ok(())
    }

    /// Drops the instructions that no output depends on, and frees the constants that only they read.
    pub(crate) fn drop_dead_code(&mut self) {
        let (mut is_live, mut root) = (vec![false; self.value_count()], mem::take(&mut self.region));
        self.keep_live(&mut root, &mut is_live);
        self.region = root;
        for (data, is_live) in self.values.iter_mut().zip(is_live) {
            if !is_live && data.source == Source::Constant {
                data.fact = Fact::Unknown;
            }
        }
    }

    fn keep_live(&mut self, region: &mut Region, is_live: &mut [bool]) {
        region.outputs.iter().for_each(|value| is_live[value.index()] = true);
        let mut live = Vec::with_capacity(region.instructions.len());
        for &id in region.instructions.iter().rev() {
            let instruction = &mut self.instructions[id.0 as usize];
            if instruction.outputs.iter().any(|value| is_live[value.index()]) {
                instruction.inputs.iter().flatten().for_each(|value| is_live[value.index()] = true);
                let mut regions = mem::take(&mut instruction.regions);
                regions.iter_mut().for_each(|inner| self.keep_live(inner, is_live));
                self.instructions[id.0 as usize].regions = regions;
                live.push(id);
            }
        }
        live.reverse();
        region.instructions = live;
    }

    /// Makes the instruction `id` read `value` as its input at `position`.
    pub(crate) fn set_input(&mut self, id: InstructionId, position: usize, value: Value) {
        let inputs = &mut self.instructions[id.0 as usize].inputs;
        inputs.resize(inputs.len().max(position + 1), None);
        inputs[position] = Some(value);
    }

    /// Has `change` work on the region `which` of the instruction `id`, as the current one.
    pub(crate) fn within<T>(
        &mut self,
        id: InstructionId,
        which: usize,
        change: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let region = mem::take(&mut self.instructions[id.0 as usize].regions[which]);
        self.enter(region);
        let result = change(self);
        self.instructions[id.0 as usize].regions[which] = self.close();
        result
    }
}
