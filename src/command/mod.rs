//! The subcommands, one to a file, and in `common` the options that they share.

mod bench;
mod call;
mod check;
mod common;
mod convert;
mod devices;
mod grad;
mod inspect;
mod ops;
mod plugin;
mod quantize;
mod run;
mod train;

use std::path::PathBuf;

pub use call::protect_negative_literals;
pub use common::console;
use ndgraph::{Registry, Result};
use ndgraph_graph::json::json_schema;

/// Runs op graphs on the CPU and on CUDA.
#[derive(clap::Parser)]
#[command(name = "ndgraph", version)]
pub struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// A shared library of ops, or a .json file of functions, to load first
    #[arg(long, global = true, value_name = "PATH")]
    plugin: Vec<PathBuf>,
}

impl CommandLine {
    pub fn execute(self) -> Result<()> {
        self.plugin.iter().try_for_each(|path| plugin::load(path))?;
        self.command.execute()
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a graph
    Run(run::Run),
    /// Call one op
    Call(call::CallCommand),
    /// List the ops, or describe one
    Ops(ops::Ops),
    /// Test ops in every dtype and layout
    Check(check::Check),
    /// Time a graph
    Bench(bench::Bench),
    /// Show a graph's values and their types
    Inspect(inspect::Inspect),
    /// Write a graph in the JSON format
    Convert(convert::Convert),
    /// Write a graph that also computes gradients
    Grad(grad::Grad),
    /// Write a graph with int8 or 4-bit weights, and report its errors
    Quantize(quantize::Quantize),
    /// Train a graph on arrays of examples
    Train(train::Train),
    /// Print the JSON Schema of the graph format, for an editor
    Schema,
    /// Show the CPU, the GPUs and the CUDA libraries
    Devices,
}

impl Command {
    fn execute(self) -> Result<()> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Call(command) => command.execute(),
            Self::Ops(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Convert(command) => command.execute(),
            Self::Grad(command) => command.execute(),
            Self::Quantize(command) => command.execute(),
            Self::Train(command) => command.execute(),
            Self::Schema => console::print(json_schema(Registry::global())?),
            Self::Devices => devices::execute(),
        }
    }
}
