//! The graph that a subcommand reads, `--format` and `--mmap`.

use std::path::PathBuf;

use ndgraph::{Format, Graph, Result};

#[derive(clap::Args)]
pub struct Source {
    /// A .json, .onnx or SameDiff .fb file
    #[arg(value_name = "GRAPH")]
    pub graph: PathBuf,
    /// The graph's format: json, onnx or samediff [default: by its extension]
    #[arg(long)]
    format: Option<Format>,
    /// Map the weights into memory instead of reading them; their files must not change until the command ends
    #[arg(long)]
    mmap: bool,
}

impl Source {
    pub fn load(&self) -> Result<Graph> {
        let format = self.format.map_or_else(|| Format::of(&self.graph), Ok)?;
        match self.mmap {
            // SAFETY: the user's promise, which the flag's help states.
            true => unsafe { Graph::load_mapped_as(&self.graph, format) },
            false => Graph::load_as(&self.graph, format),
        }
    }
}
