//! Steps that fail, and options that are refused.

use super::*;
use crate::support::assert_fails;

fn a_step_that_is_not_finite_stops_and_changes_nothing(device: Device) {
    let folder = tempdir().unwrap();
    let path = folder.path().join("state.safetensors");
    let names = "sgd nesterov adam amsgrad adamax nadam adabelief rmsprop adagrad adadelta adamw";
    for (number, name) in names.split(' ').enumerate() {
        let training =
            quiet(name).arg("accumulate", 1 + number % 2).arg("weight_decay", 0.1).checkpoint(&path, 1);
        let training = if name == "sgd" { training.arg("momentum", 0.9) } else { training };
        let trainer = Trainer::new(&classifier(), device, &training).unwrap();
        trainer.fit(batches(0..3)).unwrap();
        let (before, saved) = (state(&trainer), fs::read(&path).unwrap());

        let [mut poisoned, mut mislabelled] = [(); 2].map(|()| batch(3, Loss::CrossEntropy));
        poisoned[0].1 = array(Device::Cpu, &[f32::NAN; 12], &[4, 3]);
        assert_fails(trainer.fit([Ok(poisoned)]), &["step 4: the loss is NaN"]);
        mislabelled[1].1 = array(Device::Cpu, &[0i64, 1, 2, 5], &[4]);
        assert_fails(trainer.fit([Ok(mislabelled)]), &["step 4: "]);
        assert_eq!((state(&trainer), fs::read(&path).unwrap()), (before, saved), "{name}");
        assert!(trainer.fit(batches(3..4)).is_ok() && trainer.steps() == 4);
        fs::remove_file(&path).unwrap();
    }
}

/// The slope of `sqrt` at 0 is infinite.
fn a_gradient_that_is_not_finite_stops_though_the_loss_is(device: Device) {
    let graph = Graph::new().variable("w", array(Device::Cpu, &[0f32, 1.0], &[2]));
    let trainer =
        Trainer::new(&graph.node(Node::new("sqrt", &["w"], &["loss"])), device, &quiet("adam")).unwrap();
    let before = state(&trainer);
    assert_fails(trainer.step(&[]), &["step 1: the gradient's norm is inf"]);
    assert_eq!(state(&trainer), before);
}

on_each_device!(
    a_step_that_is_not_finite_stops_and_changes_nothing,
    a_gradient_that_is_not_finite_stops_though_the_loss_is,
);

#[test]
fn bad_options_are_refused_by_name() {
    let adam = || quiet("adam");
    for (training, message) in [
        (quiet("adamv"), "there is no optimizer `adamv`"),
        (adam().arg("momentum", 0.9), "adam: there is no arg `momentum`"),
        (adam().arg("lr", -1), "`lr` must be at least 0 and finite, not -1"),
        (adam().arg("lr", "fast"), "arg `lr`: expected a number"),
        (adam().arg("beta2", 1), "`beta2` must be at least 0 and below 1"),
        (adam().arg("accumulate", 0), "`accumulate` must be a whole number above 0"),
        (adam().arg("schedule", "cosine"), "needs the arg `total_steps`"),
        (adam().arg("total_steps", 9), "there is no arg `total_steps`"),
        (
            adam().arg("schedule", "linear").arg("total_steps", 2).arg("warmup_steps", 2),
            "includes 2 `warmup_steps`",
        ),
        (adam().loss("los"), "did you mean `loss`"),
        (adam().loss("target"), "the loss must be of floats"),
        (adam().checkpoint("state.safetensors", 0), "must be above 0"),
        (adam().checkpoint("absent/state.safetensors", 1), "does not exist"),
    ] {
        assert_fails(Trainer::new(&classifier(), Device::Cpu, &training), &[message]);
    }
    assert_fails(classifier().with_loss(Loss::CrossEntropy, "y", "target"), &["`loss` already"]);
    assert_fails(model(1).with_loss(Loss::CrossEntropy, "gamma", "target"), &["float32[5]", "two axes"]);
    assert_fails(model(1).with_loss(Loss::MeanSquaredError, "y", "x"), &["`labels` has shape"]);
}
