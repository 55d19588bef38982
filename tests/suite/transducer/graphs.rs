//! The losses and the decoder in graphs.

use ndgraph::{DType, Device, Extent, Graph, NDArray, Node, TransducerDecoding};
use ndgraph_graph::Outline;

use super::{values, vector};
use crate::{
    gradients::noise,
    modes::InEveryMode,
    support::{array, assert_close},
};

const WEIGHTS: [&str; 4] = ["f", "g", "weight", "bias"];

/// A graph that takes `feeds`, and gives `losses` and their gradients by [`WEIGHTS`].
fn differentiated(feeds: &[(&str, &NDArray)], nodes: impl IntoIterator<Item = Node>) -> Graph {
    let declare = |graph: Graph, (name, feed): &(&str, &NDArray)| {
        graph.input(*name, feed.dtype(), feed.shape().iter().map(|&extent| Extent::Fixed(extent)))
    };
    let graph = nodes.into_iter().fold(feeds.iter().fold(Graph::new(), declare), Graph::node);
    graph.output("losses").gradients("losses", &WEIGHTS).unwrap()
}

fn fused() -> Node {
    Node::new("transducer_joint_loss", &["f", "g", "weight", "bias", "labels", "f_len", "y_len"], &["losses"])
}

fn named(arrays: &[NDArray; 7]) -> Vec<(&str, &NDArray)> {
    WEIGHTS.into_iter().chain(["labels", "f_len", "y_len"]).zip(arrays).collect()
}

fn the_widest_band_and_the_fused_loss_have_the_same_gradients(device: Device) {
    let arrays = [
        noise(device, &[2, 5, 6], 1),
        noise(device, &[2, 4, 6], 2),
        noise(device, &[9, 6], 3),
        noise(device, &[9], 4),
        array(device, &[1, 5, 2, 3, -1, -1], &[2, 3]),
        vector(device, &[5, 3]),
        vector(device, &[3, 1]),
    ];
    let pruned = [
        Node::new(
            "simple_transducer_loss",
            &["f", "g", "labels", "f_len", "y_len"],
            &["simple", "blanks", "others"],
        ),
        Node::new("transducer_prune_ranges", &["blanks", "others", "f_len", "y_len"], &["starts"])
            .arg("width", 4),
        Node::new("transducer_prune_gather", &["g", "starts"], &["kept"]).arg("width", 4),
        Node::new("expand_dims", &["f"], &["frames"]).arg("axis", 2),
        Node::new("add", &["frames", "kept"], &["sums"]),
        Node::new("relu", &["sums"], &["hidden"]),
        Node::new("xw_plus_b", &["hidden", "weight", "bias"], &["x"]).arg("transpose_w", true),
        Node::new("pruned_transducer_loss", &["x", "labels", "f_len", "y_len", "starts"], &["losses"]),
    ];
    let feeds = named(&arrays);
    let [pruned, fused] = [differentiated(&feeds, pruned), differentiated(&feeds, [fused()])]
        .map(|graph| graph.in_every_mode(device).unwrap().run(&feeds).unwrap());
    assert_eq!(pruned.len(), 1 + WEIGHTS.len());
    pruned.iter().zip(&fused).for_each(|(pruned, fused)| assert_close(&pruned.1, &fused.1, 1e-10));
}

/// Both passes compute the same tiles, which a plan must not take for work to do once.
fn a_plan_of_the_fused_loss_does_not_keep_its_logits(device: Device) {
    let [batch, frames, steps, classes] =
        if device == Device::Cpu { [8, 100, 50, 1000] } else { [32, 500, 100, 1000] };
    let like = |value: NDArray, shape: &[usize]| value.broadcast_to(shape).unwrap();
    let (floats, ints) = (
        |shape: &[usize]| like(array(device, &[0f32], &[]), shape),
        |shape: &[usize]| like(array(device, &[1], &[]), shape),
    );
    let arrays = [
        floats(&[batch, frames, 16]),
        floats(&[batch, steps, 16]),
        floats(&[classes, 16]),
        floats(&[classes]),
        ints(&[batch, steps - 1]),
        ints(&[batch]),
        ints(&[batch]),
    ];
    for with_grad in [true, false] {
        let graph = differentiated(&named(&arrays), [fused().arg("with_grad", with_grad)]);
        let outline = graph.compile(device).unwrap().outline(&named(&arrays)).unwrap();
        let [Outline::Planned { arena_bytes, .. }] = outline[..] else { panic!("it is not one plan") };
        assert!(arena_bytes < batch * frames * steps * classes * size_of::<f32>() / 3, "{arena_bytes}");
    }
}

fn decoding_is_one_plan(device: Device) {
    // A label makes itself unlikely, and the blank never is.
    let penalties = array(Device::Cpu, &[0f32, 0.0, 0.0, 0.0, -9.0, 0.0, 0.0, 0.0, -9.0], &[3, 3]);
    let predictor = Graph::new()
        .input("labels", DType::Int64, ["batch".into()])
        .constant("penalties", penalties)
        .node(Node::new("gather", &["penalties", "labels"], &["g"]))
        .output("g");
    let joint = ["f", "g"]
        .into_iter()
        .fold(Graph::new(), |graph, name| graph.input(name, DType::Float32, ["batch".into(), 3.into()]))
        .node(Node::new("add", &["f", "g"], &["scores"]))
        .output("scores");
    let decoder = TransducerDecoding::new().max_symbols(2).window(2).graph(&predictor, &joint).unwrap();

    let (blank, one, two, both) = ([1f32, 0.0, 0.0], [1.0, 2.0, 0.0], [1.0, 0.0, 3.0], [1.0, 5.0, 4.0]);
    let f = array(
        device,
        [[one, one, blank, two], [blank, blank, both, one]].as_flattened().as_flattened(),
        &[2, 4, 3],
    );
    let feeds = [("f", &f), ("f_len", &vector(device, &[4, 3]))];
    let decoder = decoder.in_every_mode(device).unwrap();
    let outputs = Vec::from_iter(decoder.run(&feeds).unwrap().iter().map(|output| values(&output.1)));
    let padded = |rows: [[f64; 2]; 2]| rows.map(|row| [&row[..], &[-1.0; 6]].concat()).concat();
    let (labels, frames) = (padded([[1.0, 2.0], [1.0, 2.0]]), padded([[0.0, 3.0], [2.0, 2.0]]));
    assert_eq!(outputs, [labels, frames, vec![2.0, 2.0], vec![5.0, 9.0]]);
    assert!(matches!(decoder.outline(&feeds).unwrap()[..], [Outline::Planned { .. }]));
}

on_each_device!(
    the_widest_band_and_the_fused_loss_have_the_same_gradients,
    a_plan_of_the_fused_loss_does_not_keep_its_logits,
    decoding_is_one_plan,
);
