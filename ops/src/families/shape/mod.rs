//! Ops that create, reshape, slice, join and pad arrays.

mod arithmetic;
mod blocks;
pub(crate) mod creation;
pub(crate) mod joining;
mod padding;
mod progressions;
mod queries;
mod rearranging;
mod repeating;
mod reshaping;
mod slicing;
mod strided_slice;
