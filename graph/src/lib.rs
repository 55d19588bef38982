//! Graphs: their definition, file formats, typed IR, transforms, plans and execution.
//!
//! This crate is internal: only what the manual shows of `ndgraph` is supported API.

mod assembly;
mod autodiff;
mod decoding;
mod definition;
mod evaluation;
mod exec;
mod fact;
mod feeds;
mod flow;
mod formats;
mod function;
mod ir;
mod options;
mod order;
mod plan;
pub mod profile;
mod quantize;
mod train;
mod transform;
mod validate;

pub use assembly::Assembly;
pub use decoding::TransducerDecoding;
pub use definition::{Extent, Graph, GraphInput, GraphOutput, Node, Subgraph};
pub use exec::CompiledGraph;
pub use formats::{Format, json};
pub use ir::Linker;
pub use options::{CompileOptions, Pass, Precision};
pub use plan::{Outline, StepOutline};
pub use quantize::{LayerError, OutputError, Quantization, QuantizationReport, Scheme};
pub use train::{Loss, Trainer, Training};
pub use transform::Declined;
pub use validate::Validated;
