//! Convolution on CUDA: the choice of method.
//!
//! cuDNN is fastest for halves whose channels fill its tensor cores' tiles, and for small groups. Without TF32 it
//! has little to offer float32, so that and most of the rest become matrix products.

pub mod gradient;
mod patches;
pub mod winograd;

use std::{ops::Range, sync::Arc};

use ndgraph_runtime::{
    Operand,
    cuda::{Gpu, Library},
};
use ndgraph_shape::{DType, Result, ensure};

pub use patches::{gather as unfold, row_len};

use super::Conv;
use crate::{
    cuda::{ByValue, Divisor, Grid, Launcher, Module, PACK_BYTES, WARP, index_dtype, lanes_dividing},
    launch,
    linalg::{
        epilogue::{
            EpilogueMap,
            cuda::{DeviceMap, EPILOGUE_HEADER, launch_with_map},
        },
        matmul,
    },
    nn::window::Window,
    vendor::cudnn::{CudnnPlan, CudnnProblem},
};

static CONV: Module = Module(&[include_str!("../../window.cuh"), EPILOGUE_HEADER, include_str!("conv.cu")]);

/// The most elements of patches or transformed tiles that exist at once.
pub const LARGEST_CHUNK: usize = 32 << 20;
/// Up to this many multiply-adds, one launch of a plain kernel is quicker than a product and the launches around it.
const MOST_DIRECT_WORK: usize = 4 << 20;
/// One warp would be slow over a longer sum, and less accurate.
const MOST_DIRECT_TERMS: usize = 4096;

/// Which parts follow the convolution: `relu?(convolution + bias + residual)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EpilogueParts {
    pub bias: bool,
    pub residual: bool,
    pub relu: bool,
}

/// The arrays of one convolution, all dense and aligned.
#[derive(Clone, Copy)]
pub struct ConvOperands<'a> {
    pub input: Operand<'a>,
    /// Transformed if [`winograd::suits`], in HWIO order if depthwise, and otherwise in OHWI order.
    pub weights: Operand<'a>,
    pub output: Operand<'a>,
    pub bias: Option<Operand<'a>>,
    pub residual: Option<Operand<'a>>,
    pub relu: bool,
    /// Applied last, to the output, if the convolution [`takes_map`].
    pub map: Option<&'a EpilogueMap<'a>>,
}

enum Method {
    Winograd,
    /// Whether its products can apply a map.
    Patches(bool),
    Depthwise,
    /// A cuDNN plan, and whether it takes in the epilogue.
    Library(Arc<CudnnPlan>, bool),
    Direct,
}

impl Method {
    /// A dry run has no GPU.
    fn choose(gpu: Option<&Gpu>, conv: &Conv, dtype: DType, parts: EpilogueParts) -> Result<Self> {
        if winograd::suits(conv, dtype) {
            return Ok(Self::Winograd);
        }
        if conv.window.input_len() == 0 || conv.filters == 0 {
            return Ok(Self::Direct);
        }
        if conv.is_depthwise() {
            return Ok(Self::Depthwise);
        }
        // Such as the two layers of a squeeze-and-excite block.
        let work = conv.window.output_pixels().saturating_mul(conv.filters * conv.filter_len());
        if conv.window.output_pixels() == conv.window.batch
            && work <= MOST_DIRECT_WORK
            && conv.filter_len() <= MOST_DIRECT_TERMS
        {
            return Ok(Self::Direct);
        }
        let fills_tensor_cores =
            dtype.size() == 2 && (conv.window.channels * dtype.size()).is_multiple_of(PACK_BYTES);
        let makes_good_products = conv.makes_good_products();
        let is_long = matmul::cuda::is_long(dtype, conv.filter_len());
        let wants_library =
            !makes_good_products || (fills_tensor_cores && !is_long && !patches::is_in_place(conv, dtype));
        if let Some(gpu) = gpu.filter(|_| wants_library && Library::CUDNN.load().is_ok()) {
            for (parts, is_whole) in [(parts, true), (EpilogueParts::default(), false)] {
                if let Some(plan) = CudnnPlan::get(gpu, &for_cudnn(conv, dtype, parts))? {
                    return Ok(Self::Library(plan, is_whole));
                }
            }
        }
        let extents = [conv.window.output_pixels(), conv.filters, row_len(conv, dtype)];
        let takes_map =
            conv.groups == 1 && !parts.residual && matmul::cuda::hopper::pays(gpu, dtype, extents);
        Ok(if makes_good_products { Self::Patches(takes_map) } else { Self::Direct })
    }

    /// Whether a kernel of ours stores the output.
    fn takes_map(&self) -> bool {
        matches!(self, Self::Winograd | Self::Patches(true) | Self::Depthwise | Self::Direct)
    }

    /// The bytes of a library's workspace, and of our own scratch.
    fn workspace(&self, conv: &Conv, dtype: DType) -> [usize; 2] {
        let around_products = |scratch_len: usize| {
            let results = conv.window.output_pixels() * conv.filters;
            [
                matmul::cuda::workspace_bytes(dtype, results, conv.filter_len()),
                scratch_len.saturating_mul(dtype.size()),
            ]
        };
        match self {
            Self::Winograd => around_products(winograd::scratch_len(conv)),
            Self::Patches(_) => around_products(patches::scratch_len(conv, dtype)),
            Self::Library(plan, _) => [plan.workspace_bytes, 0],
            Self::Depthwise | Self::Direct => [0, 0],
        }
    }
}

fn for_cudnn(
    conv: &Conv,
    dtype: DType,
    EpilogueParts { bias, residual, relu }: EpilogueParts,
) -> CudnnProblem {
    let Window { batch, y, x, channels } = conv.window;
    CudnnProblem {
        input: [batch, channels, y.input, x.input],
        weights: [conv.filters, conv.group_channels(), y.kernel, x.kernel],
        output: [batch, conv.filters, y.output, x.output],
        pad_begin: [y.pad_begin, x.pad_begin],
        pad_end: [y.pad_end, x.pad_end],
        dilation: [y.dilation, x.dilation],
        stride: [y.stride, x.stride],
        dtype,
        bias,
        residual,
        relu,
        gradient: None,
    }
}

/// The bytes in each piece of workspace that [`run`] takes. This also makes any cuDNN plan, which is slow.
pub fn workspace(gpu: Option<&Gpu>, conv: &Conv, dtype: DType, parts: EpilogueParts) -> Result<[usize; 2]> {
    Ok(Method::choose(gpu, conv, dtype, parts)?.workspace(conv, dtype))
}

/// Whether [`run`] can apply an epilogue's map.
pub fn takes_map(gpu: Option<&Gpu>, conv: &Conv, dtype: DType, parts: EpilogueParts) -> Result<bool> {
    Ok(Method::choose(gpu, conv, dtype, parts)?.takes_map())
}

/// `take_workspace` gives that many bytes of device memory.
///
/// # Safety
/// The operands must have the shapes that `conv` gives, and be prepared for the launcher's stream.
pub unsafe fn run(
    launcher: &Launcher<'_>,
    conv: &Conv,
    operands: ConvOperands<'_>,
    take_workspace: &dyn Fn(usize) -> Result<*mut u8>,
) -> Result<()> {
    let ConvOperands { input, weights, output, bias, residual, relu, map } = operands;
    let parts = EpilogueParts { bias: bias.is_some(), residual: residual.is_some(), relu };
    let dtype = input.dtype();
    let method = Method::choose(launcher.stream().map(|stream| stream.gpu()), conv, dtype, parts)?;
    ensure!(map.is_none() || method.takes_map(), Unsupported, "a library cannot apply an epilogue's map");
    let [library_bytes, scratch_bytes] = method.workspace(conv, dtype);
    let workspace = std::ptr::slice_from_raw_parts_mut(take_workspace(library_bytes)?, library_bytes);
    let scratch = take_workspace(scratch_bytes)?;
    // SAFETY: the caller's contract; the method and its memory were chosen for these shapes.
    unsafe {
        match (method, launcher.stream()) {
            (Method::Winograd, _) => winograd::run(launcher, conv, operands, workspace, scratch),
            (Method::Patches(_), _) => patches::run(launcher, conv, operands, workspace, scratch),
            (Method::Depthwise, _) => depthwise(launcher, conv.window, operands),
            (Method::Library(plan, is_whole), Some(stream)) => {
                let taken = |addend: Option<_>| addend.filter(|_| is_whole);
                let arrays = [Some(input), Some(weights), Some(output), taken(bias), taken(residual)];
                plan.run(stream, arrays.map(|array| array.map(Operand::address)), workspace.cast())?;
                if is_whole {
                    return Ok(());
                }
                apply_epilogue(launcher, conv, Some(output), operands)
            }
            _ => direct(launcher, conv, operands),
        }
    }
}

unsafe fn direct(launcher: &Launcher<'_>, conv: &Conv, operands: ConvOperands<'_>) -> Result<()> {
    let (ConvOperands { input, weights, output, bias, residual, relu, map }, count) =
        (operands, operands.output.len());
    let (&Conv { window, filters, groups }, map) = (conv, DeviceMap::new(map, output, 1));
    let lanes = lanes_dividing(conv.group_channels(), input.dtype());
    let group = (conv.group_channels() / lanes / 4).next_power_of_two().min(WARP);
    // SAFETY: the contract of `run`.
    unsafe {
        launch_with_map!(
            launcher,
            CONV.direct[input.dtype(), lanes, group],
            Grid::covering(count * group, 256),
            (input, weights, output, bias, residual, relu, count, ByValue(window), filters, groups),
            map
        )
    }
}

unsafe fn depthwise(launcher: &Launcher<'_>, window: Window, operands: ConvOperands<'_>) -> Result<()> {
    /// How many outputs of a row a thread computes.
    const STRIP: usize = 4;
    /// Longer loops are not unrolled.
    const MOST_TAPS: usize = 7;
    let (ConvOperands { input, weights, output, bias, residual, relu, map }, Window { y, x, .. }) =
        (operands, window);
    let (dtype, lanes) = (input.dtype(), lanes_dividing(window.channels, input.dtype()));
    let extents = [window.channels / lanes, y.output, x.output.div_ceil(STRIP)];
    let (threads, [packs, height, strips]) =
        (window.batch * extents.iter().product::<usize>(), extents.map(Divisor::new));
    let farthest =
        (x.pad_begin + x.input + x.pad_end + STRIP * x.stride).max(y.pad_begin + y.input + y.pad_end);
    let index = index_dtype(output.len().max(weights.len()).max(farthest), &[input]);
    let shape = [x.kernel, x.stride, x.dilation];
    let [taps, stride, dilation] = if shape.iter().all(|&size| size <= MOST_TAPS) { shape } else { [0; 3] };
    let map = DeviceMap::new(map, output, lanes);
    // SAFETY: the contract of `run`.
    unsafe {
        launch_with_map!(
            launcher,
            CONV.depthwise[dtype, index, lanes, STRIP, taps, stride, dilation],
            Grid::covering(threads, 256),
            (input, weights, output, bias, residual, relu, threads, ByValue(window), packs, height, strips),
            map
        )
    }
}

/// Writes the output as the epilogue of `sums`, which may be the output itself, or of zeros.
unsafe fn apply_epilogue(
    launcher: &Launcher<'_>,
    conv: &Conv,
    sums: Option<Operand<'_>>,
    operands: ConvOperands<'_>,
) -> Result<()> {
    let ConvOperands { output, bias, residual, relu, .. } = operands;
    let grid = Grid::covering(output.len(), 256);
    // SAFETY: the contract of `run`.
    unsafe {
        launch!(
            launcher,
            CONV.epilogue[output.dtype()],
            grid,
            (sums, output, bias, residual, relu, output.len(), conv.filters)
        )
    }
}

/// How many of `count` items of `item_len` elements go in a chunk, so that chunks are bounded and nearly equal.
fn chunk_len(count: usize, item_len: usize) -> usize {
    // Whole multiples of 8 keep every chunk of the output aligned.
    count
        .div_ceil(count.saturating_mul(item_len).div_ceil(LARGEST_CHUNK).max(1))
        .next_multiple_of(8)
        .min(count)
}

fn chunks(count: usize, item_len: usize) -> impl Iterator<Item = Range<usize>> {
    let len = chunk_len(count, item_len).max(1);
    (0..count).step_by(len).map(move |first| first..count.min(first + len))
}
