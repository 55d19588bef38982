//! From a call to jobs: validation, outputs, and the copies that give each kernel the layout it needs.

use std::sync::Arc;

use ndgraph_kernels::{cuda::PACK_BYTES, reduce::rows::RowFormula};
use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{DType, Order, Result, ShapeInfo, bail, ensure, error};
use smallvec::SmallVec;

use super::{Arrays, Inputs, Job, Scope, Work, recent};
use crate::{
    Args,
    record::{ArrayType, Body, Call, ComposeFn, Inferred, Op},
};

/// A call of a resolved op.
pub struct Request<'a> {
    pub op: &'a Arc<Op>,
    pub inputs: &'a [Option<&'a NDArray>],
    pub args: &'a Args,
    /// Arrays to write the first outputs to.
    pub destinations: &'a [Option<&'a NDArray>],
    pub workspace: Option<&'a NDArray>,
}

impl<'a> Request<'a> {
    pub fn new(op: &'a Arc<Op>, inputs: &'a [Option<&'a NDArray>], args: &'a Args) -> Self {
        Self { op, inputs, args, destinations: &[], workspace: None }
    }

    fn destination(&self, position: usize) -> Option<&'a NDArray> {
        self.destinations.get(position).copied().flatten()
    }

    /// Whether writing `destination` could change an input before it is read.
    fn clobbers_input(&self, destination: &NDArray, is_harmless: impl Fn(usize, &NDArray) -> bool) -> bool {
        let clobbers = |(position, input): (usize, &Option<&NDArray>)| {
            input.is_some_and(|input| input.may_overlap(destination) && !is_harmless(position, input))
        };
        self.inputs.iter().enumerate().any(clobbers)
    }
}

pub(crate) fn input_types(inputs: &[Option<&NDArray>]) -> SmallVec<[Option<ArrayType>; 4]> {
    let mut types = SmallVec::new();
    inputs.iter().for_each(|input| types.push(input.map(|input| input.shape_info().into())));
    types
}

impl Scope<'_> {
    #[doc(hidden)]
    pub fn run(&mut self, request: &Request<'_>) -> Result<Arrays> {
        if request.destinations.is_empty()
            && !self.is_taping()
            && let Some(known) = recent::find(request, self.device())
        {
            let outputs = Arrays::from_buf([self.backend.allocate(known.output.clone())]);
            self.submit(&known.work, request.inputs, &outputs, 0, request)?;
            return Ok(outputs);
        }
        self.lower(request)
    }

    fn lower(&mut self, request: &Request<'_>) -> Result<Arrays> {
        let (op, input_types) = (request.op, input_types(request.inputs));
        if op.lacks_seed(request.args, &|at| request.inputs.get(at).is_some_and(Option::is_some)) {
            let args = request.args.clone().with("seed", self.fresh_seed(op)?);
            return self.lower(&Request { args: &args, ..*request });
        }
        let call = Call::new(op.bind(request.args), self.device(), &input_types, request.inputs);
        let (types, inferred) = op.infer_for_running(&call)?;
        if !request.destinations.is_empty() && !op.is_sized_by_data() {
            check_destinations(request, &types)?;
        }
        let mut outputs = match (inferred, &op.body) {
            _ if self.is_taping() && !op.is_differentiated_by_parts() => {
                self.on_tape(|tape, scope| tape.note_call(scope, request))?.unwrap_or_default()
            }
            (Inferred::Map(formula), _) => self.run_map(Work::Map(formula), request, &types[0])?,
            (Inferred::Reduce(reduction), _) => {
                let workspace_bytes = reduction.workspace_bytes(call.array(0)?.shape_info(), self.device());
                let outputs = self.kernel_outputs(request, &types, true)?;
                self.submit(
                    &Work::Reduce(reduction),
                    &request.inputs[..1],
                    &outputs,
                    workspace_bytes,
                    request,
                )?;
                outputs
            }
            (_, Body::View(compose) | Body::Composite(compose)) => {
                self.run_composite(compose, request, Call { outputs: &types, ..call })?
            }
            _ => self.run_kernel(request, &call, &types)?,
        };
        for (position, output) in outputs.iter_mut().enumerate() {
            if let Some(destination) =
                request.destination(position).filter(|destination| !destination.is_same_view(output))
            {
                self.copy_into(output, destination)?;
                *output = destination.clone();
            }
            if output.device() != self.device() {
                *output = output.to_device(self.device());
            }
        }
        Ok(outputs)
    }

    fn fresh_seed(&mut self, op: &Op) -> Result<u64> {
        if let Some(forward) = op.repeats_draws_of() {
            bail!(Value, "it must draw what `{forward}` drew, so give both the same `seed`");
        }
        // A gradient runs its composite again, which would draw other numbers.
        self.backend.fresh_seed().filter(|_| !self.is_taping()).ok_or_else(|| {
            error!(
                Unsupported,
                "`{}` has no seed here: declare the op that calls it `.seeded()`, and pass on `call.seed()`",
                op.name
            )
        })
    }

    fn run_map(&mut self, work: Work, request: &Request<'_>, output: &ArrayType) -> Result<Arrays> {
        // A map reads each element before it writes it, so it can write over exactly what it reads.
        let is_direct = |destination: &&NDArray| {
            !request.clobbers_input(destination, |_, input| input.is_same_view(destination))
        };
        let output = match request.destination(0).filter(is_direct) {
            Some(destination) => destination.clone(),
            None => self.allocate_like(
                output.dtype,
                &output.shape.extents()?,
                request.inputs.iter().flatten().copied(),
            )?,
        };
        let outputs = Arrays::from_buf([output]);
        self.submit(&work, request.inputs, &outputs, 0, request)?;
        if request.destinations.is_empty() {
            recent::remember(request, self.device(), work, outputs[0].shape_info());
        }
        Ok(outputs)
    }

    fn run_composite(
        &mut self,
        compose: &ComposeFn,
        request: &Request<'_>,
        call: Call<'_>,
    ) -> Result<Arrays> {
        // An op that overwrites an input has been written to cope with exactly that overlap.
        let is_direct = |destination: &&NDArray| {
            !request.op.is_sized_by_data()
                && !request.clobbers_input(destination, |position, input| {
                    request.op.overwrites == Some(position) && input.is_same_view(destination)
                })
        };
        let destinations: Inputs<'_> =
            request.destinations.iter().map(|destination| destination.filter(is_direct)).collect();
        let call = Call { destinations: &destinations, ..call };
        let outputs = self.with_workspace(request.workspace, |scope| compose(scope, &call))?;
        let produced = outputs.iter().map(|output| ArrayType::from(output.shape_info()));
        let listed = |types: &mut dyn Iterator<Item = ArrayType>| {
            types.map(|one| one.to_string()).collect::<Vec<_>>().join(", ")
        };
        ensure!(
            outputs.len() == call.outputs.len()
                && produced
                    .clone()
                    .zip(call.outputs)
                    .all(|(given, wanted)| given.dtype == wanted.dtype
                        && given.shape.agrees_with(&wanted.shape)),
            Shape,
            "the op's body gave {}, but its shape rule gave {}",
            listed(&mut produced.clone()),
            listed(&mut call.outputs.iter().cloned())
        );
        if request.op.is_sized_by_data() {
            check_destinations(request, &produced.collect::<Vec<_>>())?;
        }
        Ok(outputs)
    }

    fn run_kernel(&mut self, request: &Request<'_>, call: &Call<'_>, types: &[ArrayType]) -> Result<Arrays> {
        let (op, kernel) = (request.op, request.op.kernel());
        let outputs =
            self.kernel_outputs(request, types, kernel.is_some_and(|kernel| kernel.strided_outputs))?;
        let mut staged = SmallVec::<[Option<NDArray>; 4]>::new();
        for (position, input) in request.inputs.iter().enumerate() {
            staged.push(
                match input.zip(op.input_at(position)).filter(|(_, declared)| declared.is_passed_to_kernel())
                {
                    Some((input, declared)) if !declared.strided => Some(self.dense(input)?),
                    passed => passed.map(|(input, _)| input.clone()),
                },
            );
        }
        let call = Call { device: if op.runs_on_host() { Device::Cpu } else { call.device }, ..*call };
        let workspace_bytes =
            kernel.and_then(|kernel| kernel.workspace.as_ref()).map_or(Ok(0), |bytes| bytes(&call))?;
        let inputs: Inputs<'_> = staged.iter().map(Option::as_ref).collect();
        self.submit(
            &Work::Kernel(Arc::clone(op), request.args.clone()),
            &inputs,
            &outputs,
            workspace_bytes,
            request,
        )?;
        Ok(outputs)
    }

    /// The caller's destinations where the kernel can write them directly, and new arrays elsewhere.
    fn kernel_outputs(
        &mut self,
        request: &Request<'_>,
        types: &[ArrayType],
        any_strides: bool,
    ) -> Result<Arrays> {
        let mut outputs = Arrays::new();
        for (position, output) in types.iter().enumerate() {
            let is_direct = |destination: &&NDArray| {
                (any_strides || self.is_dense(destination))
                    && !request.clobbers_input(destination, |_, _| false)
            };
            outputs.push(match request.destination(position).filter(is_direct) {
                Some(destination) => destination.clone(),
                None => self.allocate(output.dtype, &output.shape.extents()?)?,
            });
        }
        Ok(outputs)
    }

    /// Applies a row formula with one result. Its first input has the whole shape, and `destination` overlaps none.
    pub(crate) fn rows(
        &mut self,
        rows: RowFormula,
        inputs: &[&NDArray],
        destination: Option<&NDArray>,
    ) -> Result<NDArray> {
        let output = match destination {
            Some(destination) => destination.clone(),
            None => {
                self.allocate_like(inputs[0].dtype(), inputs[0].shape(), inputs.iter().copied().take(1))?
            }
        };
        if !output.is_empty() {
            self.rows_into(rows, inputs, std::slice::from_ref(&output))?;
        }
        Ok(output)
    }

    /// Applies a row formula to `inputs`, which none of `outputs` overlaps.
    pub(crate) fn rows_into(
        &mut self,
        rows: RowFormula,
        inputs: &[&NDArray],
        outputs: &[NDArray],
    ) -> Result<()> {
        let layouts: Vec<_> = inputs.iter().copied().chain(outputs).map(NDArray::shape_info).collect();
        let bytes = rows.workspace_bytes(&layouts, self.device());
        let inputs: Inputs<'_> = inputs.iter().copied().map(Some).collect();
        let (work, workspace) =
            (&Work::Rows(Arc::new(rows)), self.workspace_for(None, bytes, &inputs, outputs)?);
        self.backend.submit(Job { work, inputs: &inputs, outputs, workspace: workspace.as_ref() })
    }

    /// The workspace that the caller gave, once it is seen to be fit for use, or else a new one.
    fn workspace_for(
        &mut self,
        given: Option<&NDArray>,
        workspace_bytes: usize,
        inputs: &[Option<&NDArray>],
        outputs: &[NDArray],
    ) -> Result<Option<NDArray>> {
        Ok(match given.or(self.workspace) {
            _ if workspace_bytes == 0 => None,
            Some(given) => {
                let given_bytes = given.len() * given.dtype().size();
                ensure!(
                    given_bytes >= workspace_bytes,
                    Value,
                    "the workspace has {given_bytes} bytes, but {workspace_bytes} are needed"
                );
                let is_aligned =
                    given.shape_info().is_dense(Order::C) && given.byte_offset().is_multiple_of(PACK_BYTES);
                ensure!(
                    is_aligned && given.dtype() != DType::Bool,
                    Value,
                    "the workspace must be a dense array of numbers, aligned to {PACK_BYTES} bytes"
                );
                let is_apart =
                    !inputs.iter().flatten().copied().chain(outputs).any(|array| array.may_overlap(given));
                ensure!(is_apart, Value, "the workspace overlaps an input or an output");
                Some(given.clone())
            }
            None => {
                Some(self.backend.allocate(ShapeInfo::dense(DType::UInt8, &[workspace_bytes], Order::C)?))
            }
        })
    }

    pub(super) fn submit(
        &mut self,
        work: &Work,
        inputs: &[Option<&NDArray>],
        outputs: &[NDArray],
        workspace_bytes: usize,
        request: &Request<'_>,
    ) -> Result<()> {
        let workspace = self.workspace_for(request.workspace, workspace_bytes, inputs, outputs)?;
        let checks_inputs = request.op.kernel().is_some_and(|kernel| kernel.runs_when_empty);
        if outputs.iter().all(NDArray::is_empty) && !checks_inputs {
            return Ok(());
        }
        self.backend.submit(Job { work, inputs, outputs, workspace: workspace.as_ref() })
    }
}

fn check_destinations(request: &Request<'_>, types: &[ArrayType]) -> Result<()> {
    let count = request.destinations.len();
    ensure!(count <= types.len(), Value, "{count} outputs were supplied, but the call has {}", types.len());
    for (position, wanted) in types.iter().enumerate() {
        let Some(destination) = request.destination(position) else { continue };
        let (given, name) = (destination.shape_info(), || request.op.output_name(position, types.len()));
        ensure!(
            given.dtype() == wanted.dtype,
            DType,
            "output `{}` is {wanted}, but the array for it is {given}",
            name()
        );
        ensure!(
            ArrayType::from(given) == *wanted,
            Shape,
            "output `{}` is {wanted}, but the array for it is {given}",
            name()
        );
        ensure!(
            !given.may_overlap_itself(),
            Value,
            "the array for output `{}` has elements that overlap",
            name()
        );
        let is_apart =
            !request.destinations[..position].iter().flatten().any(|other| other.may_overlap(destination));
        ensure!(is_apart, Value, "the array for output `{}` overlaps another output", name());
    }
    Ok(())
}
