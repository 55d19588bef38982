//! The gradients of `if` and `while`.
//!
//! Each is another `if` or `while`, whose regions compute the forward's again and then go backwards through that. So a
//! loop keeps only its variables from each iteration, and a branch keeps nothing.

use std::{mem, sync::Arc};

use ndgraph_ops::Args;
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result};
use rustc_hash::FxHashMap;

use super::{Reverse, Upstream};
use crate::{
    fact::Fact,
    ir::{Instruction, InstructionId, Region, RegionBuilder, Value},
};

type Substitutes = FxHashMap<InstructionId, Instruction>;

impl Reverse<'_> {
    pub(super) fn find_varying_in_regions(&mut self, instruction: &Instruction) {
        let varies = |own: &Self, value: &Value| own.varying.contains(value);
        if !instruction.is_loop() {
            for region in &instruction.regions {
                self.find_varying(&region.instructions);
                for (result, &output) in region.outputs.iter().zip(&instruction.outputs) {
                    _ = varies(self, result) && self.mark(output);
                }
            }
            return;
        }
        let (body, mut is_first) = (&instruction.regions[1], true);
        loop {
            let mut has_changed = mem::take(&mut is_first);
            for (position, initial) in instruction.inputs.iter().flatten().enumerate() {
                if varies(self, initial) || varies(self, &body.outputs[position]) {
                    has_changed |= self.mark(body.inputs[position]);
                    self.mark(instruction.outputs[position]);
                }
            }
            if !has_changed {
                return;
            }
            self.find_varying(&body.instructions);
        }
    }

    /// The varying outer values that `instruction`'s regions read.
    fn varying_captures(&self, instruction: &Instruction) -> Vec<Value> {
        self.ir.captures(instruction).into_keys().filter(|value| self.varying.contains(value)).collect()
    }

    /// Computes `region` again on `arguments`, and goes backwards through it from the gradients of its outputs. Gives
    /// those of the values `wanted`.
    fn replay(
        &mut self,
        (region, substitutes): (&Region, &Substitutes),
        arguments: &[Value],
        upstream: Upstream<'_>,
        wanted: &[Value],
    ) -> Result<Vec<Option<Value>>> {
        let (origin, outer_sums) = (Arc::clone(&self.origin), mem::take(&mut self.sums));
        let (first, mut copies) = (
            self.ir.region.instructions.len(),
            region.inputs.iter().copied().zip(arguments.iter().copied()).collect(),
        );
        let outputs = self.ir.copy(region, &mut copies, substitutes)?;
        let forward = self.ir.region.instructions[first..].to_vec();
        self.find_varying(&forward);
        for (&output, &gradient) in outputs.iter().zip(upstream) {
            gradient.map_or(Ok(()), |gradient| self.contribute(output, gradient))?;
        }
        self.sweep(&forward)?;
        let sums = mem::replace(&mut self.sums, outer_sums);
        self.origin = origin;
        Ok(wanted.iter().map(|value| sums.get(value).copied()).collect())
    }

    pub(super) fn through_branch(&mut self, instruction: &Instruction, upstream: Upstream<'_>) -> Result<()> {
        let captures = self.varying_captures(instruction);
        let Some(condition) = instruction.input(0).filter(|_| !captures.is_empty()) else { return Ok(()) };
        let terms = self.add_branch(&Arc::clone(&self.origin), condition, |own, which| {
            let gradients =
                own.replay((&instruction.regions[which], &Substitutes::default()), &[], upstream, &captures)?;
            gradients
                .into_iter()
                .zip(&captures)
                .map(|(gradient, &value)| gradient.map_or_else(|| own.zeros_like(value), Ok))
                .collect()
        })?;
        captures.into_iter().zip(terms).try_for_each(|(value, term)| self.contribute(value, term))
    }

    pub(super) fn through_loop(&mut self, id: InstructionId, upstream: Upstream<'_>) -> Result<()> {
        let forward = self.ir[id].clone();
        let body = &forward.regions[1];
        let carried: Vec<_> = (0..body.inputs.len())
            .filter(|&position| self.varying.contains(&body.inputs[position]))
            .collect();
        let (count, histories) = self.record_iterations(id)?;
        let first_table = self.ir.region.instructions.len();
        let (substitutes, tables) = self.read_rows_from_lists(&forward)?;
        let unstacking = self.ir.region.instructions[first_table..].to_vec();
        let captures: Vec<_> = self.varying_captures(&forward).into_iter().chain(tables).collect();

        // The variables: how many iterations are left, the gradients of the forward's, and the sums for the captures.
        let mut initial = vec![count];
        for &position in &carried {
            initial.push(upstream[position].map_or_else(|| self.zeros_like(forward.outputs[position]), Ok)?);
        }
        for &value in &captures {
            initial.push(self.zeros_like(value)?);
        }
        let [zero, one] =
            [self.ir.constant(NDArray::scalar(0i64)?), self.ir.constant(NDArray::scalar(1i64)?)];
        let goes_on = |own: &mut Self, variables: &[Value]| own.call("greater", &[variables[0], zero]);
        let step_back = |own: &mut Self, variables: &[Value]| {
            let iteration = own.call("subtract", &[variables[0], one])?;
            let arguments = histories
                .iter()
                .map(|&history| own.call("read_list", &[history, iteration]))
                .collect::<Result<Vec<_>>>()?;
            let ((gradients, sums), mut upstream) =
                (variables[1..].split_at(carried.len()), vec![None; arguments.len()]);
            carried
                .iter()
                .zip(gradients)
                .for_each(|(&position, &gradient)| upstream[position] = Some(gradient));
            let mut wanted: Vec<_> = carried.iter().map(|&position| arguments[position]).collect();
            own.varying.extend(&wanted);
            wanted.extend(&captures);
            let terms = own.replay((body, &substitutes), &arguments, &upstream, &wanted)?;
            let mut next = vec![iteration];
            for (&term, &value) in terms.iter().zip(&wanted[..carried.len()]) {
                next.push(term.map_or_else(|| own.zeros_like(value), Ok)?);
            }
            for (&term, &sum) in terms[carried.len()..].iter().zip(sums) {
                next.push(term.map_or(Ok(sum), |term| own.add(sum, term))?);
            }
            Ok(next)
        };
        let results =
            self.add_loop(&Arc::clone(&self.origin), &initial, forward.args.clone(), goes_on, step_back)?;
        let sources =
            carried.iter().filter_map(|&position| forward.input(position)).chain(captures.iter().copied());
        sources.zip(&results[1..]).try_for_each(|(value, &term)| self.contribute(value, term))?;
        self.sweep(&unstacking)
    }

    /// Has the loop `id` count its iterations, and keep in a list what each variable was before each.
    fn record_iterations(&mut self, id: InstructionId) -> Result<(Value, Vec<Value>)> {
        let (origin, forward) = (Arc::clone(&self.origin), self.ir[id].clone());
        let [zero, one] =
            [self.ir.constant(NDArray::scalar(0i64)?), self.ir.constant(NDArray::scalar(1i64)?)];
        let counter = (zero, Fact::scalar(DType::Int64));
        let [.., count] = self.ir.add_loop_variable(id, counter, |ir, count| {
            ir.call(&origin, "add", &[count, one], Args::new())
        })?;
        let empty = self.ir.at_start(|ir| ir.call(&origin, "create_list", &[], Args::new()))?;
        let history = |(&initial, &variable): (&Value, &Value)| {
            let item = self.ir.fact(initial).or(self.ir.fact(variable))?;
            let [.., history] =
                self.ir.add_loop_variable(id, (empty, Fact::list(Some(item), None)), |ir, history| {
                    let append = ir.instruction(
                        &origin,
                        "write_list",
                        &[Some(history), None, Some(variable)],
                        Args::new(),
                    )?;
                    Ok(ir.add(append, 1)?[0])
                })?;
            Ok(history)
        };
        Ok((
            count,
            forward
                .inputs
                .iter()
                .flatten()
                .zip(&forward.regions[1].inputs)
                .map(history)
                .collect::<Result<_>>()?,
        ))
    }

    /// A loop that gathers one slice of an outer array in each iteration would get a gradient of the whole array in
    /// each. This unstacks such arrays, and gives what reads their lists in place of the gathers, and those lists.
    fn read_rows_from_lists(&mut self, forward: &Instruction) -> Result<(Substitutes, Vec<Value>)> {
        let (captures, mut substitutes, mut tables) =
            (self.varying_captures(forward), Substitutes::default(), Vec::new());
        for id in self.ir.walk(&forward.regions[1]) {
            let gather = self.ir[id].clone();
            let [Some(table), Some(index)] = gather.inputs[..] else { continue };
            if gather.calls(&self.records.gather)
                && captures.binary_search(&table).is_ok()
                && self.ir.fact(index).rank() == Some(0)
            {
                let rows = self.call_with(
                    "unstack_list",
                    &[table],
                    Args::new().with("axis", gather.arg::<i64>("axis")?),
                )?;
                substitutes.insert(
                    id,
                    self.ir.instruction(
                        &gather.origin,
                        "read_list",
                        &[Some(rows), Some(index)],
                        Args::new(),
                    )?,
                );
                self.varying.insert(rows);
                tables.push(rows);
            }
        }
        Ok((substitutes, tables))
    }
}
