//! The graph that a subcommand reads, and `--mmap`.

use std::path::PathBuf;

use ndgraph::{Graph, Result};

#[derive(clap::Args)]
pub struct Source {
    /// A .json, .onnx or SameDiff .fb file
    #[arg(value_name = "GRAPH")]
    pub graph: PathBuf,
    /// Map the weights into memory instead of reading them; their files must not change until the command ends
    #[arg(long)]
    mmap: bool,
}

impl Source {
    pub fn load(&self) -> Result<Graph> {
        // SAFETY: the user's promise, which the flag's help states.
        if self.mmap { unsafe { Graph::load_mapped(&self.graph) } } else { Graph::load(&self.graph) }
    }
}
