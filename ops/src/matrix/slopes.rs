//! Checking an op's gradient against finite differences of the op itself, in float64.
//!
//! Each input is moved a little along one random direction, so a check costs two calls however large the input is,
//! and an error in any element shows. A second derivative is checked as the gradient of the op's gradient node.

use std::{fmt, sync::Arc};

use ndgraph_runtime::{Device, LaunchContext, NDArray, Scalar};
use ndgraph_shape::{DType, ErrorKind, Result, bail, ensure};

use super::{
    Cell, Layout, Typing,
    cases::{Case, is_small, unit_random},
    typings,
};
use crate::{
    Args, Registry,
    gradient::{Forward, Gradients, node},
    record::{Op, Sample},
    run::{Arrays, Backend, Eager, Inputs, Request, Scope, Sizing},
};

const STEP: f64 = 1e-6;
/// Relative to the sum of the terms' magnitudes.
const TOLERANCE: f64 = 1e-6;
/// Outputs past these are only checked together.
const OUTPUTS_CHECKED_ALONE: usize = 4;

/// Whether an op can be differentiated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GradientStatus {
    /// It has a gradient.
    Present,
    /// No gradient flows through it, so it counts as a constant.
    Stopped,
    /// Asking for its gradient is an error.
    Missing,
}

impl fmt::Display for GradientStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["yes", "none flows", "missing"][*self as usize])
    }
}

impl GradientStatus {
    /// That of `op`, whose first sample shows whether its outputs are floats and its parts have gradients.
    pub fn of(registry: &Registry, op: &Arc<Op>) -> Self {
        if !(0..op.inputs.len()).any(|position| op.passes_gradient_to(position)) {
            return Self::Stopped;
        }
        let rehearse = |(sample, typing)| SlopeSubject::new(registry, op, sample, 0, &typing)?.rehearse();
        match op.samples.first().zip(typings::widest(op)).map(rehearse) {
            Some(Ok(false)) => Self::Stopped,
            Some(Err(error)) if error.kind() == ErrorKind::Unsupported => Self::Missing,
            _ if op.lacks_gradient() => Self::Missing,
            _ => Self::Present,
        }
    }

    /// That of the gradient of `op`, as far as its first sample shows.
    pub fn of_second_order(registry: &Registry, op: &Arc<Op>) -> Self {
        let first = Self::of(registry, op);
        let rehearse = |(sample, typing)| {
            SlopeSubject::new(registry, op, sample, 0, &typing)?
                .of_gradient()?
                .map(|subject| subject.rehearse())
                .transpose()
        };
        match op.samples.first().zip(typings::widest(op)).filter(|_| first == Self::Present).map(rehearse) {
            Some(Err(error)) if error.kind() == ErrorKind::Unsupported => Self::Missing,
            _ => first,
        }
    }
}

pub(super) fn cell(registry: &Registry, op: &Arc<Op>, device: Device) -> Cell {
    let (mut failures, mut compared) = (Vec::new(), 0);
    let typing = typings::widest(op);
    for ((number, sample), typing) in op.samples.iter().enumerate().zip(typing.iter().cycle()) {
        match SlopeSubject::new(registry, op, sample, number, typing)
            .and_then(|subject| subject.check(device))
        {
            Ok(count) => compared += count,
            Err(error) => failures.push(format!("gradient, sample {number}: {error}")),
        }
        let second = || {
            SlopeSubject::new(registry, op, sample, number, typing)?
                .of_gradient()?
                .map(|subject| subject.check(device))
                .transpose()
        };
        if let Some(Err(error)) = is_small(sample).then(second)
            && error.kind() != ErrorKind::Unsupported
        {
            failures.push(format!("second derivative, sample {number}: {error}"));
        }
    }
    // Halves are too coarse for finite differences, but show whether the gradient mixes dtypes as its parts allow.
    let halves = typings::preferring(op, DType::Float16);
    for ((number, sample), typing) in op.samples.iter().enumerate().zip(halves.iter().cycle()) {
        if is_small(sample)
            && let Err(error) =
                SlopeSubject::new(registry, op, sample, number, typing).and_then(|subject| subject.rehearse())
        {
            failures.push(format!("gradient, sample {number} in float16: {error}"));
        }
    }
    if compared == 0 && failures.is_empty() {
        failures.push("gradient: the record has no float64 sample at which the op is smooth".into());
    }
    Cell {
        op: op.name.clone(),
        dtypes: vec![DType::Float64],
        is_declared: true,
        is_gradient: true,
        layouts: vec![Layout::C, Layout::Reversed, Layout::F],
        failures,
    }
}

struct SlopeSubject<'a> {
    registry: &'a Registry,
    op: Arc<Op>,
    args: Args,
    inputs: Vec<Option<NDArray>>,
}

/// One request for gradients.
struct Trial {
    /// The outputs that are given gradients.
    seeded: Vec<usize>,
    gradients: Gradients,
    /// The one input that was wanted, unless all were.
    only: Option<usize>,
}

fn is_float64(array: &NDArray) -> bool {
    array.dtype() == DType::Float64 && !array.is_empty()
}

/// Random numbers from 0.5 to 1 in magnitude, and zeros where `values` are not finite.
fn weights(values: &[f64], stream: u64) -> Vec<f64> {
    let weight = |(index, value): (u64, &f64)| {
        let unit = unit_random((stream + 1000) << 32 | index);
        if !value.is_finite() {
            0.0
        } else if unit < 0.5 {
            unit - 1.0
        } else {
            unit
        }
    };
    (0..).zip(values).map(weight).collect()
}

/// The products of `weights` and `values`, but for those of weight 0.
fn terms<'a>(weights: &'a [f64], values: impl Iterator<Item = f64> + 'a) -> impl Iterator<Item = f64> + 'a {
    weights.iter().zip(values).filter(|(weight, _)| **weight != 0.0).map(|(weight, value)| weight * value)
}

fn arranged(layout: Layout, like: &NDArray, values: &[f64]) -> Result<NDArray> {
    layout.arrange(
        DType::Float64,
        like.shape(),
        &values.iter().copied().map(Scalar::Float).collect::<Vec<_>>(),
    )
}

/// The values of each float64 array, and none for others.
fn floats(arrays: &[NDArray]) -> Result<Vec<Vec<f64>>> {
    arrays.iter().map(|array| if is_float64(array) { array.to_vec() } else { Ok(Vec::new()) }).collect()
}

impl<'a> SlopeSubject<'a> {
    fn new(
        registry: &'a Registry,
        op: &Arc<Op>,
        sample: &Sample,
        number: usize,
        typing: &Typing,
    ) -> Result<Self> {
        let case = Case { sample: sample.clone(), layout: Layout::C, number, is_derived: false };
        Ok(Self {
            registry,
            op: Arc::clone(op),
            args: typing.apply(&sample.args, |dtype| dtype),
            inputs: case.inputs(typing)?,
        })
    }

    /// The call of the op's gradient node on random gradients of its first float output, if it has one.
    fn of_gradient(self) -> Result<Option<Self>> {
        let results = self.forward(&mut Eager::new(&LaunchContext::CPU, &self.op.name), &self.inputs)?;
        let is_wanted =
            |&at: &usize| self.op.passes_gradient_to(at) && self.inputs[at].as_ref().is_some_and(is_float64);
        let wrt: Vec<_> = (0..self.inputs.len()).filter(is_wanted).collect();
        let Some(seeded) = results.iter().position(is_float64).filter(|_| !wrt.is_empty()) else {
            return Ok(None);
        };
        let upstream = arranged(Layout::C, &results[seeded], &weights(&results[seeded].to_vec()?, 900))?;
        let mut inputs = self.inputs;
        inputs.resize(node::input_count(&self.op, inputs.len()), None);
        inputs.extend(results.iter().map(|result| node::reads_outputs(&self.op).then(|| result.clone())));
        inputs.extend((0..results.len()).map(|at| (at == seeded).then(|| upstream.clone())));
        let (args, op) =
            (node::args(&self.op, &self.args, &wrt, results.len()), Arc::new(node::derive(self.op)?));
        Ok(Some(Self { registry: self.registry, op, args, inputs }))
    }

    fn forward(&self, backend: &mut dyn Backend, inputs: &[Option<NDArray>]) -> Result<Arrays> {
        let inputs: Inputs<'_> = inputs.iter().map(Option::as_ref).collect();
        Scope::new(self.registry, backend).run(&Request::new(&self.op, &inputs, &self.args))
    }

    fn backward(
        &self,
        backend: &mut dyn Backend,
        inputs: &[Option<NDArray>],
        results: &[NDArray],
        seeds: &[Option<NDArray>],
        wanted: &[bool],
    ) -> Result<Gradients> {
        let inputs: Inputs<'_> = inputs.iter().map(Option::as_ref).collect();
        let results: Inputs<'_> = results.iter().map(Some).collect();
        let forward = Forward { op: &self.op, inputs: &inputs, args: &self.args, results: &results };
        forward.differentiate(&mut Scope::new(self.registry, backend), seeds, wanted)
    }

    /// Lowers the gradient of the first float output without running it. False if there is no such output.
    fn rehearse(&self) -> Result<bool> {
        let backend = &mut Sizing::new(Device::Cpu);
        let outputs = self.forward(backend, &self.inputs)?;
        let Some(first) = outputs.iter().position(|output| output.dtype().is_float()) else {
            return Ok(false);
        };
        let seeds: Vec<_> = (0..=first).map(|at| (at == first).then(|| outputs[at].clone())).collect();
        self.backward(backend, &self.inputs, &outputs, &seeds, &self.differentiable()?).map(|_| true)
    }

    /// For each input, whether its gradient may be asked for. An op may refuse some, as `igamma` does `a`'s, but not all.
    fn differentiable(&self) -> Result<Vec<bool>> {
        let (backend, count) = (&mut Sizing::new(Device::Cpu), self.inputs.len());
        // Sizing takes each extent at its bound, which the gradients that such a node is given do not have.
        if self.op.is_sized_by_data && self.op.extension::<node::GradientOf>().is_some() {
            return Ok(vec![true; count]);
        }
        let outputs = self.forward(backend, &self.inputs)?;
        let seeds: Vec<_> = outputs.iter().cloned().map(Some).collect();
        let mut is_allowed = |wanted: Vec<bool>| {
            let outcome = self.backward(backend, &self.inputs, &outputs, &seeds, &wanted);
            !outcome.is_err_and(|error| error.kind() == ErrorKind::Unsupported)
        };
        if is_allowed(vec![true; count]) {
            return Ok(vec![true; count]);
        }
        let mut is_allowed_alone = |position: usize| {
            self.inputs[position].as_ref().is_some_and(|input| input.dtype().is_float())
                && self.op.passes_gradient_to(position)
                && is_allowed((0..count).map(|other| other == position).collect())
        };
        let allowed: Vec<_> = (0..count).map(&mut is_allowed_alone).collect();
        Ok(if allowed.contains(&true) { allowed } else { vec![true; count] })
    }

    /// The gradients from each output alone, as a `_bp` op finds them. Then those from all outputs for each input
    /// alone, as a graph does, with the forward's results and in other layouts.
    fn trials(
        &self,
        backend: &mut dyn Backend,
        outputs: &[NDArray],
        seeds: &[Vec<f64>],
        differentiable: &[bool],
    ) -> Result<Vec<Trial>> {
        let arrange = |seeded: &[usize], layout| -> Result<Vec<_>> {
            let seed =
                |at| seeded.contains(&at).then(|| arranged(layout, &outputs[at], &seeds[at])).transpose();
            (0..outputs.len()).map(seed).collect()
        };
        let (mut trials, count) = (Vec::new(), self.inputs.len());
        let mut seeded: Vec<_> = (0..outputs.len()).filter(|&at| !seeds[at].is_empty()).collect();
        for output in seeded.clone().into_iter().take(OUTPUTS_CHECKED_ALONE) {
            match self.backward(backend, &self.inputs, &[], &arrange(&[output], Layout::C)?, differentiable) {
                Ok(gradients) => trials.push(Trial { seeded: vec![output], gradients, only: None }),
                // Some outputs are only by-products.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    seeded.retain(|&other| other != output)
                }
                Err(error) => return Err(error),
            }
        }
        let reversed = |x: &NDArray| {
            if is_float64(x) { arranged(Layout::Reversed, x, &x.to_vec()?) } else { Ok(x.clone()) }
        };
        let inputs =
            self.inputs.iter().map(|x| x.as_ref().map(reversed).transpose()).collect::<Result<Vec<_>>>()?;
        let seeds = arrange(&seeded, Layout::F)?;
        for position in (0..count).filter(|&position| differentiable[position]) {
            let wanted: Vec<_> = (0..count).map(|other| other == position).collect();
            let gradients = self.backward(backend, &inputs, outputs, &seeds, &wanted)?;
            trials.push(Trial { seeded: seeded.clone(), gradients, only: Some(position) });
        }
        Ok(trials)
    }

    /// How many slopes were compared.
    fn check(&self, device: Device) -> Result<usize> {
        let context = LaunchContext::new(device)?;
        let backend = &mut Eager::new(&context, &self.op.name);
        let outputs = self.forward(backend, &self.inputs)?;
        let here = floats(&outputs)?;
        let seeds: Vec<_> = (0..).zip(&here).map(|(stream, values)| weights(values, stream)).collect();
        let differentiable = self.differentiable()?;
        let (trials, mut compared) = (self.trials(backend, &outputs, &seeds, &differentiable)?, 0);
        for (position, x) in
            self.inputs.iter().enumerate().filter(|entry| self.op.passes_gradient_to(entry.0))
        {
            let is_comparable = self.op.input_at(position).is_some_and(|input| !input.is_reparameterized);
            let Some(x) = x.as_ref().filter(|x| is_float64(x) && is_comparable && differentiable[position])
            else {
                continue;
            };
            let values = x.to_vec::<f64>()?;
            let direction = weights(&values, 500 + position as u64);
            let mut moved_by = |step: f64| {
                let moved: Vec<_> =
                    values.iter().zip(&direction).map(|(value, way)| value + step * way).collect();
                let mut inputs = self.inputs.clone();
                inputs[position] = Some(NDArray::from_slice(&moved, x.shape())?);
                let moved = self.forward(backend, &inputs)?;
                ensure!(
                    moved.iter().map(NDArray::shape).eq(outputs.iter().map(NDArray::shape)),
                    Shape,
                    "it jumps"
                );
                floats(&moved)
            };
            // The sample is at the edge of what the op accepts, as whole numbers are for labels.
            let (Ok(ahead), Ok(behind)) = (moved_by(STEP), moved_by(-STEP)) else { continue };
            for trial in trials.iter().filter(|trial| trial.only.is_none_or(|only| only == position)) {
                let slope = |moved: &[Vec<f64>], step: f64| -> f64 {
                    let changes =
                        |at: usize| moved[at].iter().zip(&here[at]).map(|(moved, here)| moved - here);
                    trial.seeded.iter().flat_map(|&at| terms(&seeds[at], changes(at))).sum::<f64>() / step
                };
                let (forwards, backwards) = (slope(&ahead, STEP), slope(&behind, -STEP));
                let gradient = trial.gradients[position].as_ref().map_or(Ok(Vec::new()), NDArray::to_vec)?;
                let parts: Vec<_> = terms(&direction, gradient.into_iter()).collect();
                let (got, expected) = (parts.iter().sum::<f64>(), (forwards + backwards) / 2.0);
                let sizes = trial.seeded.iter().flat_map(|&at| terms(&seeds[at], here[at].iter().copied()));
                let rounding = 16.0 * f64::EPSILON / STEP * (1.0 + sizes.map(f64::abs).sum::<f64>());
                let allowed = TOLERANCE * parts.iter().map(|part| part.abs()).sum::<f64>() + rounding;
                let error = (got - expected).abs();
                // At a kink or a jump the two sides disagree, and neither is the slope.
                let is_rough = !expected.is_finite() || (forwards - backwards).abs() >= error;
                if got.is_finite() && error <= allowed {
                    compared += usize::from(!trial.seeded.is_empty());
                } else if !is_rough {
                    let name = self.op.input_at(position).map_or("?", |input| &input.name);
                    bail!(
                        Value,
                        "the slope along input `{name}` is {got}, but finite differences give {expected}"
                    );
                }
            }
        }
        context.synchronize()?;
        Ok(compared)
    }
}
