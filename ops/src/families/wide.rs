//! Composites that compute halves in float32, so that each result is rounded once.

use crate::prelude::*;

/// A call's inputs, each in its accumulator dtype.
pub(super) struct Wide(Vec<Option<NDArray>>);

impl Wide {
    /// The first `N` inputs, which must be required ones.
    pub fn first<const N: usize>(&self) -> Result<[&NDArray; N]> {
        let arrays: Vec<_> = self.0.iter().take(N).flatten().collect();
        arrays.try_into().map_err(|_| error!(Value, "one of the first {N} inputs is missing"))
    }

    pub fn required(&self, position: usize) -> Result<&NDArray> {
        self.optional(position).ok_or_else(|| error!(Value, "input {position} is missing"))
    }

    pub fn optional(&self, position: usize) -> Option<&NDArray> {
        self.0.get(position)?.as_ref()
    }
}

impl Op {
    /// A composite on widened inputs. Its results are converted and reshaped to the types that the shape rule gave.
    pub(super) fn wide_composite<T: IntoIterator<Item = NDArray>>(
        self,
        compose: impl Fn(&mut Scope<'_>, &Call<'_>, &Wide) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        self.composite(move |scope, call| {
            let widen =
                |input: &Option<&NDArray>| input.map(|x| scope.cast(x, x.dtype().accumulator())).transpose();
            let inputs = Wide(call.arrays.iter().map(widen).collect::<Result<_>>()?);
            let results = compose(scope, call, &inputs)?;
            let narrow = |(result, output): (NDArray, &ArrayType)| {
                let result = scope.cast(&result, output.dtype)?;
                scope.reshape(&result, &output.shape.extents()?)
            };
            results.into_iter().zip(call.outputs).map(narrow).collect::<Result<Vec<_>>>()
        })
    }
}

/// The args of a reduction over `axes` that keeps them.
pub(super) fn keeping(axes: AxisSet) -> Args {
    Args::new().with("axes", axes.iter().collect::<Vec<_>>()).with("keep_dims", true)
}
