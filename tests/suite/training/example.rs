//! The model of examples/train, through whole steps of training.

#[allow(dead_code)]
#[path = "../../../examples/train/data.rs"]
mod data;
#[allow(dead_code)]
#[path = "../../../examples/train/model.rs"]
mod model;

use std::fs;

use ndgraph::{Device, Trainer};

fn the_first_losses_are_pytorchs(device: Device) {
    let expected = fs::read_to_string("tests/reference/files/training_losses.json").unwrap();
    let expected: Vec<f64> = serde_json::from_str(&expected).unwrap();
    let trainer =
        Trainer::new(&model::network().unwrap(), device, &model::training().progress(false)).unwrap();
    let got = trainer
        .fit((1..=20).map(|seed| data::Batch::new(seed, model::BATCH).map(data::Batch::into_feeds)))
        .unwrap();
    assert_eq!(expected.len(), got.len());
    assert!(
        got.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 1e-4 * b),
        "{got:?} are not {expected:?}"
    );
}

on_each_device!(the_first_losses_are_pytorchs);
