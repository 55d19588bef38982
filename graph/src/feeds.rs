//! Matching a run's arrays to a graph's declared inputs and variables.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{Result, bail, did_you_mean, ensure};

use crate::definition::{Extent, GraphInput};

/// The array for each of `inputs` that is fed.
pub(crate) fn bind<'a>(
    inputs: &[GraphInput],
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
    Ok(bound)
}

/// Fails unless `array` is fit to feed `input`.
pub(crate) fn check(input: &GraphInput, array: &NDArray) -> Result<()> {
    bind(std::slice::from_ref(input), &[(&input.name, array)]).map(drop)
}

/// Fails if there are any `missing` inputs.
pub(crate) fn refuse_missing<'a>(missing: impl Iterator<Item = &'a GraphInput>) -> Result<()> {
    let missing: Vec<_> = missing.map(describe_input).collect();
    ensure!(missing.is_empty(), Value, "missing input {}", missing.join(", "));
    Ok(())
}

/// Checks that `given` can become the value of the variable `name`, which is now `current`.
pub(crate) fn check_variable(name: &str, current: &NDArray, given: &NDArray) -> Result<()> {
    let (current, given) = (current.shape_info(), given.shape_info());
    ensure!(
        given.dtype() == current.dtype(),
        DType,
        "variable `{name}` is {current}, so it cannot become {given}"
    );
    ensure!(
        given.shape() == current.shape(),
        Shape,
        "variable `{name}` is {current}, so it cannot become {given}"
    );
    Ok(())
}

pub(crate) fn describe_input(input: &GraphInput) -> String {
    format!("`{}` ({}{})", input.name, input.dtype, input.shape.as_deref().map(describe).unwrap_or_default())
}

fn describe(shape: &[Extent]) -> String {
    format!("[{}]", Vec::from_iter(shape.iter().map(Extent::to_string)).join(", "))
}
