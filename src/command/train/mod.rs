//! `ndgraph train`.

mod batches;

use std::path::PathBuf;

use ndgraph::{Device, Graph, Result, Trainer, Training};
use ndgraph_runtime::files::is_same_file;
use ndgraph_shape::{bail, ensure};

use self::batches::Batching;
use super::common::{Compilation, Compute, Feeds, Group, NamedArgs, Source, console};

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    examples: Feeds,
    /// The trained model: a .json file, or an .onnx file if GRAPH is one
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The value to minimise; with --target, cross_entropy, binary_cross_entropy or mean_squared_error
    #[arg(long, value_name = "NAME", default_value = "loss")]
    loss: String,
    /// The array of -i that the loss compares the prediction with
    #[arg(long, value_name = "NAME", requires = "loss")]
    target: Option<String>,
    /// The value that is compared [default: the graph's one output]
    #[arg(long, value_name = "NAME", requires = "target")]
    prediction: Option<String>,
    /// sgd, nesterov, adam, adamw, amsgrad, adamax, nadam, adabelief, rmsprop, adagrad or adadelta
    #[arg(long, value_name = "NAME", default_value = "adamw")]
    optimizer: String,
    #[command(flatten)]
    args: NamedArgs,
    /// Weights to train, where * stands for any text; may be repeated [default: all]
    #[arg(long, value_name = "PATTERN")]
    trainable: Vec<String>,
    /// Weights to leave as they are; may be repeated
    #[arg(long, value_name = "PATTERN")]
    frozen: Vec<String>,
    /// Blocks of nodes to recompute in the backward pass (activation checkpointing); may be repeated
    #[arg(long, value_name = "PATTERN")]
    recompute: Vec<String>,
    /// Keep dropout off
    #[arg(long)]
    no_dropout: bool,
    /// Have batch norm use its stored statistics, and leave them as they are
    #[arg(long)]
    no_batch_statistics: bool,
    /// A .safetensors checkpoint to write; if it exists, training resumes from it
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// The number of steps between checkpoints
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "checkpoint")]
    checkpoint_every: u64,
    #[command(flatten)]
    batching: Batching,
    #[command(flatten)]
    compilation: Compilation,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    group: Group,
}

impl Train {
    pub fn execute(self) -> Result<()> {
        let device = self.compute.start()?.device();
        let Some(membership) = self.group.join(device)? else {
            ndgraph_ops::launcher::check_is_alone("would train by itself: use --mpi")?;
            return self.train(device, None);
        };
        let place = (membership.rank(), membership.size());
        // Leaving waits for the other ranks, which may be waiting for this one. The launcher ends them instead.
        self.train(device, Some(place)).inspect_err(|_| std::mem::forget(membership))
    }

    /// The graph with its loss, and the name of that.
    fn graph(&self) -> Result<(Graph, &str)> {
        let graph = self.source.load()?;
        let Some(target) = &self.target else { return Ok((graph, &self.loss)) };
        let prediction = match (&self.prediction, &graph.outputs[..]) {
            (Some(name), _) | (None, [name]) => name.clone(),
            (None, names) => bail!(Value, "the graph's outputs are {names:?}; choose one with --prediction"),
        };
        Ok((graph.with_loss(self.loss.parse()?, &prediction, target)?, "loss"))
    }

    fn training(&self, loss: &str, is_data_parallel: bool) -> Result<Training> {
        let mut training = Training::new(&self.optimizer)
            .loss(loss)
            .dropout(!self.no_dropout)
            .batch_statistics(!self.no_batch_statistics)
            .data_parallel(is_data_parallel)
            .options(self.compilation.options());
        training =
            self.args.parse()?.iter().fold(training, |all, (name, value)| all.arg(name, value.clone()));
        training = self.trainable.iter().fold(training, Training::trainable);
        training = self.frozen.iter().fold(training, Training::frozen);
        training = self.recompute.iter().fold(training, Training::recompute);
        Ok(self.checkpoint.iter().fold(training, |all, path| all.checkpoint(path, self.checkpoint_every)))
    }

    /// `place` is this process's rank, and the number of ranks.
    fn train(&self, device: Device, place: Option<(usize, usize)>) -> Result<()> {
        let (graph, loss) = self.graph()?;
        graph.check_is_not_source(&self.output).and_then(|()| graph.check_can_save(&self.output))?;
        if let Some(checkpoint) = &self.checkpoint {
            let is_taken = self.examples.files(&graph.inputs).any(|file| is_same_file(file, checkpoint));
            ensure!(
                !is_taken,
                Io,
                "{}: this file holds inputs; give --checkpoint another name",
                checkpoint.display()
            );
        }
        let (examples, (rank, ranks)) = (self.examples.load(&graph.inputs)?, place.unwrap_or((0, 1)));
        let batches = self.batching.cut(&examples, self.compute.seed.unwrap_or(0), (rank, ranks))?;
        let trainer = Trainer::new(&graph, device, &self.training(loss, place.is_some())?)?;
        if let Some(accumulate) = self.args.parse()?.get("accumulate") {
            let (accumulate, count) = (accumulate.parse::<f64>()?, batches.len());
            ensure!(
                count as f64 >= accumulate,
                Value,
                "`accumulate` is {accumulate}, but there are only {count} batch(es), so no weight would change"
            );
        }
        if trainer.steps() > 0 && rank == 0 {
            console::note(format_args!("resuming after step {}", trainer.steps()));
        }
        trainer.fit(batches)?;
        if rank == 0 { trainer.model()?.save(&self.output) } else { Ok(()) }
    }
}
