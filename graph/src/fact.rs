//! What is known about a value before a run. A fact is never a guess: what is not known stays unknown.

use std::sync::Arc;

use ndgraph_ops::record::{ArrayType, Entry};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Dim, Result, Shape, bail, ensure};

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly every value is an array")]
pub enum Fact {
    Array(ArrayFact),
    List(Arc<ListFact>),
    /// It follows from a read of a list that nothing writes, or from an op whose record cannot tell its dtypes.
    Unknown,
}

#[derive(Clone)]
pub struct ArrayFact {
    pub dtype: DType,
    /// `None` if even the rank is open.
    pub shape: Option<Shape>,
    pub elements: Elements,
}

#[derive(Clone)]
pub enum Elements {
    Unknown,
    /// Those of a constant, or the few that an instruction is sure to compute.
    Known(NDArray),
    /// A few integers that follow from extents, some of which are symbolic or unknown.
    Entries(Arc<[Entry]>),
}

#[derive(Clone, Default)]
pub struct ListFact {
    /// What holds for every written item; `None` if there is none.
    pub item: Option<Fact>,
    /// The kind of item that it is taken to hold if it has none; `None` if it has some, or if that is an error.
    pub if_empty: Option<Fact>,
}

impl Fact {
    pub fn array(dtype: DType, shape: Option<Shape>) -> Self {
        Self::Array(ArrayFact { dtype, shape, elements: Elements::Unknown })
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::array(dtype, Some(Shape::default()))
    }

    pub fn constant(array: NDArray) -> Self {
        let (dtype, shape) = (array.dtype(), Some(array.shape().into()));
        Self::Array(ArrayFact { dtype, shape, elements: Elements::Known(array) })
    }

    pub fn list(item: Option<Self>, if_empty: Option<Self>) -> Self {
        Self::List(Arc::new(ListFact { item, if_empty }))
    }

    pub fn as_array(&self) -> Option<&ArrayFact> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    /// That of an array.
    pub fn dtype(&self) -> Option<DType> {
        Some(self.as_array()?.dtype)
    }

    /// That of an array whose rank is known.
    pub fn shape(&self) -> Option<&Shape> {
        self.as_array()?.shape.as_ref()
    }

    pub fn rank(&self) -> Option<usize> {
        Some(self.shape()?.len())
    }

    pub fn array_type(&self) -> Option<ArrayType> {
        Some(ArrayType::new(self.dtype()?, self.shape()?.clone()))
    }

    pub fn values(&self) -> Option<&NDArray> {
        if let Elements::Known(array) = &self.as_array()?.elements { Some(array) } else { None }
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        if let Elements::Entries(entries) = &self.as_array()?.elements { Some(entries) } else { None }
    }

    /// Whether it is or holds floats, or may.
    pub fn may_be_float(&self) -> bool {
        match self {
            Self::Array(array) => array.dtype.is_float(),
            Self::List(list) => list.item.as_ref().is_some_and(Self::may_be_float),
            Self::Unknown => true,
        }
    }

    /// The same, but with unknown elements.
    pub fn without_elements(&self) -> Self {
        self.as_array().map_or_else(|| self.clone(), |array| Self::array(array.dtype, array.shape.clone()))
    }

    /// An array of the same dtype, whose shape `change` makes from this one's.
    pub fn reshaped(&self, change: impl FnOnce(&mut Vec<Dim>) -> Result<()>) -> Result<Self> {
        let Self::Array(ArrayFact { dtype, shape, .. }) = self else { return Ok(Self::Unknown) };
        let Some(mut dims) = shape.as_ref().map(|shape| shape.to_vec()) else {
            return Ok(Self::array(*dtype, None));
        };
        change(&mut dims).map(|()| Self::array(*dtype, Some(dims[..].into())))
    }

    /// What holds for a value that is either this one or `other`.
    pub fn or(&self, other: &Self) -> Result<Self> {
        Ok(match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Array(a), Self::Array(b)) => {
                ensure!(a.dtype == b.dtype, DType, "one is {} and the other {}", a.dtype, b.dtype);
                let shapes = a.shape.as_ref().zip(b.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
                let dim = |(&a, &b): (&Dim, &Dim)| if a == b { a } else { Dim::Unknown };
                Self::array(a.dtype, shapes.map(|(a, b)| a.iter().zip(b.iter()).map(dim).collect()))
            }
            (Self::List(a), Self::List(b)) => {
                Self::list(either(&a.item, &b.item)?, either(&a.if_empty, &b.if_empty)?)
            }
            _ => bail!(DType, "one is a list and the other an array"),
        })
    }

    /// Whether the two say the same of dtypes and shapes.
    pub fn is_like(&self, other: &Self) -> bool {
        let are_alike = |a: &Option<Self>, b: &Option<Self>| match (a, b) {
            (Some(a), Some(b)) => a.is_like(b),
            _ => a.is_none() && b.is_none(),
        };
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => (a.dtype, &a.shape) == (b.dtype, &b.shape),
            (Self::List(a), Self::List(b)) => {
                are_alike(&a.item, &b.item) && are_alike(&a.if_empty, &b.if_empty)
            }
            _ => matches!((self, other), (Self::Unknown, Self::Unknown)),
        }
    }

    /// Whether the two are sure to be arrays of one shape.
    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.shape().is_some_and(|shape| Some(shape) == other.shape() && !shape.contains(&Dim::Unknown))
    }

    /// How many lists deep its arrays lie.
    pub fn list_depth(&self) -> usize {
        let Self::List(list) = self else { return 0 };
        1 + list.item.as_ref().map_or(0, Self::list_depth)
    }
}

/// [`Fact::or`], where `None` stands for no value at all.
pub fn either(a: &Option<Fact>, b: &Option<Fact>) -> Result<Option<Fact>> {
    match (a, b) {
        (Some(a), Some(b)) => a.or(b).map(Some),
        _ => Ok(a.as_ref().or(b.as_ref()).map(Fact::without_elements)),
    }
}
