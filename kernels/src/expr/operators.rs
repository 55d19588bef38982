//! The methods and operators that formulas are written with.

use std::ops;

use ndgraph_shape::DType;

use super::{Binary, Expr, IntoExpr, Unary};

macro_rules! unary_methods {
    ($($method:ident $variant:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        pub fn $method(self) -> Self {
            self.unary(Unary::$variant)
        }
    )+};
}

macro_rules! binary_methods {
    ($($method:ident $variant:ident $doc:literal,)+) => {$(
        #[doc = $doc]
        pub fn $method(self, other: impl IntoExpr<'a>) -> Self {
            self.binary(Binary::$variant, other.beside(self))
        }
    )+};
}

impl<'a> Expr<'a> {
    unary_methods! {
        abs Abs "The absolute value.",
        floor Floor "Rounds a float down.",
        ceil Ceil "Rounds a float up.",
        round Round "Rounds a float to the nearest integer, and a tie to the even one.",
        sqrt Sqrt "The square root.",
        exp Exp "e to this power.",
        expm1 Expm1 "`exp(x) - 1`, accurate near 0.",
        log Log "The natural logarithm.",
        log1p Log1p "`log(1 + x)`, accurate near 0.",
        sin Sin "The sine.",
        cos Cos "The cosine.",
        tan Tan "The tangent.",
        asin Asin "The inverse sine.",
        acos Acos "The inverse cosine.",
        atan Atan "The inverse tangent.",
        sinh Sinh "The hyperbolic sine.",
        cosh Cosh "The hyperbolic cosine.",
        tanh Tanh "The hyperbolic tangent.",
        asinh Asinh "The inverse hyperbolic sine.",
        acosh Acosh "The inverse hyperbolic cosine.",
        atanh Atanh "The inverse hyperbolic tangent.",
        erf Erf "The error function.",
        erfc Erfc "`1 - erf(x)`, accurate for large x.",
        normal_cdf NormalCdf "`(1 + erf(x / √2)) / 2`, in half the time. In float32 the error is up to 2e-7, even where the result is tiny.",
    }

    binary_methods! {
        pow Pow "This to the power `other`. A negative power of an integer truncates, as division does.",
        atan2 Atan2 "The angle of the point whose y is this and whose x is `other`.",
        max Max "The larger, or NaN if either is.",
        min Min "The smaller, or NaN if either is.",
        eq Equal "Whether the two are equal.",
        lt Less "Whether this is less than `other`.",
        le LessEqual "Whether this is at most `other`.",
    }

    /// Whether the two differ, as NaN does from everything.
    pub fn ne(self, other: impl IntoExpr<'a>) -> Self {
        !self.eq(other)
    }

    /// Whether this is greater than `other`.
    pub fn gt(self, other: impl IntoExpr<'a>) -> Self {
        other.beside(self).lt(self)
    }

    /// Whether this is at least `other`.
    pub fn ge(self, other: impl IntoExpr<'a>) -> Self {
        other.beside(self).le(self)
    }

    /// Whether this is NaN.
    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    /// The logistic function, `1 / (1 + exp(-x))`.
    pub fn sigmoid(self) -> Self {
        1.0 / ((-self).exp() + 1.0)
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident $variant:ident,)+) => {$(
        impl<'a, T: IntoExpr<'a>> ops::$trait<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$variant, other.beside(self))
            }
        }

        impl<'a> ops::$trait<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                self.beside(other).binary(Binary::$variant, other)
            }
        }
    )+};
}

// As in Rust, integer division truncates and a remainder has the sign of the dividend. A shift by a
// negative count, or by the width or more, moves every bit out.
binary_operators! {
    Add add Add,
    Sub sub Sub,
    Mul mul Mul,
    Div div Div,
    Rem rem Rem,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

/// Logical negation: true where the value is zero.
impl ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.cast(DType::Bool) ^ 1.0
    }
}
