//! Shapes whose extents may be symbolic, so that one shape function serves calls and graph validation.

mod symbolic;

use std::{
    fmt,
    ops::{Deref, DerefMut},
};

use smallvec::SmallVec;

use self::symbolic::Polynomial;
pub use self::symbolic::{Symbol, Symbolic};
use crate::{Extents, Result, bail, error};

/// The extent of one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dim {
    /// A number.
    Known(usize),
    /// An expression over a graph's symbols. Equal expressions are equal extents.
    Symbolic(Symbolic),
    /// Not known until the graph runs.
    Unknown,
}

impl Dim {
    /// The extent, if it is a number.
    pub fn known(self) -> Option<usize> {
        match self {
            Self::Known(extent) => Some(extent),
            _ => None,
        }
    }

    /// Applies `f` to a known extent; any other gives [`Dim::Unknown`].
    pub fn try_map(self, f: impl FnOnce(usize) -> Result<usize>) -> Result<Self> {
        self.known().map_or(Ok(Self::Unknown), |extent| f(extent).map(Self::Known))
    }

    /// The more definite of two extents that must be equal; `what` names them in the error.
    pub fn unify(self, other: impl Into<Self>, what: &str) -> Result<Self> {
        match (self, other.into()) {
            (Self::Known(a), Self::Known(b)) if a != b => bail!(Shape, "{what} differ: {a} and {b}"),
            (_, definite @ Self::Known(_)) | (Self::Unknown, definite) => Ok(definite),
            _ => Ok(self),
        }
    }

    /// Whether the two can be equal once the graph runs.
    #[doc(hidden)]
    pub fn may_equal(self, other: impl Into<Self>) -> bool {
        self.known().zip(other.into().known()).is_none_or(|(own, other)| own == other)
    }

    fn broadcast(self, other: Self) -> Option<Self> {
        match (self, other) {
            _ if self == other => Some(self),
            (Self::Known(1), dim) | (dim, Self::Known(1)) => Some(dim),
            (Self::Known(_), Self::Known(_)) => None,
            (dim @ Self::Known(_), _) | (_, dim @ Self::Known(_)) => Some(dim),
            _ => Some(Self::Unknown),
        }
    }

    /// The exact quotient, or [`Dim::Unknown`] if the expressions do not show that there is one.
    #[doc(hidden)]
    pub fn divided_by(self, divisor: Self) -> Self {
        self.combine(divisor, Polynomial::over)
    }

    fn combine(self, other: Self, f: fn(&Polynomial, &Polynomial) -> Option<Polynomial>) -> Self {
        let operands = Polynomial::of(self).zip(Polynomial::of(other));
        operands.and_then(|(a, b)| f(&a, &b)?.to_dim()).unwrap_or(Self::Unknown)
    }
}

/// Saturates, which the size check on every new array then refuses.
impl std::ops::Add for Dim {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => Self::Known(a.saturating_add(b)),
            _ => self.combine(other, Polynomial::plus),
        }
    }
}

/// Saturates, like addition.
impl std::ops::Mul for Dim {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match (self, other) {
            (Self::Known(a), Self::Known(b)) => Self::Known(a.saturating_mul(b)),
            _ => self.combine(other, Polynomial::times),
        }
    }
}

impl From<usize> for Dim {
    fn from(extent: usize) -> Self {
        Self::Known(extent)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(extent) => extent.fmt(f),
            _ => f.write_str("?"),
        }
    }
}

/// The extents of all axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[Dim; 5]>);

impl Shape {
    /// Appends an axis.
    pub fn push(&mut self, dim: impl Into<Dim>) {
        self.0.push(dim.into());
    }

    /// The number of elements.
    pub fn element_count(&self) -> Dim {
        self.iter().fold(Dim::Known(1), |product, &dim| product * dim)
    }

    /// The extents as numbers; an error of kind `Undetermined` if one is symbolic.
    #[doc(hidden)]
    pub fn extents(&self) -> Result<Extents> {
        let extents = self.iter().map(|dim| dim.known()).collect::<Option<_>>();
        extents.ok_or_else(|| error!(Undetermined, "shape {self} is not known until the graph runs"))
    }

    /// Whether the two can be equal, once their symbolic extents are known.
    #[doc(hidden)]
    pub fn agrees_with(&self, other: &[Dim]) -> bool {
        self.len() == other.len() && self.iter().zip(other).all(|(&own, &other)| own.may_equal(other))
    }

    /// Whether it can broadcast to `target`, once their symbolic extents are known.
    #[doc(hidden)]
    pub fn broadcasts_to(&self, target: &[Dim]) -> bool {
        let fits = |(&from, &to): (&Dim, &Dim)| from == Dim::Known(1) || from.may_equal(to);
        self.len() <= target.len() && self.iter().rev().zip(target.iter().rev()).all(fits)
    }

    /// The shape that both broadcast to, by NumPy's rule.
    pub fn broadcast(&self, other: &Self) -> Result<Self> {
        let (long, short) = if self.len() >= other.len() { (self, other) } else { (other, self) };
        let mut result = Self(SmallVec::from_slice(long));
        for (merged, &dim) in result.iter_mut().rev().zip(short.iter().rev()) {
            *merged = merged
                .broadcast(dim)
                .ok_or_else(|| error!(Shape, "shapes {self} and {other} do not broadcast"))?;
        }
        Ok(result)
    }
}

impl Deref for Shape {
    type Target = [Dim];

    fn deref(&self) -> &[Dim] {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [Dim] {
        &mut self.0
    }
}

impl<D: Into<Dim>> FromIterator<D> for Shape {
    fn from_iter<I: IntoIterator<Item = D>>(dims: I) -> Self {
        Self(dims.into_iter().map(Into::into).collect())
    }
}

impl<D: Into<Dim> + Copy> From<&[D]> for Shape {
    fn from(dims: &[D]) -> Self {
        dims.iter().copied().collect()
    }
}

impl<const N: usize> From<[Dim; N]> for Shape {
    fn from(dims: [Dim; N]) -> Self {
        dims.into_iter().collect()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", self.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
    }
}
