//! The typed CPU loop of each primitive, behind one untyped signature.

use half::{bf16, f16};
use ndgraph_runtime::{Element, dispatch, dispatch2};
use ndgraph_shape::{DType, Result, bail, ensure};
use num_traits::{PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub};

use super::{Binary, Formula, Node, Operation, Unary, gates::Gate};
use crate::{
    cpu::{Float, Real},
    vectorized,
};

pub(crate) type Loop = fn(&Tile) -> Result<()>;

/// The memory that one loop works on.
pub(crate) struct Tile {
    output: *mut u8,
    inputs: [*const u8; 3],
    len: usize,
}

impl Tile {
    /// # Safety
    /// The pointers must hold `len` elements of the dtypes of the node whose loop is given this tile, and
    /// `output` must overlap no input.
    pub(crate) unsafe fn new(output: *mut u8, inputs: [*const u8; 3], len: usize) -> Self {
        Self { output, inputs, len }
    }

    #[inline(always)]
    fn input<T>(&self, position: usize) -> &[T] {
        // SAFETY: by `new`'s contract, since each loop asks for its own node's types.
        unsafe { std::slice::from_raw_parts(self.inputs[position].cast(), self.len) }
    }

    #[inline(always)]
    fn write<T>(&self, write: impl FnOnce(&mut [T])) -> Result<()> {
        // SAFETY: as in `input`, and no loop nests calls of `write`.
        write(unsafe { std::slice::from_raw_parts_mut(self.output.cast(), self.len) });
        Ok(())
    }

    #[inline(always)]
    fn map<A: Copy, B>(&self, f: impl Fn(A) -> B) -> Result<()> {
        #[inline(always)]
        fn run<A: Copy, B>(output: &mut [B], input: &[A], f: impl Fn(A) -> B) {
            for (output, &a) in output.iter_mut().zip(input) {
                *output = f(a);
            }
        }
        self.write(
            #[inline(always)]
            |output| run(output, self.input(0), f),
        )
    }

    #[inline(always)]
    fn zip<A: Copy, B>(&self, f: impl Fn(A, A) -> B) -> Result<()> {
        #[inline(always)]
        fn run<A: Copy, B>(output: &mut [B], left: &[A], right: &[A], f: impl Fn(A, A) -> B) {
            for (output, (&a, &b)) in output.iter_mut().zip(left.iter().zip(right)) {
                *output = f(a, b);
            }
        }
        self.write(
            #[inline(always)]
            |output| run(output, self.input(0), self.input(1), f),
        )
    }
}

/// The loop that computes `node`, which is neither an input nor a constant.
pub(crate) fn select(formula: &Formula, node: &Node) -> Result<Loop> {
    let from = formula.nodes[usize::from(node.operands[0])].dtype;
    // Bools are bytes that hold 0 or 1.
    let from_bits = if from == DType::Bool { DType::UInt8 } else { from };
    match node.operation {
        Operation::Cast => cast(from_bits, node.dtype),
        Operation::Select => dispatch!(node.dtype, T in WIDTH => Ok(choose::<T>)),
        Operation::Unary(unary) if from.is_float() => {
            dispatch!(from, T in ACCUMULATOR => Ok(real_unary::<T>(unary)))
        }
        Operation::Unary(unary) => dispatch!(from, T in INTEGER => integer_unary::<T>(unary)),
        Operation::Binary(binary) if from.is_float() => {
            dispatch!(from, T in ACCUMULATOR => real_binary::<T>(binary))
        }
        Operation::Binary(binary) => dispatch!(from_bits, T in INTEGER => integer_binary::<T>(binary)),
        Operation::Input(_) | Operation::Constant(_) | Operation::Total(_) => {
            bail!(Unsupported, "{:?} is not computed", node.operation)
        }
    }
}

/// The loop of `a * b + c`, which rounds twice, as the two loops that it replaces do.
pub(crate) fn multiply_add(dtype: DType) -> Result<Loop> {
    #[inline(always)]
    fn run<T: Real>(output: &mut [T], [a, b, c]: [&[T]; 3]) {
        for (output, ((&a, &b), &c)) in output.iter_mut().zip(a.iter().zip(b).zip(c)) {
            *output = a * b + c;
        }
    }
    dispatch!(dtype, T in ACCUMULATOR => Ok((|tile| {
        tile.write(|output| vectorized!(run::<T>(output, [tile.input(0), tile.input(1), tile.input(2)])))
    }) as Loop))
}

pub(super) fn gate<T: Real>(gate: Gate) -> Loop {
    match gate {
        Gate::Sigmoid => |tile| {
            vectorized!(tile.map(
                #[inline(always)]
                |u: T| u.simd_sigmoid()
            ))
        },
        Gate::TimesSigmoid => |tile| {
            vectorized!(tile.zip(
                #[inline(always)]
                |u: T, a| a * u.simd_sigmoid()
            ))
        },
        Gate::TimesClamped => |tile| {
            vectorized!(tile.zip(
                #[inline(always)]
                |u: T, a| {
                    let above = if u <= T::zero() { T::zero() } else { u };
                    a * if above > T::one() { T::one() } else { above }
                }
            ))
        },
        Gate::TimesNormalCdf => |tile| {
            vectorized!(tile.zip(
                #[inline(always)]
                |u: T, a| a * u.simd_normal_cdf()
            ))
        },
    }
}

fn cast(from: DType, to: DType) -> Result<Loop> {
    fn convert<A: Element, B: Element>(tile: &Tile) -> Result<()> {
        tile.map(|value: A| B::from_scalar(value.to_scalar()))
    }
    // Those of quantised models get wide instructions.
    macro_rules! widen {
        ($from:ty, $to:ty) => {
            |tile| vectorized!(tile.map(|value: $from| value as $to))
        };
    }
    // The compiler does not vectorise a cast that saturates. The largest float32 below 2³¹ is 2³¹ - 128.
    macro_rules! saturate {
        ($to:ty, $most:expr) => {
            |tile| {
                vectorized!(tile.map(|value: f32| {
                    let within = if value.is_nan() { 0.0 } else { value.clamp(<$to>::MIN as f32, $most) };
                    // SAFETY: it is within the range of int32.
                    let whole = unsafe { within.to_int_unchecked::<i32>() };
                    if value > $most { <$to>::MAX } else { whole as $to }
                }))
            }
        };
    }
    Ok(match (from, to) {
        (DType::UInt8, DType::Int32) => widen!(u8, i32),
        (DType::Int8, DType::Int32) => widen!(i8, i32),
        (DType::UInt8, DType::Float32) => widen!(u8, f32),
        (DType::Int8, DType::Float32) => widen!(i8, f32),
        (DType::Int32, DType::Float32) => widen!(i32, f32),
        (DType::Float32, DType::UInt8) => saturate!(u8, 255.0),
        (DType::Float32, DType::Int8) => saturate!(i8, 127.0),
        (DType::Float32, DType::Int32) => saturate!(i32, 2_147_483_520.0),
        (DType::Float16, _) => |tile| tile.write(|output| f16::widen_slice(tile.input(0), output)),
        (DType::BFloat16, _) => |tile| tile.write(|output| bf16::widen_slice(tile.input(0), output)),
        (DType::Float32, DType::Float16) => {
            |tile| tile.write(|output| f16::narrow_slice(tile.input(0), output))
        }
        (DType::Float32, DType::BFloat16) => {
            |tile| tile.write(|output| bf16::narrow_slice(tile.input(0), output))
        }
        // The output may hold leftovers that are not valid bools, so it is written as bytes.
        (_, DType::Bool) => dispatch!(from, A in NUMERIC => {
            Ok((|tile| tile.map(|value: A| u8::from(value != A::default()))) as Loop)
        })?,
        _ if from.is_float() => {
            dispatch2!(from, A in ACCUMULATOR, to, B in NUMERIC => Ok(convert::<A, B> as Loop))?
        }
        _ => dispatch2!(from, A in INTEGER, to, B in NUMERIC => Ok(convert::<A, B> as Loop))?,
    })
}

fn choose<T: Copy>(tile: &Tile) -> Result<()> {
    let choices = tile.input::<T>(1).iter().zip(tile.input::<T>(2));
    tile.write(|output: &mut [T]| {
        vectorized!(for ((output, &condition), (&a, &b)) in
            output.iter_mut().zip(tile.input::<u8>(0)).zip(choices)
        {
            *output = std::hint::select_unpredictable(condition != 0, a, b);
        })
    })
}

fn real_unary<T: Real>(unary: Unary) -> Loop {
    macro_rules! simd {
        ($function:path) => {
            |tile| {
                vectorized!(tile.map(
                    #[inline(always)]
                    |x: T| $function(x)
                ))
            }
        };
    }
    // These call the maths library for each element, so wider instructions gain nothing.
    macro_rules! scalar {
        ($function:path) => {
            |tile| tile.map(|x: T| T::of($function(x.as_f64())))
        };
    }
    match unary {
        Unary::Neg => simd!(T::neg),
        Unary::Abs => simd!(T::abs),
        Unary::Floor => simd!(T::floor),
        Unary::Ceil => simd!(T::ceil),
        Unary::Round => simd!(T::round_half_even),
        Unary::Sqrt => simd!(T::sqrt),
        Unary::Exp => simd!(T::simd_exp),
        Unary::Log => simd!(T::simd_log),
        Unary::Tanh => simd!(T::simd_tanh),
        Unary::Erf => simd!(T::simd_erf),
        Unary::NormalCdf => simd!(T::simd_normal_cdf),
        Unary::Expm1 => |tile| tile.map(T::exp_m1),
        Unary::Log1p => |tile| tile.map(T::ln_1p),
        Unary::Sin => |tile| tile.map(T::sin),
        Unary::Cos => |tile| tile.map(T::cos),
        Unary::Tan => |tile| tile.map(T::tan),
        Unary::Asin => |tile| tile.map(T::asin),
        Unary::Acos => |tile| tile.map(T::acos),
        Unary::Atan => |tile| tile.map(T::atan),
        Unary::Sinh => |tile| tile.map(T::sinh),
        Unary::Cosh => |tile| tile.map(T::cosh),
        Unary::Asinh => scalar!(libm::asinh),
        Unary::Acosh => scalar!(libm::acosh),
        Unary::Atanh => scalar!(libm::atanh),
        Unary::Erfc => scalar!(libm::erfc),
    }
}

fn real_binary<T: Real>(binary: Binary) -> Result<Loop> {
    macro_rules! simd {
        (|$a:ident, $b:ident| $result:expr) => {
            |tile| vectorized!(tile.zip(|$a: T, $b: T| $result))
        };
    }
    Ok(match binary {
        Binary::Add => simd!(|a, b| a + b),
        Binary::Sub => simd!(|a, b| a - b),
        Binary::Mul => simd!(|a, b| a * b),
        Binary::Div => simd!(|a, b| a / b),
        Binary::Max => simd!(|a, b| if (a > b) | a.is_nan() { a } else { b }),
        Binary::Min => simd!(|a, b| if (a < b) | a.is_nan() { a } else { b }),
        Binary::Equal => simd!(|a, b| u8::from(a == b)),
        Binary::Less => simd!(|a, b| u8::from(a < b)),
        Binary::LessEqual => simd!(|a, b| u8::from(a <= b)),
        Binary::Rem => |tile| tile.zip(|a: T, b| a % b),
        Binary::Pow => |tile| tile.zip(T::powf),
        Binary::Atan2 => |tile| tile.zip(T::atan2),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => {
            bail!(DType, "{} is not defined for floats", binary.name())
        }
    })
}

trait Integer: PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg {}

impl<T: PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg> Integer for T {}

fn integer_unary<T: Integer>(unary: Unary) -> Result<Loop> {
    Ok(match unary {
        Unary::Neg => |tile| tile.map(|x: T| x.wrapping_neg()),
        Unary::Abs => |tile| tile.map(|x: T| if x < T::zero() { x.wrapping_neg() } else { x }),
        _ => bail!(DType, "{} is not defined for integers", unary.name()),
    })
}

fn integer_binary<T: Integer>(binary: Binary) -> Result<Loop> {
    Ok(match binary {
        Binary::Add => |tile| tile.zip(|a: T, b| a.wrapping_add(&b)),
        Binary::Sub => |tile| tile.zip(|a: T, b| a.wrapping_sub(&b)),
        Binary::Mul => |tile| tile.zip(|a: T, b| a.wrapping_mul(&b)),
        Binary::Div => |tile| divide(tile, |_, b: T| b.is_zero(), |a, b| a.checked_div(&b).unwrap_or(a)),
        Binary::Rem => |tile| {
            divide(
                tile,
                |_, b: T| b.is_zero(),
                |a, b| a.checked_div(&b).map_or(T::zero(), |whole| a - whole * b),
            )
        },
        Binary::Pow => |tile| divide(tile, |a: T, b| a.is_zero() && b < T::zero(), integer_power),
        Binary::Max => |tile| tile.zip(T::max),
        Binary::Min => |tile| tile.zip(T::min),
        Binary::And => |tile| tile.zip(|a: T, b| a & b),
        Binary::Or => |tile| tile.zip(|a: T, b| a | b),
        Binary::Xor => |tile| tile.zip(|a: T, b| a ^ b),
        Binary::ShiftLeft => |tile| tile.zip(|a: T, b| shift_count(b).map_or(T::zero(), |count| a << count)),
        Binary::ShiftRight => |tile| {
            let sign_bits = |a| if a < T::zero() { !T::zero() } else { T::zero() };
            tile.zip(|a: T, b| shift_count(b).map_or(sign_bits(a), |count| a >> count))
        },
        Binary::Equal => |tile| tile.zip(|a: T, b| u8::from(a == b)),
        Binary::Less => |tile| tile.zip(|a: T, b| u8::from(a < b)),
        Binary::LessEqual => |tile| tile.zip(|a: T, b| u8::from(a <= b)),
        Binary::Atan2 => bail!(DType, "atan2 is not defined for integers"),
    })
}

/// `None` if the shift moves every bit out.
fn shift_count<T: Integer>(count: T) -> Option<usize> {
    count.to_usize().filter(|&count| count < 8 * size_of::<T>())
}

/// Once zeros are refused, only `MIN / -1` overflows, and it wraps to `MIN`.
fn divide<T: Integer>(tile: &Tile, is_by_zero: impl Fn(T, T) -> bool, f: impl Fn(T, T) -> T) -> Result<()> {
    let any_by_zero = tile.input(0).iter().zip(tile.input(1)).any(|(&a, &b)| is_by_zero(a, b));
    ensure!(!any_by_zero, Value, "integer division by zero");
    tile.zip(f)
}

fn integer_power<T: Integer>(mut base: T, mut exponent: T) -> T {
    if exponent < T::zero() {
        // The reciprocal truncates to 0 unless the base is 1 or -1.
        if base != T::one() && base != T::one().wrapping_neg() {
            return T::zero();
        }
        exponent = exponent & T::one();
    }
    let mut result = T::one();
    while !exponent.is_zero() {
        if exponent & T::one() == T::one() {
            result = result.wrapping_mul(&base);
        }
        (base, exponent) = (base.wrapping_mul(&base), exponent >> 1);
    }
    result
}
