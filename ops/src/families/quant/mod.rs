//! Numbers that are stored as small integers.

mod codes;
mod fake;
mod gguf;
mod linear;
mod product;
