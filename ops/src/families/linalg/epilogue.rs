//! Matrix products, convolution and pooling.
//!
//! Each public op is a composite. It turns its inputs into views in the one layout that a private kernel op
//! takes, packs constant weights once, and returns a view of the kernel's result. So channels-last data flows
//! through a network with no copies, whatever layout the ops name.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::gemm::Gelu;

use super::matmul;
use crate::families::nn::convolution;
use crate::{Arg, prelude::*, record::BoundArgs, run::Inputs};

/// `xw_plus_b`, `conv1d` and `conv2d` with an epilogue, for a graph's passes to put in their place. They are not
/// registered. Each has an optional bias, a fourth input `residual` that is added to the result, an arg `relu`,
/// and an arg `gelu` that follows it.
pub fn fused_ops() -> [Op; 3] {
    [matmul::fused(), convolution::fused(1), convolution::fused(2)]
        .map(|op| op.input(Input::like("residual", 0).optional()).arg(Param::bool("relu", "").default(false)))
        // Graphs are differentiated before they are fused, and the plain op's gradient knows no epilogue.
        .map(|op| op.arg(gelu_param()).without_gradient())
}

pub(crate) fn gelu_param() -> Param {
    Param::choice(
        "gelu",
        &["none", "tanh"],
        "The `approximate` arg of a GELU that is applied last, if there is one.",
    )
}

/// A kernel op's `gelu` arg.
pub(crate) fn kernel_gelu(args: BoundArgs<'_>) -> Result<Option<Gelu>> {
    Ok(args.get::<Option<&str>>("gelu")?.map(|form| if form == "tanh" { Gelu::Tanh } else { Gelu::Erf }))
}

/// Applies a kernel op, and then the GELU of this form if there is one. The CPU's kernels take that as an arg. On CUDA it
/// is a map, since cuBLASLt has no erf.
pub(crate) fn apply_with_gelu(
    scope: &mut Scope<'_>,
    gelu: Option<&Arg>,
    op: &Arc<Op>,
    inputs: &[Option<&NDArray>],
    args: &Args,
    destination: Option<&NDArray>,
) -> Result<NDArray> {
    let Some(form) = gelu else {
        return apply_kernel(scope, op, inputs, args, destination);
    };
    if scope.device() == Device::Cpu {
        return apply_kernel(scope, op, inputs, &args.clone().with("gelu", form.clone()), destination);
    }
    let linear = apply_kernel(scope, op, inputs, args, None)?;
    let result = scope.call("gelu", &[&linear], &Args::new().with("approximate", form.clone()))?;
    destination.map_or(Ok(result.clone()), |destination| {
        scope.copy_into(&result, destination).map(|()| destination.clone())
    })
}

/// The position of a fused op's residual, and of a kernel op's.
pub(crate) const RESIDUAL: usize = 3;

/// The `relu` arg, which only fused ops declare.
pub(crate) fn has_relu(call: &Call<'_>) -> Result<bool> {
    call.args().given().get("relu").map_or(Ok(false), |relu| relu.parse())
}

/// Checks that the input at `position`, if there is one, broadcasts to `shape`.
pub(crate) fn check_addend(call: &Call<'_>, position: usize, shape: &Shape) -> Result<()> {
    let Some(given) = call.optional(position).map(|addend| &addend.shape) else { return Ok(()) };
    ensure!(
        given.broadcasts_to(shape),
        Shape,
        "`{}` has shape {given}, which does not broadcast to the result's {shape}",
        call.input_name(position)
    );
    Ok(())
}

/// `array` in the dtype that the CPU's kernels compute in: a half becomes float32.
pub(crate) fn widened(scope: &mut Scope<'_>, array: &NDArray) -> Result<NDArray> {
    static WIDEN: LazyLock<Arc<Op>> = LazyLock::new(|| {
        Op::new("widen", "")
            .input(Input::new("x", DTypeSet::FLOAT))
            .map(|[x], _| Ok(x.cast(DType::Float32)))
            .into()
    });
    let is_wide = array.dtype() == array.dtype().accumulator();
    if is_wide { Ok(array.clone()) } else { scope.prepack(&WIDEN, array, &Args::new()) }
}

/// An op that applies `kernel` to its widened input, so that packing a constant leaves no other copy behind.
pub(crate) fn widening(
    declare: fn() -> Op,
    kernel: impl Fn(&CpuKernel<'_>) -> Result<()> + Send + Sync + 'static,
) -> Arc<Op> {
    let kernel = Arc::new(declare().cpu(kernel));
    let compose = move |scope: &mut Scope<'_>, call: &Call<'_>| {
        let wide = widened(scope, call.array(0)?)?;
        scope.apply(&kernel, &[Some(&wide)], call.args().given(), &[])
    };
    declare().composite(compose).into()
}

/// Applies a kernel op whose result has the first input's dtype. On the CPU, halves go through float32.
pub(crate) fn apply_kernel(
    scope: &mut Scope<'_>,
    op: &Arc<Op>,
    inputs: &[Option<&NDArray>],
    args: &Args,
    destination: Option<&NDArray>,
) -> Result<NDArray> {
    let half = inputs[0].map(NDArray::dtype).filter(|&dtype| dtype != dtype.accumulator());
    let Some(half) = half.filter(|_| scope.device() == Device::Cpu) else {
        return Ok(scope.apply(op, inputs, args, &[destination])?.remove(0));
    };
    let wide = inputs.iter().map(|input| input.map(|input| widened(scope, input)).transpose());
    let wide = wide.collect::<Result<Vec<_>>>()?;
    let result =
        scope.apply(op, &wide.iter().map(Option::as_ref).collect::<Inputs<'_>>(), args, &[])?.remove(0);
    let output = destination.cloned().map_or_else(|| scope.allocate(half, result.shape()), Ok)?;
    scope.copy_into(&result, &output)?;
    Ok(output)
}

/// The axes that undo a permutation.
pub(crate) fn inverse(axes: &[usize]) -> Extents {
    let mut inverse: Extents = (0..axes.len()).collect();
    inverse.sort_by_key(|&position| axes[position]);
    inverse
}

/// A view with a new axis of extent 1 at `axis`.
pub(crate) fn with_unit_axis(array: &NDArray, axis: usize) -> Result<NDArray> {
    let mut shape = Extents::from_slice(array.shape());
    shape.insert(axis, 1);
    array.reshape(&shape)
}
