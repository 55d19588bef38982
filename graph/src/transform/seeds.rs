//! Giving each random instruction a seed that differs in every run and in every iteration of a loop.
//!
//! A seed is `key + tick + constant`. The key is that of the graph's stream, and the constant is the instruction's own.
//! The tick starts from the run's position in the stream, and each loop carries it as a variable that it steps. From
//! here on the graph is pure: twins differ in their constants, and a gradient reads the seed that its forward read.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_runtime::{NDArray, random::scramble};
use ndgraph_shape::{DType, Result, bail};
use rustc_hash::FxHashMap;

use crate::{
    fact::Fact,
    ir::{GRADIENT_OF, Instruction, InstructionId, Ir, Origin, Value},
};

/// The name of the instructions that make seeds.
pub(super) const ORIGIN: &str = "random stream";
const NEXT_SEED: &str = "next_seed";

fn needs_seed(instruction: &Instruction) -> bool {
    instruction.lacks_seed() || instruction.op.name() == NEXT_SEED
}

pub(crate) fn assign(ir: &mut Ir) -> Result<bool> {
    if !ir.any(&ir.region, &needs_seed) {
        return Ok(false);
    }
    let origin = Origin::labelled(ORIGIN, "the random stream".into());
    let stream = ir.at_start(|ir| ir.add(ir.instruction(&origin, "random_stream", &[], Args::new())?, 2))?;
    // A graph that has seeds already is larger now, so those that it gains differ from them.
    let counter = scramble(ir.value_count() as u64);
    let mut seeds = Seeds {
        origin,
        key: stream[0],
        counter,
        draws: FxHashMap::default(),
        replaced: FxHashMap::default(),
    };
    seeds.assign(ir, stream[1])?;
    ir.rewrite(&mut |_, id| Ok(seeds.replaced.get(&id).map(|&seed| vec![seed]))).map(|_| true)
}

/// The names of nodes that draw, with their seeds.
type SeededNodes = Vec<(String, Value)>;

struct Seeds {
    origin: Arc<Origin>,
    key: Value,
    counter: u64,
    /// By op and first input.
    draws: FxHashMap<(String, Option<Value>), SeededNodes>,
    /// What stands for each `next_seed`.
    replaced: FxHashMap<InstructionId, Value>,
}

impl Seeds {
    fn next_constant(&mut self) -> u64 {
        self.counter = self.counter.wrapping_add(1);
        scramble(self.counter)
    }

    fn plus(&self, ir: &mut Ir, value: Value, constant: u64) -> Result<Value> {
        let constant = ir.constant(NDArray::scalar(constant)?);
        ir.call(&self.origin, "add", &[value, constant], Args::new())
    }

    fn fresh(&mut self, ir: &mut Ir, tick: Value) -> Result<Value> {
        let (base, constant) =
            (ir.call(&self.origin, "add", &[self.key, tick], Args::new())?, self.next_constant());
        self.plus(ir, base, constant)
    }

    /// Seeds the current region.
    fn assign(&mut self, ir: &mut Ir, tick: Value) -> Result<()> {
        let mut gradients = Vec::new();
        for id in std::mem::take(&mut ir.region.instructions) {
            let instruction = ir[id].clone();
            if instruction.op.name() == NEXT_SEED {
                let seed = match instruction.arg("first")? {
                    Some(first) => self.plus(ir, tick, first)?,
                    None => self.fresh(ir, tick)?,
                };
                self.replaced.insert(id, seed);
            } else if let Some(position) = instruction.op.seed_position().filter(|_| instruction.lacks_seed())
            {
                if instruction.op.repeats_draws_of().is_some() {
                    gradients.push((id, position));
                } else {
                    let seed = self.fresh(ir, tick)?;
                    ir.set_input(id, position, seed);
                    let key = (instruction.op.name().into(), instruction.input(0));
                    self.draws.entry(key).or_default().push((instruction.origin.name.clone(), seed));
                }
            } else if instruction.regions.iter().any(|region| ir.any(region, &needs_seed)) {
                self.assign_within(ir, id, tick)?;
            }
            ir.region.instructions.push(id);
        }
        for (id, position) in gradients {
            let seed = self.seed_of_forward(&ir[id]).map_err(|error| error.context(ir[id].label()))?;
            ir.set_input(id, position, seed);
        }
        // A gradient may come before its forward, and seeds read nothing that the region computes.
        let (mut seeds, others): (Vec<_>, Vec<_>) =
            ir.region.instructions.iter().partition(|&&id| Arc::ptr_eq(&ir[id].origin, &self.origin));
        seeds.extend(others);
        ir.region.instructions = seeds;
        Ok(())
    }

    fn assign_within(&mut self, ir: &mut Ir, id: InstructionId, tick: Value) -> Result<()> {
        let mut ticks = [tick; 2];
        if ir[id].is_loop() {
            // An odd step reaches every number before it repeats one.
            let step = self.next_constant() | 1;
            let variable = (tick, Fact::scalar(DType::UInt64));
            let [in_condition, in_body, _] =
                ir.add_loop_variable(id, variable, |ir, tick| self.plus(ir, tick, step))?;
            ticks = [in_condition, in_body];
        }
        let outer_draws = std::mem::take(&mut self.draws);
        for (which, tick) in ticks.into_iter().enumerate() {
            ir.within(id, which, |ir| self.assign(ir, tick))?;
            self.draws.clear();
        }
        self.draws = outer_draws;
        Ok(())
    }

    /// A `_bp` node that was written by hand, or a gradient node of format 1, does not say which draw it repeats.
    fn seed_of_forward(&self, gradient: &Instruction) -> Result<Value> {
        let forward = gradient.op.repeats_draws_of().unwrap_or_default();
        let candidates = self.draws.get(&(forward.into(), gradient.input(0))).map_or(&[][..], Vec::as_slice);
        let is_named =
            |(name, _): &&(String, Value)| gradient.origin.name.strip_prefix(GRADIENT_OF) == Some(name);
        match (candidates, candidates.iter().find(is_named)) {
            ([(_, seed)], _) | (_, Some((_, seed))) => Ok(*seed),
            _ => bail!(
                Value,
                "it must draw what its `{forward}` drew, so give both the same `seed`, such as that of a `next_seed` node"
            ),
        }
    }
}
