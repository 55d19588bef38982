//! Nodes as a compiled graph holds them.

use std::{ops::Range, sync::Arc};

use ndgraph_ops::{
    Args, Registry,
    record::{Input, Op},
    run::{Backend, Inputs, Request, Scope},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{ErrorKind, Result};

use crate::{
    flow::Flow,
    validate::{ValueId, check_output_count},
};

/// A node that is ready to run.
pub(crate) struct Instruction {
    pub(crate) label: String,
    pub(crate) op: Arc<Op>,
    pub(crate) args: Args,
    pub(crate) inputs: Vec<Option<ValueId>>,
    pub(crate) outputs: Range<ValueId>,
    /// The instructions that a pass fused into this one. They run in its place if its op refuses the inputs.
    pub(crate) parts: Vec<Instruction>,
    /// For control flow and list ops, which have no body to lower.
    pub(crate) flow: Option<Arc<Flow>>,
}

impl Instruction {
    /// The values whose declarations satisfy `keep`.
    fn inputs_where(&self, keep: impl Fn(&Input) -> bool) -> impl Iterator<Item = ValueId> {
        let kept = move |(position, value): (usize, &Option<ValueId>)| {
            value.filter(|_| self.op.input_at(position).is_some_and(&keep))
        };
        self.inputs.iter().enumerate().filter_map(kept)
    }

    /// The inputs whose values matter, and not just their shapes.
    pub(crate) fn value_inputs(&self) -> impl Iterator<Item = ValueId> {
        self.inputs_where(|input| !input.is_shape_only())
    }

    /// Those of them that become halves if the op works in halves: the first, and any whose dtype follows another's.
    /// So attention's mask keeps its range.
    pub(crate) fn narrowable_inputs(&self) -> impl Iterator<Item = ValueId> {
        let first = self.op.input_at(0);
        self.inputs_where(move |input| {
            !input.is_shape_only()
                && (input.is_tied() || first.is_some_and(|first| std::ptr::eq(first, input)))
        })
    }

    pub(crate) fn host_inputs(&self) -> impl Iterator<Item = ValueId> {
        self.inputs_where(|input| input.is_read_on_host(self.op.bind(&self.args)))
    }

    /// Lowers the node to `backend`, and returns each of its named outputs.
    pub(crate) fn lower<'a>(
        &self,
        registry: &Registry,
        backend: &mut dyn Backend,
        array: &dyn Fn(ValueId) -> Option<&'a NDArray>,
    ) -> Result<Vec<(ValueId, NDArray)>> {
        let inputs: Inputs<'_> = self.inputs.iter().map(|&value| array(value?)).collect();
        match Scope::new(registry, backend).run(&Request::new(&self.op, &inputs, &self.args)) {
            Err(error)
                if !self.parts.is_empty() && matches!(error.kind(), ErrorKind::Shape | ErrorKind::DType) =>
            {
                let mut values: Vec<(ValueId, NDArray)> = Vec::new();
                for part in &self.parts {
                    let array = |value| {
                        values
                            .iter()
                            .find(|known| known.0 == value)
                            .map(|known| &known.1)
                            .or_else(|| array(value))
                    };
                    values.extend(part.lower(registry, backend, &array)?);
                }
                values.retain(|known| self.outputs.contains(&known.0));
                Ok(values)
            }
            outcome => outcome
                .and_then(|outputs| {
                    check_output_count(self.outputs.len(), outputs.len())?;
                    Ok(self.outputs.clone().zip(outputs).collect())
                })
                .map_err(|error| error.context(&self.label)),
        }
    }
}
