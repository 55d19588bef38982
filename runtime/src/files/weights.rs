//! The `.safetensors` file that a saved graph keeps its large constants in.
//!
//! Nobody names that file, so a save may replace it only if it knows that it wrote it, and that no other graph needs
//! it. Its header carries a mark for that.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use ndgraph_shape::{Result, bail};

use super::{
    MappedFile, check_distinct, extension, folder_of, in_file, open_regular, safetensors, write_atomically,
};
use crate::NDArray;

const MARK: (&str, &str) = ("ndgraph", "graph weights");
/// No graph's file is larger.
pub const MOST_JSON_BYTES: u64 = 256 << 20;

/// Writes a graph's weights, whole or not at all.
pub fn save_weights(path: &Path, arrays: &[(String, NDArray)]) -> Result<()> {
    in_file(path, || check_distinct(arrays.iter().map(|(name, _)| name.as_str())))?;
    write_atomically(path, |file| safetensors::write(file, arrays, Some(MARK)))
}

/// The names of the arrays in a file that [`save_weights`] wrote.
pub fn saved_weight_names(path: &Path) -> Option<Vec<String>> {
    safetensors::names_if_marked(&MappedFile::open(path).ok()?, MARK)
}

/// The graphs in the folder of `path` that have its name in their text.
pub fn graphs_that_mention(path: &Path) -> Vec<PathBuf> {
    let name = serde_json::Value::from(path.file_name().unwrap_or_default().to_string_lossy()).to_string();
    // Without its opening quote, which `./` may follow.
    let mentions = |text: String| text.contains("\"ndgraph\"") && text.contains(&name[1..]);
    let read = |graph: &Path| std::io::read_to_string(open_regular(graph).ok()?.take(MOST_JSON_BYTES)).ok();
    let files = fs::read_dir(folder_of(path)).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| extension(file) == "json" && read(file).is_some_and(mentions)).collect()
}

/// Fails if `destination` holds the weights of a graph that was saved beside it.
pub(super) fn check_is_not_weights(destination: &Path) -> Result<()> {
    if saved_weight_names(destination).is_some()
        && let Some(graph) = graphs_that_mention(destination).first()
    {
        bail!(Io, "this file holds the weights of {}; choose another name", graph.display());
    }
    Ok(())
}
