//! `ndgraph inspect`.

mod dot;
mod plan;

use ndgraph::{Graph, Node, Result, Subgraph, Validated};
use ndgraph_graph::Declined;

use super::{
    common::{Compilation, Compute, Feeds, Source, borrowed},
    console,
};

#[derive(clap::Args)]
pub struct Inspect {
    #[command(flatten)]
    source: Source,
    /// Print the graph in Graphviz's DOT language
    #[arg(long)]
    dot: bool,
    /// Print the typed IR as it is after this transform, such as linking, attention or precision
    #[arg(long, value_name = "TRANSFORM", conflicts_with = "dot")]
    after: Option<String>,
    #[command(flatten)]
    feeds: Feeds,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    compute: Compute,
}

impl Inspect {
    pub fn execute(self) -> Result<()> {
        let graph = self.source.load()?;
        let validated = graph.validate()?;
        if self.dot {
            return console::print(dot::draw(&graph, &validated));
        }
        let (device, options) = (self.compute.start()?.device(), self.compilation.options());
        if let Some(last) = &self.after {
            let (ir, declined) = graph.explain(device, &options, Some(last))?;
            return console::print(format_args!("{}{}", ir.trim_end(), declined_lines(&declined)));
        }
        let feeds = self.feeds.load(&graph.inputs)?;
        let plan = match plan::describe(&graph, &feeds, device, &options) {
            // The fault may lie in the shapes that were made up, and not in the graph.
            Err(error) if feeds.len() < graph.inputs.len() => {
                format!("no plan, unless -i gives other inputs: {error}")
            }
            plan => plan?,
        };
        console::print(format_args!("{}\n{plan}", list(&graph, &validated)))
    }
}

/// A section on the rewrites that did not apply, if there are any.
fn declined_lines(declined: &[Declined]) -> String {
    let row = |one: &Declined| vec![one.transform.into(), one.node.clone(), one.reason.into()];
    if declined.is_empty() {
        String::new()
    } else {
        format!("\n{}", section("declined", declined.iter().map(row).collect()))
    }
}

fn list(graph: &Graph, validated: &Validated) -> String {
    let value = |name: &String| vec![name.clone(), validated.describe(name)];
    let node = |(node, is_on_host): (&Node, bool)| {
        let types: Vec<_> = node.outputs.iter().map(|name| validated.describe(name)).collect();
        let place = if is_on_host { "  (runs on the host)" } else { "" };
        let call = format!("= {}{place}{}", call_text(node), subgraph_lines(node, 1));
        vec![node.outputs.join(", "), types.join(", "), call]
    };
    let variable = |(name, _): &(String, _)| {
        let next = graph.updates.iter().find(|update| update.0 == *name);
        [value(name), next.map(|update| format!("becomes {}", update.1)).into_iter().collect()].concat()
    };
    let input = |name: &String| {
        let next = graph.carries.iter().find(|carry| carry.1 == *name);
        [value(name), next.map(|carry| format!("becomes {}", carry.0)).into_iter().collect()].concat()
    };
    let mut sections = vec![
        section("inputs", graph.inputs.iter().map(|own| input(&own.name)).collect()),
        section("constants", graph.constants.iter().map(|(name, _)| value(name)).collect()),
        section("nodes", validated.nodes().zip(validated.are_on_host()).map(node).collect()),
        section("outputs", graph.outputs.iter().map(value).collect()),
    ];
    if !graph.variables.is_empty() {
        sections.insert(2, section("variables", graph.variables.iter().map(variable).collect()));
    }
    sections.join("\n")
}

fn section(title: &str, rows: Vec<Vec<String>>) -> String {
    let lines: String = console::table(&rows).lines().map(|line| format!("\n  {line}")).collect();
    format!("{title} ({}){lines}", rows.len())
}

/// The subgraphs of a node that is `depth` deep, with a line for each of their nodes.
fn subgraph_lines(node: &Node, depth: usize) -> String {
    let (mut text, indent) = (String::new(), "    ".repeat(depth));
    for (name, Subgraph { inputs, nodes, outputs, .. }) in &node.subgraphs {
        text += &format!("\n{indent}{name}({}) -> {}", inputs.join(", "), outputs.join(", "));
        for inner in nodes {
            let nested = subgraph_lines(inner, depth + 1);
            text += &format!("\n{indent}  {} = {}{nested}", inner.outputs.join(", "), call_text(inner));
        }
    }
    text
}

/// Such as `softmax(z; axis=-1)`.
fn call_text(node: &Node) -> String {
    let inputs: Vec<_> = node.inputs.iter().map(|name| name.as_deref().unwrap_or("null")).collect();
    let args = arg_texts(node);
    let separator = if args.is_empty() || inputs.is_empty() { "" } else { "; " };
    format!("{}({}{separator}{})", node.op, inputs.join(", "), args.join(", "))
}

fn arg_texts(node: &Node) -> Vec<String> {
    node.args.iter().map(|(name, value)| format!("{name}={value}")).collect()
}
