//! Branches and loops as steps of a plan.
//!
//! `verdict` tells from facts which `if` and `while` keep their shapes. Such an instruction becomes one step (`lower`),
//! which holds a plan for each of its parts (`frame`). Those plans own nothing: what they read and write are the step's
//! inputs and outputs, and their arena is its workspace. The step runs them from the host, or adds a conditional node to
//! a CUDA graph (`run`).

mod chunks;
mod frame;
mod lower;
mod run;
mod stacks;
mod trip_count;
mod verdict;

use std::sync::atomic::AtomicBool;

pub(crate) use chunks::Chunks;
pub(super) use lower::lower;
use ndgraph_ops::run::Work;
use ndgraph_shape::{Error, Result};
pub(super) use verdict::Verdicts;

use super::{Plan, Step};

const BRANCHES: [&str; 2] = ["then", "else"];

/// A part that could not be planned is an error only if a run reaches it. Its storages that are inputs count the step's
/// outputs, and then the step's inputs.
type Part = Result<Plan>;

pub(super) enum Control {
    /// The step's first input chooses `then` or `else`.
    Branch([Part; 2]),
    /// The branch at this position, which shapes have chosen.
    Chosen(usize, Plan),
    Loop(Loop),
}

/// The step's outputs are the variables, then the int64 that counts iterations, then the condition's latest value.
pub(super) struct Loop {
    /// Gives the variables their first values, and computes the condition.
    entry: Plan,
    /// The body, and then the condition. On CUDA its last step counts the iteration.
    iteration: Part,
    /// How many of that part's steps are the body's.
    body_steps: usize,
    end: End,
    /// The arg `max_iterations`.
    limit: u64,
    /// Whether one of its kernels has turned out not to fit in a CUDA graph.
    resists_capture: AtomicBool,
}

/// When a loop's step ends.
#[derive(Clone, Copy)]
enum End {
    /// When the condition fails.
    Condition,
    /// After this many iterations, which is not 0. The condition is not computed.
    Count(usize),
    /// When the condition fails, or after a chunk of this many iterations. The count goes on from an earlier chunk's.
    Chunk(usize),
}

impl Control {
    /// Its plans, by name.
    pub(super) fn parts(&self) -> Vec<(&'static str, &Plan)> {
        let parts = match self {
            Self::Branch([then, otherwise]) => {
                [("then", then.as_ref().ok()), ("else", otherwise.as_ref().ok())]
            }
            Self::Chosen(which, plan) => return vec![(BRANCHES[*which], plan)],
            Self::Loop(own) => [("first", Some(&own.entry)), ("each iteration", own.iteration.as_ref().ok())],
        };
        parts.into_iter().filter_map(|(name, plan)| Some((name, plan?))).collect()
    }
}

/// Says of an error in which region it arose.
fn within(region: &'static str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("in `{region}`"))
}

impl Step {
    pub(super) fn control(&self) -> Option<&Control> {
        if let Work::Kernel(op, _) = &self.work { op.extension() } else { None }
    }
}
