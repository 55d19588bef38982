//! The time loop of a recurrent layer: the same few products and maps, for each step of a sequence in turn.

pub mod valid_steps;

use std::ops::Range;

use ndgraph_runtime::{Operand, dispatch};
use ndgraph_shape::{Result, ShapeInfo};
use smallvec::SmallVec;

use crate::{
    cpu::parallel::for_each_range,
    cuda::Launcher,
    elementwise::map,
    expr::Formula,
    linalg::matmul::{self, Product},
};

/// Weights up to this size stay in a core's own cache, so each core can run whole sequences without the others.
const MOST_CACHED_BYTES: usize = 1 << 20;
/// The sequences that a core then takes at once: enough to keep a product's multipliers busy.
const GROUP_ROWS: usize = 18;

/// The position of a product's weights among its inputs.
const WEIGHTS: usize = 1;

/// What happens in each step. Every operand is `[steps, batch, width]`, except for a product's weights.
pub enum StageWork {
    Map(Formula),
    /// The first input times the weights, plus any third input, which may be the output. On the CPU, the weights
    /// are packed.
    Product,
}

/// An action, with the places of its operands in the loop's lists.
pub struct RecurrenceStage {
    pub action: StageWork,
    pub inputs: Range<usize>,
    pub outputs: Range<usize>,
}

pub struct Recurrence {
    pub steps: usize,
    pub batch: usize,
    /// Whether it starts from the last step.
    pub is_reversed: bool,
    pub stages: Vec<RecurrenceStage>,
}

/// Some rows of an operand, at any step.
struct Track<'a> {
    whole: Operand<'a>,
    info: ShapeInfo,
    first: isize,
    step_stride: isize,
}

impl<'a> Track<'a> {
    fn of_rows(whole: Operand<'a>, rows: &Range<usize>) -> Result<Self> {
        let strides = whole.strides();
        let info = ShapeInfo::strided(whole.dtype(), &[rows.len(), whole.shape()[2]], &strides[1..])?;
        Ok(Self { whole, info, first: rows.start as isize * strides[1], step_stride: strides[0] })
    }

    fn fixed(whole: Operand<'a>) -> Self {
        Self { whole, info: whole.info().clone(), first: 0, step_stride: 0 }
    }

    fn at(&self, step: usize) -> Operand<'_> {
        Operand::new(self.whole.at(self.first + step as isize * self.step_stride), &self.info)
    }
}

impl RecurrenceStage {
    fn is_weights(&self, position: usize) -> bool {
        matches!(self.action, StageWork::Product) && position == WEIGHTS
    }
}

fn product<'a>(operands: &[Operand<'a>]) -> Product<'a> {
    let (inputs, c) = (&operands[..operands.len() - 1], operands[operands.len() - 1]);
    let residual = inputs.get(2).copied();
    Product { a: inputs[0], b: inputs[WEIGHTS], c, alpha: 1.0, bias: None, residual, relu: false }
}

impl Recurrence {
    /// Calls `perform` with each step's actions in order, and with their inputs and outputs for `rows` of the batch.
    fn visit(
        &self,
        [inputs, outputs]: [&[Operand<'_>]; 2],
        rows: Range<usize>,
        perform: &dyn Fn(&StageWork, &[Operand<'_>]) -> Result<()>,
    ) -> Result<()> {
        let tracks = |stage: &RecurrenceStage| -> Result<Vec<_>> {
            let operands = inputs[stage.inputs.clone()].iter().chain(&outputs[stage.outputs.clone()]);
            let track = |(position, &whole)| match stage.is_weights(position) {
                true => Ok(Track::fixed(whole)),
                false => Track::of_rows(whole, &rows),
            };
            operands.enumerate().map(track).collect()
        };
        let tracks = self.stages.iter().map(tracks).collect::<Result<Vec<_>>>()?;
        for turn in 0..self.steps {
            let step = if self.is_reversed { self.steps - 1 - turn } else { turn };
            for (stage, tracks) in self.stages.iter().zip(&tracks) {
                let operands: SmallVec<[_; 24]> = tracks.iter().map(|track| track.at(step)).collect();
                perform(&stage.action, &operands)?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The operands must be host memory under a guard. At each step, every stage's must meet the contract of its
    /// map or product, and no row of the batch may write where another reads or writes.
    pub unsafe fn cpu(&self, inputs: &[Operand<'_>], outputs: &[Operand<'_>]) -> Result<()> {
        let products = self.stages.iter().filter(|stage| stage.is_weights(WEIGHTS));
        let weights = products.map(|stage| inputs[stage.inputs.start + WEIGHTS]);
        let bytes: usize = weights.map(|weights| weights.len() * weights.dtype().size()).sum();
        let groups = if bytes <= MOST_CACHED_BYTES { self.batch.div_ceil(GROUP_ROWS) } else { 1 };
        // SAFETY: the caller's contract.
        let perform = |action: &StageWork, operands: &[Operand<'_>]| unsafe {
            match action {
                StageWork::Map(formula) => map::cpu::run(formula, operands),
                StageWork::Product => {
                    dispatch!(operands[0].dtype(), T in ACCUMULATOR => matmul::cpu::floats::<T>(&product(operands), true, None))
                }
            }
        };
        let rows = |group: usize| self.batch * group / groups..self.batch * (group + 1) / groups;
        for_each_range(groups, self.steps.saturating_mul(bytes), &|mut groups| {
            groups.try_for_each(|group| self.visit([inputs, outputs], rows(group), &perform))
        })
    }

    /// # Safety
    /// As for [`cpu`](Self::cpu), with operands and a product's workspace that are prepared for the launcher's stream.
    pub unsafe fn cuda(
        &self,
        launcher: &Launcher<'_>,
        inputs: &[Operand<'_>],
        outputs: &[Operand<'_>],
        workspace: *mut [u8],
    ) -> Result<()> {
        // SAFETY: the caller's contract.
        self.visit([inputs, outputs], 0..self.batch, &|action, operands| unsafe {
            match action {
                StageWork::Map(formula) => map::cuda::run(launcher, formula, operands),
                StageWork::Product => matmul::cuda::run(launcher, &product(operands), workspace),
            }
        })
    }
}
