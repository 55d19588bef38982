//! The files that a model may refer to.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use ndgraph_shape::{Result, ensure};

use super::{atomic::link_chain, folder_of, in_file};

/// Finds the file that the model at `model_path` calls `relative`, which may not leave the model's folder.
///
/// If the model is a link, the file is sought beside the link and then beside its target. Model caches link every file
/// of a model into a store, so each folder that the model's links pass through counts as its own. A hard link cannot
/// be told from an ordinary file, and passes.
pub fn resolve_beside(model_path: impl AsRef<Path>, relative: &str) -> Result<PathBuf> {
    let model_path = model_path.as_ref();
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(relative).components().all(descends),
        Format,
        "the path `{relative}` leaves the graph's folder; it must be relative, without `..`"
    );
    let chain = link_chain(model_path)?;
    let beside = |model: &Path| model.with_file_name("").join(relative);
    let path = [model_path, &chain[chain.len() - 1]].into_iter().map(beside).find(|path| path.exists());
    let path = path.unwrap_or_else(|| beside(model_path));
    in_file(&path, || {
        let target = path.canonicalize()?;
        let mut folders = chain.iter().filter_map(|model| folder_of(model).canonicalize().ok());
        let is_inside = folders.any(|folder| target.starts_with(&folder) || is_shared_blob(&folder, &target));
        ensure!(is_inside, Format, "this link to {} leaves the graph's folder", target.display());
        ensure!(target.is_file(), Io, "this is not a regular file");
        Ok(())
    })?;
    // Not the link's target, whose name in a cache is a hash: the extension tells the format.
    Ok(path)
}

/// Whether `folder` is `CACHE/REPOSITORY/blobs` of a Hugging Face cache, and `target` is in the store that the cache's
/// repositories share, at `CACHE/blobs/XX/HASH`.
fn is_shared_blob(folder: &Path, target: &Path) -> bool {
    let store =
        folder.ancestors().nth(2).filter(|_| folder.ends_with("blobs")).map(|cache| cache.join("blobs"));
    store.is_some_and(|store| {
        target.ancestors().nth(2) == Some(&store)
            && fs::exists(store.join(".huggingface-shared-blobs")).is_ok_and(|is| is)
    })
}
