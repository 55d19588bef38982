//! Scaling arrays down by their average norm, or by the norm that several have together.

use super::reduction::axes;
use crate::{
    families::{lists::if_determined, wide::Wide},
    prelude::*,
};

fn max_norm(call: &Call<'_>) -> Result<f64> {
    let most: f64 = call.arg("max_norm")?;
    ensure!(most >= 0.0, Value, "`max_norm` must not be negative, but is {most}");
    Ok(most)
}

fn clip_by_average_norm(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, axes) = (call.array(0)?, axes(call)?);
    let count: f64 = axes.iter().map(|axis| x.shape()[axis].max(1) as f64).product();
    let args =
        Args::new().with("axes", axes.iter().collect::<Vec<_>>()).with("max_norm", max_norm(call)? * count);
    Ok([scope.call("clip_by_norm", &[x], &args)?])
}

fn clip_by_global_norm(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<Vec<NDArray>> {
    let (arrays, most) =
        (Vec::from_iter((0..).map_while(|position| inputs.optional(position))), max_norm(call)?);
    let norms =
        arrays.iter().map(|&x| scope.call("reduce_norm2", &[x], &Args::new())).collect::<Result<Vec<_>>>()?;
    let norms = scope.call("stack", &Vec::from_iter(&norms), &Args::new())?;
    let norm = scope.call("reduce_norm2", &[&norms], &Args::new())?;
    let scale = scope.map([&norm], |[norm]| norm.le(most).select(norm.constant(1.0), most / norm))?;
    arrays.into_iter().map(|x| scope.map([x, &scale], |[x, scale]| x * scale)).chain([Ok(norm)]).collect()
}

fn global_norm(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let arrays =
        Vec::from_iter((0..).map_while(|at| call.optional_array(at)).filter(|array| !array.is_empty()));
    let sums = match arrays[..] {
        [] => NDArray::scalar(0f64)?,
        _ => scope.selector().sums_of_squares(scope, &arrays)?,
    };
    let (sum, dtype) = (scope.call("reduce_sum", &[&sums], &Args::new())?, call.output(0)?.dtype);
    Ok([scope.map([&sum], |[sum]| sum.sqrt().cast(dtype))?])
}

fn global_norm_gradient(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<Gradients> {
    let (norm, dy) = (backward.result(scope, 0)?, backward.upstream(0)?);
    let factor = scope.map([&norm, &dy], |[norm, dy]| norm.ne(0.0).select(dy / norm, 0.0))?;
    let arrays = (0..).map_while(|position| backward.optional_array(position));
    arrays.map(|x| scope.map([x, &factor], |[x, factor]| (x * factor).cast(x.dtype())).map(Some)).collect()
}

declare_ops![
    Op::new("global_norm", "The 2-norm of all the arrays' elements together. Their dtypes may differ; it is float32 unless one is float64.")
        .input(Input::new("x", DTypeSet::FLOAT).repeated_with_any_dtypes())
        .shape(|call| {
            if let Some(other) = call.inputs().find(|input| !input.dtype.is_float()) {
                bail!(DType, "the arrays must be of floats, but one is {other}");
            }
            let is_wide = call.inputs().any(|input| input.dtype == DType::Float64);
            Ok(ArrayType::new(if is_wide { DType::Float64 } else { DType::Float32 }, Shape::default()))
        })
        .composite(global_norm)
        .gradient(global_norm_gradient)
        .sample(Sample::new().random(&[3, 5]).random(&[2]))
        .sample(Sample::new().random(&[7]).random(&[130, 130])),
    Op::new(
        "clip_by_average_norm",
        "x, scaled down wherever its 2-norm over some axes, divided by the number of those elements, is above max_norm."
    )
    .aliases(["clipbyavgnorm"])
    .input(Input::new("x", DTypeSet::FLOAT))
    .list("axes", "The axes that are taken together; none means all.")
    .arg(Param::float("max_norm", "The largest such quotient of the result.").required())
    .shape(|call| max_norm(call).and(if_determined(axes(call))).map(|_| call.input(0).clone()))
    .composite(clip_by_average_norm)
    .bp_with(Bp::new().upstream_at(1).aliases(["clipbyavgnorm_bp"]))
    .sample(Sample::new().random(&[6, 3]).arg("axes", 1).arg("max_norm", 1.3)),
    Op::new(
        "clip_by_global_norm",
        "The arrays, scaled down alike if the 2-norm of all their elements is above max_norm. The last output is that \
         norm, before scaling."
    )
    .input(Input::new("x", DTypeSet::FLOAT).repeated())
    .arg(Param::float("max_norm", "The largest norm of the results together.").required())
    .shape(|call| {
        let norm = ArrayType::new(call.input(0).dtype.accumulator(), Shape::default());
        max_norm(call).map(|_| call.inputs().cloned().chain([norm]).collect::<Vec<_>>())
    })
    .wide_composite(clip_by_global_norm)
    .sample(Sample::new().random(&[3, 5]).random(&[2]).arg("max_norm", 4))
    .sample(Sample::new().random(&[3]).arg("max_norm", 40)),
];
