//! Finding each value's dtype and shape, by running the ops' shape rules on symbolic dimensions.

use ndgraph_ops::{
    Registry,
    record::{ArrayType, Call},
};
use ndgraph_runtime::Device;
use ndgraph_shape::{Dim, ErrorKind, MAX_RANK, Result, Shape, ensure};

use super::{Linked, Validated, check_output_count};
use crate::{Extent, GraphInput, Node, flow::Known};

impl<'a> Validated<'a> {
    pub(super) fn infer_types(&mut self, registry: &Registry) -> Result<()> {
        let graph = self.graph;
        for (value, input) in graph.inputs.iter().enumerate() {
            (self.types[value], self.is_list[value]) = match self.given(value) {
                Some(known) => (known.array_type.clone(), known.is_list),
                None => (self.declared_type(input)?, false),
            };
        }
        for (value, (_, array)) in (graph.inputs.len()..).zip(graph.constants.iter().chain(&graph.variables))
        {
            self.types[value] = Some(array.shape_info().into());
        }
        for position in 0..self.nodes.len() {
            let (linked, node) = (&self.nodes[position], &graph.nodes[self.nodes[position].position]);
            let outputs = self.infer_outputs(linked, node, registry).map_err(|error| {
                let inputs =
                    node.inputs.iter().flatten().map(|name| format!("`{name}` is {}", self.describe(name)));
                let is_about_inputs = matches!(error.kind(), ErrorKind::Shape | ErrorKind::DType);
                let detail = if is_about_inputs && node.subgraphs.is_empty() {
                    format!(" ({})", inputs.take(8).collect::<Vec<_>>().join(", "))
                } else {
                    String::new()
                };
                ndgraph_shape::Error::new(error.kind(), format!("{}: {error}{detail}", node.label()))
            })?;
            for (value, inferred) in linked.outputs.clone().zip(outputs) {
                (self.types[value], self.is_list[value]) = (inferred.array_type, inferred.is_list);
            }
        }
        Ok(())
    }

    fn declared_type(&mut self, input: &'a GraphInput) -> Result<Option<ArrayType>> {
        let Some(extents) = &input.shape else { return Ok(None) };
        ensure!(
            extents.len() <= MAX_RANK,
            Shape,
            "input `{}` has rank {}, above the limit of {MAX_RANK}",
            input.name,
            extents.len()
        );
        let dim = |extent: &'a Extent| match extent {
            Extent::Fixed(extent) => Dim::Known(*extent),
            Extent::Any => Dim::Unknown,
            // A label is a symbol that no other axis has.
            Extent::Named(_) | Extent::Labelled(_) => {
                let binds = matches!(extent, Extent::Named(_));
                Dim::Symbol(self.symbols.iter().position(|&known| binds && known == extent).unwrap_or_else(
                    || {
                        self.symbols.push(extent);
                        self.symbols.len() - 1
                    },
                ) as u32)
            }
        };
        Ok(Some(ArrayType::new(input.dtype, extents.iter().map(dim).collect::<Shape>())))
    }

    fn infer_outputs(&self, linked: &Linked, node: &Node, registry: &Registry) -> Result<Vec<Known>> {
        if let Some(flow) = &linked.flow {
            let inputs: Vec<_> = linked.inputs.iter().map(|&value| Some(self.known(value?))).collect();
            let outputs = flow.infer(&inputs, registry)?;
            return check_output_count(linked.outputs.len(), outputs.len()).map(|()| outputs);
        }
        let reads_list = linked.inputs.iter().flatten().any(|&value| self.is_list[value]);
        ensure!(!reads_list, DType, "the op takes arrays, not a list");
        let types = match self.infer_node(linked, node) {
            // Control flow may be there just to keep these shapes and values from the node, so only a run can tell.
            Err(error)
                if self.given.is_some() && matches!(error.kind(), ErrorKind::Shape | ErrorKind::Value) =>
            {
                linked.op.check_usage(&node.args, linked.inputs.iter().map(Option::is_some))?;
                Vec::new()
            }
            outcome => outcome?,
        };
        Ok(types.into_iter().map(Known::array).collect())
    }

    /// The types of a node's outputs, or none if they cannot be known yet.
    fn infer_node(&self, linked: &Linked, node: &Node) -> Result<Vec<ArrayType>> {
        if linked.inputs.iter().flatten().any(|&value| self.types[value].is_none()) {
            return linked
                .op
                .check_usage(&node.args, linked.inputs.iter().map(Option::is_some))
                .map(|()| Vec::new());
        }
        let types: Vec<_> = linked.inputs.iter().map(|&value| self.types[value?].clone()).collect();
        let arrays: Vec<_> = linked.inputs.iter().map(|&value| self.constant(value?)).collect();
        match linked.op.infer(&Call::new(linked.op.bind(&node.args), Device::Cpu, &types, &arrays)) {
            Ok(types) => check_output_count(linked.outputs.len(), types.len()).map(|()| types.to_vec()),
            Err(error) if error.kind() == ErrorKind::Undetermined => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
