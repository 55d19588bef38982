//! The reference cases that call a named op by position, each as the one node of a file.

use ndgraph::{DType, Device, NDArray, Registry, Result};
use ndgraph_ops::matrix::{disagreement, tolerance};

use super::file::{Field, File};
use crate::reference::{Case, cases};

const DECLARABLE: u8 = 21;
/// The code of a dtype that the file leaves open.
const INHERITED: u8 = 0;

fn code(dtype: DType) -> u8 {
    (0..u8::MAX).find(|&code| ndgraph_ops::nd4j::dtype(code.into()).ok() == Some(dtype)).unwrap()
}

fn vector<T, const N: usize>(values: Vec<T>, bytes: impl Fn(T) -> [u8; N]) -> Field {
    Field::Vector(values.len(), values.into_iter().flat_map(bytes).collect())
}

/// Integers are stored, as shapes and axes usually are. Returns whether `array` is a placeholder instead.
fn declare(file: &mut File, name: &str, array: &NDArray) -> Result<bool> {
    let (dtype, shape) = (array.dtype(), Vec::from_iter(array.shape().iter().map(|&extent| extent as i64)));
    if !dtype.is_integer() || array.is_empty() {
        file.placeholder(name, code(dtype), &shape);
        return Ok(true);
    }
    let strides = Vec::from_iter((0..shape.len()).map(|axis| shape[axis + 1..].iter().product()));
    let info = [&[shape.len() as i64], &shape[..], &strides, &[0, 1, 99]].concat();
    let bytes = |element: ndgraph_runtime::Scalar| {
        (element.to_f64() as i128).to_be_bytes()[16 - dtype.size()..].to_vec()
    };
    file.stored(name, code(dtype), &info, array.to_scalars()?.into_iter().flat_map(bytes).collect());
    Ok(false)
}

fn fault(case: &Case, device: Device) -> Result<Option<String>> {
    let (mut file, mut line, mut feeds) = (File::default(), format!("y = {}", case.op), Vec::new());
    for (position, input) in case.inputs.iter().flatten().enumerate() {
        let (name, array) = (format!("x{position}"), input.load()?);
        line += &format!(" {name}");
        feeds.extend(declare(&mut file, &name, &array)?.then_some((name, array)));
    }
    file.typed(&line, DECLARABLE, 0, &vec![INHERITED; case.outputs.len()]);
    for (name, values) in case.args()?.iter() {
        match name {
            "tArgs" => file.with(8, vector(values.parse()?, f64::to_le_bytes)),
            "iArgs" => file.with(9, vector(values.parse()?, i64::to_le_bytes)),
            "bArgs" => file.with(10, vector(values.parse()?, |flag: bool| [flag.into()])),
            _ => file.with(22, vector(values.parse()?, |dtype| [code(dtype)])),
        };
    }
    let mut graph = file.load()?;
    graph.outputs =
        (0..case.outputs.len()).map(|at| if at == 0 { "y".into() } else { format!("y:{at}") }).collect();
    let outputs =
        graph.compile(device)?.run(&Vec::from_iter(feeds.iter().map(|(name, x)| (name.as_str(), x))))?;
    for ((name, output), expected) in outputs.iter().zip(&case.outputs) {
        let expected = expected.load()?;
        if output.dtype() != expected.dtype() {
            return Ok(Some(format!("`{name}` is {}", output.dtype())));
        }
        if let Some(fault) = disagreement(output, &expected, tolerance(output.dtype()) * case.slack)? {
            return Ok(Some(format!("`{name}`: {fault}")));
        }
    }
    Ok(None)
}

fn a_node_gives_what_the_call_gives(device: Device) {
    // A file seeds a random op by its node.
    let is_deterministic = |op: &str| {
        let describe = |op: &ndgraph::op::Op| {
            op.to_json()["args"].as_array().unwrap().iter().all(|arg| arg["name"] != "seed")
        };
        Registry::global().get(op).is_ok_and(|op| describe(&op))
    };
    let mut cases = cases();
    cases.retain(|(_, case)| case.is_positional() && is_deterministic(&case.op));
    let describe = |(place, case): &(String, Case)| {
        let fault = fault(case, device).unwrap_or_else(|error| Some(error.to_string()))?;
        Some(format!("{place}: {}: {fault}", case.op))
    };
    let faults: Vec<_> = cases.iter().filter_map(describe).collect();
    assert!(cases.len() > 200 && faults.is_empty(), "{} cases\n{}", cases.len(), faults.join("\n"));
}

on_each_device!(a_node_gives_what_the_call_gives);
