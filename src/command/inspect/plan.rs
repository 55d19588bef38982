//! The plan of a graph: its fused steps, streams and arena, and what runs outside it.

use ndgraph::{CompileOptions, Device, Extent, Graph, GraphInput, NDArray, Order, Result, ShapeInfo};
use ndgraph_graph::{Outline, StepOutline};

use super::section;

/// The plan for the shapes of `feeds`. The open extents of other inputs are taken as 1.
pub fn describe(
    graph: &Graph,
    feeds: &[(String, NDArray)],
    device: Device,
    options: &CompileOptions,
) -> Result<String> {
    let mut feeds = feeds.to_vec();
    for input in graph.inputs.iter().filter(|input| input.default.is_none()) {
        if feeds.iter().all(|feed| feed.0 != input.name) {
            feeds.push((input.name.clone(), stand_in(input, device)?));
        }
    }
    let compiled = graph.compile_with(device, options)?;
    let (outlines, declined) =
        (compiled.outline(&super::borrowed(&feeds))?, super::declined_lines(compiled.declined()));
    let inputs: Vec<_> =
        feeds.iter().map(|(name, array)| format!(", {name} {}", array.shape_info())).collect();
    let segments: String = outlines
        .iter()
        .flat_map(|outline| segment(outline).lines().map(|line| format!("\n  {line}")).collect::<Vec<_>>())
        .collect();
    Ok(format!("plan for {device}{}{segments}{declined}", inputs.concat()))
}

fn stand_in(input: &GraphInput, device: Device) -> Result<NDArray> {
    let extent = |extent: &Extent| if let Extent::Fixed(extent) = extent { *extent } else { 1 };
    let shape: Vec<_> = input.shape.iter().flatten().map(extent).collect();
    Ok(NDArray::placeholder(ShapeInfo::dense(input.dtype, &shape, Order::C)?, device))
}

fn segment(outline: &Outline) -> String {
    match outline {
        Outline::Planned { steps, lanes, arena_bytes, is_replayed } => {
            let streams = if *lanes > 1 { format!(", {lanes} streams") } else { String::new() };
            let replay = if *is_replayed { ", replayed as a CUDA graph" } else { "" };
            table(&format!("arena of {arena_bytes} bytes{streams}{replay}, steps"), steps)
        }
        Outline::Deferred { nodes } => format!("{nodes} node(s), planned once their shapes are known"),
        Outline::Direct { node, reason } => format!("{node}, called directly: {reason}"),
    }
}

/// The steps, and below them the parts of those that are branches and loops.
fn table(title: &str, steps: &[StepOutline]) -> String {
    let shows_streams = steps.iter().any(|step| step.lane > 0);
    let mut text = section(
        title,
        steps.iter().enumerate().map(|(position, step)| row(position, step, shows_streams)).collect(),
    );
    for (position, step) in steps.iter().enumerate() {
        for (name, part) in &step.parts {
            let inner = table(&format!("in step {position}, {name}"), part);
            text.extend(inner.lines().map(|line| format!("\n  {line}")));
        }
    }
    text
}

fn row(position: usize, step: &StepOutline, shows_stream: bool) -> Vec<String> {
    let outputs: Vec<_> = step.outputs.iter().map(ToString::to_string).collect();
    let waits: String = step.waits.iter().map(|earlier| format!(", after {earlier}")).collect();
    let stream = shows_stream.then(|| format!("stream {}{waits}", step.lane));
    let nodes: Vec<_> = step.nodes.iter().map(|label| label.trim_start_matches("node ")).collect();
    [position.to_string()]
        .into_iter()
        .chain(stream)
        .chain([step.work.clone(), outputs.join(", "), nodes.join(" + ")])
        .collect()
}
