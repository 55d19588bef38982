//! Depthwise and separable convolution, with ND4J's weights: M filters for each of the I input channels.

use super::{
    BIAS, Convolution, ConvolutionEpilogue, Weights, sample, weight_layout_arg, with_bias, with_filters,
};
use crate::{
    families::{
        lists::with_shape,
        nn::window::{PADDING_MODES, Sliding, with_window_args},
    },
    prelude::*,
};

const POINTWISE: usize = 2;

/// The depthwise layer's window, its weights and its number of filters.
fn geometry<'a>(call: &'a Call<'a>) -> Result<(Sliding, Weights<'a>, Dim)> {
    let weights = Weights::new(call, 1, "HWIM")?;
    let (sliding, [channels, multiplier]) = (Sliding::new(call, weights.kernel(), false)?, weights.counts());
    weights.check_channels(&sliding, channels)?;
    Ok((sliding, weights, channels * multiplier))
}

/// The depthwise layer as a grouped convolution, and its weights.
fn grouped(
    scope: &mut Scope<'_>,
    sliding: &Sliding,
    weights: &Weights<'_>,
) -> Result<(Convolution, NDArray)> {
    let weights = weights.array()?;
    let [height, width, channels, multiplier] = std::array::from_fn(|axis| weights.shape()[axis]);
    let weights = scope.reshape(&weights, &[height, width, channels.min(1), channels * multiplier])?;
    Ok((Convolution::new(sliding, channels.max(1))?, weights))
}

fn with_layer_args(op: Op) -> Op {
    with_window_args(op, 2, PADDING_MODES)
        .arg(weight_layout_arg(&["HWIM", "MIHW", "MHWI"], "I is the input channels, M the filters for each"))
}

fn depthwise_conv2d() -> Op {
    let doc = "Cross-correlates each channel with M filters of its own, and adds a bias. Filter m of channel i gives \
               channel i * M + m.";
    with_layer_args(with_filters("depthwise_conv2d", doc))
        .shape(|call| {
            let (sliding, _, filters) = geometry(call)?;
            Ok(with_shape(call, sliding.output_shape(with_bias(call, BIAS, filters)?)))
        })
        .composite(|scope, call| {
            let ((sliding, weights, _), bias) = (geometry(call)?, call.optional_array(BIAS));
            let ((layer, weights), x) =
                (grouped(scope, &sliding, &weights)?, sliding.channels_last(call.array(0)?)?);
            sliding.produce(call, |destination| {
                layer.forward(
                    scope,
                    &x,
                    &weights,
                    ConvolutionEpilogue { bias, destination, ..ConvolutionEpilogue::default() },
                )
            })
        })
        .gradient(|scope, backward| {
            let (sliding, weights, _) = geometry(backward)?;
            let (layer, filters) = grouped(scope, &sliding, &weights)?;
            layer.gradients(scope, backward, &sliding, &weights, &filters)
        })
        .bp()
        .with_halves(Halves::Preferred)
        .sample(sample(&[&[2, 4, 5, 7], &[3, 3, 4, 1], &[4]]).arg("padding", 1))
        .sample(
            sample(&[&[2, 5, 4, 3], &[2, 3, 3, 2]])
                .arg("strides", 2)
                .arg("layout", "NHWC")
                .arg("weight_layout", "MIHW"),
        )
}

fn separable_type(call: &Call<'_>) -> Result<ArrayType> {
    let (sliding, _, mut filters) = geometry(call)?;
    if let Some(given) = call.optional(POINTWISE) {
        let weights = Weights::new(call, POINTWISE, "HWIM")?;
        let fits = Shape::from(&weights.shape[..3]).agrees_with(&[1.into(), 1.into(), filters]);
        ensure!(
            fits,
            Shape,
            "`pointwise` must be 1×1 over {filters} channels, but has shape {}",
            given.shape
        );
        filters = weights.counts()[1];
    }
    Ok(with_shape(call, sliding.output_shape(with_bias(call, POINTWISE + 1, filters)?)))
}

fn convolve_separably(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let ([x, depthwise, pointwise, bias], args) =
        ([0, 1, 2, 3].map(|at| call.optional_array(at)), call.args().given());
    if pointwise.is_none() {
        return scope.call_all("depthwise_conv2d", &[x, depthwise, bias], args);
    }
    // What passes between the layers is not a result, so it is not rounded to a half.
    let dtype = call.input(0).dtype;
    let wide = [x, depthwise, pointwise, bias]
        .map(|input| input.map(|input| scope.cast(input, dtype.accumulator())).transpose());
    let wide = wide.into_iter().collect::<Result<Vec<_>>>()?;
    let between = scope.call_all("depthwise_conv2d", &[wide[0].as_ref(), wide[1].as_ref()], args)?;
    let weight_layout = call.arg::<&str>("weight_layout")?.replace('M', "O");
    let args = Args::new().with("layout", call.arg::<&str>("layout")?).with("weight_layout", weight_layout);
    let y = scope.call_all("conv2d", &[between.first(), wide[2].as_ref(), wide[3].as_ref()], &args)?;
    Ok(vec![scope.cast(&y[0], dtype)?])
}

fn sconv2d() -> Op {
    let doc = "`depthwise_conv2d`, then a 1×1 convolution if there are pointwise weights, then a bias. In the layout of \
               those weights, M stands for the result's channels.";
    let op = Op::new("sconv2d", doc)
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("depthwise", 0))
        .input(Input::like("pointwise", 0).optional())
        .input(Input::like("bias", 0).optional());
    with_layer_args(op)
        .shape(separable_type)
        .composite(convolve_separably)
        .bp_with(Bp::new().upstream_at(1))
        .tolerance(4.0)
        .sample(sample(&[&[2, 3, 5, 4], &[3, 2, 3, 2], &[1, 1, 6, 4], &[4]]).arg("padding_mode", "same"))
        .sample(sample(&[&[2, 4, 5, 3], &[2, 2, 4, 1]]).arg("strides", 2))
}

declare_ops![depthwise_conv2d(), sconv2d()];
