//! Numbers that are stored as small integers.

mod codes;
mod gguf;
mod linear;
mod product;
