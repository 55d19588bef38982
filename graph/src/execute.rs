//! A compiled graph, and a run of it from feeds to outputs.

use ndgraph_runtime::{Device, LaunchContext, NDArray};
use ndgraph_shape::{Result, ensure};

use crate::{
    CompileOptions, Graph, GraphInput,
    compile::Program,
    feeds,
    flow::Value,
    plan::Outline,
    schedule::{Schedule, Values},
    variables::{Turn, Variables},
};

/// A graph that is ready to run on one device, from any number of threads at once.
///
/// The first run with each new set of input shapes makes a plan, which later runs reuse.
///
/// Runs that update variables take turns, and each sees all that the one before it did. A run that returns an error
/// changes no variable. On CUDA, though, a bad value that a kernel finds is reported only after its run has updated them.
pub struct CompiledGraph {
    device: Device,
    inputs: Vec<GraphInput>,
    is_input_needed: Vec<bool>,
    /// By input.
    defaults: Vec<Option<NDArray>>,
    output_names: Vec<String>,
    pub(crate) variables: Variables,
    first_variable: usize,
    schedule: Schedule,
}

impl Graph {
    /// Validates the graph and prepares it to run on `device`.
    pub fn compile(&self, device: Device) -> Result<CompiledGraph> {
        self.compile_with(device, &CompileOptions::new())
    }

    /// Like [`compile`](Self::compile), with another registry or precision, or without some passes.
    pub fn compile_with(&self, device: Device, options: &CompileOptions) -> Result<CompiledGraph> {
        let options = &options.clone().registry(&self.registry_with_functions(&options.registry)?);
        let (validated, context) = (self.validate_in(&options.registry)?, LaunchContext::new(device)?);
        let (program, first_variable) =
            (Program::new(&validated, options, &context)?, self.variable_ids().start);
        let defaults =
            self.inputs.iter().map(|input| feeds::default_of(input, self)).collect::<Result<Vec<_>>>()?;
        let is_live = program.live_values();
        Ok(CompiledGraph {
            device,
            inputs: self.inputs.clone(),
            is_input_needed: defaults
                .iter()
                .zip(is_live)
                .map(|(default, is_live)| is_live && default.is_none())
                .collect(),
            defaults,
            output_names: self.outputs.clone(),
            variables: Variables::new(self, &context)?,
            first_variable,
            schedule: Schedule::new(program, device, true),
        })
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

    /// Runs the graph and returns its outputs by name, in order. Each is a new array, dense in c order.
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
        let (values, turn) = self.bind(feeds)?;
        // Without updates nothing writes to the variables, so such runs can overlap.
        let _turn = turn.filter(|_| !self.schedule.program.updated.is_empty());
        let results = self.schedule.run(context, values)?;
        self.output_names
            .iter()
            .zip(results)
            .map(|(name, result)| Ok((name.clone(), result.array()?.clone())))
            .collect()
    }

    /// The inputs and the variables, which no other thread uses for as long as the turn lasts.
    fn bind(&self, feeds: &[(&str, &NDArray)]) -> Result<(Values, Option<Turn<'_>>)> {
        let fed = feeds::bind(&self.inputs, &self.is_input_needed, feeds)?;
        let inputs = fed.into_iter().zip(&self.defaults).map(|(fed, default)| fed.or(default.as_ref()));
        let inputs = inputs.enumerate().filter_map(|(value, array)| Some((value, array?)));
        let turn = (!self.variables.is_empty()).then(|| self.variables.take_turn()).transpose()?;
        let variables = (self.first_variable..).zip(turn.iter().flat_map(|arrays| arrays.iter()));
        let values =
            inputs.chain(variables).map(|(value, array)| (value, Value::Array(array.clone()))).collect();
        Ok((values, turn))
    }

    /// How it would run on arrays with the layouts of `feeds`, whose values are not read.
    #[doc(hidden)]
    pub fn outline(&self, feeds: &[(&str, &NDArray)]) -> Result<Vec<Outline>> {
        self.schedule.outline(self.bind(feeds)?.0)
    }

    /// How many plans are cached.
    #[doc(hidden)]
    pub fn plan_count(&self) -> usize {
        self.schedule.plans().count()
    }

    /// How many steps the cached plans have in all.
    #[doc(hidden)]
    pub fn planned_steps(&self) -> usize {
        self.schedule.plans().map(|plan| plan.step_count()).sum()
    }

    /// How many of the cached plans are replayed as CUDA graphs.
    #[doc(hidden)]
    pub fn captured_plans(&self) -> usize {
        self.schedule.plans().filter(|plan| plan.is_captured()).count()
    }

    /// Forgets the cached plans, and the repacked weights that they share.
    pub fn release_caches(&self) {
        self.schedule.release_caches();
    }
}
