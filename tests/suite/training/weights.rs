//! Choosing what is trained.

use super::*;
use crate::support::assert_fails;

/// Beside the weights, it has a scalar, and a constant that the loss only sees through `stop_gradient`.
fn graph() -> Graph {
    model(1)
        .constant("temperature", NDArray::scalar(2f32).unwrap())
        .constant("offset", wave(&[5], 5.0))
        .constant("onnx::Mul_7", wave(&[5], 6.0))
        .node(Node::new("stop_gradient", &["offset"], &["fixed"]))
        .node(Node::new("multiply", &["y", "onnx::Mul_7"], &["gated"]).named("/head/gate/Mul"))
        .node(Node::new("add", &["gated", "fixed"], &["shifted"]))
        .node(Node::new("divide", &["shifted", "temperature"], &["logits"]))
        .with_loss(Loss::CrossEntropy, "logits", "target")
        .unwrap()
}

#[test]
fn only_the_chosen_weights_change() {
    let adamw = || quiet("adamw").batch_statistics(false);
    for (training, expected) in [
        (adamw(), &["w", "gamma", "beta", "onnx::Mul_7"][..]),
        (adamw().trainable("*a").frozen("head.*"), &["gamma", "beta"]),
        (adamw().trainable("g*m*a").trainable("temperature"), &["gamma", "temperature"]),
        (adamw().trainable("head.gate.*"), &["onnx::Mul_7"]),
    ] {
        let trainer = Trainer::new(&graph(), Device::Cpu, &training).unwrap();
        trainer.fit(batches(0..2)).unwrap();
        let pairs = graph().constants.into_iter().zip(trainer.model().unwrap().constants);
        let changed =
            pairs.filter(|(old, new)| old.1.to_scalars() != new.1.to_scalars()).map(|pair| pair.0.0);
        assert_eq!(Vec::from_iter(changed), expected);
        assert_eq!(trainer.weights(), expected);
    }
}

#[test]
fn a_choice_that_cannot_be_met_is_refused() {
    for (training, message) in [
        (
            quiet("sgd").trainable("gama"),
            "`gama` matches no weight that the loss depends on; did you mean `gamma`",
        ),
        (quiet("sgd").frozen("layer*"), "`layer*` matches no weight"),
        (quiet("sgd").trainable("offset"), "no gradient of the loss reaches it"),
        (quiet("sgd").trainable("mean"), "a statistic of a batch norm"),
        (quiet("sgd").frozen("*"), "nothing to train"),
    ] {
        assert_fails(Trainer::new(&graph(), Device::Cpu, &training), &[message]);
    }
    let mut shared = classifier();
    shared.nodes[3].inputs[3] = Some("variance".into());
    assert_fails(Trainer::new(&shared, Device::Cpu, &quiet("sgd")), &["`variance` is read elsewhere too"]);
}
