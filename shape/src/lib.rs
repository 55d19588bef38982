//! Dtypes, shapes and strides. Nothing here holds data or knows about devices.
//!
//! This crate is internal: only what the manual shows of `ndgraph` is supported API.

mod axes;
mod dim;
mod dtype;
mod error;
mod flat;
mod info;
mod nest;
mod tad;
mod view;

pub use axes::{AxisSet, normalize_axis, normalize_permutation};
pub use dim::{Dim, Shape, Symbol, Symbolic};
pub use dtype::{DType, DTypeKind, DTypeSet};
pub use error::{Error, ErrorKind, Result, did_you_mean};
pub use info::{Extents, MAX_RANK, Order, ShapeInfo, Strides};
pub use nest::{InnerRun, LoopNest};
pub use tad::TadPack;
pub use view::Slice;
