//! The one inference: from the facts of an instruction's inputs and its op's record, to the facts of its outputs.

use ndgraph_ops::{
    record::{ArrayType, Call, MOST_ENTRIES, PartialInput, Types},
    run::{Arrays, Eager, Inputs, Request, Scope},
};
use ndgraph_runtime::{Device, LaunchContext, NDArray, Scalar};
use ndgraph_shape::{Dim, Error, ErrorKind, MAX_RANK, Order, Result, Shape, ShapeInfo, ensure};
use smallvec::SmallVec;

use super::{Instruction, Ir};
use crate::{
    fact::{ArrayFact, Elements, Fact},
    flow::{FlowOp, Premises},
};

type InputFacts<'a> = SmallVec<[Option<&'a Fact>; 4]>;
type InputTypes = SmallVec<[Option<ArrayType>; 4]>;

/// Refuses a node that names more outputs than its call has.
pub(crate) fn check_output_count(named: usize, actual: usize) -> Result<()> {
    ensure!(named <= actual, Format, "it names {named} outputs, but the op gives {actual}");
    Ok(())
}

/// Whether an array is as small as those that hold shapes, axes and conditions.
fn is_small(shape: &Shape) -> bool {
    shape.element_count().known().is_some_and(|count| count <= MOST_ENTRIES)
}

impl Ir {
    /// Checks `instruction`, and gives the facts of all its outputs. If only a run can tell how many there are, there
    /// are at least `count`.
    pub(super) fn infer(&self, instruction: &Instruction, count: usize) -> Result<Vec<Fact>> {
        let (op, args) = (&instruction.op, &instruction.args);
        let inputs: InputFacts<'_> =
            instruction.inputs.iter().map(|&value| Some(self.fact(value?))).collect();
        let exact = match FlowOp::of(op) {
            Some(flow) => self.infer_flow(flow, instruction, &inputs).map(Some),
            None => {
                ensure!(
                    !inputs.iter().flatten().any(|fact| fact.is_list()),
                    DType,
                    "the op takes arrays, not a list"
                );
                self.infer_arrays(instruction, &inputs)
            }
        };
        match exact {
            Ok(Some(facts)) => return Ok(facts),
            Err(error) if !self.is_for_a_run_to_tell(&error) || !instruction.regions.is_empty() => {
                return Err(error);
            }
            _ => op.check_usage(args, inputs.iter().map(Option::is_some))?,
        }
        let mut facts = infer_partly(instruction, &inputs)?.unwrap_or_default();
        let further =
            facts.last().and_then(Fact::dtype).map_or(Fact::Unknown, |dtype| Fact::array(dtype, None));
        facts.resize(facts.len().max(count), further);
        Ok(facts)
    }

    /// Control flow may be there just to keep the wrong shapes and values from an instruction.
    fn is_for_a_run_to_tell(&self, error: &Error) -> bool {
        let is_guarded = self.depth() > 0 && matches!(error.kind(), ErrorKind::Shape | ErrorKind::Value);
        is_guarded || error.kind() == ErrorKind::Undetermined
    }

    pub(super) fn infer_flow(
        &self,
        flow: &FlowOp,
        instruction: &Instruction,
        inputs: &[Option<&Fact>],
    ) -> Result<Vec<Fact>> {
        let results = instruction
            .regions
            .iter()
            .map(|region| region.outputs.iter().map(|&value| self.fact(value)).collect());
        let premises = Premises {
            args: instruction.op.bind(&instruction.args),
            inputs,
            results: &Vec::from_iter(results),
        };
        flow.infer(&instruction.op, &premises)
    }

    /// `None` unless the rank of every input is known.
    fn infer_arrays(&self, instruction: &Instruction, inputs: &[Option<&Fact>]) -> Result<Option<Vec<Fact>>> {
        let types = inputs.iter().map(|fact| fact.map_or(Some(None), |fact| fact.array_type().map(Some)));
        let Some(types) = types.collect::<Option<InputTypes>>() else { return Ok(None) };
        with_call(instruction, inputs, &types, |call| {
            let outputs = instruction.op.infer(call)?;
            let mut elements =
                self.elements(instruction, call, inputs, &outputs).unwrap_or_default().into_iter();
            let fact = |output: &ArrayType| match elements.next().unwrap_or(Elements::Unknown) {
                Elements::Known(array) => Fact::constant(array),
                elements => Fact::Array(ArrayFact {
                    dtype: output.dtype,
                    shape: Some(output.shape.clone()),
                    elements,
                }),
            };
            Ok(Some(outputs.iter().map(fact).collect()))
        })
    }

    /// The elements of the first outputs, if they are few. An instruction that fails here is left to fail in a run.
    fn elements(
        &self,
        instruction: &Instruction,
        call: &Call<'_>,
        inputs: &[Option<&Fact>],
        outputs: &Types,
    ) -> Option<Vec<Elements>> {
        let op = &instruction.op;
        (outputs.iter().all(|output| is_small(&output.shape)) && !op.runs_on_host()).then_some(())?;
        let evaluate = |inputs: &[Option<&NDArray>]| -> Option<Arrays> {
            let mut host = Eager::new(&LaunchContext::CPU, "").repeatable();
            Scope::new(&self.registry, &mut host).run(&Request::new(op, inputs, &instruction.args)).ok()
        };
        let array = |(position, fact): (usize, &Option<&Fact>)| match fact {
            Some(fact) if op.input_at(position)?.is_shape_only() => {
                let info = ShapeInfo::dense(fact.dtype()?, &fact.shape()?.extents().ok()?, Order::C);
                Some(Some(NDArray::placeholder(info.ok()?, Device::Cpu)))
            }
            Some(fact) => fact.values().filter(|values| values.len() <= MOST_ENTRIES).cloned().map(Some),
            None => Some(None),
        };
        if let Some(arrays) = inputs.iter().enumerate().map(array).collect::<Option<SmallVec<[_; 4]>>>() {
            let results = evaluate(&arrays.iter().map(Option::as_ref).collect::<Inputs<'_>>())?;
            return results
                .into_iter()
                .map(|array| (!array.is_placeholder()).then_some(Elements::Known(array)))
                .collect();
        }
        let output = outputs.first()?;
        let entries = op.entries(call, output, &|inputs| evaluate(inputs)?.into_iter().next())?;
        let numbers =
            entries.iter().map(|entry| Some(Scalar::Int(entry.number()?.into()))).collect::<Option<Vec<_>>>();
        Some(vec![match numbers {
            Some(numbers) => Elements::Known(
                NDArray::from_scalars(output.dtype, &output.shape.extents().ok()?, numbers).ok()?,
            ),
            None => Elements::Entries(entries.into()),
        }])
    }
}

fn with_call<T>(
    instruction: &Instruction,
    inputs: &[Option<&Fact>],
    types: &[Option<ArrayType>],
    action: impl FnOnce(&Call<'_>) -> T,
) -> T {
    let arrays: Inputs<'_> = inputs.iter().map(|&fact| fact?.values()).collect();
    let entries: SmallVec<[_; 4]> = inputs.iter().map(|&fact| fact?.entries()).collect();
    action(
        &Call::new(instruction.op.bind(&instruction.args), Device::Cpu, types, &arrays)
            .with_entries(&entries),
    )
}

/// The outputs' dtypes, with their shapes only where the unknown rank of an input makes no difference.
fn infer_partly(instruction: &Instruction, inputs: &[Option<&Fact>]) -> Result<Option<Vec<Fact>>> {
    let partial =
        |fact| Some(PartialInput { dtype: Fact::dtype(fact)?, shape: fact.shape(), values: fact.values() });
    let known = inputs.iter().map(|fact| fact.map_or(Some(None), |fact| partial(fact).map(Some)));
    let Some(known) = known.collect::<Option<Vec<_>>>().filter(|_| !instruction.op.is_graph_only()) else {
        return Ok(None);
    };
    if let Some(facts) = for_every_rank(instruction, inputs) {
        return Ok(Some(facts));
    }
    let dtypes = instruction.op.output_dtypes(&instruction.args, &known)?;
    Ok(dtypes.map(|dtypes| dtypes.into_iter().map(|dtype| Fact::array(dtype, None)).collect()))
}

/// If just one input has an unknown rank: the outputs, if theirs are the same for each rank that the op accepts. So it
/// is for a reshape to a given shape, and for a convolution.
fn for_every_rank(instruction: &Instruction, inputs: &[Option<&Fact>]) -> Option<Vec<Fact>> {
    let is_open = |&position: &usize| inputs[position].is_some_and(|fact| fact.shape().is_none());
    let [open] = Vec::from_iter((0..inputs.len()).filter(is_open))[..] else { return None };
    let mut types: InputTypes = inputs.iter().map(|&fact| fact?.array_type()).collect();
    let mut common: Option<Vec<Fact>> = None;
    // The highest first, since most ops give it another rank than the next.
    for rank in [MAX_RANK].into_iter().chain(0..MAX_RANK) {
        types[open] = Some(ArrayType::new(
            inputs[open]?.dtype()?,
            vec![Dim::Unknown; rank].into_iter().collect::<Shape>(),
        ));
        let outputs = match with_call(instruction, inputs, &types, |call| instruction.op.infer(call)) {
            Ok(outputs) => outputs,
            Err(error) if error.kind() == ErrorKind::Undetermined => return None,
            Err(_) => continue,
        };
        let facts = outputs.iter().map(|output| Fact::array(output.dtype, Some(output.shape.clone())));
        common = Some(match common {
            Some(earlier) if earlier.len() != outputs.len() => return None,
            Some(earlier) => {
                let both = earlier
                    .iter()
                    .zip(facts)
                    .map(|(a, b)| a.or(&b).ok().filter(|both| both.shape().is_some()));
                both.collect::<Option<_>>()?
            }
            None => facts.collect(),
        });
    }
    common
}
