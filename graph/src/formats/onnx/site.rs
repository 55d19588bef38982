//! What a translator is given: one ONNX node to read, and the means to add ops in its place.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    sync::Arc,
};

use ndgraph_ops::{Arg, Args};
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result, Shape, bail, ensure, error};

use super::{
    attributes::FromAttribute,
    namespace::Namespace,
    narrow::{MOVING_OPS, Narrow, READING_OPS},
    proto::NodeProto,
    tensor::Tensor,
};

use crate::{
    fact::Fact,
    formats::import::Model,
    ir::{Instruction, Ir, Origin, RegionBuilder, Value},
};

/// One ONNX node while it is translated.
///
/// It notes what the translator reads and writes. Any other attribute, input or output of the node is refused.
pub struct Site<'a> {
    node: &'a NodeProto,
    /// The version of ONNX's op set that the model is written in.
    pub opset: i64,
    model: &'a RefCell<Model>,
    origin: Arc<Origin>,
    /// What a run must compute, to check the claims that the translation rests on.
    checks: RefCell<Vec<Value>>,
    namespace: &'a Namespace<'a>,
    inputs: Vec<Option<Value>>,
    input_is_read: Vec<Cell<bool>>,
    attribute_is_read: Vec<Cell<bool>>,
    outputs: Vec<Cell<Option<Value>>>,
}

/// A list of integers that is an operand of an ONNX op.
#[derive(Clone)]
pub enum Ints {
    Known(Vec<i64>),
    Computed(Value),
}

impl<'a> Site<'a> {
    pub fn new(node: &'a NodeProto, namespace: &'a Namespace<'a>) -> Result<Self> {
        let inputs: Vec<_> = node.input.iter().map(|name| namespace.find(name)).collect::<Result<_>>()?;
        for (value, name) in inputs.iter().zip(&node.input) {
            let Some(found) = value.and_then(|value| namespace.import.narrow(value)) else { continue };
            let is_taken = MOVING_OPS.iter().chain(READING_OPS).any(|&op| op == node.op_type);
            ensure!(
                is_taken,
                Unsupported,
                "input `{name}` is {}, which must be cast or dequantised first",
                found.narrow.name
            );
        }
        Ok(Self {
            node,
            opset: namespace.opset,
            model: &namespace.import.model,
            origin: Origin::new(node.name_or_output(), &node.op_type),
            checks: RefCell::default(),
            namespace,
            inputs,
            input_is_read: vec![Cell::new(false); node.input.len()],
            attribute_is_read: vec![Cell::new(false); node.attribute.len()],
            outputs: vec![Cell::new(None); node.output.len()],
        })
    }

    /// Names the node's outputs, of which `first` is the first, and refuses what the translator passed over.
    pub fn finish(self, first: Value) -> Result<()> {
        let opset = self.opset;
        if let Some((attribute, _)) =
            self.node.attribute.iter().zip(&self.attribute_is_read).find(|(_, read)| !read.get())
        {
            bail!(Unsupported, "attribute `{}` is not supported in opset {opset}", attribute.name);
        }
        for (position, name) in self.node.input.iter().enumerate() {
            let is_used = self.inputs[position].is_none() || self.input_is_read[position].get();
            ensure!(is_used, Unsupported, "input {position} (`{name}`) is not supported in opset {opset}");
        }
        self.set_output(0, first);
        let moved = self.optional_input(0).filter(|_| MOVING_OPS.contains(&self.node.op_type.as_str()));
        for (position, name) in self.node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let unsupported = || error!(Unsupported, "output {position} (`{name}`) is not supported");
            let mut value = self.outputs[position].get().ok_or_else(unsupported)?;
            let narrow = self.narrow(moved.unwrap_or(value));
            if let checks @ [_, ..] = &self.checks.borrow()[..] {
                value = self.call("after", &[&[value], checks].concat())?;
            }
            self.namespace.name(self.as_narrow(value, narrow), name)?;
        }
        Ok(())
    }

    pub fn proto(&self) -> &'a NodeProto {
        self.node
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn optional_input(&self, position: usize) -> Option<Value> {
        self.input_is_read.get(position)?.set(true);
        self.inputs[position]
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional_input(position).ok_or_else(|| error!(Format, "input {position} is missing"))
    }

    /// The inputs of an op that takes one or more.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn has_attribute(&self, name: &str) -> bool {
        self.node.attribute.iter().any(|attribute| attribute.name == name)
    }

    pub fn optional_attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<Option<T>> {
        let Some(position) = self.node.attribute.iter().position(|attribute| attribute.name == name) else {
            return Ok(None);
        };
        self.attribute_is_read[position].set(true);
        let value = T::from_attribute(&self.node.attribute[position]);
        value.map(Some).ok_or_else(|| error!(Format, "attribute `{name}` must be {}", T::EXPECTED))
    }

    pub fn attribute<T: FromAttribute<'a>>(&self, name: &str) -> Result<T> {
        self.optional_attribute(name)?.ok_or_else(|| error!(Format, "attribute `{name}` is missing"))
    }

    pub fn attribute_or<T: FromAttribute<'a>>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.optional_attribute(name)?.unwrap_or(default))
    }

    pub fn tensor_attribute(&self, name: &str) -> Result<Option<Tensor>> {
        self.optional_attribute(name)?.map(|tensor| self.namespace.import.tensors.read(tensor)).transpose()
    }

    pub fn sparse_attribute(&self, name: &str) -> Result<Option<Tensor>> {
        self.optional_attribute(name)?
            .map(|sparse| self.namespace.import.tensors.read_sparse(sparse))
            .transpose()
    }

    /// Accepts an attribute that has no bearing on the result. The caller says why in a comment.
    pub fn irrelevant<T: FromAttribute<'a>>(&self, name: &str) -> Result<()> {
        self.optional_attribute::<T>(name).map(drop)
    }

    /// The integers of input `position`, if it is there.
    pub fn optional_ints(&self, position: usize) -> Result<Option<Ints>> {
        let Some(value) = self.optional_input(position) else { return Ok(None) };
        let list = self.constant_of(value).filter(|array| array.rank() <= 1 && array.dtype().is_integer());
        let Some(list) = list else { return Ok(Some(Ints::Computed(value))) };
        let integers = list.to_scalars()?.into_iter().map(|scalar| Arg::from(scalar).parse());
        Ok(Some(Ints::Known(integers.collect::<Result<_>>()?)))
    }

    /// Integers that were the attribute `name` until opset `moved_in` made them input `position`.
    pub fn moved_ints(&self, name: &str, moved_in: i64, position: usize) -> Result<Option<Ints>> {
        if self.opset >= moved_in {
            return self.optional_ints(position);
        }
        Ok(self.optional_attribute::<&[i64]>(name)?.map(|list| Ints::Known(list.into())))
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn wants_output(&self, position: usize) -> bool {
        self.node.output.get(position).is_some_and(|name| !name.is_empty())
    }

    /// Sets an output after the first, which is what the translator returns.
    pub fn set_output(&self, position: usize, value: Value) {
        if let Some(output) = self.outputs.get(position) {
            output.set(Some(value));
        }
    }

    /// Sets the outputs in order, and returns the first.
    pub fn set_outputs(&self, values: &[Value]) -> Result<Value> {
        values.iter().enumerate().for_each(|(position, &value)| self.set_output(position, value));
        values.first().copied().ok_or_else(|| error!(Format, "it has no outputs"))
    }

    /// Adds the nodes of the graph in `attribute`, with `arguments` as its inputs, and gives its outputs.
    pub fn inline(&self, attribute: &str, arguments: &[Value]) -> Result<Vec<Value>> {
        let outputs = self.namespace.inline(self.attribute(attribute)?, arguments);
        outputs.map_err(|error| error.context(format_args!("in `{attribute}`")))
    }

    /// Where the node's ops come from.
    pub fn origin(&self) -> &Arc<Origin> {
        &self.origin
    }

    pub fn fact(&self, value: Value) -> Fact {
        self.model.borrow().fact(value).clone()
    }

    /// Every array's is known. A list has none, and the op that is given one for an array refuses it.
    pub fn dtype(&self, value: Value) -> DType {
        self.model.borrow().fact(value).dtype().unwrap_or(DType::Bool)
    }

    /// `None` if even the rank is open.
    pub fn shape(&self, value: Value) -> Option<Shape> {
        self.model.borrow().fact(value).shape().cloned()
    }

    /// For translations that differ by rank. If only the file claims one, each run checks the claim.
    pub fn rank(&self, value: Value) -> Result<usize> {
        if let Some(shape) = self.shape(value) {
            return Ok(shape.len());
        }
        let Some(rank) = self.namespace.import.claimed_ranks.borrow().get(&value).copied() else {
            bail!(Unsupported, "the rank of its input must be known before the graph runs");
        };
        let label = format!("{}: the model's value_info gives its input rank {rank}", self.origin.name);
        let (origin, mut model) = (&Origin::new(&label, "assert"), self.model.borrow_mut());
        let (actual, claimed) = (
            model.call(origin, "rank", &[value], Args::new())?,
            model.constant(NDArray::scalar(rank as i64)?),
        );
        let holds = model.call(origin, "equals", &[actual, claimed], Args::new())?;
        self.checks.borrow_mut().push(model.call(origin, "assert", &[holds], Args::new())?);
        Ok(rank)
    }

    /// `holds`, checked in each run that reads the result. `claim` says in the error what must hold.
    pub fn asserted(&self, holds: Value, claim: &str) -> Result<Value> {
        self.op("assert", &[holds]).arg("message", claim).add()
    }

    /// What `compute` adds, or has added for an earlier node with the same `recipe`.
    pub fn shared(&self, recipe: String, compute: impl FnOnce() -> Result<Vec<Value>>) -> Result<Vec<Value>> {
        if let Some(values) = self.namespace.shared.borrow().get(&recipe) {
            return Ok(values.clone());
        }
        compute().inspect(|values| _ = self.namespace.shared.borrow_mut().insert(recipe, values.clone()))
    }

    pub fn producer(&self, value: Value) -> Option<Instruction> {
        self.model.borrow().producer(value).cloned()
    }

    /// The type of `value`, if it is one that no dtype has.
    pub fn narrow(&self, value: Value) -> Option<Narrow> {
        self.namespace.import.narrow(value).map(|found| found.narrow)
    }

    /// The bytes that `value` was unpacked from, if it is a tensor with several elements in a byte.
    pub fn packed(&self, value: Value) -> Option<Value> {
        self.namespace.import.narrow(value)?.packed
    }

    /// Notes that `value` holds a `narrow` type, if there is one.
    pub fn as_narrow(&self, value: Value, narrow: Option<Narrow>) -> Value {
        narrow.inspect(|&narrow| self.namespace.import.mark_narrow(value, narrow));
        value
    }

    pub fn tensor(&self, tensor: Tensor) -> Result<Value> {
        self.namespace.import.add_tensor(tensor, &self.origin)
    }

    pub fn constant_of(&self, value: Value) -> Option<NDArray> {
        self.model.borrow().constant_of(value).cloned()
    }

    /// The element of a constant of rank 0.
    pub fn scalar_of(&self, value: Value) -> Option<Scalar> {
        self.constant_of(value).filter(|array| array.rank() == 0)?.to_scalars().ok()?.pop()
    }

    pub fn constant(&self, array: NDArray) -> Value {
        self.model.borrow_mut().constant(array)
    }

    /// A constant of rank 0 with the dtype of `like`.
    pub fn scalar_like(&self, like: Value, number: impl Into<f64>) -> Result<Value> {
        Ok(self.constant(NDArray::from_scalars(self.dtype(like), &[], [Scalar::Float(number.into())])?))
    }

    /// A constant int64 vector.
    pub fn vector(&self, elements: &[i64]) -> Result<Value> {
        Ok(self.constant(NDArray::from_slice(elements, &[elements.len()])?))
    }

    /// Starts a call of the registry op `op`.
    pub fn op(&self, op: impl Into<Cow<'static, str>>, inputs: &[Value]) -> PendingCall<'a> {
        let inputs = inputs.iter().copied().map(Some).collect();
        PendingCall {
            model: self.model,
            origin: Arc::clone(&self.origin),
            op: op.into(),
            inputs,
            args: Args::new(),
        }
    }

    /// Adds a call that has no args.
    pub fn call(&self, op: &'static str, inputs: &[Value]) -> Result<Value> {
        self.op(op, inputs).add()
    }

    /// `value` as `dtype`, at no cost if it has that already.
    pub fn cast(&self, value: Value, dtype: DType) -> Result<Value> {
        if self.model.borrow().fact(value).dtype() == Some(dtype) {
            Ok(value)
        } else {
            self.op("cast", &[value]).arg("dtype", dtype).add()
        }
    }
}

impl RegionBuilder for &Site<'_> {
    fn with_ir<T>(&mut self, action: impl FnOnce(&mut Ir) -> T) -> T {
        action(&mut self.model.borrow_mut())
    }
}

/// A call that is being put together.
#[must_use]
pub struct PendingCall<'a> {
    model: &'a RefCell<Model>,
    origin: Arc<Origin>,
    op: Cow<'static, str>,
    inputs: Vec<Option<Value>>,
    args: Args,
}

impl PendingCall<'_> {
    pub fn arg(mut self, name: &'static str, value: impl Into<Arg>) -> Self {
        self.args = self.args.with(name, value);
        self
    }

    /// Replaces all its args.
    pub fn args(mut self, args: Args) -> Self {
        self.args = args;
        self
    }

    pub fn optional_arg(self, name: &'static str, value: Option<impl Into<Arg>>) -> Self {
        if let Some(value) = value { self.arg(name, value) } else { self }
    }

    /// Fills the op's next input, or leaves it out.
    pub fn optional_input(mut self, value: Option<Value>) -> Self {
        self.inputs.push(value);
        self
    }

    /// Gives integers that the op takes either as its next input or, if they are known, as the arg `name`.
    pub fn ints(self, name: &'static str, ints: Option<Ints>) -> Self {
        match ints {
            Some(Ints::Known(list)) => self.optional_input(None).arg(name, list),
            Some(Ints::Computed(value)) => self.optional_input(Some(value)),
            None => self.optional_input(None),
        }
    }

    /// Adds it to the graph, and gives its first output.
    pub fn add(self) -> Result<Value> {
        Ok(self.add_with_outputs(1)?[0])
    }

    pub fn add_with_outputs(mut self, count: usize) -> Result<Vec<Value>> {
        while self.inputs.last() == Some(&None) {
            self.inputs.pop();
        }
        let mut model = self.model.borrow_mut();
        let instruction = model.instruction(&self.origin, &self.op, &self.inputs, self.args)?;
        let outputs =
            model.add_with_all_outputs(instruction, count).map_err(|error| error.context(&self.op))?;
        ensure!(outputs.len() == count, Shape, "it has {} outputs, not {count}", outputs.len());
        // Translators choose by dtypes.
        let is_typed = outputs.iter().all(|&output| !matches!(model.fact(output), Fact::Unknown));
        ensure!(
            is_typed,
            Unsupported,
            "the dtype that {} gives must be known before the graph runs",
            self.op
        );
        Ok(outputs)
    }
}
