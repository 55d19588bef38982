//! Writing a file whole or not at all.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use ndgraph_shape::{Result, ensure, error};

use super::{folder_of, in_file};

/// Lets `write` fill a temporary file, which takes the place of `path` only if all went well.
///
/// As with an ordinary write, a link is followed, a read-only file is refused, a new file's permissions follow the
/// umask, and an existing file keeps its own. Errors name the file.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    in_file(path, || {
        let destination = destination(path)?;
        let temporary = tempfile::Builder::new()
            .prefix(".ndgraph-")
            .make_in(folder_of(&destination), |path| File::create_new(path))?;
        let file = temporary.as_file();
        if let Ok(existing) = fs::metadata(&destination) {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only the superuser may give a file away, but any member of a group may keep it in that group.
                let _best_effort = fchown(file, Some(existing.uid()), Some(existing.gid()))
                    .or_else(|_| fchown(file, None, Some(existing.gid())));
            }
            file.set_permissions(existing.permissions())?;
        }
        let mut writer = BufWriter::new(file);
        write(&mut writer)?;
        writer.flush()?;
        drop(writer);
        // A full disk may show only here, and a crash must not leave the new name on unwritten data.
        file.sync_data()?;
        temporary.persist(destination).map(drop).map_err(|failure| error!(Io, "{}", failure.error))
    })
}

/// The file that a write to `path` creates or replaces, if it may. Errors do not name `path`.
pub fn destination(path: &Path) -> Result<PathBuf> {
    let target = link_chain(path)?.pop().unwrap_or_default();
    if let Ok(existing) = fs::metadata(path) {
        ensure!(existing.is_file(), Io, "this exists and is not a regular file");
        // A rename asks only the folder. And the system would let the superuser write a read-only file.
        ensure!(!existing.permissions().readonly(), Io, "the file is read-only");
        File::options().write(true).open(&target)?;
    }
    let folder = folder_of(&target);
    ensure!(folder.is_dir(), Io, "the folder {} does not exist", folder.display());
    Ok(target)
}

/// `path`, and then what each link leads to. The last is no link, and need not exist.
pub(super) fn link_chain(path: &Path) -> Result<Vec<PathBuf>> {
    /// Linux's own limit.
    const MOST_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.with_file_name("").join(fs::read_link(link).ok()?));
    let chain: Vec<_> = std::iter::successors(Some(path.to_owned()), follow).take(MOST_LINKS + 2).collect();
    ensure!(chain.len() <= MOST_LINKS + 1, Io, "its links lead in a circle");
    Ok(chain)
}

/// Whether a write to one of the paths would replace what the other has, or will have.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| {
        let target = link_chain(path).ok()?.pop()?;
        let absent = || Some(folder_of(&target).canonicalize().ok()?.join(target.file_name()?));
        target.canonicalize().ok().or_else(absent)
    };
    resolve(a).is_some_and(|a| Some(a) == resolve(b))
}
