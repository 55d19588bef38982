//! Graphs: their definition, file formats, validation, planning and execution.
//!
//! This crate is internal: only what the manual shows of `ndgraph` is supported API.

mod autodiff;
mod compile;
mod definition;
mod draft;
mod execute;
mod feeds;
mod flow;
mod function;
mod instruction;
pub mod json;
mod load;
mod onnx;
mod options;
mod order;
mod passes;
mod plan;
pub mod profile;
mod samediff;
mod schedule;
mod segment;
mod validate;
mod variables;

pub use definition::{Extent, Graph, GraphInput, Node, Subgraph};
pub use execute::CompiledGraph;
pub use options::{CompileOptions, Pass, Precision};
pub use plan::{Outline, StepOutline};
pub use validate::Validated;
