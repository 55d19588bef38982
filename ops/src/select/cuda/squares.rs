//! The squares of many arrays, summed in one launch.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::reduce::squares;

use crate::prelude::*;

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("squares_kernel", "")
        .input(Input::new("x", DTypeSet::FLOAT).repeated_with_any_dtypes().strided())
        .shape(|call| {
            let parts = (0..call.inputs().count()).map(|at| Ok(squares::parts(call.array(at)?.len())));
            Ok(ArrayType::new(DType::Float64, &[parts.sum::<Result<usize>>()?][..]))
        })
        .cuda(|k| {
            let arrays = Vec::from_iter((0..).map_while(|position| k.optional(position)));
            // SAFETY: `sums_of_squares` makes them dense, and the shape rule has counted their parts.
            unsafe { squares::cuda(k.launcher(), &arrays, k.outputs()[0]) }
        })
        .into()
});

pub(super) fn sums_of_squares(scope: &mut Scope<'_>, arrays: &[&NDArray]) -> Result<NDArray> {
    let dense = |array: &&NDArray| {
        let in_order = array.permute(&array.shape_info().axes_by_stride())?;
        if in_order.shape_info().is_dense(Order::C) { Ok(in_order) } else { scope.dense(&in_order) }
    };
    let arrays = arrays.iter().map(dense).collect::<Result<Vec<_>>>()?;
    Ok(scope.apply(&KERNEL, &Vec::from_iter(arrays.iter().map(Some)), &Args::new(), &[])?.remove(0))
}
