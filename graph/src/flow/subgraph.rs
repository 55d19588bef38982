//! Subgraphs, which become graphs of their own once the outer values that they read are made inputs.

use std::sync::OnceLock;

use ndgraph_ops::Registry;
use ndgraph_shape::{DType, Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Inference, Invocation, Known, Value};
use crate::{Graph, GraphInput, Node, Subgraph, compile::Program, schedule::Schedule};

/// How deep subgraphs may nest. Checking and running them recurses.
pub(crate) const MOST_NESTED: usize = 32;

/// An outer value that a subgraph reads.
pub(super) struct Capture {
    pub(super) name: String,
    /// Whether only its shape matters, so that what the node makes of it can still be shape arithmetic.
    pub(super) is_shape_only: bool,
}

/// What the subgraphs of `node`, which are `depth` deep, read and do not write.
pub(super) fn captures(node: &Node, registry: &Registry, depth: usize) -> Result<Vec<Capture>> {
    let (mut found, mut positions) = (Vec::<Capture>::new(), FxHashMap::<String, usize>::default());
    for (_, subgraph) in &node.subgraphs {
        ensure!(depth <= MOST_NESTED, Unsupported, "subgraphs nest deeper than the limit of {MOST_NESTED}");
        let written = subgraph.nodes.iter().flat_map(|node| &node.outputs);
        let local: FxHashSet<_> = subgraph.inputs.iter().chain(written).collect();
        let mut read = |name: &String, is_shape_only: bool| {
            if !local.contains(name) {
                let position = *positions.entry(name.clone()).or_insert(found.len());
                if position == found.len() {
                    found.push(Capture { name: name.clone(), is_shape_only });
                }
                found[position].is_shape_only &= is_shape_only;
            }
        };
        for inner in &subgraph.nodes {
            let mut inputs: Vec<_> = inner.inputs.iter().map(Option::as_ref).collect();
            let resolved = super::find(&inner.op).is_none().then(|| registry.find(&inner.op)?.ok()).flatten();
            resolved.iter().for_each(|resolved| resolved.reorder(&mut inputs));
            for (position, name) in inputs.into_iter().enumerate() {
                let input = resolved.as_ref().and_then(|resolved| resolved.op.input_at(position));
                name.iter().for_each(|name| read(name, input.is_some_and(|input| input.is_shape_only())));
            }
            for capture in captures(inner, registry, depth + 1)? {
                read(&capture.name, capture.is_shape_only);
            }
        }
        subgraph.outputs.iter().for_each(|name| read(name, false));
    }
    Ok(found)
}

/// `subgraph` with `captures` as further inputs.
pub(super) fn close(subgraph: &Subgraph, captures: &[Capture]) -> Graph {
    let written = subgraph.nodes.iter().flat_map(|node| &node.outputs);
    let local: FxHashSet<_> = subgraph.inputs.iter().chain(written).collect();
    // A sibling may capture a name that this subgraph has for a value of its own.
    let unused_name = |name: &String| {
        let mut name = name.clone();
        while local.contains(&name) || captures.iter().any(|capture| capture.name == name) {
            name.push('\'');
        }
        name
    };
    let captured = captures.iter().map(|Capture { name, .. }| match local.contains(name) {
        true => unused_name(name),
        false => name.clone(),
    });
    // The node that runs a subgraph says what its inputs are, so this dtype is never read.
    let input = |name| GraphInput { name, dtype: DType::Bool, shape: None, default: None };
    Graph {
        inputs: subgraph.inputs.iter().cloned().chain(captured).map(input).collect(),
        nodes: subgraph.nodes.clone(),
        outputs: subgraph.outputs.clone(),
        ..Graph::new()
    }
}

impl Inference<'_> {
    /// Validates subgraph `which` for `arguments`, and tells what is known about its outputs.
    pub(super) fn subgraph(&self, which: usize, arguments: &[Known]) -> Result<Vec<Known>> {
        let (flow, graph) = (self.flow, &self.flow.subgraphs[which]);
        let (name, declared) = (flow.op.subgraphs[which], graph.inputs.len() - flow.captures.len());
        let given = arguments.len();
        ensure!(declared == given, Format, "`{name}` has {declared} inputs, but must have {given}");
        let captured = self.inputs[flow.own_inputs..].iter().flatten();
        let known = arguments.iter().chain(captured).cloned().collect();
        let validated = graph.validate_given(self.registry, Some(known));
        let validated = validated.map_err(|error| error.context(format_args!("in `{name}`")))?;
        Ok(validated.outputs.iter().map(|&value| validated.known(value)).collect())
    }
}

/// A subgraph is compiled when it first runs, so that a branch which is never taken costs nothing and cannot fail.
#[derive(Default)]
pub(crate) struct CompiledSubgraph(OnceLock<Schedule>);

impl CompiledSubgraph {
    pub(crate) fn get(&self) -> Option<&Schedule> {
        self.0.get()
    }
}

impl Invocation<'_> {
    pub(super) fn run_subgraph(&self, which: usize, arguments: &[Value]) -> Result<Vec<Value>> {
        let captured = self.inputs[self.flow.own_inputs..].iter().flatten();
        let values = arguments.iter().chain(captured).cloned().enumerate().collect();
        let outputs = self.compiled(which, arguments).and_then(|schedule| schedule.run(self.context, values));
        outputs.map_err(|error| error.context(format_args!("in `{}`", self.flow.op.subgraphs[which])))
    }

    fn compiled(&self, which: usize, arguments: &[Value]) -> Result<&Schedule> {
        let cell = &self.subgraphs[which].0;
        if let Some(schedule) = cell.get() {
            return Ok(schedule);
        }
        let kind = |value: &Value| Known { is_list: matches!(value, Value::List(_)), ..Known::default() };
        let ids = self.instruction.inputs[self.flow.own_inputs..].iter().flatten();
        let captured = ids.zip(self.inputs[self.flow.own_inputs..].iter().flatten()).map(|(&id, value)| {
            let (constant, is_static) = (self.program.constants[id].clone(), self.program.is_static[id]);
            let array_type = constant.as_ref().map(|array| array.shape_info().into());
            Known { array_type, constant, is_static, ..kind(value) }
        });
        let known = arguments.iter().map(kind).chain(captured).collect();
        let validated = self.flow.subgraphs[which].validate_given(&self.program.registry, Some(known))?;
        let program = Program::new(&validated, &self.program.options, self.context)?;
        Ok(cell.get_or_init(|| Schedule::new(program, self.context.device(), false)))
    }
}
