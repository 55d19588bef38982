//! `--plugin`.

use std::path::Path;

use ndgraph::{Registry, Result};
use ndgraph_graph::json::{read_text, register_functions};
use ndgraph_runtime::files::extension;

pub fn load(path: &Path) -> Result<()> {
    if extension(path) != "json" {
        // SAFETY: whoever names a library on the command line vouches for it, as for the command itself.
        return unsafe { Registry::global().load(path) };
    }
    read_text(path)
        .and_then(|text| register_functions(&text, Registry::global()))
        .map_err(|error| error.context(path.display()))
}
