//! Several maps as one launch.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{cuda::Launcher, elementwise::map, expr::Formula};
use ndgraph_runtime::Operand;
use smallvec::SmallVec;

use crate::{prelude::*, run::Work};

/// The work of all the `formulas`, none of which can fault. It takes their inputs in turn, and gives their outputs in
/// turn. No element that one of them writes may be read or written by another.
pub fn batch_of_maps(formulas: Vec<Formula>) -> Work {
    static KERNEL: LazyLock<Arc<Op>> =
        LazyLock::new(|| Op::new("maps", "").cuda(|k| launch(k, map::cuda::run_batch)).into());
    Work::Kernel(Arc::clone(&KERNEL), Args::of(formulas))
}

/// Like [`batch_of_maps`], for any number, most of which are alike. Each may overwrite its own inputs.
pub fn many_maps(formulas: Vec<Formula>) -> Work {
    static KERNEL: LazyLock<Arc<Op>> =
        LazyLock::new(|| Op::new("many_maps", "").cuda(|k| launch(k, map::cuda::run_many)).into());
    Work::Kernel(Arc::clone(&KERNEL), Args::of(formulas))
}

type RunMaps = unsafe fn(&Launcher<'_>, &[(&Formula, &[Operand<'_>])]) -> Result<()>;

fn launch(k: &CudaKernel<'_>, run: RunMaps) -> Result<()> {
    let formulas: &Vec<Formula> = k.args().parameters()?;
    let (mut inputs, mut outputs) = ((0..).map(|position| k.input(position)), k.outputs().iter().copied());
    let operands_of = |formula: &Formula| -> SmallVec<[Operand<'_>; 8]> {
        let own_inputs = inputs.by_ref().take(formula.input_dtypes().count());
        own_inputs.chain(outputs.by_ref().take(formula.output_dtypes().count())).collect()
    };
    let operands: SmallVec<[_; 4]> = formulas.iter().map(operands_of).collect();
    let maps: SmallVec<[_; 4]> = formulas.iter().zip(operands.iter().map(SmallVec::as_slice)).collect();
    // SAFETY: the operands are those of the maps, which `batch_of_maps` requires to be independent.
    unsafe { run(k.launcher(), &maps) }
}
