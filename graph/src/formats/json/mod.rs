//! The JSON graph format.

mod array;
mod functions;
mod json_schema;
mod migrate;
mod read;
mod schema;
mod syntax;
mod weights_file;
mod write;

pub use array::{array_from_data, array_from_object};
pub use functions::register_functions;
pub use json_schema::json_schema;
use ndgraph_shape::{Result, ensure};
pub use read::read_text;
pub(crate) use read::{from_bytes, load};
pub(crate) use write::save;

/// The format that is written, and the newest that is read.
const FORMAT: u32 = 2;
/// A million nodes fit. Parsing takes many times as much memory.
const MOST_MEBIBYTES: u64 = ndgraph_runtime::files::MOST_JSON_BYTES >> 20;

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MOST_MEBIBYTES << 20,
        Unsupported,
        "{bytes} bytes of JSON are above the limit of {MOST_MEBIBYTES} MiB; keep large constants in a .safetensors file"
    );
    Ok(())
}
