//! Running one cell of the matrix.

use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{DType, ErrorKind, Result, bail, ensure};

use super::{
    Cell, Check, Layout, Typing,
    cases::{self, Case},
};
use crate::{Args, Caller, record::Op};

/// The error that a result of `dtype` may have, relative to 1 + |expected|. A half may be off by one unit in the
/// last place, since it is rounded once; the wider floats gather the roundings of the arithmetic itself.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::Float16 => 1e-3,
        DType::BFloat16 => 8e-3,
        DType::Float32 => 1e-5,
        DType::Float64 => 1e-12,
        _ => 0.0,
    }
}

/// Describes the first element of `got` that is further than `tolerance` from `expected`, if there is one.
pub fn disagreement(got: &NDArray, expected: &NDArray, tolerance: f64) -> Result<Option<String>> {
    if got.shape() != expected.shape() {
        return Ok(Some(format!("the shape is {:?}, not {:?}", got.shape(), expected.shape())));
    }
    let agree = |pair: &(Scalar, Scalar)| match *pair {
        (Scalar::Float(got), Scalar::Float(expected)) if expected.is_finite() => {
            (got - expected).abs() <= tolerance * (1.0 + expected.abs())
        }
        (Scalar::Float(got), Scalar::Float(expected)) if expected.is_nan() => got.is_nan(),
        (got, expected) => got == expected,
    };
    let first =
        got.to_scalars()?.into_iter().zip(expected.to_scalars()?).enumerate().find(|(_, pair)| !agree(pair));
    Ok(first.map(|(position, (value, expected))| {
        format!("element {:?} is {value}, not {expected}", index_at(position, got.shape()))
    }))
}

/// The index of the element at `position` in c order.
fn index_at(mut position: usize, shape: &[usize]) -> Vec<usize> {
    let mut index = shape.to_vec();
    for entry in index.iter_mut().rev() {
        (position, *entry) = (position / *entry, position % *entry);
    }
    index
}

pub(super) fn cell(check: &Check<'_>, op: &Op, typing: &Typing) -> Cell {
    let subject = Subject { check, op, typing };
    let (mut layouts, mut failures) = (Vec::new(), Vec::new());
    let mut cases = match check.samples.is_empty() || !typing.is_declared {
        true => cases::all(op, typing),
        false => cases::of_samples(op, typing, &check.samples),
    };
    if !typing.is_declared {
        let is_passed = |case: &Case| {
            typing
                .offending_input(op)
                .is_some_and(|at| case.sample.inputs.get(at).is_some_and(Option::is_some))
        };
        cases = cases.into_iter().find(is_passed).into_iter().collect();
    } else if cases.is_empty() && check.samples.is_empty() {
        failures.push("the record has no sample for these dtypes".into());
    }
    cases.retain(|case| check.layout.is_none_or(|layout| layout == case.layout));
    for case in cases {
        match if typing.is_declared { subject.check(&case) } else { subject.check_refusal(&case) } {
            Ok(true) if !layouts.contains(&case.layout) => layouts.push(case.layout),
            Ok(_) => {}
            Err(error) => {
                let rerun = (check.rerun)(&op.name, &typing.label, case.layout);
                failures.push(format!(
                    "sample {}, {} layout: {error}; rerun with {rerun}",
                    case.number, case.layout
                ));
            }
        }
    }
    if op.reads_bits && typing.is_declared && check.layout.is_none() && layouts.is_empty() {
        failures.push("no sample ran in these dtypes".into());
    }
    Cell {
        op: op.name.clone(),
        dtypes: typing.label.clone(),
        is_declared: typing.is_declared,
        is_gradient: false,
        layouts,
        failures,
    }
}

struct Subject<'a> {
    check: &'a Check<'a>,
    op: &'a Op,
    typing: &'a Typing,
}

fn widest(dtype: DType) -> DType {
    if dtype.is_float() { DType::Float64 } else { dtype }
}

fn dense_copy(array: &NDArray, dtype: DType) -> Result<NDArray> {
    NDArray::from_scalars(dtype, array.shape(), array.to_scalars()?)
}

fn dense_copies(inputs: &[Option<NDArray>], adjust: fn(DType) -> DType) -> Result<Vec<Option<NDArray>>> {
    let copy = |input: &NDArray| dense_copy(input, adjust(input.dtype()));
    inputs.iter().map(|input| input.as_ref().map(copy).transpose()).collect()
}

impl Subject<'_> {
    fn caller<'a>(
        &'a self,
        case: &Case,
        inputs: &'a [Option<NDArray>],
        adjust: fn(DType) -> DType,
    ) -> Caller<'a> {
        let args = self.typing.apply(&case.sample.args, adjust);
        Caller::new(&self.op.name)
            .registry(self.check.registry)
            .inputs(inputs.iter().map(Option::as_ref))
            .args(args)
            .device(self.check.device)
    }

    fn check_refusal(&self, case: &Case) -> Result<bool> {
        match self.caller(case, &case.inputs(self.typing)?, |dtype| dtype).run() {
            Err(error) if error.kind() == ErrorKind::DType => Ok(true),
            Err(error) => bail!(DType, "an undeclared dtype was refused for another reason: {error}"),
            Ok(_) => bail!(DType, "an undeclared dtype was accepted"),
        }
    }

    /// Whether the case ran. A derived case may be refused, as long as the reference refuses it too.
    fn check(&self, case: &Case) -> Result<bool> {
        let inputs = case.inputs(self.typing)?;
        // A user's op may lack float64, or the CPU. Its reference then differs only in being dense.
        let has_float64 = |(position, input): (usize, &Option<NDArray>)| {
            input
                .as_ref()
                .is_none_or(|input| self.op.accepted_dtypes(position).contains(widest(input.dtype())))
        };
        let widens = !self.op.reads_bits && inputs.iter().enumerate().all(has_float64);
        let adjust = if widens { widest } else { std::convert::identity };
        let device = if self.op.needs_gpu() { self.check.device } else { Device::Cpu };
        let wide = dense_copies(&inputs, adjust)?;
        // An op may write over an input, so the caller's function gets copies that are made first.
        let theirs = self.call_reference(case, &inputs);
        let reference = self.caller(case, &wide, adjust).device(device).run();
        let (outputs, expected) = match (self.run(case, &inputs), reference) {
            (Err(_), Err(_)) if case.is_derived || self.op.reads_bits => return Ok(false),
            (outputs, expected) => {
                (outputs?, expected.map_err(|error| error.context("the reference failed"))?)
            }
        };
        match theirs {
            // It need not take the empty and rank 0 arrays that the op does.
            Some(Err(_)) if case.is_derived => {}
            Some(theirs) => {
                let theirs = theirs.map_err(|error| error.context("the reference failed"))?;
                let counts = (theirs.len(), outputs.len());
                let is_fit = (1..=counts.1).contains(&counts.0);
                ensure!(
                    is_fit,
                    Value,
                    "the reference gave {} outputs, but the op has {}",
                    counts.0,
                    counts.1
                );
                self.compare(&inputs, &outputs, &theirs, " as the reference has it")?;
            }
            None => {}
        }
        self.compare(&inputs, &outputs, &expected, "")?;
        if case.layout == Layout::C {
            let bits = |arrays: &[NDArray]| {
                arrays
                    .iter()
                    .map(|array| Ok(format!("{:?}", array.to_scalars()?)))
                    .collect::<Result<Vec<_>>>()
            };
            ensure!(
                bits(&outputs)? == bits(&self.run(case, &case.inputs(self.typing)?)?)?,
                Value,
                "a second run gave other bits"
            );
        }
        Ok(true)
    }

    /// The results of the caller's function, if there is one.
    fn call_reference(&self, case: &Case, inputs: &[Option<NDArray>]) -> Option<Result<Vec<NDArray>>> {
        let reference = self.check.reference.as_ref()?;
        let adjust = if self.op.reads_bits { std::convert::identity } else { widest };
        let given = self.typing.apply(&case.sample.args, adjust);
        let args = self.op.params.iter().fold(Args::new(), |args, param| {
            match given.get(&param.name).or(param.default.as_ref()) {
                Some(value) => args.with(param.name.clone(), value.clone()),
                None => args,
            }
        });
        Some(dense_copies(inputs, adjust).and_then(|inputs| reference(&inputs, &args)))
    }

    /// Fails at the first element of `outputs` that is not as `expected`. `source` ends the message.
    fn compare(
        &self,
        inputs: &[Option<NDArray>],
        outputs: &[NDArray],
        expected: &[NDArray],
        source: &str,
    ) -> Result<()> {
        let all_float64 = inputs.iter().flatten().all(|input| input.dtype() == widest(input.dtype()));
        for (position, (output, expected)) in outputs.iter().zip(expected).enumerate() {
            // A float64 result of narrower inputs may be computed in part in float32.
            let dtype = if output.dtype() == DType::Float64 && !all_float64 {
                DType::Float32
            } else if self.op.rounds_like_its_input {
                inputs.iter().flatten().next().unwrap_or(output).dtype()
            } else {
                output.dtype()
            };
            let scale = if dtype == dtype.accumulator() { self.op.tolerance } else { 1.0 };
            // Rounding the reference makes it overflow where the output must. A fraction must not pass for an integer.
            let is_fraction = expected.dtype().is_float() && !dtype.is_float();
            let common = if is_fraction { DType::Float64 } else { output.dtype() };
            let output = if is_fraction { dense_copy(output, common)? } else { output.clone() };
            let expected = dense_copy(expected, common)?;
            if let Some(fault) = disagreement(&output, &expected, tolerance(dtype) * scale)? {
                bail!(Value, "output `{}`: {fault}{source}", self.op.output_name(position, outputs.len()));
            }
        }
        Ok(())
    }

    /// Runs the case and waits for it.
    fn run(&self, case: &Case, inputs: &[Option<NDArray>]) -> Result<Vec<NDArray>> {
        let caller = self.caller(case, inputs, |dtype| dtype);
        let destinations = case.destinations(self.op, &caller)?;
        let outputs = destinations.iter().fold(caller, Caller::out).run()?;
        ndgraph_runtime::LaunchContext::new(self.check.device)?.synchronize()?;
        Ok(outputs)
    }
}
