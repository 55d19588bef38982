//! Convolution, pooling and upsampling.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("conv1d").i("_ strides padding dilation padding_mode=explicit|same|causal layout=NCW|NWC weight_layout=WIO|OIW|OWI").then(window),
    row("conv2d").i("_*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same layout=NCHW|NHWC weight_layout=HWIO|OIHW|OHWI").then(window),
    row("conv3dnew").i("_*3 strides*3 padding*3 dilation*3 padding_mode=explicit|same layout=NCDHW|NDHWC weight_layout=DHWIO|OIDHW|ODHWI").then(window),
    row("deconv2d_tf conv2d_input_bp").i("_*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same layout=NCHW|NHWC weight_layout=HWIO|OIHW|OHWI").then(window),
    row("deconv2d").i("_*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same layout=NCHW|NHWC weight_layout=HWOI|IOHW|IHWO").then(window),
    row("deconv3d").i("_*3 strides*3 padding*3 dilation*3 padding_mode=explicit|same layout=NCDHW|NDHWC weight_layout=DHWOI|IODHW|IDHWO").then(window),
    row("depthwise_conv2d").i("_*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same layout=NCHW|NHWC weight_layout=HWIM|MIHW|MHWI").then(window),
    row("sconv2d").i("_*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same layout=NCHW|NHWC weight_layout=HWIM|MIHW|MHWI").then(separable),
    row("pointwise_conv2d").i("layout=NCHW|NHWC weight_layout=HWIO|OIHW|OHWI").then(window),
    row("im2col").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same").t("pad_value").then(window),
    row("col2im").i("strides*2 padding*2 size*2 dilation*2 _").then(col2im),
    row("upsampling2d").i("factors*2 layout=NHWC|NCHW"),
    row("upsampling2d_bp").i("layout=NHWC|NCHW"),
    row("upsampling3d").i("factors*3 layout=NDHWC|NCDHW"),
    row("upsampling3d_bp").i("layout=NDHWC|NCDHW"),
    row("pnormpool2d").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same p layout=NCHW|NHWC").t("_").then(window),
    row("avgpool2d").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same count_padding layout=NCHW|NHWC").then(window),
    row("maxpool2d max_pool_with_argmax").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same _ layout=NCHW|NHWC").then(window),
    row("avgpool3dnew").i("kernel*3 strides*3 padding*3 dilation*3 padding_mode=explicit|same count_padding layout=NCDHW|NDHWC").then(window),
    row("maxpool3dnew").i("kernel*3 strides*3 padding*3 dilation*3 padding_mode=explicit|same _ layout=NCDHW|NDHWC").then(window),
];

/// A bias may be a row, and nodes state a padding even where their mode overrides it.
fn window(mut binding: Binding<'_, '_>) -> Outputs {
    binding.spread_inputs();
    if let Some(position) = binding.op.inputs.iter().position(|input| input.name == "bias")
        && let Ok(bias) = binding.input(position)
        && bias.is_row_or_column()
    {
        binding.reshape_input(position, bias.reshape(&[-1]));
    }
    if binding.args.get("padding_mode").is_some_and(|mode| *mode != "explicit".into()) {
        binding.args = binding.args.without("padding");
    }
    binding.emit()
}

/// A last input that follows the depthwise weights is the bias, unless it has their rank.
fn separable(mut binding: Binding<'_, '_>) -> Outputs {
    let pointwise = 2 + usize::from(binding.is_gradient());
    if binding.inputs.len() == pointwise + 1 && binding.input(pointwise)?.rank().is_some_and(|rank| rank != 4)
    {
        binding.inputs.insert(pointwise, None);
    }
    window(binding)
}

/// The columns may have more or fewer windows than fit the image. What lies outside it is dropped.
fn col2im(mut binding: Binding<'_, '_>) -> Outputs {
    let (columns, i) = (binding.input(0)?.shape().unwrap_or_default(), &binding.translation.i);
    let (mut covered, mut margins, mut fits) = (Vec::new(), vec![0; 4], true);
    for axis in 0..2 {
        let extent = |position: usize| columns.get(position + axis)?.known().filter(|&extent| extent > 0);
        let arg = |position: usize| i.get(position + axis).filter(|&arg| i32::try_from(arg).is_ok());
        let (
            [Some(taps), Some(windows)],
            [Some(stride @ 1..), Some(padding @ 0..), Some(size @ 0..), Some(dilation @ 1..)],
        ) = ([2, 4].map(extent), [0, 2, 4, 6].map(arg))
        else {
            return binding.emit();
        };
        let reach = |count: usize, step: i64| (count as i64 - 1).saturating_mul(step);
        let span = reach(windows, stride).saturating_add(reach(taps, dilation)).saturating_add(1);
        fits &= (0..stride).contains(&(size + 2 * padding - span));
        covered.push(span);
        margins.extend([-padding, size + padding - span]);
    }
    if fits {
        return binding.emit();
    }
    binding.args = binding.args.without("padding").with("size", covered);
    binding.emit_then(|_, images| images.apply_with("pad", "paddings", &margins[..]))
}
