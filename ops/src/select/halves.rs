//! Running a kernel in a wider dtype: because the device has no other, or because its sums are long.

use std::sync::{Arc, LazyLock};

use crate::{prelude::*, run::Inputs};

/// The most terms that the kernels of windows add one after another in float32.
pub(crate) const LONGEST_WINDOW: usize = 4096;

/// `array` in the dtype that sums of it are held in: a half becomes float32. A constant is converted only once.
pub(crate) fn widened(scope: &mut Scope<'_>, array: &NDArray) -> Result<NDArray> {
    static WIDEN: LazyLock<Arc<Op>> = LazyLock::new(|| {
        Op::new("widen", "")
            .input(Input::new("x", DTypeSet::FLOAT))
            .map(|[x], _| Ok(x.cast(DType::Float32)))
            .into()
    });
    let is_wide = array.dtype() == array.dtype().accumulator();
    if is_wide { Ok(array.clone()) } else { scope.prepack(&WIDEN, array, &Args::new()) }
}

/// An op that applies `kernel` to its widened input, so that packing a constant leaves no other copy behind.
pub(super) fn widening(
    declare: fn() -> Op,
    kernel: impl Fn(&CpuKernel<'_>) -> Result<()> + Send + Sync + 'static,
) -> Arc<Op> {
    let kernel = Arc::new(declare().cpu(kernel));
    let compose = move |scope: &mut Scope<'_>, call: &Call<'_>| {
        let wide = widened(scope, call.array(0)?)?;
        scope.apply(&kernel, &[Some(&wide)], call.args().given(), &[])
    };
    declare().composite(compose).into()
}

/// Runs `action` on float64 copies of the floats among `inputs`, and rounds its result to the first one's dtype. That
/// keeps a kernel accurate that adds more than [`LONGEST_WINDOW`] terms one after another.
pub(crate) fn in_float64<const N: usize>(
    scope: &mut Scope<'_>,
    inputs: [Option<&NDArray>; N],
    destination: Option<&NDArray>,
    action: impl FnOnce(&mut Scope<'_>, [Option<&NDArray>; N]) -> Result<NDArray>,
) -> Result<NDArray> {
    let mut copies = inputs.map(|input| input.cloned());
    for copy in copies.iter_mut().flatten().filter(|copy| copy.dtype().is_float()) {
        *copy = scope.cast(copy, DType::Float64)?;
    }
    let result = action(scope, copies.each_ref().map(Option::as_ref))?;
    let dtype = inputs[0].map_or(DType::Float64, NDArray::dtype);
    let output = destination.cloned().map_or_else(|| scope.allocate(dtype, result.shape()), Ok)?;
    scope.copy_into(&result, &output).map(|()| output)
}

/// Applies a kernel op whose result has the first input's dtype, through the device's working dtype.
pub(crate) fn apply_kernel(
    scope: &mut Scope<'_>,
    op: &Arc<Op>,
    inputs: &[Option<&NDArray>],
    args: &Args,
    destination: Option<&NDArray>,
) -> Result<NDArray> {
    let half = inputs[0].map(NDArray::dtype).filter(|&dtype| dtype != scope.selector().working_dtype(dtype));
    let Some(half) = half else {
        return Ok(scope.apply(op, inputs, args, &[destination])?.remove(0));
    };
    let wide = inputs.iter().map(|input| input.map(|input| widened(scope, input)).transpose());
    let wide = wide.collect::<Result<Vec<_>>>()?;
    let result =
        scope.apply(op, &wide.iter().map(Option::as_ref).collect::<Inputs<'_>>(), args, &[])?.remove(0);
    let output = destination.cloned().map_or_else(|| scope.allocate(half, result.shape()), Ok)?;
    scope.copy_into(&result, &output)?;
    Ok(output)
}
