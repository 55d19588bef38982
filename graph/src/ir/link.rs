//! From a graph as it is written, with values by name and nodes in any order, to the IR.

use std::sync::Arc;

use ndgraph_ops::Registry;
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Dim, Error, ErrorKind, Result, bail, did_you_mean, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Instruction, Ir, Origin, RegionBuilder, Value, check_output_count};
use crate::{
    definition::{Extent, Graph, GraphInput, Node, Subgraph},
    fact::Fact,
    feeds,
    flow::MOST_NESTED,
    order::running_order,
};

/// An IR, with the names of its values. It also serves a builder that adds one node at a time.
pub struct Linker {
    pub(crate) ir: Ir,
    /// For the graph and then each open subgraph.
    names: Vec<FxHashMap<Arc<str>, Value>>,
    /// The positions of the graph's nodes, in running order.
    pub(crate) order: Vec<usize>,
}

impl RegionBuilder for Linker {
    fn with_ir<T>(&mut self, action: impl FnOnce(&mut Ir) -> T) -> T {
        action(&mut self.ir)
    }
}

impl Linker {
    pub(crate) fn empty(registry: &Registry) -> Self {
        Self { ir: Ir::new(registry), names: vec![FxHashMap::default()], order: Vec::new() }
    }

    /// Checks and links all of `graph` but its outputs and updates. `registry` must have its functions. The inputs for
    /// which `is_fixed` holds stand for their defaults.
    pub(crate) fn new(graph: &Graph, registry: &Registry, is_fixed: &dyn Fn(usize) -> bool) -> Result<Self> {
        let mut linker = Self::empty(registry);
        graph.constants.iter().try_for_each(|(name, array)| linker.constant(name, array.clone()))?;
        for (position, input) in graph.inputs.iter().enumerate() {
            match linker.default_of(input)? {
                Some(default) if is_fixed(position) => linker.bind(&input.name, default, "an input")?,
                _ => linker.input(input)?,
            }
        }
        graph.variables.iter().try_for_each(|(name, initial)| linker.variable(name, initial.clone()))?;
        linker.order = linker.nodes(&graph.nodes)?;
        Ok(linker)
    }

    /// Links the outputs, carries and updates of `graph`.
    pub(crate) fn finish(&mut self, graph: &Graph) -> Result<()> {
        let has_effect = !graph.updates.is_empty() || !graph.carries.is_empty();
        ensure!(!graph.outputs.is_empty() || has_effect, Format, "the graph has no outputs");
        let mut listed = FxHashSet::default();
        for name in &graph.outputs {
            let value = self.find(name).map_err(|error| error.context("graph output"))?;
            ensure!(listed.insert(name), Format, "output `{name}` is listed twice");
            ensure!(
                !self.ir.fact(value).is_list(),
                Format,
                "output `{name}` is a list; `stack_list` makes an array of it"
            );
            self.ir.region.outputs.push(value);
        }
        self.link_carries(graph)?;
        let mut is_updated: FxHashMap<_, _> =
            graph.variables.iter().map(|variable| (&variable.0, false)).collect();
        for (name, next_name) in &graph.updates {
            let in_update = |error: Error| error.context(format_args!("the update of `{name}`"));
            let Some(is_updated) = is_updated.get_mut(name) else {
                let names = graph.variables.iter().map(|variable| variable.0.as_str());
                return Err(in_update(error!(Name, "it is not a variable{}", did_you_mean(name, names))));
            };
            ensure!(!std::mem::replace(is_updated, true), Format, "variable `{name}` is updated twice");
            let (variable, next) = (self.find(name)?, self.find(next_name).map_err(in_update)?);
            self.check_update((name, variable), (next_name, next))?;
            self.ir.updated.push(variable);
            self.ir.region.outputs.push(next);
        }
        Ok(())
    }

    /// What is not yet known of a carried value is checked by the run that takes it.
    fn link_carries(&mut self, graph: &Graph) -> Result<()> {
        let (names, positions) = graph.results();
        for name in &names[graph.outputs.len()..] {
            let value = self.find(name).map_err(|error| error.context("a carried value"))?;
            self.ir.region.outputs.push(value);
        }
        let mut unclaimed: FxHashMap<_, _> =
            graph.inputs.iter().map(|input| (&input.name, Some(input))).collect();
        for ((output, name), position) in graph.carries.iter().zip(positions) {
            let Some(input) = unclaimed.get_mut(name).map(Option::take) else {
                let hint = did_you_mean(name, graph.inputs.iter().map(|input| input.name.as_str()));
                bail!(Name, "`{output}` is carried to `{name}`, which is not an input{hint}");
            };
            let input = input.ok_or_else(|| error!(Format, "two values are carried to input `{name}`"))?;
            let fact = self.ir.fact(self.ir.region.outputs[position]);
            let misfit = || {
                let (given, wanted) = (self.ir.describe(fact), feeds::describe_input(input));
                format!("`{output}` is {given}, so it cannot be carried to input {wanted}")
            };
            ensure!(
                !fact.is_list() && fact.dtype().is_none_or(|dtype| dtype == input.dtype),
                DType,
                "{}",
                misfit()
            );
            let fits = |(extent, dim): (&Extent, &Dim)| !matches!((extent, dim), (Extent::Fixed(a), Dim::Known(b)) if a != b);
            let shapes = input.shape.as_ref().zip(fact.shape());
            let has_shape = shapes.is_none_or(|(wanted, given)| {
                wanted.len() == given.len() && wanted.iter().zip(given.iter()).all(fits)
            });
            ensure!(has_shape, Shape, "{}", misfit());
            self.ir.carried.push((self.find(name)?, position));
        }
        Ok(())
    }

    /// What is not yet known of the next value is checked in each run.
    fn check_update(&self, (name, variable): (&str, Value), (next_name, next): (&str, Value)) -> Result<()> {
        let (own, other) = (self.ir.fact(variable), self.ir.fact(next));
        let misfit = || {
            let [own, other] = [own, other].map(|fact| self.ir.describe(fact));
            format!("variable `{name}` is {own}, so it cannot become `{next_name}`, which is {other}")
        };
        ensure!(
            !other.is_list() && other.dtype().is_none_or(|dtype| own.dtype() == Some(dtype)),
            DType,
            "{}",
            misfit()
        );
        ensure!(
            own.shape().zip(other.shape()).is_none_or(|(own, other)| own.agrees_with(other)),
            Shape,
            "{}",
            misfit()
        );
        Ok(())
    }

    pub(crate) fn get(&self, name: &str) -> Option<Value> {
        self.names.iter().rev().find_map(|names| names.get(name).copied())
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().flat_map(FxHashMap::keys).map(|name| &**name)
    }

    fn find(&self, name: &str) -> Result<Value> {
        self.find_or_suggest(name, std::iter::empty())
    }

    /// `later` are the names that are yet to be linked.
    fn find_or_suggest<'a>(&'a self, name: &str, later: impl Iterator<Item = &'a str>) -> Result<Value> {
        self.get(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.names().chain(later));
            error!(Name, "value `{name}` is not an input, a constant, a variable or any node's output{hint}")
        })
    }

    fn writer(&self, value: Value) -> &str {
        match self.ir.producer(value) {
            Some(instruction) => instruction.label(),
            None if self.ir.constant_of(value).is_some() => "a constant",
            None if self.ir.variables.iter().any(|variable| variable.0 == value) => "a variable",
            None => "an input",
        }
    }

    /// Makes `name` mean `value`, which `writer` writes. Only nodes and a subgraph's inputs write to a subgraph.
    fn bind(&mut self, name: &str, value: Value, writer: &str) -> Result<()> {
        let depth = if self.ir.is_local(value) { self.ir.depth() } else { 0 };
        let name = Arc::<str>::from(name);
        if let Some(earlier) = self.names[depth].insert(Arc::clone(&name), value) {
            self.names[depth].insert(Arc::clone(&name), earlier);
            bail!(Format, "value `{name}` is written twice: by {} and by {writer}", self.writer(earlier));
        }
        if depth == 0 && !self.ir.is_public(value) {
            self.ir.publish(value, name)
        } else {
            self.ir.suggest_name(value, name)
        }
        Ok(())
    }

    /// The constant that serves when `input` is not fed, which must be fit to feed it.
    fn default_of(&self, input: &GraphInput) -> Result<Option<Value>> {
        let Some(name) = &input.default else { return Ok(None) };
        let Some((value, array)) =
            self.get(name).and_then(|value| Some((value, self.ir.constant_of(value)?)))
        else {
            bail!(Name, "the default `{name}` of input `{}` is not a constant", input.name);
        };
        feeds::check(input, array).map_err(|error| error.context(format_args!("default `{name}`")))?;
        Ok(Some(value))
    }

    pub fn input(&mut self, input: &GraphInput) -> Result<()> {
        let value = self.ir.input(input.clone(), self.default_of(input)?)?;
        self.bind(&input.name, value, "an input")
    }

    pub fn constant(&mut self, name: &str, array: NDArray) -> Result<()> {
        let value = self.ir.constant(array);
        self.ir.kept.push(value);
        self.bind(name, value, "a constant")
    }

    pub fn variable(&mut self, name: &str, initial: NDArray) -> Result<()> {
        let value = self.ir.variable(name, initial);
        self.bind(name, value, "a variable")
    }

    /// Links the nodes of a graph or a subgraph, and gives their positions in running order.
    fn nodes(&mut self, nodes: &[Node]) -> Result<Vec<usize>> {
        let mut writers = FxHashMap::default();
        for (position, node) in nodes.iter().enumerate() {
            for name in &node.outputs {
                let first = match writers.insert(name.as_str(), position) {
                    Some(earlier) => nodes[earlier].label(),
                    None => match self.names[self.ir.depth()].get(name.as_str()) {
                        Some(&given) => self.writer(given).into(),
                        None => continue,
                    },
                };
                bail!(Format, "value `{name}` is written twice: by {first} and by {}", node.label());
            }
        }
        let producers = |node: &Node| {
            let unwritten = node.inputs.iter().flatten().filter(|name| !writers.contains_key(name.as_str()));
            for name in unwritten {
                self.find_or_suggest(name, writers.keys().copied())
                    .map_err(|error| error.context(node.label()))?;
            }
            let read = names_read(node, 1).map_err(|error| error.context(node.label()))?;
            Ok(read.into_iter().filter_map(|name| writers.get(name).copied()).collect())
        };
        let order =
            running_order(&nodes.iter().map(producers).collect::<Result<Vec<_>>>()?, |at| nodes[at].label())?;
        for node in order.iter().map(|&position| &nodes[position]) {
            let origin =
                Origin::new(node.name.as_ref().or(node.outputs.first()).map_or("", String::as_str), &node.op);
            let named =
                (!node.outputs.is_empty()).then_some(()).ok_or_else(|| error!(Format, "it names no output"));
            let values = named.and_then(|()| self.node(node, &origin, node.outputs.len()));
            let values = values.map_err(|error| self.explain(node, &origin, error))?;
            node.outputs
                .iter()
                .zip(values)
                .try_for_each(|(name, value)| self.bind(name, value, &origin.label))?;
        }
        Ok(order)
    }

    fn explain(&self, node: &Node, origin: &Origin, error: Error) -> Error {
        let is_about_inputs =
            matches!(error.kind(), ErrorKind::Shape | ErrorKind::DType) && node.subgraphs.is_empty();
        let inputs =
            node.inputs.iter().flatten().take(8).map(|name| format!("`{name}` is {}", self.describe(name)));
        let detail =
            if is_about_inputs { format!(" ({})", Vec::from_iter(inputs).join(", ")) } else { String::new() };
        Error::new(error.kind(), format!("{}: {error}{detail}", origin.label))
    }

    /// Adds `node`, and gives at least `count` of its outputs; with a `count` of 0, all of them.
    fn node(&mut self, node: &Node, origin: &Arc<Origin>, count: usize) -> Result<Vec<Value>> {
        let resolved = self.ir.registry.resolve(&node.op)?;
        let inputs = node.inputs.iter().map(|name| name.as_deref().map(|name| self.find(name)).transpose());
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        resolved.reorder(&mut inputs);
        let wanted = resolved.op.subgraph_names();
        let given: Vec<_> = node.subgraphs.iter().map(|entry| entry.0.as_str()).collect();
        let is_complete = given.len() == wanted.len() && wanted.iter().all(|name| given.contains(name));
        ensure!(is_complete, Format, "it has the subgraphs {given:?}, but the op takes {wanted:?}");
        let instruction = Instruction::new(origin, resolved.op, &inputs, node.args.clone());
        if wanted.is_empty() {
            return if count == 0 {
                self.ir.add_with_all_outputs(instruction, 1)
            } else {
                self.ir.add(instruction, count)
            };
        }
        instruction.op.check_usage(&node.args, inputs.iter().map(Option::is_some))?;
        let outputs = self.add_with_regions(instruction, |linker, which, arguments| {
            let (name, subgraph) =
                node.subgraphs.iter().find(|entry| entry.0 == wanted[which]).unwrap_or(&node.subgraphs[0]);
            let counts = (subgraph.inputs.len(), arguments.len());
            ensure!(
                counts.0 == counts.1,
                Format,
                "`{name}` has {} inputs, but must have {}",
                counts.0,
                counts.1
            );
            linker.names.push(FxHashMap::default());
            let outputs = linker.subgraph(subgraph, arguments);
            linker.names.pop();
            outputs.map_err(|error| error.context(format_args!("in `{name}`")))
        })?;
        check_output_count(count, outputs.len()).map(|()| outputs)
    }

    fn subgraph(&mut self, subgraph: &Subgraph, arguments: &[Value]) -> Result<Vec<Value>> {
        subgraph
            .inputs
            .iter()
            .zip(arguments)
            .try_for_each(|(name, &value)| self.bind(name, value, "an input"))?;
        self.nodes(&subgraph.nodes)?;
        subgraph.outputs.iter().map(|name| self.find(name)).collect()
    }

    /// A value's type with its dimensions' names, such as `float32[batch, 4]`.
    pub fn describe(&self, name: &str) -> String {
        self.ir.describe(self.get(name).map_or(&Fact::Unknown, |value| self.ir.fact(value)))
    }
}

/// For a builder.
impl Linker {
    pub fn contains(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub fn dtype(&self, name: &str) -> Result<Option<DType>> {
        Ok(self.ir.fact(self.find(name)?).dtype())
    }

    /// `None` if even the rank is open. An expression over dimensions' names is a name.
    pub fn shape(&self, name: &str) -> Result<Option<Vec<Extent>>> {
        Ok(self
            .ir
            .fact(self.find(name)?)
            .shape()
            .map(|shape| shape.iter().map(|&dim| self.ir.extent(dim)).collect()))
    }

    /// Checks and adds `node`. If it names no output, all of them are given the names that `fresh_name` makes.
    pub fn add(&mut self, node: &mut Node, mut fresh_name: impl FnMut(&Self) -> String) -> Result<()> {
        let origin = Origin::new(node.outputs.first().unwrap_or(&node.op), &node.op);
        let (count, values) = (node.outputs.len(), self.node(node, &origin, node.outputs.len()));
        let values = values.map_err(|error| error.context(&node.op))?;
        for (position, value) in
            values.into_iter().enumerate().take(if count == 0 { usize::MAX } else { count })
        {
            node.outputs.extend((count == 0).then(|| fresh_name(self)));
            self.bind(&node.outputs[position], value, &origin.label)?;
        }
        Ok(())
    }

    /// Starts a trial of a subgraph whose `inputs` have the dtypes of the values called `like`, and any shapes.
    pub fn enter(&mut self, inputs: &[String], like: &[String]) -> Result<()> {
        let loosened = |name: &String| {
            Ok(match self.ir.fact(self.find(name)?) {
                Fact::Array(array) => Fact::array(array.dtype, None),
                _ => Fact::Unknown,
            })
        };
        let facts = like.iter().map(loosened).collect::<Result<Vec<_>>>()?;
        let arguments = self.ir.open(&facts)?;
        self.names.push(FxHashMap::default());
        inputs.iter().zip(arguments).try_for_each(|(name, value)| self.bind(name, value, "an input"))
    }

    /// Ends the last trial, and forgets its values.
    pub fn leave(&mut self) {
        if self.ir.depth() > 0 {
            self.ir.close();
            self.names.pop();
        }
    }
}

/// A node's inputs, and the outer names that its subgraphs read. Those are `depth` deep.
pub(crate) fn names_read(node: &Node, depth: usize) -> Result<Vec<&str>> {
    let mut names: Vec<_> = node.inputs.iter().flatten().map(String::as_str).collect();
    for (_, subgraph) in &node.subgraphs {
        ensure!(depth <= MOST_NESTED, Unsupported, "subgraphs nest deeper than the limit of {MOST_NESTED}");
        let written = subgraph.nodes.iter().flat_map(|node| &node.outputs);
        let mut seen: FxHashSet<_> = subgraph.inputs.iter().chain(written).map(String::as_str).collect();
        for inner in &subgraph.nodes {
            names.extend(names_read(inner, depth + 1)?.into_iter().filter(|name| seen.insert(name)));
        }
        names.extend(subgraph.outputs.iter().map(String::as_str).filter(|name| seen.insert(name)));
    }
    Ok(names)
}
