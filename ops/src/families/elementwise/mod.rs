//! Ops that work on each element by itself.

pub(crate) mod activation;
mod arithmetic;
pub(crate) mod bits;
mod channelwise;
mod comparison;
mod formula;
pub(crate) mod merging;
mod operands;
mod predicates;
mod special;
mod unary;
