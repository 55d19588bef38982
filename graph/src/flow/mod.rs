//! The ops that only a graph can run: `if`, `while`, ordering, lists and the graph's random stream.
//!
//! They are registry records like any other. In place of a body, each has a [`FlowOp`] as its extension.

mod control;
mod list;
mod list_ops;
mod list_sums;
mod stream;

use std::sync::Arc;

use ndgraph_ops::{
    Args, FromArg, Registry,
    record::{BoundArgs, Holds, Input, Op},
    run::{Eager, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray};
use ndgraph_shape::{DTypeSet, Result, bail, ensure, error};

use self::list::List;
pub(crate) use self::{
    control::{check_condition, check_iteration},
    list::check_len,
    list_ops::stack_of_nothing,
};
use crate::fact::Fact;

/// How deep subgraphs may nest. Checking and running them recurses.
pub(crate) const MOST_NESTED: usize = 32;

/// What a value holds during a run.
#[derive(Clone)]
pub(crate) enum Object {
    Array(NDArray),
    List(List),
}

impl Object {
    pub(crate) fn array(&self) -> Result<&NDArray> {
        let Self::Array(array) = self else { bail!(Value, "a list was given where an array is needed") };
        Ok(array)
    }

    fn list(&self) -> Result<&List> {
        let Self::List(list) = self else { bail!(Value, "an array was given where a list is needed") };
        Ok(list)
    }
}

type FactRule = fn(&Premises<'_>) -> Result<Vec<Fact>>;
type Runner = fn(&Invocation<'_>) -> Result<Vec<Object>>;

pub(crate) struct FlowOp {
    facts: FactRule,
    pub(crate) run: Runner,
}

impl FlowOp {
    pub(crate) fn of(op: &Op) -> Option<&Self> {
        op.extension()
    }

    /// Checks a call of `op`, which has this extension, and gives the facts of its outputs.
    pub(crate) fn infer(&self, op: &Op, call: &Premises<'_>) -> Result<Vec<Fact>> {
        op.check_usage(call.args.given(), call.inputs.iter().map(Option::is_some))?;
        for (position, fact) in call.inputs.iter().enumerate() {
            let (Some(fact), Some(input)) = (fact, op.input_at(position)) else { continue };
            let (name, dtypes) = (input.name(), input.dtypes());
            match (fact, input.holds()) {
                (Fact::Array(_), Holds::List) => {
                    bail!(DType, "input {position} must be a list, not an array")
                }
                (Fact::List(_), Holds::Array) => bail!(DType, "input `{name}` must be an array, not a list"),
                (Fact::Array(array), _) => {
                    ensure!(
                        dtypes.contains(array.dtype),
                        DType,
                        "input `{name}` must have {dtypes}, not {}",
                        array.dtype
                    );
                }
                _ => {}
            }
        }
        (self.facts)(call)
    }
}

/// Completes the record of an op that has the subgraphs of these names.
fn in_graphs(op: Op, subgraphs: &'static [&'static str], facts: FactRule, run: Runner) -> Op {
    op.graph_only(subgraphs).with_extension(Arc::new(FlowOp { facts, run }))
}

fn array_or_list(name: &str) -> Input {
    Input::new(name, DTypeSet::ALL).holding(Holds::Either)
}

/// What is known about a call before a run.
pub(crate) struct Premises<'a> {
    pub(crate) args: BoundArgs<'a>,
    pub(crate) inputs: &'a [Option<&'a Fact>],
    /// For each subgraph, the facts of its outputs.
    pub(crate) results: &'a [Vec<&'a Fact>],
}

impl Premises<'_> {
    fn optional(&self, position: usize) -> Option<&Fact> {
        self.inputs.get(position).copied().flatten()
    }

    fn input(&self, position: usize) -> &Fact {
        self.optional(position).unwrap_or(&Fact::Unknown)
    }
}

/// Runs the subgraph at a position on its arguments.
pub(crate) type RunSubgraph<'a> = &'a dyn Fn(usize, &[Object]) -> Result<Vec<Object>>;

/// A call while it runs.
pub(crate) struct Invocation<'a> {
    pub(crate) args: BoundArgs<'a>,
    pub(crate) inputs: &'a [Option<Object>],
    pub(crate) run_subgraph: RunSubgraph<'a>,
    pub(crate) registry: &'a Registry,
    pub(crate) context: &'a LaunchContext,
    pub(crate) label: &'a str,
    /// The key of the graph's random stream, and this run's position in it.
    pub(crate) stream: [u64; 2],
}

impl<'a> Invocation<'a> {
    fn arg<T: FromArg<'a>>(&self, name: &str) -> Result<T> {
        self.args.get(name)
    }

    fn optional(&self, position: usize) -> Option<&'a Object> {
        self.inputs.get(position)?.as_ref()
    }

    fn input(&self, position: usize) -> Result<&'a Object> {
        self.optional(position).ok_or_else(|| error!(Value, "input {position} is missing"))
    }

    fn array(&self, position: usize) -> Result<&'a NDArray> {
        self.input(position)?.array()
    }

    fn list(&self, position: usize) -> Result<&'a List> {
        self.input(position)?.list()
    }

    /// Calls an op on arrays at once.
    fn call(&self, op: &str, inputs: &[&NDArray], args: &Args) -> Result<NDArray> {
        Scope::new(self.registry, &mut Eager::new(self.context, self.label)).call(op, inputs, args)
    }
}
