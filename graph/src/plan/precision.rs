//! Running a float32 graph in a half precision.
//!
//! Ops that prefer halves, which are products and convolutions, get their float32 inputs narrowed. Ops that accept
//! halves keep them if they are given nothing else. Every other op has its inputs widened again, so sums and
//! elementwise chains stay in float32, and the casts fuse into them.

use ndgraph_ops::{
    record::Halves,
    run::{Eager, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray, bf16, f16};
use ndgraph_shape::{DType, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{compile::Program, instruction::Instruction, validate::ValueId};

/// A finite value below this that the half cannot hold is taken for an attention mask.
const HIGHEST_MASK: f64 = -1e6;

/// Narrows once, by value, the constants that may be needed as halves.
pub(crate) fn narrow_constants(program: &Program) -> Result<FxHashMap<ValueId, NDArray>> {
    let (mut backend, mut narrowed) = (Eager::new(&LaunchContext::CPU, ""), FxHashMap::default());
    let Some(half) = program.options.precision.half() else { return Ok(narrowed) };
    let readers =
        program.instructions.iter().filter(|instruction| instruction.op.halves() != Halves::Widened);
    for value in readers.flat_map(Instruction::narrowable_inputs) {
        if let Some(constant) =
            program.constants[value].as_ref().filter(|constant| constant.dtype() == DType::Float32)
            && !narrowed.contains_key(&value)
        {
            narrowed.insert(value, narrow(&mut Scope::new(&program.registry, &mut backend), constant, half)?);
        }
    }
    Ok(narrowed)
}

/// A mask becomes half of the lowest value, so that it is still finite once a score is added.
fn narrow(scope: &mut Scope<'_>, array: &NDArray, half: DType) -> Result<NDArray> {
    let mask = if half == DType::Float16 { f16::MIN.to_f64() } else { bf16::MIN.to_f64() } / 2.0;
    scope.map([array], |[x]| {
        x.gt(f64::NEG_INFINITY).select(x.lt(mask.min(HIGHEST_MASK)).select(x.constant(mask), x), x).cast(half)
    })
}

/// Which of a segment's values are float32 in the graph, but halves in its plan.
#[derive(Default)]
pub(super) struct Narrowed(FxHashSet<ValueId>);

/// Arrays that stand in for some of an instruction's inputs.
pub(super) type Converted = Vec<(ValueId, NDArray)>;

impl Narrowed {
    /// The halves to give `instruction` in place of float32 inputs, if it is to work in halves.
    pub(super) fn narrow_inputs<'a>(
        &self,
        program: &Program,
        scope: &mut Scope<'_>,
        instruction: &Instruction,
        array: impl Fn(ValueId) -> Option<&'a NDArray>,
    ) -> Result<Option<Converted>> {
        let Some(half) = program.options.precision.half() else { return Ok(None) };
        let floats = || {
            instruction
                .narrowable_inputs()
                .filter_map(|value| Some((value, array(value)?)))
                .filter(|input| input.1.dtype().is_float())
        };
        let is_narrow = |value| self.0.contains(&value);
        let is_suited = match instruction.op.halves() {
            Halves::Preferred => floats().next().is_some(),
            Halves::Accepted => {
                floats().any(|input| is_narrow(input.0))
                    && floats()
                        .all(|input| is_narrow(input.0) || program.half_constants.contains_key(&input.0))
            }
            _ => false,
        };
        if !is_suited
            || floats().any(|(value, input)| !is_narrow(value) && input.dtype() != DType::Float32)
            || program.is_shape_arithmetic[instruction.outputs.clone()].contains(&true)
        {
            return Ok(None);
        }
        let convert = |(value, input)| match program.half_constants.get(&value) {
            Some(constant) => Ok((value, constant.clone())),
            None => Ok((value, narrow(scope, input, half)?)),
        };
        floats().filter(|input| !is_narrow(input.0)).map(convert).collect::<Result<_>>().map(Some)
    }

    /// Notes the outputs of an instruction that worked in halves.
    pub(super) fn add(&mut self, outputs: &[(ValueId, NDArray)]) {
        let halves = outputs.iter().filter(|(_, array)| array.dtype() != array.dtype().accumulator());
        self.0.extend(halves.map(|output| output.0));
    }

    /// Those of `values` that are narrowed, as float32 again.
    pub(super) fn widen<'a>(
        &self,
        scope: &mut Scope<'_>,
        values: impl Iterator<Item = ValueId>,
        array: impl Fn(ValueId) -> Option<&'a NDArray>,
    ) -> Result<Converted> {
        let halves =
            values.filter(|value| self.0.contains(value)).filter_map(|value| Some((value, array(value)?)));
        halves.map(|(value, half)| Ok((value, scope.map([half], |[x]| x.cast(DType::Float32))?))).collect()
    }
}
