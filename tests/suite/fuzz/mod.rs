//! Whatever a file holds, reading and running it gives a result or an error: no panic, hang or huge allocation.
//!
//! A sound file is taken apart into a tree, which is changed and put together again, so that most cases get past
//! the parser. `NDGRAPH_TEST_SEEDS=0..300` is the long run, and the files in `NDGRAPH_FUZZ_SAMPLES` join our own.

mod arrays;
mod json;
mod mutate;
mod onnx;
mod run;
mod samediff;

use std::{
    cell::LazyCell,
    env, fs,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{supervisor::supervise, support::Random};

const LARGEST_SAMPLE: u64 = 32 << 10;

struct Format {
    extension: &'static str,
    /// Sound files, in groups that are picked equally often. Neighbours are alike.
    originals: fn() -> Vec<Vec<Vec<u8>>>,
    decode: fn(&[u8]) -> Value,
    encode: fn(&Value) -> Vec<u8>,
}

impl Format {
    fn corpus(&self) -> Vec<Vec<Vec<u8>>> {
        let folders = env::var_os("NDGRAPH_FUZZ_SAMPLES").unwrap_or_default();
        let outside = env::split_paths(&folders).map(|folder| files_in(&folder, self.extension));
        let outside: Vec<_> = outside.filter(|_| matches!(self.extension, "onnx" | "fb")).flatten().collect();
        // They are the more varied.
        let outside = vec![outside; 4].into_iter().filter(|files| !files.is_empty());
        (self.originals)().into_iter().chain(outside).collect()
    }

    fn write_mutant(&self, corpus: &[Vec<Vec<u8>>], folder: &Path, random: &mut Random) -> PathBuf {
        let group = random.pick(corpus);
        let position = random.below(group.len());
        let neighbour = &group[(position + random.below(5)).saturating_sub(2) % group.len()];
        let donor = if random.chance(2) { neighbour } else { random.pick(group) };
        let (mut tree, donor) = ((self.decode)(&group[position]), (self.decode)(donor));
        let changes = *random.pick(&[0, 1, 1, 1, 1, 1, 2, 2, 3, 5]);
        (0..changes).for_each(|_| mutate::tree(&mut tree, &donor, random));
        let mut bytes = (self.encode)(&tree);
        while bytes.len() > 8 && (changes == 0 || random.chance(20)) {
            mutate::bytes(&mut bytes, random);
            if random.chance(2) {
                break;
            }
        }
        let path = folder.join("mutant").with_extension(self.extension);
        fs::write(&path, bytes).unwrap();
        path
    }
}

/// The small files with this extension under `folder`, in order.
fn files_in(folder: &Path, extension: &str) -> Vec<Vec<u8>> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: &PathBuf| match path.extension() {
        _ if path.is_dir() => files_in(path, extension),
        Some(own) if own == extension && path.metadata().unwrap().len() <= LARGEST_SAMPLE => {
            vec![fs::read(path).unwrap()]
        }
        _ => Vec::new(),
    };
    paths.iter().flat_map(read).collect()
}

#[track_caller]
fn fuzz(test: &str, per_seed: u64, formats: &[Format], try_file: fn(&Path, &mut Random) -> &'static str) {
    let corpora = LazyCell::new(|| Vec::from_iter(formats.iter().map(Format::corpus)));
    supervise(test, per_seed, &["refused", "used"], |case, folder| {
        let (random, which) = (&mut Random(case), case as usize % formats.len());
        try_file(&formats[which].write_mutant(&corpora[which], folder, random), random)
    });
}

#[test]
fn json_graphs() {
    fuzz("fuzz::json_graphs", 1000, &[json::FORMAT], run::graph);
}

#[test]
fn onnx_models() {
    fuzz("fuzz::onnx_models", 500, &[onnx::FORMAT], run::graph);
}

#[test]
fn samediff_graphs() {
    fuzz("fuzz::samediff_graphs", 250, &[samediff::FORMAT], run::graph);
}

#[test]
fn array_files() {
    fuzz("fuzz::array_files", 1000, &arrays::FORMATS, run::arrays);
}
