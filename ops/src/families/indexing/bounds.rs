//! Checks of values that a composite makes on the device.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{elementwise::assert, indexing::bounds};

use crate::prelude::*;

static CHECK: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("check_bounds", "")
        .input(Input::new("values", DTypeSet::INTEGER))
        .arg(Param::int("largest", ""))
        .shape(|call| Ok(ArrayType::new(DType::Int64, call.input(0).shape.clone())))
        .cpu(|k| bounds::cpu(k.integers(0)?, k.arg("largest")?, k.write(0)?))
        // SAFETY: kernels get dense operands, and the output is int64 in the input's shape.
        .cuda(|k| unsafe { bounds::cuda(k.launcher(), k.integers(0), k.arg("largest")?, k.outputs()[0]) })
        .into()
});

/// `values` as int64. Running it fails unless each is at least 0 and less than `limit`. Labels and codes need this,
/// since unlike indices they never count from the end.
pub(crate) fn below(scope: &mut Scope<'_>, values: &NDArray, limit: usize) -> Result<NDArray> {
    Ok(scope.apply(&CHECK, &[Some(values)], &Args::new().with("largest", limit as i64 - 1), &[])?.remove(0))
}

static REQUIRE: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("require", "")
        .input(Input::new("conditions", DTypeSet::BOOL))
        .arg(Param::text("message", ""))
        .shape(|call| Ok(call.input(0).clone()))
        .cpu(|k| assert::cpu(k.read(0)?, k.write(0)?, k.arg("message")?))
        // SAFETY: kernels get dense operands, and the output is like the input.
        .cuda(|k| unsafe { assert::cuda(k.launcher(), k.input(0), k.outputs()[0], k.arg("message")?) })
        .into()
});

/// A copy of `x`. Running it fails with `message`, in which `{}` is a position, unless each element `is_valid`. Until
/// CUDA reports that, 1 stands for the element.
pub(crate) fn checked(
    scope: &mut Scope<'_>,
    x: &NDArray,
    is_valid: impl Fn(Expr<'_>) -> Expr<'_>,
    message: &str,
) -> Result<NDArray> {
    let conditions = scope.map([x], |[x]| is_valid(x))?;
    let held = scope.apply(&REQUIRE, &[Some(&conditions)], &Args::new().with("message", message), &[])?;
    scope.map([x, &held[0]], |[x, holds]| holds.select(x, 1.0))
}
