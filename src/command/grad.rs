//! `ndgraph grad`.

use std::path::PathBuf;

use ndgraph::Result;

use super::common::Source;

#[derive(clap::Args)]
pub struct Grad {
    #[command(flatten)]
    source: Source,
    /// The value to differentiate; its sum, if it is not a scalar
    #[arg(long, value_name = "NAME")]
    of: String,
    /// A value to take the gradient by, which gives the output NAME_grad; may be repeated
    #[arg(long, value_name = "NAME", required = true)]
    wrt: Vec<String>,
    /// The file to write; large constants go to a .safetensors file beside it
    #[arg(short, long, value_name = "OUT.json")]
    output: PathBuf,
}

impl Grad {
    pub fn execute(self) -> Result<()> {
        let wrt: Vec<_> = self.wrt.iter().map(String::as_str).collect();
        self.source.load()?.gradients(&self.of, &wrt)?.save(&self.output)
    }
}
