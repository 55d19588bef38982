//! Activations, normalization and attention.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("elu lrelu").t("alpha"),
    row("relu relu6").t("cutoff"),
    row("prelu").i("shared_axes..."),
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

fn batchnorm(mut binding: Binding<'_, '_>) -> Outputs {
    if let [Some(0), Some(1..)] = [0, 1].map(|position| binding.translation.i.get(position)) {
        binding.inputs.insert(binding.inputs.len().min(3), None);
    }
    binding.emit()
}
