//! Where a scope's work goes.

use ndgraph_kernels::cuda::Launcher;
use ndgraph_runtime::{Device, Guard, LaunchContext, NDArray, Scalar, random};
use ndgraph_shape::{Result, ShapeInfo, bail};
use smallvec::SmallVec;

use super::{Operands, Recipe, Work, bools};
use crate::Registry;

/// A piece of work with its arrays. Only a scope makes one, so the arrays fit the work.
#[non_exhaustive]
pub struct Job<'a> {
    pub work: &'a Work,
    pub inputs: &'a [Option<&'a NDArray>],
    pub outputs: &'a [NDArray],
    pub workspace: Option<&'a NDArray>,
}

pub trait Backend {
    fn device(&self) -> Device;

    /// An array of the dense layout `info` for work to fill.
    fn allocate(&mut self, info: ShapeInfo) -> NDArray {
        NDArray::placeholder(info, self.device())
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()>;

    /// The value of `extent`, which is at most `bound`, once the work that was submitted has run.
    fn read_extent(&mut self, _extent: &NDArray, _bound: usize) -> Result<usize> {
        bail!(Unsupported, "part of the op is sized by data, so its record must say that it is too")
    }

    /// A seed for a random op that has none, unless the work is to be run again or its result kept.
    fn fresh_seed(&mut self) -> Option<u64> {
        None
    }

    /// Whether `array` is the same in every run. It may be a placeholder for such an array.
    fn is_constant(&self, _array: &NDArray) -> bool {
        false
    }

    /// What `recipe` makes of the constant `source`, which a backend may keep.
    fn derive(&mut self, registry: &Registry, source: &NDArray, recipe: Recipe) -> Result<NDArray> {
        recipe.compute(registry, source)
    }

    /// Notes that the work submitted so far derives `results` from `sources` by `recipe`.
    fn share(&mut self, _recipe: String, _sources: &[Option<&NDArray>], _results: &[NDArray]) {}

    /// The results that were shared under this recipe and these sources, if they are kept and still hold.
    fn find_shared(&mut self, _recipe: &str, _sources: &[Option<&NDArray>]) -> Option<Vec<NDArray>> {
        None
    }
}

/// Runs each job as it comes.
pub struct Eager<'a> {
    context: &'a LaunchContext,
    label: &'a str,
    draws: bool,
}

impl<'a> Eager<'a> {
    /// `label` names the op or node in errors that surface at a later synchronisation.
    pub fn new(context: &'a LaunchContext, label: &'a str) -> Self {
        Self { context, label, draws: true }
    }

    /// Refuses a random op that has no seed, for a result that will be kept as a constant.
    pub fn repeatable(self) -> Self {
        Self { draws: false, ..self }
    }
}

/// A copy of `array` in c order, with a buffer of its own, on the device of `context`.
pub fn dense_copy(context: &LaunchContext, array: &NDArray) -> Result<NDArray> {
    let mut backend = Eager::new(context, "a copy");
    let mut scope = super::Scope::new(Registry::global(), &mut backend);
    let copy = scope.allocate(array.dtype(), array.shape())?;
    scope.copy_into(array, &copy).map(|()| copy)
}

impl Backend for Eager<'_> {
    fn device(&self) -> Device {
        self.context.device()
    }

    fn allocate(&mut self, info: ShapeInfo) -> NDArray {
        NDArray::unfilled(info, self.device())
    }

    fn fresh_seed(&mut self) -> Option<u64> {
        self.draws.then(|| random::next() ^ random::salt())
    }

    fn read_extent(&mut self, extent: &NDArray, bound: usize) -> Result<usize> {
        match extent.to_scalars()?[..] {
            [Scalar::Int(extent)] if (0..=bound as i128).contains(&extent) => Ok(extent as usize),
            ref other => bail!(Value, "an extent must be one integer from 0 to {bound}, not {other:?}"),
        }
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        ndgraph_runtime::interrupt::check()?;
        if job.inputs.iter().flatten().copied().any(bools::is_shared_bool) {
            return bools::submit_normalized(self, self.context, job);
        }
        let stream = self.context.stream().filter(|_| !job.work.runs_on_host());
        let guard = Guard::prepare(
            stream,
            job.outputs.iter().chain(job.workspace),
            job.inputs.iter().flatten().copied(),
        )?;
        let launcher = stream.map(|stream| Launcher::new(stream, self.label));
        // SAFETY: the guard covers the job's own arrays, on the side that the launcher selects.
        unsafe { job.run(launcher.as_ref(), |array| guard.operand(array)) }
    }
}

impl<'a> Job<'a> {
    /// # Safety
    /// As for [`Work::run`], with the operands that `locate` gives.
    pub(crate) unsafe fn run(
        &self,
        launcher: Option<&Launcher<'_>>,
        locate: impl Fn(&'a NDArray) -> Result<ndgraph_runtime::Operand<'a>>,
    ) -> Result<()> {
        let (mut inputs, mut outputs) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 2]>::new());
        for input in self.inputs {
            inputs.push(input.map(&locate).transpose()?);
        }
        for output in self.outputs {
            outputs.push(locate(output)?);
        }
        let operands = Operands {
            inputs: &inputs,
            outputs: &outputs,
            workspace: self.workspace.map(&locate).transpose()?,
        };
        // SAFETY: the caller's contract.
        unsafe { self.work.run(launcher, operands) }
    }
}

/// Runs nothing, and notes the largest workspace that a job is given.
pub(crate) struct Sizing {
    device: Device,
    pub(crate) workspace_bytes: usize,
}

impl Sizing {
    pub(crate) fn new(device: Device) -> Self {
        Self { device, workspace_bytes: 0 }
    }
}

impl Backend for Sizing {
    fn device(&self) -> Device {
        self.device
    }

    fn fresh_seed(&mut self) -> Option<u64> {
        Some(0)
    }

    fn read_extent(&mut self, _: &NDArray, bound: usize) -> Result<usize> {
        Ok(bound)
    }

    fn submit(&mut self, job: Job<'_>) -> Result<()> {
        self.workspace_bytes = self.workspace_bytes.max(job.workspace.map_or(0, NDArray::len));
        Ok(())
    }
}
