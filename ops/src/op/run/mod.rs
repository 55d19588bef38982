//! Running a call.
//!
//! A [`Scope`] validates a call and lowers it to views and pieces of [`Work`], which it hands to a [`Backend`].
//! The eager backend runs each at once; a graph's planner records them to run later. So an op behaves the same
//! in both, by construction.

mod backend;
mod bools;
mod kernel;
mod lower;
mod recent;
mod recipe;
pub(crate) mod recording;
mod scope;
mod work;

pub(crate) use backend::Sizing;
pub use backend::{Backend, Eager, Job, dense_copy};
pub(crate) use bools::normalize_outputs;
pub use bools::{is_shared_bool, normalized_bools};
pub use kernel::{CpuKernel, CudaKernel, workspace_bytes};
pub use lower::Request;
pub(crate) use lower::input_types;
use ndgraph_runtime::NDArray;
pub use recipe::Recipe;
pub(crate) use recipe::{Reversible, keep_only};
pub use recording::release_recordings;
pub use scope::Scope;
use smallvec::SmallVec;
pub use work::{Operands, Work};

/// A call's inputs, with `None` for an absent one.
pub type Inputs<'a> = SmallVec<[Option<&'a NDArray>; 4]>;

/// A call's outputs.
pub type Arrays = SmallVec<[NDArray; 1]>;
