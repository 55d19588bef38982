//! A check for labels and codes, which unlike indices never count from the end.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::indexing::bounds;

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

/// `values` as int64. Running it fails unless each is at least 0 and less than `limit`.
pub(crate) fn below(scope: &mut Scope<'_>, values: &NDArray, limit: usize) -> Result<NDArray> {
    Ok(scope.apply(&CHECK, &[Some(values)], &Args::new().with("largest", limit as i64 - 1), &[])?.remove(0))
}
