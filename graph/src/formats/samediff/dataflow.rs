//! A FlatGraph with its ids, names and ops looked up.

use std::collections::BTreeMap;

use ndgraph_ops::{
    Registry,
    nd4j::{self, Family},
};
use ndgraph_shape::{DType, Result, ensure};
use rustc_hash::FxHashMap;

use super::{
    flatbuffer::corrupt,
    schema::{self, FlatGraph, FlatNode, FlatVariable},
};

const CUSTOM: i8 = 21;
const LOGIC: i8 = 119;

/// One output of a [`Vertex`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Port {
    pub vertex: usize,
    pub index: usize,
}

/// A node, or a variable that no node writes.
pub struct Vertex<'a> {
    pub name: &'a str,
    pub label: String,
    pub role: Role<'a>,
    pub inputs: Vec<Port>,
    /// It runs only if these are live, and after them.
    pub controls: Vec<Port>,
    /// Each with its declared dtype.
    pub outputs: Vec<(String, Option<DType>)>,
}

pub enum Role<'a> {
    Source(&'a FlatVariable),
    Call(&'a FlatNode, Callee),
    Identity,
    Switch,
    Merge,
    /// Into the frame with this number.
    Enter(usize),
    NextIteration,
    Exit,
}

pub enum Callee {
    Named(String),
    Numbered(Family),
    /// One of the ops that only graphs have, by its own name.
    Flow(String),
}

impl Vertex<'_> {
    /// Whether it calls the op whose own name is `op`.
    pub fn calls(&self, op: &str) -> bool {
        match &self.role {
            Role::Call(_, Callee::Named(name)) => {
                Registry::global().get(name).is_ok_and(|found| found.name() == op)
            }
            Role::Call(_, Callee::Flow(name)) => *name == op,
            _ => false,
        }
    }
}

/// The nodes in the file's order, and then the other variables.
pub fn vertices(graph: &FlatGraph) -> Result<Vec<Vertex<'_>>> {
    let variables: FxHashMap<_, _> = graph.variables.iter().map(|variable| (variable.id, variable)).collect();
    let (mut vertices, mut by_id) = (Vec::new(), FxHashMap::default());
    // For each vertex, the ids of its inputs and the names of its controls.
    let mut references = Vec::new();
    for (node, role) in graph.nodes.iter().zip(roles(&graph.nodes)?) {
        let written: Vec<_> = (0..).map_while(|index| variables.get(&(node.id, index))).collect();
        let least = if matches!(role, Role::Switch) { 2 } else { 1 };
        let count = written.len().max(node.output_names.len()).max(node.output_dtype_codes.len()).max(least);
        let output = |index: usize| {
            let usual = || if index == 0 { node.name.clone() } else { format!("{}:{index}", node.name) };
            let name = written.get(index).map(|variable| &variable.name).or(node.output_names.get(index));
            let code = written
                .get(index)
                .map(|variable| &variable.dtype_code)
                .or(node.output_dtype_codes.get(index));
            (name.cloned().unwrap_or_else(usual), code.copied().and_then(schema::dtype))
        };
        for index in 0..count {
            if by_id.insert((node.id, index as i32), Port { vertex: vertices.len(), index }).is_some() {
                return Err(corrupt(format_args!("two nodes have the id {}", node.id)));
            }
        }
        let controls =
            node.control_deps.iter().chain(written.iter().flat_map(|variable| &variable.control_deps));
        references.push((&node.inputs[..], controls.collect::<Vec<_>>()));
        vertices.push(unlinked(&node.name, node.label(), role, (0..count).map(output).collect()));
    }
    for variable in &graph.variables {
        let own = Port { vertex: vertices.len(), index: 0 };
        if *by_id.entry(variable.id).or_insert(own) == own {
            // A placeholder is fed whatever runs.
            references
                .push((&[], variable.control_deps.iter().filter(|_| !variable.is_placeholder).collect()));
            let (name, label) = (&variable.name, format!("variable `{}`", variable.name));
            let output = (name.clone(), schema::dtype(variable.dtype_code));
            vertices.push(unlinked(name, label, Role::Source(variable), vec![output]));
        }
    }

    let nodes = graph.nodes.iter().map(|node| (&node.name, (node.id, 0)));
    let by_name: FxHashMap<_, _> =
        nodes.chain(graph.variables.iter().map(|variable| (&variable.name, variable.id))).collect();
    for (vertex, (inputs, controls)) in vertices.iter_mut().zip(references) {
        let absent =
            |what: String| corrupt(format_args!("{} depends on {what}, which is not there", vertex.label));
        let input = |id| by_id.get(id).copied().ok_or_else(|| absent(format!("the variable {id:?}")));
        let control = |name| input(by_name.get(name).ok_or_else(|| absent(format!("`{name}`")))?);
        let inputs = inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
        let controls = controls.into_iter().map(control).collect::<Result<_>>()?;
        let needed = match vertex.role {
            Role::Source(_) | Role::Call(..) => inputs.len(),
            Role::Switch | Role::Merge => 2,
            _ => 1,
        };
        ensure!(inputs.len() == needed, Format, "{} has {} inputs, not {needed}", vertex.label, inputs.len());
        (vertex.inputs, vertex.controls) = (inputs, controls);
    }
    Ok(vertices)
}

fn unlinked<'a>(
    name: &'a str,
    label: String,
    role: Role<'a>,
    outputs: Vec<(String, Option<DType>)>,
) -> Vertex<'a> {
    Vertex { name, label, role, inputs: Vec::new(), controls: Vec::new(), outputs }
}

/// Lists every unknown op at once.
fn roles(nodes: &[FlatNode]) -> Result<Vec<Role<'_>>> {
    let (mut frames, mut by_hash) = (FxHashMap::default(), FxHashMap::default());
    let (mut roles, mut unknown) = (Vec::new(), BTreeMap::new());
    for node in nodes {
        let role = match (node.op_type, node.op_num) {
            (LOGIC, 30) => Some(Role::Switch),
            (LOGIC, 60) => Some(Role::Merge),
            // `loop_cond` only passes the predicate on.
            (LOGIC, 70) => Some(Role::Identity),
            (LOGIC, 80) => Some(Role::NextIteration),
            (LOGIC, 90) => Some(Role::Exit),
            (LOGIC, 100) => {
                let frame =
                    (node.i_args.first(), node.property("frameName").and_then(|name| name.strings.first()));
                let next = frames.len();
                Some(Role::Enter(*frames.entry(frame).or_insert(next)))
            }
            (LOGIC, _) => None,
            (op_type, hash) => match Family::from_code(op_type) {
                Ok(family) => Some(Role::Call(node, Callee::Numbered(family))),
                Err(_) => custom_role(node, by_hash.entry(hash).or_insert_with(|| nd4j::name_of_hash(hash))),
            },
        };
        match role {
            Some(role) => roles.push(role),
            None => drop(unknown.entry(describe_op(node)).or_insert(&node.name)),
        }
    }
    let listed: Vec<_> = unknown.iter().map(|(op, node)| format!("{op} (node `{node}`)")).collect();
    ensure!(listed.is_empty(), Unsupported, "unknown ops: {}", listed.join(", "));
    Ok(roles)
}

/// The hash is that of the op which ND4J would run, so it counts for more than the name.
fn custom_role<'a>(node: &'a FlatNode, hashed: &Option<String>) -> Option<Role<'a>> {
    let is_meant = |name: &str| node.op_name == name || node.op_num == nd4j::hash_of(name);
    if is_meant("Switch") || node.op_name == "switch" {
        return Some(Role::Switch);
    }
    let name = hashed.as_ref().unwrap_or(&node.op_name);
    let op = Registry::global().find(name)?.ok()?.op;
    if op.is_graph_only() {
        return (op.name() == "noop" || op.name().ends_with("_list"))
            .then(|| Role::Call(node, Callee::Flow(op.name().into())));
    }
    let is_identity = op.name() == "identity" && node.inputs.len() == 1;
    Some(if is_identity { Role::Identity } else { Role::Call(node, Callee::Named(name.clone())) })
}

fn describe_op(node: &FlatNode) -> String {
    match (node.op_name.as_str(), node.op_type) {
        ("", CUSTOM) => format!("the op whose hash is {}", node.op_num),
        ("", op_type) => format!("op {} of type {op_type}", node.op_num),
        (name, _) => name.into(),
    }
}
