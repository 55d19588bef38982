//! A graph beside a copy of itself, whose pieces are then planned from the first one's.

use ndgraph::{Graph, NDArray};

use super::generate::Case;

pub const SUFFIX: char = '\'';

/// The same layout and values in another buffer, so that no step of the twin is found to repeat the original's.
fn twin_array(array: &NDArray) -> NDArray {
    let whole = ndgraph::ShapeInfo::dense(
        array.dtype(),
        &[array.buffer_bytes() / array.dtype().size()],
        ndgraph::Order::C,
    );
    let buffer = array.view(whole.unwrap(), -(array.offset() as isize)).unwrap();
    let copy = NDArray::from_scalars(array.dtype(), buffer.shape(), buffer.to_scalars().unwrap()).unwrap();
    copy.view(array.shape_info().clone(), array.offset() as isize).unwrap()
}

/// The graph, and the feeds of its second half.
pub fn doubled(case: &Case) -> (Graph, Vec<(String, NDArray)>) {
    let (mut graph, mut twin) = (case.graph(), case.graph());
    let read =
        twin.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().flatten().chain(&mut node.outputs));
    let given = twin
        .inputs
        .iter_mut()
        .map(|input| &mut input.name)
        .chain(twin.constants.iter_mut().map(|one| &mut one.0));
    read.chain(given).chain(&mut twin.outputs).for_each(|name| name.push(SUFFIX));
    graph.inputs.extend(twin.inputs);
    graph.constants.extend(twin.constants.into_iter().map(|(name, array)| (name, twin_array(&array))));
    graph.nodes.extend(twin.nodes);
    graph.outputs.extend(twin.outputs);
    (
        graph,
        case.feeds()
            .into_iter()
            .map(|(name, array)| (format!("{name}{SUFFIX}"), twin_array(array)))
            .collect(),
    )
}
