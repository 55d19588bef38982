//! Matrix products and linear algebra.

use super::{Binding, OpRow, Outputs, row};

#[rustfmt::skip]
pub(super) static ROWS: &[OpRow] = &[
    row("matmul").i("transpose_x transpose_y transpose_result").t("alpha _"),
    row("tensormmul").i("axes_a# axes_b#"),
    row("xw_plus_b").i("transpose_w"),
    row("matrix_band_part").i("lower upper"),
    row("triu").i("diagonal").then(triu),
];

/// A vector stands for the square matrix that has it in every row.
fn triu(mut binding: Binding<'_, '_>) -> Outputs {
    let (x, is_gradient) = (binding.input(0)?, binding.is_gradient());
    if x.rank() != Some(1) {
        return binding.emit();
    }
    binding.inputs[0] = Some(x.binary("broadcast_to", x.apply("shape_of").apply_with("tile", "repeats", 2)));
    binding
        .emit_then(|_, output| if is_gradient { output.apply_with("reduce_sum", "axes", 0) } else { output })
}
