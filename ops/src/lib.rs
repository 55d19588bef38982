//! Op records by family, the registry, calls by name and the dtype matrix.
//!
//! This crate is internal: only what the manual shows of `ndgraph` is supported API.

mod args;
mod caller;
pub mod distributed;
mod dynamic;
mod families;
pub mod launcher;
pub mod matrix;
pub mod nd4j;
mod op;
pub mod select;
mod views;

pub use args::{Arg, Args, FromArg};
pub use caller::{Caller, call, call_with_numbers};
#[doc(hidden)]
pub use families::{
    linalg::fused::fused_ops,
    nn::{attention::spread_heads, rotary::fused_rotation},
    quant::{NarrowProduct, rescaled::byte_ops},
    sequence::transducer::split_transducer_loss,
};
#[doc(hidden)]
pub use inventory;
#[doc(hidden)]
pub use op::registry::Declaration;
pub use op::{
    gradient, record,
    registry::{Registry, Resolved},
    run,
};

/// What a file of op records needs.
pub mod prelude {
    pub use ndgraph_kernels::{
        expr::Expr,
        reduce::{Combiner, Reduction},
    };
    pub use ndgraph_runtime::{Device, NDArray, Scalar, dispatch, dispatch2, fallible::*};
    pub use ndgraph_shape::{
        AxisSet, DType, DTypeSet, Dim, Extents, Order, Result, Shape, Slice, bail, ensure, error,
        normalize_axis,
    };

    pub use crate::{
        Args, declare_ops,
        gradient::{Backward, Bp, Gradients},
        record::{ArrayType, Call, Halves, Input, Op, Param, Sample},
        run::{CpuKernel, CudaKernel, Scope},
    };
}
