//! Arithmetic on two arrays that broadcast together.

use super::operands::{binary, binary_on};
use crate::{prelude::*, record::EntryRule};

const DIVIDEND_AND_DIVISOR: [[f64; 2]; 2] = [[-9.0, 9.0], [1.0, 5.0]];

/// Applies `f` to bools as the numbers 0 and 1, so that their sum is their `or` and their product their `and`.
fn counting_bools<'e>(x: Expr<'e>, y: Expr<'e>, f: fn(Expr<'e>, Expr<'e>) -> Expr<'e>) -> Expr<'e> {
    if x.dtype() == DType::Bool && y.dtype() == DType::Bool {
        f(x.cast(DType::UInt8), y).cast(DType::Bool)
    } else {
        f(x, y)
    }
}

/// The truncating remainder, and whether its sign is not the divisor's, which is where flooring differs.
fn remainder<'e>(x: Expr<'e>, y: Expr<'e>) -> (Expr<'e>, Expr<'e>) {
    let remainder = x % y;
    (remainder, remainder.ne(0.0) & (remainder.lt(0.0) ^ y.lt(0.0)))
}

/// The quotient that goes with [`floor_remainder`]. For floats, `floor(x / y)` does not: `1 / 0.1` rounds up to 10.
fn floor_quotient<'e>(x: Expr<'e>, y: Expr<'e>) -> Expr<'e> {
    let (quotient, (remainder, has_other_sign)) = (x / y, remainder(x, y));
    if !quotient.dtype().is_float() {
        return quotient - has_other_sign;
    }
    // This is whole but for rounding. As in NumPy, a tie goes down.
    let nearly_whole = (x - remainder) / y - has_other_sign;
    let whole = nearly_whole.floor() + (nearly_whole - nearly_whole.floor()).gt(0.5);
    // The plain quotient gives a zero its sign, and a division by zero its result.
    y.eq(0.0).select(quotient.floor(), whole.eq(0.0).select(quotient.floor() * 0.0, whole))
}

/// The remainder with the sign of y.
fn floor_remainder<'e>(x: Expr<'e>, y: Expr<'e>) -> Expr<'e> {
    let (remainder, has_other_sign) = remainder(x, y);
    let floored = has_other_sign.select(remainder + y, remainder);
    // A zero takes that sign too. Unlike a constant zero, these sums keep the gradient.
    if floored.dtype().is_float() { y.lt(0.0).select(-(0.0 - floored), floored + 0.0) } else { floored }
}

/// x, in float64 unless it or `partner` is a float.
fn as_float<'e>(x: Expr<'e>, partner: Expr<'e>) -> Result<Expr<'e>> {
    Ok(if x.dtype().promote(partner.dtype())?.is_float() { x } else { x.cast(DType::Float64) })
}

declare_ops![
    binary("add", "x + y.", DTypeSet::ALL).map(|[x, y], _| Ok(counting_bools(x, y, |x, y| x + y))).with_entries(EntryRule::Combines(|a, b| a + b)).bp(),
    binary("subtract", "x - y.", DTypeSet::NUMERIC).aliases(["sub", "Sub"]).map(|[x, y], _| Ok(x - y)).bp(),
    binary("multiply", "x * y.", DTypeSet::ALL)
        .aliases(["mul", "Mul"])
        .map(|[x, y], _| Ok(counting_bools(x, y, |x, y| x * y)))
        .with_entries(EntryRule::Combines(|a, b| a * b))
        .bp(),
    binary_on(
        "divide",
        "x / y. Integers round towards zero, and dividing one by zero is an error.",
        DTypeSet::NUMERIC,
        DIVIDEND_AND_DIVISOR
    )
    .aliases(["div", "Div", "realdiv", "RealDiv"])
    .map(|[x, y], _| Ok(x / y))
    .with_entries(EntryRule::Combines(Dim::divided_by))
    .bp_with(Bp::new().aliases(["realdiv_bp"])),
    binary_on("true_divide", "x / y, as Python's `/`: integers give float64.", DTypeSet::NUMERIC, DIVIDEND_AND_DIVISOR)
        .map(|[x, y], _| Ok(as_float(x, y)? / y)),
    binary("reverse_subtract", "y - x.", DTypeSet::NUMERIC)
        .aliases(["reversesubtract", "RSub"])
        .map(|[x, y], _| Ok(y - x))
        .bp_with(Bp::new().aliases(["reversesubtract_bp"])),
    binary_on(
        "reverse_divide",
        "y / x.",
        DTypeSet::NUMERIC,
        [DIVIDEND_AND_DIVISOR[1], DIVIDEND_AND_DIVISOR[0]]
    )
    .aliases(["reversedivide", "RDiv"])
    .map(|[x, y], _| Ok(y / x))
    .bp_with(Bp::new().aliases(["reversedivide_bp"])),
    binary_on("divide_no_nan", "x / y, or 0 where y is 0.", DTypeSet::NUMERIC, DIVIDEND_AND_DIVISOR)
        .map(|[x, y], _| Ok(y.ne(0.0).select(x / y.ne(0.0).select(y, 1.0), 0.0))),
    binary_on(
        "truncatediv",
        "x / y, rounded towards zero. ND4J rounds x and y first.",
        DTypeSet::NUMERIC,
        DIVIDEND_AND_DIVISOR
    )
    .map(|[x, y], _| {
        let quotient = x / y;
        Ok(if quotient.dtype().is_float() {
            quotient.lt(0.0).select(quotient.ceil(), quotient.floor())
        } else {
            quotient
        })
    }),
    binary_on(
        "floordiv",
        "The exact x / y, rounded down, as Python's `//`. ND4J truncates negative integer quotients, and rounds a float quotient first.",
        DTypeSet::NUMERIC,
        DIVIDEND_AND_DIVISOR
    )
    .map(|[x, y], _| Ok(floor_quotient(x, y)))
    .bp(),
    binary_on(
        "floormod",
        "The remainder of floordiv, which has the sign of y.",
        DTypeSet::NUMERIC,
        DIVIDEND_AND_DIVISOR
    )
    .aliases(["mod"])
    .map(|[x, y], _| Ok(floor_remainder(x, y)))
    .bp_with(Bp::new().aliases(["mod_bp"])),
    binary_on(
        "fmod",
        "The remainder of a division that rounds towards zero, which has the sign of x.",
        DTypeSet::NUMERIC,
        DIVIDEND_AND_DIVISOR
    )
    .map(|[x, y], _| Ok(x % y)),
    binary_on(
        "reverse_mod",
        "fmod(y, x), which has the sign of y. ND4J rounds x and y first.",
        DTypeSet::NUMERIC,
        [DIVIDEND_AND_DIVISOR[1], DIVIDEND_AND_DIVISOR[0]]
    )
    .aliases(["reversemod"])
    .map(|[x, y], _| Ok(y % x))
    .bp_with(Bp::new().aliases(["reversemod_bp"])),
    binary_on(
        "pow",
        "x to the power y. A negative power of an integer rounds towards zero.",
        DTypeSet::NUMERIC,
        [[1.0, 3.0], [-2.0, 4.0]]
    )
    .aliases(["Pow"])
    .map(|[x, y], _| Ok(x.pow(y)))
    .bp_with(Bp::new().aliases(["Pow_bp"])),
    binary_on("true_pow", "x to the power y, where integers give float64.", DTypeSet::NUMERIC, [[1.0, 3.0], [-2.0, 4.0]])
        .map(|[x, y], _| Ok(as_float(x, y)?.pow(y))),
    binary("maximum", "The larger of x and y, or NaN if either is.", DTypeSet::ALL)
        .map(|[x, y], _| Ok(x.max(y)))
        .bp(),
    binary("minimum", "The smaller of x and y, or NaN if either is.", DTypeSet::ALL)
        .map(|[x, y], _| Ok(x.min(y)))
        .bp(),
    binary("squared_difference", "(x - y) squared.", DTypeSet::NUMERIC)
        .aliases(["squaredsubtract", "squareddifference"])
        .map(|[x, y], _| Ok((x - y) * (x - y)))
        .bp_with(Bp::new().aliases(["squaredsubtract_bp"])),
    Op::new("atan2", "The angle of the point (x, y), from -pi to pi.")
        .aliases(["tf_atan2"])
        .input(Input::new("y", DTypeSet::FLOAT))
        .input(Input::new("x", DTypeSet::FLOAT).promotes_with(0))
        .outputs(["angle"])
        .map(|[y, x], _| Ok(y.atan2(x)))
        .sample(Sample::new().random(&[3, 5]).random(&[5])),
    Op::new(
        "assign",
        "y, broadcast against x and converted to its dtype. Called in place, it writes y into x."
    )
    .aliases(["set", "copy"])
    .input(Input::new("x", DTypeSet::ALL).shape_only())
    .input(Input::new("y", DTypeSet::ALL))
    .outputs(["z"])
    .shape(|call| Ok(ArrayType::new(
        call.input(0).dtype,
        call.input(0).shape.broadcast(&call.input(1).shape)?
    )))
    .composite(|scope, call| {
        let output = scope.output(call, 0)?;
        scope.copy_into(call.array(1)?, &output)?;
        Ok([output])
    })
    .sample(Sample::new().random(&[3, 5]).random(&[5]))
    .bp(),
];
