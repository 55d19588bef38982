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
    row("depthwise_conv2d sconv2d").i("_*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same layout=NCHW|NHWC weight_layout=HWIM|MIHW|MHWI").then(window),
    row("im2col").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same").t("pad_value").then(window),
    row("col2im").i("strides*2 padding*2 size*2 dilation*2"),
    row("upsampling2d").i("factors*2 layout=NHWC|NCHW"),
    row("upsampling2d_bp").i("layout=NHWC|NCHW"),
    row("upsampling3d").i("factors*3 layout=NDHWC|NCDHW"),
    row("upsampling3d_bp").i("layout=NDHWC|NCDHW"),
    row("pnormpool2d").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same p layout=NCHW|NHWC").then(window),
    row("avgpool2d").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same count_padding layout=NCHW|NHWC").then(window),
    row("maxpool2d").i("kernel*2 strides*2 padding*2 dilation*2 padding_mode=explicit|same _ layout=NCHW|NHWC").then(window),
    row("avgpool3dnew").i("kernel*3 strides*3 padding*3 dilation*3 padding_mode=explicit|same count_padding layout=NCDHW|NDHWC").then(window),
    row("maxpool3dnew").i("kernel*3 strides*3 padding*3 dilation*3 padding_mode=explicit|same _ layout=NCDHW|NDHWC").then(window),
];

/// Nodes state a padding even where their mode overrides it.
fn window(mut binding: Binding<'_, '_>) -> Outputs {
    if binding.args.get("padding_mode").is_some_and(|mode| *mode != "explicit".into()) {
        binding.args = binding.args.without("padding");
    }
    binding.emit()
}
