//! Launching a plan's steps, once its storages have addresses.

use std::cell::Cell;

use ndgraph_kernels::cuda::Launcher;
use ndgraph_ops::run::Operands;
use ndgraph_runtime::{
    Operand,
    cuda::{Event, Gpu, Stream},
    interrupt,
};
use ndgraph_shape::Result;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Location, Plan, Program, Step, Storage};
use crate::options::Precision;

/// The address of each of a plan's storages.
pub(super) struct Addressed<'a> {
    plan: &'a Plan,
    pub(super) program: &'a Program,
    bases: &'a [usize],
    /// How many steps have been launched.
    launched: Cell<usize>,
    /// Whether it is a part of another plan's step, so that the inputs that it writes are not a graph's variables.
    is_nested: bool,
    /// A bit for each lane on which no later kernel can start until the work before this run has ended.
    fenced_lanes: Cell<u32>,
}

/// Queues work on the stream that it is given.
type Launch<'a> = &'a dyn Fn(&Stream) -> Result<()>;

impl<'a> Addressed<'a> {
    /// # Safety
    /// `bases` must be the addresses of arrays with the planned layouts, and of the plan's temporaries in an arena.
    /// They must be under a guard for the host, or for the stream that the steps then run on.
    pub(super) unsafe fn new(plan: &'a Plan, program: &'a Program, bases: &'a [usize]) -> Self {
        Self { plan, program, bases, launched: Cell::new(0), is_nested: false, fenced_lanes: Cell::new(0) }
    }

    pub(super) fn nested(self) -> Self {
        Self { is_nested: true, ..self }
    }

    /// The position of the step that has failed.
    pub(super) fn launched(&self) -> usize {
        self.launched.get()
    }

    pub(super) fn run_in_order(&self, stream: Option<&Stream>) -> Result<()> {
        self.launched.set(0);
        self.plan.steps.iter().try_for_each(|step| self.run_step(step, stream, 0))
    }

    /// Compiles the steps' kernels side by side. It touches no array.
    pub(super) fn compile_together(&self, gpu: &'static Gpu) {
        let is_own = |step: &&Step| step.control().is_none() && !step.work.is_collective();
        Launcher::compile_together(gpu, |launcher| {
            self.plan
                .steps
                .iter()
                .filter(is_own)
                .for_each(|step| _ = self.run_work(step, &step.inputs, Some(launcher)));
        });
    }

    /// Forks `stream` into the plan's lanes, and joins them to it again.
    pub(super) fn run_in_lanes(&self, stream: &Stream) -> Result<()> {
        self.run_in_lanes_ending(stream, None)
    }

    /// Like [`run_in_lanes`](Self::run_in_lanes), with `last` in the place of the last step.
    pub(super) fn run_in_lanes_ending(&self, stream: &Stream, last: Option<Launch<'_>>) -> Result<()> {
        let branches =
            (1..self.plan.lane_count()).map(|lane| stream.branch(lane - 1)).collect::<Result<Vec<_>>>()?;
        branches.iter().try_for_each(|branch| branch.wait_for(stream))?;
        let mut finishes = FxHashMap::<usize, Event>::default();
        let outcome = self.plan.steps.iter().zip(&self.plan.slots).enumerate().try_for_each(
            |(position, (step, slot))| {
                let lane = slot.lane.checked_sub(1).map_or(stream, |branch| &branches[branch]);
                slot.waits.iter().try_for_each(|earlier| finishes[earlier].hold_back(lane))?;
                match last.filter(|_| position + 1 == self.plan.steps.len()) {
                    Some(last) => last(lane),
                    None => self.run_step(step, Some(lane), slot.lane),
                }?;
                finishes.extend(
                    slot.is_awaited.then(|| Event::after(lane)).transpose()?.map(|event| (position, event)),
                );
                Ok(())
            },
        );
        // Even after a failure, since the guard vouches only for the work on `stream`.
        branches.iter().map(|branch| stream.wait_for(branch)).fold(outcome, Result::and)
    }

    /// After a step has failed, puts back the rows of variables that earlier ones overwrote.
    pub(super) fn roll_back(&self, stream: Option<&Stream>) -> Result<()> {
        let (done, pending) = self.plan.steps.split_at(self.launched.get());
        let overwriters: Vec<_> = done.iter().filter(|step| step.in_place().is_some()).collect();
        let mut restores =
            pending.iter().filter(|step| overwriters.iter().any(|earlier| step.restores(earlier)));
        restores.try_for_each(|step| self.launch(step, &step.inputs[..step.inputs.len() - 1], stream, 0))
    }

    pub(super) fn operand(&self, location: &'a Location) -> Operand<'a> {
        let address = self.bases[location.storage].wrapping_add_signed(location.byte_offset);
        Operand::new(std::ptr::with_exposed_provenance_mut(address), &location.info)
    }

    fn run_step(&self, step: &'a Step, stream: Option<&Stream>, lane: usize) -> Result<()> {
        // On CUDA a step is only queued, perhaps in a capture.
        if stream.is_none() {
            let is_variable = |at: &Location| matches!(self.plan.storages[at.storage], Storage::Input { .. });
            // Rows that are written in place can still be put back.
            let commits =
                !self.is_nested && step.outputs.iter().any(is_variable) && step.in_place().is_none();
            if commits { interrupt::commit() } else { interrupt::check()? }
        }
        match step.control() {
            Some(control) => {
                control.run(self, step, stream).map_err(|error| error.context(step.label(self.program)))
            }
            None => self.launch(step, &step.inputs, stream, lane),
        }?;
        self.launched.set(self.launched.get() + 1);
        Ok(())
    }

    fn run_work(
        &self,
        step: &'a Step,
        inputs: &'a [Option<Location>],
        launcher: Option<&Launcher<'_>>,
    ) -> Result<()> {
        let inputs: SmallVec<[_; 6]> =
            inputs.iter().map(|input| Some(self.operand(input.as_ref()?))).collect();
        let outputs: SmallVec<[_; 2]> = step.outputs.iter().map(|output| self.operand(output)).collect();
        let workspace = step.workspace.as_ref().map(|workspace| self.operand(workspace));
        // SAFETY: `new`'s contract; the layouts are those that the work was submitted with, and the arena keeps
        // apart the temporaries that can be in use together.
        unsafe { step.work.run(launcher, Operands { inputs: &inputs, outputs: &outputs, workspace }) }
    }

    /// Whether the input of `step` at `address` is one that no step writes, and that earlier work has finished with.
    /// The first kernel on a lane that asks is refused, so it holds back the later ones until that work has ended.
    fn is_settled(&self, step: &'a Step, lane: usize, address: *mut u8) -> bool {
        let is_fenced = self.fenced_lanes.replace(self.fenced_lanes.get() | 1 << lane) >> lane & 1 == 1;
        let is_unwritten = |input: &Location| {
            matches!(
                self.plan.storages[input.storage],
                Storage::Fixed(_) | Storage::Input { is_updated: false, .. }
            )
        };
        let input = step.reads().find(|input| self.operand(input).address() == address);
        is_fenced && !self.is_nested && input.is_some_and(is_unwritten)
    }

    fn launch(
        &self,
        step: &'a Step,
        inputs: &'a [Option<Location>],
        stream: Option<&Stream>,
        lane: usize,
    ) -> Result<()> {
        let (label, options) = (step.label(self.program), &self.program.options);
        let is_settled = |address| self.is_settled(step, lane, address);
        let launcher = stream.map(|stream| {
            let launcher = Launcher::new(stream, label).with_tf32(options.precision == Precision::Tf32);
            // SAFETY: `is_settled` gives its reasons.
            unsafe { launcher.with_settled(&is_settled) }
        });
        let run = || self.run_work(step, inputs, launcher.as_ref());
        match &options.profile {
            Some(profile) => profile.time(label, step.work.name(), lane, stream, run),
            None => run(),
        }
        .map_err(|error| error.context(label))
    }
}
