//! Softmax and layer normalisation, as row formulas.

pub(crate) mod cpu;
pub mod cuda;

use ndgraph_shape::{AxisSet, Order, Result, ShapeInfo};

use crate::{
    expr::Builder,
    reduce::{Combiner, rows::RowFormula},
};

/// A row formula that has hand-written loops on the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Known {
    Softmax { log: bool },
    LayerNorm { epsilon: f64 },
}

impl Known {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Softmax { .. } => "softmax_rows",
            Self::LayerNorm { .. } => "layer_norm_rows",
        }
    }

    /// Whether the operands are dense, `axes` are the last, and the parameters span just those.
    pub(crate) fn fits(operands: &[&ShapeInfo], axes: AxisSet) -> bool {
        let [x, parameters @ .., _] = operands else { return false };
        let first = x.rank() - axes.iter().count();
        let row = &x.shape()[first..];
        let spans_row = |parameter: &&ShapeInfo| {
            parameter.shape().ends_with(row) && parameter.len() == row.iter().product::<usize>()
        };
        axes.iter().eq(first..x.rank())
            && operands.iter().all(|operand| operand.is_dense(Order::C))
            && parameters.iter().all(spans_row)
    }
}

/// `softmax`, or `log_softmax`, over `axes` of an array like `x`.
pub fn softmax(x: &ShapeInfo, axes: AxisSet, log: bool) -> Result<RowFormula> {
    let builder = Builder::default();
    let wide = builder.input(x.dtype()).cast(x.dtype().accumulator());
    let shifted = wide - wide.total(Combiner::Max);
    let term = shifted.exp();
    let result = if log {
        // The maximum's term is 1, which would swallow tiny ones, so ones are counted apart from the rest.
        let one = shifted.eq(0.0).cast(wide.dtype());
        shifted - (one.total(Combiner::Sum) - 1.0 + (term - one).total(Combiner::Sum)).log1p()
    } else {
        term * (1.0 / term.total(Combiner::Sum))
    };
    let formula = builder.finish(&[result.stored_as(x.dtype())])?;
    Ok(RowFormula::new(formula, x.shape(), axes).known_as(Known::Softmax { log }))
}

/// Normalises an array like `x` over `axes`, and applies a gain and perhaps a bias, which are its other inputs.
pub fn layer_norm(x: &ShapeInfo, axes: AxisSet, has_bias: bool, epsilon: f64) -> Result<RowFormula> {
    let (builder, dtype) = (Builder::default(), x.dtype());
    let (value, gain, bias) =
        (builder.input(dtype), builder.input(dtype), has_bias.then(|| builder.input(dtype)));
    let count = axes.iter().map(|axis| x.shape()[axis] as f64).product::<f64>();
    // Centring before squaring keeps the variance of rows with a large mean.
    let mut centred = value - value.total(Combiner::Sum) / count;
    let mut variance = (centred * centred).total(Combiner::Sum) / count;
    // The mean's own rounding error would be scaled up with the rest. Halves are too coarse for it to show.
    if dtype == dtype.accumulator() {
        let error = centred.total(Combiner::Sum) / count;
        (centred, variance) = (centred - error, (variance - error * error).max(0.0));
    }
    let scaled = centred * (1.0 / (variance + epsilon).sqrt() * gain);
    let formula = builder.finish(&[bias.map_or(scaled, |bias| scaled + bias).stored_as(dtype)])?;
    Ok(RowFormula::new(formula, x.shape(), axes).known_as(Known::LayerNorm { epsilon }))
}
