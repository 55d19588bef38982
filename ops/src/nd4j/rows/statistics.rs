//! Segments and statistics.

use ndgraph_shape::{DType, ensure};

use super::{Binding, OpRow, Outputs, row, with_vector};
use crate::nd4j::codes;

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("unsorted_segment_sum unsorted_segment_max unsorted_segment_min unsorted_segment_mean").i("count").then(segments),
    row("unsorted_segment_prod unsorted_segment_sqrt_n").i("count").then(segments),
    row("segment_sum segment_max segment_min segment_mean segment_prod").then(segments),
    row("argamax argamin").i("axes...").b("keep_dims"),
    row("norm").i("axes...").then(norm),
    row("reduce_dot").i("axes...").t("keep_dims").b("keep_dims"),
    row("sufficient_statistics").t("shift").then(in_floats),
    row("normalize_moments").t("shift"),
    row("nth_element").i("descending"),
    row("percentile").i("axes...").t("q interpolation=lower|higher|nearest keep_dims"),
    row("in_top_k").i("k"),
    row("histogram histogram_fixed_width").i("bins"),
    row("bincount").then(bincount),
    row("confusion_matrix").i("count").then(confusion_matrix),
    row("dynamic_partition").i("count"),
    // SameDiff writes the number of arrays.
    row("dynamic_stitch").i("_").then(dynamic_stitch),
];

/// Ids in a row or a column count as a vector if there is one for each slice of x.
fn segments(binding: Binding<'_, '_>) -> Outputs {
    let extents = binding.input(0)?.extents().zip(binding.input(1)?.extents());
    let is_one_for_each = extents.is_some_and(|(x, ids)| x.first() == Some(&ids.iter().product()));
    if is_one_for_each { with_vector::<1>(binding) } else { binding.emit() }
}

/// The first half of the inputs are indices.
fn dynamic_stitch(mut binding: Binding<'_, '_>) -> Outputs {
    let count = binding.inputs.len() / 2;
    for indices in binding.inputs[..count].iter_mut().flatten() {
        *indices = indices.integers("indices")?;
    }
    binding.emit()
}

fn in_floats(mut binding: Binding<'_, '_>) -> Outputs {
    binding.inputs[0] = Some(binding.input(0)?.float());
    binding.emit()
}

/// The first tArg says which norm: Frobenius, Euclidean, 1, 2, infinity, or else that of the second tArg.
fn norm(binding: Binding<'_, '_>) -> Outputs {
    let t_args = &binding.translation.t;
    let p = match t_args.required(0, "the kind of norm")? as i64 {
        0 | 1 | 3 => 2.0,
        2 => 1.0,
        4 => f64::INFINITY,
        _ => t_args.required(1, "the power")?,
    };
    in_floats(binding.or("p", p))
}

/// Three inputs are the values and the two lengths. Counts are int32, unless the third iArg gives another dtype.
fn bincount(mut binding: Binding<'_, '_>) -> Outputs {
    let translation = binding.translation;
    if binding.inputs.len() == 3 {
        binding.inputs.insert(1, None);
    }
    // An empty array stands for no weights, as in TensorFlow.
    if let Some(weights) = binding.inputs.get_mut(1) {
        weights
            .take_if(|weights| weights.shape().is_some_and(|shape| shape.element_count().known() == Some(0)));
    }
    for (position, name) in ["min_length", "max_length"].into_iter().enumerate() {
        translation
            .i
            .get(position)
            .filter(|&length| length >= 0)
            .into_iter()
            .for_each(|length| binding.set(name, length));
    }
    let counted = translation.i.get(2).map_or(Ok(DType::Int32), codes::dtype)?;
    let dtype = binding.input(1).map_or(counted, |weights| weights.dtype());
    binding.emit_then(|_, counts| counts.cast(dtype))
}

/// The result is int64, whatever the weights are, unless a dArg gives another dtype.
fn confusion_matrix(mut binding: Binding<'_, '_>) -> Outputs {
    let (translation, count) = (binding.translation, binding.inputs.len());
    ensure!(count >= 2, Value, "it takes labels and predictions, but has {count} inputs");
    let dtype = translation.d.get(0).unwrap_or(DType::Int64);
    for (position, input) in binding.inputs.iter_mut().enumerate() {
        *input = input.map(|input| input.cast(if position < 2 { DType::Int64 } else { dtype }));
    }
    binding.emit_then(|_, counts| counts.cast(dtype))
}
