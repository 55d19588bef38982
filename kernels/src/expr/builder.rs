//! Building formulas: dtypes, promotion and conversions.

use std::cell::{OnceCell, RefCell};

use ndgraph_runtime::{Element, Scalar, dispatch};
use ndgraph_shape::{DType, DTypeSet, Error, Result, error};

use super::Combiner;
use super::{Binary, Formula, Node, NodeId, Operation, Unary};

/// Collects the nodes of one formula.
#[derive(Default)]
pub struct Builder {
    formula: RefCell<Formula>,
    /// Operators cannot return errors, so the first one waits here for `finish`.
    failure: OnceCell<Error>,
}

/// One element of an array, within a formula.
///
/// Arithmetic promotes dtypes as ops do, and a number takes the dtype of the expression that it meets. A half
/// is held in float32 until it is stored or cast, so it is rounded once.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    builder: &'a Builder,
    node: NodeId,
    dtype: DType,
}

/// An expression, or an `f64` that can stand beside one. Only ndgraph implements it.
pub trait IntoExpr<'a> {
    #[doc(hidden)]
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> IntoExpr<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> IntoExpr<'a> for Scalar {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        // A number outside an integer dtype's range saturates, as a float does, so that bounds keep their meaning.
        let bits = 8 * other.dtype.size() as u32;
        let value = match self {
            Self::Int(value) if DTypeSet::SIGNED.contains(other.dtype) => {
                Self::Int(value.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1))
            }
            Self::Int(value) if other.dtype.is_integer() => Self::Int(value.clamp(0, (1 << bits) - 1)),
            value => value,
        };
        other.builder.constant(value, other.dtype)
    }
}

impl<'a> IntoExpr<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        Scalar::Float(self).beside(other)
    }
}

impl Builder {
    /// The next input. All inputs come before any other node.
    pub fn input(&self, dtype: DType) -> Expr<'_> {
        let position = {
            let formula = &mut *self.formula.borrow_mut();
            debug_assert_eq!(formula.nodes.len(), formula.input_count);
            formula.input_count += 1;
            formula.input_count - 1
        };
        Expr { builder: self, node: self.push(Operation::Input(position as u16), dtype, [0; 3]), dtype }
    }

    /// `value`, converted to `dtype` as a cast would, but not rounded to a half.
    pub fn constant(&self, value: Scalar, dtype: DType) -> Expr<'_> {
        let mut bytes = [0; 8];
        let stored: Result<()> = dispatch!(dtype.accumulator(), T in ALL => {
            bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&T::from_scalar(value)));
            Ok(())
        });
        stored.unwrap_or_else(|error| self.fail(error));
        let position = self.add_constant(u64::from_ne_bytes(bytes));
        Expr {
            builder: self,
            node: self.push(Operation::Constant(position), dtype.accumulator(), [0; 3]),
            dtype,
        }
    }

    /// The formula that computes `outputs`, or the first error met while building it.
    pub fn finish(&self, outputs: &[Expr<'_>]) -> Result<Formula> {
        let outputs = outputs.iter().map(|output| output.stored()).collect();
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None => Ok(Formula { outputs, ..self.formula.take() }),
        }
    }

    /// Appends the nodes of `formula` as they are, roundings included, and returns its outputs.
    #[doc(hidden)]
    pub fn splice<'a>(&'a self, formula: &Formula, input: &dyn Fn(usize) -> Expr<'a>) -> Vec<Expr<'a>> {
        let copies = self.copy_nodes(formula, input);
        formula.outputs.iter().map(|&output| copies[usize::from(output)]).collect()
    }

    /// Like `splice`, but returns every node.
    pub(super) fn copy_nodes<'a>(
        &'a self,
        formula: &Formula,
        input: &dyn Fn(usize) -> Expr<'a>,
    ) -> Vec<Expr<'a>> {
        let mut copies: Vec<Expr<'a>> = Vec::new();
        for node in &formula.nodes {
            let mut operands = [0; 3];
            operands
                .iter_mut()
                .zip(node.operands())
                .for_each(|(copy, &operand)| *copy = copies[usize::from(operand)].node);
            let copy = match node.operation {
                Operation::Input(position) => input(position.into()).node,
                Operation::Constant(position) => {
                    let position = self.add_constant(formula.constants[usize::from(position)]);
                    self.push(Operation::Constant(position), node.dtype, operands)
                }
                _ => self.push_node(Node { operands, ..*node }),
            };
            copies.push(Expr { builder: self, node: copy, dtype: node.dtype });
        }
        copies
    }

    fn add_constant(&self, word: u64) -> u16 {
        let constants = &mut self.formula.borrow_mut().constants;
        constants.push(word);
        (constants.len() - 1) as u16
    }

    fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
    }

    fn push(&self, operation: Operation, dtype: DType, operands: [NodeId; 3]) -> NodeId {
        self.push_node(Node { operation, dtype, is_implicit: false, operands })
    }

    fn push_node(&self, node: Node) -> NodeId {
        let nodes = &mut self.formula.borrow_mut().nodes;
        let position = nodes.iter().position(|earlier| *earlier == node).unwrap_or_else(|| {
            nodes.push(node);
            nodes.len() - 1
        });
        NodeId::try_from(position).unwrap_or_else(|_| {
            self.fail(error!(Unsupported, "a formula may have at most {} nodes", NodeId::MAX));
            0
        })
    }
}

impl Formula {
    /// This formula for inputs of other dtypes, which are cast to its own.
    pub fn reading(&self, dtypes: impl Iterator<Item = DType>) -> Result<Self> {
        let builder = Builder::default();
        let given: Vec<_> = dtypes.map(|dtype| builder.input(dtype)).collect();
        let inputs: Vec<_> =
            given.iter().zip(self.input_dtypes()).map(|(input, own)| input.cast(own)).collect();
        builder.finish(&builder.splice(self, &|position| inputs[position]))
    }
}

impl<'a> Expr<'a> {
    /// The dtype that the value has when it is stored.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// A number with this expression's dtype.
    pub fn constant(self, value: impl IntoExpr<'a>) -> Self {
        value.beside(self)
    }

    /// A number of `dtype`, in this expression's formula.
    pub(super) fn constant_of(self, value: Scalar, dtype: DType) -> Self {
        self.builder.constant(value, dtype)
    }

    /// Converts to `dtype`: integers wrap, floats saturate, NaN gives 0, and anything but zero is true.
    pub fn cast(self, dtype: DType) -> Self {
        Self { node: self.held_as(dtype), dtype, ..self }
    }

    /// Like `cast`, for a result on its way to an array. Fused with a reduction, it need not be rounded to a half.
    #[doc(hidden)]
    pub fn stored_as(self, dtype: DType) -> Self {
        if self.held_dtype() == dtype.accumulator() { Self { dtype, ..self } } else { self.cast(dtype) }
    }

    /// This value combined along each row, in its accumulator dtype, or the position that `combiner` finds.
    #[doc(hidden)]
    pub fn total(self, combiner: Combiner) -> Self {
        let term = self.dtype.accumulator();
        let dtype = if combiner.finds_position() { DType::Int64 } else { term };
        let node = self.builder.push(Operation::Total(combiner), dtype, [self.held_as(term), 0, 0]);
        Self { node, dtype, ..self }
    }

    /// `if_true` where this value is not zero, else `if_false`. Both are evaluated everywhere.
    pub fn select(self, if_true: Self, if_false: impl IntoExpr<'a>) -> Self {
        let if_false = if_false.beside(if_true);
        let dtype = if_true.promoted_with(if_false);
        let held = if if_true.held_dtype() == dtype && if_false.held_dtype() == dtype {
            dtype
        } else {
            dtype.accumulator()
        };
        let operands = [self.held_as(DType::Bool), if_true.held_as(held), if_false.held_as(held)];
        Self { node: self.builder.push(Operation::Select, held, operands), dtype, ..self }
    }

    pub(super) fn unary(self, unary: Unary) -> Self {
        if !unary.dtypes().contains(self.dtype) {
            self.builder.fail(error!(DType, "{} is not defined for {}", unary.name(), self.dtype));
        }
        let held = self.dtype.accumulator();
        Self { node: self.builder.push(Operation::Unary(unary), held, [self.held_as(held), 0, 0]), ..self }
    }

    pub(super) fn binary(self, binary: Binary, other: Self) -> Self {
        let dtype = self.promoted_with(other);
        if !binary.dtypes().contains(dtype) {
            self.builder.fail(error!(DType, "{} is not defined for {dtype}", binary.name()));
        }
        let operands = [self.held_as(dtype.accumulator()), other.held_as(dtype.accumulator()), 0];
        let dtype = if binary.is_comparison() { DType::Bool } else { dtype };
        Self {
            node: self.builder.push(Operation::Binary(binary), dtype.accumulator(), operands),
            dtype,
            ..self
        }
    }

    fn promoted_with(self, other: Self) -> DType {
        self.dtype.promote(other.dtype).unwrap_or_else(|error| {
            self.builder.fail(error);
            self.dtype
        })
    }

    pub(super) fn is_input(self) -> bool {
        usize::from(self.node) < self.builder.formula.borrow().input_count
    }

    fn held_dtype(self) -> DType {
        self.builder.formula.borrow().nodes[usize::from(self.node)].dtype
    }

    /// The node that an array of this value's dtype receives.
    fn stored(self) -> NodeId {
        if self.held_dtype() == self.dtype {
            return self.node;
        }
        let operands = [self.held_as(self.dtype.accumulator()), 0, 0];
        self.builder.push_node(Node {
            operation: Operation::Cast,
            dtype: self.dtype,
            is_implicit: true,
            operands,
        })
    }

    /// A node of exactly `dtype` with this value.
    fn held_as(self, dtype: DType) -> NodeId {
        let held = self.held_dtype();
        if held == dtype {
            return self.node;
        }
        // A half widens exactly, so going through float32 changes nothing and saves loops.
        let from = if dtype == held.accumulator() { self.node } else { self.held_as(held.accumulator()) };
        self.builder.push(Operation::Cast, dtype, [from, 0, 0])
    }
}
