//! `ndgraph run`.

use std::path::PathBuf;

use ndgraph::{Graph, LaunchContext, Result};
use ndgraph_runtime::files::{check_can_save, is_same_file};
use ndgraph_shape::ensure;

use super::common::{Compilation, Compute, Feeds, Group, Results, Source, borrowed};

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    feeds: Feeds,
    /// A value that is wanted in place of the graph's outputs
    #[arg(long, value_name = "NAME")]
    fetch: Vec<String>,
    /// A .safetensors file that the graph's variables start from
    #[arg(long, value_name = "FILE")]
    load_checkpoint: Option<PathBuf>,
    /// A .safetensors file to write the variables to after the run
    #[arg(long, value_name = "FILE")]
    save_checkpoint: Option<PathBuf>,
    #[command(flatten)]
    results: Results,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    group: Group,
}

impl Run {
    pub fn execute(mut self) -> Result<()> {
        let context = self.compute.start()?;
        let Some(membership) = self.group.join(context.device())? else { return self.run(&context) };
        let own = |name: &str| name.replace("{rank}", &membership.rank().to_string());
        self.feeds.sources.iter_mut().for_each(|source| *source = own(source));
        let optional = [&mut self.results.path, &mut self.load_checkpoint, &mut self.save_checkpoint];
        for path in optional.into_iter().flatten().chain([&mut self.source.graph]) {
            *path = path.to_str().map_or_else(|| path.clone(), |name| own(name).into());
        }
        // Leaving waits for the other ranks, which may be waiting for this one. The launcher ends them instead.
        self.run(&context).inspect_err(|_| std::mem::forget(membership))
    }

    /// Results may replace inputs, and a checkpoint the one before it. Any other file that the command uses holds
    /// something else.
    fn check_destinations(&self, graph: &Graph) -> Result<()> {
        if let Some(output) = &self.results.path {
            graph.check_is_not_source(output)?;
            let mut checkpoints = self.load_checkpoint.iter().chain(&self.save_checkpoint);
            let is_taken = checkpoints.any(|checkpoint| is_same_file(checkpoint, output));
            ensure!(!is_taken, Io, "{}: this file is the checkpoint; give -o another name", output.display());
        }
        if let Some(checkpoint) = &self.save_checkpoint {
            graph.check_is_not_source(checkpoint)?;
            let is_taken = self.feeds.files(&graph.inputs).any(|file| is_same_file(file, checkpoint));
            let name = checkpoint.display();
            ensure!(!is_taken, Io, "{name}: this file holds inputs; give --save-checkpoint another name");
        }
        Ok(())
    }

    fn run(self, context: &LaunchContext) -> Result<()> {
        let mut graph = self.source.load()?;
        self.check_destinations(&graph)?;
        if !self.fetch.is_empty() {
            graph.outputs = self.fetch;
            graph.carries.clear();
            // Updates that nothing keeps would still need all their inputs.
            graph.updates.retain(|_| self.save_checkpoint.is_some());
        }
        self.results.check(&graph.outputs)?;
        if let Some(path) = &self.save_checkpoint {
            let names: Vec<_> = graph.variables.iter().map(|variable| variable.0.as_str()).collect();
            ensure!(
                !names.is_empty(),
                Value,
                "--save-checkpoint: {} has no variables",
                self.source.graph.display()
            );
            check_can_save(path, &names)?;
        }
        let feeds = self.feeds.load(&graph.inputs)?;
        let compiled = graph.compile_with(context.device(), &self.compilation.options())?;
        // Frees the constants that compiling has folded or repacked.
        drop(graph);
        self.load_checkpoint.iter().try_for_each(|path| compiled.load_checkpoint(path))?;
        self.results.deliver(context, &compiled.run_in(context, &borrowed(&feeds))?)?;
        // Last, so that a command which fails can be repeated without taking the step twice.
        self.save_checkpoint.iter().try_for_each(|path| compiled.save_checkpoint(path))
    }
}
