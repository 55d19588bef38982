//! Losses.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("NegativeLogLikelihoodLoss", |node| likelihood_loss(node, node.input(0)?)),
    ("SoftmaxCrossEntropyLoss", cross_entropy),
];

fn likelihood_loss(node: &Site<'_>, log_probs: Value) -> Result<Value> {
    let weights = node.optional_input(2).map(|weights| node.cast(weights, node.dtype(log_probs)));
    node.op("nll_loss", &[log_probs, node.input(1)?])
        .optional_input(weights.transpose()?)
        .optional_arg("reduction", node.optional_attribute::<&str>("reduction")?)
        .optional_arg("ignore_index", node.optional_attribute::<i64>("ignore_index")?)
        .add()
}

fn cross_entropy(node: &Site<'_>) -> Result<Value> {
    let scores = node.input(0)?;
    let dtype = node.dtype(scores);
    let log_probs =
        node.op("log_softmax", &[node.cast(scores, dtype.accumulator())?]).arg("axis", 1).add()?;
    if node.wants_output(1) {
        node.set_output(1, node.cast(log_probs, dtype)?);
    }
    node.cast(likelihood_loss(node, log_probs)?, dtype)
}
