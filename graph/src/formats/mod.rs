//! Loading and saving graphs.

mod import;
pub mod json;
mod onnx;
mod samediff;

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use ndgraph_kernels::cpu::parallel::for_each_range;
use ndgraph_runtime::files::{
    MappedFile, check_can_replace, destination, extension, is_same_file, resolve_beside,
};
use ndgraph_shape::{Error, Result, ensure, error};

use crate::definition::Graph;

/// A file format for graphs. It parses from `"json"`, `"onnx"` and `"samediff"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// ndgraph's own, as `.json`.
    Json,
    /// An ONNX model, as `.onnx`.
    Onnx,
    /// SameDiff's FlatBuffers, as `.fb`.
    SameDiff,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "json" => Ok(Self::Json),
            "onnx" => Ok(Self::Onnx),
            "samediff" => Ok(Self::SameDiff),
            _ => Err(error!(Value, "the format must be json, onnx or samediff, not `{name}`")),
        }
    }
}

impl Format {
    /// The format that the extension of `path` stands for.
    #[doc(hidden)]
    pub fn of(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "json" => Ok(Self::Json),
            "onnx" => Ok(Self::Onnx),
            "fb" => Ok(Self::SameDiff),
            kind @ ("sdnb" | "sdz") => Err(samediff::newer_container(&format!(".{kind}"))),
            _ => Err(error!(
                Unsupported,
                "a graph must be a .json, an .onnx or a SameDiff .fb file, unless its format is given"
            )),
        }
        .map_err(|error| error.context(path.display()))
    }
}

/// The file that a graph calls `relative`. A graph that was given as bytes has no `graph_path`.
fn weights_path(graph_path: Option<&Path>, relative: &str) -> Result<PathBuf> {
    let no_folder = || {
        error!(
            Unsupported,
            "the weights are in the file `{relative}`, so the graph must be loaded from its path"
        )
    };
    resolve_beside(graph_path.ok_or_else(no_folder)?, relative)
}

impl Graph {
    /// Reads a `.json`, `.onnx` or SameDiff `.fb` graph, with the weights that it refers to. Once this returns, nothing
    /// depends on the files.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_as(&path, Format::of(path.as_ref())?)
    }

    /// Like [`load`](Self::load), whatever the file's extension is.
    pub fn load_as(path: impl AsRef<Path>, format: Format) -> Result<Self> {
        // SAFETY: the weights are copied before anything else can use them.
        let graph = unsafe { Self::load_mapped_as(&path, format) }?;
        graph.with_own_weights().map_err(|error| error.context(path.as_ref().display()))
    }

    /// Reads a graph from a file's contents, such as a `Vec<u8>` or the result of `include_bytes!`. They must hold its
    /// weights too.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static, format: Format) -> Result<Self> {
        let file = MappedFile::in_memory(bytes);
        match format {
            Format::Json => json::from_bytes(file.bytes()),
            Format::Onnx => onnx::translate(None, &file),
            Format::SameDiff => samediff::translate(&file),
        }?
        .with_own_weights()
    }

    /// Like [`load`](Self::load), but large weights in ONNX and `.safetensors` files are mapped into memory, not read.
    ///
    /// # Safety
    /// Nothing may write to or truncate the files while the graph, one compiled from it or any of its arrays lives.
    /// Replacing them by a rename, as [`save`](Self::save) does, is fine.
    pub unsafe fn load_mapped(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { Self::load_mapped_as(&path, Format::of(path.as_ref())?) }
    }

    /// Like [`load_mapped`](Self::load_mapped), whatever the file's extension is.
    ///
    /// # Safety
    /// As for [`load_mapped`](Self::load_mapped).
    pub unsafe fn load_mapped_as(path: impl AsRef<Path>, format: Format) -> Result<Self> {
        let path = path.as_ref();
        let in_file = |error: Error| error.context(path.display());
        let mut graph = match format {
            Format::Json => json::load(path),
            Format::Onnx => onnx::translate(Some(path), &MappedFile::open(path)?),
            Format::SameDiff => samediff::translate(&MappedFile::open(path)?),
        }
        .map_err(in_file)?;
        graph.sources.push(path.into());
        graph.sources = graph.sources.iter().filter_map(|source| source.canonicalize().ok()).collect();
        Ok(graph)
    }

    fn with_own_weights(self) -> Result<Self> {
        let weights: Vec<_> = self.constants.iter().chain(&self.variables).map(|entry| &entry.1).collect();
        let typical_len = weights.iter().map(|array| array.len()).max().unwrap_or(0);
        for_each_range(weights.len(), typical_len, &|range| {
            weights[range].iter().try_for_each(|array| array.detach_from_file())
        })?;
        Ok(self)
    }

    /// Fails if writing to `path` would replace the graph's own file, or one that it has its weights from.
    #[doc(hidden)]
    pub fn check_is_not_source(&self, path: &Path) -> Result<()> {
        check_is_not_source(&self.sources, path)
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

    /// The ONNX file that a save copies, or `None` if `path` is for JSON.
    fn onnx_source_for(&self, path: &Path) -> Result<Option<&Path>> {
        match (extension(path).as_str(), self.onnx_source.as_ref().and_then(|source| source.path.as_deref()))
        {
            ("json", _) => Ok(None),
            ("onnx", Some(source)) => {
                self.check_is_not_source(path).and_then(|()| check_can_replace(path)).map(|()| Some(source))
            }
            _ => Err(error!(
                Unsupported,
                "{}: a graph can only be saved as a .json file, or as .onnx if it was loaded from the path of one",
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
