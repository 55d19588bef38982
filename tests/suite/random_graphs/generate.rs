//! Growing a valid graph from the samples in the registry's records.
//!
//! Each node is called as it is added, which shows that it is valid and gives its expected values. It is also called on
//! two slightly disturbed copies of its inputs, and is left out if it would magnify a change of rounding.

mod rows;

use std::{collections::HashMap, fmt, sync::Arc};

use ndgraph::{Args, Caller, DType, DTypeSet, Device, Extent, Graph, NDArray, Node, Registry, op::Op};
use ndgraph_ops::matrix::{Layout, disagreement, example_calls};
use ndgraph_runtime::Scalar;

use crate::support::Random;

const MOST_ELEMENTS: usize = 5000;
const EXTENTS: [usize; 16] = [0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 5, 8, 17, 260];
const FLOATS: [DType; 8] = {
    use DType::*;
    [Float64, Float64, Float64, Float32, Float32, Float32, Float16, BFloat16]
};
/// The ops that passes look for, and those that make awkward views, are drawn more often.
const FAVOURITES: &str = "add add multiply subtract relu gelu cast cast matmul matmul xw_plus_b conv2d batchnorm reduce_sum \
                          reduce_mean reduce_max argmax softmax layer_norm permute transpose reshape reverse concat stack \
                          slice strided_slice broadcast_to expand_dims split gather shape_of select tile pad";

/// A value, and its two disturbed copies.
type Copies = [NDArray; 3];

#[derive(Clone, Default)]
pub struct Case {
    values: HashMap<String, Copies>,
    /// Those that no node gives, each with whether it is fed rather than constant.
    given: Vec<(String, bool)>,
    pub nodes: Vec<Node>,
    outputs: Vec<String>,
    /// The narrowest float that any value has.
    epsilon: f64,
    /// Whether it is to run on a GPU, whose functions may round otherwise than the CPU's.
    is_for_gpu: bool,
}

pub fn epsilon(dtype: DType) -> f64 {
    [(DType::Float16, 1e-3), (DType::BFloat16, 8e-3), (DType::Float32, 1e-6), (DType::Float64, 1e-14)]
        .iter()
        .find_map(|entry| (entry.0 == dtype).then_some(entry.1))
        .unwrap_or(0.0)
}

impl Case {
    pub fn graph(&self) -> Graph {
        let mut graph = Graph::new();
        for (name, is_fed) in &self.given {
            let array = self.value(name);
            let extent = |&extent: &usize| match (extent + self.nodes.len()) % 3 {
                0 => Extent::Any,
                1 => Extent::Named(format!("n{extent}")),
                _ => extent.into(),
            };
            graph = match is_fed {
                true => graph.input(name, array.dtype(), array.shape().iter().map(extent)),
                false => graph.constant(name, array.clone()),
            };
        }
        (graph.nodes, graph.outputs) = (self.nodes.clone(), self.outputs.clone());
        graph
    }

    pub fn feeds(&self) -> Vec<(&str, &NDArray)> {
        self.given.iter().filter(|given| given.1).map(|(name, _)| (name.as_str(), self.value(name))).collect()
    }

    pub fn value(&self, name: &str) -> &NDArray {
        &self.values[name][0]
    }

    /// Well above what the disturbed copies may differ by.
    pub fn tolerance(&self, dtype: DType) -> f64 {
        if dtype.is_float() { 4.0 * self.allowed_drift() } else { 0.0 }
    }

    fn allowed_drift(&self) -> f64 {
        (self.epsilon * 300.0).min(0.05)
    }

    /// Each case with an output less, or with a node's results fed instead.
    pub fn simplifications(&self) -> impl Iterator<Item = Self> {
        let without_output = (0..self.outputs.len()).filter(|_| self.outputs.len() > 1).map(|position| {
            let mut case = self.clone();
            case.outputs.remove(position);
            case
        });
        without_output.chain((0..self.nodes.len()).map(|position| {
            let mut case = self.clone();
            case.given.extend(case.nodes.remove(position).outputs.into_iter().map(|name| (name, true)));
            case
        }))
    }

    fn give(&mut self, array: NDArray, random: &mut Random) -> String {
        let (name, layout) = (
            format!("v{}", self.values.len()),
            random.pick(&[
                Layout::C,
                Layout::C,
                Layout::F,
                Layout::Strided,
                Layout::Reversed,
                Layout::Offset,
            ]),
        );
        let array = layout.arrange(array.dtype(), array.shape(), &array.to_scalars().unwrap()).unwrap();
        self.epsilon = self.epsilon.max(epsilon(array.dtype()));
        self.given.push((name.clone(), random.chance(2)));
        self.values.insert(name.clone(), [(); 3].map(|()| array.clone()));
        name
    }

    /// Adds the node, unless it is refused, is too large or unsteady, or gives a value that is not finite.
    fn try_add(
        &mut self,
        op: &Op,
        inputs: Vec<Option<String>>,
        args: Args,
        random: &mut Random,
    ) -> Option<()> {
        let caller = |copy: usize| {
            let arrays = inputs.iter().map(|name| Some(&self.values[name.as_ref()?][copy]));
            Caller::new(op.name()).inputs(arrays).args(args.clone())
        };
        let is_small = |output: &ndgraph::ArrayType| {
            output.shape.iter().map(|dim| dim.known().unwrap_or(1).max(1)).fold(1, usize::saturating_mul)
                <= MOST_ELEMENTS
        };
        caller(0).infer().ok().filter(|types| types.iter().all(is_small))?;
        // An op that works in place gets outputs of its own, as it does in a graph.
        let [exact, first, second] = [0, 1, 2].map(|copy| caller(copy).out(None).run().ok());
        let mut outputs = Vec::new();
        for ((exact, first), second) in exact?.into_iter().zip(first?).zip(second?) {
            let (values, own) = (exact.to_scalars().unwrap(), epsilon(exact.dtype()));
            let largest = values.iter().try_fold(0f64, |most, value| {
                (value.to_f64().abs() < 1e4).then(|| most.max(value.to_f64().abs()))
            })?;
            // A formula is rounded alike whether or not it is fused, but a sum is not, nor a half beside one.
            let noise = |value: f64| match op.is_elementwise() {
                true if exact.dtype() != exact.dtype().accumulator() => own * value,
                true if self.is_for_gpu && value.fract() != 0.0 => own * value,
                true => 0.0,
                // The sign of a sum that is zero depends on the order of its terms too.
                false => own * largest.max(1e-3),
            };
            let signs = random.below(1 << 30) as u64;
            let copies = [(first, 1.0), (second, -1.0)]
                .map(|(copy, sign)| disturbed(&copy, |value| sign * noise(value), Random(signs)));
            let drift = if own > 0.0 { self.allowed_drift() } else { 0.0 };
            copies.iter().all(|copy| disagreement(copy, &exact, drift).unwrap().is_none()).then_some(())?;
            let [first, second] = copies;
            outputs.push((own, [exact, first, second]));
        }
        let mut node = Node::new(op.name(), &[], &[]);
        (node.inputs, node.args) = (inputs, args);
        for (own, copies) in outputs {
            self.epsilon = self.epsilon.max(own);
            node.outputs.push(format!("v{}", self.values.len()));
            self.values.insert(format!("v{}", self.values.len()), copies);
        }
        self.nodes.push(node);
        Some(())
    }

    /// One of the values so far, the latest most often.
    fn recent(&self, random: &mut Random) -> String {
        let reach = [1, 1, 3, usize::MAX][random.below(4)].min(self.values.len());
        format!("v{}", self.values.len() - 1 - random.below(reach))
    }
}

/// Each float moved up or down by the `noise` of its value.
pub fn disturbed(array: &NDArray, mut noise: impl FnMut(f64) -> f64, mut signs: Random) -> NDArray {
    if !array.dtype().is_float() {
        return array.clone();
    }
    let values = array.to_scalars().unwrap().into_iter().map(Scalar::to_f64);
    let values = values.map(|value| Scalar::Float(value + noise(value) * signs.pick(&[1.0, -1.0])));
    NDArray::from_scalars(array.dtype(), array.shape(), values).unwrap()
}

fn random_array(dtype: DType, shape: &[usize], random: &mut Random) -> NDArray {
    let values =
        (0..shape.iter().product()).map(|_: usize| Scalar::Float(random.below(6001) as f64 / 1000.0 - 3.0));
    NDArray::from_scalars(dtype, shape, Vec::from_iter(values)).unwrap()
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_read = |name: &String| self.nodes.iter().any(|node| node.inputs.contains(&Some(name.clone())));
        for (name, is_fed) in self.given.iter().filter(|given| is_read(&given.0)) {
            let (kind, array) = (if *is_fed { "input" } else { "constant" }, self.value(name));
            writeln!(f, "  {kind} {name}: {} with strides {:?}", array.shape_info(), array.strides())?;
        }
        self.nodes.iter().try_for_each(|node| {
            writeln!(f, "  {:?} = {}{:?} {:?}", node.outputs, node.op, node.inputs, node.args)
        })?;
        write!(f, "  outputs {:?}", self.outputs)
    }
}

/// The ops to draw from: formulas, favourites and all.
pub struct Vocabulary([Vec<Arc<Op>>; 3]);

impl Vocabulary {
    pub fn new() -> Self {
        let registry = Registry::global();
        let all: Vec<_> = registry
            .ops()
            .unwrap()
            .into_iter()
            .filter(|op| !op.name().starts_with("test_") && !op.is_graph_only())
            .collect();
        let formulas = all.iter().filter(|op| op.is_elementwise()).cloned().collect();
        Self([formulas, FAVOURITES.split_whitespace().map(|name| registry.get(name).unwrap()).collect(), all])
    }

    pub fn case(&self, seed: u64, device: Device) -> Case {
        let (random, mut case) =
            (&mut Random(seed), Case { is_for_gpu: device != Device::Cpu, ..Case::default() });
        let float = *random.pick(&FLOATS);
        let shape: Vec<_> = (0..random.below(5)).map(|_| *random.pick(&EXTENTS)).collect();
        let shape = if shape.iter().product::<usize>() > MOST_ELEMENTS { &shape[..1] } else { &shape };
        case.give(random_array(float, shape, random), random);
        case.given[0].1 = true;
        for _ in 0..4 + random.below(24) {
            let ops = &self.0[[0, 1, 1, 2][random.below(4)]];
            grow(&mut case, &random.pick(ops).clone(), float, random);
        }
        let is_read = |name: &String| case.nodes.iter().any(|node| node.inputs.contains(&Some(name.clone())));
        let names = (0..case.values.len()).rev().map(|number| format!("v{number}"));
        let is_wanted =
            |(age, name): &(usize, String)| *age == 0 || random.chance(if is_read(name) { 10 } else { 1 });
        case.outputs = names.enumerate().filter(is_wanted).map(|entry| entry.1).collect();
        case
    }
}

/// Adds a call like one of the op's samples, on as many earlier values as it will take.
fn grow(case: &mut Case, op: &Op, float: DType, random: &mut Random) {
    if random.chance(8)
        && let Some(again) = case.nodes.last().cloned()
    {
        case.try_add(&Registry::global().get(&again.op).unwrap(), again.inputs, again.args, random);
        return;
    }
    let examples = example_calls(op, float);
    let Some((arrays, mut args)) = examples.get(random.below(examples.len().max(1))).cloned() else { return };
    if op.name() == "cast" {
        args = args.with("dtype", *random.pick(&Vec::from_iter(DTypeSet::ALL.iter().chain([float; 8]))));
    }
    for attempt in 0..4 {
        let (mut trial, first) = (case.clone(), case.recent(random));
        let mut input = |(position, example): (usize, &Option<NDArray>)| {
            let (example, model) = (example.as_ref()?, case.value(&first));
            let is_data = example.dtype().is_float() || op.is_elementwise();
            Some(match (attempt, position) {
                (0..3, 0) if is_data => first.clone(),
                (0, _) if is_data => case.recent(random),
                // An operand that broadcasts along the last axes, or that a product can take.
                (1, _) if is_data => {
                    let last = &model.shape()[model.rank().saturating_sub(random.below(3))..];
                    let shape = if op.is_elementwise() {
                        last.to_vec()
                    } else {
                        vec![model.shape().last().map_or(1, |&last| last.min(17)); example.rank().min(2)]
                    };
                    trial.give(random_array(model.dtype(), &shape, random), random)
                }
                _ => trial.give(example.clone(), random),
            })
        };
        let inputs = arrays.iter().enumerate().map(&mut input).collect();
        if trial.try_add(op, inputs, args.clone(), random).is_some() {
            return *case = trial;
        }
    }
}
