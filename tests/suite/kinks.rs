//! Slopes where a function has a corner, which finite differences cannot check.

use ndgraph::{DType, Device, Extent, Graph, Node, call};

use crate::{
    onnx::model::{Message, Model, floats, node},
    support::{array, assert_close},
};

/// Asserts the slope of `y` by `x` at each of some points.
#[track_caller]
fn assert_slopes(graph: &Graph, device: Device, points_and_slopes: &[(f32, f32)]) {
    let (points, slopes): (Vec<_>, Vec<_>) = points_and_slopes.iter().copied().unzip();
    let compiled = graph.gradients("y", &["x"]).unwrap().compile(device).unwrap();
    let outputs = compiled.run(&[("x", &array(device, &points, &[points.len()]))]).unwrap();
    assert_close(&outputs[1].1, &array(Device::Cpu, &slopes, &[slopes.len()]), 1e-6);
}

fn of_node(node: Node) -> Graph {
    Graph::new().input("x", DType::Float32, [Extent::Any]).node(node)
}

fn of_onnx(nodes: &[Message], scalars: &[(&str, f32)]) -> Graph {
    let with = |model: Model, &(name, value): &(&str, f32)| model.with(floats(name, &[value], &[]));
    let model = scalars.iter().fold(Model::new(13, &["n"], nodes), with);
    Graph::load(model.save_in(tempfile::tempdir().unwrap().path())).unwrap()
}

fn clipping_has_a_slope_of_1_at_its_bounds(device: Device) {
    let slopes = [(-1.0, 0.0), (0.0, 1.0), (0.5, 1.0), (1.0, 1.0), (2.0, 0.0), (f32::NAN, 0.0)];
    let clip = |min: f64, max: f64| {
        of_node(Node::new("clip_by_value", &["x"], &["y"]).arg("min", min).arg("max", max))
    };
    assert_slopes(&clip(0.0, 1.0), device, &slopes);
    assert_slopes(&clip(1.0, 0.0), device, &[(0.0, 0.0), (1.0, 0.0)]);
    let computed = [node("Abs", &["one"], &["max"]), node("Clip", &["x", "zero", "max"], &["y"])];
    assert_slopes(&of_onnx(&computed, &[("zero", 0.0), ("one", 1.0)]), device, &slopes[..5]);

    // The bound is the float16 that is nearest to 0.1, which lies below it.
    let (args, one) =
        (ndgraph::Args::new().with("min", 0.1).with("wrt", [0]), array(device, &[ndgraph::f16::ONE], &[1]));
    let x = array(device, &[ndgraph::f16::from_f32(0.1)], &[1]);
    assert_close(&call("clip_by_value.gradient", &[&x, &x, &one], &args).unwrap()[0], &one, 0.0);
}

fn prelu_has_its_lower_slope_at_0(device: Device) {
    let graph = of_onnx(&[node("PRelu", &["x", "slope"], &["y"])], &[("slope", 0.25)]);
    assert_slopes(&graph, device, &[(-1.0, 0.25), (0.0, 0.25), (1.0, 1.0)]);
}

fn atan2_has_no_slope_at_the_origin(device: Device) {
    let graph =
        of_node(Node::new("atan2", &["x", "zero"], &["y"])).constant("zero", array(device, &[0f32], &[]));
    assert_slopes(&graph, device, &[(0.0, 0.0)]);
}

fn grid_sample_has_no_slope_on_its_outermost_pixels(device: Device) {
    for padding_mode in ["border", "reflection"] {
        let sample = Node::new("grid_sample", &["line", "grid"], &["y"])
            .arg("padding_mode", padding_mode)
            .arg("align_corners", true);
        let graph = of_node(Node::new("reshape", &["x"], &["grid"]).arg("shape", [1, -1, 1]))
            .constant("line", array(device, &[1f32, 5.0], &[1, 1, 2]))
            .node(sample);
        assert_slopes(&graph, device, &[(-1.0, 0.0), (0.0, 2.0), (1.0, 0.0)]);
    }
}

on_each_device!(
    grid_sample_has_no_slope_on_its_outermost_pixels,
    atan2_has_no_slope_at_the_origin,
    clipping_has_a_slope_of_1_at_its_bounds,
    prelu_has_its_lower_slope_at_0
);
