//! `ndgraph train`.

use ndgraph::{Graph, save_arrays};

use super::*;

const TRAIN: &str = "train graph.json -i examples.npz --device cpu --loss mean_squared_error --target wanted";

/// Five examples for which `b` should be `[1, 2]`.
fn folder() -> Folder {
    let folder = Folder::new();
    let x = Vec::from_iter((0..10).map(|at| 10.0 + at as f32));
    let wanted = Vec::from_iter(x.iter().zip([1.0, 2.0].iter().cycle()).map(|(x, b)| x + b));
    let arrays = [("x", x), ("wanted", wanted)]
        .map(|(name, values)| (name.into(), array(Device::Cpu, &values, &[5, 2])));
    save_arrays(folder.path("examples.npz"), &arrays).unwrap();
    folder
}

fn bias(folder: &Folder, name: &str) -> Vec<f32> {
    Graph::load(folder.path(name)).unwrap().constants[0].1.to_vec().unwrap()
}

#[test]
fn each_step_of_descent_halves_the_error() {
    let folder = folder();
    let line = format!("{TRAIN} --optimizer sgd --arg lr=0.5 --batch-size 4 --epochs 2 -o out.json");
    let (code, _, progress) = folder.outcome(&line);
    assert!(code == Some(0) && progress.starts_with("step 1 of 4: loss 12.62500"), "{progress}");
    assert!(progress.lines().last().unwrap().starts_with("step 4 of 4: "), "{progress}");
    assert_eq!(bias(&folder, "out.json"), [1.0 - 0.5 / 16.0, 2.0 - 5.0 / 16.0]);
    folder.succeed("run out.json -i x=x.npy");
}

#[test]
fn a_second_command_goes_on_from_the_checkpoint() {
    let folder = folder();
    // With this the gradient depends on the order of the examples.
    folder.edit_graph(|graph| graph["nodes"][1]["op"] = "multiply".into());
    let train = |options: &str| folder.succeed(&format!("{TRAIN} --arg lr=0.1 --batch-size 2 {options}"));
    train("--epochs 3 -o whole.json");
    train("--epochs 3 --no-shuffle -o ordered.json");
    train("--epochs 1 --checkpoint state.safetensors -o part.json");
    train("--epochs 3 --checkpoint state.safetensors -o resumed.json");
    assert_eq!(bias(&folder, "resumed.json"), bias(&folder, "whole.json"));
    assert_ne!(bias(&folder, "ordered.json"), bias(&folder, "whole.json"));
}

#[test]
fn bad_input_is_refused_before_any_step() {
    let folder = folder();
    for (options, message) in [
        ("-o graph.json", "the graph is loaded from this file"),
        ("-o out.onnx", "if it was loaded from the path of one"),
        ("-o absent/out.json", "does not exist"),
        ("-o out.json --checkpoint examples.npz", "this file holds inputs"),
        ("-o out.json --arg rate=1", "there is no arg `rate`"),
        ("-o out.json --arg accumulate=5000", "no weight would change"),
        ("-o out.json --trainable w", "`w` matches no weight"),
    ] {
        folder.fail(&format!("{TRAIN} {options}"), &[message]);
    }
    array(Device::Cpu, &[0f32; 6], &[3, 2]).save(folder.path("three.npy")).unwrap();
    let line = "train graph.json -i x=x.npy -i t=three.npy --loss mean_squared_error --target t -o out.json";
    folder.fail(line, &["`x` has 2 examples, but `t` has 3"]);
}
