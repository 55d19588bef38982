//! Reverse-mode differentiation, as a transform of the IR. What it adds are instructions like any others, so they are
//! fused and narrowed as the forward's are, and can be differentiated in their turn.

mod arrays;
mod control;
mod lists;
mod patterns;

use std::sync::Arc;

use ndgraph_ops::{Args, Registry, record::Op};
use ndgraph_shape::{Result, did_you_mean, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    definition::Graph,
    ir::{GRADIENT_OF, Instruction, InstructionId, Ir, Linker, Origin, RegionBuilder, Value},
    options::CompileOptions,
    transform::{Records, functions, seeds},
};

impl Graph {
    /// This graph with nodes that compute the gradients of the value `of` by each of the values `wrt`.
    ///
    /// Its outputs are `of` and then those gradients, in order. That of `w` is called `w_grad`, with a number after it
    /// if the name is taken. If `of` is not a scalar, its sum is differentiated.
    pub fn gradients(&self, of: &str, wrt: &[&str]) -> Result<Self> {
        self.gradients_with(of, wrt, Registry::global())
    }

    /// Like [`gradients`](Self::gradients), with the ops of `registry`.
    pub fn gradients_with(&self, of: &str, wrt: &[&str], registry: &Registry) -> Result<Self> {
        let fused = self.fused_for(of, wrt, &CompileOptions::new().registry(registry))?;
        fused.as_ref().unwrap_or(self).gradients_as_written(of, wrt, registry)
    }

    pub(crate) fn gradients_as_written(&self, of: &str, wrt: &[&str], registry: &Registry) -> Result<Self> {
        let mut linker = self.link(registry)?;
        let mut listed = FxHashSet::default();
        for name in [of].iter().chain(wrt) {
            check_is_float(&linker, name)?;
        }
        wrt.iter().try_for_each(|name| {
            listed.insert(name).then_some(()).ok_or_else(|| error!(Value, "`{name}` is listed twice"))
        })?;
        ensure!(!wrt.is_empty(), Value, "there is no value to take a gradient by");
        let outputs =
            [of].iter().chain(wrt.iter().filter(|&&name| name != of)).map(|&name| name.into()).collect();
        let (interface, names) = (Self { outputs, ..self.without_nodes() }, free_names(&linker, wrt));
        linker.finish(&interface)?;

        // The graph's outputs follow these values through the transforms that come first.
        let ir = &mut linker.ir;
        functions::inline(ir)?;
        seeds::assign(ir)?;
        let next_values = ir.region.outputs.split_off(interface.outputs.len());
        let (target, mut others) = (ir.region.outputs[0], ir.region.outputs.split_off(1).into_iter());
        let sources: Vec<_> =
            wrt.iter().filter_map(|&name| if name == of { Some(target) } else { others.next() }).collect();

        let gradients = Reverse::new(ir)?.gradients(target, &sources)?;
        for (mut gradient, name) in gradients.into_iter().zip(names) {
            if ir.is_public(gradient) {
                gradient = ir.call(&Origin::new(&name, "identity"), "identity", &[gradient], Args::new())?;
            }
            ir.publish(gradient, name);
            ir.region.outputs.push(gradient);
        }
        ir.region.outputs.extend(next_values);
        let Self { inputs, constants, variables, nodes, outputs, updates, .. } = ir.export();
        Ok(Self {
            inputs,
            constants,
            variables,
            nodes,
            outputs,
            updates,
            carries: self.carries.clone(),
            ..interface
        })
    }

    fn without_nodes(&self) -> Self {
        let Self { variables, updates, functions, sources, .. } = self;
        Self {
            variables: variables.clone(),
            updates: updates.clone(),
            functions: functions.clone(),
            sources: sources.clone(),
            ..Self::new()
        }
    }
}

fn check_is_float(linker: &Linker, name: &str) -> Result<()> {
    let unknown = || error!(Name, "the graph has no value `{name}`{}", did_you_mean(name, linker.names()));
    let fact = linker.ir.fact(linker.get(name).ok_or_else(unknown)?);
    ensure!(
        fact.may_be_float() && !fact.is_list(),
        DType,
        "`{name}` is {}, but gradients are of floats",
        linker.describe(name)
    );
    Ok(())
}

/// A name for the gradient of each of `wrt`.
fn free_names(linker: &Linker, wrt: &[&str]) -> Vec<String> {
    let mut made = FxHashSet::default();
    let free_name = |name| {
        let numbered = (2..).map(|number| format!("{name}_grad{number}"));
        [format!("{name}_grad")]
            .into_iter()
            .chain(numbered)
            .find(|name| !linker.contains(name) && made.insert(name.clone()))
    };
    wrt.iter().filter_map(free_name).collect()
}

/// The gradients of some values, with none for zeros.
type Upstream<'a> = &'a [Option<Value>];

/// A sweep backwards through the IR.
struct Reverse<'a> {
    ir: &'a mut Ir,
    records: Arc<Records>,
    /// The values from which a gradient can flow to one that is wanted.
    varying: FxHashSet<Value>,
    /// The sums of the terms that have arrived in the current region.
    sums: FxHashMap<Value, Value>,
    /// That of the instructions that are being added.
    origin: Arc<Origin>,
    /// The op `NAME.gradient` for each `NAME`.
    gradient_ops: FxHashMap<String, Arc<Op>>,
}

impl RegionBuilder for Reverse<'_> {
    fn with_ir<T>(&mut self, action: impl FnOnce(&mut Ir) -> T) -> T {
        action(self.ir)
    }
}

impl<'a> Reverse<'a> {
    fn new(ir: &'a mut Ir) -> Result<Self> {
        let (records, origin) = (Arc::new(Records::of(&ir.registry)?), Origin::new("gradient", "ones_as"));
        let (varying, sums, gradient_ops) = Default::default();
        Ok(Self { ir, records, varying, sums, origin, gradient_ops })
    }

    fn gradients(mut self, target: Value, sources: &[Value]) -> Result<Vec<Value>> {
        let forward = self.ir.region.instructions.clone();
        self.varying.extend(sources);
        self.find_varying(&forward);
        if self.varying.contains(&target) {
            let ones = self.call("ones_as", &[target])?;
            self.contribute(target, ones)?;
        }
        self.sweep(&forward)?;
        sources.iter().map(|&source| self.sum_or_zeros(source)).collect()
    }

    /// The positions of the inputs through which a gradient would reach a wanted value.
    fn varying_inputs(&self, instruction: &Instruction) -> Vec<usize> {
        let varies = |&position: &usize| {
            instruction.input(position).is_some_and(|value| self.varying.contains(&value))
                && instruction.op.passes_gradient_to(position)
        };
        (0..instruction.inputs.len()).filter(varies).collect()
    }

    /// Returns whether `value` was not known to vary.
    fn mark(&mut self, value: Value) -> bool {
        self.ir.fact(value).may_be_float() && self.varying.insert(value)
    }

    fn find_varying(&mut self, instructions: &[InstructionId]) {
        for &id in instructions {
            if !self.ir[id].regions.is_empty() {
                self.find_varying_in_regions(&self.ir[id].clone());
            } else if !self.varying_inputs(&self.ir[id]).is_empty() {
                self.ir[id].outputs.clone().into_iter().for_each(|value| _ = self.mark(value));
            }
        }
    }

    /// Adds the backward pass of `instructions`.
    fn sweep(&mut self, instructions: &[InstructionId]) -> Result<()> {
        for &id in instructions.iter().rev() {
            let upstream: Vec<_> =
                self.ir[id].outputs.iter().map(|value| self.sums.get(value).copied()).collect();
            if upstream.iter().all(Option::is_none) {
                continue;
            }
            let instruction = self.ir[id].clone();
            self.origin =
                Origin::new(&format!("{GRADIENT_OF}{}", instruction.origin.name), instruction.op.name());
            match self.varying_inputs(&instruction) {
                _ if instruction.is_loop() => self.through_loop(id, &upstream),
                _ if !instruction.regions.is_empty() => self.through_branch(&instruction, &upstream),
                wrt if wrt.is_empty() => Ok(()),
                _ if instruction.op.is_graph_only() => self.through_list_op(&instruction, &upstream),
                wrt => self.through_array_op(&instruction, &wrt, &upstream),
            }
            .map_err(|error| error.context(instruction.label()))?;
        }
        Ok(())
    }

    fn call(&mut self, op: &str, inputs: &[Value]) -> Result<Value> {
        self.call_with(op, inputs, Args::new())
    }

    fn call_with(&mut self, op: &str, inputs: &[Value], args: Args) -> Result<Value> {
        self.ir.call(&self.origin, op, inputs, args)
    }

    fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        let are_lists = self.ir.fact(a).is_list() || self.ir.fact(b).is_list();
        self.call(if are_lists { "add_lists" } else { "add" }, &[a, b])
    }

    /// Adds a term to the gradient of `value` at once, so that no two terms are held together.
    fn contribute(&mut self, value: Value, term: Value) -> Result<()> {
        if self.varying.contains(&value) {
            let sum = self.sums.get(&value).copied().map_or(Ok(term), |earlier| self.add(earlier, term))?;
            if let Some(name) = self.ir.name(value).map(|name| format!("{name}_grad")) {
                self.ir.suggest_name(sum, name);
            }
            self.sums.insert(value, sum);
        }
        Ok(())
    }

    fn zeros_like(&mut self, value: Value) -> Result<Value> {
        if self.ir.fact(value).is_list() {
            self.call("create_list", &[])
        } else {
            self.call("zeros_as", &[value])
        }
    }

    fn sum_or_zeros(&mut self, value: Value) -> Result<Value> {
        self.sums.get(&value).copied().map_or_else(|| self.zeros_like(value), Ok)
    }
}
