//! Graphs whose inputs change length: what is planned again, and that every length gives the right values.

use ndgraph::{CompileOptions, DType, Device, Extent, Graph, NDArray, Node, Pass};

use crate::support::{array, assert_close, assert_fails, wave};

const WIDTH: usize = 24;

fn weights(layer: usize) -> Vec<f32> {
    wave(&[WIDTH, WIDTH], layer as f32).to_vec::<f32>().unwrap().iter().map(|weight| weight / 8.0).collect()
}

/// Each layer is `h + leaky_relu(h @ w) * gain / rows`, with its own weights, and the gain and slope that it is given.
fn layers(count: usize, gain: impl Fn(usize) -> f32, slope: impl Fn(usize) -> f32) -> Graph {
    let mut graph = Graph::new().input("h0", DType::Float32, ["rows".into(), WIDTH.into()]);
    for layer in 0..count {
        let [h, w, g, product, active, rows, divisor, scaled, mean] =
            ["h", "w", "g", "product", "active", "rows", "divisor", "scaled", "mean"]
                .map(|name| format!("{name}{layer}"));
        graph = graph
            .constant(&w, array(Device::Cpu, &weights(layer), &[WIDTH, WIDTH]))
            .constant(&g, NDArray::scalar(gain(layer)).unwrap())
            .node(Node::new("matmul", &[&h, &w], &[&product]))
            .node(Node::new("leaky_relu", &[&product], &[&active]).arg("alpha", f64::from(slope(layer))))
            .node(Node::new("size_at", &[&active], &[&rows]).arg("axis", 0))
            .node(Node::new("cast", &[&rows], &[&divisor]).arg("dtype", DType::Float32))
            .node(Node::new("multiply", &[&active, &g], &[&scaled]))
            .node(Node::new("divide", &[&scaled, &divisor], &[&mean]))
            .node(Node::new("add", &[&h, &mean], &[&format!("h{}", layer + 1)]));
    }
    graph.output(format!("h{count}"))
}

fn by_hand(x: &NDArray, count: usize, gain: impl Fn(usize) -> f32, slope: impl Fn(usize) -> f32) -> NDArray {
    let (mut h, rows) = (x.to_vec::<f32>().unwrap(), x.shape()[0]);
    for layer in 0..count {
        let w = weights(layer);
        let next = |at: usize| {
            let product: f32 = (0..WIDTH).map(|k| h[at - at % WIDTH + k] * w[k * WIDTH + at % WIDTH]).sum();
            h[at] + product.max(product * slope(layer)) * gain(layer) / rows as f32
        };
        h = (0..h.len()).map(next).collect();
    }
    array(Device::Cpu, &h, x.shape())
}

fn layers_that_differ_in_weights_numbers_or_args_each_keep_their_own(device: Device) {
    let (gain, slope) =
        (|layer| if layer == 3 { -2.0 } else { 0.5 }, |layer| if layer == 5 { 0.75 } else { 0.25 });
    let compiled = layers(8, gain, slope).compile(device).unwrap();
    for rows in [3, 1, 17, 0, 3, 3, 3, 40, 17] {
        let x = wave(&[rows, WIDTH], 0.3);
        assert_close(&compiled.run(&[("h0", &x)]).unwrap()[0].1, &by_hand(&x, 8, gain, slope), 1e-5);
    }
}

fn a_new_length_plans_each_kind_of_layer_once(device: Device) {
    let patterns_for_a_length = |count| {
        let compiled = layers(count, |_| 0.5, |_| 0.25).compile(device).unwrap();
        let [first, second] = [2, 7].map(|rows| {
            compiled.run(&[("h0", &wave(&[rows, WIDTH], 0.0))]).unwrap();
            compiled.pattern_count()
        });
        second - first
    };
    // The last layer writes the output, and the others do not.
    assert_eq!([4, 40].map(patterns_for_a_length), [2, 2]);
}

fn pieces_fuse_as_the_whole_graph_does(device: Device) {
    let [in_pieces, whole] =
        [CompileOptions::new(), CompileOptions::new().without(Pass::Pieces)].map(|options| {
            let compiled = layers(6, |_| 0.5, |_| 0.25).compile_with(device, &options).unwrap();
            compiled.run(&[("h0", &wave(&[5, WIDTH], 0.0))]).unwrap();
            compiled.planned_steps()
        });
    assert_eq!(in_pieces, whole);
}

fn a_fault_in_a_repeated_layer_names_that_layers_node(device: Device) {
    let mut graph = Graph::new().input("h0", DType::Float32, [Extent::Any, WIDTH.into()]);
    for layer in 0..5 {
        let [h, w, at, product] = ["h", "w", "at", "product"].map(|name| format!("{name}{layer}"));
        graph = graph
            .input(&at, DType::Int64, [Extent::Any])
            .constant(&w, wave(&[WIDTH, WIDTH], 0.0))
            .node(Node::new("matmul", &[&h, &w], &[&product]))
            .node(
                Node::new("gather", &[&product, &at], &[&format!("h{}", layer + 1)])
                    .named(format!("pick{layer}")),
            );
    }
    let compiled = graph.output("h5").compile(device).unwrap();
    let (x, good, bad) =
        (wave(&[2, WIDTH], 0.0), array(device, &[1i64, 0], &[2]), array(device, &[1i64, 9], &[2]));
    let feeds = [("h0", &x), ("at0", &good), ("at1", &good), ("at2", &bad), ("at3", &good), ("at4", &good)];
    assert_fails(compiled.run(&feeds).and_then(|outputs| outputs[0].1.to_vec::<f32>()), &["pick2", "9"]);
}

fn what_is_kept_for_shapes_is_bounded(device: Device) {
    let compiled = layers(2, |_| 0.5, |_| 0.25).compile(device).unwrap();
    let x = wave(&[1200, WIDTH], 0.0).to_device(device);
    let [first, second] = [1..600, 600..1200].map(|lengths| {
        lengths.for_each(|rows| _ = compiled.run(&[("h0", &x.slice(0, 0..rows).unwrap())]).unwrap());
        (compiled.plan_count(), compiled.pattern_count())
    });
    assert_eq!(first, second);
    compiled.release_caches();
    assert_eq!((compiled.plan_count(), compiled.pattern_count()), (0, 0));
}

/// On CUDA, these are planned ahead.
fn lengths_that_grow_by_equal_steps_are_right(device: Device) {
    let compiled = layers(4, |_| 0.5, |_| 0.25).compile(device).unwrap();
    for rows in (1..40).chain((0..30).rev().step_by(3)) {
        let x = wave(&[rows, WIDTH], 0.3);
        assert_close(&compiled.run(&[("h0", &x)]).unwrap()[0].1, &by_hand(&x, 4, |_| 0.5, |_| 0.25), 1e-5);
    }
}

/// On CUDA, the lengths between the first ones are planned ahead.
fn lengths_in_no_order_are_right(device: Device) {
    let compiled = layers(4, |_| 0.5, |_| 0.25).compile(device).unwrap();
    for rows in (1..150).map(|request| request * request * 7 % 53 + 1) {
        let x = wave(&[rows, WIDTH], 0.3);
        assert_close(&compiled.run(&[("h0", &x)]).unwrap()[0].1, &by_hand(&x, 4, |_| 0.5, |_| 0.25), 1e-5);
    }
}

on_each_device!(
    lengths_in_no_order_are_right,
    lengths_that_grow_by_equal_steps_are_right,
    layers_that_differ_in_weights_numbers_or_args_each_keep_their_own,
    a_new_length_plans_each_kind_of_layer_once,
    pieces_fuse_as_the_whole_graph_does,
    a_fault_in_a_repeated_layer_names_that_layers_node,
    what_is_kept_for_shapes_is_bounded,
);
