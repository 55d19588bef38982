//! The args and layouts that convolution and pooling share.

use ndgraph_kernels::nn::window::Axis;

use crate::{prelude::*, views::with_unit_axis};

/// Sizes up to this cannot overflow the arithmetic on positions, on either device.
pub(crate) const LARGEST_SIZE: i64 = i32::MAX as i64;

pub(crate) const PADDING_MODES: &[&str] = &["explicit", "same", "same_lower"];

/// Channels first and channels last, for 1, 2 and 3 spatial axes.
pub(crate) static LAYOUTS: [[&str; 2]; 3] = [["NCW", "NWC"], ["NCHW", "NHWC"], ["NCDHW", "NDHWC"]];

/// Declares how a window moves over `rank` spatial axes, and where those are.
pub(crate) fn with_window_args(op: Op, rank: usize, padding_modes: &'static [&'static str]) -> Op {
    let layouts = &LAYOUTS[rank - 1];
    let modes = "Any but \"explicit\" pads so that there are ceil(extent / stride) windows: \
                 \"same\" puts an odd element at the end, \"same_lower\" at the beginning.";
    with_steps(op).arg(Param::choice("padding_mode", padding_modes, modes).default("explicit")).arg(
        Param::choice("layout", layouts, "The order of the axes of x and of the result.").default(layouts[0]),
    )
}

/// Declares the args of a window that has only explicit padding.
pub(crate) fn with_steps(op: Op) -> Op {
    let padding = "One value, one for each spatial axis, or all the beginnings and then all the ends.";
    op.arg(Param::ints("strides", "The window's step: one value, or one for each spatial axis.").default(1))
        .arg(Param::ints("padding", padding).default(0))
        .arg(Param::ints("dilation", "The step between the window's elements.").default(1))
}

pub(crate) fn kernel_arg() -> Param {
    Param::ints("kernel", "The window's extent: one value, or one for each spatial axis.").required()
}

/// An arg of at least `least` for each spatial axis, and if `sides` is 2 for each end too. It repeats to fill them.
pub(crate) fn sizes(call: &Call<'_>, name: &str, rank: usize, sides: usize, least: i64) -> Result<Extents> {
    let values: Vec<i64> = call.arg(name)?;
    let mut counts = vec![1, rank, rank * sides];
    counts.dedup();
    ensure!(
        counts.contains(&values.len()),
        Value,
        "`{name}` is {values:?}, but its length must be one of {counts:?}"
    );
    let fits = values.iter().all(|value| (least..=LARGEST_SIZE).contains(value));
    ensure!(fits, Value, "`{name}` is {values:?}, but must be from {least} to {LARGEST_SIZE}");
    Ok(values.iter().cycle().take(rank * sides).map(|&value| value as usize).collect())
}

/// The window's extents from the arg `kernel`.
pub(crate) fn kernel_extents(call: &Call<'_>, rank: usize) -> Result<Shape> {
    Ok(Shape::from(&sizes(call, "kernel", rank, 1, 1)?[..]))
}

/// A batch of images, and how a window slides over them.
pub(crate) struct Sliding {
    rank: usize,
    is_channels_last: bool,
    batch: Dim,
    pub channels: Dim,
    /// One for each spatial axis; `None` while the input's extent or the kernel's is symbolic.
    axes: Vec<Option<Axis>>,
}

impl Sliding {
    /// Over the first input of a call.
    pub fn new(call: &Call<'_>, kernel: &[Dim], ceil_mode: bool) -> Result<Self> {
        Self::over(call, &call.input(0).shape, kernel, |_, axis, mode| place(axis, mode, ceil_mode))
    }

    /// `complete` gets each axis's number, its extent and args, and the padding mode. An op that does not declare
    /// a layout has channels first, and one with no padding mode has explicit padding.
    pub fn over(
        call: &Call<'_>,
        shape: &Shape,
        kernel: &[Dim],
        complete: impl Fn(usize, Axis, &str) -> Result<Axis>,
    ) -> Result<Self> {
        let rank = kernel.len();
        let choice = |name, default| call.args().given().get(name).map_or(Ok(default), |given| given.parse());
        let (layout, mode) = (choice("layout", LAYOUTS[rank - 1][0])?, choice("padding_mode", "explicit")?);
        ensure!(
            shape.len() == rank + 2,
            Shape,
            "input `x` must have the axes {layout}, but has shape {shape}"
        );
        let is_channels_last = layout.ends_with('C');
        let (channels, spatial) =
            if is_channels_last { (shape[rank + 1], &shape[1..]) } else { (shape[1], &shape[2..]) };
        let (strides, dilation) = (sizes(call, "strides", rank, 1, 1)?, sizes(call, "dilation", rank, 1, 1)?);
        let padding = sizes(call, "padding", rank, 2, 0)?;
        let is_unpadded = padding.iter().all(|&padding| padding == 0);
        ensure!(
            mode == "explicit" || is_unpadded,
            Value,
            "`padding` cannot be given with padding_mode {mode:?}"
        );

        let axis = |i: usize| {
            let (Some(input), Some(kernel)) = (spatial[i].known(), kernel[i].known()) else {
                return Ok(None);
            };
            ensure!(
                (1..=LARGEST_SIZE as usize).contains(&kernel),
                Shape,
                "the kernel's extents must be from 1 to {LARGEST_SIZE}, not {kernel}"
            );
            let (stride, dilation, pad_begin, pad_end) =
                (strides[i], dilation[i], padding[i], padding[rank + i]);
            let given = Axis { input, output: 0, kernel, stride, dilation, pad_begin, pad_end };
            complete(i, given, mode)
                .map(Some)
                .map_err(|error| error.context(format_args!("spatial axis {i} of {layout} input {shape}")))
        };
        let axes = (0..rank).map(axis).collect::<Result<_>>()?;
        Ok(Self { rank, is_channels_last, batch: shape[0], channels, axes })
    }

    /// The shape with a pixel for each window.
    pub fn output_shape(&self, channels: Dim) -> Shape {
        self.shape(|axis| axis.output, channels)
    }

    /// The shape that the window slides over.
    pub fn input_shape(&self, channels: Dim) -> Shape {
        self.shape(|axis| axis.input, channels)
    }

    fn shape(&self, extent: fn(Axis) -> usize, channels: Dim) -> Shape {
        let spatial = self.axes.iter().map(|axis| axis.map_or(Dim::Unknown, |axis| extent(axis).into()));
        let mut shape: Shape = [self.batch].into_iter().chain(spatial).chain([channels]).collect();
        if !self.is_channels_last {
            shape[1..].rotate_right(1);
        }
        shape
    }

    /// Two or three axes, since 1-D is 2-D with a height of 1.
    pub fn axes(&self) -> Result<Vec<Axis>> {
        let axes = (self.rank == 1).then_some(Some(Axis::UNIT)).into_iter().chain(self.axes.iter().copied());
        axes.collect::<Option<_>>().ok_or_else(|| error!(Undetermined, "the input's shape is not known"))
    }

    /// A view of an array in the call's layout, with the batch, the [`axes`](Self::axes) and then channels.
    pub fn channels_last(&self, array: &NDArray) -> Result<NDArray> {
        let mut order: Extents = (0..array.rank()).collect();
        if !self.is_channels_last {
            order[1..].rotate_left(1);
        }
        let images = array.permute(&order)?;
        if self.rank == 1 { with_unit_axis(&images, 1) } else { Ok(images) }
    }

    /// The reverse of [`channels_last`](Self::channels_last).
    pub fn in_layout(&self, images: &NDArray) -> Result<NDArray> {
        let mut shape = Extents::from_slice(images.shape());
        if self.rank == 1 {
            shape.remove(1);
        }
        let mut order: Extents = (0..shape.len()).collect();
        if !self.is_channels_last {
            order[1..].rotate_right(1);
        }
        images.reshape(&shape)?.permute(&order)
    }

    /// Has `kernel` compute a channels-last result, which it may write to the caller's array. Returns it in the
    /// call's layout.
    pub fn produce(
        &self,
        call: &Call<'_>,
        kernel: impl FnOnce(Option<&NDArray>) -> Result<NDArray>,
    ) -> Result<[NDArray; 1]> {
        let destination =
            call.destination(0).map(|destination| self.channels_last(destination)).transpose()?;
        let result = kernel(destination.as_ref())?;
        let written =
            call.destination(0).filter(|_| destination.is_some_and(|view| view.is_same_view(&result)));
        Ok([written.cloned().map_or_else(|| self.in_layout(&result), Ok)?])
    }
}

/// Finds how many windows there are along an axis, and any padding that `mode` implies.
pub(crate) fn place(axis: Axis, mode: &str, ceil_mode: bool) -> Result<Axis> {
    if mode == "explicit" { with_output(axis, ceil_mode) } else { Ok(with_padding(axis, mode)) }
}

fn with_output(axis: Axis, ceil_mode: bool) -> Result<Axis> {
    let padded = axis.input.saturating_add(axis.pad_begin + axis.pad_end);
    let overhang = if ceil_mode { axis.stride - 1 } else { 0 };
    let Some(room) = padded.saturating_add(overhang).checked_sub(axis.span()) else {
        bail!(Shape, "the window spans {} elements, but with padding there are only {padded}", axis.span());
    };
    let steps = room / axis.stride;
    // As in PyTorch and ONNX, ceil mode drops a last window that would start after the input.
    let starts_outside = ceil_mode && steps * axis.stride >= axis.input.saturating_add(axis.pad_begin);
    Ok(Axis { output: steps + usize::from(!starts_outside), ..axis })
}

fn with_padding(axis: Axis, mode: &str) -> Axis {
    let output = axis.input.div_ceil(axis.stride);
    let total =
        (output.saturating_sub(1) * axis.stride).saturating_add(axis.span()).saturating_sub(axis.input);
    let pad_begin = match mode {
        "causal" => axis.span() - 1,
        "same_lower" => total.div_ceil(2),
        _ => total / 2,
    };
    Axis { output, pad_begin, pad_end: total.saturating_sub(pad_begin), ..axis }
}
