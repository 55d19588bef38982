//! What a translation works with: the call to read, and the values to compose registry ops from.

use std::{
    cell::{Cell, OnceCell, RefCell},
    ops,
};

use ndgraph_runtime::{NDArray, Scalar};
use ndgraph_shape::{DType, Error, Result, Shape, ensure, error};

use super::{Call, Emitter};
use crate::{Arg, Args, Registry};

/// The axis that stands for all of them.
pub(super) const ALL_AXES: i64 = i32::MAX as i64;

/// One of a call's positional lists, which notes how far it has been read.
pub(super) struct ArgList<'a, T> {
    pub name: &'static str,
    values: &'a [T],
    read: Cell<usize>,
}

impl<'a, T: Copy> ArgList<'a, T> {
    fn new(name: &'static str, values: &'a [T]) -> Self {
        Self { name, values, read: Cell::new(0) }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, position: usize) -> Option<T> {
        self.read.set(self.read.get().max(position + 1));
        self.values.get(position).copied()
    }

    pub fn required(&self, position: usize, meaning: &str) -> Result<T> {
        self.get(position).ok_or_else(|| error!(Value, "{}[{position}], {meaning}, is missing", self.name))
    }

    /// The values from `position` on.
    pub fn rest(&self, position: usize) -> &'a [T] {
        self.read.set(usize::MAX);
        self.values.get(position..).unwrap_or_default()
    }

    fn check_all_read(&self) -> Result<()> {
        let (name, read, given) = (self.name, self.read.get(), self.len());
        ensure!(given <= read, Value, "it takes at most {read} {name}, not {given}");
        Ok(())
    }
}

/// One call while it is translated.
pub(super) struct Translation<'a> {
    pub inputs: ArgList<'a, Option<usize>>,
    pub i: ArgList<'a, i64>,
    pub t: ArgList<'a, f64>,
    pub b: ArgList<'a, bool>,
    pub d: ArgList<'a, DType>,
    pub dimensions: ArgList<'a, i64>,
    pub scalar: ArgList<'a, Scalar>,
    pub seed: Option<u64>,
    pub output_count: Option<usize>,
    emitter: RefCell<&'a mut dyn Emitter>,
    /// Operators cannot return errors, so the first one waits here. Nothing is emitted after it.
    failure: OnceCell<Error>,
}

impl<'a> Translation<'a> {
    pub fn new(
        call: &'a Call,
        emitter: &'a mut dyn Emitter,
        inputs: &'a [Option<usize>],
        output_count: Option<usize>,
    ) -> Self {
        Self {
            inputs: ArgList::new("inputs", inputs),
            i: ArgList::new("iArgs", &call.i_args),
            t: ArgList::new("tArgs", &call.t_args),
            b: ArgList::new("bArgs", &call.b_args),
            d: ArgList::new("dArgs", &call.d_args),
            dimensions: ArgList::new("dimensions", &call.dimensions),
            scalar: ArgList::new("scalars", call.scalar.as_slice()),
            seed: call.seed,
            output_count,
            emitter: RefCell::new(emitter),
            failure: OnceCell::new(),
        }
    }

    pub fn first_failure(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn check_all_read(&self) -> Result<()> {
        self.inputs.check_all_read()?;
        self.i.check_all_read()?;
        self.t.check_all_read()?;
        self.b.check_all_read()?;
        self.d.check_all_read()?;
        self.dimensions.check_all_read()?;
        self.scalar.check_all_read()
    }

    pub fn optional_input(&self, position: usize) -> Option<Emitted<'_, 'a>> {
        self.inputs.get(position).flatten().map(|value| self.emitted(Ok(value)))
    }

    pub fn input(&self, position: usize) -> Result<Emitted<'_, 'a>> {
        self.optional_input(position).ok_or_else(|| error!(Value, "input {position} is missing"))
    }

    pub fn emitted(&self, value: Result<usize>) -> Emitted<'_, 'a> {
        Emitted { translation: self, value: value.map_err(|error| self.failure.set(error)).ok() }
    }

    pub fn constant(&self, array: Result<NDArray>) -> Emitted<'_, 'a> {
        self.emitted(array.map(|array| self.emitter.borrow_mut().constant(array)))
    }

    pub fn vector(&self, elements: &[i64]) -> Emitted<'_, 'a> {
        self.constant(NDArray::from_slice(elements, &[elements.len()]))
    }

    pub fn emit(
        &self,
        op: &str,
        inputs: &[Option<Emitted<'_, 'a>>],
        args: Args,
        count: Option<usize>,
    ) -> Result<Vec<usize>> {
        self.first_failure()?;
        let present = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        let inputs: Vec<_> = inputs[..present].iter().map(|&input| input?.value).collect();
        // ND4J's sums and products have the dtype of their terms.
        let is_total = Registry::global().get(op)?.params.iter().any(|param| param.name == "keep_dtype");
        let args = if is_total { args.with("keep_dtype", true) } else { args };
        self.emitter.borrow_mut().call(op, &inputs, args, count)
    }

    /// The result of an op that has one.
    pub fn call<'s>(&'s self, op: &str, inputs: &[Option<Emitted<'s, 'a>>], args: Args) -> Emitted<'s, 'a> {
        self.emitted(self.emit(op, inputs, args, Some(1)).map(|outputs| outputs[0]))
    }
}

/// A value within a translation.
#[derive(Clone, Copy)]
pub(super) struct Emitted<'s, 'a> {
    pub translation: &'s Translation<'a>,
    /// `None` once the translation has failed.
    value: Option<usize>,
}

/// A value, or a number that takes the dtype of the value that it meets.
pub(super) trait IntoEmitted<'s, 'a> {
    fn beside(self, other: Emitted<'s, 'a>) -> Emitted<'s, 'a>;
}

impl<'s, 'a> IntoEmitted<'s, 'a> for Emitted<'s, 'a> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'s, 'a> IntoEmitted<'s, 'a> for Scalar {
    fn beside(self, other: Emitted<'s, 'a>) -> Emitted<'s, 'a> {
        other.translation.constant(NDArray::from_scalars(other.dtype(), &[], [self]))
    }
}

impl<'s, 'a> IntoEmitted<'s, 'a> for f64 {
    fn beside(self, other: Emitted<'s, 'a>) -> Emitted<'s, 'a> {
        Scalar::Float(self).beside(other)
    }
}

impl<'s, 'a> Emitted<'s, 'a> {
    /// The value as a translation's one output.
    pub fn finish(self) -> Result<Vec<usize>> {
        self.translation.first_failure().map(|()| self.value.into_iter().collect())
    }

    /// The values as a translation's outputs.
    pub fn finish_all(outputs: impl IntoIterator<Item = Self>) -> Result<Vec<usize>> {
        Ok(outputs.into_iter().map(Self::finish).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn is(self, other: Self) -> bool {
        self.value == other.value
    }

    pub fn dtype(self) -> DType {
        self.value.map_or(DType::Float32, |value| self.translation.emitter.borrow().dtype(value))
    }

    pub fn shape(self) -> Option<Shape> {
        self.translation.emitter.borrow().shape(self.value?)
    }

    pub fn rank(self) -> Option<usize> {
        self.shape().map(|shape| shape.len())
    }

    /// For translations that differ by rank.
    pub fn known_rank(self) -> Result<usize> {
        self.rank()
            .ok_or_else(|| error!(Unsupported, "the rank of its input must be known before the graph runs"))
    }

    /// Its elements, if it is a constant.
    pub fn elements(self) -> Option<Vec<Scalar>> {
        self.translation.emitter.borrow().constant_of(self.value?)?.to_scalars().ok()
    }

    /// The value of an input that stands for an arg.
    pub fn as_arg(self, name: &str) -> Result<Arg> {
        let unknown = || error!(Unsupported, "input `{name}` must be known before the graph runs");
        let elements = self.elements().ok_or_else(unknown)?;
        Ok(if let [one] = elements[..] { one.into() } else { elements.into() })
    }

    /// Whether it is a list of axes that holds only [`ALL_AXES`].
    pub fn means_all_axes(self) -> bool {
        self.elements().is_some_and(|axes| axes == [Scalar::Int(ALL_AXES.into())])
    }

    pub fn apply(self, op: &str) -> Self {
        self.translation.call(op, &[Some(self)], Args::new())
    }

    pub fn apply_with(self, op: &str, name: &'static str, value: impl Into<Arg>) -> Self {
        self.translation.call(op, &[Some(self)], Args::new().with(name, value))
    }

    pub fn binary(self, op: &str, other: impl IntoEmitted<'s, 'a>) -> Self {
        self.translation.call(op, &[Some(self), Some(other.beside(self))], Args::new())
    }

    /// `if_true` where this holds, else `if_false`.
    pub fn select(self, if_true: Self, if_false: impl IntoEmitted<'s, 'a>) -> Self {
        self.translation.call("select", &[self, if_true, if_false.beside(if_true)].map(Some), Args::new())
    }

    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { self.apply_with("cast", "dtype", dtype) }
    }

    /// Itself if it is a float, and else as ND4J's default float.
    pub fn float(self) -> Self {
        if self.dtype().is_float() { self } else { self.cast(DType::Float32) }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:literal,)+) => {$(
        impl<'s, 'a, T: IntoEmitted<'s, 'a>> ops::$trait<T> for Emitted<'s, 'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary($op, other)
            }
        }
    )+};
}

operators! {
    Add add "add",
    Sub sub "subtract",
    Mul mul "multiply",
    Div div "divide",
}
