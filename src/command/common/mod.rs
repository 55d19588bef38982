//! What several subcommands share.

mod compilation;
mod compute;
pub mod console;
mod feeds;
mod group;
mod named_args;
mod results;
mod source;

pub use compilation::Compilation;
pub use compute::Compute;
pub use feeds::{Feeds, borrowed};
pub use group::Group;
pub use named_args::NamedArgs;
pub use results::Results;
pub use source::Source;
