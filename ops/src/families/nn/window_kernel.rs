//! What the private kernel ops over a 2-D window share. Their arrays are channels-last.

use ndgraph_kernels::nn::window::{Axis, Window};

use crate::{Arg, FromArg, prelude::*, record::BoundArgs};

/// Declares a kernel op's NHWC input and its window.
pub(super) fn kernel_op(name: &str) -> Op {
    Op::new(name, "")
        .input(Input::new("x", DTypeSet::FLOAT))
        .arg(Param::ints("y", ""))
        .arg(Param::ints("x", ""))
}

/// The args that [`kernel_window`] reads.
pub(super) fn window_args(y: Axis, x: Axis) -> Args {
    Args::new().with("y", y).with("x", x)
}

/// The window of a kernel op whose first input has the extents `input`.
pub(super) fn kernel_window(args: BoundArgs<'_>, input: &[usize]) -> Result<Window> {
    Ok(Window { batch: input[0], y: args.get("y")?, x: args.get("x")?, channels: input[input.len() - 1] })
}

/// The type of a kernel op's NHWC result.
pub(super) fn kernel_output(call: &Call<'_>, window: &Window, channels: usize) -> ArrayType {
    ArrayType::new(call.input(0).dtype, &[window.batch, window.y.output, window.x.output, channels][..])
}

impl From<Axis> for Arg {
    fn from(Axis { input, output, kernel, stride, dilation, pad_begin, pad_end }: Axis) -> Self {
        [input, output, kernel, stride, dilation, pad_begin, pad_end].into()
    }
}

impl FromArg<'_> for Axis {
    fn expected() -> String {
        "a window's axis".into()
    }

    fn from_arg(arg: &Arg) -> Option<Self> {
        let Arg::List(items) = arg else { return None };
        let [input, output, kernel, stride, dilation, pad_begin, pad_end] =
            std::array::from_fn(|i| usize::from_arg(items.get(i)?));
        Some(Self {
            input: input?,
            output: output?,
            kernel: kernel?,
            stride: stride?,
            dilation: dilation?,
            pad_begin: pad_begin?,
            pad_end: pad_end?,
        })
    }
}
