//! Building a graph from handles.

use std::{
    cell::RefCell,
    fmt,
    ops::{Add, Div, Mul, Neg, Sub},
};

use ndgraph_graph::Assembly;
use ndgraph_shape::{ensure, error};

use crate::{Args, DType, Extent, Graph, Math, NDArray, Node, OpInput, Result, Subgraph};

/// Builds a [`Graph`] from [`Value`]s. Each node is checked as it is added.
#[derive(Default)]
pub struct GraphBuilder {
    assembly: RefCell<Assembly>,
    /// Indexed by [`Value::position`].
    names: RefCell<Vec<String>>,
}

/// A value of the graph that a [`GraphBuilder`] is building. Operators and the methods of [`Math`] add nodes.
#[derive(Clone, Copy)]
pub struct Value<'g> {
    builder: &'g GraphBuilder,
    position: usize,
}

impl GraphBuilder {
    /// A builder of an empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// A builder that adds to `graph`.
    pub fn from_graph(graph: Graph) -> Result<Self> {
        Ok(Self { assembly: RefCell::new(Assembly::of(graph)?), names: RefCell::default() })
    }

    /// The value called `name`.
    pub fn value(&self, name: &str) -> Result<Value<'_>> {
        self.assembly.borrow().linker.dtype(name).map(|_| self.handle(name.into()))
    }

    /// Adds an input, such as `input("x", DType::Float32, ["batch".into(), 4.into()])`.
    pub fn input(
        &self,
        name: &str,
        dtype: DType,
        shape: impl IntoIterator<Item = Extent>,
    ) -> Result<Value<'_>> {
        let shape = shape.into_iter().collect();
        self.assembly.borrow_mut().add_input(name, dtype, shape).map(|()| self.handle(name.into()))
    }

    /// Adds a constant under a name, by which gradients and a trainer find it. It must not be written to afterwards.
    pub fn constant(&self, name: &str, array: &NDArray) -> Result<Value<'_>> {
        self.assembly
            .borrow_mut()
            .add_constant(Some(name.into()), array.clone())
            .map(|name| self.handle(name))
    }

    /// Adds an array that each compiled graph keeps between its runs.
    pub fn variable(&self, name: &str, initial: &NDArray) -> Result<Value<'_>> {
        self.assembly.borrow_mut().add_variable(name, initial.clone()).map(|()| self.handle(name.into()))
    }

    /// Has each run end by giving `variable` the value `next`.
    pub fn update(&self, variable: Value<'_>, next: Value<'_>) -> Result<()> {
        let names = (self.name(variable)?, self.name(next)?);
        self.assembly.borrow_mut().graph.updates.push(names);
        Ok(())
    }

    /// Has each run return `value` under `name`.
    pub fn output(&self, name: &str, value: Value<'_>) -> Result<()> {
        ensure!(
            !self.assembly.borrow().is_in_subgraph(),
            Value,
            "output `{name}` is within a branch or a loop"
        );
        if self.name(value)? != name {
            self.add(Node::new("identity", &[], &[name]), &[value.into()])?;
        }
        self.assembly.borrow_mut().graph.outputs.push(name.into());
        Ok(())
    }

    /// Adds a call of any op, and gives all its outputs.
    pub fn call(&self, op: &str, inputs: &[OpInput<Value<'_>>], args: Args) -> Result<Vec<Value<'_>>> {
        let mut node = Node::new(op, &[], &[]);
        node.args = args;
        self.add(node, inputs)
    }

    /// Adds an `if`. Each function is called once, to build its branch.
    pub fn cond<'g, const N: usize>(
        &'g self,
        condition: Value<'g>,
        then: impl FnOnce() -> Result<[Value<'g>; N]>,
        otherwise: impl FnOnce() -> Result<[Value<'g>; N]>,
    ) -> Result<[Value<'g>; N]> {
        let node = Node::new("if", &[], &[])
            .subgraph("then", self.subgraph([], |[]| then())?)
            .subgraph("else", self.subgraph([], |[]| otherwise())?);
        let outputs = self.add(node, &[condition.into()])?;
        Ok(std::array::from_fn(|position| outputs[position]))
    }

    /// Adds a `while` whose variables start as `initial`, and gives what they end as. Each function is called once.
    pub fn while_loop<'g, const N: usize>(
        &'g self,
        initial: [Value<'g>; N],
        condition: impl FnOnce([Value<'g>; N]) -> Result<Value<'g>>,
        body: impl FnOnce([Value<'g>; N]) -> Result<[Value<'g>; N]>,
    ) -> Result<[Value<'g>; N]> {
        let node = Node::new("while", &[], &[])
            .subgraph("condition", self.subgraph(initial, |variables| Ok([condition(variables)?]))?)
            .subgraph("body", self.subgraph(initial, body)?);
        let outputs = self.add(node, &initial.map(Into::into))?;
        Ok(std::array::from_fn(|position| outputs[position]))
    }

    /// The graph, to be compiled, differentiated or saved.
    pub fn finish(self) -> Graph {
        self.assembly.into_inner().graph
    }

    fn subgraph<'g, const N: usize, const M: usize>(
        &'g self,
        like: [Value<'g>; N],
        build: impl FnOnce([Value<'g>; N]) -> Result<[Value<'g>; M]>,
    ) -> Result<Subgraph> {
        let names =
            |values: &[Value<'_>]| values.iter().map(|&value| self.name(value)).collect::<Result<Vec<_>>>();
        let like = names(&like)?;
        let inputs = self.assembly.borrow_mut().begin_subgraph(&like)?;
        let outputs = build(std::array::from_fn(|position| self.handle(inputs[position].clone())));
        let outputs = outputs.and_then(|outputs| names(&outputs));
        // It must end even if it could not be built.
        let subgraph = self.assembly.borrow_mut().end_subgraph(outputs.clone().unwrap_or_default());
        outputs.and(subgraph)
    }

    fn add(&self, node: Node, inputs: &[OpInput<Value<'_>>]) -> Result<Vec<Value<'_>>> {
        let by_name = |input: &OpInput<Value<'_>>| {
            Ok(match input {
                OpInput::Value(value) => OpInput::Value(self.name(*value)?),
                OpInput::Array(array) => array.into(),
                OpInput::Number(number) => OpInput::Number(*number),
                OpInput::Absent => OpInput::Absent,
            })
        };
        let inputs = inputs.iter().map(by_name).collect::<Result<Vec<_>>>()?;
        let outputs = self.assembly.borrow_mut().add_node(node, &inputs)?;
        Ok(outputs.into_iter().map(|name| self.handle(name)).collect())
    }

    fn handle(&self, name: String) -> Value<'_> {
        let mut names = self.names.borrow_mut();
        names.push(name);
        Value { builder: self, position: names.len() - 1 }
    }

    fn name(&self, value: Value<'_>) -> Result<String> {
        ensure!(std::ptr::eq(self, value.builder), Value, "`{}` is a value of another graph", value.name());
        Ok(value.name())
    }
}

impl Value<'_> {
    /// Its name in the graph.
    pub fn name(self) -> String {
        self.builder.names.borrow()[self.position].clone()
    }

    /// Its dtype, if that is known before a run.
    pub fn dtype(self) -> Option<DType> {
        self.builder.assembly.borrow().linker.dtype(&self.name()).ok()?
    }

    /// Its extents, or `None` if even its rank is open. A name may be an expression, such as `past + 1`.
    pub fn shape(self) -> Option<Vec<Extent>> {
        self.builder.assembly.borrow().linker.shape(&self.name()).ok()?
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Value({}: {})", self.name(), self.builder.assembly.borrow().linker.describe(&self.name()))
    }
}

impl<'g> From<Value<'g>> for OpInput<Value<'g>> {
    fn from(value: Value<'g>) -> Self {
        Self::Value(value)
    }
}

impl Math for Value<'_> {
    fn apply(&self, op: &str, others: &[OpInput<Self>], args: Args) -> Result<Self> {
        first_output(op, &[&[(*self).into()], others].concat(), args)
    }
}

/// Adds a node to the graph of the first value among `inputs`.
fn first_output<'g>(op: &str, inputs: &[OpInput<Value<'g>>], args: Args) -> Result<Value<'g>> {
    let builder = inputs.iter().find_map(|input| match input {
        OpInput::Value(value) => Some(value.builder),
        _ => None,
    });
    let outputs = builder.map(|builder| builder.call(op, inputs, args)).transpose()?;
    outputs.into_iter().flatten().next().ok_or_else(|| error!(Value, "{op}: the node has no output"))
}

fn operator<'g>(op: &str, inputs: &[OpInput<Value<'g>>]) -> Result<Value<'g>> {
    first_output(op, inputs, Args::new())
}

ndgraph_runtime::arithmetic_operators!(operator, Value<'g>, Value<'g>, 'g);
