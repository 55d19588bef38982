//! Graph files, told apart by their extension.

mod import;
pub mod json;
mod onnx;
mod samediff;

use std::path::{Path, PathBuf};

use ndgraph_kernels::cpu::parallel::for_each_range;
use ndgraph_runtime::files::{check_can_replace, destination, extension, is_same_file};
use ndgraph_shape::{Result, ensure, error};

pub(crate) use self::onnx::OnnxSource;
use crate::definition::Graph;

impl Graph {
    /// Reads a `.json`, `.onnx` or SameDiff `.fb` graph, with the weights that it refers to. Once this returns, nothing
    /// depends on the files.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the weights are copied before anything else can use them.
        let graph = unsafe { Self::load_mapped(&path) }?;
        let weights: Vec<_> = graph.constants.iter().chain(&graph.variables).map(|entry| &entry.1).collect();
        let typical_len = weights.iter().map(|array| array.len()).max().unwrap_or(0);
        for_each_range(weights.len(), typical_len, &|range| {
            weights[range].iter().try_for_each(|array| array.detach_from_file())
        })
        .map_err(|error| error.context(path.as_ref().display()))?;
        Ok(graph)
    }

    /// Like [`load`](Self::load), but large weights in ONNX and `.safetensors` files are mapped into memory, not read.
    ///
    /// # Safety
    /// Nothing may write to or truncate the files while the graph, one compiled from it or any of its arrays lives.
    /// Replacing them by a rename, as [`save`](Self::save) does, is fine.
    pub unsafe fn load_mapped(path: impl AsRef<Path>) -> Result<Self> {
        let mut graph = Self::read(path.as_ref())?;
        graph.sources.push(path.as_ref().into());
        graph.sources = graph.sources.iter().filter_map(|source| source.canonicalize().ok()).collect();
        Ok(graph)
    }

    /// Fails if writing to `path` would replace the graph's own file, or one that it has its weights from.
    #[doc(hidden)]
    pub fn check_is_not_source(&self, path: &Path) -> Result<()> {
        check_is_not_source(&self.sources, path)
    }

    fn read(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "json" => json::load(path),
            // Their errors name the file already.
            "onnx" => return onnx::import(path),
            "fb" => return samediff::import(path),
            kind @ ("sdnb" | "sdz") => Err(samediff::newer_container(&format!(".{kind}"))),
            _ => Err(error!(Unsupported, "a graph must be a .json, an .onnx or a SameDiff .fb file")),
        }
        .map_err(|error| error.context(path.display()))
    }

    /// Writes the graph, whole or not at all. As `.json`, large constants go to a `.safetensors` file beside it.
    ///
    /// A graph that was loaded from ONNX can be saved as `.onnx` too, under another name. That reads the first file
    /// again, and copies it with this graph's weights, added nodes and outputs.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        match self.onnx_source_for(path)? {
            Some(source) => onnx::save(self, source, path),
            None => json::save(self, path),
        }
    }

    /// Makes the checks of [`save`](Self::save) that need only the name, so that a caller can fail before it computes.
    #[doc(hidden)]
    pub fn check_can_save(&self, path: &Path) -> Result<()> {
        self.onnx_source_for(path)?;
        destination(path).map(drop).map_err(|error| error.context(path.display()))
    }

    /// `None` if `path` is for JSON.
    fn onnx_source_for(&self, path: &Path) -> Result<Option<&OnnxSource>> {
        match (extension(path).as_str(), &self.onnx_source) {
            ("json", _) => Ok(None),
            ("onnx", Some(source)) => {
                self.check_is_not_source(path).and_then(|()| check_can_replace(path)).map(|()| Some(source))
            }
            _ => Err(error!(
                Unsupported,
                "{}: a graph can only be saved as a .json file, or as .onnx if it was loaded from one",
                path.display()
            )),
        }
    }
}

pub(crate) fn check_is_not_source(sources: &[PathBuf], path: &Path) -> Result<()> {
    ensure!(
        !sources.iter().any(|source| is_same_file(source, path)),
        Io,
        "{}: the graph is loaded from this file; choose another name",
        path.display()
    );
    Ok(())
}
