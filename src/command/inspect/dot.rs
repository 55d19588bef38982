//! A graph in Graphviz's DOT language. Vertices are numbered, so that names appear only in quoted labels.

use std::collections::HashMap;

use ndgraph::{Graph, Validated};

use super::arg_texts;

pub fn draw(graph: &Graph, validated: &Validated) -> String {
    let value = |name: &String| format!("{name}: {}", validated.describe(name));
    let mut drawing = Drawing::default();
    for input in &graph.inputs {
        drawing.vertex("ellipse", &value(&input.name), [], [&input.name]);
    }
    for (name, _) in &graph.constants {
        drawing.vertex("plaintext", &value(name), [], [name]);
    }
    for (name, _) in &graph.variables {
        drawing.vertex("cylinder", &value(name), [], [name]);
    }
    for ((node, is_on_host), reads) in validated.nodes().zip(validated.are_on_host()).zip(validated.reads()) {
        let place = if is_on_host { " (runs on the host)" } else { "" };
        let outputs = node.outputs.iter().map(value).collect();
        let label = [vec![format!("{}{place}", node.op)], arg_texts(node), outputs].concat().join("\n");
        drawing.vertex("box", &label, reads, &node.outputs);
    }
    for name in &graph.outputs {
        drawing.vertex("ellipse", name, [name.as_str()], []);
    }
    for (variable, next) in &graph.updates {
        drawing.vertex("cylinder", &format!("next {variable}"), [next.as_str()], []);
    }
    for (output, input) in &graph.carries {
        drawing.vertex("cylinder", &format!("next {input}"), [output.as_str()], []);
    }
    format!("digraph {{\n{}}}", drawing.statements)
}

#[derive(Default)]
struct Drawing<'a> {
    statements: String,
    vertices: usize,
    /// The vertex that each value comes from.
    writers: HashMap<&'a str, usize>,
}

impl<'a> Drawing<'a> {
    fn vertex(
        &mut self,
        shape: &str,
        label: &str,
        reads: impl IntoIterator<Item = &'a str>,
        writes: impl IntoIterator<Item = &'a String>,
    ) {
        let vertex = self.vertices;
        self.vertices += 1;
        self.statements += &format!("  v{vertex} [shape={shape}, label=\"{}\"];\n", escape(label));
        for writer in reads.into_iter().filter_map(|name| self.writers.get(name)) {
            self.statements += &format!("  v{writer} -> v{vertex};\n");
        }
        self.writers.extend(writes.into_iter().map(|name| (name.as_str(), vertex)));
    }
}

/// Graphviz reads backslash escapes and HTML entities in a label.
fn escape(label: &str) -> String {
    let escape_one = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '\n' => "\\n".into(),
        '&' => "&amp;".into(),
        control if control.is_control() => format!("\\{}", control.escape_default()),
        other => other.into(),
    };
    label.chars().map(escape_one).collect()
}
