//! The smallest things that run: one map, reduction, row formula or kernel.

use std::sync::Arc;

use ndgraph_kernels::{cuda::Launcher, elementwise::map, expr::Formula, reduce};
use ndgraph_runtime::Operand;
use ndgraph_shape::{Result, error};
use smallvec::SmallVec;

use super::{CpuKernel, CudaKernel};
use crate::{Args, record::Op};

#[derive(Clone, Debug)]
pub enum Work {
    Map(Formula),
    Reduce(reduce::Reduction),
    Rows(Arc<reduce::rows::RowFormula>),
    Kernel(Arc<Op>, Args),
}

/// The memory that a piece of work is given.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub inputs: &'a [Option<Operand<'a>>],
    pub outputs: &'a [Operand<'a>],
    pub workspace: Option<Operand<'a>>,
}

impl PartialEq for Work {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Map(a), Self::Map(b)) => a == b,
            (Self::Reduce(a), Self::Reduce(b)) => a == b,
            (Self::Rows(a), Self::Rows(b)) => a == b,
            (Self::Kernel(op, args), Self::Kernel(other_op, other_args)) => {
                Arc::ptr_eq(op, other_op) && args == other_args
            }
            _ => false,
        }
    }
}

impl Work {
    /// What plans and profiles call it.
    pub fn name(&self) -> &str {
        match self {
            Self::Map(formula) if formula.is_copy() => "copy",
            Self::Map(_) => "map",
            Self::Reduce(_) => "reduce",
            Self::Rows(rows) => rows.name(),
            Self::Kernel(op, _) => op.name(),
        }
    }

    /// Whether it checks its inputs' values, and so matters even if nothing reads its results.
    pub fn is_check(&self) -> bool {
        match self {
            Self::Map(formula) => formula.can_fault(),
            Self::Reduce(reduction) => reduction.before().can_fault() || reduction.after().can_fault(),
            Self::Rows(rows) => rows.formula().can_fault(),
            Self::Kernel(op, _) => op.kernel().is_some_and(|kernel| kernel.runs_when_empty),
        }
    }

    /// Whether it exchanges arrays with other processes.
    pub fn is_collective(&self) -> bool {
        matches!(self, Self::Kernel(op, _) if op.name() == crate::distributed::EXCHANGE)
    }

    /// Whether it runs on the host even in a call or graph on a GPU.
    pub fn runs_on_host(&self) -> bool {
        matches!(self, Self::Kernel(op, _) if op.runs_on_host())
    }

    /// Runs on the CPU, or queues on CUDA if there is a `launcher`.
    ///
    /// # Safety
    /// The operands must have the layouts, and the overlaps if any, of the arrays that a scope submitted with this
    /// work. They must be covered by a guard for the host, or for the launcher's stream.
    pub unsafe fn run(&self, launcher: Option<&Launcher<'_>>, operands: Operands<'_>) -> Result<()> {
        let Operands { inputs, outputs, workspace } = operands;
        // SAFETY: the scope checked dtypes, shapes and overlaps, and the caller holds the guard.
        unsafe {
            match self {
                Self::Map(formula) => {
                    let mut all = SmallVec::<[_; 4]>::new();
                    inputs.iter().flatten().chain(outputs).for_each(|&operand| all.push(operand));
                    launcher.map_or_else(
                        || map::cpu::run(formula, &all),
                        |launcher| map::cuda::run(launcher, formula, &all),
                    )
                }
                Self::Reduce(reduction) => {
                    let inputs: SmallVec<[_; 4]> = inputs.iter().flatten().copied().collect();
                    let workspace = workspace.map_or(std::ptr::null_mut(), Operand::address);
                    match launcher {
                        None => reduce::cpu::run(reduction, &inputs, outputs[0], workspace),
                        Some(launcher) => {
                            reduce::cuda::run(launcher, reduction, &inputs, outputs[0], workspace)
                        }
                    }
                }
                Self::Rows(rows) => {
                    let all: SmallVec<[_; 6]> = inputs.iter().flatten().chain(outputs).copied().collect();
                    rows.run(launcher, &all, workspace.map_or(std::ptr::null_mut(), Operand::address))
                }
                Self::Kernel(op, args) => {
                    let kernel = op.kernel();
                    match launcher {
                        None => kernel.and_then(|kernel| {
                            Some(kernel.cpu.as_ref()?(&CpuKernel::new(op.bind(args), operands)))
                        }),
                        Some(&launcher) => kernel.and_then(|kernel| {
                            Some(kernel.cuda.as_ref()?(&CudaKernel::new(op.bind(args), operands, launcher)))
                        }),
                    }
                    .ok_or_else(|| error!(Unsupported, "`{}` has no kernel for this device", op.name))?
                }
            }
        }
    }
}
