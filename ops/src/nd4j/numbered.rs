//! ND4J's legacy ops, by family and number.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2};

use ndgraph_shape::{AxisSet, DType, Error, Result, bail, error};

use super::{
    Family, codes, random,
    translation::{ALL_AXES, Emitted, IntoEmitted, Translation},
};
use crate::Args;

pub(super) fn translate(translation: &Translation<'_>, family: Family, number: i64) -> Result<Vec<usize>> {
    use Family::*;
    match family {
        TransformFloat | TransformSame | TransformBool | TransformStrict | TransformAny => {
            transform(family, number, translation.input(0)?)
        }
        ReduceFloat | ReduceSame | ReduceLong | ReduceBool | IndexReduce | SummaryStats => {
            reduction(family, number, translation.input(0)?, &ReducedAxes::new(translation, 1))
        }
        Reduce3 => distance(
            number,
            translation.input(0)?.float(),
            translation.input(1)?.float(),
            &ReducedAxes::new(translation, 2),
        ),
        Scalar | Pairwise | Broadcast => {
            arithmetic(family, number, translation.input(0)?, operand(translation, family)?)
        }
        ScalarBool | PairwiseBool | BroadcastBool => {
            comparison(number, translation.input(0)?, operand(translation, family)?)
        }
        Random => random::draw(translation, number),
    }?
    .finish()
}

pub(super) fn unknown_number() -> Error {
    error!(Unsupported, "the family has no such op, or it is internal to ND4J")
}

fn transform<'s, 'a>(family: Family, number: i64, x: Emitted<'s, 'a>) -> Result<Emitted<'s, 'a>> {
    use Family::*;
    let t = &x.translation.t;
    Ok(match (family, number) {
        (TransformFloat, 1) => x.float().apply("sqrt"),
        (TransformFloat, 3) => x.float().apply("rsqrt"),
        (TransformAny, 0) => x.apply_with("cast", "dtype", x.translation.d.get(0).unwrap_or(x.dtype())),

        (TransformSame, 0) => x.apply("abs"),
        (TransformSame, 1) => x.apply("sign"),
        (TransformSame, 2) => x.apply("ones_as"),
        (TransformSame, 3) => x.apply("neg"),
        (TransformSame, 4) => x.apply_with("round", "ties", "away"),
        (TransformSame, 5) => x * (1.0.beside(x) - x),
        (TransformSame, 6) => x.apply("cube"),
        (TransformSame, 7) => 1.0.beside(x) - x,
        (TransformSame, 11) => 1.0.beside(x) / x,
        (TransformSame, 12) => x.apply("square"),
        (TransformSame, 13) => matches(x, None, [2, 3])?.select(t.required(1, "the new value")?.beside(x), x),
        (TransformSame, 15 | 21) => x.apply("identity"),
        (TransformSame, 17) => x.apply("ceil"),
        (TransformSame, 18) => x.apply("floor"),
        (TransformSame, 19) => x
            .binary("maximum", t.required(0, "the minimum")?)
            .binary("minimum", t.required(1, "the maximum")?),

        (TransformBool, 1) => x.float().apply("isinf"),
        (TransformBool, 2) => x.float().apply("isnan"),
        (TransformBool, 3) => x.float().apply("isfinite"),
        (TransformBool, 4) => x.float().apply("isfinite").apply("boolean_not"),
        (TransformBool, 5) => matches(x, None, [1, 2])?,
        (TransformBool, 6) => x.binary("greater", 0.0),
        (TransformBool, 7) => x.cast(DType::Bool).apply("boolean_not"),
        (TransformBool, 8) => x.binary("less", 0.0),

        (TransformStrict, 53) => x * (x * 1.702).apply("sigmoid"),
        // ND4J cubes the coefficient along with x, and models that were trained there depend on it.
        (TransformStrict, 55) => {
            let inner = (x + (x * 0.044_715).apply("cube")) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2);
            x * 0.5 * (inner.apply("tanh") + 1.0)
        }
        (TransformStrict, _) => x.apply(listed(STRICT, number)?),
        _ => return Err(unknown_number()),
    })
}

type Numbers = &'static [(i64, &'static str)];

fn listed(numbers: Numbers, number: i64) -> Result<&'static str> {
    numbers.iter().find(|entry| entry.0 == number).map(|entry| entry.1).ok_or_else(unknown_number)
}

#[rustfmt::skip]
const STRICT: Numbers = &[
    (22, "cos"), (23, "exp"), (24, "log"), (26, "sigmoid"), (27, "sin"), (28, "softplus"), (29, "tanh"), (30, "acos"),
    (31, "asin"), (32, "atan"), (33, "hardtanh"), (34, "softsign"), (36, "hardsigmoid"), (37, "rationaltanh"),
    (38, "rectifiedtanh"), (39, "sinh"), (40, "cosh"), (41, "tan"), (42, "selu"), (43, "swish"), (44, "log1p"),
    (45, "erf"), (46, "acosh"), (47, "asinh"), (48, "round"), (49, "log_sigmoid"), (50, "erfc"), (51, "expm1"),
    (52, "atanh"), (57, "mish"),
];

#[rustfmt::skip]
const SCALAR: Numbers = &[
    (0, "add"), (1, "subtract"), (2, "multiply"), (3, "divide"), (4, "reverse_divide"), (5, "reverse_subtract"),
    (6, "maximum"), (13, "minimum"), (14, "assign"), (15, "floormod"), (18, "fmod"), (19, "truncatediv"),
    (20, "floordiv"), (21, "floormod"), (22, "squared_difference"), (23, "divide_no_nan"), (31, "pow"),
    (46, "divide_no_nan"),
];

#[rustfmt::skip]
const PAIRWISE: Numbers = &[
    (0, "add"), (1, "assign"), (2, "divide"), (3, "multiply"), (4, "pow"), (5, "reverse_subtract"), (6, "subtract"),
    (7, "maximum"), (8, "minimum"), (11, "reverse_divide"), (15, "fmod"), (17, "truncatediv"), (18, "floordiv"),
    (19, "floormod"), (20, "squared_difference"), (23, "floormod"),
];

#[rustfmt::skip]
const BROADCAST: Numbers = &[
    (0, "add"), (1, "subtract"), (2, "multiply"), (3, "divide"), (4, "reverse_divide"), (5, "reverse_subtract"),
    (6, "assign"), (7, "pow"), (13, "minimum"), (14, "maximum"), (17, "squared_difference"), (18, "floormod"),
    (19, "floordiv"), (22, "floormod"),
];

#[rustfmt::skip]
const COMPARISONS: Numbers = &[
    (0, "equals"), (1, "greater"), (2, "less"), (4, "greater_equal"), (6, "not_equals"), (10, "not_equals"),
    (11, "less_equal"),
];

/// The second operand of an elementwise op.
fn operand<'s, 'a>(translation: &'s Translation<'a>, family: Family) -> Result<Emitted<'s, 'a>> {
    let x = translation.input(0)?;
    match family {
        Family::Scalar | Family::ScalarBool => {
            match (translation.optional_input(1), translation.scalar.get(0)) {
                (Some(y), _) => Ok(y.cast(x.dtype())),
                (None, Some(scalar)) => Ok(scalar.beside(x)),
                (None, None) => bail!(Value, "the scalar is missing"),
            }
        }
        Family::Broadcast | Family::BroadcastBool => along_dimensions(translation.input(1)?, x),
        _ => translation.input(1),
    }
}

/// `y`, which spans the call's dimensions of `x`, in a shape that broadcasts against `x`.
fn along_dimensions<'s, 'a>(y: Emitted<'s, 'a>, x: Emitted<'s, 'a>) -> Result<Emitted<'s, 'a>> {
    let dimensions = x.translation.dimensions.rest(0);
    if matches!(dimensions, [] | [ALL_AXES]) {
        return Ok(y);
    }
    let rank = x.known_rank()?;
    let others: Vec<_> = AxisSet::new(dimensions, rank)?.complement(rank).iter().collect();
    // ND4J takes a row or a column for a vector.
    let y = if dimensions.len() == 1 { y.apply_with("reshape", "shape", -1) } else { y };
    Ok(if y.known_rank()? == dimensions.len() { y.apply_with("expand_dims", "axes", others) } else { y })
}

fn arithmetic<'s, 'a>(
    family: Family,
    number: i64,
    x: Emitted<'s, 'a>,
    y: Emitted<'s, 'a>,
) -> Result<Emitted<'s, 'a>> {
    use Family::*;
    Ok(match (family, number) {
        (Scalar, 7) => x.binary("greater", 0.0).select(x, x.binary("minimum", 0.0).apply("expm1") * y),
        (Scalar, 16) => y.binary("floormod", x),
        // IEEE 754's remainder. Taking out whole pairs of `y` first keeps it exact.
        (Scalar, 17) | (Pairwise, 14) => {
            let [wide_x, y] = [x, y].map(|term| term.cast(DType::Float64));
            let near = wide_x.binary("fmod", y * 2.0);
            (near - (near / y).apply("round") * y).cast(x.dtype())
        }
        (Scalar, 26) | (Pairwise, 16) => y.float().binary("atan2", x.float()),
        (Scalar, 35) => x.binary("less", 0.0).select(x * y, x),
        (Scalar, 37) => x.float().apply("isnan").select(y, x),
        (Scalar, 38) => x.float().apply("log") / y.float().apply("log"),
        // As an arg, the cutoff gets no share of the gradient, and fuses into a product.
        (Scalar, 39) => x.apply_with("relu", "cutoff", y.as_arg("cutoff")?),
        (Scalar, 40) => x.apply_with("relu6", "cutoff", y.as_arg("cutoff")?),
        (Scalar, 41) => x.binary("greater", y).cast(x.dtype()),
        (Scalar, 45) => y.binary("pow", x),
        (Scalar, _) => x.binary(listed(SCALAR, number)?, y),
        (Pairwise, 10) => x * x.translation.t.get(0).unwrap_or(1.0) + y,
        (Pairwise, 12) => matches(y, None, [2, 3])?.select(y, x),
        (Pairwise, 13) => matches(x, None, [2, 3])?.select(y, x),
        (Pairwise, _) => x.binary(listed(PAIRWISE, number)?, y),
        _ => x.binary(listed(BROADCAST, number)?, y),
    })
}

fn comparison<'s, 'a>(number: i64, x: Emitted<'s, 'a>, y: Emitted<'s, 'a>) -> Result<Emitted<'s, 'a>> {
    // Its tArg, if it has one, is the value that counts as false.
    let logic = |op| {
        let truth = |term: Emitted<'s, 'a>| term.binary("not_equals", x.translation.t.get(0).unwrap_or(0.0));
        truth(x).binary(op, truth(y))
    };
    Ok(match number {
        3 => gap(x, y).binary("less_equal", x.translation.t.get(0).unwrap_or(1e-12)),
        5 => matches(x, Some(y), [1, 0])?,
        7 => logic("boolean_and"),
        8 => logic("boolean_or"),
        9 => logic("boolean_xor"),
        _ => x.binary(listed(COMPARISONS, number)?, y),
    })
}

/// |x - y|, which is 0 between equal infinities and does not wrap for unsigned integers.
fn gap<'s, 'a>(x: Emitted<'s, 'a>, y: Emitted<'s, 'a>) -> Emitted<'s, 'a> {
    let [x, y] = [x, y].map(|term| if term.dtype().is_float() { term } else { term.cast(DType::Float64) });
    x.binary("not_equals", y).select((x - y).apply("abs"), 0.0)
}

/// Where `x` meets one of ND4J's `Conditions`. It is compared with `other`, or else with the first tArg. The
/// tolerance and the condition's number are the tArgs at the given positions.
fn matches<'s, 'a>(
    x: Emitted<'s, 'a>,
    other: Option<Emitted<'s, 'a>>,
    [tolerance, condition]: [usize; 2],
) -> Result<Emitted<'s, 'a>> {
    let t = &x.translation.t;
    let (tolerance, condition) = (t.get(tolerance).unwrap_or(0.0), t.required(condition, "the condition")?);
    let x = if x.dtype().is_float() { x } else { x.cast(DType::Float64) };
    let condition = codes::condition(condition as i64)?;
    let (x, other) = match other {
        Some(other) => {
            let common = x.dtype().promote(other.dtype())?;
            (x.cast(common), other.cast(common))
        }
        None => (x, t.get(0).unwrap_or(0.0).beside(x)),
    };
    let args = Args::new().with("condition", condition).with("tolerance", tolerance);
    Ok(x.translation.call("match_condition", &[Some(x), Some(other)], args))
}

/// The axes of a reduction: an input if there is one, and else the call's dimensions.
struct ReducedAxes<'s, 'a> {
    input: Option<Emitted<'s, 'a>>,
    args: Args,
    keep_dims: bool,
}

impl<'s, 'a> ReducedAxes<'s, 'a> {
    fn new(translation: &'s Translation<'a>, position: usize) -> Self {
        let input = translation.optional_input(position).filter(|axes| !axes.means_all_axes());
        let args = match translation.dimensions.rest(0) {
            axes if input.is_none() && axes != [ALL_AXES] => Args::new().with("axes", axes),
            _ => Args::new(),
        };
        // ND4J writes a second flag, which is always true.
        translation.b.get(1);
        Self { input, args, keep_dims: translation.b.get(0).unwrap_or(false) }
    }

    fn apply(&self, op: &str, x: Emitted<'s, 'a>, args: Args) -> Emitted<'s, 'a> {
        x.translation.call(op, &[Some(x), self.input], args)
    }

    fn reducing(&self) -> Args {
        self.args.clone().with("keep_dims", self.keep_dims)
    }

    fn reduce(&self, op: &str, x: Emitted<'s, 'a>) -> Emitted<'s, 'a> {
        self.apply(op, x, self.reducing())
    }
}

fn reduction<'s, 'a>(
    family: Family,
    number: i64,
    x: Emitted<'s, 'a>,
    axes: &ReducedAxes<'s, 'a>,
) -> Result<Emitted<'s, 'a>> {
    use Family::*;
    let (translation, x) =
        (x.translation, if matches!(family, ReduceFloat | SummaryStats) { x.float() } else { x });
    let count = |flags: Emitted<'s, 'a>| axes.reduce("reduce_sum", flags.cast(DType::Int64));
    // An impossible outcome adds nothing, where ND4J gives NaN.
    let entropy = || {
        axes.reduce("reduce_sum", x * x.binary("not_equals", 0.0).select(x, 1.0).apply("log")).apply("neg")
    };
    let spread =
        |op| axes.apply(op, x, axes.reducing().with("bias_corrected", translation.i.get(0) != Some(0)));
    Ok(match (family, number) {
        (ReduceSame, 0) => axes.reduce("reduce_sum", x),
        (ReduceSame, 1) => axes.reduce("reduce_max", x),
        (ReduceSame, 2) => axes.reduce("reduce_min", x),
        (ReduceSame, 3) => axes.reduce("reduce_prod", x),
        (ReduceSame, 4) | (ReduceFloat, 2) => axes.reduce("reduce_norm1", x),
        (ReduceSame, 5) | (ReduceFloat, 4) => axes.reduce("reduce_norm_max", x),
        (ReduceSame, 6) => axes.reduce("reduce_min", x.apply("abs")),
        (ReduceBool, 0) => axes.reduce("reduce_any", x),
        (ReduceBool, 1) => axes.reduce("reduce_all", x),
        (ReduceLong, 0) => count(x.binary("not_equals", 0.0)),
        (ReduceLong, 1) => count(x.binary("equals", 0.0)),
        (ReduceLong, 2) => count(matches(x, None, [1, 2])?),
        (ReduceFloat, 0) => axes.reduce("reduce_mean", x),
        (ReduceFloat, 1) => axes.reduce("reduce_mean", x.apply("abs")),
        (ReduceFloat, 3 | 5) => axes.reduce("reduce_norm2", x),
        (ReduceFloat, 6) => {
            let p = translation.t.required(0, "the power")?;
            axes.reduce("reduce_sum", x.apply("abs").binary("pow", p)).binary("pow", p.recip())
        }
        (ReduceFloat, 7) => axes.reduce("reduce_sqnorm", x),
        (ReduceFloat, 8) => entropy(),
        (ReduceFloat, 9) => entropy().apply("log"),
        (ReduceFloat, 10) => entropy() / LN_2,
        (IndexReduce, 0) => axes.reduce("argmax", x),
        (IndexReduce, 1) => axes.reduce("argmin", x),
        (IndexReduce, 2) => axes.reduce("argmax", x.apply("abs")),
        (IndexReduce, 3) => axes.reduce("argmin", x.apply("abs")),
        (IndexReduce, 4 | 5) => {
            let found = matches(x, None, [1, 2])?;
            // The running count first reaches its peak at the last match.
            let peaks = if number == 4 {
                found
            } else {
                axes.apply("cumsum", found.cast(DType::Int64), axes.args.clone())
            };
            axes.reduce("reduce_any", found).select(axes.reduce("argmax", peaks), -1.0)
        }
        (SummaryStats, 0) => spread("reduce_variance"),
        (SummaryStats, 1) => spread("reduce_stdev"),
        _ => return Err(unknown_number()),
    })
}

fn distance<'s, 'a>(
    number: i64,
    x: Emitted<'s, 'a>,
    y: Emitted<'s, 'a>,
    axes: &ReducedAxes<'s, 'a>,
) -> Result<Emitted<'s, 'a>> {
    let is_one_slice = y.rank().zip(x.rank()).is_some_and(|(y, x)| y < x);
    let y = if is_one_slice { x.binary("assign", along_dimensions(y, x)?) } else { y };
    let (sum, norm) = (|term| axes.reduce("reduce_sum", term), |term| axes.reduce("reduce_norm2", term));
    let cosine = || sum(x * y) / (norm(x) * norm(y));
    Ok(match number {
        0 => axes.reduce("reduce_norm1", x - y),
        1 => norm(x - y),
        2 => cosine(),
        3 => sum(x * y),
        4 => {
            let tolerance = x.translation.t.rest(0).last().copied().unwrap_or(1e-5);
            let scale = x.apply("abs").binary("maximum", y.apply("abs")).binary("maximum", 1.0);
            axes.reduce("reduce_all", (gap(x, y) / scale).binary("less_equal", tolerance)).cast(x.dtype())
        }
        5 => 1.0.beside(x) - cosine(),
        6 => 1.0.beside(x) - sum(x.binary("minimum", y)) / sum(x.binary("maximum", y)),
        7 => axes.reduce("reduce_mean", x.binary("not_equals", y).cast(x.dtype())),
        _ => return Err(unknown_number()),
    })
}
