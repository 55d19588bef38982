//! A compiled graph, and a run of it from feeds to outputs.

mod ahead;
mod carried;
mod plans;
mod schedule;
mod stream;
mod variables;

use std::sync::Arc;

use ndgraph_runtime::{Cache, Device, LaunchContext, NDArray};
use ndgraph_shape::{DType, Order, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    ahead::Forerunner,
    carried::Carried,
    schedule::{Objects, Run, Schedule},
    stream::RandomStream,
    variables::{Turn, Variables},
};
use crate::{
    definition::{Graph, GraphInput, GraphOutput},
    feeds,
    flow::Object,
    ir::{Ir, Linker, Value},
    options::CompileOptions,
    plan::{Outline, Plan, Program},
    transform::{self, Declined},
};

/// For how many choices of the inputs with defaults that are fed a graph keeps what it has compiled.
const MOST_VARIANTS: usize = 8;

/// A graph that is ready to run on one device, from any number of threads at once.
///
/// The first run with each new set of input shapes makes a plan, which later runs reuse.
///
/// Runs that update variables take turns, and each sees all that the one before it did. A run that fails changes no
/// variable, even on CUDA, where a bad value that a kernel finds is reported only later.
pub struct CompiledGraph {
    device: Device,
    inputs: Vec<GraphInput>,
    outputs: Vec<GraphOutput>,
    variables: Variables,
    carried: Carried,
    forerunner: Forerunner,
    stream: RandomStream,
    /// In it, each input that has a default is that constant.
    usual: Arc<Executable>,
    /// For a graph with such inputs, what serves the runs that feed some of them.
    overrides: Option<Overrides>,
}

struct Overrides {
    graph: Graph,
    /// By the positions of those inputs.
    variants: Cache<Vec<usize>, Arc<Executable>>,
}

struct Executable {
    program: Arc<Program>,
    schedule: Schedule,
    /// Indexed as the graph's inputs are: the value that must be fed, if it is read.
    inputs: Vec<Option<Value>>,
    draws: bool,
    declined: Vec<Declined>,
}

impl Graph {
    /// Validates the graph and prepares it to run on `device`.
    pub fn compile(&self, device: Device) -> Result<CompiledGraph> {
        self.compile_with(device, &CompileOptions::new())
    }

    /// Like [`compile`](Self::compile), with another registry or precision, or without some passes.
    pub fn compile_with(&self, device: Device, options: &CompileOptions) -> Result<CompiledGraph> {
        let options = &options.clone().registry(&self.registry_with_functions(&options.registry)?);
        let has_defaults = self.inputs.iter().any(|input| input.default.is_some());
        let usual = Arc::new(Executable::new(self, device, options, &[])?);
        // The usual form has the shapes of the defaults, which a feed need not have.
        let outputs = match has_defaults {
            true => self.described_outputs(&self.linked(options, &|_| false)?),
            false => self.described_outputs(&usual.program.ir),
        };
        Ok(CompiledGraph {
            device,
            inputs: self.inputs.clone(),
            outputs,
            usual,
            variables: Variables::new(self, &LaunchContext::new(device)?)?,
            carried: Carried::new(self),
            forerunner: Forerunner::default(),
            stream: RandomStream::default(),
            overrides: has_defaults
                .then(|| Overrides { graph: self.clone(), variants: Cache::new(MOST_VARIANTS) }),
        })
    }

    /// The IR as text after the transform called `last`, or else after all, and the rewrites that declined until then.
    #[doc(hidden)]
    pub fn explain(
        &self,
        device: Device,
        options: &CompileOptions,
        last: Option<&str>,
    ) -> Result<(String, Vec<Declined>)> {
        let options = &options.clone().registry(&self.registry_with_functions(&options.registry)?);
        self.transformed(device, options, &[], last).map(|(ir, declined)| (ir.to_string(), declined))
    }

    /// `options` must have the graph's functions. Of the inputs that have defaults, only those at `overridden` stay inputs.
    fn transformed(
        &self,
        device: Device,
        options: &CompileOptions,
        overridden: &[usize],
        last: Option<&str>,
    ) -> Result<(Ir, Vec<Declined>)> {
        let mut ir = self.linked(options, &|position| overridden.binary_search(&position).is_err())?;
        transform::run(&mut ir, options, &LaunchContext::new(device)?, last).map(|declined| (ir, declined))
    }

    fn linked(&self, options: &CompileOptions, is_fixed: &dyn Fn(usize) -> bool) -> Result<Ir> {
        let mut linker = Linker::new(self, &options.registry, is_fixed)?;
        linker.finish(self).map(|()| linker.ir)
    }

    fn described_outputs(&self, ir: &Ir) -> Vec<GraphOutput> {
        let describe = |(name, &value): (&String, &Value)| GraphOutput {
            name: name.clone(),
            dtype: ir.fact(value).dtype(),
            shape: ir.fact(value).shape().map(|shape| shape.iter().map(|&dim| ir.extent(dim)).collect()),
        };
        self.outputs.iter().zip(&ir.region.outputs).map(describe).collect()
    }
}

impl Executable {
    fn new(graph: &Graph, device: Device, options: &CompileOptions, overridden: &[usize]) -> Result<Self> {
        let (mut ir, declined) = graph.transformed(device, options, overridden, None)?;
        // A compiled graph has copies of its own.
        ir.variables
            .iter_mut()
            .for_each(|variable| variable.1 = NDArray::placeholder(variable.1.shape_info().clone(), device));
        let draws =
            ir.any(&ir.region, &|instruction| instruction.op.is_graph_only() && instruction.op.is_impure());
        let program = Arc::new(Program::new(ir, options, device)?);
        let schedule = Schedule::new(&program, &program.ir.region, true);
        let (read, mut fed) = (FxHashSet::from_iter(schedule.inputs()), program.ir.inputs.iter().peekable());
        let value = |input: &GraphInput| {
            fed.next_if(|own| own.0.name == input.name).map(|own| own.1).filter(|value| read.contains(value))
        };
        let inputs = graph.inputs.iter().map(value).collect();
        Ok(Self { program, schedule, inputs, draws, declined })
    }
}

impl CompiledGraph {
    /// The device that it runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The declared inputs. Those that no output depends on, or that have a default, need not be fed.
    pub fn inputs(&self) -> &[GraphInput] {
        &self.inputs
    }

    /// What a run returns, in order.
    pub fn outputs(&self) -> &[GraphOutput] {
        &self.outputs
    }

    /// Runs the graph and returns its outputs by name, in order. Each is a new array, dense in c order, but for
    /// one that is [carried](Graph::carry), which is a view of what the next run takes.
    ///
    /// On CUDA the work is only queued, on the calling thread's default stream; reading a result waits for it.
    pub fn run(&self, feeds: &[(&str, &NDArray)]) -> Result<Vec<(String, NDArray)>> {
        self.run_in(&LaunchContext::new(self.device)?, feeds)
    }

    /// Like [`run`](Self::run), on the stream of `context`.
    pub fn run_in(
        &self,
        context: &LaunchContext,
        feeds: &[(&str, &NDArray)],
    ) -> Result<Vec<(String, NDArray)>> {
        ensure!(
            context.device() == self.device,
            Device,
            "the graph was compiled for {}, not for {}",
            self.device,
            context.device()
        );
        let (executable, objects, turn) = self.bind(feeds)?;
        let Executable { program, schedule, draws, .. } = &*executable;
        // Without updates nothing writes to the variables, so such runs can overlap.
        let turn = turn.filter(|_| !program.ir.updated.is_empty());
        let obeys_faults = || turn.is_some() || program.has_planned_loops();
        context.stream().filter(|_| obeys_faults()).map_or(Ok(()), |stream| stream.lower_fault_flag())?;
        let stream = if *draws { self.stream.advance() } else { [0; 2] };
        let results =
            schedule.run(&Run { program, forerunner: &self.forerunner, context, stream }, objects)?;
        let results = results.iter().map(|result| result.array().cloned()).collect::<Result<Vec<_>>>()?;
        self.carried.keep(&results);
        Ok(self.outputs.iter().map(|output| output.name.clone()).zip(results).collect())
    }

    /// What runs these feeds, and its inputs and variables. No other thread uses those for as long as the turn lasts.
    fn bind(&self, feeds: &[(&str, &NDArray)]) -> Result<(Arc<Executable>, Objects, Option<Turn<'_>>)> {
        let recalled = self.carried.recall(feeds);
        let all_feeds = feeds.iter().copied().chain(recalled.iter().map(|(name, array)| (*name, array)));
        let fed = feeds::bind(&self.inputs, &Vec::from_iter(all_feeds))?;
        let overridden: Vec<_> =
            (0..fed.len()).filter(|&at| fed[at].is_some() && self.inputs[at].default.is_some()).collect();
        let executable = match &self.overrides {
            Some(Overrides { graph, variants }) if !overridden.is_empty() => {
                variants.get_or_create(overridden, |overridden| {
                    Executable::new(graph, self.device, &self.usual.program.options, overridden).map(Arc::new)
                })?
            }
            _ => Arc::clone(&self.usual),
        };
        let inputs = || executable.inputs.iter().zip(&fed);
        let missing =
            inputs().zip(&self.inputs).filter(|((value, array), _)| value.is_some() && array.is_none());
        feeds::refuse_missing(missing.map(|entry| entry.1))?;
        let turn = (!self.variables.is_empty()).then(|| self.variables.take_turn()).transpose()?;
        let variables = executable
            .program
            .ir
            .variables
            .iter()
            .map(|variable| variable.0)
            .zip(turn.iter().flat_map(|arrays| arrays.iter()));
        let given = inputs().filter_map(|(&value, &array)| value.zip(array)).chain(variables);
        let mut objects = Objects::with_capacity_and_hasher(fed.len() + recalled.len(), Default::default());
        objects.extend(given.map(|(value, array)| (value, Object::Array(array.clone()))));
        // Only what a run left has a room. A feed is never written.
        let states: FxHashMap<_, _> = recalled.iter().map(|(name, array)| (*name, array)).collect();
        for growth in executable.program.growths() {
            let state = executable.program.ir.name(growth.past).and_then(|name| states.get(name));
            let room = state.and_then(|state| growth.room_around(state));
            let room = room.map_or_else(|| NDArray::zeros(DType::UInt8, &[0], Order::C), Ok)?;
            objects.insert(growth.room, Object::Array(room));
        }
        Ok((executable, objects, turn))
    }

    /// How it would run on arrays with the layouts of `feeds`, whose values are not read.
    #[doc(hidden)]
    pub fn outline(&self, feeds: &[(&str, &NDArray)]) -> Result<Vec<Outline>> {
        let (executable, objects, _) = self.bind(feeds)?;
        executable.schedule.outline(&executable.program, self.device, objects)
    }

    /// The rewrites that did not apply.
    #[doc(hidden)]
    pub fn declined(&self) -> &[Declined] {
        &self.usual.declined
    }

    fn plans(&self) -> impl Iterator<Item = Arc<Plan>> {
        let mut seen = FxHashSet::default();
        let all = self.usual.schedule.plan_caches().into_iter().flat_map(Cache::values);
        all.filter(move |plan| seen.insert(Arc::as_ptr(plan)))
    }

    /// How many plans are cached.
    #[doc(hidden)]
    pub fn plan_count(&self) -> usize {
        self.plans().count()
    }

    /// How many patterns of pieces are cached.
    #[doc(hidden)]
    pub fn pattern_count(&self) -> usize {
        self.usual.program.pattern_count()
    }

    /// How many steps the cached plans have in all.
    #[doc(hidden)]
    pub fn planned_steps(&self) -> usize {
        self.plans().map(|plan| plan.step_count()).sum()
    }

    /// How many of the cached plans are replayed as CUDA graphs.
    #[doc(hidden)]
    pub fn captured_plans(&self) -> usize {
        self.plans().filter(|plan| plan.is_captured()).count()
    }

    /// Forgets the cached plans, and the repacked weights that they share.
    pub fn release_caches(&self) {
        self.forerunner.finish();
        self.usual.schedule.plan_caches().into_iter().for_each(Cache::clear);
        self.usual.program.release_caches();
        self.overrides.iter().for_each(|overrides| overrides.variants.clear());
    }
}
