//! The trainer. The values come from tests/reference/trainer.py, and python/tests/test_training.py covers ONNX files.

mod example;
mod failures;
mod plans;
mod precision;
mod weights;

use std::{fs, ops::Range};

use ndgraph::{DType, Device, Graph, Loss, NDArray, Node, Result, Trainer, Training};
use serde_json::Value;
use tempfile::tempdir;

use crate::support::{array, assert_close, json_args, wave};

/// `y = batchnorm(tanh(x @ w))`, with the channels at `axis`, which is 1 or 2.
fn model(axis: usize) -> Graph {
    let norm = Node::new("batchnorm", &["placed", "mean", "variance", "gamma", "beta"], &["normalized"]);
    Graph::new()
        .input("x", DType::Float32, ["batch".into(), 3.into()])
        .constant("w", wave(&[3, 5], 1.0))
        .constant("gamma", wave(&[5], 2.0))
        .constant("beta", wave(&[5], 3.0))
        .constant("mean", wave(&[5], 4.0))
        .constant("variance", array(Device::Cpu, &[1f32; 5], &[5]))
        .node(Node::new("matmul", &["x", "w"], &["product"]))
        .node(Node::new("tanh", &["product"], &["hidden"]))
        .node(Node::new("expand_dims", &["hidden"], &["placed"]).arg("axes", [3 - axis]))
        .node(norm.arg("axes", [axis]).arg("momentum", 0.75))
        .node(Node::new("reshape", &["normalized"], &["y"]).arg("shape", [-1, 5]))
        .output("y")
}

fn classifier() -> Graph {
    model(1).with_loss(Loss::CrossEntropy, "y", "target").unwrap()
}

type Batch = [(&'static str, NDArray); 2];

fn batch(step: usize, loss: Loss) -> Batch {
    let target = match loss {
        Loss::CrossEntropy => array(Device::Cpu, &[step as i64 % 5, 1, -100, 4], &[4]),
        _ => {
            ndgraph::call("abs", &[&wave(&[4, 5], step as f32 + 0.5)], &Default::default()).unwrap().remove(0)
        }
    };
    [("x", wave(&[4, 3], step as f32)), ("target", target)]
}

fn batches(steps: Range<usize>) -> impl Iterator<Item = Result<Batch>> {
    steps.map(|step| Ok(batch(step, Loss::CrossEntropy)))
}

fn quiet(optimizer: &str) -> Training {
    Training::new(optimizer).progress(false)
}

fn named(arrays: &[(String, NDArray)], name: &str) -> NDArray {
    arrays.iter().find(|entry| entry.0 == name).unwrap().1.clone()
}

/// Each variable's name and exact values.
fn state(trainer: &Trainer) -> Vec<(String, String)> {
    let printed = |(name, array): (String, NDArray)| (name, format!("{:?}", array.to_scalars().unwrap()));
    trainer.variables().unwrap().into_iter().map(printed).collect()
}

fn optimizers_schedules_and_losses_follow_pytorch(device: Device) {
    let cases = fs::read_to_string("tests/reference/files/trainer.json").unwrap();
    let numbers = |list: &Value| serde_json::from_value::<Vec<f64>>(list.clone()).unwrap();
    for case in serde_json::from_str::<Vec<Value>>(&cases).unwrap() {
        let (loss, is_live) = (case["loss"].as_str().unwrap().parse().unwrap(), case["live"] == true);
        let training = quiet(case["optimizer"].as_str().unwrap()).batch_statistics(is_live);
        let training =
            json_args(&case["args"]).iter().fold(training, |all, (name, value)| all.arg(name, value.clone()));
        for axis in 1..=1 + usize::from(is_live) {
            let graph = model(axis).with_loss(loss, "y", "target").unwrap();
            let trainer = Trainer::new(&graph, device, &training).unwrap();
            let losses = trainer.fit((0..12).map(|step| Ok(batch(step, loss)))).unwrap();
            let mut pairs = vec![(losses, numbers(&case["losses"]))];
            for (name, array) in trainer.model().unwrap().constants.iter().take(5) {
                let values = array.to_vec::<f32>().unwrap().into_iter().map(f64::from).collect();
                pairs.push((values, numbers(&case["final"][name])));
            }
            for (got, expected) in pairs {
                let is_close = got.len() == expected.len()
                    && got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5);
                assert!(is_close, "{} {}: {got:?} are not {expected:?}", case["optimizer"], case["args"]);
            }
        }
    }
}

/// [`model`] with a dropout before the loss.
fn with_dropout(is_written_on: bool) -> Graph {
    let dropout = Node::new("dropout", &["y"], &["dropped"])
        .arg("keep_probability", 0.5)
        .arg("training", is_written_on);
    model(1).node(dropout).output("dropped").with_loss(Loss::CrossEntropy, "dropped", "target").unwrap()
}

fn dropout_is_on_in_training_and_off_in_the_model(device: Device) {
    let x = wave(&[4, 3], 0.0);
    let expected = model(1).compile(device).unwrap().run(&[("x", &x)]).unwrap().remove(0).1;
    for is_written_on in [false, true] {
        let (graph, still) = (with_dropout(is_written_on), quiet("sgd").arg("lr", 0).batch_statistics(false));
        let losses = |trainer: &Trainer| trainer.fit((0..12).flat_map(|_| batches(0..1))).unwrap();
        let trainer = Trainer::new(&graph, device, &still).unwrap();
        assert!(losses(&trainer).windows(2).any(|pair| pair[0] != pair[1]));
        assert_close(
            &trainer.model().unwrap().compile(device).unwrap().run(&[("x", &x)]).unwrap()[1].1,
            &expected,
            1e-6,
        );

        let without = losses(&Trainer::new(&graph, device, &still.clone().dropout(false)).unwrap());
        assert_eq!(without, losses(&Trainer::new(&classifier(), device, &still).unwrap()));
    }
}

fn a_checkpoint_resumes_to_the_same_bits(device: Device) {
    let folder = tempdir().unwrap();
    let [path, halfway] = ["state", "halfway"].map(|name| folder.path().join(format!("{name}.safetensors")));
    let training = quiet("adamw").arg("accumulate", 2).arg("schedule", "cosine").arg("total_steps", 5);
    let start = |training: &Training| Trainer::new(&with_dropout(true), device, training).unwrap();

    // It stops in the middle of an accumulation, two steps after its last checkpoint.
    let (stopped, saving) =
        (start(&training.clone().checkpoint(&path, 3)), training.clone().checkpoint(&path, 3));
    let failure = Err(ndgraph::Error::new(ndgraph::ErrorKind::Io, "no more batches"));
    stopped.fit(batches(0..5).chain([failure])).unwrap_err();
    fs::copy(&path, &halfway).unwrap();
    let later = stopped.fit(batches(5..10)).unwrap();
    fs::copy(&halfway, &path).unwrap();

    let resumed = start(&saving);
    assert_eq!((resumed.steps(), resumed.fit(batches(0..2)).unwrap()), (3, Vec::new()));
    assert_eq!(resumed.fit(batches(2..10)).unwrap()[2..], later);
    assert_eq!(state(&resumed), state(&stopped));
    assert_eq!(state(&start(&saving)), state(&stopped));

    let loaded = start(&training);
    loaded.load_checkpoint(&halfway).unwrap();
    loaded.fit(batches(3..10)).unwrap();
    assert_eq!((loaded.steps(), state(&loaded)), (10, state(&stopped)));
}

fn one_rank_by_itself_trains_as_one_process_does(device: Device) {
    let [alone, parallel] = [false, true].map(|is_parallel| {
        let trainer =
            Trainer::new(&classifier(), device, &quiet("sgd").arg("lr", 0.1).data_parallel(is_parallel))
                .unwrap();
        trainer.fit(batches(0..3)).unwrap();
        trainer.model().unwrap().constants
    });
    alone.iter().zip(&parallel).for_each(|(a, b)| assert_close(&a.1, &b.1, 1e-5));
}

on_each_device!(
    optimizers_schedules_and_losses_follow_pytorch,
    dropout_is_on_in_training_and_off_in_the_model,
    a_checkpoint_resumes_to_the_same_bits,
    one_rank_by_itself_trains_as_one_process_does,
);
