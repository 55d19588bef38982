//! Training in halves.

use ndgraph::{CompileOptions, Precision};

use super::*;
use crate::support::assert_fails;

fn in_precision(training: Training, precision: Precision) -> Training {
    training.options(CompileOptions::new().precision(precision))
}

/// A convolution, then attention whose projections all read one value, and of which two share their weights.
fn network() -> Graph {
    let scaled = |shape: &[usize], phase| {
        let values = wave(shape, phase).to_vec::<f32>().unwrap();
        array(Device::Cpu, &Vec::from_iter(values.iter().map(|value| value * value * value * 0.2)), shape)
    };
    Graph::new()
        .input("x", DType::Float32, [2.into(), 6.into(), 8.into()])
        .constant("filters", scaled(&[3, 8, 16], 1.0))
        .constant("bias", scaled(&[16], 2.0))
        .constant("wq", scaled(&[16, 16], 3.0))
        .constant("wv", scaled(&[16, 16], 4.0))
        .node(Node::new("conv1d", &["x", "filters", "bias"], &["h"]).arg("layout", "NWC").arg("padding", 1))
        .node(Node::new("matmul", &["h", "wq"], &["q"]))
        .node(Node::new("matmul", &["h", "wq"], &["k"]))
        .node(Node::new("matmul", &["h", "wv"], &["v"]))
        .node(Node::new("attention", &["q", "k", "v"], &["y"]).arg("causal", true))
        .with_loss(Loss::MeanSquaredError, "y", "target")
        .unwrap()
}

fn products_take_halves_and_sums_stay_float32(device: Device) {
    for (precision, half) in [(Precision::BFloat16, ": bfloat16["), (Precision::Float16, ": float16[")] {
        let training = in_precision(quiet("adamw").arg("accumulate", 2), precision);
        let step = Trainer::new(&network(), device, &training).unwrap().step_graph().unwrap();
        let text = step.explain(device, &CompileOptions::new().precision(precision), None).unwrap().0;
        let calls = |ops: &[&str]| {
            Vec::from_iter(
                text.lines().filter(|line| ops.iter().any(|op| line.contains(&format!(" = {op}(")))),
            )
        };
        let products = calls(&["matmul", "fused_xw_plus_b", "conv1d.gradient", "attention.gradient"]);
        assert!(products.len() >= 11 && products.iter().all(|line| !line.contains(": float32[")), "{text}");
        let sums = calls(&["add", "unbroadcast", "adam_updater"]);
        assert!(sums.len() >= 11 && sums.iter().all(|line| !line.contains(half)), "{text}");
    }
}

fn halves_follow_float32(device: Device) {
    let [exact, brain, half] =
        [Precision::Float32, Precision::BFloat16, Precision::Float16].map(|precision| {
            let training = in_precision(quiet("adamw").arg("lr", 0.003).arg("loss_scale", 1024), precision);
            let trainer = Trainer::new(&network(), device, &training).unwrap();
            let batch = || Ok([("x", wave(&[2, 6, 8], 0.0)), ("target", wave(&[2, 6, 16], 1.0))]);
            let losses = trainer.fit((0..20).map(|_| batch())).unwrap();
            let mut arrays = trainer.variables().unwrap().into_iter().filter(|entry| entry.1.rank() > 0);
            assert!(arrays.all(|entry| entry.1.dtype() == DType::Float32));
            losses
        });
    assert!(exact[19] < 0.95 * exact[0], "{exact:?}");
    for (losses, tolerance) in [(brain, 8e-3), (half, 1e-3)] {
        assert!(
            losses != exact && losses.iter().zip(&exact).all(|(a, b)| (a - b).abs() < tolerance * b),
            "{losses:?}"
        );
    }
}

/// `loss = x @ w`, so the gradient of `w` is `x`.
fn linear(dtype: DType) -> Graph {
    let w = ndgraph::call("ones_as", &[&wave(&[1, 1], 0.0)], &ndgraph::Args::new().with("dtype", dtype));
    let graph = Graph::new().input("x", dtype, [1.into(), 1.into()]).constant("w", w.unwrap().remove(0));
    graph.node(Node::new("matmul", &["x", "w"], &["loss"]))
}

fn the_loss_scale_skips_overflows_and_grows_again(device: Device) {
    let training = quiet("sgd").arg("lr", 0.125).arg("momentum", 0.5).arg("loss_scale_steps", 2);
    let trainer =
        Trainer::new(&linear(DType::Float32), device, &in_precision(training, Precision::Float16)).unwrap();
    let x = array(Device::Cpu, &[1f32], &[1, 1]);
    // The scaled gradient fits float16 up to a scale of 32768.
    for (scale, weight) in
        [(32768.0, 1.0), (32768.0, 0.875), (65536.0, 0.6875), (32768.0, 0.6875), (32768.0, 0.46875)]
    {
        trainer.step(&[("x", &x)]).unwrap();
        let variables = trainer.variables().unwrap();
        assert_eq!(named(&variables, "ndgraph.loss_scale").to_vec::<f64>().unwrap(), [scale]);
        assert_eq!(named(&variables, "w").to_vec::<f32>().unwrap(), [weight]);
    }
}

fn a_gradient_that_overflows_at_every_scale_stops(device: Device) {
    let graph = Graph::new().variable("w", array(Device::Cpu, &[0f32], &[1])).node(Node::new(
        "sqrt",
        &["w"],
        &["loss"],
    ));
    let trainer = Trainer::new(&graph, device, &in_precision(quiet("adam"), Precision::Float16)).unwrap();
    assert_fails(
        (0..40).try_for_each(|_| trainer.step(&[]).map(drop)),
        &["step 33: the gradient's norm is inf"],
    );
}

/// Each update is too small to change a float16 of 1.
fn a_weight_stored_as_a_half_is_trained_in_float32(device: Device) {
    let training = quiet("sgd").arg("lr", 1.0 / 8192.0).arg("loss_scale", 1024);
    let trainer = Trainer::new(&linear(DType::Float16), device, &training).unwrap();
    let x = array(Device::Cpu, &[ndgraph::f16::ONE], &[1, 1]);
    (0..8).for_each(|_| _ = trainer.step(&[("x", &x)]).unwrap());
    let weight = named(&trainer.model().unwrap().constants, "w");
    assert_eq!(weight.to_vec::<ndgraph::f16>().unwrap(), [ndgraph::f16::from_f32(1.0 - 1.0 / 1024.0)]);
}

on_each_device!(
    products_take_halves_and_sums_stay_float32,
    halves_follow_float32,
    the_loss_scale_skips_overflows_and_grows_again,
    a_gradient_that_overflows_at_every_scale_stops,
    a_weight_stored_as_a_half_is_trained_in_float32,
);
