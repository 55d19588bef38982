//! Running a float32 graph in float16 or bfloat16, by inserting casts.
//!
//! Matmuls, convolutions and attention get their factors narrowed. Ops whose results are no larger than their inputs
//! stay narrow if that is what they are given. All else is widened again, and the casts fuse into it.
//!
//! An addend is never narrowed unless it is known to fit. So a large residual keeps its value, and an attention mask
//! reaches its softmax in float32. The terms of a gradient are always added in float32.

use std::sync::Arc;

use ndgraph_ops::{
    Args,
    gradient::node::GradientOf,
    record::Halves,
    run::{Eager, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray, bf16, f16};
use ndgraph_shape::{DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Compilation, Records};
use crate::ir::{Instruction, Ir, Origin, Replacement, Value};

pub(super) fn largest_value(dtype: DType) -> f64 {
    match dtype {
        DType::Float16 => f16::MAX.into(),
        DType::BFloat16 => bf16::MAX.into(),
        DType::Float32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

/// NaN if an element is.
pub(super) fn largest_magnitude(scope: &mut Scope<'_>, array: &NDArray) -> Result<f64> {
    if array.is_empty() {
        return Ok(0.0);
    }
    Ok(scope.call("reduce_norm_max", &[array], &Args::new())?.to_scalars()?[0].to_f64())
}

fn on_host<T>(ir: &Ir, work: impl FnOnce(&mut Scope<'_>) -> T) -> T {
    work(&mut Scope::new(&ir.registry, &mut Eager::new(&LaunchContext::CPU, "")))
}

pub(super) fn lower(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    let Some(half) = compilation.options.precision.half() else { return Ok(false) };
    let mut narrowing = Narrowing {
        half,
        records: compilation.records,
        twins: FxHashMap::default(),
        casts: FxHashMap::default(),
        linear: FxHashSet::default(),
        learned: if half == DType::BFloat16 { learned_values(ir) } else { FxHashSet::default() },
    };
    ir.rewrite(&mut |ir, id| {
        let instruction = ir[id].clone();
        match narrowing.replace(ir, &instruction).map_err(|error| error.context(instruction.label()))? {
            Ok(replacement) => Ok(replacement),
            Err(reason) => {
                compilation.decline(instruction.label(), reason);
                Ok(None)
            }
        }
    })
}

struct Narrowing<'a> {
    half: DType,
    records: &'a Records,
    /// For each float32 value that is only a widened half, that half.
    twins: FxHashMap<Value, Value>,
    /// For other float32 values, the casts that have been made of them.
    casts: FxHashMap<Value, Value>,
    /// The widened results of matmuls and convolutions, which can take an addend as they are written.
    linear: FxHashSet<Value>,
    /// In bfloat16, whose range is that of float32 but for a mask's extremes, the values that follow from variables.
    learned: FxHashSet<Value>,
}

/// The variables, and what is computed from those and constants alone.
fn learned_values(ir: &Ir) -> FxHashSet<Value> {
    let mut learned = FxHashSet::from_iter(ir.variables.iter().map(|variable| variable.0));
    for instruction in ir.region.instructions.iter().map(|&id| &ir[id]).filter(|one| one.regions.is_empty()) {
        let mut varying =
            instruction.data_inputs().filter(|&value| ir.constant_of(value).is_none()).peekable();
        if varying.peek().is_some() && varying.all(|value| learned.contains(&value)) {
            learned.extend(&instruction.outputs);
        }
    }
    learned
}

/// For the gradient of a call, the position of that call's first output among its inputs.
fn forward_result(instruction: &Instruction) -> Option<usize> {
    instruction.op.extension::<GradientOf>()?;
    let outputs: usize = instruction.arg("forward_outputs").ok()?;
    instruction.inputs.len().checked_sub(2 * outputs)
}

impl Narrowing<'_> {
    /// The positions of the inputs that share the dtype that `instruction` works in, if that is float32.
    fn working_inputs(&self, ir: &Ir, instruction: &Instruction) -> Option<Vec<usize>> {
        let (op, mut positions) = (&instruction.op, Vec::new());
        for (position, input) in instruction.inputs.iter().enumerate() {
            let Some(value) = *input else { continue };
            let dtype = ir.fact(value).dtype()?;
            let is_statistic =
                dtype == DType::Float64 && forward_result(instruction).is_some_and(|at| position > at);
            if dtype.is_float() && !is_statistic && (position == 0 || op.input_at(position)?.is_tied()) {
                (dtype == DType::Float32 && op.accepted_dtypes(position).contains(self.half)).then_some(())?;
                positions.push(position);
            }
        }
        Some(positions).filter(|positions| !positions.is_empty())
    }

    /// Whether no element of `value` can be too large for a half.
    fn fits(&self, ir: &Ir, value: Value) -> Result<bool> {
        if self.twins.contains_key(&value)
            || self.learned.contains(&value) && ir.fact(value).rank() == Some(1)
        {
            return Ok(true);
        }
        let peak = |value: Option<Value>, if_absent| match value.map(|value| ir.constant_of(value)) {
            Some(Some(array)) => on_host(ir, |scope| largest_magnitude(scope, array)),
            Some(None) => Ok(f64::INFINITY),
            None => Ok(if_absent),
        };
        let bound = match ir.producer(value).filter(|producer| producer.calls(&self.records.layer_norm)) {
            // No element of a standardised row of n is larger than the root of n.
            Some(norm) => {
                let gain = norm.input(1).and_then(|gain| ir.constant_of(gain));
                // Unless `channels_first` says otherwise, the gain spans the normalised axes if it has as many.
                let (axes, by_channel) =
                    (norm.arg::<Vec<i64>>("axes")?, norm.arg::<Option<bool>>("channels_first")?);
                let root = gain
                    .filter(|gain| gain.rank() == axes.len() && by_channel.is_none())
                    .map_or(f64::INFINITY, |gain| (gain.len() as f64).sqrt());
                root * peak(norm.input(1), 1.0)? + peak(norm.input(2), 0.0)?
            }
            None => peak(Some(value), 0.0)?,
        };
        Ok(bound <= largest_value(self.half))
    }

    fn all_fit(&self, ir: &Ir, values: impl IntoIterator<Item = Value>) -> Result<bool> {
        values.into_iter().try_fold(true, |all, value| Ok(all && self.fits(ir, value)?))
    }

    fn replace(
        &mut self,
        ir: &mut Ir,
        instruction: &Instruction,
    ) -> Result<Result<Replacement, &'static str>> {
        if instruction.calls(&self.records.global_norm) {
            let narrow =
                instruction.inputs.iter().flatten().map(|value| *self.twins.get(value).unwrap_or(value));
            let norm = ir.call(&instruction.origin, "global_norm", &Vec::from_iter(narrow), Args::new())?;
            return Ok(Ok(Some(vec![norm])));
        }
        // A narrowed bias's gradient is the float32 sum of the halves that its product's gradient reads.
        if let Some([terms, bias]) = instruction.call_of(&self.records.unbroadcast)
            && self.casts.contains_key(&bias)
            && ir.fact(bias).rank() == Some(1)
            && ir.fact(terms).dtype() == Some(DType::Float32)
        {
            let terms = self.narrow(ir, &instruction.origin, terms)?;
            return Ok(Ok(Some(vec![ir.call(
                &instruction.origin,
                "unbroadcast",
                &[terms, bias],
                Args::new(),
            )?])));
        }
        let Some(positions) = self.working_inputs(ir, instruction) else { return Ok(Ok(None)) };
        let values = || positions.iter().filter_map(|&position| instruction.input(position));
        let is_addition = instruction.calls(&self.records.add)
            && !instruction.origin.is_gradient()
            && values().any(|value| self.linear.contains(&value))
            // A variable that is no bias may be a running sum.
            && (ir.fact(instruction.outputs[0]).rank() > Some(1) || !values().any(|value| self.learned.contains(&value)));
        let is_linear = is_addition
            || instruction.op.halves() == Halves::Preferred
            || instruction.calls(&self.records.batchnorm_training);
        // The gradient of a half is rounded to one, however it was summed.
        let follows_forward = forward_result(instruction)
            .and_then(|position| instruction.input(position))
            .is_some_and(|result| self.twins.contains_key(&result));
        // A weight that is transposed before it is narrowed has no half, though its gradient is one.
        let only_moves_half = instruction.op.name() == "permute.gradient"
            && values().next_back().is_some_and(|upstream| self.twins.contains_key(&upstream));
        match instruction.op.halves() {
            Halves::Preferred => {
                if let Some(position) = bias_position(instruction)
                    && !self.all_fit(ir, instruction.input(position))?
                {
                    return self.with_wide_bias(ir, instruction, position);
                }
            }
            Halves::Accepted if follows_forward || only_moves_half => {}
            Halves::Accepted
                if values().any(|value| self.twins.contains_key(&value)) && self.all_fit(ir, values())? => {}
            _ if is_addition && positions.len() == 2 && self.all_fit(ir, values())? => {}
            _ if is_addition => return Ok(Err("its addend is not known to fit half precision")),
            _ => return Ok(Ok(None)),
        }
        let outputs = self.narrowed(ir, instruction.clone(), &positions)?;
        self.linear.extend(outputs.iter().filter(|_| is_linear && !instruction.origin.is_gradient()));
        Ok(Ok(Some(outputs)))
    }

    /// `value` as a half.
    fn narrow(&mut self, ir: &mut Ir, origin: &Arc<Origin>, value: Value) -> Result<Value> {
        if let Some(&known) = self.twins.get(&value).or(self.casts.get(&value)) {
            return Ok(known);
        }
        // The products of a gradient read the same arrays in several views, which share one cast.
        let is_view = |producer: &&Instruction| {
            producer.origin.is_gradient()
                && matches!(producer.op.name(), "permute" | "flatten_2d")
                && ir.is_local(value)
        };
        let narrow = match (ir.constant_of(value), ir.producer(value).filter(is_view).cloned()) {
            (Some(array), _) => ir.constant(on_host(ir, |scope| scope.cast(array, self.half))?),
            (_, Some(mut view)) => {
                view.inputs[0] = view.inputs[0].map(|whole| self.narrow(ir, origin, whole)).transpose()?;
                ir.add(view, 1)?[0]
            }
            _ => ir.call(origin, "cast", &[value], Args::new().with("dtype", self.half))?,
        };
        // A cast within a subgraph of an outer value is of no use outside it.
        if ir.is_local(value) || ir.constant_of(value).is_some() {
            self.casts.insert(value, narrow);
        }
        Ok(narrow)
    }

    /// Adds `instruction` with halves at `positions`, and gives its outputs in float32.
    fn narrowed(
        &mut self,
        ir: &mut Ir,
        mut instruction: Instruction,
        positions: &[usize],
    ) -> Result<Vec<Value>> {
        let origin = instruction.origin.clone();
        for &position in positions {
            let Some(value) = instruction.input(position) else { continue };
            instruction.inputs[position] = Some(self.narrow(ir, &origin, value)?);
        }
        let originals = std::mem::take(&mut instruction.outputs);
        let mut outputs = ir.add(instruction, originals.len())?;
        for (output, original) in outputs.iter_mut().zip(originals) {
            if ir.fact(*output).dtype() != ir.fact(original).dtype() {
                let wide = ir.call(&origin, "cast", &[*output], Args::new().with("dtype", DType::Float32))?;
                self.twins.insert(wide, std::mem::replace(output, wide));
            }
        }
        Ok(outputs)
    }

    /// Adds `instruction` in halves and without the bias at `position`, which is then added in float32.
    fn with_wide_bias(
        &mut self,
        ir: &mut Ir,
        instruction: &Instruction,
        position: usize,
    ) -> Result<Result<Replacement, &'static str>> {
        let (mut plain, origin) = (instruction.clone(), &instruction.origin);
        let Some(mut bias) = plain.inputs[position].take() else { return Ok(Ok(None)) };
        plain.inputs.truncate(position);
        if instruction.calls(&self.records.xw_plus_b) {
            plain.args = Args::new().with("transpose_y", instruction.arg::<bool>("transpose_w")?);
            plain.op = self.records.matmul.clone();
        } else if self.records.is_convolution(&instruction.op) {
            let channels =
                instruction.arg::<&str>("layout")?.chars().map(|axis| if axis == 'C' { -1 } else { 1 });
            bias =
                ir.call(origin, "reshape", &[bias], Args::new().with("shape", Vec::from_iter(channels)))?;
        } else {
            return Ok(Err("its bias is not known to fit half precision"));
        }
        let result = self.narrowed(ir, plain, &[0, 1])?[0];
        ir.call(origin, "add", &[result, bias], Args::new()).map(|sum| Ok(Some(vec![sum])))
    }
}

/// A gradient does not read the values of its forward's bias.
fn bias_position(instruction: &Instruction) -> Option<usize> {
    let is_bias = |&position: &usize| {
        instruction
            .op
            .input_at(position)
            .is_some_and(|input| matches!(input.name(), "b" | "bias") && input.is_tied())
    };
    (0..instruction.inputs.len()).find(is_bias).filter(|_| instruction.op.extension::<GradientOf>().is_none())
}
