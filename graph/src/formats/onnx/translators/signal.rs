//! Fourier transforms, windows and the mel filter bank.

use super::prelude::*;
use crate::formats::onnx::tensor;

pub(super) const TABLE: Table = &[
    ("BlackmanWindow", |node| window(node, "blackman_window")?.add()),
    ("DFT", dft),
    ("HammingWindow", hamming_window),
    ("HannWindow", |node| window(node, "hann_window")?.add()),
    ("MelWeightMatrix", |node| generator(node, "mel_weight_matrix")?.add()),
    ("STFT", |node| {
        node.op("stft", &[node.input(0)?, node.input(1)?])
            .optional_input(node.optional_input(2))
            .optional_input(node.optional_input(3))
            .arg("onesided", node.attribute_or("onesided", true)?)
            .add()
    }),
];

fn generator<'a>(node: &Site<'a>, op: &'static str) -> Result<PendingCall<'a>> {
    Ok(node
        .op(op, &node.all_inputs()?)
        .arg("dtype", tensor::dtype(node.attribute_or("output_datatype", 1)?)?))
}

fn window<'a>(node: &Site<'a>, op: &'static str) -> Result<PendingCall<'a>> {
    Ok(generator(node, op)?.arg("periodic", node.attribute_or("periodic", true)?))
}

fn hamming_window(node: &Site<'_>) -> Result<Value> {
    let (alpha, beta) = match node.opset {
        ..29 => (25.0 / 46.0, 21.0 / 46.0),
        _ => (node.attribute_or("alpha", 0.54f32)?.into(), f64::from(node.attribute_or("beta", 0.46f32)?)),
    };
    window(node, "hamming_window")?.arg("alpha", alpha).arg("beta", beta).add()
}

fn dft(node: &Site<'_>) -> Result<Value> {
    let call = node
        .op("dft", &[node.input(0)?])
        .optional_input(node.optional_input(1))
        .arg("inverse", node.attribute_or("inverse", false)?)
        .arg("onesided", node.attribute_or("onesided", false)?);
    match node.opset {
        ..20 => call.arg("axis", node.attribute_or("axis", 1i64)?).add(),
        _ => call.optional_input(node.optional_input(2)).add(),
    }
}
