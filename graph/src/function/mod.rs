//! Ops that a graph file defines, as composites of other ops.

mod body;

use std::sync::Arc;

use ndgraph_ops::{
    Registry,
    gradient::node::SUFFIX,
    record::{Input, Op, Param, Sample},
};
use ndgraph_shape::{DTypeSet, Result, ensure};
use rustc_hash::FxHashMap;

pub(crate) use self::body::FunctionBody;
use crate::{
    definition::{Function, Graph},
    order::running_order,
};

/// A function that calls another twice doubles in size, so a short file could otherwise take for ever.
const MOST_EXPANDED_NODES: usize = 10_000;
const DEEPEST_NESTING: usize = 32;
const LARGEST_SAMPLE: usize = 1 << 20;

/// Adds all of `functions`, which may call each other, or else none.
pub(crate) fn register(functions: &[Function], registry: &Registry) -> Result<()> {
    registry.register_together(|registry| {
        // By name: how many nodes it expands to, and how deep.
        let mut sizes = FxHashMap::<&str, (usize, usize)>::default();
        for function in callees_first(functions)? {
            let called = function.nodes.iter().map(|node| sizes.get(node.op.as_str()).copied().unwrap_or((1, 0)));
            let (size, depth) = called.fold((0, 1), |all, one| (all.0 + one.0, all.1.max(one.1 + 1)));
            let name = &function.name;
            ensure!(
                size <= MOST_EXPANDED_NODES && depth <= DEEPEST_NESTING,
                Unsupported,
                "function `{name}` expands to {size} nodes, {depth} deep; the limits are {MOST_EXPANDED_NODES} and {DEEPEST_NESTING}"
            );
            sizes.insert(name, (size, depth));
            registry.register(function.to_op(registry).map_err(|error| error.context(format_args!("function `{name}`")))?)?;
        }
        Ok(())
    })
}

/// A function that calls itself is left to fail as an unknown op.
fn callees_first(functions: &[Function]) -> Result<impl Iterator<Item = &Function>> {
    let positions: FxHashMap<_, _> =
        functions.iter().map(|function| function.name.as_str()).zip(0..).collect();
    let callees = |(own, function): (usize, &Function)| {
        let names = function.nodes.iter().map(|node| node.op.trim_end_matches(SUFFIX));
        names.filter_map(|name| positions.get(name).copied()).filter(|&callee| callee != own).collect()
    };
    let callees: Vec<_> = functions.iter().enumerate().map(callees).collect();
    let order = running_order(&callees, |position| format!("function `{}`", functions[position].name))?;
    Ok(order.into_iter().map(|position| &functions[position]))
}

impl Graph {
    /// `registry`, with the graph's own functions.
    pub(crate) fn registry_with_functions(&self, registry: &Registry) -> Result<Registry> {
        if self.functions.is_empty() {
            return Ok(registry.clone());
        }
        let own = registry.fork();
        register(&self.functions, &own).map(|()| own)
    }
}

impl Function {
    fn to_op(&self, registry: &Registry) -> Result<Op> {
        let mut op = Op::new(&self.name, &self.doc).output_names(self.outputs.clone());
        for (position, (name, dtypes)) in self.inputs.iter().enumerate() {
            op = op.input(match self.inputs[..position].iter().position(|earlier| earlier.0 == *dtypes) {
                Some(earlier) => Input::like(name, earlier),
                None => Input::new(name, DTypeSet::named(dtypes)?),
            });
        }
        op = self.args.iter().fold(op, |op, (name, default)| op.arg(Param::like(name, default.clone())));
        let usual = [vec![vec![3, 5]; self.inputs.len()]];
        for shapes in if self.samples.is_empty() { &usual } else { &self.samples[..] } {
            let is_small = |shape: &Vec<usize>| {
                shape.iter().fold(1, |len: usize, &extent| len.saturating_mul(extent)) <= LARGEST_SAMPLE
            };
            ensure!(
                shapes.iter().all(is_small),
                Value,
                "a sample's array may have at most {LARGEST_SAMPLE} elements"
            );
            op = op.sample(shapes.iter().fold(Sample::new(), |sample, shape| sample.random(shape)));
        }
        let body = Arc::new(FunctionBody::link(self, registry)?);
        let [for_shapes, for_runs] = [(); 2].map(|()| Arc::clone(&body));
        Ok(op
            .with_host_parts(body.has_host_parts())
            .with_extension(body)
            .shape(move |call| for_shapes.infer(call))
            .composite(move |scope, call| for_runs.run(scope, call))
            .tolerance(4.0))
    }
}
