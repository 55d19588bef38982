//! A program cut into segments, and a run through them. A graph has one, and so has each of its subgraphs.

use std::sync::Arc;

use ndgraph_ops::run::{Eager, dense_copy};
use ndgraph_runtime::{Cache, Device, LaunchContext, NDArray, interrupt};
use ndgraph_shape::{Result, error};
use rustc_hash::FxHashMap;

use crate::{
    compile::Program,
    flow::{CompiledSubgraph, Flow, Invocation, Value},
    plan::{Outline, Plan, Prepacked, Signature},
    segment::{self, Segment},
    validate::{ValueId, check_output_count},
};

/// Plans hold no working memory, so many can be kept.
const MOST_PLANS_PER_SEGMENT: usize = 64;

/// The values that a run has computed and will read again.
pub(crate) type Values = FxHashMap<ValueId, Value>;

pub(crate) struct Schedule {
    pub(crate) program: Program,
    device: Device,
    stages: Vec<Stage>,
    prepacked: Prepacked,
}

struct Stage {
    segment: Segment,
    plans: Cache<Signature, Arc<Plan>>,
    /// Those of its one instruction, if that is control flow.
    subgraphs: Vec<CompiledSubgraph>,
}

impl Schedule {
    /// The outputs of a schedule that `is_outermost` go to the caller, so each is a new, dense array.
    pub(crate) fn new(program: Program, device: Device, is_outermost: bool) -> Self {
        let stage = |segment: Segment| {
            let flow = program.instructions[segment.instructions.clone()]
                .first()
                .and_then(|first| first.flow.as_ref());
            let subgraphs =
                (0..flow.map_or(0, |flow| flow.subgraph_count())).map(|_| Default::default()).collect();
            Stage { segment, plans: Cache::new(MOST_PLANS_PER_SEGMENT), subgraphs }
        };
        let stages = segment::cut(&program, is_outermost).into_iter().map(stage).collect();
        Self { device, stages, prepacked: Prepacked::new(&program), program }
    }

    /// The program's outputs, given the `values` of its inputs.
    pub(crate) fn run(&self, context: &LaunchContext, mut values: Values) -> Result<Vec<Value>> {
        for stage @ Stage { segment, .. } in &self.stages {
            interrupt::check()?;
            if segment.is_planned {
                if self.stages.len() > 1 {
                    detach_from_updated(context, segment, &mut values)?;
                }
                let results = self.run_planned(stage, context, &values)?.into_iter().map(Value::Array);
                if segment.is_for_caller {
                    return Ok(results.collect());
                }
                values.extend(segment.outputs.iter().copied().zip(results));
            } else {
                let instruction = &self.program.instructions[segment.instructions.start];
                let results = match &instruction.flow {
                    Some(flow) => self.run_flow(flow, stage, context, &values)?,
                    None => self.run_directly(segment, context, &values)?,
                };
                values.extend(results.into_iter().filter(|result| segment.outputs.contains(&result.0)));
            }
            for value in &segment.last_reads {
                values.remove(value);
            }
        }
        self.program.outputs.iter().map(|&value| self.value(&values, value)).collect()
    }

    fn value(&self, values: &Values, value: ValueId) -> Result<Value> {
        match &self.program.constants[value] {
            Some(constant) => Ok(Value::Array(constant.clone())),
            None => computed(values, value).cloned(),
        }
    }

    fn run_planned(&self, stage: &Stage, context: &LaunchContext, values: &Values) -> Result<Vec<NDArray>> {
        let (plan, inputs) = self.plan(stage, values)?;
        plan.run(&self.program, context, &inputs)
    }

    /// The plan of a planned stage, and its inputs.
    fn plan<'a>(&self, stage: &Stage, values: &'a Values) -> Result<(Arc<Plan>, Vec<&'a NDArray>)> {
        let (program, segment) = (&self.program, &stage.segment);
        let inputs = segment.inputs.iter().map(|&value| computed(values, value)?.array());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let plan = stage.plans.get_or_create(Signature::of(program, segment, &inputs)?, |_| {
            Plan::new(program, &self.prepacked, segment, &inputs, self.device).map(Arc::new)
        })?;
        Ok((plan, inputs))
    }

    /// How each stage would run, given stand-ins for the `values` of the inputs.
    pub(crate) fn outline(&self, mut values: Values) -> Result<Vec<Outline>> {
        let outline = |stage @ Stage { segment, .. }: &Stage| {
            let first = self.program.instructions[segment.instructions.clone()].first();
            if let Some((first, reason)) =
                first.and_then(|first| Some((first, segment::why_unplanned(&self.program, first)?)))
            {
                return Ok(Outline::Direct { node: first.label.clone(), reason });
            }
            if !segment.inputs.iter().all(|value| values.contains_key(value)) {
                return Ok(Outline::Deferred { nodes: segment.instructions.len() });
            }
            let plan = self.plan(stage, &values)?.0;
            values.extend(
                segment.outputs.iter().copied().zip(plan.placeholders(self.device).map(Value::Array)),
            );
            Ok(plan.outline(&self.program, self.device))
        };
        self.stages.iter().map(outline).collect()
    }

    fn run_directly(
        &self,
        segment: &Segment,
        context: &LaunchContext,
        values: &Values,
    ) -> Result<Vec<(ValueId, Value)>> {
        let instruction = &self.program.instructions[segment.instructions.start];
        let array = |value: ValueId| {
            self.program.constants[value].as_ref().or_else(|| values.get(&value)?.array().ok())
        };
        let mut backend = Eager::new(context, &instruction.label);
        let mut run = || instruction.lower(&self.program.registry, &mut backend, &array);
        let outputs = match &self.program.options.profile {
            Some(profile) => {
                profile.time(&instruction.label, instruction.op.name(), 0, context.stream(), run)
            }
            None => run(),
        }?;
        Ok(outputs.into_iter().map(|(value, array)| (value, Value::Array(array))).collect())
    }

    fn run_flow(
        &self,
        flow: &Flow,
        stage: &Stage,
        context: &LaunchContext,
        values: &Values,
    ) -> Result<Vec<(ValueId, Value)>> {
        let (program, subgraphs) = (&self.program, &stage.subgraphs[..]);
        let instruction = &program.instructions[stage.segment.instructions.start];
        let inputs =
            instruction.inputs.iter().map(|input| input.map(|value| self.value(values, value)).transpose());
        let inputs = inputs.collect::<Result<_>>()?;
        let outputs = Invocation { flow, program, instruction, subgraphs, context, inputs }.run()?;
        check_output_count(instruction.outputs.len(), outputs.len())?;
        Ok(instruction.outputs.clone().zip(outputs).collect())
    }

    /// This schedule, and those of all the subgraphs that have run.
    fn with_nested(&self) -> Vec<&Self> {
        let subgraphs =
            self.stages.iter().flat_map(|stage| &stage.subgraphs).filter_map(CompiledSubgraph::get);
        subgraphs.flat_map(Self::with_nested).chain([self]).collect()
    }

    pub(crate) fn plans(&self) -> impl Iterator<Item = Arc<Plan>> {
        self.with_nested()
            .into_iter()
            .flat_map(|schedule| &schedule.stages)
            .flat_map(|stage| stage.plans.values())
    }

    pub(crate) fn release_caches(&self) {
        for schedule in self.with_nested() {
            schedule.stages.iter().for_each(|stage| stage.plans.clear());
            schedule.prepacked.clear();
        }
    }
}

/// Copies those of a segment's inputs that an earlier segment left as views of a variable that it overwrites. Its plan
/// takes them for other memory.
fn detach_from_updated(context: &LaunchContext, segment: &Segment, values: &mut Values) -> Result<()> {
    let buffer = |value| computed(values, value)?.array().map(NDArray::buffer_id);
    let owners = segment.updates.iter().map(|&(variable, _)| Ok((buffer(variable)?, variable)));
    let owners = owners.collect::<Result<FxHashMap<_, _>>>()?;
    for &value in segment.inputs.iter().filter(|_| !owners.is_empty()) {
        let array = computed(values, value)?.array()?;
        if owners.get(&array.buffer_id()).is_some_and(|&owner| owner != value) {
            values.insert(value, Value::Array(dense_copy(context, array)?));
        }
    }
    Ok(())
}

fn computed(values: &Values, value: ValueId) -> Result<&Value> {
    values.get(&value).ok_or_else(|| error!(Value, "a value was read before it was written"))
}
