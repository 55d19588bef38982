//! Training. A model's graph is rewritten as one step of training, made of ordinary nodes and variables.
//!
//! `weights` chooses what is trained, `modes` puts batch norm in training mode, and `step` adds the gradients and the
//! `optimizer`'s updates. A [`Trainer`] compiles the result and runs it.

mod builder;
mod loss;
mod modes;
mod optimizer;
mod parallel;
mod progress;
mod recompute;
mod step;
mod trainer;
pub(crate) mod weights;

use std::path::PathBuf;

use ndgraph_ops::{Arg, Args};

pub use self::{loss::Loss, trainer::Trainer};
use crate::options::CompileOptions;

/// What a [`Trainer`] trains, and how.
#[derive(Clone)]
pub struct Training {
    optimizer: String,
    args: Args,
    loss: String,
    trainable: Vec<String>,
    frozen: Vec<String>,
    recomputed: Vec<String>,
    has_dropout: bool,
    has_batch_statistics: bool,
    is_data_parallel: bool,
    shows_progress: bool,
    /// With the number of steps between two writes.
    checkpoint: Option<(PathBuf, u64)>,
    options: CompileOptions,
}

impl Training {
    /// Trains every weight with the optimiser of this name, such as `adamw`, to minimise the value called `loss`.
    pub fn new(optimizer: impl Into<String>) -> Self {
        Self {
            optimizer: optimizer.into(),
            args: Args::new(),
            loss: loss::NAME.into(),
            trainable: Vec::new(),
            frozen: Vec::new(),
            recomputed: Vec::new(),
            has_dropout: true,
            has_batch_statistics: true,
            is_data_parallel: false,
            shows_progress: true,
            checkpoint: None,
            options: CompileOptions::new(),
        }
    }

    /// Sets one of the optimiser's args, such as `lr`, `weight_decay`, `schedule`, `clip_norm` or `accumulate`.
    pub fn arg(self, name: impl Into<String>, value: impl Into<Arg>) -> Self {
        Self { args: self.args.with(name.into(), value), ..self }
    }

    /// Lowers the value of this name, or its sum if it is not a scalar.
    pub fn loss(self, name: impl Into<String>) -> Self {
        Self { loss: name.into(), ..self }
    }

    /// Trains only the weights that match one of the patterns given here. In a pattern, `*` stands for any text.
    pub fn trainable(mut self, pattern: impl Into<String>) -> Self {
        self.trainable.push(pattern.into());
        self
    }

    /// Leaves the weights that match `pattern` as they are.
    pub fn frozen(mut self, pattern: impl Into<String>) -> Self {
        self.frozen.push(pattern.into());
        self
    }

    /// Computes some blocks again in the backward pass, and keeps only their inputs. A block is the nodes whose dotted
    /// names start with one match of `pattern`, so `encoder.layer.*` makes one of each layer.
    pub fn recompute(mut self, pattern: impl Into<String>) -> Self {
        self.recomputed.push(pattern.into());
        self
    }

    /// Whether dropout is on while training. It is by default.
    pub fn dropout(self, has_dropout: bool) -> Self {
        Self { has_dropout, ..self }
    }

    /// Whether batch norm uses each batch's statistics and updates its own. It does by default.
    pub fn batch_statistics(self, has_batch_statistics: bool) -> Self {
        Self { has_batch_statistics, ..self }
    }

    /// Whether each step averages its gradients over the ranks of this process's group.
    pub fn data_parallel(self, is_data_parallel: bool) -> Self {
        Self { is_data_parallel, ..self }
    }

    /// Whether [`Trainer::fit`] writes its progress to stderr. It does by default.
    pub fn progress(self, shows_progress: bool) -> Self {
        Self { shows_progress, ..self }
    }

    /// Has [`Trainer::fit`] write a checkpoint after `every` so many steps and at its end. If the file exists, the
    /// trainer starts from it, and `fit` passes over as many batches as it has seen.
    pub fn checkpoint(self, path: impl Into<PathBuf>, every: u64) -> Self {
        Self { checkpoint: Some((path.into(), every)), ..self }
    }

    /// Compiles the step with another registry or precision, or without some passes.
    pub fn options(self, options: CompileOptions) -> Self {
        Self { options, ..self }
    }
}
