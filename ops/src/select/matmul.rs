//! A batch of matrix products, and its kernel record.

use std::{
    ptr::slice_from_raw_parts_mut,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::{
    expr::Formula,
    linalg::matmul::{self, Product},
};
use ndgraph_runtime::Operand;

use super::{
    Exact, apply_kernel,
    epilogue::{BIAS, RESIDUAL, with_map},
    selector,
};
use crate::{prelude::*, run::workspace_bytes};

/// `relu?(alpha * a * b + bias + residual)`. Both factors have two axes or more, and their batch axes broadcast.
pub(crate) struct Matmul<'a> {
    pub a: NDArray,
    pub b: NDArray,
    pub alpha: f64,
    /// The result's, and also that of the addends and the destination.
    pub shape: Extents,
    pub bias: Option<NDArray>,
    /// The bias before it was broadcast, if it has one value for each column.
    pub bias_row: Option<&'a NDArray>,
    pub residual: Option<NDArray>,
    pub relu: bool,
    pub destination: Option<&'a NDArray>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct MatmulParameters {
    pub shape: Extents,
    pub alpha: Exact,
    pub relu: bool,
    /// Whether `b` is packed for the CPU.
    pub is_packed: bool,
    pub map: Option<Formula>,
}

impl Matmul<'_> {
    /// Runs the kernel on the arrays as they are.
    pub(super) fn apply(self, scope: &mut Scope<'_>, is_packed: bool) -> Result<NDArray> {
        let Self { shape, alpha, relu, .. } = self;
        let args = Args::of(MatmulParameters { shape, alpha: Exact(alpha), relu, is_packed, map: None });
        let inputs = [Some(&self.a), Some(&self.b), self.bias.as_ref(), self.residual.as_ref()];
        apply_kernel(scope, &KERNEL, &inputs, &args, self.destination)
    }
}

impl MatmulParameters {
    /// The product of the kernel's inputs, which `input` gives.
    pub(super) fn product<'a>(
        &self,
        input: impl Fn(usize) -> Option<Operand<'a>>,
        c: Operand<'a>,
    ) -> Result<Product<'a>> {
        let (a, b) = input(0).zip(input(1)).ok_or_else(|| error!(Value, "a factor is missing"))?;
        Ok(Product {
            a,
            b,
            c,
            bias: input(BIAS),
            residual: input(RESIDUAL),
            alpha: self.alpha.0,
            relu: self.relu,
        })
    }
}

static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("matmul_kernel", "")
        .input(Input::new("a", DTypeSet::NUMERIC).strided())
        .input(Input::like("b", 0).strided())
        .input(Input::like("bias", 0).optional().strided())
        .input(Input::like("residual", 0).optional().strided())
        .shape(|call| {
            Ok(ArrayType::new(call.input(0).dtype, &call.args().parameters::<MatmulParameters>()?.shape[..]))
        })
        .strided_outputs()
        .workspace(workspace)
        .cpu(on_cpu)
        .cuda(on_cuda)
        .into()
});

fn workspace(call: &Call<'_>) -> Result<usize> {
    let (a, MatmulParameters { shape, .. }) = (call.array(0)?, call.args().parameters()?);
    let (results, depth) = (shape.iter().product(), a.shape()[a.rank() - 1]);
    Ok(workspace_bytes([(DType::UInt8, selector(call.device()).matmul_workspace(a.dtype(), results, depth))]))
}

fn on_cpu(k: &CpuKernel<'_>) -> Result<()> {
    let (parameters, input) = (k.args().parameters::<MatmulParameters>()?, |at| k.optional(at));
    let product = parameters.product(input, k.outputs()[0])?;
    // SAFETY: the operands are a kernel's, and the shape rules have checked that they fit.
    with_map(parameters.map.as_ref(), input, k.outputs(), |map| unsafe {
        match product.c.dtype() {
            dtype if dtype.is_float() => {
                dispatch!(dtype, T in ACCUMULATOR => matmul::cpu::floats::<T>(&product, parameters.is_packed, map))
            }
            dtype => dispatch!(dtype, T in WIDTH => matmul::cpu::integers::<T>(&product)),
        }
    })
}

fn on_cuda(k: &CudaKernel<'_>) -> Result<()> {
    let (parameters, input) = (k.args().parameters::<MatmulParameters>()?, |at| k.optional(at));
    let product @ Product { a, c, .. } = parameters.product(input, k.outputs()[0])?;
    let bytes = matmul::cuda::workspace_bytes(a.dtype(), c.len(), a.shape()[a.rank() - 1]);
    let workspace = slice_from_raw_parts_mut(k.take_workspace(DType::UInt8, bytes)?, bytes);
    // SAFETY: as on the CPU. Nothing is packed for CUDA.
    with_map(parameters.map.as_ref(), input, k.outputs(), |map| unsafe {
        match map {
            Some(map) => matmul::cuda::run_with_map(k.launcher(), &product, map, workspace),
            None => matmul::cuda::run(k.launcher(), &product, workspace),
        }
    })
}
