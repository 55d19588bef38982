//! Launching each of the matrix's CUDA kernels, for compute-sanitizer, under which the whole matrix takes hours.
//!
//! A case runs if a dry run finds a new kernel in it. Hand-written kernels have paths that depend on shapes and
//! strides, so they also run for each sample in each layout. Results are left to the matrix to judge.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use ndgraph_runtime::{Device, LaunchContext, NDArray, cuda::KernelSource};
use ndgraph_shape::{Order, Result, ShapeInfo, bail};

use super::{
    GradientStatus, Typing,
    cases::{self, Case},
    dry_run::DryRun,
    slopes, typings,
};
use crate::{
    Caller, Registry,
    record::Op,
    run::{Backend, Eager, Inputs, Job, Request, Scope},
};

/// Returns how many distinct kernels it launched, not counting those of gradient cells.
pub fn launch_each_kernel(registry: &Registry, ops: &[Arc<Op>], device: Device) -> Result<usize> {
    let context = LaunchContext::new(device)?;
    let mut launched = BTreeSet::new();
    for op in ops {
        let mut visited = BTreeSet::new();
        for typing in typings::all(op).iter().filter(|typing| typing.is_declared) {
            for case in cases::all(op, typing) {
                let run = |backend: &mut dyn Backend| run_case(registry, op, typing, &case, backend);
                let kernels = RefCell::new(Vec::new());
                let listener = |kernel| kernels.borrow_mut().push(kernel);
                let mut dry_run = DryRun::new(&listener, false);
                // The matrix knows which refusals are right.
                if run(&mut dry_run).is_err() {
                    continue;
                }
                let is_new_path =
                    dry_run.met_hand_written && visited.insert((case.number, case.layout as usize));
                let kernels = kernels.take();
                if is_new_path || kernels.iter().any(|kernel| !launched.contains(kernel)) {
                    let starts_zeroed = kernels.iter().any(stands_for_library_product);
                    let mut backend =
                        Launching { context: &context, eager: Eager::new(&context, &op.name), starts_zeroed };
                    match run(&mut backend).and_then(|()| context.synchronize()) {
                        Ok(()) => launched.extend(kernels),
                        Err(_) if case.is_derived => {}
                        Err(error) => return Err(error.context(&op.name)),
                    }
                }
            }
        }
        if GradientStatus::of(registry, op) == GradientStatus::Present
            && let Some(failure) = slopes::cell(registry, op, device).failures.first()
        {
            bail!(Value, "{}: {failure}", op.name);
        }
    }
    Ok(launched.len())
}

fn run_case(
    registry: &Registry,
    op: &Arc<Op>,
    typing: &Typing,
    case: &Case,
    backend: &mut dyn Backend,
) -> Result<()> {
    let (arrays, args) = (case.inputs(typing)?, typing.apply(&case.sample.args, |dtype| dtype));
    let inputs: Inputs<'_> = arrays.iter().map(Option::as_ref).collect();
    let caller = Caller::new(&op.name).registry(registry).inputs(inputs.iter().copied()).args(args.clone());
    let supplied = case.destinations(op, &caller)?;
    let destinations: Inputs<'_> = match op.overwrites {
        Some(position) if supplied.is_empty() => inputs.iter().skip(position).take(1).copied().collect(),
        _ => supplied.iter().map(Some).collect(),
    };
    let request = Request { destinations: &destinations, ..Request::new(op, &inputs, &args) };
    Scope::new(registry, backend).run(&request).map(drop)
}

/// Whether a GPU would give this kernel's work to cuBLASLt in halves. Hopper then stores results with its tensor memory
/// accelerator, which initcheck does not see, so that they would count as uninitialised.
fn stands_for_library_product(kernel: &KernelSource) -> bool {
    ["matmul<", "direct<"].iter().any(|name| kernel.entry.starts_with(name)) && kernel.entry.contains("f16")
}

struct Launching<'a> {
    context: &'a LaunchContext,
    eager: Eager<'a>,
    starts_zeroed: bool,
}

impl Backend for Launching<'_> {
    fn device(&self) -> Device {
        self.eager.device()
    }

    fn allocate(&mut self, info: ShapeInfo) -> NDArray {
        let zeros = || {
            let zeros = NDArray::zeros(info.dtype(), &[info.len()], Order::C)?;
            // A job that overwrites all of it would not have it uploaded.
            self.context.prepare_special_use(&[], &[&zeros])?;
            zeros.view(info.clone(), 0)
        };
        self.starts_zeroed.then(zeros).and_then(Result::ok).unwrap_or_else(|| self.eager.allocate(info))
    }

    fn read_extent(&mut self, extent: &NDArray, bound: usize) -> Result<usize> {
        self.eager.read_extent(extent, bound)
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        self.eager.submit(job)
    }
}
