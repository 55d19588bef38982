//! Products of numbers that are narrower than a register's 32-bit lanes.
//!
//! Neighbours along the inner axis share a *word*, and one instruction adds the products of two words to a lane. For the
//! CPU, weights are packed in *panels* of 16 columns, in which a *line* has one word of each column.

#[cfg(target_arch = "x86_64")]
mod amx;
mod block_tiles;
pub mod blocks;
pub mod bytes;
pub mod cuda;
pub mod dynamic;
pub mod halves;
pub mod panels;
mod registers;
mod sweep;
mod tiles;
