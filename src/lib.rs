//! An op-graph runtime for the CPU and CUDA, in the manner of ND4J.
//!
//! An [`NDArray`] has operators, and the methods of [`Math`] and [`ArrayMethods`], which the [`prelude`] brings in.
//! A [`GraphBuilder`]'s values have the same. [`call`] runs any op by name, and [`Caller`] has more options.
//!
//! ```
//! use ndgraph::{Args, NDArray};
//!
//! let x = NDArray::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let sums = ndgraph::call("reduce_sum", &[&x], &Args::new().with("axes", [0]))?;
//! assert_eq!(sums[0].to_vec::<f32>()?, [4.0, 6.0]);
//! # Ok::<(), ndgraph::Error>(())
//! ```
//!
//! A [`Graph`] is built, or [loaded](Graph::load) from JSON, ONNX or SameDiff, and compiled for a [`Device`].
//!
//! ```
//! use ndgraph::{DType, Device, Graph, NDArray, Node};
//!
//! let graph = Graph::new()
//!     .input("x", DType::Float32, ["batch".into()])
//!     .node(Node::new("relu", &["x"], &["y"]))
//!     .output("y");
//! let outputs = graph.compile(Device::Cpu)?.run(&[("x", &NDArray::from_slice(&[-1f32, 2.0], &[2])?)])?;
//! assert_eq!(outputs[0].1.to_vec::<f32>()?, [0.0, 2.0]);
//! # Ok::<(), ndgraph::Error>(())
//! ```
//!
//! The module [`op`] adds ops of your own. The feature `mpi` adds `distributed::join_mpi`, and `ndarray` adds
//! conversions for that crate.
//!
//! What the manual (`README.md` and `docs/`) shows keeps working in every later release. Other items, and the
//! `ndgraph-*` crates, may change in any release.

mod api;

pub use api::*;
pub use ndgraph_graph::{
    CompileOptions, CompiledGraph, Extent, Format, Graph, GraphInput, GraphOutput, LayerError, Loss, Node,
    OutputError, Pass, Precision, Quantization, QuantizationReport, Scheme, Subgraph, Trainer, Training,
    TransducerDecoding, Validated,
};
pub use ndgraph_kernels::cpu::parallel::set_threads;
pub use ndgraph_ops::{Arg, Args, Caller, Registry, call, declare_ops, record::ArrayType};
pub use ndgraph_runtime::{
    Device, Element, LaunchContext, NDArray, Nested, OpInput, PrimaryUse, SpecialUse, bf16,
    cuda::Stream,
    f16,
    files::{load_arrays, save_arrays},
    random::set_seed,
};
pub use ndgraph_shape::{
    DType, DTypeSet, Dim, Error, ErrorKind, MAX_RANK, Order, Result, Shape, ShapeInfo, Slice, TadPack,
};

/// The everyday types, and the traits that give arrays and values their methods: `use ndgraph::prelude::*`.
pub mod prelude {
    #[cfg(feature = "ndarray")]
    pub use crate::NdarrayConversions;
    pub use crate::{ArrayMethods, Axes, ByName, DType, Device, Graph, GraphBuilder, Math, NDArray, Slice};
}

/// Returns pooled host and device memory to the system, and drops compiled kernels and library plans.
pub fn release_caches() -> Result<()> {
    ndgraph_ops::run::release_recordings();
    ndgraph_kernels::vendor::release_plans();
    ndgraph_runtime::release_caches()
}

/// What declaring an op needs. [`Op`](op::Op) is the record, and [`declare_ops!`] or [`Registry::register`] adds it.
///
/// ```
/// use ndgraph::op::{Input, Op, Sample};
/// use ndgraph::{Args, DTypeSet, Device, NDArray, Registry, matrix};
///
/// let halve = Op::new("halve", "x / 2.")
///     .input(Input::new("x", DTypeSet::FLOAT))
///     .map(|[x], _| Ok(x / 2.0))
///     .sample(Sample::new().random(&[3, 5]));
/// let registry = Registry::global();
/// registry.register(halve)?;
/// assert_eq!(ndgraph::call("halve", &[&NDArray::scalar(3f32)?], &Args::new())?[0].to_vec::<f32>()?, [1.5]);
///
/// let cells = matrix::run(registry, &[registry.get("halve")?], Device::Cpu, &|_, _| {});
/// assert!(cells.iter().all(|cell| cell.failures.is_empty()));
/// # Ok::<(), ndgraph::Error>(())
/// ```
pub mod op {
    pub use ndgraph_kernels::expr::{Expr, IntoExpr};
    pub use ndgraph_ops::{
        FromArg,
        gradient::Backward,
        record::{BoundArgs, Call, Input, Op, Param, Sample, Types},
        run::{CpuKernel, Scope, workspace_bytes},
    };
    pub use ndgraph_runtime::{Operand, dispatch, dispatch2};
}

/// Calls as ND4J makes them: by its names and numbers, with args by position.
pub mod nd4j {
    pub use ndgraph_ops::nd4j::{Call, Family};
}

pub mod distributed;

/// The dtype matrix, for checking your own ops as `ndgraph check` does.
pub mod matrix {
    pub use ndgraph_ops::matrix::{Cell, Check, GradientStatus, Layout, run};
}

/// Runs the examples in the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/adding-an-op.md")]
#[doc = include_str!("../docs/running.md")]
#[doc = include_str!("../docs/training.md")]
#[doc = include_str!("../docs/variables.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/quantization.md")]
#[doc = include_str!("../docs/nd4j.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
