//! `-i`: the arrays that a graph is given.

use std::path::Path;

use ndgraph::{GraphInput, NDArray, Result, load_arrays};
use ndgraph_runtime::files::extension;
use ndgraph_shape::{bail, did_you_mean, ensure};

#[derive(clap::Args)]
pub struct Feeds {
    /// An input as NAME=FILE.npy, or a .npz or .safetensors file of inputs by name
    #[arg(short = 'i', long = "input", value_name = "[NAME=]FILE")]
    pub sources: Vec<String>,
}

impl Feeds {
    /// The files that [`load`](Self::load) reads.
    pub fn files(&self, inputs: &[GraphInput]) -> impl Iterator<Item = &Path> {
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        let files =
            self.sources.iter().map(|source| split_name(source, &names).map_or(&**source, |split| split.1));
        Vec::from_iter(files).into_iter().map(Path::new)
    }

    /// Reads the files. Each array must be for a different one of `inputs`.
    pub fn load(&self, inputs: &[GraphInput]) -> Result<Vec<(String, NDArray)>> {
        let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
        let mut feeds: Vec<(String, NDArray)> = Vec::new();
        for source in &self.sources {
            let (arrays, advice) = match split_name(source, &names) {
                Some((name, path)) => (vec![(name.into(), NDArray::load(path)?)], ""),
                None if extension(source.as_ref()) == "npy" => {
                    (load_arrays(source)?, "; write -i NAME=FILE.npy")
                }
                None => (load_arrays(source)?, ""),
            };
            for (name, array) in arrays {
                if !names.contains(&name.as_str()) {
                    let known = if names.is_empty() { "none".into() } else { names.join(", ") };
                    let hint = did_you_mean(&name, names);
                    bail!(Name, "{source}: the graph has no input `{name}` (it takes {known}){advice}{hint}");
                }
                ensure!(
                    feeds.iter().all(|feed| feed.0 != name),
                    Name,
                    "{source}: input `{name}` is given twice"
                );
                feeds.push((name, array));
            }
        }
        Ok(feeds)
    }
}

/// Splits `NAME=FILE`. Both names and paths may hold `=`, so the graph's names and the file system decide.
fn split_name<'a>(source: &'a str, names: &[&str]) -> Option<(&'a str, &'a str)> {
    let mut splits = source.rmatch_indices('=').map(|(at, _)| (&source[..at], &source[at + 1..]));
    let known = splits.find(|(name, _)| names.contains(name));
    known.or_else(|| source.split_once('=').filter(|_| !Path::new(source).exists()))
}

/// The form that `CompiledGraph::run` takes.
pub fn borrowed(feeds: &[(String, NDArray)]) -> Vec<(&str, &NDArray)> {
    feeds.iter().map(|(name, array)| (name.as_str(), array)).collect()
}
