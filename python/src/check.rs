//! The dtype matrix. `ndgraph/_check.py` prepares its samples and its reference.

use ndgraph::{
    Args, DType, NDArray, Result,
    matrix::{Check, Layout},
    op::Sample,
};
use ndgraph_shape::error;
use pyo3::{prelude::*, types::PyDict};

use crate::{array::Array, failure::Outcome, inputs::Importer, process, values};

/// A shape, with its values unless they are to be random.
type SampleInput = (Vec<usize>, Option<Vec<f64>>);

/// Runs the dtype matrix of an op, and returns what failed. `reference` takes the inputs, and the args in JSON.
#[pyfunction]
pub fn check(
    py: Python<'_>,
    op: &str,
    device: &str,
    reference: Option<Py<PyAny>>,
    samples: Vec<(Vec<Option<SampleInput>>, Bound<'_, PyDict>)>,
    dtypes: Option<Vec<String>>,
    layout: Option<&str>,
) -> Outcome<Vec<String>> {
    let samples =
        samples.into_iter().map(|(inputs, args)| Ok(sample(inputs, values::args(op, Some(&args))?)));
    let samples = samples.collect::<Outcome<Vec<_>>>()?;
    Ok(process::detach(py, || {
        let mut check = Check::new().device(device.parse()?).rerun_hint(rerun_hint);
        check = samples.into_iter().fold(check, Check::sample);
        if let Some(dtypes) = dtypes {
            check = check.dtypes(dtypes.iter().map(|name| name.parse()).collect::<Result<Vec<_>>>()?);
        }
        if let Some(layout) = layout {
            check = check.layout(layout.parse()?);
        }
        if let Some(reference) = &reference {
            check =
                check.reference_with_absent_inputs(|inputs, args| call_reference(reference, inputs, args));
        }
        check.failures(op)
    })?)
}

fn sample(inputs: Vec<Option<SampleInput>>, args: Args) -> Sample {
    inputs.into_iter().fold(Sample::new().args(args), |sample, input| match input {
        Some((shape, Some(values))) => sample.values(&shape, values),
        Some((shape, None)) => sample.random(&shape),
        None => sample.absent(),
    })
}

fn rerun_hint(_op: &str, dtypes: &[DType], layout: Layout) -> String {
    format!("`dtypes={:?}, layout=\"{layout}\"`", Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())))
}

fn call_reference(reference: &Py<PyAny>, inputs: &[Option<NDArray>], args: &Args) -> Result<Vec<NDArray>> {
    let inputs = Vec::from_iter(inputs.iter().map(|input| input.clone().map(Array)));
    let args = Vec::from_iter(args.iter().map(|(name, value)| (name, value.to_string())));
    Python::attach(|py| {
        let call = || -> Outcome<_> {
            let results: Vec<Bound<'_, PyAny>> = reference.bind(py).call1((inputs, args))?.extract()?;
            results.iter().map(|result| Importer::default().array(result)).collect()
        };
        call().map_err(|failure| error!(Value, "{}", failure.0))
    })
}
