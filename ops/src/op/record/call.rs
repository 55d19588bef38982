//! What an op's shape rule and body are told about a call.

use std::{fmt, ops::Deref};

use ndgraph_runtime::{Device, NDArray, Scalar};
use ndgraph_shape::{DType, Dim, Result, Shape, ShapeInfo, bail, ensure, error};
use smallvec::{SmallVec, smallvec};

use super::{Entry, Op};
use crate::{Args, FromArg, args::Parameters};

/// A dtype and a shape whose extents may be symbolic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArrayType {
    /// The type of the elements.
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Shape,
}

impl ArrayType {
    /// `dtype` with `shape`.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }
}

impl From<&ShapeInfo> for ArrayType {
    fn from(info: &ShapeInfo) -> Self {
        Self::new(info.dtype(), info.shape())
    }
}

impl fmt::Display for ArrayType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

/// The types of a call's outputs. A shape rule may return one [`ArrayType`], or an array or a `Vec` of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Types(SmallVec<[ArrayType; 1]>);

impl From<ArrayType> for Types {
    fn from(one: ArrayType) -> Self {
        Self(smallvec![one])
    }
}

impl From<Vec<ArrayType>> for Types {
    fn from(types: Vec<ArrayType>) -> Self {
        Self(types.into())
    }
}

impl<const N: usize> From<[ArrayType; N]> for Types {
    fn from(types: [ArrayType; N]) -> Self {
        Vec::from(types).into()
    }
}

impl Deref for Types {
    type Target = [ArrayType];

    fn deref(&self) -> &[ArrayType] {
        &self.0
    }
}

/// A call's args, together with the op that knows their defaults.
#[derive(Clone, Copy)]
pub struct BoundArgs<'a> {
    pub(crate) op: &'a Op,
    pub(crate) given: &'a Args,
}

impl<'a> BoundArgs<'a> {
    /// The arg called `name`, or its default.
    pub fn get<T: FromArg<'a>>(self, name: &str) -> Result<T> {
        match self.raw(name) {
            Some(value) => value.parse().map_err(|error| error.context(format_args!("arg `{name}`"))),
            None if self.op.params.iter().all(|param| param.name != name) => {
                bail!(Name, "the op reads arg `{name}`, which it does not declare")
            }
            None => T::IF_ABSENT.ok_or_else(|| error!(Value, "arg `{name}` is required")),
        }
    }

    /// The arg called `name`, or its default, whatever its type.
    #[doc(hidden)]
    pub fn raw(self, name: &str) -> Option<&'a crate::Arg> {
        self.given
            .get(name)
            .or_else(|| self.op.params.iter().find(|param| param.name == name)?.default.as_ref())
    }

    /// The parameters of a private kernel record.
    pub(crate) fn parameters<P: Parameters>(self) -> Result<&'a P> {
        self.given
            .parameters()
            .ok_or_else(|| error!(Value, "`{}` was not given its parameters", self.op.name))
    }

    /// The args as the caller gave them, to pass on to another op.
    pub fn given(self) -> &'a Args {
        self.given
    }
}

impl Op {
    #[doc(hidden)]
    pub fn bind<'a>(&'a self, given: &'a Args) -> BoundArgs<'a> {
        BoundArgs { op: self, given }
    }
}

/// One call of an op. By the time a shape rule or a body sees it, the inputs' dtypes and the args have been checked.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub(crate) args: BoundArgs<'a>,
    pub(crate) device: Device,
    pub(crate) types: &'a [Option<ArrayType>],
    /// While a graph is validated, only constants have arrays.
    pub(crate) arrays: &'a [Option<&'a NDArray>],
    /// While a graph is validated: the elements of inputs that hold symbolic extents.
    pub(crate) entries: &'a [Option<&'a [Entry]>],
    /// For a composite: the outputs' types, and arrays of the caller's that it may write them to.
    pub(crate) outputs: &'a [ArrayType],
    pub(crate) destinations: &'a [Option<&'a NDArray>],
}

impl<'a> Call<'a> {
    #[doc(hidden)]
    pub fn new(
        args: BoundArgs<'a>,
        device: Device,
        types: &'a [Option<ArrayType>],
        arrays: &'a [Option<&'a NDArray>],
    ) -> Self {
        Self { args, device, types, arrays, entries: &[], outputs: &[], destinations: &[] }
    }

    #[doc(hidden)]
    pub fn with_entries(self, entries: &'a [Option<&'a [Entry]>]) -> Self {
        Self { entries, ..self }
    }

    /// The arg called `name`, or its default.
    pub fn arg<T: FromArg<'a>>(&self, name: &str) -> Result<T> {
        self.args.get(name)
    }

    /// All the args.
    pub fn args(&self) -> BoundArgs<'a> {
        self.args
    }

    /// The device that the call runs on.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The type of the required input at `position`.
    ///
    /// # Panics
    /// If the record does not declare a required input there.
    pub fn input(&self, position: usize) -> &'a ArrayType {
        self.optional(position).expect("required inputs are present once a call is validated")
    }

    /// The type of the input at `position`, if the caller gave one.
    pub fn optional(&self, position: usize) -> Option<&'a ArrayType> {
        self.types.get(position)?.as_ref()
    }

    /// The types of all the inputs that are present.
    pub fn inputs(&self) -> impl Iterator<Item = &'a ArrayType> + Clone + use<'a> {
        self.types.iter().flatten()
    }

    /// The extents of the input at `position`, which must have rank `N`.
    pub fn dims<const N: usize>(&self, position: usize) -> Result<[Dim; N]> {
        let shape = &self.input(position).shape;
        let wrong_rank = |_| {
            error!(Shape, "input `{}` must have rank {N}, but has shape {shape}", self.input_name(position))
        };
        (**shape).try_into().map_err(wrong_rank)
    }

    /// For a view or composite: the input at `position`.
    pub fn array(&self, position: usize) -> Result<&'a NDArray> {
        let unknown = || {
            error!(Undetermined, "input `{}` is not known until the graph runs", self.input_name(position))
        };
        self.optional_array(position).ok_or_else(unknown)
    }

    /// For a view or composite: the input at `position`, if the caller gave one.
    pub fn optional_array(&self, position: usize) -> Option<&'a NDArray> {
        self.arrays.get(position).copied().flatten()
    }

    /// For a view or composite: the type that the shape rule gave output `position`.
    pub fn output(&self, position: usize) -> Result<&'a ArrayType> {
        self.outputs.get(position).ok_or_else(|| error!(Value, "the shape rule gave no output {position}"))
    }

    /// For a composite: the caller's array for output `position`, if there is one that is safe to write directly.
    pub(crate) fn destination(&self, position: usize) -> Option<&'a NDArray> {
        self.destinations.get(position).copied().flatten()
    }

    /// The values of an input that is declared to be read on the host. While a graph is validated they may be
    /// unknown; passing that error on defers the check until the graph runs.
    #[doc(hidden)]
    pub fn values(&self, position: usize) -> Result<Vec<Scalar>> {
        let is_declared =
            self.args.op.input_at(position).is_some_and(|input| input.is_read_on_host(self.args));
        ensure!(
            is_declared,
            Unsupported,
            "input `{}` is not declared to be read on the host",
            self.input_name(position)
        );
        self.array(position)?.to_scalars()
    }

    /// Integers that callers give either as the host input called `name` or as the arg of that name.
    pub(crate) fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        let op = self.args.op;
        let position =
            op.inputs.iter().position(|input| input.name == name).filter(|&at| self.optional(at).is_some());
        let Some(position) = position else {
            return if op.params.iter().any(|param| param.name == name) { self.arg(name) } else { Ok(None) };
        };
        ensure!(
            self.args.given.get(name).is_none(),
            Value,
            "`{name}` is given both as an input and as an arg"
        );
        let shape = &self.input(position).shape;
        ensure!(
            shape.len() <= 1,
            Shape,
            "input `{name}` must be a scalar or a vector, but has shape {shape}"
        );
        // Saturating keeps a huge uint64 out of range, where wrapping would make it a valid negative index.
        let narrow = |value| match value {
            Scalar::Int(value) => i64::try_from(value).unwrap_or(i64::MAX),
            other => other.to_f64() as i64,
        };
        ndgraph_runtime::fallible::try_collect(self.values(position)?.into_iter().map(narrow)).map(Some)
    }

    /// Like [`ints`](Self::ints), for a list that must be given one way or the other.
    pub(crate) fn required_ints(&self, name: &str) -> Result<Vec<i64>> {
        self.ints(name)?.ok_or_else(|| error!(Value, "`{name}` is required, as an input or as an arg"))
    }

    /// Like [`ints`](Self::ints), for exactly one integer.
    pub(crate) fn int(&self, name: &str) -> Result<Option<i64>> {
        match self.ints(name)?.as_deref() {
            None => Ok(None),
            Some(&[value]) => Ok(Some(value)),
            Some(values) => bail!(Shape, "`{name}` must have exactly one element, not {}", values.len()),
        }
    }

    pub(crate) fn input_name(&self, position: usize) -> &'a str {
        self.args.op.input_at(position).map_or("?", |input| &input.name)
    }
}
