//! Choosing a name for the weights of a graph that is being saved, which takes no file that holds something else.

use std::{
    fs,
    path::{Path, PathBuf},
};

use ndgraph_runtime::files::{destination, graphs_that_mention, is_same_file, saved_weight_names};
use ndgraph_shape::{Result, error};
use rustc_hash::FxHashSet;

use super::read::read_file;

/// Where a graph is saved.
pub(super) struct SavePath<'a> {
    /// As the caller wrote it.
    named: &'a Path,
    /// The same, after any links. The weights go beside this.
    target: PathBuf,
}

impl<'a> SavePath<'a> {
    pub(super) fn new(named: &'a Path) -> Result<Self> {
        Ok(Self { named, target: destination(named).map_err(|error| error.context(named.display()))? })
    }

    pub(super) fn beside(&self, name: &str) -> PathBuf {
        self.target.with_file_name(name)
    }

    /// The graph's own name with `.safetensors`, and with a number if need be, that is free or that `may_replace` accepts.
    pub(super) fn weights_name(&self, may_replace: impl Fn(&str) -> bool) -> Result<String> {
        let stem = self.target.file_stem().and_then(|stem| stem.to_str());
        let stem = stem
            .ok_or_else(|| error!(Value, "{}: the file's name must be valid UTF-8", self.target.display()))?;
        let is_usable = |name: &str| {
            let (file, beside_link) = (self.beside(name), self.named.with_file_name(name));
            // A load through the link would find that file first.
            let is_hidden = beside_link.exists() && !is_same_file(&beside_link, &file);
            !is_hidden && (file.symlink_metadata().is_err() || may_replace(name))
        };
        let (mut name, mut number) = (format!("{stem}.safetensors"), 1);
        while !is_usable(&name) {
            number += 1;
            name = format!("{stem}.{number}.safetensors");
        }
        Ok(name)
    }

    /// Whether a save wrote the file `name`, the graph that is here now reads all of it, and no other graph reads any.
    pub(super) fn owns(&self, name: &str) -> bool {
        let file = self.beside(name);
        let is_plain = fs::symlink_metadata(&file).is_ok_and(|entry| entry.is_file());
        let (Some(held), Ok(old)) = (saved_weight_names(&file), read_file(&self.target)) else {
            return false;
        };
        let arrays = old.constants.0.into_iter().chain(old.variables.0);
        let read: FxHashSet<_> = arrays
            .filter(|(_, array)| array.file.as_deref() == Some(name))
            .map(|(own_name, array)| array.tensor.unwrap_or(own_name))
            .collect();
        is_plain
            && destination(&file).is_ok()
            && held.iter().all(|tensor| read.contains(tensor))
            && graphs_that_mention(&file).iter().all(|graph| is_same_file(graph, &self.target))
    }
}
