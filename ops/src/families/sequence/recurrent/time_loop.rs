//! Describing a time loop. However many steps it has, it is one piece of work in a plan.

use std::sync::Arc;

use ndgraph_kernels::{
    expr::Builder,
    sequence::recurrence::{Recurrence, RecurrenceStage, StageWork},
};
use ndgraph_runtime::Operand;

use crate::{prelude::*, run::workspace_bytes};

/// Stages over arrays of shape `[steps, batch, width]`, of which each step sees its own `[batch, width]`.
///
/// A stage may read what any stage wrote at an earlier step, through another view of the same array. Within one
/// step, a stage's outputs must not overlap its inputs.
pub(super) struct TimeLoop {
    recurrence: Recurrence,
    inputs: Vec<NDArray>,
    outputs: Vec<NDArray>,
    /// The most workspace that a product wants.
    library_bytes: usize,
}

impl TimeLoop {
    pub(super) fn new(steps: usize, batch: usize, is_reversed: bool) -> Self {
        let recurrence = Recurrence { steps, batch, is_reversed, stages: Vec::new() };
        Self { recurrence, inputs: Vec::new(), outputs: Vec::new(), library_bytes: 0 }
    }

    fn push(&mut self, action: StageWork, inputs: &[NDArray], outputs: &[NDArray]) {
        let append = |list: &mut Vec<NDArray>, more: &[NDArray]| {
            list.extend_from_slice(more);
            list.len() - more.len()..list.len()
        };
        let (inputs, outputs) = (append(&mut self.inputs, inputs), append(&mut self.outputs, outputs));
        self.recurrence.stages.push(RecurrenceStage { action, inputs, outputs });
    }

    /// The outputs have one shape, and the inputs broadcast to it.
    pub(super) fn map(
        &mut self,
        inputs: &[NDArray],
        outputs: &[NDArray],
        formula: impl for<'e> FnOnce(&[Expr<'e>]) -> Vec<Expr<'e>>,
    ) -> Result<()> {
        let builder = Builder::default();
        let elements: Vec<_> = inputs.iter().map(|input| builder.input(input.dtype())).collect();
        let formula = builder.finish(&formula(&elements))?;
        let fits = formula.output_dtypes().eq(outputs.iter().map(NDArray::dtype));
        ensure!(fits, DType, "a cell's formula does not give its outputs' dtypes");
        let inputs = inputs.iter().map(|input| input.broadcast_to(outputs[0].shape()));
        self.push(StageWork::Map(formula), &inputs.collect::<Result<Vec<_>>>()?, outputs);
        Ok(())
    }

    /// Makes room for the product `y = x * weights`, and gives the weights as the device reads them.
    fn prepare(
        &mut self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        weights: &NDArray,
        y: &NDArray,
    ) -> Result<NDArray> {
        let (selector, results) = (scope.selector(), self.recurrence.batch * y.shape()[2]);
        self.library_bytes =
            self.library_bytes.max(selector.matmul_workspace(x.dtype(), results, x.shape()[2]));
        selector.recurrent_weights(scope, weights)
    }

    /// `sum += x * weights`, where the weights are one matrix for all steps.
    pub(super) fn add_product(
        &mut self,
        scope: &mut Scope<'_>,
        [x, weights, sum]: [&NDArray; 3],
    ) -> Result<()> {
        let inputs = [x.clone(), self.prepare(scope, x, weights, sum)?, sum.clone()];
        self.push(StageWork::Product, &inputs, std::slice::from_ref(sum));
        Ok(())
    }

    /// `y = x * weights`.
    pub(super) fn product(&mut self, scope: &mut Scope<'_>, [x, weights, y]: [&NDArray; 3]) -> Result<()> {
        let inputs = [x.clone(), self.prepare(scope, x, weights, y)?];
        self.push(StageWork::Product, &inputs, std::slice::from_ref(y));
        Ok(())
    }

    pub(super) fn run(self, scope: &mut Scope<'_>) -> Result<()> {
        if self.outputs.iter().all(NDArray::is_empty) {
            return Ok(());
        }
        let (count, on_cpu) = (self.inputs.len(), Arc::new(self.recurrence));
        let on_cuda = Arc::clone(&on_cpu);
        let bytes = self.library_bytes;
        let op = Op::new("time_loop", "")
            .cpu(move |k| {
                let inputs: Vec<Operand<'_>> = (0..count).map(|position| k.input(position)).collect();
                // SAFETY: this family's stages have operands that fit, and outputs that the scope allocated.
                unsafe { on_cpu.cpu(&inputs, k.outputs()) }
            })
            .cuda(move |k| {
                let inputs: Vec<Operand<'_>> = (0..count).map(|position| k.input(position)).collect();
                let workspace =
                    std::ptr::slice_from_raw_parts_mut(k.take_workspace(DType::UInt8, bytes)?, bytes);
                // SAFETY: as on the CPU.
                unsafe { on_cuda.cuda(k.launcher(), &inputs, k.outputs(), workspace) }
            });
        scope.submit_kernel(op, &self.inputs, &self.outputs, workspace_bytes([(DType::UInt8, bytes)]))
    }
}

/// A value that each step hands to the next, kept for every step.
pub(super) struct History {
    /// `[steps + 1, batch, width]`.
    slots: NDArray,
    is_reversed: bool,
}

impl History {
    pub(super) fn over(slots: NDArray, is_reversed: bool) -> Self {
        Self { slots, is_reversed }
    }

    /// One that starts from `initial`, or from zeros, for a loop whose steps are `[steps, batch, width]`.
    pub(super) fn new(
        scope: &mut Scope<'_>,
        dtype: DType,
        [steps, batch, width]: [usize; 3],
        initial: Option<&NDArray>,
        is_reversed: bool,
    ) -> Result<Self> {
        let history = Self::over(scope.allocate(dtype, &[steps + 1, batch, width])?, is_reversed);
        let first = history.end(is_reversed)?;
        match initial {
            Some(initial) => scope.copy_into(initial, &first)?,
            None => scope.fill(&first, Scalar::Int(0))?,
        }
        Ok(history)
    }

    pub(super) fn into_slots(self) -> NDArray {
        self.slots
    }

    /// What each step is handed.
    pub(super) fn before(&self) -> Result<NDArray> {
        self.all_but_one(self.is_reversed)
    }

    /// What each step hands on.
    pub(super) fn after(&self) -> Result<NDArray> {
        self.all_but_one(!self.is_reversed)
    }

    /// What the loop ends with: `[batch, width]`.
    pub(super) fn last(&self) -> Result<NDArray> {
        self.end(!self.is_reversed)
    }

    fn steps(&self) -> usize {
        self.slots.shape()[0] - 1
    }

    fn all_but_one(&self, skips_first: bool) -> Result<NDArray> {
        let start = usize::from(skips_first);
        self.slots.slice(0, start..start + self.steps())
    }

    fn end(&self, is_far: bool) -> Result<NDArray> {
        super::entry(&self.slots, if is_far { self.steps() } else { 0 })
    }
}
