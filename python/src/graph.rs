//! Building a graph. `ndgraph/_graph.py` builds on `Definition`.

use std::path::PathBuf;

use ndgraph::{
    CompileOptions, DType, Extent, Format, Graph, LaunchContext, Node, OpInput, Quantization,
    QuantizationReport, Result, Subgraph, TransducerDecoding,
};
use ndgraph_graph::Assembly;
use ndgraph_ops::run::dense_copy;
use ndgraph_shape::error;
use pyo3::{prelude::*, pybacked::PyBackedBytes, types::PyDict};

use crate::{
    compiled::Compiled,
    failure::Outcome,
    inputs::Importer,
    process::{self, Between},
    values::{self, GivenExtent, GivenShape, given_shape},
};

#[pyclass(module = "ndgraph._native")]
pub struct Definition(pub Assembly);

/// A finished subgraph, to be given to a node.
#[pyclass(module = "ndgraph._native", frozen)]
pub struct Fragment(Subgraph);

/// The fields of `QuantizationReport` in `ndgraph/_quantization.py`.
#[derive(IntoPyObject)]
struct Report {
    text: String,
    quantized: usize,
    left: Vec<(String, &'static str)>,
    bytes: [usize; 2],
    outputs: Vec<(String, [f64; 3])>,
    layers: Vec<(String, f64)>,
}

impl From<QuantizationReport> for Report {
    fn from(report: QuantizationReport) -> Self {
        let (text, QuantizationReport { quantized, left, bytes, outputs, layers, .. }) =
            (report.to_string(), report);
        let outputs =
            outputs.into_iter().map(|own| (own.name, [own.relative, own.largest, own.cosine])).collect();
        let layers = layers.into_iter().map(|own| (own.name, own.relative)).collect();
        Self { text, quantized, left, bytes, outputs, layers }
    }
}

pub fn compile_options(precision: &str, without: &[String]) -> Result<CompileOptions> {
    let options = CompileOptions::new().precision(precision.parse()?);
    without.iter().try_fold(options, |options, pass| pass.parse().map(|pass| options.without(pass)))
}

impl Definition {
    pub fn of(graph: Graph) -> Result<Self> {
        Assembly::of(graph).map(Self)
    }
}

#[pymethods]
impl Definition {
    #[new]
    fn new() -> Self {
        Self(Assembly::default())
    }

    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, format: Option<&str>, mmap: bool) -> Outcome<Self> {
        let format = format.map_or_else(|| Format::of(&path), str::parse)?;
        let load = || match mmap {
            // SAFETY: the caller's promise, which `Graph.load` documents.
            true => unsafe { Graph::load_mapped_as(path, format) },
            false => Graph::load_as(path, format),
        };
        Ok(process::detach(py, || Self::of(load()?))?)
    }

    /// Without a `format`, the extension of `name` gives it.
    #[staticmethod]
    fn from_bytes(
        py: Python<'_>,
        bytes: PyBackedBytes,
        format: Option<&str>,
        name: PathBuf,
    ) -> Outcome<Self> {
        let unknown =
            |_| error!(Value, "give the `format` of these bytes: \"json\", \"onnx\" or \"samediff\"");
        let format = format.map_or_else(|| Format::of(&name).map_err(unknown), str::parse)?;
        Ok(process::detach(py, || Self::of(Graph::from_bytes(bytes, format)?))?)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        Ok(process::detach(py, || self.0.graph.save(path))?)
    }

    fn __contains__(&self, name: &str) -> bool {
        self.0.linker.contains(name)
    }

    fn dtype(&self, name: &str) -> Outcome<Option<&'static str>> {
        Ok(self.0.linker.dtype(name)?.map(DType::name))
    }

    fn shape(&self, name: &str) -> Outcome<Option<GivenShape>> {
        Ok(self.0.linker.shape(name)?.map(given_shape))
    }

    fn add_input(&mut self, name: &str, dtype: &str, shape: GivenShape) -> Outcome<()> {
        let extent = |extent| match extent {
            Some(GivenExtent::Fixed(extent)) => Extent::Fixed(extent),
            Some(GivenExtent::Named(name)) => Extent::Named(name),
            None => Extent::Any,
        };
        Ok(self.0.add_input(name, dtype.parse()?, shape.into_iter().map(extent).collect())?)
    }

    /// It is copied, since a constant must not change once its graph is compiled.
    #[pyo3(signature = (value, name))]
    fn add_constant(&mut self, value: &Bound<'_, PyAny>, name: Option<String>) -> Outcome<String> {
        let array = dense_copy(&LaunchContext::CPU, &Importer::default().array(value)?)?;
        Ok(self.0.add_constant(name, array)?)
    }

    fn add_variable(&mut self, name: &str, initial: &Bound<'_, PyAny>) -> Outcome<()> {
        let array = dense_copy(&LaunchContext::CPU, &Importer::default().array(initial)?)?;
        Ok(self.0.add_variable(name, array)?)
    }

    fn add_update(&mut self, variable: String, next: String) {
        self.0.graph.updates.push((variable, next));
    }

    fn add_carry(&mut self, output: String, input: String) {
        self.0.graph.carries.push((output, input));
    }

    #[getter]
    fn inputs(&self) -> Vec<String> {
        self.0.graph.inputs.iter().map(|input| input.name.clone()).collect()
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
        node.subgraphs = subgraphs.into_iter().map(|(name, fragment)| (name, fragment.0.clone())).collect();
        node.outputs = outputs.unwrap_or_default();
        let input = |given: &Bound<'_, PyAny>| {
            let named = || given.extract().map_or(OpInput::Absent, OpInput::Value);
            Ok(values::scalar(given)?.map_or_else(named, OpInput::Number))
        };
        Ok(self.0.add_node(node, &inputs.iter().map(input).collect::<PyResult<Vec<_>>>()?)?)
    }

    fn begin_subgraph(&mut self, like: Vec<String>) -> Outcome<Vec<String>> {
        Ok(self.0.begin_subgraph(&like)?)
    }

    fn end_subgraph(&mut self, outputs: Vec<String>) -> Outcome<Fragment> {
        Ok(Fragment(self.0.end_subgraph(outputs)?))
    }

    #[getter]
    fn outputs(&self) -> Vec<String> {
        self.0.graph.outputs.clone()
    }

    fn add_output(&mut self, name: String) {
        self.0.graph.outputs.push(name);
    }

    #[setter]
    fn set_outputs(&mut self, names: Vec<String>) {
        self.0.graph.outputs = names;
    }

    fn add_loss(&mut self, kind: &str, prediction: &str, target: &str) -> Outcome<()> {
        if self.0.is_in_subgraph() {
            return Err(error!(Value, "a loss cannot be added within a subgraph").into());
        }
        *self = Self::of(self.0.graph.clone().with_loss(kind.parse()?, prediction, target)?)?;
        Ok(())
    }

    fn gradients(&self, py: Python<'_>, of: &str, wrt: Vec<String>) -> Outcome<Self> {
        Ok(process::detach(py, || {
            Self::of(self.0.graph.gradients(of, &Vec::from_iter(wrt.iter().map(String::as_str)))?)
        })?)
    }

    #[pyo3(signature = (scheme, batches, exclude, block_size, worst_layers, device))]
    fn quantize(
        &self,
        scheme: &str,
        batches: &Bound<'_, PyAny>,
        exclude: Vec<String>,
        block_size: Option<usize>,
        worst_layers: usize,
        device: &str,
    ) -> Outcome<(Self, Report)> {
        let mut settings =
            Quantization::new(scheme.parse()?).worst_layers(worst_layers).device(device.parse()?);
        settings = block_size.into_iter().fold(settings, Quantization::block_size);
        settings = exclude.into_iter().fold(settings, Quantization::exclude);
        let mut copies = Vec::new();
        for batch in batches.try_iter()? {
            let feeds = batch?.extract::<Vec<(String, Bound<'_, PyAny>)>>()?.into_iter();
            let copy = |(name, value): (String, Bound<'_, PyAny>)| -> Outcome<_> {
                Ok((name, dense_copy(&LaunchContext::CPU, &Importer::default().array(&value)?)?))
            };
            copies.push(feeds.map(copy).collect::<Outcome<Vec<_>>>()?);
        }
        let feeds = copies
            .iter()
            .map(|batch| Vec::from_iter(batch.iter().map(|(name, array)| (name.as_str(), array))));
        let feeds = Vec::from_iter(feeds);
        process::interruptibly(batches.py(), Between::Anything, || {
            let (graph, report) =
                self.0.graph.quantize(&settings, &Vec::from_iter(feeds.iter().map(Vec::as_slice)))?;
            Ok((Self::of(graph)?, Report::from(report)))
        })
    }

    /// This graph is the predictor.
    fn transducer_decoder(
        &self,
        joint: &Self,
        blank: i64,
        durations: Vec<u32>,
        max_symbols: u32,
        window: u32,
        streaming: bool,
    ) -> Outcome<Self> {
        let decoding = TransducerDecoding::new().blank(blank).durations(durations).max_symbols(max_symbols);
        Ok(Self::of(decoding.window(window).streaming(streaming).graph(&self.0.graph, &joint.0.graph)?)?)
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
            self.0.graph.compile_with(device.parse()?, &options)
        })?))
    }
}
