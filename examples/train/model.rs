//! A convolution, an LSTM in both directions and a dense layer, trained by Adam on the CTC loss.

use ndgraph::{DType, Graph, NDArray, Node, Result, Training};

use super::data::{CLASSES, FEATURES, FRAMES, Random};

pub const BATCH: usize = 16;
const KERNEL: usize = 5;
const CHANNELS: usize = 32;
const HIDDEN: usize = 48;

/// Each one's name, its shape, and the number of values that it mixes, which scales its first values.
const WEIGHTS: [(&str, &[usize], usize); 7] = [
    ("filters", &[KERNEL, FEATURES, CHANNELS], KERNEL * FEATURES),
    ("filter_bias", &[CHANNELS], KERNEL * FEATURES),
    ("wx", &[2, CHANNELS, 4 * HIDDEN], HIDDEN),
    ("wr", &[2, HIDDEN, 4 * HIDDEN], HIDDEN),
    ("lstm_bias", &[2, 4 * HIDDEN], HIDDEN),
    ("dense", &[2 * HIDDEN, CLASSES], 2 * HIDDEN),
    ("dense_bias", &[CLASSES], 2 * HIDDEN),
];

/// From `x` to `logits`, and from there to `tokens` or, given labels, to `loss`.
pub fn network() -> Result<Graph> {
    let (mut graph, mut random) = (Graph::new(), Random(1 << 40));
    for (name, shape, fan_in) in WEIGHTS {
        let values = random.uniform(shape.iter().product());
        let values: Vec<_> = values.into_iter().map(|value| value / (fan_in as f32).sqrt()).collect();
        graph = graph.constant(name, NDArray::from_slice(&values, shape)?);
    }
    let convolution = Node::new("conv1d", &["x", "filters", "filter_bias"], &["filtered"]);
    let lstm = Node::new("lstm_layer", &["features", "wx", "wr", "lstm_bias"], &["states"]);
    // With its second output named, the backward pass reads that and does not compute it again.
    let losses =
        Node::new("ctc_loss", &["logits", "labels", "label_lengths", "steps"], &["losses", "slopes"]);
    Ok(graph
        .input("x", DType::Float32, [BATCH.into(), FRAMES.into(), FEATURES.into()])
        .input("labels", DType::Int64, [BATCH.into(), "labels".into()])
        .input("label_lengths", DType::Int64, [BATCH.into()])
        .constant("steps", NDArray::from_slice(&[FRAMES as i32 / 2; BATCH], &[BATCH])?)
        .node(convolution.arg("layout", "NWC").arg("strides", 2).arg("padding", KERNEL / 2))
        .node(Node::new("relu", &["filtered"], &["features"]))
        .node(lstm.arg("layout", "btf").arg("direction", "concat"))
        .node(Node::new("xw_plus_b", &["states", "dense", "dense_bias"], &["logits"]))
        .node(Node::new("ctc_greedy_decode", &["logits", "steps"], &["tokens"]).arg("time_major", false))
        .node(losses.arg("time_major", false))
        .node(Node::new("reduce_mean", &["losses"], &["loss"]))
        .output("tokens"))
}

pub fn training() -> Training {
    Training::new("adam").arg("lr", 0.01)
}
