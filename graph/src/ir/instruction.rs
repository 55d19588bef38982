//! One call of an op in the IR.

use std::sync::Arc;

use ndgraph_ops::{
    Args, FromArg, Registry,
    record::Op,
    run::{Arrays, Backend, Inputs, Request, Scope},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::Result;
use smallvec::SmallVec;

use super::{Region, Value, check_output_count};

/// What autodiff puts before a node's name, to name the nodes of its gradient.
pub(crate) const GRADIENT_OF: &str = "gradient of ";

/// The node of the user's graph that an instruction comes from.
pub(crate) struct Origin {
    pub(crate) name: String,
    /// How messages refer to it: ``node `fc1` (matmul)``.
    pub(crate) label: String,
    /// For an instruction that replaced several: where each of those came from.
    parts: Vec<Arc<Origin>>,
}

impl Origin {
    pub(crate) fn new(name: &str, op: &str) -> Arc<Self> {
        Self::labelled(name, format!("node `{name}` ({op})"))
    }

    pub(crate) fn labelled(name: &str, label: String) -> Arc<Self> {
        Arc::new(Self { name: name.into(), label, parts: Vec::new() })
    }

    /// That of an instruction which does the work of `parts`. Profiles call it by the first.
    pub(crate) fn fused(parts: Vec<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { name: parts[0].name.clone(), label: parts[0].label.clone(), parts })
    }

    /// Whether autodiff made it.
    pub(crate) fn is_gradient(&self) -> bool {
        self.name.starts_with(GRADIENT_OF)
    }

    /// The label of each node that it stands for.
    pub(crate) fn labels(&self) -> Vec<&str> {
        match &self.parts[..] {
            [] => vec![&self.label],
            parts => parts.iter().flat_map(|part| part.labels()).collect(),
        }
    }
}

/// What an instruction needs of a value. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    Shape,
    Data,
    /// The host reads its elements.
    Host,
}

#[derive(Clone)]
pub(crate) struct Instruction {
    pub(crate) origin: Arc<Origin>,
    pub(crate) op: Arc<Op>,
    pub(crate) args: Args,
    /// In the record's order.
    pub(crate) inputs: SmallVec<[Option<Value>; 4]>,
    pub(crate) outputs: SmallVec<[Value; 2]>,
    /// One for each of the record's subgraphs.
    pub(crate) regions: Vec<Region>,
}

impl Instruction {
    pub(crate) fn new(origin: &Arc<Origin>, op: Arc<Op>, inputs: &[Option<Value>], args: Args) -> Self {
        Self {
            origin: Arc::clone(origin),
            op,
            args,
            inputs: inputs.into(),
            outputs: SmallVec::new(),
            regions: Vec::new(),
        }
    }

    pub(crate) fn label(&self) -> &str {
        &self.origin.label
    }

    pub(crate) fn calls(&self, op: &Arc<Op>) -> bool {
        Arc::ptr_eq(&self.op, op)
    }

    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        *self.inputs.get(position)?
    }

    /// The arg called `name`, or its default.
    pub(crate) fn arg<'a, T: FromArg<'a>>(&'a self, name: &str) -> Result<T> {
        self.op.bind(&self.args).get(name)
    }

    /// Whether it draws random numbers and has no seed.
    pub(crate) fn lacks_seed(&self) -> bool {
        self.op.lacks_seed(&self.args, &|position| self.input(position).is_some())
    }

    /// The inputs that are present, with what the op needs of each.
    pub(crate) fn usages(&self) -> impl Iterator<Item = (Value, Usage)> {
        self.inputs.iter().enumerate().filter_map(|(position, &value)| {
            let usage = match self.op.input_at(position)? {
                input if input.is_shape_only() => Usage::Shape,
                input if input.is_read_on_host(self.op.bind(&self.args)) => Usage::Host,
                _ => Usage::Data,
            };
            Some((value?, usage))
        })
    }

    /// The inputs whose elements matter, and not just their shapes.
    pub(crate) fn data_inputs(&self) -> impl Iterator<Item = Value> {
        self.usages().filter(|input| input.1 != Usage::Shape).map(|input| input.0)
    }

    /// Runs it in `scope`, and gives an array for each of its outputs.
    pub(crate) fn run<'a>(
        &self,
        scope: &mut Scope<'_>,
        array: &dyn Fn(Value) -> Option<&'a NDArray>,
    ) -> Result<Arrays> {
        let inputs: Inputs<'_> = self.inputs.iter().map(|&value| array(value?)).collect();
        let outputs = scope.run(&Request::new(&self.op, &inputs, &self.args)).and_then(|mut outputs| {
            check_output_count(self.outputs.len(), outputs.len())?;
            outputs.truncate(self.outputs.len());
            Ok(outputs)
        });
        outputs.map_err(|error| error.context(self.origin.labels().join(" + ")))
    }

    /// Like [`run`](Self::run), with a scope of its own on `backend`.
    pub(crate) fn lower<'a>(
        &self,
        registry: &Registry,
        backend: &mut dyn Backend,
        array: &dyn Fn(Value) -> Option<&'a NDArray>,
    ) -> Result<Arrays> {
        self.run(&mut Scope::new(registry, backend), array)
    }
}
