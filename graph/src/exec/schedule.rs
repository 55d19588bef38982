//! A region cut into segments, and a run through them. A graph has one, and so has each of its subgraphs.

use std::sync::Arc;

use ndgraph_ops::run::{Eager, dense_copy};
use ndgraph_runtime::{Cache, Device, LaunchContext, NDArray, interrupt};
use ndgraph_shape::{Order, Result, ShapeInfo, error};
use rustc_hash::FxHashMap;

use super::{ahead::Forerunner, plans::Plans};
use crate::{
    flow::{FlowOp, Invocation, Object},
    ir::{Instruction, Region, Value, check_output_count},
    plan::{Chunks, Outline, Plan, Program, Segment, Signature},
};

/// What a run has computed and will read again.
pub(super) type Objects = FxHashMap<Value, Object>;

/// What all the schedules of one run share.
pub(super) struct Run<'a> {
    pub(super) program: &'a Arc<Program>,
    pub(super) forerunner: &'a Forerunner,
    pub(super) context: &'a LaunchContext,
    /// The key of the graph's random stream, and this run's position in it.
    pub(super) stream: [u64; 2],
}

pub(super) struct Schedule {
    stages: Vec<SegmentStage>,
    outputs: Vec<Value>,
}

struct SegmentStage {
    plans: Arc<Plans>,
    /// For a loop that is planned for some of its iterations at a time.
    chunks: Option<Chunks>,
    /// For other control flow that is called directly, those of its regions.
    schedules: Vec<Schedule>,
}

impl Schedule {
    /// The outputs of the region that `is_outermost` go to the caller, so each is a new, dense array.
    pub(super) fn new(program: &Program, region: &Region, is_outermost: bool) -> Self {
        let stage = |segment: Segment| {
            let direct = segment.instructions.first().copied().filter(|_| !segment.is_planned);
            let chunks = direct.and_then(|id| Chunks::of(program, id));
            let regions =
                direct.filter(|_| chunks.is_none()).into_iter().flat_map(|id| &program.ir[id].regions);
            let schedules = regions.map(|inner| Self::new(program, inner, false)).collect();
            SegmentStage { plans: Arc::new(Plans::new(segment)), chunks, schedules }
        };
        Self {
            stages: program.cut(region, is_outermost).into_iter().map(stage).collect(),
            outputs: region.outputs.clone(),
        }
    }

    /// The values that it reads and does not compute.
    pub(super) fn inputs(&self) -> impl Iterator<Item = Value> {
        self.stages.iter().flat_map(|stage| stage.plans.segment.inputs.iter().copied())
    }

    /// The region's outputs, given the `objects` of its inputs and of the outer values that it reads.
    pub(super) fn run(&self, run: &Run<'_>, mut objects: Objects) -> Result<Vec<Object>> {
        for stage in &self.stages {
            let segment = &stage.plans.segment;
            interrupt::check()?;
            if segment.is_planned {
                if segment.has_predecessors {
                    detach_from_updated(run.context, segment, &mut objects)?;
                }
                let (plan, inputs) = stage.plan(run.program, &objects)?;
                let is_new = run.context.stream().is_some() && stage.plans.note_run(&plan);
                let results = plan.run(run.program, run.context, &inputs)?.into_iter().map(Object::Array);
                // Only now, since the GPU is idle until the first launch.
                if is_new {
                    stage.plans.anticipate(run.program, run.forerunner, &plan, &inputs)?;
                }
                if segment.is_for_caller {
                    return Ok(results.collect());
                }
                objects.extend(segment.outputs.iter().copied().zip(results));
            } else {
                let instruction = &run.program.ir[segment.instructions[0]];
                let results = match (&stage.chunks, FlowOp::of(&instruction.op)) {
                    (Some(chunks), _) => {
                        let array = |value| array(run.program, &objects, value);
                        chunks
                            .run(run.program, run.context, &stage.plans.recent, &array)?
                            .into_iter()
                            .map(Object::Array)
                            .collect()
                    }
                    (_, Some(flow)) => stage
                        .run_flow(flow, run, &objects)
                        .map_err(|error| error.context(instruction.label()))?,
                    _ => run_directly(instruction, run, &objects)?,
                };
                // Both lists are in order.
                let mut wanted = segment.outputs.iter().peekable();
                objects.extend(
                    instruction
                        .outputs
                        .iter()
                        .copied()
                        .zip(results)
                        .filter(|result| wanted.next_if_eq(&&result.0).is_some()),
                );
            }
            for value in &segment.last_reads {
                objects.remove(value);
            }
        }
        self.outputs.iter().map(|&value| object(run.program, &objects, value)).collect()
    }

    /// How each stage would run, given stand-ins for the `objects` of the inputs.
    pub(super) fn outline(
        &self,
        program: &Program,
        device: Device,
        mut objects: Objects,
    ) -> Result<Vec<Outline>> {
        let stand_in = |&value: &Value| {
            let known =
                program.ir.fact(value).array_type().filter(|_| !program.is_shape_arithmetic(value))?;
            let info = ShapeInfo::dense(known.dtype, &known.shape.extents().ok()?, Order::C).ok()?;
            Some((value, Object::Array(NDArray::placeholder(info, device))))
        };
        let outline = |stage: &SegmentStage| {
            let segment = &stage.plans.segment;
            if let Some(&first) = segment.instructions.first()
                && let Some(reason) = program.why_unplanned(first)
            {
                objects.extend(segment.outputs.iter().filter_map(stand_in));
                return Ok(Outline::Direct { node: program.ir[first].label().into(), reason: reason.into() });
            }
            if !segment.inputs.iter().all(|value| objects.contains_key(value)) {
                return Ok(Outline::Deferred { nodes: segment.instructions.len() });
            }
            let (plan, inputs) = stage.plan(program, &objects)?;
            let results = plan.placeholders(&inputs, device)?.into_iter().map(Object::Array);
            objects.extend(segment.outputs.iter().copied().zip(results));
            Ok(plan.outline(program, device))
        };
        self.stages.iter().map(outline).collect()
    }

    /// The caches of each of its segments, and of its subgraphs' segments.
    pub(super) fn plan_caches(&self) -> Vec<&Cache<Signature, Arc<Plan>>> {
        let nested = self.stages.iter().flat_map(|stage| &stage.schedules).flat_map(Self::plan_caches);
        nested
            .chain(self.stages.iter().flat_map(|stage| [&stage.plans.recent, &stage.plans.in_range]))
            .collect()
    }
}

impl SegmentStage {
    /// The plan of a planned stage, and its inputs.
    fn plan<'a>(&self, program: &Program, objects: &'a Objects) -> Result<(Arc<Plan>, Vec<&'a NDArray>)> {
        let mut inputs = Vec::with_capacity(self.plans.segment.inputs.len());
        for &value in &self.plans.segment.inputs {
            inputs.push(computed(objects, value)?.array()?);
        }
        Ok((self.plans.get(program, &inputs)?, inputs))
    }

    fn run_flow(&self, flow: &FlowOp, run: &Run<'_>, objects: &Objects) -> Result<Vec<Object>> {
        let (&Run { program, context, stream, .. }, id) = (run, self.plans.segment.instructions[0]);
        let instruction = &program.ir[id];
        let inputs = instruction
            .inputs
            .iter()
            .map(|input| input.map(|value| object(program, objects, value)).transpose());
        let run_subgraph = &|which: usize, arguments: &[Object]| {
            let captured = program
                .captures(id)
                .iter()
                .filter_map(|(value, _)| Some((*value, objects.get(value)?.clone())));
            let own = instruction.regions[which].inputs.iter().copied().zip(arguments.iter().cloned());
            let outputs = self.schedules[which].run(run, own.chain(captured).collect());
            outputs.map_err(|error| {
                error.context(format_args!("in `{}`", instruction.op.subgraph_names()[which]))
            })
        };
        let (args, inputs) = (instruction.op.bind(&instruction.args), &inputs.collect::<Result<Vec<_>>>()?);
        let (registry, label) = (&program.ir.registry, instruction.label());
        let outputs =
            (flow.run)(&Invocation { args, inputs, run_subgraph, registry, context, label, stream })?;
        check_output_count(instruction.outputs.len(), outputs.len()).map(|()| outputs)
    }
}

fn run_directly(
    instruction: &Instruction,
    &Run { program, context, .. }: &Run<'_>,
    objects: &Objects,
) -> Result<Vec<Object>> {
    let array = |value| array(program, objects, value);
    let (label, mut backend) = (instruction.label(), Eager::new(context, instruction.label()));
    let mut call = || instruction.lower(&program.ir.registry, &mut backend, &array);
    let outputs = match &program.options.profile {
        Some(profile) => profile.time(label, instruction.op.name(), 0, context.stream(), call),
        None => call(),
    }?;
    Ok(outputs.into_iter().map(Object::Array).collect())
}

/// Copies those of a segment's inputs that an earlier segment left as views of a variable that it overwrites. Its plan
/// takes them for other memory.
fn detach_from_updated(context: &LaunchContext, segment: &Segment, objects: &mut Objects) -> Result<()> {
    let buffer = |value| computed(objects, value)?.array().map(NDArray::buffer_id);
    let owners = segment.updates.iter().map(|&(variable, _)| Ok((buffer(variable)?, variable)));
    let owners = owners.collect::<Result<FxHashMap<_, _>>>()?;
    for &value in segment.inputs.iter().filter(|_| !owners.is_empty()) {
        let array = computed(objects, value)?.array()?;
        if owners.get(&array.buffer_id()).is_some_and(|&owner| owner != value) {
            objects.insert(value, Object::Array(dense_copy(context, array)?));
        }
    }
    Ok(())
}

fn array<'a>(program: &'a Program, objects: &'a Objects, value: Value) -> Option<&'a NDArray> {
    program.constant(value).or_else(|| objects.get(&value)?.array().ok())
}

fn object(program: &Program, objects: &Objects, value: Value) -> Result<Object> {
    match program.constant(value) {
        Some(constant) => Ok(Object::Array(constant.clone())),
        None => computed(objects, value).cloned(),
    }
}

fn computed(objects: &Objects, value: Value) -> Result<&Object> {
    objects.get(&value).ok_or_else(|| error!(Value, "a value was read before it was written"))
}
