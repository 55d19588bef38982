//! Variables, and nodes that call ND4J's ops.

use std::sync::Arc;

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
    definition::{Extent, GraphInput},
    formats::import::Model,
    ir::{Ir, Origin, Value},
};

/// An input or a constant; `None` for what no array can hold.
pub fn source(model: &mut Model, variable: &FlatVariable) -> Result<Option<Value>> {
    let array = variable.array.clone();
    if !variable.is_placeholder {
        return Ok(array.map(|array| model.constant(array)));
    }
    let Some(dtype) = schema::dtype(variable.dtype_code) else { return Ok(None) };
    let extent = |&extent: &i64| usize::try_from(extent).map_or(Extent::Any, Extent::Fixed);
    let shape = variable.shape.as_ref().map(|shape| shape.iter().map(extent).collect());
    model.input(GraphInput { name: variable.name.clone(), dtype, shape, default: None }, array).map(Some)
}

/// The node's outputs, in the dtypes that the file declares.
pub fn translate(
    ir: &mut Ir,
    vertex: &Vertex<'_>,
    node: &FlatNode,
    callee: &Callee,
    inputs: &[Value],
) -> Result<Vec<Value>> {
    // TensorFlow reduces nothing over an empty list of axes.
    let is_copy = matches!(callee, Callee::Numbered(_)) && integers(node, "isEmptyReduce") == [1];
    let call = match *callee {
        // Only `noop` comes here, and its controls are all that it has.
        Callee::Flow(_) => return Ok(vec![ir.constant(NDArray::scalar(true)?); vertex.outputs.len()]),
        Callee::Named(ref name) => positional(Call::named(name), node)?,
        Callee::Numbered(_) if is_copy => Call::named("identity"),
        Callee::Numbered(family) => numbered(family, vertex, node)?,
    };
    let count = if is_copy { 1 } else { inputs.len() };
    let is_array = |&value: &Value| ir.fact(value).dtype().is_some();
    ensure!(
        inputs.iter().take(count).all(is_array),
        DType,
        "its inputs must be arrays whose dtypes are known before a run"
    );
    let (inputs, origin) = (
        Vec::from_iter(inputs.iter().take(count).map(|value| Some(value.index()))),
        &Origin::new(vertex.name, ""),
    );
    let outputs = call.translate(&mut Emitting { ir, origin }, &inputs, vertex.outputs.len())?;
    let declared = outputs.into_iter().zip(&vertex.outputs);
    declared.map(|(value, &(_, dtype))| cast(ir, origin, Value::at(value), dtype)).collect()
}

/// `value` as `dtype`, if the file declares one.
pub fn cast(ir: &mut Ir, origin: &Arc<Origin>, value: Value, dtype: Option<DType>) -> Result<Value> {
    match dtype.filter(|&dtype| ir.fact(value).dtype() != Some(dtype)) {
        Some(dtype) => ir.call(origin, "cast", &[value], Args::new().with("dtype", dtype)),
        None => Ok(value),
    }
}

fn integers<'a>(node: &'a FlatNode, property: &str) -> &'a [i64] {
    node.property(property).map_or(&[], |property| &property.integers)
}

fn positional(call: Call, node: &FlatNode) -> Result<Call> {
    let dtypes = node.d_arg_codes.iter().map(|&code| nd4j::dtype(code.into())).collect::<Result<Vec<_>>>()?;
    let call = call.i_args(&node.i_args).t_args(&node.t_args).b_args(&node.b_args).d_args(&dtypes);
    Ok(call.dimensions(&node.dimensions))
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
    ir: &'a mut Ir,
    origin: &'a Arc<Origin>,
}

impl Emitter for Emitting<'_> {
    fn dtype(&self, value: usize) -> DType {
        // `translate` and `call` let in no value without one.
        self.ir.fact(Value::at(value)).dtype().unwrap_or(DType::Bool)
    }

    fn shape(&self, value: usize) -> Option<Shape> {
        self.ir.fact(Value::at(value)).shape().cloned()
    }

    fn constant_of(&self, value: usize) -> Option<NDArray> {
        self.ir.fact(Value::at(value)).values().cloned()
    }

    fn constant(&mut self, array: NDArray) -> usize {
        self.ir.constant(array).index()
    }

    fn call(
        &mut self,
        op: &str,
        inputs: &[Option<usize>],
        args: Args,
        count: Option<usize>,
    ) -> Result<Vec<usize>> {
        let inputs: Vec<_> = inputs.iter().map(|input| input.map(Value::at)).collect();
        let instruction = self.ir.instruction(self.origin, op, &inputs, args)?;
        let outputs = self
            .ir
            .add_with_all_outputs(instruction, count.unwrap_or(1))
            .map_err(|error| error.context(op))?;
        let is_typed = outputs.iter().all(|&output| self.ir.fact(output).dtype().is_some());
        ensure!(is_typed, Unsupported, "the dtype that {op} gives must be known before the graph runs");
        let (given, wanted) = (outputs.len(), count.unwrap_or(outputs.len()));
        ensure!(given >= wanted, Format, "it names {wanted} outputs, but {op} gives {given}");
        Ok(outputs.into_iter().take(wanted).map(Value::index).collect())
    }
}
