//! Calling ops by name.

use ndgraph_runtime::{CallByName, Device, LaunchContext, NDArray, OpInput, cuda::Stream};
use ndgraph_shape::{Result, ensure, error};

use crate::{
    Args, Registry, Resolved,
    record::{ArrayType, Call},
    run::{Eager, Inputs, Request, Scope, Sizing, input_types, recording},
};

/// Runs the op called `name` on the device of its inputs, and returns its outputs.
///
/// On CUDA the work is only queued; reading a result waits for it. [`Caller`] has more options.
pub fn call(name: &str, inputs: &[&NDArray], args: &Args) -> Result<Vec<NDArray>> {
    let mut present = Inputs::new();
    inputs.iter().for_each(|&input| present.push(Some(input)));
    Caller::new(name).run_with(&present, args)
}

/// Like [`call`], with numbers among the inputs, and only for the first output.
pub fn call_with_numbers(name: &str, inputs: &[OpInput<NDArray>], args: Args) -> Result<NDArray> {
    let inputs = Registry::global().get(name)?.adapt_numbers(inputs, |array| Some(array.dtype()))?;
    let arrays = inputs.iter().map(|input| match input {
        OpInput::Value(array) | OpInput::Array(array) => Some(array),
        _ => None,
    });
    let first = Caller::new(name).inputs(arrays).args(args).run()?.into_iter().next();
    first.ok_or_else(|| error!(Value, "{name}: the call has no output"))
}

inventory::submit!(CallByName(|name, inputs| call_with_numbers(name, inputs, Args::new())));

/// A call of an op by name, with options.
#[derive(Clone)]
pub struct Caller<'a> {
    name: &'a str,
    registry: &'a Registry,
    // Not `Inputs`, whose small vector would make the lifetime invariant and so awkward for callers.
    inputs: Vec<Option<&'a NDArray>>,
    args: Args,
    device: Option<Device>,
    stream: Option<&'a Stream>,
    destinations: Vec<Option<&'a NDArray>>,
    in_place: bool,
    workspace: Option<&'a NDArray>,
}

impl<'a> Caller<'a> {
    /// A call of the op with this name or alias.
    pub fn new(name: &'a str) -> Self {
        Self {
            name,
            registry: Registry::global(),
            inputs: Vec::new(),
            args: Args::new(),
            device: None,
            stream: None,
            destinations: Vec::new(),
            in_place: false,
            workspace: None,
        }
    }

    /// Adds the next input; `None` leaves out an optional one.
    pub fn input(mut self, input: impl Into<Option<&'a NDArray>>) -> Self {
        self.inputs.push(input.into());
        self
    }

    /// Adds several inputs.
    pub fn inputs<T: Into<Option<&'a NDArray>>>(mut self, inputs: impl IntoIterator<Item = T>) -> Self {
        self.inputs.extend(inputs.into_iter().map(Into::into));
        self
    }

    /// Sets one arg.
    pub fn arg(self, name: &'static str, value: impl Into<crate::Arg>) -> Self {
        Self { args: self.args.with(name, value), ..self }
    }

    /// Replaces all the args.
    pub fn args(self, args: Args) -> Self {
        Self { args, ..self }
    }

    /// Looks the op up in `registry`, not in the global one.
    pub fn registry(self, registry: &'a Registry) -> Self {
        Self { registry, ..self }
    }

    /// Runs on `device`, wherever the inputs are.
    pub fn device(self, device: Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Queues the work on `stream`, not on the thread's default stream.
    pub fn stream(self, stream: &'a Stream) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// Writes the next output to `destination`, which must have its dtype and shape but may have any strides
    /// and may overlap the inputs. `None` has that output allocated.
    pub fn out(mut self, destination: impl Into<Option<&'a NDArray>>) -> Self {
        self.destinations.push(destination.into());
        self
    }

    /// Writes the first output over the first input.
    pub fn in_place(self) -> Self {
        Self { in_place: true, ..self }
    }

    /// Gives the op its scratch memory: a dense array of at least [`workspace_bytes`](Self::workspace_bytes).
    pub fn workspace(self, workspace: &'a NDArray) -> Self {
        Self { workspace: Some(workspace), ..self }
    }

    /// Runs the op and returns its outputs.
    pub fn run(&self) -> Result<Vec<NDArray>> {
        self.run_with(&self.inputs, &self.args)
    }

    /// Like [`run`](Self::run), for a call whose outputs are all supplied and whose layouts are likely to repeat.
    #[doc(hidden)]
    pub fn fill_outputs(&self) -> Result<()> {
        let is_done = self.resolved(&self.inputs, |Resolved { op, .. }, inputs, device| {
            let (destinations, workspace) = (&self.destinations, self.workspace);
            let request = Request { destinations, workspace, ..Request::new(op, inputs, &self.args) };
            recording::run(self.registry, &request, &self.context(device)?)
        })?;
        if is_done { Ok(()) } else { self.run().map(drop) }
    }

    /// The dtypes and shapes of the outputs, without running the op.
    pub fn infer(&self) -> Result<Vec<ArrayType>> {
        self.resolved(&self.inputs, |Resolved { op, .. }, inputs, device| {
            Ok(op.infer(&Call::new(op.bind(&self.args), device, &input_types(inputs), inputs))?.to_vec())
        })
    }

    /// How much scratch memory the op needs. No values are read, unless they decide an output's shape.
    pub fn workspace_bytes(&self) -> Result<usize> {
        self.resolved(&self.inputs, |resolved, inputs, device| {
            let mut sizing = Sizing::new(device);
            Scope::new(self.registry, &mut sizing).run(&Request::new(&resolved.op, inputs, &self.args))?;
            Ok(sizing.workspace_bytes)
        })
    }

    fn run_with(&self, inputs: &[Option<&NDArray>], args: &Args) -> Result<Vec<NDArray>> {
        self.resolved(inputs, |Resolved { op, .. }, inputs, device| {
            let overwritten = op.overwrites.or(self.in_place.then_some(0));
            let destinations = match overwritten {
                Some(position) if self.destinations.is_empty() => inputs
                    .get(position..=position)
                    .ok_or_else(|| error!(Value, "there is no input to overwrite"))?,
                _ => {
                    ensure!(!self.in_place, Value, "a call cannot be in place and have outputs supplied too");
                    &self.destinations
                }
            };
            let context = self.context(device)?;
            let request =
                Request { destinations, workspace: self.workspace, ..Request::new(op, inputs, args) };
            let mut outputs =
                Scope::new(self.registry, &mut Eager::new(&context, self.name)).run(&request)?;
            // Collecting a single output is several times slower than this.
            Ok(if outputs.len() == 1 { vec![outputs.remove(0)] } else { outputs.into_vec() })
        })
    }

    /// Runs `action` with the op, the inputs in the record's order and the device, and names the op in any error.
    fn resolved<T>(
        &self,
        given: &[Option<&NDArray>],
        action: impl FnOnce(&Resolved, &[Option<&NDArray>], Device) -> Result<T>,
    ) -> Result<T> {
        let resolved = self.registry.resolve(self.name)?;
        let mut inputs = Inputs::from_slice(given);
        resolved.reorder(&mut inputs);
        self.chosen_device(given)
            .and_then(|device| action(&resolved, &inputs, device))
            .map_err(|error| error.context(self.name))
    }

    fn context(&self, device: Device) -> Result<LaunchContext> {
        self.stream.cloned().map_or_else(|| LaunchContext::new(device), |stream| Ok(stream.into()))
    }

    fn chosen_device(&self, inputs: &[Option<&NDArray>]) -> Result<Device> {
        if let Some(stream) = self.stream {
            let agrees = self.device.is_none_or(|device| device == stream.device());
            ensure!(
                agrees,
                Device,
                "the stream is on {}, which is not the device asked for",
                stream.device()
            );
            return Ok(stream.device());
        }
        let arrays = inputs.iter().chain(&self.destinations).flatten();
        let on_gpu = || arrays.map(|array| array.device()).find(|&device| device != Device::Cpu);
        Ok(self.device.or_else(on_gpu).unwrap_or(Device::Cpu))
    }
}
