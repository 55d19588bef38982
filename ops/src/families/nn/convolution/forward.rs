//! The forward kernel, and the forms that it wants its weights in.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::nn::{
    conv::{
        self, Conv,
        cpu::Method,
        cuda::{Steps, winograd},
    },
    window::{Axis, Window},
};
use ndgraph_runtime::cuda::Gpu;

use super::{BIAS, Convolution};
use crate::{
    Arg,
    families::{
        linalg::epilogue::{RESIDUAL, apply_with_gelu, gelu_param, kernel_gelu, widening},
        nn::window_kernel::{kernel_op, kernel_output, kernel_window, window_args},
    },
    prelude::*,
    record::BoundArgs,
    run::workspace_bytes,
};

/// The method, and as much of the convolution as packing its HWIO weights depends on.
fn packing(args: BoundArgs<'_>, weights: &[usize]) -> Result<(Method, Conv)> {
    let (axis, groups) = (|kernel| Axis { kernel, ..Axis::UNIT }, args.get("groups")?);
    let window = Window { batch: 1, y: axis(weights[0]), x: axis(weights[1]), channels: weights[2] * groups };
    Ok((Method::ALL[args.get::<usize>("method")?], Conv { window, filters: weights[3], groups }))
}

static PACK: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let declare = || {
        Op::new("pack_filters", "")
            .input(Input::new("w", DTypeSet::FLOAT))
            .arg(Param::count("method", ""))
            .arg(Param::count("groups", ""))
            .shape(|call| {
                let (dtype, (method, conv)) = (
                    call.input(0).dtype.accumulator(),
                    packing(call.args(), &call.input(0).shape.extents()?)?,
                );
                let len = dispatch!(dtype, T in ACCUMULATOR => Ok(method.packed_len::<T>(&conv)))?;
                Ok(ArrayType::new(dtype, [len.into()]))
            })
    };
    widening(declare, |k| {
        let (method, conv) = packing(k.args(), k.input(0).shape())?;
        dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
            method.pack::<T>(&conv, k.read(0)?, k.write(0)?);
            Ok(())
        })
    })
});

/// 3×3 HWIO weights as CUDA's Winograd method reads them.
static TRANSFORM: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("transform_filters", "")
        .input(Input::new("w", DTypeSet::FLOAT))
        .shape(|call| {
            let [_, _, channels, filters] = call.dims(0)?;
            Ok(ArrayType::new(DType::Float32, [16.into(), channels, filters]))
        })
        .composite(|scope, call| {
            let (weights, transform) =
                (call.array(0)?, NDArray::from_slice(&winograd::filter_transform(), &[16, 9])?);
            let taps = scope.reshape(weights, &[9, weights.len() / 9])?;
            Ok([scope
                .call("matmul", &[&transform, &taps], &Args::new())?
                .reshape(&call.output(0)?.shape.extents()?)?])
        })
        .into()
});

pub(super) fn kernel_conv(args: BoundArgs<'_>, input: &[usize]) -> Result<Conv> {
    Ok(Conv {
        window: kernel_window(args, input)?,
        filters: args.get("filters")?,
        groups: args.get("groups")?,
    })
}

fn cuda_workspace(call: &Call<'_>) -> Result<usize> {
    let Device::Cuda(ordinal) = call.device() else { return Ok(0) };
    // A dry run names a GPU that may not exist.
    let gpu = Gpu::get(ordinal).ok();
    let conv = kernel_conv(call.args(), &call.input(0).shape.extents()?)?;
    let steps = Steps {
        bias: call.optional(BIAS).is_some(),
        residual: call.optional(RESIDUAL).is_some(),
        relu: call.arg("relu")?,
    };
    Ok(workspace_bytes(
        conv::cuda::workspace(gpu, &conv, call.input(0).dtype, steps)?.map(|bytes| (DType::UInt8, bytes)),
    ))
}

/// The weights are packed for the CPU, and for CUDA as its `Operands` say.
static KERNEL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    kernel_op("conv_kernel")
        .input(Input::like("w", 0))
        .input(Input::like("bias", 0).optional())
        .input(Input::like("residual", 0).optional())
        .arg(Param::count("filters", ""))
        .arg(Param::count("groups", ""))
        .arg(Param::bool("relu", "")).arg(gelu_param())
        .shape(|call| {
            let conv = kernel_conv(call.args(), &call.input(0).shape.extents()?)?;
            Ok(kernel_output(call, &conv.window, conv.filters))
        })
        .workspace(cuda_workspace)
        .cpu(|k| {
            let (conv, relu) = (kernel_conv(k.args(), k.input(0).shape())?, k.arg("relu")?);
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => {
                let (bias, residual) = (k.read_optional(BIAS)?, k.read_optional(RESIDUAL)?);
                let (input, weights) = (k.read(0)?, k.read(1)?);
                let operands = conv::cpu::Operands::<T> { input, weights, bias, residual, relu, gelu: kernel_gelu(k.args())? };
                Method::choose(&conv).run(&conv, &operands, k.write(0)?)
            })
        })
        .cuda(|k| {
            let (conv, relu) = (kernel_conv(k.args(), k.input(0).shape())?, k.arg("relu")?);
            let (output, bias, residual) = (k.outputs()[0], k.optional(BIAS), k.optional(RESIDUAL));
            let (input, weights) = (k.input(0), k.input(1));
            let operands = conv::cuda::Operands { input, weights, output, bias, residual, relu };
            let take_workspace = |bytes| k.take_workspace(DType::UInt8, bytes);
            // SAFETY: kernels get dense operands, and `convolve` derived the args from their shapes.
            unsafe { conv::cuda::run(k.launcher(), &conv, operands, &take_workspace) }
        })
        .into()
});

/// `destination = relu?(convolution + bias + residual)`. With three spatial axes there may only be a bias.
#[derive(Clone, Copy, Default)]
pub(super) struct Epilogue<'a> {
    pub bias: Option<&'a NDArray>,
    pub residual: Option<&'a NDArray>,
    pub relu: bool,
    /// The form of a GELU that is applied last.
    pub gelu: Option<&'a Arg>,
    pub destination: Option<&'a NDArray>,
}

impl Convolution {
    /// The args that [`kernel_conv`] reads, for a convolution over two axes.
    pub(super) fn kernel_args(&self, filters: usize) -> Args {
        window_args(self.y, self.x).with("filters", filters).with("groups", self.groups)
    }

    pub(super) fn forward(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        weights: &NDArray,
        epilogue: Epilogue<'_>,
    ) -> Result<NDArray> {
        if let Some(depth) = self.depth {
            return self.forward_in_planes(scope, depth, x, weights, epilogue.bias);
        }
        let args = self.kernel_args(weights.shape()[3]).with("relu", epilogue.relu);
        let conv = kernel_conv(KERNEL.bind(&args), x.shape())?;
        let weights = if scope.device() == Device::Cpu {
            let method = Method::choose(&conv) as usize;
            scope.prepack(&PACK, weights, &Args::new().with("method", method).with("groups", self.groups))?
        } else if winograd::suits(&conv, x.dtype()) {
            scope.prepack(&TRANSFORM, weights, &Args::new())?
        } else if conv.is_depthwise() {
            weights.clone()
        } else {
            weights.permute(&[3, 0, 1, 2])?
        };
        let inputs = [Some(x), Some(&weights), epilogue.bias, epilogue.residual];
        apply_with_gelu(scope, epilogue.gelu, &KERNEL, &inputs, &args, epilogue.destination)
    }
}
