//! The two passes of batch normalisation, forward or backward: sums over each channel, and then a formula whose
//! coefficients follow from them.

use ndgraph_kernels::{expr::Builder, reduce::rows::RowFormula};

use super::{kernels::channel_sums, on_line};
use crate::prelude::*;

/// What the sums give for each channel.
pub(super) struct Coefficients<'e> {
    /// The first output is `x` on this [`line`](super::line), plus `dy` times `scale`.
    pub line: [Expr<'e>; 3],
    pub scale: Option<Expr<'e>>,
    /// The other outputs.
    pub results: [Expr<'e>; 2],
}

/// From the centre, two more vectors, and the sums of [`channel_sums`].
pub(super) type Finish<'a> = &'a dyn for<'e> Fn([Expr<'e>; 5]) -> Coefficients<'e>;

/// The call's three outputs. `arrays` holds x and perhaps dy, and the first of the `[C]` vectors is the centre of the sums.
pub(super) fn run(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    arrays: &[&NDArray],
    vectors: [&NDArray; 3],
    finish: Finish<'_>,
) -> Result<[NDArray; 3]> {
    let (x, channels) = (arrays[0], arrays[0].shape()[1]);
    let spanning: Extents = (0..x.rank()).map(|axis| if axis == 1 { channels } else { 1 }).collect();
    let is_rows = !x.is_empty() && x.len() > channels && scope.selector().sums_channels_as_rows(x);
    let own_sums =
        (!is_rows).then(|| channel_sums(scope, x, arrays.get(1).copied(), Some(vectors[0]))).transpose()?;
    let vectors =
        vectors.into_iter().chain(own_sums.iter().flatten()).map(|vector| vector.reshape(&spanning));
    let vectors = vectors.collect::<Result<Vec<_>>>()?;
    let inputs = Vec::from_iter(vectors.iter().chain(arrays.iter().copied().filter(|_| is_rows)));

    let builder = Builder::default();
    let given = Vec::from_iter(inputs.iter().map(|input| builder.input(input.dtype())));
    let wide = if is_rows { x.dtype().accumulator() } else { DType::Float64 };
    let mut values = Vec::from_iter(given.iter().map(|value| value.cast(wide)));
    if is_rows {
        let deviation = values[3] - values[0];
        // The terms of a gradient cancel, so float32 would lose digits that a float32 parameter's gradient shows.
        let (weight, summed_in) = values.get(4).map_or((deviation, wide), |&dy| (dy, DType::Float64));
        let sums = [weight, weight * deviation].map(|term| term.cast(summed_in).total(Combiner::Sum));
        values.splice(3.., sums.map(|sum| sum.cast(wide)));
    }
    let Coefficients { line, scale, results } = finish(std::array::from_fn(|at| values[at]));
    let formula = builder.finish(&Vec::from_iter(results.into_iter().chain(line).chain(scale)))?;
    let results = if is_rows {
        let results = formula
            .output_dtypes()
            .map(|dtype| scope.allocate(dtype, &spanning))
            .collect::<Result<Vec<_>>>()?;
        let rows = RowFormula::new(formula, x.shape(), AxisSet::new(&[1], x.rank())?.complement(x.rank()));
        scope.rows_into(rows, &inputs, &results).map(|()| results)?
    } else {
        scope.map_formula(formula, &inputs)?.into_vec()
    };

    let y = match call.destination(0) {
        Some(destination) => destination.clone(),
        None => scope.allocate_like(x.dtype(), x.shape(), [x].into_iter())?,
    };
    let [centre, slope, offset] = [2, 3, 4].map(|position| &results[position]);
    match arrays.get(1).copied().zip(results.get(5)) {
        Some((dy, scale)) => {
            scope.map_into(&y, [dy, scale, x, centre, slope, offset], |[dy, scale, rest @ ..]| {
                dy * scale + on_line(rest)
            })?
        }
        None => scope.map_into(&y, [x, centre, slope, offset], on_line)?,
    }
    Ok([y, results[0].reshape(&[channels])?, results[1].reshape(&[channels])?])
}
