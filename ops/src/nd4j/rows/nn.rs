//! Activations, normalization and attention.

use ndgraph_shape::{AxisSet, normalize_axis};

use super::{Binding, OpRow, Outputs, row, with_vector};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("elu lrelu").t("alpha"),
    row("relu relu6").t("cutoff"),
    row("relu_layer").t("cutoff").then(with_vector::<2>),
    row("thresholdedrelu").t("threshold"),
    row("ismax").i("axes...").then(is_max),
    row("prelu").then(prelu),
    row("softmax log_softmax").i("axis"),
    row("biasadd").b("channels_first"),
    row("standardize").i("axes..."),
    // ND4J adds 1e-12 to the standard deviation.
    row("layer_norm").i("axes...").b("channels_first").then(|binding| binding.or("channels_first", true).or("epsilon", 1e-24).emit()),
    row("batchnorm").i("_ _ axes...").t("epsilon").then(batchnorm),
    row("fused_batch_norm").i("layout=NHWC|NCHW training").t("epsilon"),
    row("lrn").i("depth").t("bias alpha beta"),
    row("dot_product_attention multi_head_dot_product_attention").i("scaled with_weights"),
];

/// An axis of 0 or less counts back from the last, which is 0, and an axis may be named twice.
fn prelu(binding: Binding<'_, '_>) -> Outputs {
    let mut axes = binding.translation.i.rest(0).to_vec();
    for axis in axes.iter_mut().filter(|axis| **axis <= 0) {
        *axis = normalize_axis(axis.saturating_sub(1), binding.input(0)?.known_rank()?)? as i64;
    }
    axes.sort_unstable();
    axes.dedup();
    binding.or("shared_axes", axes).emit()
}

/// The parameters may have the rank of x, with extent 1 on the axes that they do not span.
fn batchnorm(mut binding: Binding<'_, '_>) -> Outputs {
    if let Some(rank) = binding.input(0)?.rank() {
        let axes = binding.args.get("axes").map_or(Ok(vec![-1]), |axes| axes.parse())?;
        let others: Vec<_> = AxisSet::new(&axes, rank)?.complement(rank).iter().collect();
        for position in 1..binding.inputs.len() - usize::from(binding.is_gradient()) {
            let Ok(parameter) = binding.input(position) else { continue };
            if axes.len() == 1 && parameter.is_row_or_column() {
                binding.reshape_input(position, parameter.reshape(&[-1]));
            } else if parameter.rank() == Some(rank) && !others.is_empty() {
                binding.reshape_input(position, parameter.apply_with("squeeze", "axes", &others[..]));
            }
        }
    }
    if let [Some(0), Some(1..)] = [0, 1].map(|position| binding.translation.i.get(position)) {
        binding.inputs.insert(binding.inputs.len().min(3), None);
    }
    binding.emit()
}

/// A scalar has an axis 0.
fn is_max(mut binding: Binding<'_, '_>) -> Outputs {
    if binding.input(0)?.rank() == Some(0) {
        binding.args = binding.args.without("axes");
    }
    binding.emit()
}
