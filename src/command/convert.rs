//! `ndgraph convert`.

use std::path::PathBuf;

use ndgraph::Result;

use super::common::Source;

#[derive(clap::Args)]
pub struct Convert {
    #[command(flatten)]
    source: Source,
    /// The file to write; large constants go to a .safetensors file beside it
    #[arg(value_name = "OUT.json")]
    destination: PathBuf,
}

impl Convert {
    pub fn execute(self) -> Result<()> {
        let graph = self.source.load()?;
        graph.validate()?;
        graph.save(&self.destination)
    }
}
