//! All arithmetic: the expression IR, CPU loops, CUDA sources and vendor library calls.
//!
//! The folders are named as the op families are. Each kernel has its CPU code in `cpu.rs`, its launches in `cuda.rs` and its `.cu` source.
//! Kernels are given their outputs and workspace; they never allocate arrays, synchronise or read back.
//!
//! This crate is internal: only what the manual shows of `ndgraph` is supported API.

pub mod accumulate;
pub mod cpu;
pub mod cuda;
pub mod elementwise;
pub mod expr;
pub mod image;
pub mod indexing;
mod integers;
pub mod linalg;
pub mod nn;
pub mod quant;
pub mod random;
pub mod reduce;
pub mod sequence;
pub mod vendor;

pub use integers::Integers;
