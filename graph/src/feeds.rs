//! Matching a run's arrays to a graph's declared inputs.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Result, bail, did_you_mean, ensure};

use crate::{Extent, Graph, GraphInput};

/// The array for each of `inputs`. Only those that are `needed` must be given.
pub(crate) fn bind<'a>(
    inputs: &[GraphInput],
    needed: &[bool],
    feeds: &[(&str, &'a NDArray)],
) -> Result<Vec<Option<&'a NDArray>>> {
    let mut bound = vec![None; inputs.len()];
    let mut dimensions: Vec<(&str, usize, &str)> = Vec::new();
    for &(name, array) in feeds {
        let Some(position) = inputs.iter().position(|input| input.name == name) else {
            let names = || inputs.iter().map(|input| input.name.as_str());
            bail!(
                Name,
                "the graph has no input `{name}` (its inputs are {:?}){}",
                names().collect::<Vec<_>>(),
                did_you_mean(name, names())
            );
        };
        ensure!(bound[position].replace(array).is_none(), Value, "input `{name}` is given twice");
        let GraphInput { dtype, shape, .. } = &inputs[position];
        let given = array.dtype();
        ensure!(
            given == *dtype,
            DType,
            "input `{name}` must be {dtype}, but is {given}; convert it first, as NumPy's astype(\"{dtype}\") does"
        );
        let Some(declared) = shape else { continue };
        let fits = |(declared, &extent): (&Extent, &usize)| !matches!(declared, Extent::Fixed(fixed) if *fixed != extent);
        let all_fit = declared.len() == array.rank() && declared.iter().zip(array.shape()).all(fits);
        ensure!(
            all_fit,
            Shape,
            "input `{name}` must have shape {}, but has {:?}",
            describe(declared),
            array.shape()
        );
        for (declared, &extent) in declared.iter().zip(array.shape()) {
            let Extent::Named(dimension) = declared else { continue };
            match dimensions.iter().find(|known| known.0 == dimension) {
                Some(&(_, earlier, other)) => {
                    ensure!(
                        earlier == extent,
                        Shape,
                        "dimension `{dimension}` is {earlier} in input `{other}`, but {extent} in input `{name}`"
                    );
                }
                None => dimensions.push((dimension, extent, name)),
            }
        }
    }
    let missing =
        inputs.iter().zip(needed).zip(&bound).filter(|((_, needed), array)| **needed && array.is_none());
    let missing: Vec<_> = missing
        .map(|((input, _), _)| {
            format!(
                "`{}` ({}{})",
                input.name,
                input.dtype,
                input.shape.as_deref().map(describe).unwrap_or_default()
            )
        })
        .collect();
    ensure!(missing.is_empty(), Value, "missing input {}", missing.join(", "));
    Ok(bound)
}

/// Fails unless `array` is fit to feed `input`.
pub(crate) fn check(input: &GraphInput, array: &NDArray) -> Result<()> {
    bind(std::slice::from_ref(input), &[true], &[(&input.name, array)]).map(drop)
}

/// The constant of `graph` that serves when `input` is not fed, which must be fit to feed it.
pub(crate) fn default_of(input: &GraphInput, graph: &Graph) -> Result<Option<NDArray>> {
    let Some(name) = &input.default else { return Ok(None) };
    let Some((_, array)) = graph.constants.iter().find(|constant| constant.0 == *name) else {
        bail!(Name, "the default `{name}` of input `{}` is not a constant", input.name);
    };
    check(input, array).map_err(|error| error.context(format_args!("default `{name}`")))?;
    Ok(Some(array.clone()))
}

fn describe(shape: &[Extent]) -> String {
    format!("[{}]", shape.iter().map(Extent::to_string).collect::<Vec<_>>().join(", "))
}
