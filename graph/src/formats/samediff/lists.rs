//! TensorArrays. ND4J changes the list behind a handle, and orders the changes by a dummy "flow" scalar. Here each
//! flow is the list as it stands at that point, so that the ops are pure.

use std::sync::Arc;

use ndgraph_ops::Args;
use ndgraph_shape::{Result, ensure, error};
use rustc_hash::FxHashMap;

use super::{calls::cast, dataflow::Vertex, schema::FlatNode};
use crate::ir::{Ir, Origin, Value};

/// By the handle of each TensorArray: the list after the last write, for ops that are given no flow.
#[derive(Clone, Default)]
pub struct Lists(FxHashMap<Value, Value>);

/// One node that calls a list op.
struct ListCall<'a> {
    origin: &'a Arc<Origin>,
    node: &'a FlatNode,
    list: Value,
    /// The inputs between the handle and the flow.
    operands: &'a [Value],
}

impl Lists {
    /// The outputs of `node`, which calls the list op `op`.
    pub fn translate(
        &mut self,
        ir: &mut Ir,
        vertex: &Vertex<'_>,
        node: &FlatNode,
        op: &str,
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        let origin = &Origin::new(vertex.name, op);
        let (handle, mut operands) = match inputs.split_first() {
            Some((&handle, rest)) if ir.fact(handle).is_list() => (handle, rest),
            _ if op == "create_list" => {
                let (size, args) = integers("size", inputs.first(), node.i_args.get(..1).unwrap_or(&[0]));
                (ir.call(origin, op, size.as_slice(), args)?, inputs)
            }
            _ => {
                ensure!(op == "unstack_list", Format, "its first input must be a TensorArray");
                (ir.call(origin, "create_list", &[], Args::new())?, inputs)
            }
        };
        let mut list = self.0.get(&handle).copied().unwrap_or(handle);
        if let Some((&flow, rest)) = operands.split_last().filter(|(flow, _)| ir.fact(**flow).is_list()) {
            (list, operands) = (flow, rest);
        }
        let call = ListCall { origin, node, list, operands };
        let result = match op {
            "create_list" | "clone_list" => list,
            "write_list" | "scatter_list" | "split_list" | "unstack_list" => {
                call.write(ir, op).inspect(|&written| _ = self.0.insert(handle, written))?
            }
            _ => call.read(ir, op).and_then(|read| cast(ir, origin, read, vertex.outputs[0].1))?,
        };
        Ok(vec![result; vertex.outputs.len()])
    }
}

impl ListCall<'_> {
    fn write(&self, ir: &mut Ir, op: &str) -> Result<Value> {
        let Self { origin, node, list, operands } = *self;
        let operand = |position: usize| {
            operands.get(position).copied().ok_or_else(|| error!(Format, "it has too few inputs"))
        };
        match op {
            // Imported nodes put the index first and end with a flow; the C++ op has no flow, and the index last.
            "write_list" => {
                let (index, value) = if node.inputs.len() > 3 { (0, 1) } else { (1, 0) };
                let (index, args) = integers("index", operands.get(index), &node.i_args);
                Ok(ir
                    .add(ir.instruction(origin, op, &[Some(list), index, Some(operand(value)?)], args)?, 1)?
                    [0])
            }
            _ if op == "split_list" || op == "scatter_list" && !means_all(ir, operand(0)?) => {
                ir.call(origin, op, &[list, operand(0)?, operand(1)?], Args::new())
            }
            _ => {
                let axis = node.i_args.first().filter(|_| op == "unstack_list").copied().unwrap_or(0);
                ir.call(
                    origin,
                    "unstack_list",
                    &[operand(usize::from(op == "scatter_list"))?],
                    Args::new().with("axis", axis),
                )
            }
        }
    }

    fn read(&self, ir: &mut Ir, op: &str) -> Result<Value> {
        let index = self
            .operands
            .first()
            .filter(|&&index| ir.fact(index).dtype().is_some_and(|dtype| dtype.is_integer()));
        let (op, (index, args)) = match op {
            "size_list" | "concat_list" => (op, (None, Args::new())),
            "read_list" => (op, integers("index", index, &self.node.i_args)),
            "gather_list" if !index.is_some_and(|&indices| means_all(ir, indices)) => {
                (op, integers("indices", index, &self.node.i_args))
            }
            _ => ("stack_list", (None, Args::new())),
        };
        ir.call(self.origin, op, &Vec::from_iter([self.list].into_iter().chain(index)), args)
    }
}

/// `input`, or else `i_args` as the arg `name`.
fn integers(name: &'static str, input: Option<&Value>, i_args: &[i64]) -> (Option<Value>, Args) {
    (input.copied(), if input.is_some() { Args::new() } else { Args::new().with(name, i_args) })
}

/// SameDiff's own `stack` and `unstack` are a gather and a scatter at the one index -1.
fn means_all(ir: &Ir, indices: Value) -> bool {
    let values = ir.fact(indices).values().filter(|values| values.len() == 1);
    values.and_then(|values| values.to_scalars().ok()).is_some_and(|values| values[0].to_f64() == -1.0)
}
