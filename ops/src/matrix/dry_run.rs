//! Finding the CUDA kernels that an op's samples use, so that they can be compiled without a GPU.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use ndgraph_kernels::cuda::Launcher;
use ndgraph_runtime::{Device, NDArray, Operand, cuda::KernelSource};
use ndgraph_shape::{ErrorKind, Result};

use super::{Layout, cases, typings};
use crate::{
    Registry,
    record::Op,
    run::{Backend, Inputs, Job, Request, Scope, Work},
};

pub(super) struct DryRun<'a> {
    launcher: Launcher<'a>,
    skips_formulas: bool,
    pub(super) met_hand_written: bool,
}

impl<'a> DryRun<'a> {
    pub(super) fn new(listener: &'a dyn Fn(KernelSource), skips_formulas: bool) -> Self {
        Self { launcher: Launcher::dry_run(listener), skips_formulas, met_hand_written: false }
    }
}

impl Backend for DryRun<'_> {
    fn device(&self) -> Device {
        Device::Cuda(0)
    }

    fn read_extent(&mut self, _: &NDArray, bound: usize) -> Result<usize> {
        Ok(bound)
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        let is_hand_written = matches!(job.work, Work::Kernel(..));
        if job.work.runs_on_host() || (self.skips_formulas && !is_hand_written) {
            return Ok(());
        }
        self.met_hand_written |= is_hand_written;
        // Kernels are chosen by alignment, and device buffers start on multiples of 256.
        fn locate(array: &NDArray) -> Result<Operand<'_>> {
            Ok(Operand::new(std::ptr::without_provenance_mut(256 + array.byte_offset()), array.shape_info()))
        }
        // SAFETY: a dry run launches nothing, and the host never reads through device addresses.
        unsafe { job.run(Some(&self.launcher), locate) }
    }
}

/// The kernels that an H100 would run for the op's cases, leaving out those for pairs of promoted dtypes.
pub fn cuda_kernels(registry: &Registry, op: &Arc<Op>) -> Result<BTreeSet<KernelSource>> {
    let kernels = RefCell::new(BTreeSet::new());
    let listener = |kernel| kernels.borrow_mut().extend([kernel]);
    for typing in typings::all(op).iter().filter(|typing| typing.is_declared && !typing.is_mixed(op)) {
        for case in cases::all(op, typing).iter().filter(|case| !case.is_derived) {
            let (arrays, args) = (case.inputs(typing)?, typing.apply(&case.sample.args, |dtype| dtype));
            let inputs: Inputs<'_> = arrays.iter().map(Option::as_ref).collect();
            // A derived op has many formulas, which other layouts would only put in the same few loops.
            let skips_formulas = op.derived.is_some() && case.layout != Layout::C;
            let mut backend = DryRun::new(&listener, skips_formulas);
            match Scope::new(registry, &mut backend).run(&Request::new(op, &inputs, &args)) {
                Err(error) if op.reads_bits && error.kind() == ErrorKind::Shape => {}
                result => drop(result.map_err(|error| error.context(&op.name))?),
            }
        }
    }
    Ok(kernels.take())
}
