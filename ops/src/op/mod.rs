//! What an op is, and how it runs.
//!
//! The four parts are recursive by nature. A record's composite runs in a scope, which calls other records through the
//! registry, and which notes those calls while a gradient is taken.

pub mod gradient;
pub mod record;
pub(crate) mod registry;
pub mod run;
