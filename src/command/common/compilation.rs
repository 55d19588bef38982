//! `--precision` and `--without`.

use ndgraph::{CompileOptions, Pass, Precision};

#[derive(clap::Args)]
pub struct Compilation {
    /// The precision of float32 matmuls and convolutions: f32, tf32, f16 or bf16
    #[arg(long, default_value = "f32")]
    precision: Precision,
    /// Passes to switch off, such as streams,replay
    #[arg(long, value_name = "PASS", value_delimiter = ',')]
    without: Vec<Pass>,
}

impl Compilation {
    pub fn options(&self) -> CompileOptions {
        self.without
            .iter()
            .fold(CompileOptions::new().precision(self.precision), |options, &pass| options.without(pass))
    }
}
