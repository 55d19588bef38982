//! Building a graph. `ndgraph/_graph.py` builds on `Definition`.

use std::path::PathBuf;

use ndgraph::{
    CompileOptions, DType, Extent, Graph, LaunchContext, NDArray, Node, Registry, Result, Subgraph,
};
use ndgraph_graph::Linker;
use ndgraph_ops::run::dense_copy;
use ndgraph_shape::{ensure, error};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    compiled::Compiled,
    failure::Outcome,
    inputs::Importer,
    process::{self, Between},
    values,
};

/// A graph, with its IR kept in step so that each node is checked and typed as it is added.
#[pyclass(module = "ndgraph._native")]
pub struct Definition {
    pub graph: Graph,
    linker: Linker,
    /// The subgraphs that are being built, the innermost last.
    open: Vec<Subgraph>,
    /// Where the search for an unused name starts.
    next_number: usize,
}

/// A finished subgraph, to be given to a node.
#[pyclass(module = "ndgraph._native", frozen)]
pub struct Fragment(Subgraph);

#[derive(FromPyObject, IntoPyObject)]
enum GivenExtent {
    Fixed(usize),
    Named(String),
}

fn unused_name(linker: &Linker, next_number: &mut usize, stem: &str) -> String {
    loop {
        let name = format!("{stem}_{next_number}");
        *next_number += 1;
        if !linker.contains(&name) {
            return name;
        }
    }
}

pub fn compile_options(precision: &str, without: &[String]) -> Result<CompileOptions> {
    let options = CompileOptions::new().precision(precision.parse()?);
    without.iter().try_fold(options, |options, pass| pass.parse().map(|pass| options.without(pass)))
}

impl Definition {
    pub fn of(graph: Graph) -> Result<Self> {
        Ok(Self {
            linker: graph.link(Registry::global())?,
            next_number: graph.nodes.len(),
            graph,
            open: Vec::new(),
        })
    }

    fn check_unused(&self, name: &str) -> Result<()> {
        ensure!(!self.linker.contains(name), Name, "the graph has a value called `{name}` already");
        Ok(())
    }

    fn push_constant(&mut self, name: Option<String>, array: NDArray) -> Result<String> {
        let name = name.unwrap_or_else(|| {
            let name = unused_name(&self.linker, &mut self.next_number, "constant");
            self.graph.literals.push(name.clone());
            name
        });
        self.check_unused(&name).and_then(|()| self.linker.constant(&name, array.clone()))?;
        self.graph.constants.push((name.clone(), array));
        Ok(name)
    }
}

#[pymethods]
impl Definition {
    #[new]
    fn new() -> Outcome<Self> {
        Ok(Self::of(Graph::new())?)
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, mmap: bool) -> Outcome<Self> {
        // SAFETY: the caller's promise, which `Graph.load` documents.
        let load = || if mmap { unsafe { Graph::load_mapped(path) } } else { Graph::load(path) };
        Ok(process::detach(py, || Self::of(load()?))?)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        Ok(process::detach(py, || self.graph.save(path))?)
    }

    fn __contains__(&self, name: &str) -> bool {
        self.linker.contains(name)
    }

    fn dtype(&self, name: &str) -> Outcome<Option<&'static str>> {
        Ok(self.linker.dtype(name)?.map(DType::name))
    }

    fn shape(&self, name: &str) -> Outcome<Option<Vec<Option<GivenExtent>>>> {
        let given = |extent| match extent {
            Extent::Fixed(extent) => Some(GivenExtent::Fixed(extent)),
            Extent::Named(name) => Some(GivenExtent::Named(name)),
            _ => None,
        };
        Ok(self.linker.shape(name)?.map(|shape| shape.into_iter().map(given).collect()))
    }

    fn add_input(&mut self, name: String, dtype: &str, shape: Vec<Option<GivenExtent>>) -> Outcome<()> {
        let extent = |extent| match extent {
            Some(GivenExtent::Fixed(extent)) => Extent::Fixed(extent),
            Some(GivenExtent::Named(name)) => Extent::Named(name),
            None => Extent::Any,
        };
        self.check_unused(&name)?;
        let added = Graph::new().input(name, dtype.parse()?, shape.into_iter().map(extent)).inputs;
        added.iter().try_for_each(|input| self.linker.input(input))?;
        self.graph.inputs.extend(added);
        Ok(())
    }

    /// It is copied, since a constant must not change once its graph is compiled.
    #[pyo3(signature = (value, name))]
    fn add_constant(&mut self, value: &Bound<'_, PyAny>, name: Option<String>) -> Outcome<String> {
        let array = dense_copy(&LaunchContext::CPU, &Importer::default().array(value)?)?;
        Ok(self.push_constant(name, array)?)
    }

    fn add_variable(&mut self, name: String, initial: &Bound<'_, PyAny>) -> Outcome<()> {
        let array = dense_copy(&LaunchContext::CPU, &Importer::default().array(initial)?)?;
        self.check_unused(&name).and_then(|()| self.linker.variable(&name, array.clone()))?;
        self.graph.variables.push((name, array));
        Ok(())
    }

    fn add_update(&mut self, variable: String, next: String) {
        self.graph.updates.push((variable, next));
    }

    fn add_carry(&mut self, output: String, input: String) {
        self.graph.carries.push((output, input));
    }

    #[getter]
    fn inputs(&self) -> Vec<String> {
        self.graph.inputs.iter().map(|input| input.name.clone()).collect()
    }

    /// Each input is a value's name, a number, or `None`. Without `outputs`, all of them get names of their own.
    #[pyo3(signature = (op, inputs, outputs, args, subgraphs))]
    fn add_node(
        &mut self,
        op: &str,
        inputs: Vec<Bound<'_, PyAny>>,
        outputs: Option<Vec<String>>,
        args: &Bound<'_, PyDict>,
        subgraphs: Vec<(String, PyRef<'_, Fragment>)>,
    ) -> Outcome<Vec<String>> {
        let mut node = Node::new(op, &[], &[]);
        node.args = values::args(op, Some(args))?;
        node.inputs = inputs.iter().map(|input| input.extract().ok()).collect();
        node.subgraphs = subgraphs.into_iter().map(|(name, fragment)| (name, fragment.0.clone())).collect();
        let dtypes: Vec<_> = node.inputs.iter().map(|name| self.linker.dtype(name.as_ref()?).ok()?).collect();
        let mut numbers = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            numbers.extend(values::scalar(input)?.map(|number| (position, number)));
        }
        for (position, array) in values::adapted(op, &numbers, dtypes.iter().copied())? {
            node.inputs[position] = Some(self.push_constant(None, array)?);
        }
        node.outputs = outputs.unwrap_or_default();
        node.outputs.iter().try_for_each(|name| self.check_unused(name))?;
        self.linker.add(&mut node, |linker| unused_name(linker, &mut self.next_number, op))?;
        let names = node.outputs.clone();
        self.open.last_mut().map_or(&mut self.graph.nodes, |subgraph| &mut subgraph.nodes).push(node);
        Ok(names)
    }

    /// Starts a subgraph, which takes all nodes until it ends. Gives the names of its inputs: one for each of `like`.
    fn begin_subgraph(&mut self, like: Vec<String>) -> Outcome<Vec<String>> {
        let mut subgraph = Subgraph::new(&[], &[]);
        subgraph.inputs =
            like.iter().map(|_| unused_name(&self.linker, &mut self.next_number, "variable")).collect();
        self.linker.enter(&subgraph.inputs, &like)?;
        self.open.push(subgraph.clone());
        Ok(subgraph.inputs)
    }

    fn end_subgraph(&mut self, outputs: Vec<String>) -> Outcome<Fragment> {
        let mut subgraph = self.open.pop().ok_or_else(|| error!(Value, "no subgraph has begun"))?;
        self.linker.leave();
        subgraph.outputs = outputs;
        Ok(Fragment(subgraph))
    }

    #[getter]
    fn outputs(&self) -> Vec<String> {
        self.graph.outputs.clone()
    }

    fn add_output(&mut self, name: String) {
        self.graph.outputs.push(name);
    }

    #[setter]
    fn set_outputs(&mut self, names: Vec<String>) {
        self.graph.outputs = names;
    }

    fn add_loss(&mut self, kind: &str, prediction: &str, target: &str) -> Outcome<()> {
        self.open
            .last()
            .map_or(Ok(()), |_| Err(error!(Value, "a loss cannot be added within a subgraph")))?;
        *self = Self::of(self.graph.clone().with_loss(kind.parse()?, prediction, target)?)?;
        Ok(())
    }

    fn gradients(&self, py: Python<'_>, of: &str, wrt: Vec<String>) -> Outcome<Self> {
        Ok(process::detach(py, || {
            Self::of(self.graph.gradients(of, &Vec::from_iter(wrt.iter().map(String::as_str)))?)
        })?)
    }

    fn compile(
        &self,
        py: Python<'_>,
        device: &str,
        precision: &str,
        without: Vec<String>,
    ) -> Outcome<Compiled> {
        let options = compile_options(precision, &without)?;
        Ok(Compiled(process::interruptibly(py, Between::Anything, || {
            self.graph.compile_with(device.parse()?, &options)
        })?))
    }
}
