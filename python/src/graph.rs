//! Building a graph. `ndgraph/_graph.py` builds on `Definition`.

use std::{collections::HashMap, path::PathBuf};

use ndgraph::{
    ArrayType, CompileOptions, DType, Device, Dim, ErrorKind, Extent, Graph, LaunchContext, NDArray, Node,
    Registry, Result, Shape, op::Call,
};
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

/// What is known of a value while its graph is being built.
#[derive(Clone)]
struct Known {
    /// Where the op cannot tell yet, that of its first input.
    dtype: Option<DType>,
    full: Option<ArrayType>,
    constant: Option<NDArray>,
}

impl From<ArrayType> for Known {
    fn from(full: ArrayType) -> Self {
        Self { dtype: Some(full.dtype), full: Some(full), constant: None }
    }
}

#[pyclass(module = "ndgraph._native")]
#[derive(Default)]
pub struct Definition {
    graph: Graph,
    values: HashMap<String, Known>,
}

#[derive(FromPyObject)]
enum GivenExtent {
    Fixed(usize),
    Named(String),
}

impl Definition {
    fn of(graph: Graph) -> Result<Self> {
        let validated = graph.validate()?;
        let names = graph
            .inputs
            .iter()
            .map(|input| &input.name)
            .chain(graph.nodes.iter().flat_map(|node| &node.outputs));
        let names = names.chain(graph.variables.iter().map(|variable| &variable.0));
        let known = |name: &String, constant: Option<&NDArray>| {
            let full = validated.value_type(name).cloned();
            (
                name.clone(),
                Known { dtype: full.as_ref().map(|full| full.dtype), full, constant: constant.cloned() },
            )
        };
        let constants = graph.constants.iter().map(|(name, array)| known(name, Some(array)));
        let values = names.map(|name| known(name, None)).chain(constants).collect();
        Ok(Self { graph, values })
    }

    /// Records a value under `name`, or else under `stem` and a number.
    fn declare(&mut self, name: Option<String>, stem: &str, known: Known) -> Result<String> {
        let mut numbered = (self.values.len()..).map(|number| format!("{stem}_{number}"));
        let name = name.or_else(|| numbered.find(|name| !self.values.contains_key(name))).unwrap_or_default();
        ensure!(!self.values.contains_key(&name), Name, "the graph has a value called `{name}` already");
        self.values.insert(name.clone(), known);
        Ok(name)
    }

    fn push_constant(&mut self, name: Option<String>, array: NDArray) -> Result<String> {
        let known = Known { constant: Some(array.clone()), ..ArrayType::from(array.shape_info()).into() };
        let name = self.declare(name, "constant", known)?;
        self.graph.constants.push((name.clone(), array));
        Ok(name)
    }

    fn known(&self, name: &str) -> Result<&Known> {
        self.values.get(name).ok_or_else(|| error!(Name, "the graph has no value `{name}`"))
    }

    /// The types of a node's outputs, unless they depend on values.
    fn infer(&self, node: &Node) -> Result<Option<Vec<ArrayType>>> {
        let resolved = Registry::global().resolve(&node.op)?;
        let mut inputs = node
            .inputs
            .iter()
            .map(|name| name.as_deref().map(|name| self.known(name)).transpose())
            .collect::<Result<Vec<_>>>()?;
        resolved.reorder(&mut inputs);
        if inputs.iter().flatten().any(|input| input.full.is_none()) {
            return Ok(None);
        }
        let types: Vec<_> = inputs.iter().map(|&input| input?.full.clone()).collect();
        let arrays: Vec<_> = inputs.iter().map(|&input| input?.constant.as_ref()).collect();
        match resolved.op.infer(&Call::new(resolved.op.bind(&node.args), Device::Cpu, &types, &arrays)) {
            Err(error) if error.kind() == ErrorKind::Undetermined => Ok(None),
            types => types.map(|types| Some(types.to_vec())).map_err(|error| error.context(&node.op)),
        }
    }
}

#[pymethods]
impl Definition {
    #[new]
    fn new() -> Self {
        Self::default()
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
        self.values.contains_key(name)
    }

    fn dtype(&self, name: &str) -> Outcome<Option<&'static str>> {
        Ok(self.known(name)?.dtype.map(DType::name))
    }

    fn add_input(&mut self, name: String, dtype: &str, shape: Vec<Option<GivenExtent>>) -> Outcome<()> {
        let (extents, dims): (Vec<_>, Vec<_>) = shape
            .into_iter()
            .map(|extent| match extent {
                Some(GivenExtent::Fixed(extent)) => (Extent::Fixed(extent), Dim::Known(extent)),
                Some(GivenExtent::Named(name)) => (Extent::Named(name), Dim::Unknown),
                None => (Extent::Any, Dim::Unknown),
            })
            .unzip();
        let full = ArrayType::new(dtype.parse()?, dims.into_iter().collect::<Shape>());
        let name = self.declare(Some(name), "", full.clone().into())?;
        self.graph = std::mem::take(&mut self.graph).input(name, full.dtype, extents);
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
        let name = self.declare(Some(name), "", ArrayType::from(array.shape_info()).into())?;
        self.graph.variables.push((name, array));
        Ok(())
    }

    fn add_update(&mut self, variable: String, next: String) {
        self.graph.updates.push((variable, next));
    }

    /// Each input is a value's name, a number, or `None`. Without `outputs`, all of them get names of their own.
    #[pyo3(signature = (op, inputs, outputs, args))]
    fn add_node(
        &mut self,
        op: &str,
        inputs: Vec<Bound<'_, PyAny>>,
        outputs: Option<Vec<String>>,
        args: &Bound<'_, PyDict>,
    ) -> Outcome<Vec<String>> {
        let mut node = Node::new(op, &[], &[]);
        node.args = values::args(op, Some(args))?;
        node.inputs = inputs.iter().map(|input| input.extract().ok()).collect();
        let dtypes: Vec<_> =
            node.inputs.iter().map(|name| self.values.get::<String>(name.as_ref()?)?.dtype).collect();
        let mut numbers = Vec::new();
        for (position, input) in inputs.iter().enumerate() {
            numbers.extend(values::scalar(input)?.map(|number| (position, number)));
        }
        for (position, array) in values::adapted(op, &numbers, dtypes.iter().copied())? {
            node.inputs[position] = Some(self.push_constant(None, array)?);
        }
        let types = self.infer(&node)?.unwrap_or_default();
        let names = outputs
            .map_or_else(|| vec![None; types.len().max(1)], |names| names.into_iter().map(Some).collect());
        let guess = Known { dtype: dtypes.iter().find_map(|&dtype| dtype), full: None, constant: None };
        for (position, name) in names.into_iter().enumerate() {
            let known = types.get(position).cloned().map_or_else(|| guess.clone(), Known::from);
            node.outputs.push(self.declare(name, op, known)?);
        }
        self.graph.nodes.push(node.clone());
        Ok(node.outputs)
    }

    #[getter]
    fn outputs(&self) -> Vec<String> {
        self.graph.outputs.clone()
    }

    #[setter]
    fn set_outputs(&mut self, names: Vec<String>) {
        self.graph.outputs = names;
    }

    fn gradients(&self, py: Python<'_>, of: &str, wrt: Vec<String>) -> Outcome<Self> {
        let mut graph = self.graph.clone();
        graph.outputs = vec![of.into()];
        Ok(process::detach(py, || {
            Self::of(graph.gradients(of, &Vec::from_iter(wrt.iter().map(String::as_str)))?)
        })?)
    }

    fn compile(
        &self,
        py: Python<'_>,
        device: &str,
        precision: &str,
        without: Vec<String>,
    ) -> Outcome<Compiled> {
        let options = CompileOptions::new().precision(precision.parse()?);
        let options = without
            .iter()
            .try_fold(options, |options, pass| pass.parse().map(|pass| options.without(pass)))?;
        Ok(Compiled(process::interruptibly(py, Between::Anything, || {
            self.graph.compile_with(device.parse()?, &options)
        })?))
    }
}
