//! Running the steps of training, and handing the model back.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use ndgraph_ops::{
    Args,
    distributed::{queuing, rank_and_size},
};
use ndgraph_runtime::{Device, LaunchContext, NDArray, files::check_can_save};
use ndgraph_shape::{Error, Result, ensure};
use rustc_hash::FxHashMap;

use super::{
    Training,
    progress::Progress,
    step::{STEPS, TrainingStep, converted, in_model_order},
    weights,
};
use crate::{
    definition::Graph,
    evaluation::{for_evaluation, remove_other_dropout},
    exec::CompiledGraph,
};

/// A model in training, with its optimiser's states. All of it stays on one device.
pub struct Trainer {
    /// In evaluation mode, with the weights that it started with.
    model: Graph,
    training: Training,
    compiled: CompiledGraph,
    weights: Vec<String>,
    /// For each variable that is part of the model, the name that it has there.
    model_names: FxHashMap<String, String>,
    steps: AtomicU64,
    /// How many of the batches that the checkpoint had seen `fit` has yet to pass over.
    resumed: AtomicU64,
    /// Of several ranks, only the first has one, or shows progress.
    checkpoint: Option<(PathBuf, u64)>,
    shows_progress: bool,
    /// How many it averages over, if it is data-parallel.
    ranks: Option<usize>,
    queues_collectives: bool,
}

impl Trainer {
    /// Prepares to train a copy of `graph` on `device`. With data parallelism, every rank starts from rank 0's state.
    pub fn new(graph: &Graph, device: Device, training: &Training) -> Result<Self> {
        if let Some((path, every)) = &training.checkpoint {
            ensure!(*every > 0, Value, "the number of steps between checkpoints must be above 0");
            graph.check_is_not_source(path).and_then(|()| check_can_save(path, &[STEPS, ""]))?;
        }
        let model = for_evaluation(weights::untie(graph.clone()))?;
        let TrainingStep { graph: step, options, weights, model_names } =
            TrainingStep::new(&model, device, training)?;
        let place = training.is_data_parallel.then(rank_and_size).transpose()?;
        let is_first = place.is_none_or(|place| place.0 == 0);
        let trainer = Self {
            model,
            training: training.clone(),
            compiled: step.compile_with(device, &options)?,
            weights,
            model_names,
            steps: AtomicU64::new(0),
            resumed: AtomicU64::new(0),
            checkpoint: training.checkpoint.clone().filter(|_| is_first),
            shows_progress: training.shows_progress && is_first,
            ranks: place.map(|place| place.1),
            queues_collectives: options.plans_sums_over_ranks,
        };
        if let Some((path, _)) = trainer.checkpoint.as_ref().filter(|entry| entry.0.exists()) {
            trainer.compiled.load_checkpoint(path)?;
        }
        if training.is_data_parallel {
            let broadcast =
                |array: &NDArray| Ok(ndgraph_ops::call("broadcast", &[array], &Args::new())?.remove(0));
            trainer.compiled.map_state(&broadcast)?;
        }
        trainer.resumed.store(trainer.read_steps()?, SeqCst);
        Ok(trainer)
    }

    /// The graph that a step runs, with the variables that training started with, to inspect or to profile.
    pub fn step_graph(&self) -> Result<Graph> {
        Ok(TrainingStep::new(&self.model, self.device(), &self.training)?.graph)
    }

    fn read_steps(&self) -> Result<u64> {
        let steps = self.compiled.variables_where(&|name| name == STEPS)?[0].1.to_vec::<i64>()?[0];
        ensure!(steps >= 0, Value, "the checkpoint's `{STEPS}` is {steps}");
        self.steps.store(steps as u64, SeqCst);
        Ok(steps as u64)
    }

    /// The device that it trains on.
    pub fn device(&self) -> Device {
        self.compiled.device()
    }

    /// The names of the weights that it trains.
    pub fn weights(&self) -> &[String] {
        &self.weights
    }

    /// How many batches it has trained on, those of a loaded checkpoint included.
    pub fn steps(&self) -> u64 {
        self.steps.load(SeqCst)
    }

    /// Trains on one batch, and returns its loss from before the update. A step that fails changes nothing, and so does
    /// one whose loss or gradient is not finite, which is an error.
    pub fn step(&self, feeds: &[(&str, &NDArray)]) -> Result<f64> {
        self.step_in(&LaunchContext::new(self.device())?, feeds)
    }

    /// Like [`step`](Self::step), on the stream of `context`.
    pub fn step_in(&self, context: &LaunchContext, feeds: &[(&str, &NDArray)]) -> Result<f64> {
        let attempt = || {
            if let Some(ranks) = self.ranks {
                let now = rank_and_size()?.1;
                ensure!(
                    now == ranks,
                    Value,
                    "the trainer was made for {ranks} rank(s), but there are now {now}"
                );
            }
            let run = || self.compiled.run_in(context, feeds);
            let outputs = if self.queues_collectives { queuing(context.stream(), run) } else { run() }?;
            let read = |position: usize| Ok::<_, Error>(outputs[position].1.to_scalars()?[0].to_f64());
            let loss = read(0)?;
            ensure!(
                loss.is_finite(),
                Value,
                "the loss is {loss}; the weights are as they were before this step"
            );
            ensure!(
                read(2)? != 0.0,
                Value,
                "the gradient's norm is {}; the weights are as they were before this step",
                read(1)?
            );
            Ok(loss)
        };
        let loss = attempt().map_err(|error| error.context(format_args!("step {}", self.steps() + 1)))?;
        self.steps.fetch_add(1, SeqCst);
        Ok(loss)
    }

    /// Takes a [`step`](Self::step) for each batch, and returns their losses. It shows progress and writes checkpoints
    /// as its [`Training`] says.
    pub fn fit<Name: AsRef<str>, Batch: AsRef<[(Name, NDArray)]>>(
        &self,
        batches: impl IntoIterator<Item = Result<Batch>>,
    ) -> Result<Vec<f64>> {
        let batches = batches.into_iter();
        let count = batches.size_hint().1.filter(|&most| most == batches.size_hint().0);
        let step = |batch: Batch| {
            self.step(&Vec::from_iter(batch.as_ref().iter().map(|(name, array)| (name.as_ref(), array))))
        };
        let show = |line| {
            let _nowhere_to_report = writeln!(io::stderr(), "{line}");
            Ok(())
        };
        self.fit_with(batches, count, step, show, |path| self.save_checkpoint(path))
    }

    /// The loop of [`fit`](Self::fit), for a caller that has its own way to take a step, show a line and save a checkpoint.
    #[doc(hidden)]
    pub fn fit_with<Batch, Failure: From<Error>>(
        &self,
        batches: impl Iterator<Item = Result<Batch, Failure>>,
        count: Option<usize>,
        step: impl Fn(Batch) -> Result<f64, Failure>,
        show: impl Fn(String) -> Result<(), Failure>,
        save: impl Fn(&Path) -> Result<(), Failure>,
    ) -> Result<Vec<f64>, Failure> {
        let before = self.steps().saturating_sub(self.resumed.load(SeqCst));
        let mut progress = Progress::new(count.map(|count| before.saturating_add(count as u64)));
        let show = |line: Option<String>| line.filter(|_| self.shows_progress).map_or(Ok(()), &show);
        let (mut losses, mut saved_at) = (Vec::new(), self.steps());
        let mut skipped = 0u64;
        for batch in batches {
            let batch = batch?;
            if self.resumed.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                skipped += 1;
                continue;
            }
            let loss = step(batch)?;
            losses.push(loss);
            show(progress.note(self.steps(), loss))?;
            if let Some((path, _)) =
                self.checkpoint.as_ref().filter(|entry| self.steps().is_multiple_of(entry.1))
            {
                save(path)?;
                saved_at = self.steps();
            }
        }
        show(progress.flush(self.steps()))?;
        if losses.is_empty() && skipped > 0 {
            let steps = self.steps();
            show(Some(format!("skipped all {skipped} batch(es), since the checkpoint is at step {steps}")))?;
        }
        if let Some((path, _)) = self.checkpoint.as_ref().filter(|_| saved_at != self.steps()) {
            save(path)?;
        }
        Ok(losses)
    }

    /// The graph that it was given, in evaluation mode and with the weights and statistics as they are now.
    pub fn model(&self) -> Result<Graph> {
        let trained = self.compiled.variables_where(&|name| self.model_names.contains_key(name))?;
        let in_model =
            |entry: (String, NDArray)| Ok((self.model_names[&entry.0].as_str(), in_model_order(entry)?.1));
        let mut trained = trained.into_iter().map(in_model).collect::<Result<FxHashMap<_, _>>>()?;
        let mut model = self.model.clone();
        remove_other_dropout(&mut model);
        for ((name, _), entry) in
            self.model.stored().into_iter().zip(model.constants.iter_mut().chain(&mut model.variables))
        {
            if let Some(array) = trained.remove(name) {
                entry.1 = converted(&array, entry.1.dtype())?;
            }
        }
        Ok(model)
    }

    /// Copies of all that a step changes: the weights, the statistics, the optimiser's states and the counts.
    pub fn variables(&self) -> Result<Vec<(String, NDArray)>> {
        self.compiled.variables()?.into_iter().map(in_model_order).collect()
    }

    /// Writes the [`variables`](Self::variables) and the place in the random stream to a `.safetensors` file, whole or
    /// not at all.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.compiled.save_checkpoint(path)
    }

    /// Goes back to a checkpoint of a trainer with the same weights and optimiser. [`fit`](Self::fit) then passes over
    /// no batch.
    pub fn load_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        self.compiled.load_checkpoint(path)?;
        self.resumed.store(0, SeqCst);
        self.read_steps().map(drop)
    }
}
