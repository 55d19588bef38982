//! A compiled graph's variables: where they live between runs, and how they are read, replaced and saved.

use std::{
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError, TryLockError},
};

use ndgraph_ops::run::dense_copy;
use ndgraph_runtime::{
    LaunchContext, NDArray,
    files::{load_arrays, save_arrays},
};
use ndgraph_shape::{Result, bail, did_you_mean, ensure, error};

use super::{
    CompiledGraph,
    stream::{self, RandomStream},
};
use crate::{definition::Graph, feeds::check_variable, formats::check_is_not_source};

pub(crate) struct Variables {
    names: Vec<String>,
    /// Each is dense and has a buffer to itself, which no caller ever sees.
    arrays: Mutex<Vec<NDArray>>,
    /// The graph's own files, which no checkpoint may replace.
    sources: Vec<PathBuf>,
}

/// One thread's hold on the variables.
pub(crate) type Turn<'a> = MutexGuard<'a, Vec<NDArray>>;

impl Variables {
    pub(crate) fn new(graph: &Graph, context: &LaunchContext) -> Result<Self> {
        let arrays =
            graph.variables.iter().map(|(_, initial)| dense_copy(context, initial)).collect::<Result<_>>()?;
        Ok(Self {
            names: graph.variables.iter().map(|(name, _)| name.clone()).collect(),
            arrays: Mutex::new(arrays),
            sources: graph.sources.clone(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// The arrays, once no other thread is using them.
    pub(crate) fn take_turn(&self) -> Result<Turn<'_>> {
        match self.arrays.try_lock() {
            Ok(arrays) => Ok(arrays),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            // The run that has them may itself be waiting for a task that this worker has set aside.
            Err(TryLockError::WouldBlock) if rayon::current_thread_index().is_some() => {
                bail!(Value, "the graph's variables are in use, and a rayon task cannot wait for them")
            }
            Err(TryLockError::WouldBlock) => Ok(self.arrays.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }
}

impl CompiledGraph {
    #[doc(hidden)]
    pub fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    /// Copies of the variables, by name and in order, as they are between two runs.
    pub fn variables(&self) -> Result<Vec<(String, NDArray)>> {
        self.variables_where(&|_| true)
    }

    pub(crate) fn variables_where(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<(String, NDArray)>> {
        let (context, arrays) = (LaunchContext::new(self.device())?, self.variables.take_turn()?);
        let named = self.variables.names.iter().zip(arrays.iter()).filter(|entry| is_wanted(entry.0));
        named.map(|(name, array)| Ok((name.clone(), dense_copy(&context, array)?))).collect()
    }

    /// Sets every variable to a copy of the array of its name. If one is missing, unknown, or of another dtype or
    /// shape, none is set.
    pub fn set_variables(&self, values: &[(String, NDArray)]) -> Result<()> {
        self.replace_variables(values.to_vec())
    }

    /// Replaces each variable, and the place in the random stream, with what `change` makes of it.
    pub(crate) fn map_state(&self, change: &dyn Fn(&NDArray) -> Result<NDArray>) -> Result<()> {
        let changed = self.variables()?.into_iter().map(|(name, array)| Ok((name, change(&array)?)));
        self.replace_variables(changed.collect::<Result<_>>()?)?;
        RandomStream::parse(&change(&self.stream.save()?)?).map(|state| self.stream.resume(state))
    }

    /// Frees each of `values` as soon as it is copied.
    fn replace_variables(&self, values: Vec<(String, NDArray)>) -> Result<()> {
        let (names, mut given) = (&self.variables.names, rustc_hash::FxHashMap::default());
        for (name, array) in &values {
            ensure!(given.insert(name.as_str(), array).is_none(), Name, "variable `{name}` is given twice");
        }
        let (mut arrays, mut ordered) = (self.variables.take_turn()?, Vec::new());
        for (name, current) in names.iter().zip(arrays.iter()) {
            let missing = || {
                let strangers = values.iter().map(|value| &value.0).filter(|other| !names.contains(other));
                error!(
                    Name,
                    "variable `{name}` is missing{}",
                    did_you_mean(name, strangers.map(String::as_str))
                )
            };
            let array = given.get(name.as_str()).copied().ok_or_else(missing)?;
            check_variable(name, current, array)?;
            ordered.push(array.clone());
        }
        if values.len() > names.len()
            && let Some((name, _)) = values.iter().find(|(name, _)| !names.contains(name))
        {
            bail!(Name, "the graph has no variable `{name}`");
        }
        drop(values);
        let context = LaunchContext::new(self.device())?;
        *arrays = ordered.into_iter().map(|array| dense_copy(&context, &array)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Writes the variables, and the graph's position in its random stream, to a `.safetensors` file, whole or not at all.
    /// A file that the graph was loaded from is refused.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        check_is_not_source(&self.variables.sources, path.as_ref())?;
        let mut entries = self.variables()?;
        if self.usual.draws || self.stream.has_advanced() {
            entries.push((stream::ENTRY.into(), self.stream.save()?));
        }
        save_arrays(path, &entries)
    }

    /// Sets the variables and the random stream from a file, under the rules of [`set_variables`](Self::set_variables).
    pub fn load_checkpoint(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut entries = load_arrays(&path)?;
        let is_stream = |entry: &mut (String, NDArray)| entry.0 == stream::ENTRY;
        let saved =
            entries.extract_if(.., is_stream).next().map(|entry| RandomStream::parse(&entry.1)).transpose();
        let saved = saved.and_then(|saved| self.replace_variables(entries).map(|()| saved));
        saved
            .map_err(|error| error.context(path.as_ref().display()))?
            .into_iter()
            .for_each(|state| self.stream.resume(state));
        Ok(())
    }
}
