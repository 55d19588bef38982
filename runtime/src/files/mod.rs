//! Array files, and the file handling that the graph formats share with them.

mod atomic;
mod beside;
mod elements;
mod mapped;
mod nd4j;
mod npy;
mod npz;
mod safetensors;
mod weights;

use std::{
    fs::{self, File},
    io::{Read, Seek},
    path::Path,
};

pub use atomic::{destination, is_same_file, write_atomically};
pub use beside::resolve_beside;
pub use mapped::MappedFile;
pub use nd4j::nd4j_array;
use ndgraph_shape::{Result, bail, ensure, error};
use rustc_hash::FxHashSet;
pub use weights::{MOST_JSON_BYTES, graphs_that_mention, save_weights, saved_weight_names};

use crate::NDArray;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Nd4j,
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        match extension(path).as_str() {
            "bin" | "nd4j" => Ok(Self::Nd4j),
            "npy" => Ok(Self::Npy),
            "npz" => Ok(Self::Npz),
            "safetensors" => Ok(Self::Safetensors),
            _ => bail!(
                Format,
                "the name of an array file must end in .npy, .npz or .safetensors, or in .bin for `Nd4j.write`'s format"
            ),
        }
    }
}

impl NDArray {
    /// Reads a `.npy` file, or any other file of [`load_arrays`] that holds exactly one array.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let [(_, array)] = load_arrays(path)?.try_into().map_err(|arrays: Vec<_>| {
            error!(Format, "{}: the file holds {} arrays, where one is needed", path.display(), arrays.len())
        })?;
        Ok(array)
    }

    /// Writes a `.npy` file, whole or not at all. In the other formats of [`save_arrays`], the one entry is
    /// named after the file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save_arrays(&path, &[(stem(path.as_ref()), self.clone())])
    }
}

/// Reads the arrays of a `.npz`, `.safetensors` or `.npy` file, in the file's order, or the array of a `.bin`
/// or `.nd4j` file from ND4J's `Nd4j.write`.
///
/// The one array of a `.npy` file is named after the file. NumPy has no bfloat16, so its untyped two-byte
/// dtype `V2` is read as that.
pub fn load_arrays(path: impl AsRef<Path>) -> Result<Vec<(String, NDArray)>> {
    read_arrays(path.as_ref(), MappedFile::copy)
}

/// Like [`load_arrays`], for weights: those of a `.safetensors` file take memory only once they are read.
/// See [`MappedFile`] for the price.
pub fn map_arrays(path: impl AsRef<Path>) -> Result<Vec<(String, NDArray)>> {
    read_arrays(path.as_ref(), MappedFile::array)
}

fn read_arrays(path: &Path, extract: mapped::Extract) -> Result<Vec<(String, NDArray)>> {
    in_file(path, || {
        let format = Format::of(path)?;
        let mut file = open_regular(path)?;
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start)?;
        if let Some(cause) = describe_unreadable(&start) {
            bail!(Format, "{cause}");
        }
        file.rewind()?;
        let len = file.metadata()?.len();
        match format {
            Format::Nd4j => Ok(vec![(stem(path), nd4j::read(MappedFile::new(&file)?.bytes())?)]),
            Format::Npy => Ok(vec![(stem(path), npy::read(&mut file, len)?)]),
            Format::Npz => npz::read(file, len),
            Format::Safetensors => safetensors::read(&MappedFile::new(&file)?, extract),
        }
    })
}

/// Writes named arrays to a `.npz` or `.safetensors` file, or one array to a `.npy`, `.bin` or `.nd4j` file, whole
/// or not at all.
///
/// A read-only file is refused, and so is one that holds a saved graph's weights. A `.npz` file keeps their order.
/// In NumPy's formats, bfloat16 is written as the untyped `V2`.
pub fn save_arrays(path: impl AsRef<Path>, arrays: &[(String, NDArray)]) -> Result<()> {
    let path = path.as_ref();
    check_can_save(path, &arrays.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>())?;
    write_atomically(path, |file| match Format::of(path)? {
        Format::Nd4j => nd4j::write(file, &arrays[0].1),
        Format::Npy => npy::write(file, &arrays[0].1),
        Format::Npz => npz::write(file, arrays),
        Format::Safetensors => safetensors::write(file, arrays, None),
    })
}

/// Makes the checks of [`save_arrays`] that need only the names, so that a caller can fail before it computes.
pub fn check_can_save(path: &Path, names: &[&str]) -> Result<()> {
    in_file(path, || {
        ensure!(
            !matches!(Format::of(path)?, Format::Npy | Format::Nd4j) || names.len() == 1,
            Value,
            "a .{} file holds one array, not {}; use .npz or .safetensors",
            extension(path),
            names.len()
        );
        check_distinct(names.iter().copied())
    })?;
    check_can_replace(path)
}

/// Fails if `path` cannot be written, or holds a saved graph's weights.
pub fn check_can_replace(path: &Path) -> Result<()> {
    in_file(path, || weights::check_is_not_weights(&destination(path)?))
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = FxHashSet::default();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| bail!(Name, "two arrays are named `{name}`"))
}

/// Why a file that starts with `bytes` is of no format at all, if the cause is a common one.
pub fn describe_unreadable(bytes: &[u8]) -> Option<&'static str> {
    if bytes.is_empty() {
        Some("the file is empty")
    } else if bytes.starts_with(b"version https://git-lfs") {
        Some("this is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`")
    } else if bytes
        .trim_ascii_start()
        .get(..14)
        .is_some_and(|start| start.eq_ignore_ascii_case(b"<!doctype html"))
    {
        Some("this is a web page, not the file itself; download that from the page's raw link")
    } else {
        None
    }
}

/// The extension in lower case; empty if there is none.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn stem(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The folder that holds `path`, in a form that the file system accepts.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Opens a file for reading. It looks first, because opening a named pipe can block for ever.
pub fn open_regular(path: &Path) -> Result<File> {
    ensure!(fs::metadata(path)?.is_file(), Io, "this is not a regular file");
    Ok(File::open(path)?)
}

/// Names the file in any error of `work`.
fn in_file<T>(path: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| error.context(path.display()))
}
