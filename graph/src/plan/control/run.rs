//! Running the step of an `if` or a `while`.
//!
//! On a stream that is being captured it adds a conditional node. Elsewhere the host reads each condition, until a loop
//! on a GPU has run long enough to be worth a CUDA graph of its own.

use std::sync::atomic::Ordering;

use ndgraph_kernels::{
    cpu::with_scratch,
    cuda::{
        Launcher,
        loops::{Decision, choose_branch},
    },
};
use ndgraph_runtime::{
    Operand,
    cuda::{CapturedGraph, Condition, Stream, read_from_device},
    interrupt,
};
use ndgraph_shape::Result;

use super::{BRANCHES, Control, End, Loop, Part, within};
use crate::{
    flow,
    plan::{Plan, Step, Storage, launch::Addressed},
};

/// Capturing a loop costs about as much as launching this many of its iterations.
const ITERATIONS_PER_CAPTURE: u64 = 16;

/// A step of a plan whose storages have addresses.
struct AddressedStep<'a, 'b> {
    around: &'b Addressed<'a>,
    step: &'a Step,
}

impl Control {
    pub(in crate::plan) fn run<'a>(
        &self,
        around: &Addressed<'a>,
        step: &'a Step,
        stream: Option<&Stream>,
    ) -> Result<()> {
        let site = AddressedStep { around, step };
        let captured =
            stream.map(Stream::is_capturing).transpose()?.unwrap_or(false).then_some(stream).flatten();
        let run_branch = |which: usize, plan: &Plan, stream: Option<&Stream>| {
            let outcome = site.enter(plan, |part| match stream.filter(|_| captured.is_some()) {
                Some(stream) => part.run_in_lanes(stream),
                None => part.run_in_order(stream),
            });
            outcome.map_err(within(BRANCHES[which]))
        };
        match (self, captured) {
            (Self::Chosen(which, plan), _) => run_branch(*which, plan, stream),
            (Self::Branch(parts), None) => {
                let which = usize::from(read::<1>(site.input(0), stream)? == [0]);
                run_branch(which, reached(&parts[which])?, stream)
            }
            (Self::Branch(parts), Some(stream)) => {
                let (plans, condition) =
                    ([reached(&parts[0])?, reached(&parts[1])?], Condition::new(stream)?);
                // SAFETY: lowering checked that the input is one bool, and it is prepared as the whole step is.
                unsafe { choose_branch(&site.launcher(stream), condition.handle(), site.input(0))? };
                condition.branch(|which, stream| run_branch(which, plans[which], Some(stream)))
            }
            (Self::Loop(own), _) => {
                site.enter(&own.entry, |entry| entry.run_in_order(stream)).map_err(within("condition"))?;
                captured
                    .map_or_else(|| own.run_from_host(&site, stream), |stream| own.add_node(&site, stream))
            }
        }
    }
}

fn reached(part: &Part) -> Result<&Plan> {
    part.as_ref().map_err(Clone::clone)
}

/// The bytes of an operand that has `N`, once the work that is queued has written them.
fn read<const N: usize>(operand: Operand<'_>, stream: Option<&Stream>) -> Result<[u8; N]> {
    // SAFETY: the operand is under the plan's guard, for the host or for `stream`.
    unsafe {
        match stream {
            Some(stream) => read_from_device(stream, operand.address().addr()),
            None => Ok(operand.address().cast::<[u8; N]>().read()),
        }
    }
}

impl<'a> AddressedStep<'a, '_> {
    /// The step's outputs are counted first, and then its inputs.
    fn operand(&self, position: usize) -> Operand<'a> {
        let Step { inputs, outputs, .. } = self.step;
        let location = outputs.get(position).or_else(|| inputs[position - outputs.len()].as_ref());
        self.around.operand(location.expect("the step of an `if` or a `while` has no absent inputs"))
    }

    fn input(&self, position: usize) -> Operand<'a> {
        self.operand(self.step.outputs.len() + position)
    }

    /// A loop's count of iterations, and its condition.
    fn loop_state(&self) -> [Operand<'a>; 2] {
        [2, 1].map(|from_end| self.operand(self.step.outputs.len() - from_end))
    }

    fn launcher<'s>(&'s self, stream: &'s Stream) -> Launcher<'s> {
        Launcher::new(stream, self.step.label(self.around.program))
    }

    /// Lends `action` one of the step's parts, with addresses.
    fn enter<T>(&self, plan: &Plan, action: impl FnOnce(&Addressed<'_>) -> T) -> T {
        let address = |operand: Operand<'_>| operand.address().expose_provenance();
        let arena =
            self.step.workspace.as_ref().map_or(0, |workspace| address(self.around.operand(workspace)));
        with_scratch(plan.storages.len(), |bases: &mut [usize]| {
            for ((base, storage), offset) in bases.iter_mut().zip(&plan.storages).zip(&plan.arena.offsets) {
                *base = match *storage {
                    Storage::Input { position, .. } => address(self.operand(position)),
                    _ => arena + offset,
                };
            }
            // SAFETY: the part was planned for the step's operands, and its arena fits in the step's workspace.
            action(&unsafe { Addressed::new(plan, self.around.program, bases) }.nested())
        })
    }
}

impl Loop {
    fn period(&self) -> Option<usize> {
        if let End::Count(period) | End::Chunk(period) = self.end { Some(period) } else { None }
    }

    fn is_counted(&self) -> bool {
        matches!(self.end, End::Count(_))
    }

    fn run_from_host(&self, site: &AddressedStep<'_, '_>, stream: Option<&Stream>) -> Result<()> {
        let [done, condition] = site.loop_state();
        let first =
            if matches!(self.end, End::Chunk(_)) { u64::from_ne_bytes(read(done, stream)?) } else { 0 };
        let last = self.period().map_or(u64::MAX, |period| first + period as u64);
        let holds = || match self.is_counted() {
            true => stream.map_or(Ok(()), Stream::check_faults).map(|()| true),
            false => read::<1>(condition, stream).map(|byte| byte != [0]),
        };
        let plan = match reached(&self.iteration) {
            Ok(plan) => plan,
            Err(error) => return if holds()? { Err(error.context("iteration 0")) } else { Ok(()) },
        };
        site.enter(plan, |part| {
            let mut iteration = first;
            while iteration < last && holds()? {
                interrupt::check()?;
                flow::check_iteration(iteration, self.limit)?;
                if iteration - first == ITERATIONS_PER_CAPTURE
                    && last - iteration > ITERATIONS_PER_CAPTURE
                    && let Some(graph) = stream.and_then(|stream| self.capture(site, stream))
                {
                    // SAFETY: it was captured just now, with the addresses that the guard covers.
                    return unsafe { graph.replay() };
                }
                part.run_in_order(stream).map_err(|error| match part.launched() < self.body_steps {
                    true => within("body")(error).context(format_args!("iteration {iteration}")),
                    false => within("condition")(error),
                })?;
                iteration += 1;
                if stream.is_none() {
                    // SAFETY: the count is one int64 on the host, which the step writes.
                    unsafe { done.address().cast::<u64>().write(iteration) };
                }
            }
            Ok(())
        })
    }

    /// A graph of the iterations that are left. An error that is not the capture's own recurs when they are launched.
    fn capture(&self, site: &AddressedStep<'_, '_>, stream: &Stream) -> Option<CapturedGraph> {
        (site.around.program.may_capture() && !self.resists_capture.load(Ordering::Relaxed)).then_some(())?;
        let graph = CapturedGraph::new(stream, |stream| self.add_node(site, stream)).ok();
        self.resists_capture.store(graph.is_none(), Ordering::Relaxed);
        graph
    }

    /// Adds the iterations that are left to the capture of `stream`.
    fn add_node(&self, site: &AddressedStep<'_, '_>, stream: &Stream) -> Result<()> {
        let (plan, [done, condition], node) =
            (reached(&self.iteration)?, site.loop_state(), Condition::new(stream)?);
        let condition = (!self.is_counted()).then_some(condition);
        let decision =
            Decision { handle: node.handle(), done, condition, period: self.period(), limit: self.limit };
        // SAFETY: the count and the condition are outputs of the step, and the handle is that of the node around it.
        let decide = |stream: &Stream, follows| unsafe { decision.launch(&site.launcher(stream), follows) };
        decide(stream, false)?;
        node.repeat(|stream| {
            site.enter(plan, |part| part.run_in_lanes_ending(stream, Some(&|lane| decide(lane, true))))
        })
    }
}
