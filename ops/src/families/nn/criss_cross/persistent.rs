//! The private kernels that give attention, or its gradient, in one launch. They pass on each pixel's softmax statistics.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::criss_cross::cuda::Persistent;
use ndgraph_runtime::Operand;

use crate::{
    prelude::*,
    run::{CudaKernel, workspace_bytes},
};

/// Whether these kernels take `call`, whose inputs start with q, k and v.
pub fn takes(scope: &Scope<'_>, call: &Call<'_>) -> Result<bool> {
    let (q, v) = (call.array(0)?, call.array(2)?);
    Ok(scope.selector().fuses_criss_cross(q.dtype(), q.shape(), v.shape()[1]))
}

pub fn attend(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let inputs = [0, 1, 2].map(|position| call.optional_array(position));
    let mut results = scope.apply(&FORWARD, &inputs, &Args::new(), &[None, call.destination(0)])?.into_vec();
    let out = results.remove(1);
    statistics(scope, &inputs[..2], |_| Ok(results))?;
    Ok([out])
}

pub fn differentiate(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    let [q, k, v, dout] = [0, 1, 2, 3].map(|position| call.optional_array(position));
    let find = |scope: &mut Scope<'_>| Ok(scope.apply(&STATISTICS, &[q, k], &Args::new(), &[])?.into_vec());
    let statistics = statistics(scope, &[q, k], find)?;
    let destinations = [0, 1, 2].map(|position| call.destination(position));
    let gradients =
        scope.apply(&GRADIENT, &[q, k, v, dout, Some(&statistics)], &Args::new(), &destinations)?;
    Ok([0, 1, 2].map(|position| gradients[position].clone()))
}

/// In a plan, the gradient finds those of the forward.
fn statistics(
    scope: &mut Scope<'_>,
    queries_and_keys: &[Option<&NDArray>],
    find: impl FnOnce(&mut Scope<'_>) -> Result<Vec<NDArray>>,
) -> Result<NDArray> {
    Ok(scope.shared("criss-cross statistics".into(), queries_and_keys, find)?.remove(0))
}

/// An op with the first `count` of q, k, v and dout.
fn with_inputs(name: &str, count: usize) -> Op {
    let op = Op::new(name, "").input(Input::new("q", DTypeSet::FLOAT));
    ["k", "v", "dout"][..count - 1].iter().fold(op, |op, &name| op.input(Input::like(name, 0))).workspace(
        move |call| {
            let values = if count > 2 { call.input(2).shape.extents()?[1] } else { 0 };
            Ok(workspace_bytes(
                Persistent::new(&call.input(0).shape.extents()?, values, count == 4).workspace(),
            ))
        },
    )
}

fn statistics_type(call: &Call<'_>) -> Result<ArrayType> {
    let [images, _, height, width] = call.dims(0)?;
    Ok(ArrayType::new(DType::Float32, [images, height, width, Dim::Known(2)]))
}

fn launch(k: &CudaKernel<'_>, count: usize, statistics: Operand<'_>, results: &[Operand<'_>]) -> Result<()> {
    let inputs = &[0, 1, 2, 3].map(|position| k.input(position.min(count - 1)))[..count];
    let kernel = Persistent::new(inputs[0].shape(), inputs.get(2).map_or(0, |v| v.shape()[1]), count == 4);
    let [staged, parked, slopes, counters] =
        kernel.workspace().map(|(dtype, len)| k.take_workspace(dtype, len));
    // SAFETY: kernels get dense operands, the public ops' shape rules give them one map, and `takes` has held.
    unsafe {
        kernel.launch(k.launcher(), inputs, statistics, results, [staged?, parked?, slopes?, counters?])
    }
}

static STATISTICS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    with_inputs("criss_cross_statistics", 2)
        .shape(statistics_type)
        .cuda(|k| launch(k, 2, k.outputs()[0], &[]))
        .into()
});

static FORWARD: LazyLock<Arc<Op>> = LazyLock::new(|| {
    with_inputs("criss_cross_attention_kernel", 3)
        .outputs(["statistics", "out"])
        .shape(|call| Ok([statistics_type(call)?, call.input(2).clone()]))
        .cuda(|k| launch(k, 3, k.outputs()[0], &k.outputs()[1..]))
        .into()
});

static GRADIENT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    with_inputs("criss_cross_gradient_kernel", 4)
        .input(Input::new("statistics", DTypeSet::FLOAT))
        .outputs(["dq", "dk", "dv"])
        .shape(|call| Ok([0, 1, 2].map(|position| call.input(position).clone())))
        .cuda(|k| launch(k, 4, k.input(4), k.outputs()))
        .into()
});
