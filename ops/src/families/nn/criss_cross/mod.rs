//! Criss-cross attention, in which each pixel attends to its row and its column.

mod persistent;
mod primitives;

use ndgraph_kernels::nn::criss_cross::SpreadDirection::{Gather, Scatter};
use primitives::{Features, dots, energy_gradient, spread, to_planes, weights};

use crate::prelude::*;

/// What axis 1 of an array runs over.
#[derive(Clone, Copy, PartialEq)]
enum Planes {
    KeyChannels,
    ValueChannels,
    Neighbours,
}

use Planes::{KeyChannels, Neighbours, ValueChannels};

type Arrays = &'static [(&'static str, Planes)];

const Q: (&str, Planes) = ("q", KeyChannels);
const K: (&str, Planes) = ("k", KeyChannels);
const V: (&str, Planes) = ("v", ValueChannels);
const W: (&str, Planes) = ("w", Neighbours);
const DOUT: (&str, Planes) = ("dout", ValueChannels);

/// Checks that the inputs describe one batch of maps, and gives the outputs' types.
fn output_types(call: &Call<'_>, inputs: Arrays, outputs: &[(&str, Planes)]) -> Result<Vec<ArrayType>> {
    let described = |position: usize| format!("`{}` {}", inputs[position].0, call.input(position).shape);
    let mut shared =
        [("batch size", 0), ("height", 2), ("width", 3)].map(|(name, axis)| (name, axis, Dim::Unknown));
    for position in 0..inputs.len() {
        let dims = call.dims::<4>(position)?;
        for (name, axis, extent) in &mut shared {
            let differs = |_| {
                error!(
                    Shape,
                    "{} must have the {name} of the inputs before it, {extent}",
                    described(position)
                )
            };
            *extent = extent.unify(dims[*axis], "").map_err(differs)?;
        }
    }
    let [images, height, width] = shared.map(|(_, _, extent)| extent);
    let has_pixels = height != Dim::Known(0) && width != Dim::Known(0);
    ensure!(has_pixels, Shape, "the height and width must be at least 1, but there is {}", described(0));

    let mut planes = [Dim::Unknown, Dim::Unknown, (height + width).try_map(|sum| Ok(sum - 1))?];
    for (position, &(_, kind)) in inputs.iter().enumerate() {
        let extent = planes[kind as usize];
        let model = match inputs.iter().find(|input| input.1 == kind) {
            Some((name, KeyChannels | ValueChannels)) => name,
            _ => &"H + W - 1",
        };
        let differs =
            |_| error!(Shape, "{} must have {extent} channels, to match `{model}`", described(position));
        planes[kind as usize] = extent.unify(call.input(position).shape[1], "").map_err(differs)?;
    }
    let output = |&(_, kind): &(&str, Planes)| {
        ArrayType::new(call.input(0).dtype, [images, planes[kind as usize], height, width])
    };
    Ok(outputs.iter().map(output).collect())
}

/// `[N, C, Cv, H, W]`: a small map, a lone row, a lone column, and a map with two slabs of values.
const SAMPLE_SIZES: [[usize; 5]; 4] =
    [[2, 3, 5, 4, 7], [1, 2, 3, 1, 5], [1, 2, 3, 6, 1], [1, 35, 131, 3, 10]];

fn op<const N: usize>(name: &str, doc: &str, inputs: Arrays, outputs: [(&'static str, Planes); N]) -> Op {
    let mut op = Op::new(name, doc).input(Input::new(inputs[0].0, DTypeSet::FLOAT));
    for (name, _) in &inputs[1..] {
        op = op.input(Input::like(*name, 0));
    }
    for [images, channels, values, height, width] in SAMPLE_SIZES {
        let shape =
            |kind: Planes| [images, [channels, values, height + width - 1][kind as usize], height, width];
        op = op.sample(
            inputs.iter().fold(Sample::new(), |sample, input| sample.uniform(&shape(input.1), -1.0, 1.0)),
        );
    }
    op.outputs(outputs.map(|output| output.0)).shape(move |call| output_types(call, inputs, &outputs))
}

fn input_features<'a>(call: &Call<'a>, position: usize) -> Result<Features<'a>> {
    call.array(position).map(Features::new)
}

/// The softmax of the energies. It is zero in unused slots, whose energy is -inf.
fn attention(scope: &mut Scope<'_>, [q, k]: &[Features<'_>; 2]) -> Result<NDArray> {
    let energies = dots(scope, [q, k], f64::NEG_INFINITY)?;
    scope.call("softmax", &[&energies], &Args::new())
}

fn queries_and_keys<'a>(call: &Call<'a>) -> Result<[Features<'a>; 2]> {
    Ok([input_features(call, 0)?, input_features(call, 1)?])
}

/// The first two outputs, `dq` and `dk`, from the gradient of the energies.
fn through_dots(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    gradient: &NDArray,
    [q, k]: &[Features<'_>; 2],
) -> Result<[NDArray; 2]> {
    Ok([spread(scope, call, 0, Gather, (gradient, k))?, spread(scope, call, 1, Scatter, (gradient, q))?])
}

/// The gradient of the weights that gathered the values at input `position`.
fn through_gather(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    position: usize,
    dout: &Features<'_>,
) -> Result<NDArray> {
    let v = input_features(call, position)?;
    dots(scope, [dout, &v], 0.0)
}

fn ca_weight(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let [q, k] = queries_and_keys(call)?;
    let w = dots(scope, [&q, &k], 0.0)?;
    Ok([to_planes(scope, call, 0, &w)?])
}

fn ca_weight_bp(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let (qk, dw) = (queries_and_keys(call)?, weights(scope, call.array(2)?)?);
    through_dots(scope, call, &dw, &qk)
}

fn ca_map(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (w, v) = (weights(scope, call.array(0)?)?, input_features(call, 1)?);
    Ok([spread(scope, call, 0, Gather, (&w, &v))?])
}

fn ca_map_bp(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let dout = input_features(call, 2)?;
    let dw = through_gather(scope, call, 1, &dout).and_then(|dw| to_planes(scope, call, 0, &dw))?;
    let w = weights(scope, call.array(0)?)?;
    Ok([dw, spread(scope, call, 1, Scatter, (&w, &dout))?])
}

fn fused(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    if persistent::takes(scope, call)? {
        return persistent::attend(scope, call);
    }
    let a = queries_and_keys(call).and_then(|qk| attention(scope, &qk))?;
    let v = input_features(call, 2)?;
    Ok([spread(scope, call, 0, Gather, (&a, &v))?])
}

fn fused_bp(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 3]> {
    if persistent::takes(scope, call)? {
        return persistent::differentiate(scope, call);
    }
    let dout = input_features(call, 3)?;
    let d = through_gather(scope, call, 2, &dout)?;
    let qk = queries_and_keys(call)?;
    let a = attention(scope, &qk)?;
    let dv = spread(scope, call, 2, Scatter, (&a, &dout))?;
    drop(dout);
    let e = energy_gradient(scope, &a, &d)?;
    let [dq, dk] = through_dots(scope, call, &e, &qk)?;
    Ok([dq, dk, dv])
}

declare_ops![
    op(
        "ca_weight",
        "The dot product of each pixel of q with the pixels of k in its row and column. From [N, C, H, W] it gives \
         [N, H + W - 1, H, W]: the whole row, then the column without the pixel itself.",
        &[Q, K],
        [W],
    )
    .aliases(["ca_forward"])
    .composite(ca_weight)
    .gradient_by("ca_weight_bp"),
    op("ca_weight_bp", "The gradients of ca_weight.", &[Q, K, ("dw", Neighbours)], [("dq", KeyChannels), ("dk", KeyChannels)])
        .alias_leading_with("ca_backward", 2)
        .composite(ca_weight_bp),
    op(
        "ca_map",
        "For each pixel, the weighted sum of v over its row and column. w is ordered as ca_weight's result.",
        &[W, V],
        [("out", ValueChannels)],
    )
    .aliases(["ca_map_forward"])
    .composite(ca_map)
    .gradient_by("ca_map_bp"),
    op("ca_map_bp", "The gradients of ca_map.", &[W, V, DOUT], [("dw", Neighbours), ("dv", ValueChannels)])
        .alias_leading_with("ca_map_backward", 2)
        .composite(ca_map_bp),
    op(
        "criss_cross_attention",
        "Attention of each pixel over its row and column: ca_map(softmax(ca_weight(q, k)), v), with no scale factor. \
         The energies are never rounded to a half.",
        &[Q, K, V],
        [("out", ValueChannels)],
    )
    .composite(fused)
    .gradient_by("criss_cross_attention_bp"),
    op(
        "criss_cross_attention_bp",
        "The gradients of criss_cross_attention.",
        &[Q, K, V, DOUT],
        [("dq", KeyChannels), ("dk", KeyChannels), ("dv", ValueChannels)],
    )
    .composite(fused_bp),
];
