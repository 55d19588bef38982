//! Using a file that may be damaged. Only a panic is a failure.

use std::path::Path;

use ndgraph::{
    Device, Error, ErrorKind, Extent, Graph, GraphInput, NDArray, Node, Result, Validated, load_arrays,
    save_arrays,
};
use ndgraph_runtime::Scalar;

use crate::support::Random;

/// A graph may ask for larger values, but would take long.
const MOST_ELEMENTS: usize = 100_000;
const OPEN_EXTENT: usize = 2;

fn refused(error: &Error) -> &'static str {
    // A size that overflows is of this kind too, but nothing has tried to allocate it.
    let has_run_out = error.kind() == ErrorKind::Memory && error.to_string().contains("on the host");
    assert!(!has_run_out, "reading a small file: {error}");
    "refused"
}

pub fn arrays(path: &Path, random: &mut Random) -> &'static str {
    let arrays = match load_arrays(path) {
        Ok(arrays) => arrays,
        Err(error) => return refused(&error),
    };
    let texts = |arrays: &[(String, NDArray)]| {
        let mut texts = Vec::from_iter(arrays.iter().map(|(_, array)| array.try_to_string().unwrap()));
        texts.sort();
        texts
    };
    let (expected, copy) =
        (texts(&arrays), path.with_file_name("copy").with_extension(path.extension().unwrap()));
    if !arrays.is_empty() && random.chance(16) && save_arrays(&copy, &arrays).is_ok() {
        assert_eq!(texts(&load_arrays(copy).unwrap()), expected);
    }
    "used"
}

pub fn graph(path: &Path, random: &mut Random) -> &'static str {
    let mut graph = match Graph::load(path) {
        Ok(graph) => graph,
        Err(error) => return refused(&error),
    };
    shorten_loops(&mut graph.nodes);
    match graph.validate() {
        Ok(validated) if is_small(&graph, &validated) => {}
        Ok(_) => return "large",
        Err(error) => return refused(&error),
    }
    let copy = path.with_file_name("copy.json");
    if random.chance(32) && graph.save(&copy).is_ok() {
        Graph::load(copy).unwrap().validate().unwrap();
    }
    if let Some((output, input)) =
        graph.outputs.first().zip(graph.inputs.first()).filter(|_| random.chance(8))
    {
        graph = graph.gradients(output, &[&input.name]).unwrap_or_else(|_| graph.clone());
    }
    if run(&graph, random).is_ok() { "used" } else { "failed" }
}

fn shorten_loops(nodes: &mut [Node]) {
    for node in nodes {
        if node.op == "while" {
            node.args = node.args.clone().with("max_iterations", 6);
        }
        node.subgraphs.iter_mut().for_each(|(_, subgraph)| shorten_loops(&mut subgraph.nodes));
    }
}

fn is_small(graph: &Graph, validated: &Validated) -> bool {
    let names =
        graph.inputs.iter().map(|input| &input.name).chain(graph.nodes.iter().flat_map(|node| &node.outputs));
    names.filter_map(|name| validated.value_type(name)).all(|value| {
        let extents = value.shape.iter().map(|dim| dim.known().unwrap_or(OPEN_EXTENT));
        extents.fold(1, usize::saturating_mul) <= MOST_ELEMENTS
    })
}

fn feed(input: &GraphInput, random: &mut Random) -> Result<NDArray> {
    let extent = |extent: &Extent| if let Extent::Fixed(fixed) = extent { *fixed } else { OPEN_EXTENT };
    let shape = input.shape.as_ref().map_or(vec![OPEN_EXTENT], |shape| shape.iter().map(extent).collect());
    let (len, least) = (shape.iter().copied().fold(1, usize::saturating_mul), random.below(2));
    let values = (0..len).map(|_| Scalar::Int((least + random.below(2)) as i128));
    NDArray::from_scalars(input.dtype, &shape, values)
}

fn run(graph: &Graph, random: &mut Random) -> Result<()> {
    let arrays = graph.inputs.iter().map(|input| feed(input, random)).collect::<Result<Vec<_>>>()?;
    let feeds: Vec<_> = graph.inputs.iter().map(|input| input.name.as_str()).zip(&arrays).collect();
    graph.compile(Device::Cpu)?.run(&feeds)?.iter().try_for_each(|(_, array)| array.try_to_string().map(drop))
}
