//! The typed form of a graph, which every importer builds and every transform rewrites.
//!
//! It is in SSA form. Each [`Value`] is written once and has one [`Fact`], which `infer` finds when its instruction is
//! added. `if` and `while` hold [`Region`]s, which may read any value of the regions around them.

mod export;
mod infer;
mod instruction;
mod link;
mod print;
mod regions;
mod rewrite;

use std::{ops::Index, sync::Arc};

use ndgraph_ops::{Args, Registry};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{Dim, MAX_RANK, Result, Shape, Symbol, ensure};
use rustc_hash::FxHashMap;

pub use self::link::Linker;
pub(crate) use self::link::names_read;
pub(crate) use self::{
    infer::check_output_count,
    instruction::{GRADIENT_OF, Instruction, Origin, Usage},
    regions::RegionBuilder,
    rewrite::Replacement,
};
use crate::{
    definition::{Extent, GraphInput},
    fact::{ArrayFact, Fact},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct InstructionId(u32);

impl Value {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    /// The inverse of [`index`](Self::index), for code that passes values around as numbers.
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// An input of the graph or of a region, or a variable.
    Given,
    Constant,
    Instruction(InstructionId),
}

#[derive(Clone)]
struct ValueData {
    fact: Fact,
    source: Source,
    name: Option<Arc<str>>,
    /// Whether a caller may ask for it by its name. Any other name is only a suggestion.
    is_public: bool,
    /// How many regions lie around the one that it belongs to.
    depth: u8,
}

/// Instructions in running order, from some values to others.
#[derive(Clone, Default)]
pub(crate) struct Region {
    pub(crate) inputs: Vec<Value>,
    pub(crate) instructions: Vec<InstructionId>,
    pub(crate) outputs: Vec<Value>,
}

#[derive(Clone)]
pub(crate) struct Ir {
    pub(crate) registry: Registry,
    values: Vec<ValueData>,
    /// Indexed by value: its use count. Each rewrite recounts when it starts, so the counts are kept contiguous.
    reads: Vec<u32>,
    instructions: Vec<Instruction>,
    /// The region that new instructions go to. At rest it is the graph's own, whose outputs are the graph's, any other
    /// values that are carried, and the next values of the `updated` variables.
    pub(crate) region: Region,
    enclosing: Vec<Region>,
    /// Each with its value, and the constant that serves when it is not fed.
    pub(crate) inputs: Vec<(GraphInput, Value, Option<Value>)>,
    /// Each with what it starts as.
    pub(crate) variables: Vec<(Value, NDArray)>,
    pub(crate) updated: Vec<Value>,
    /// Each input that is carried to, with the position among the outputs of what is carried.
    pub(crate) carried: Vec<(Value, usize)>,
    /// Constants that a saved graph has even if nothing reads them.
    pub(crate) kept: Vec<Value>,
    symbols: Symbols,
    /// How many instructions were built for loops whose variables turned out to have other facts.
    discarded: usize,
}

#[derive(Clone, Default)]
struct Symbols {
    /// The last that was given out.
    count: u16,
    names: FxHashMap<Symbol, String>,
    by_name: FxHashMap<String, Dim>,
}

impl Symbols {
    /// A new symbol, for as long as there are any.
    fn fresh(&mut self, name: Option<&String>) -> Dim {
        let Some(symbol) = self.count.checked_add(1).and_then(Symbol::new) else { return Dim::Unknown };
        self.count = symbol.get();
        self.names.extend(name.map(|name| (symbol, name.clone())));
        symbol.into()
    }

    fn of(&mut self, extent: &Extent) -> Dim {
        match extent {
            Extent::Fixed(extent) => Dim::Known(*extent),
            Extent::Named(name) => self.by_name.get(name).copied().unwrap_or_else(|| {
                let dim = self.fresh(Some(name));
                self.by_name.insert(name.clone(), dim);
                dim
            }),
            Extent::Labelled(label) => self.fresh(Some(label)),
            Extent::Any => self.fresh(None),
        }
    }
}

impl Index<InstructionId> for Ir {
    type Output = Instruction;

    fn index(&self, id: InstructionId) -> &Instruction {
        &self.instructions[id.0 as usize]
    }
}

impl Ir {
    pub(crate) fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            values: Vec::new(),
            reads: Vec::new(),
            instructions: Vec::new(),
            region: Region::default(),
            enclosing: Vec::new(),
            inputs: Vec::new(),
            variables: Vec::new(),
            updated: Vec::new(),
            carried: Vec::new(),
            kept: Vec::new(),
            symbols: Symbols::default(),
            discarded: 0,
        }
    }

    /// One whose values may have the symbols of another, and which therefore makes none of its own.
    pub(crate) fn with_foreign_symbols(registry: &Registry) -> Self {
        Self { symbols: Symbols { count: u16::MAX, ..Symbols::default() }, ..Self::new(registry) }
    }

    pub(crate) fn value_count(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn instruction_count(&self) -> usize {
        self.instructions.len()
    }

    pub(crate) fn fact(&self, value: Value) -> &Fact {
        &self.values[value.index()].fact
    }

    pub(crate) fn name(&self, value: Value) -> Option<&str> {
        self.values[value.index()].name.as_deref()
    }

    pub(crate) fn is_public(&self, value: Value) -> bool {
        self.values[value.index()].is_public
    }

    /// The array of a value that no instruction computes, and that is the same in every run.
    pub(crate) fn constant_of(&self, value: Value) -> Option<&NDArray> {
        let data = &self.values[value.index()];
        data.fact.values().filter(|_| data.source == Source::Constant)
    }

    pub(crate) fn producer_id(&self, value: Value) -> Option<InstructionId> {
        if let Source::Instruction(id) = self.values[value.index()].source { Some(id) } else { None }
    }

    pub(crate) fn producer(&self, value: Value) -> Option<&Instruction> {
        self.producer_id(value).map(|id| &self[id])
    }

    /// How many regions are open, besides the graph's own.
    pub(crate) fn depth(&self) -> usize {
        self.enclosing.len()
    }

    /// Whether `value`, which the current region can read, is one of that region's own.
    pub(crate) fn is_local(&self, value: Value) -> bool {
        usize::from(self.values[value.index()].depth) == self.depth()
    }

    /// Gives `value` the name by which callers ask for it.
    pub(crate) fn publish(&mut self, value: Value, name: impl Into<Arc<str>>) {
        let data = &mut self.values[value.index()];
        (data.name, data.is_public) = (Some(name.into()), true);
    }

    /// Names `value` for readers, unless it has a name.
    pub(crate) fn suggest_name(&mut self, value: Value, name: impl Into<Arc<str>>) {
        self.values[value.index()].name.get_or_insert_with(|| name.into());
    }

    /// Each unknown extent gets a symbol of its own, so that what follows from it can be seen to share it.
    fn add_value(&mut self, mut fact: Fact, source: Source) -> Value {
        if let Fact::Array(ArrayFact { shape: Some(shape), .. }) = &mut fact {
            shape
                .iter_mut()
                .filter(|dim| **dim == Dim::Unknown)
                .for_each(|dim| *dim = self.symbols.fresh(None));
        }
        let depth = if source == Source::Constant { 0 } else { self.depth() as u8 };
        self.values.push(ValueData { fact, source, name: None, is_public: false, depth });
        self.reads.push(0);
        Value::at(self.values.len() - 1)
    }

    pub(crate) fn constant(&mut self, array: NDArray) -> Value {
        self.add_value(Fact::constant(array), Source::Constant)
    }

    /// Adds an input to the current region.
    pub(crate) fn argument(&mut self, fact: Fact) -> Value {
        let value = self.add_value(fact, Source::Given);
        self.region.inputs.push(value);
        value
    }

    /// Adds an input to the graph, whichever region is open.
    pub(crate) fn input(&mut self, input: GraphInput, default: Option<Value>) -> Result<Value> {
        let rank = input.shape.as_ref().map_or(0, Vec::len);
        ensure!(
            rank <= MAX_RANK,
            Shape,
            "input `{}` has rank {rank}, above the limit of {MAX_RANK}",
            input.name
        );
        let shape = input
            .shape
            .as_ref()
            .map(|extents| extents.iter().map(|one| self.symbols.of(one)).collect::<Shape>());
        let value = self.add_given(Fact::array(input.dtype, shape), &input.name);
        self.inputs.push((input, value, default));
        Ok(value)
    }

    pub(crate) fn variable(&mut self, name: &str, initial: NDArray) -> Value {
        let value = self.add_given(Fact::constant(initial.clone()).without_elements(), name);
        self.variables.push((value, initial));
        value
    }

    /// Adds a value that the executor gives to each run.
    pub(crate) fn hidden_input(&mut self) -> Value {
        self.add_value(Fact::Unknown, Source::Given)
    }

    fn add_given(&mut self, fact: Fact, name: &str) -> Value {
        let value = self.add_value(fact, Source::Given);
        self.values[value.index()].depth = 0;
        self.publish(value, name);
        value
    }

    /// Appends `instruction` to the current region, with an output for each of `facts`.
    fn push(&mut self, mut instruction: Instruction, facts: Vec<Fact>) -> Vec<Value> {
        let id = InstructionId(self.instructions.len() as u32);
        let outputs: Vec<_> =
            facts.into_iter().map(|fact| self.add_value(fact, Source::Instruction(id))).collect();
        instruction.inputs.iter().flatten().for_each(|input| self.reads[input.index()] += 1);
        instruction.outputs = outputs[..].into();
        self.instructions.push(instruction);
        self.region.instructions.push(id);
        outputs
    }

    /// Adds `instruction`, and gives its first `count` outputs. The others are dropped.
    pub(crate) fn add(&mut self, instruction: Instruction, count: usize) -> Result<Vec<Value>> {
        let mut facts = self.infer(&instruction, count)?;
        check_output_count(count, facts.len())?;
        facts.truncate(count);
        Ok(self.push(instruction, facts))
    }

    /// Adds `instruction`, and gives all its outputs. If only a run can tell how many there are, there are `count`.
    pub(crate) fn add_with_all_outputs(
        &mut self,
        instruction: Instruction,
        count: usize,
    ) -> Result<Vec<Value>> {
        let facts = self.infer(&instruction, count)?;
        Ok(self.push(instruction, facts))
    }

    /// A call of the op called `op`, yet to be added.
    pub(crate) fn instruction(
        &self,
        origin: &Arc<Origin>,
        op: &str,
        inputs: &[Option<Value>],
        args: Args,
    ) -> Result<Instruction> {
        Ok(Instruction::new(origin, self.registry.get(op)?, inputs, args))
    }

    /// Adds a call of the op called `op`, and gives its first output.
    pub(crate) fn call(
        &mut self,
        origin: &Arc<Origin>,
        op: &str,
        inputs: &[Value],
        args: Args,
    ) -> Result<Value> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.add(self.instruction(origin, op, &inputs, args)?, 1).map_err(|error| error.context(op))?[0])
    }
}
