//! From a record's samples to arrays.

use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{DType, DTypeSet, Result};

use super::{Layout, Typing, typings};
use crate::{
    Caller,
    gradient::Gradient,
    record::{ArrayType, Body, Call, Fill, Op, Sample, SampleInput},
    run::{Inputs, input_types},
};

/// Samples with an input larger than this exercise the vector paths, which pairs of dtypes need not repeat.
const LARGEST_SMALL_INPUT: usize = 1000;

/// A sample, or a variant of one, in one layout.
pub(super) struct Case {
    pub(super) sample: Sample,
    pub(super) layout: Layout,
    /// Its position among the record's samples.
    pub(super) number: usize,
    /// Whether its shapes were derived from the record's, in which case the op may refuse them.
    pub(super) is_derived: bool,
}

pub(super) fn all(op: &Op, typing: &Typing) -> Vec<Case> {
    of_samples(op, typing, &samples(op))
}

pub(super) fn of_samples(op: &Op, typing: &Typing, samples: &[Sample]) -> Vec<Case> {
    let mut cases = Vec::new();
    for (number, sample) in samples.iter().enumerate() {
        let inputs = || sample.inputs.iter().flatten();
        let is_small = is_small(sample);
        if !holds_values(sample, typing) || (!is_small && typing.is_mixed(op)) {
            continue;
        }
        let mut add = |sample, layout, is_derived| cases.push(Case { sample, layout, number, is_derived });
        if inputs().any(|input| input.shape.contains(&0)) {
            add(sample.clone(), Layout::Empty, false);
            continue;
        }
        for &layout in Layout::ALL.iter().take_while(|&&layout| layout != Layout::Empty) {
            add(sample.clone(), layout, false);
        }
        if is_small {
            let mut extents: Vec<usize> = inputs().flat_map(|input| input.shape.clone()).collect();
            extents.sort_unstable();
            extents.dedup();
            extents.into_iter().for_each(|extent| add(emptied(sample, extent), Layout::Empty, true));
            add(as_scalars(sample), Layout::Scalar, true);
        }
    }
    cases
}

/// The inputs and args of each of the op's small samples, with `float` wherever it is allowed.
pub fn example_calls(op: &Op, float: DType) -> Vec<(Vec<Option<NDArray>>, crate::Args)> {
    let Some(typing) = typings::preferring(op, float) else { return Vec::new() };
    let call = |sample: Sample| {
        let args = typing.apply(&sample.args, |dtype| dtype);
        Some((Case { sample, layout: Layout::C, number: 0, is_derived: false }.inputs(&typing).ok()?, args))
    };
    samples(op).into_iter().filter(is_small).filter_map(call).collect()
}

pub(super) fn is_small(sample: &Sample) -> bool {
    sample.inputs.iter().flatten().all(|input| input.shape.iter().product::<usize>() <= LARGEST_SMALL_INPUT)
}

/// The record's samples. A `_bp` op has its forward's, with gradients; of the large ones, only those that may reach
/// kernels of its own.
fn samples(op: &Op) -> Vec<Sample> {
    let Some(derived) = &op.derived else { return op.samples.clone() };
    let forward = &derived.forward;
    let has_own_kernels = matches!(
        (&forward.gradient, &forward.body),
        (Gradient::Stated(_), Body::Composite(_) | Body::Kernel(_))
    );
    let typing = typings::widest(forward);
    let with_gradients = |sample: &Sample| {
        let (typing, mut sample) = (typing.as_ref()?, sample.clone());
        let case = Case { sample: sample.clone(), layout: Layout::C, number: 0, is_derived: false };
        let (arrays, args) = (case.inputs(typing).ok()?, typing.apply(&sample.args, |dtype| dtype));
        let arrays: Inputs<'_> = arrays.iter().map(Option::as_ref).collect();
        let outputs = forward
            .infer(&Call::new(forward.bind(&args), Device::Cpu, &input_types(&arrays), &arrays))
            .ok()?;
        sample.inputs.resize(sample.inputs.len().max(forward.inputs.len()), None);
        let count = derived.upstream(0).len();
        let at = derived.upstream(sample.inputs.len() + count).start;
        for output in outputs.get(..count)?.iter().rev() {
            let (shape, fill) =
                (output.shape.extents().ok()?.to_vec(), Fill::Uniform { low: -1.0, high: 1.0 });
            sample.inputs.insert(at, Some(SampleInput { shape, fill }));
        }
        Some(sample)
    };
    forward
        .samples
        .iter()
        .filter(|sample| has_own_kernels || is_small(sample))
        .filter_map(with_gradients)
        .collect()
}

/// The sample with every axis of `extent` made empty, since axes that must match have equal extents.
fn emptied(sample: &Sample, extent: usize) -> Sample {
    let mut sample = sample.clone();
    let extents = sample.inputs.iter_mut().flatten().flat_map(|input| &mut input.shape);
    extents.filter(|own| **own == extent).for_each(|own| *own = 0);
    sample
}

fn as_scalars(sample: &Sample) -> Sample {
    let mut sample = sample.clone();
    let random =
        sample.inputs.iter_mut().flatten().filter(|input| matches!(input.fill, Fill::Uniform { .. }));
    random.for_each(|input| input.shape.clear());
    sample
}

fn holds_values(sample: &Sample, typing: &Typing) -> bool {
    sample.inputs.iter().enumerate().all(|(position, input)| match input {
        Some(SampleInput { fill: Fill::Values(values), .. }) if typing.input(position).is_integer() => {
            let (low, high) = integer_range(typing.input(position));
            values.iter().all(|value| (low..=high).contains(value))
        }
        _ => true,
    })
}

fn integer_range(dtype: DType) -> (f64, f64) {
    let count = 2f64.powi(8 * dtype.size() as i32);
    if DTypeSet::SIGNED.contains(dtype) { (-count / 2.0, count / 2.0 - 1.0) } else { (0.0, count - 1.0) }
}

impl Case {
    pub(super) fn inputs(&self, typing: &Typing) -> Result<Vec<Option<NDArray>>> {
        let array = |position: usize, input: &SampleInput| {
            let (dtype, mut shape) = (typing.input(position), input.shape.clone());
            let is_broadcast = self.layout == Layout::Broadcast && matches!(input.fill, Fill::Uniform { .. });
            shape.iter_mut().take(usize::from(is_broadcast)).for_each(|first| *first = 1);
            let count = shape.iter().product();
            let values: Vec<_> = match input.fill {
                Fill::Values(ref values) => values.iter().take(count).copied().map(Scalar::Float).collect(),
                Fill::Uniform { low, high } => {
                    let stream = (self.number * 64 + position) << 32;
                    (0..count)
                        .map(|index| draw(dtype, low, high, unit_random((stream + index) as u64)))
                        .collect()
                }
            };
            let array = self.layout.arrange(dtype, &shape, &values)?;
            if is_broadcast { array.broadcast_to(&input.shape) } else { Ok(array) }
        };
        self.sample
            .inputs
            .iter()
            .enumerate()
            .map(|(position, input)| input.as_ref().map(|input| array(position, input)).transpose())
            .collect()
    }

    /// Outputs to supply: full of junk, to catch a kernel that skips elements, and in the case's layout. There are
    /// none where that layout cannot be written.
    pub(super) fn destinations(&self, op: &Op, caller: &Caller<'_>) -> Result<Vec<NDArray>> {
        let is_supplied = match op.overwrites {
            _ if op.is_sized_by_data() => false,
            Some(_) => self.layout == Layout::Broadcast,
            None => !matches!(self.layout, Layout::Broadcast | Layout::Scalar),
        };
        let junk = |output: &ArrayType| self.layout.arrange(output.dtype, &output.shape.extents()?, &[]);
        caller.infer()?.iter().filter(|_| is_supplied).map(junk).collect()
    }
}

fn draw(dtype: DType, low: f64, high: f64, unit: f64) -> Scalar {
    if dtype == DType::Bool {
        return Scalar::Bool(unit < 0.5);
    }
    if dtype.is_float() {
        return Scalar::Float(low + unit * (high - low));
    }
    let (least, most) = integer_range(dtype);
    let (low, high) = (low.ceil().max(least), high.floor().min(most));
    Scalar::Float((low + unit * (high - low + 1.0)).floor())
}

/// SplitMix64's mixing function, as a number in [0, 1).
pub(super) fn unit_random(counter: u64) -> f64 {
    let mut bits = counter.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    ((bits ^ bits >> 31) >> 11) as f64 / (1u64 << 53) as f64
}
