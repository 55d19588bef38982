//! `sqrtm`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{Batch, sqrtm};

use super::{matrices::*, samples, spectral::*};
use crate::prelude::*;

static SCHUR_ROOT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("schur_root", "")
        .input(Input::new("x", DTypeSet::of(&[DType::Float64])))
        .arg(Param::float("epsilon", ""))
        .shape(same_square)
        .cpu(|k| sqrtm::cpu(Batch::of(k.input(0)), k.arg("epsilon")?, k.read(0)?, k.write(0)?))
        .into()
});

fn root(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let x = stacked(scope, call, call.input(0).dtype)?;
    if x.is_empty() {
        return without_elements(scope, call);
    }
    let scaled = Scaled::new(scope, &x)?;
    let [root] =
        run(scope, &SCHUR_ROOT, &[&scaled.matrices], &Args::new().with("epsilon", epsilon(x.dtype())))?;
    let root = scope.map([&root, &scaled.scales], |[root, scale]| root * scale.sqrt())?;
    unstacked(scope, call, &[root])
}

/// The root of the block matrix [[xᵀ, dy], [0, xᵀ]] has the gradient in its upper right block.
fn gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[NDArray; 1]> {
    let x = transposed(&stacked(scope, backward, DType::Float64)?)?;
    let (size, dy) = (x.shape()[1], upstream_like(scope, backward, 0, &x)?);
    // A block far larger or smaller than the others would swamp them, or be swamped.
    let (of_x, of_dy) =
        (reduced(scope, "reduce_norm_max", &x, &[1, 2])?, reduced(scope, "reduce_norm_max", &dy, &[1, 2])?);
    let ratio = scope.map([&of_x, &of_dy], |[x, dy]| (x.gt(0.0) & dy.gt(0.0)).select(x / dy, 1.0))?;
    let ratio = scope.call("stop_gradient", &[&ratio], &Args::new())?;
    let (corner, zeros) = (
        scope.map([&dy, &ratio], |[dy, ratio]| dy * ratio)?,
        NDArray::scalar(0f64)?.broadcast_to(x.shape())?,
    );
    let mut join = |a: &NDArray, b: &NDArray, axis: usize| {
        scope.call("concat", &[a, b], &Args::new().with("axis", axis))
    };
    let (top, bottom) = (join(&x, &corner, 2)?, join(&zeros, &x, 2)?);
    let blocks = join(&top, &bottom, 1)?;
    let corner =
        scope.call("sqrtm", &[&blocks], &Args::new())?.slice(1, 0..size)?.slice(2, size..2 * size)?;
    let dx = scope.map([&corner, &ratio], |[corner, ratio]| corner / ratio)?;
    input_gradient(scope, backward, &dx)
}

declare_ops![
    on_matrices(
        "sqrtm",
        "The principal square root of each matrix: y @ y = x. A negative real eigenvalue is an error."
    )
    .shape(same_square)
    .composite(root)
    .with_host_parts(true)
    .gradient(gradient)
    .sample(samples::dominant([2, 5, 5])),
];
