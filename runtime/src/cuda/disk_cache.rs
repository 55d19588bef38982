//! Compiled kernels kept on disk between runs.
//!
//! An entry is a checksum, the kernel's symbol, a NUL byte and the cubin, in a file named by the hash of all
//! that went into it. The checksum covers that name too. The cache only saves time: whatever goes wrong with it, the kernel is compiled afresh.

use std::{
    env,
    ffi::CStr,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
};

use ndgraph_shape::Result;

use super::Cubin;

const MOST_BYTES: u64 = 512 << 20;
const STORES_BETWEEN_PRUNING: usize = 1024;
const EXTENSION: &str = "kernel";

pub(super) fn get_or_compile(identity: &str, compile: impl FnOnce() -> Result<Cubin>) -> Result<Cubin> {
    match folder() {
        Some(folder) => through_folder(&folder, identity, compile),
        None => compile(),
    }
}

fn through_folder(folder: &Path, identity: &str, compile: impl FnOnce() -> Result<Cubin>) -> Result<Cubin> {
    let key = blake3::hash(identity.as_bytes());
    let path = folder.join(key.to_hex().as_str()).with_extension(EXTENSION);
    if let Some(cubin) = load(&path, key.as_bytes()) {
        return Ok(cubin);
    }
    let cubin = compile()?;
    let _best_effort = store(folder, &path, key.as_bytes(), &cubin);
    Ok(cubin)
}

fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache =
        || variable("XDG_CACHE_HOME").or_else(|| env::home_dir().map(|home| home.join(".cache")));
    variable("NDGRAPH_CACHE_DIR").or_else(|| Some(user_cache()?.join("ndgraph")))
}

fn load(path: &Path, key: &[u8; 32]) -> Option<Cubin> {
    let entry = fs::read(path).ok()?;
    let (checksum, payload) = entry.split_first_chunk::<32>()?;
    let symbol =
        CStr::from_bytes_until_nul(payload).ok().filter(|_| blake3::keyed_hash(key, payload) == *checksum)?;
    Some(Cubin { symbol: symbol.to_owned(), image: payload[symbol.count_bytes() + 1..].to_vec() })
}

fn store(folder: &Path, path: &Path, key: &[u8; 32], cubin: &Cubin) -> io::Result<()> {
    static STORES: AtomicUsize = AtomicUsize::new(0);
    fs::create_dir_all(folder)?;
    let payload = [cubin.symbol.as_bytes_with_nul(), &cubin.image].concat();
    // Its permissions follow the umask, so that other users of the folder can read it. With this extension, one
    // that a killed process leaves behind is pruned in time.
    let suffix = format!(".{EXTENSION}");
    let mut file =
        tempfile::Builder::new().suffix(&suffix).make_in(folder, |path| fs::File::create_new(path))?;
    file.write_all(&[blake3::keyed_hash(key, &payload).as_bytes(), &payload[..]].concat())?;
    file.persist(path)?;
    if STORES.fetch_add(1, Ordering::Relaxed).is_multiple_of(STORES_BETWEEN_PRUNING) {
        prune(folder, MOST_BYTES)?;
    }
    Ok(())
}

/// Removes the oldest entries until the rest fit in `most_bytes`.
fn prune(folder: &Path, most_bytes: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for path in fs::read_dir(folder)?.flatten().map(|entry| entry.path()) {
        if path.extension().is_some_and(|extension| extension == EXTENSION) {
            let metadata = path.metadata()?;
            entries.push((metadata.modified()?, metadata.len(), path));
        }
    }
    entries.sort_unstable();
    let mut total = 0;
    for (_, bytes, path) in entries.iter().rev() {
        total += bytes;
        if total > most_bytes {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second byte of the image for `source`, which is `fresh` unless the cache has served it.
    fn fetch(folder: &Path, source: &str, fresh: u8) -> u8 {
        let compile = || Ok(Cubin { symbol: c"kernel".into(), image: vec![0, fresh] });
        through_folder(folder, source, compile).unwrap().image[1]
    }

    fn only_entry(folder: &Path) -> PathBuf {
        let [entry] = &Vec::from_iter(fs::read_dir(folder).unwrap().flatten())[..] else { panic!() };
        entry.path()
    }

    #[test]
    fn serves_intact_entries_and_recompiles_damaged_or_pruned_ones() {
        let [folder, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let fetch_twice = |fresh| [fresh, 0].map(|fresh| fetch(folder.path(), "source", fresh));
        assert_eq!(fetch_twice(1), [1, 1]);
        fetch(other.path(), "another source", 9);

        let path = only_entry(folder.path());
        let entry = fs::read(&path).unwrap();
        let flipped =
            |position: usize| [&entry[..position], &[!entry[position]], &entry[position + 1..]].concat();
        let cut = (0..entry.len()).map(|len| entry[..len].to_vec());
        let misplaced = fs::read(only_entry(other.path())).unwrap();
        for damaged in (0..entry.len()).map(flipped).chain(cut).chain([misplaced]) {
            fs::write(&path, damaged).unwrap();
            assert_eq!(fetch_twice(2), [2, 2]);
        }
        prune(folder.path(), 0).unwrap();
        assert_eq!(fetch_twice(3), [3, 3]);
    }

    #[test]
    fn writers_share_a_folder_that_is_being_emptied() {
        let root = tempfile::tempdir().unwrap();
        let folder = &root.path().join("cache");
        let fetch_all = move || {
            for source in (0..8).cycle().take(400) {
                assert_eq!(fetch(folder, &source.to_string(), source), source);
                let _lost_a_race = (source == 7).then(|| fs::remove_dir_all(folder));
            }
        };
        std::thread::scope(|scope| [(); 4].map(|()| drop(scope.spawn(fetch_all))));
    }

    #[test]
    fn entries_are_as_readable_as_any_new_file() {
        let (root, permissions) =
            (tempfile::tempdir().unwrap(), |path: PathBuf| path.metadata().unwrap().permissions());
        let [folder, plain] = ["cache", "plain"].map(|name| root.path().join(name));
        fs::write(&plain, "").unwrap();
        fetch(&folder, "source", 1);
        assert_eq!(permissions(only_entry(&folder)), permissions(plain));
    }

    #[test]
    fn a_folder_that_cannot_be_written_costs_only_time() {
        let folder = tempfile::tempdir().unwrap();
        fetch(folder.path(), "old", 1);
        // Permissions do not stop root, but nobody can make a folder inside a file.
        let impossible = only_entry(folder.path()).join("cache");
        assert_eq!([2, 3].map(|fresh| fetch(&impossible, "new", fresh)), [2, 3]);

        let writable = folder.path().metadata().unwrap().permissions();
        let mut read_only = writable.clone();
        read_only.set_readonly(true);
        fs::set_permissions(&folder, read_only).unwrap();
        assert_eq!([fetch(folder.path(), "old", 4), fetch(folder.path(), "new", 5)], [1, 5]);
        fs::set_permissions(&folder, writable).unwrap();
    }
}
