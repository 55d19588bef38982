//! The usual losses, as nodes at the end of a model.

use std::{fmt, str::FromStr};

use ndgraph_ops::{Args, Registry};
use ndgraph_shape::{DType, Error, Result, did_you_mean, ensure, error};

use super::builder::{Builder, Term};
use crate::{
    definition::{Extent, Graph, GraphInput},
    options::named,
};

pub(super) const NAME: &str = "loss";
/// The label of a place that does not count, such as padding. It is PyTorch's.
const IGNORED_LABEL: i64 = -100;

named! {
    /// How a prediction is compared with its target. Each is a mean over the batch.
    Loss, "loss" {
        /// Of logits whose last axis is the class, against int64 labels without that axis. Labels of -100 do not count.
        CrossEntropy "cross_entropy",
        /// Of logits, against probabilities of the same shape.
        BinaryCrossEntropy "binary_cross_entropy",
        /// Against values of the same shape.
        MeanSquaredError "mean_squared_error",
    }
}

impl Graph {
    /// This graph with a value called `loss`, which compares the value `prediction` with the value `target`. If there
    /// is no `target` yet, it is added as an input.
    pub fn with_loss(self, loss: Loss, prediction: &str, target: &str) -> Result<Self> {
        let (linker, mut builder) = (self.link(Registry::global())?, Builder::new(self, NAME));
        ensure!(
            !linker.contains(NAME),
            Name,
            "the graph has a value called `{NAME}` already; train on that, and add no other"
        );
        let (dtype, rank) = (linker.dtype(prediction)?, linker.shape(prediction)?.map(|shape| shape.len()));
        let misfit =
            |wanted| format!("`{prediction}` is {}, but {loss} takes {wanted}", linker.describe(prediction));
        let dtype =
            dtype.filter(|dtype| dtype.is_float()).ok_or_else(|| error!(DType, "{}", misfit("floats")))?;
        let prediction = builder.cast(&Term::new(prediction, dtype), dtype.accumulator());
        let (target_dtype, target_rank) = match (loss, rank) {
            (Loss::CrossEntropy, Some(rank @ 2..)) => (DType::Int64, Some(rank - 1)),
            (Loss::CrossEntropy, _) => return Err(error!(Shape, "{}", misfit("two axes or more"))),
            _ => (prediction.dtype, rank),
        };
        if !linker.contains(target) {
            let shape = target_rank.map(|rank| vec![Extent::Any; rank]);
            let input = GraphInput { name: target.into(), dtype: target_dtype, shape, default: None };
            builder.graph.inputs.push(input);
        }
        let target = Term::new(target, linker.dtype(target).ok().flatten().unwrap_or(target_dtype));
        let result = Term::new(NAME, prediction.dtype);
        if let (Loss::CrossEntropy, Some(last)) = (loss, target_rank) {
            let log_probs = builder.call("log_softmax", &[&prediction], Args::new());
            let classes_second = Vec::from_iter([0, last].into_iter().chain(1..last));
            let log_probs =
                builder.call("permute", &[&log_probs], Args::new().with("permutation", classes_second));
            let args = Args::new().with("ignore_index", IGNORED_LABEL);
            builder.node("nll_loss", &[&log_probs, &target], args, &[&result]);
        } else {
            let op =
                if loss == Loss::MeanSquaredError { "mean_sqerr_loss" } else { "sigm_cross_entropy_loss" };
            let (weight, target) = (builder.number(1.0, result.dtype)?, builder.cast(&target, result.dtype));
            builder.node(op, &[&prediction, &weight, &target], Args::new(), &[&result]);
        }
        builder.graph.link(Registry::global()).map(|_| builder.graph)
    }
}
