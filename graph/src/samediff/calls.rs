//! Variables, and nodes that call ND4J's ops.

use ndgraph_ops::{
    Args,
    nd4j::{self, Call, Emitter, Family},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result, Shape, ensure};

use super::{
    dataflow::{Callee, Vertex},
    schema::{self, FlatNode, FlatVariable},
};
use crate::{
    Extent, GraphInput,
    draft::{Draft, Step, Value},
};

/// An input or a constant; `None` for what no array can hold.
pub fn source(draft: &mut Draft, variable: &FlatVariable) -> Result<Option<Value>> {
    let array = variable.array.clone();
    if !variable.is_placeholder {
        return Ok(array.map(|array| draft.constant(array)));
    }
    let Some(dtype) = schema::dtype(variable.dtype_code) else { return Ok(None) };
    let extent = |&extent: &i64| usize::try_from(extent).map_or(Extent::Any, Extent::Fixed);
    let shape = variable.shape.as_ref().map(|shape| shape.iter().map(extent).collect());
    draft.input(GraphInput { name: variable.name.clone(), dtype, shape, default: None }, array).map(Some)
}

/// The node's outputs, in the dtypes that the file declares.
pub fn translate(
    draft: &mut Draft,
    vertex: &Vertex<'_>,
    node: &FlatNode,
    callee: &Callee,
    inputs: &[Value],
) -> Result<Vec<Value>> {
    // TensorFlow reduces nothing over an empty list of axes.
    let is_copy = matches!(callee, Callee::Numbered(_)) && integers(node, "isEmptyReduce") == [1];
    let call = match *callee {
        // Only `noop` comes here, and its controls are all that it has.
        Callee::Flow(_) => return Ok(vec![draft.constant(NDArray::scalar(true)?); vertex.outputs.len()]),
        Callee::Named(ref name) => positional(Call::named(name), node)?,
        Callee::Numbered(_) if is_copy => Call::named("identity"),
        Callee::Numbered(family) => numbered(family, vertex, node)?,
    };
    let count = if is_copy { 1 } else { inputs.len() };
    let inputs: Vec<_> = inputs.iter().take(count).map(|value| Some(value.0)).collect();
    let outputs =
        call.translate(&mut Emitting { draft, origin: vertex.name }, &inputs, vertex.outputs.len())?;
    let declared = outputs.into_iter().zip(&vertex.outputs);
    declared.map(|(value, &(_, dtype))| cast(draft, vertex.name, Value(value), dtype)).collect()
}

/// `value` as `dtype`. Where even its rank is open, the draft has only guessed its dtype.
pub fn cast(draft: &mut Draft, origin: &str, value: Value, dtype: Option<DType>) -> Result<Value> {
    let facts = draft.facts(value);
    let Some(dtype) = dtype.filter(|&dtype| dtype != facts.dtype || facts.shape.is_none()) else {
        return Ok(value);
    };
    Ok(draft.step(Step::new(origin, "cast", &[value]).arg("dtype", dtype), 1)?[0])
}

fn integers<'a>(node: &'a FlatNode, property: &str) -> &'a [i64] {
    node.property(property).map_or(&[], |property| &property.integers)
}

fn positional(call: Call, node: &FlatNode) -> Result<Call> {
    let dtypes = node.d_arg_codes.iter().map(|&code| nd4j::dtype(code.into())).collect::<Result<Vec<_>>>()?;
    let call = call.i_args(&node.i_args).t_args(&node.t_args).b_args(&node.b_args).d_args(&dtypes);
    Ok(call.dimensions(&node.dimensions).seed(node.id as u64))
}

/// Some of a legacy op's args are only in the fields of its Java object.
fn numbered(family: Family, vertex: &Vertex<'_>, node: &FlatNode) -> Result<Call> {
    let mut call = positional(Call::numbered(family, node.op_num), node)?;
    if let Some(scalar) = &node.scalar {
        ensure!(scalar.len() == 1, Format, "its scalar has shape {:?}", scalar.shape());
        call = call.scalar(scalar.to_scalars()?[0]);
    }
    Ok(match family {
        Family::SummaryStats => call.i_args(integers(node, "biasCorrected")),
        Family::Random if node.inputs.is_empty() => {
            call.i_args(integers(node, "shape")).d_args(vertex.outputs[0].1.as_slice())
        }
        _ => call,
    })
}

struct Emitting<'a> {
    draft: &'a mut Draft,
    origin: &'a str,
}

impl Emitter for Emitting<'_> {
    fn dtype(&self, value: usize) -> DType {
        self.draft.facts(Value(value)).dtype
    }

    fn shape(&self, value: usize) -> Option<Shape> {
        self.draft.facts(Value(value)).shape.clone()
    }

    fn constant_of(&self, value: usize) -> Option<NDArray> {
        self.draft.facts(Value(value)).values().cloned()
    }

    fn constant(&mut self, array: NDArray) -> usize {
        self.draft.constant(array).0
    }

    fn call(
        &mut self,
        op: &str,
        inputs: &[Option<usize>],
        args: Args,
        count: Option<usize>,
    ) -> Result<Vec<usize>> {
        let mut step = Step::new(self.origin, op.to_owned(), &[]);
        (step.inputs, step.args) = (inputs.iter().map(|input| input.map(Value)).collect(), args);
        let outputs = self.draft.step_with_all_outputs(step, count.unwrap_or(1))?;
        let (given, wanted) = (outputs.len(), count.unwrap_or(outputs.len()));
        ensure!(given >= wanted, Format, "it names {wanted} outputs, but {op} gives {given}");
        Ok(outputs.into_iter().take(wanted).map(|value| value.0).collect())
    }
}
