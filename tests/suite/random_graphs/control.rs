//! The same graph with runs of its nodes moved into branches and loops.

use ndgraph::{DType, Graph, NDArray, Node, Subgraph};

use super::generate::Case;
use crate::support::Random;

/// The inputs that keep the branches and loops from being folded.
pub fn feeds() -> [(&'static str, NDArray); 2] {
    [("holds", NDArray::scalar(true).unwrap()), ("trips", NDArray::scalar(2i64).unwrap())]
}

/// `nodes` as a subgraph, with `suffix` after the name of each value that they give.
fn renamed(nodes: &[Node], suffix: &str) -> Subgraph {
    let own: Vec<_> = nodes.iter().flat_map(|node| &node.outputs).collect();
    let mut subgraph = Subgraph::new(&[], &[]);
    subgraph.outputs = own.iter().map(|name| format!("{name}{suffix}")).collect();
    for mut node in nodes.iter().cloned() {
        let names = node.inputs.iter_mut().flatten().chain(&mut node.outputs);
        names.filter(|name| own.contains(&&**name)).for_each(|name| name.push_str(suffix));
        subgraph = subgraph.node(node);
    }
    subgraph
}

/// A loop whose every iteration overwrites its variables with the results of `nodes`.
fn in_loop(nodes: &[Node], outputs: &[String]) -> Node {
    let [count, next, tested, more] =
        ["count", "next", "tested", "more"].map(|word| format!("{}/{word}", outputs[0]));
    let variables = |suffix: &str, count: &str| {
        Vec::from_iter(outputs.iter().map(|name| format!("{name}{suffix}")).chain([count.into()]))
    };
    let mut body = renamed(nodes, "/body").node(Node::new("add", &[&count, "one"], &[&next]));
    (body.inputs, body.outputs) = (variables("/last", &count), variables("/body", &next));
    let mut condition = Subgraph::new(&[], &[&more]).node(Node::new("less", &[&tested, "trips"], &[&more]));
    condition.inputs = variables("/test", &tested);
    let mut node = Node::new("while", &[], &[]).subgraph("condition", condition).subgraph("body", body);
    node.inputs = variables("/first", "zero").into_iter().map(Some).collect();
    node
}

pub fn nest(case: &Case, random: &mut Random) -> Graph {
    let mut graph = case.graph().input("holds", DType::Bool, []).input("trips", DType::Int64, []);
    graph = graph
        .constant("zero", NDArray::scalar(0i64).unwrap())
        .constant("one", NDArray::scalar(1i64).unwrap());
    graph.nodes.clear();
    for nodes in case.nodes.chunks(1 + random.below(4)) {
        let outputs: Vec<_> = nodes.iter().flat_map(|node| node.outputs.clone()).collect();
        let mut node = match random.below(3) {
            0 if !outputs.is_empty() => Node::new("if", &["holds"], &[])
                .subgraph("then", renamed(nodes, "/then"))
                .subgraph("else", renamed(nodes, "/else")),
            1 if !outputs.is_empty() => {
                for name in &outputs {
                    graph = graph.constant(format!("{name}/first"), case.value(name).clone());
                }
                in_loop(nodes, &outputs)
            }
            _ => {
                graph.nodes.extend_from_slice(nodes);
                continue;
            }
        };
        node.outputs = outputs;
        graph.nodes.push(node);
    }
    graph
}
