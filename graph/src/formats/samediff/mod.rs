//! The importer of SameDiff's `.fb` graphs.
//!
//! `schema` decodes the file, `dataflow` links it, `frames` finds its branches and loops, and `raise` translates it.

mod calls;
mod dataflow;
mod flatbuffer;
mod frames;
mod lists;
mod raise;
mod schema;

use ndgraph_runtime::files::{MappedFile, describe_unreadable};
use ndgraph_shape::{Error, Result, bail, error};
use rustc_hash::FxHashSet;

use self::{
    dataflow::{Port, Role},
    flatbuffer::FlatBuffer,
    frames::Structure,
    raise::Raiser,
    schema::FlatGraph,
};
use crate::Graph;

/// The refusal of a file in one of SameDiff's newer containers.
pub(crate) fn newer_container(kind: &str) -> Error {
    error!(
        Unsupported,
        "this is SameDiff's newer {kind} container, which is not supported; write a .fb file with `asFlatFile`"
    )
}

pub(super) fn translate(file: &MappedFile) -> Result<Graph> {
    let bytes = file.bytes();
    if let Some(cause) = describe_unreadable(bytes) {
        bail!(Format, "{cause}");
    }
    match bytes {
        [b'S', b'D', b'N', b'B', ..] => return Err(newer_container(".sdnb")),
        [b'P', b'K', 3, 4, ..] => return Err(newer_container(".sdz (ZIP)")),
        _ => {}
    }
    let graph = FlatGraph::read(FlatBuffer::new(file).root()?)?;
    let vertices = dataflow::vertices(&graph)?;
    let structure = Structure::new(&vertices)?;
    name_and_finish(&structure, Raiser::run(&structure)?)
}

/// Gives the values outside branches and loops their names. A file lists no outputs, so they are those of the nodes
/// that nothing reads.
fn name_and_finish(structure: &Structure<'_>, mut raiser: Raiser<'_>) -> Result<Graph> {
    let vertices = structure.vertices;
    let inputs = vertices.iter().flat_map(|vertex| vertex.inputs.iter().chain(&vertex.controls));
    let is_read: FxHashSet<_> = inputs.map(|port| port.vertex).collect();
    let mut in_order: Vec<_> = vertices.iter().enumerate().collect();
    // Of the names of one value, its source's comes first.
    in_order.sort_by_key(|&(at, _)| structure.places[at].turn);
    let (mut results, mut stored) = (Vec::new(), Vec::new());
    for (at, vertex) in in_order {
        for (index, (name, _)) in vertex.outputs.iter().enumerate() {
            let port = Port { vertex: at, index };
            let Some(value) = raiser.optional_value(port).filter(|_| structure.guards_of(port).is_empty())
            else {
                continue;
            };
            match vertex.role {
                Role::Source(variable) if variable.is_placeholder => continue,
                Role::Source(_) => stored.push(name.clone()),
                _ if is_read.contains(&at) || raiser.model.fact(value).is_list() || vertex.calls("noop") => {}
                _ => results.push((port, name.clone())),
            }
            raiser.model.name(value, name)?;
            raiser.model.kept.push(value);
        }
    }
    results.sort_unstable();
    let results: Vec<_> = results.into_iter().map(|result| result.1).collect();
    raiser.model.finish(if results.is_empty() { stored } else { results })
}
