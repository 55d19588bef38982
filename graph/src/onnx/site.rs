//! What a translator is given: one ONNX node to read, and the means to add ops in its place.

use std::cell::{Cell, RefCell, RefMut};

use ndgraph_ops::{Arg, Args};
use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Result, Shape, bail, ensure, error};

use super::{
    attributes::FromAttribute,
    draft::{Block, Draft, Facts, Step, Value},
    proto::NodeProto,
    scope::Scope,
};

/// One ONNX node while it is translated.
///
/// It notes what the translator reads and writes. Any other attribute, input or output of the node is refused.
pub struct Site<'a> {
    node: &'a NodeProto,
    /// The version of ONNX's op set that the model is written in.
    pub opset: i64,
    draft: &'a RefCell<Draft>,
    scope: &'a Scope<'a>,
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
    pub fn new(node: &'a NodeProto, scope: &'a Scope<'a>) -> Result<Self> {
        Ok(Self {
            node,
            opset: scope.opset,
            draft: &scope.import.draft,
            scope,
            inputs: node.input.iter().map(|name| scope.find(name)).collect::<Result<_>>()?,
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
        for (position, name) in self.node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let unsupported = || error!(Unsupported, "output {position} (`{name}`) is not supported");
            self.scope.name(self.outputs[position].get().ok_or_else(unsupported)?, name)?;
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

    pub fn tensor_attribute(&self, name: &str) -> Result<Option<NDArray>> {
        self.optional_attribute::<&prost::bytes::Bytes>(name)?
            .map(|tensor| self.scope.import.tensors.read(tensor))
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

    /// The name of the first output, which no other node of its graph has.
    pub fn output_name(&self) -> &str {
        self.node.output.first().map_or("", String::as_str)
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
        let outputs = self.scope.inline(self.attribute(attribute)?, arguments);
        outputs.map_err(|error| error.context(format_args!("in `{attribute}`")))
    }

    /// A subgraph of the ops that `build` adds, from inputs with these facts to the values that it returns.
    pub fn block(
        &self,
        inputs: &[Facts],
        build: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
    ) -> Result<Block> {
        let inputs = self.draft().open_block(inputs)?;
        let outputs = build(&inputs)?;
        Ok(self.draft().close_block(outputs))
    }

    pub fn draft(&self) -> RefMut<'a, Draft> {
        self.draft.borrow_mut()
    }

    /// The name that the node's ops have in messages.
    pub fn origin(&self) -> &'a str {
        self.node.name_or_output()
    }

    pub fn facts(&self, value: Value) -> Facts {
        self.draft.borrow().facts(value).clone()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.draft.borrow().facts(value).dtype
    }

    /// `None` if even the rank is open.
    pub fn shape(&self, value: Value) -> Option<Shape> {
        self.draft.borrow().facts(value).shape.clone()
    }

    /// For translations that differ by rank.
    pub fn rank(&self, value: Value) -> Result<usize> {
        let open = || error!(Unsupported, "the rank of its input must be known before the graph runs");
        self.shape(value).map(|shape| shape.len()).ok_or_else(open)
    }

    pub fn constant_of(&self, value: Value) -> Option<NDArray> {
        self.draft.borrow().facts(value).constant.clone()
    }

    /// The element of a constant of rank 0.
    pub fn scalar_of(&self, value: Value) -> Option<Scalar> {
        self.constant_of(value).filter(|array| array.rank() == 0)?.to_scalars().ok()?.pop()
    }

    pub fn constant(&self, array: NDArray) -> Value {
        self.draft.borrow_mut().constant(array)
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
    pub fn op(&self, op: impl Into<std::borrow::Cow<'static, str>>, inputs: &[Value]) -> PendingStep<'a> {
        PendingStep { draft: self.draft, step: Step::new(self.origin(), op, inputs) }
    }

    /// Adds a call that has no args.
    pub fn call(&self, op: &'static str, inputs: &[Value]) -> Result<Value> {
        self.op(op, inputs).add()
    }

    /// `value` as `dtype`, at no cost if it has that already.
    pub fn cast(&self, value: Value, dtype: DType) -> Result<Value> {
        if self.dtype(value) == dtype {
            Ok(value)
        } else {
            self.op("cast", &[value]).arg("dtype", dtype).add()
        }
    }
}

/// A call that is being put together.
#[must_use]
pub struct PendingStep<'a> {
    draft: &'a RefCell<Draft>,
    step: Step,
}

impl PendingStep<'_> {
    pub fn arg(mut self, name: &'static str, value: impl Into<Arg>) -> Self {
        self.step = self.step.arg(name, value);
        self
    }

    /// Replaces all its args.
    pub fn args(mut self, args: Args) -> Self {
        self.step.args = args;
        self
    }

    pub fn optional_arg(self, name: &'static str, value: Option<impl Into<Arg>>) -> Self {
        if let Some(value) = value { self.arg(name, value) } else { self }
    }

    /// Fills the op's next input, or leaves it out.
    pub fn optional_input(mut self, value: Option<Value>) -> Self {
        self.step.inputs.push(value);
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

    /// Adds a call whose one output no record can infer, such as a list op's.
    pub fn add_as(self, output: Facts) -> Value {
        self.draft.borrow_mut().push(self.step, vec![output])[0]
    }

    pub fn add_with_outputs(mut self, count: usize) -> Result<Vec<Value>> {
        while self.step.inputs.last() == Some(&None) {
            self.step.inputs.pop();
        }
        self.draft.borrow_mut().step(self.step, count)
    }
}
