//! Floats of 8 bits or fewer, each held as its bits in a uint8.

use crate::prelude::*;

struct Format {
    mantissa_bits: i32,
    bias: i32,
    /// The bit of the sign, or 0 if there is none. Such a format has no zero and no subnormal numbers either.
    sign: u8,
    /// The code of the largest finite number. Any above it, but for infinity, is NaN.
    largest: u8,
    infinity: Option<u8>,
    /// If it is the sign bit, there is no negative zero.
    nan: u8,
}

const NAMES: &[&str] =
    &["float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "float8e8m0", "float4e2m1"];
const FORMATS: [Format; NAMES.len()] = [
    Format { mantissa_bits: 3, bias: 7, sign: 0x80, largest: 0x7e, infinity: None, nan: 0x7f },
    Format { mantissa_bits: 3, bias: 8, sign: 0x80, largest: 0x7f, infinity: None, nan: 0x80 },
    Format { mantissa_bits: 2, bias: 15, sign: 0x80, largest: 0x7b, infinity: Some(0x7c), nan: 0x7e },
    Format { mantissa_bits: 2, bias: 16, sign: 0x80, largest: 0x7f, infinity: None, nan: 0x80 },
    Format { mantissa_bits: 0, bias: 127, sign: 0, largest: 0xfe, infinity: None, nan: 0xff },
    // It has no NaN, which becomes 0.
    Format { mantissa_bits: 1, bias: 1, sign: 8, largest: 7, infinity: None, nan: 0 },
];

impl Format {
    fn of(call: &Call<'_>) -> Result<&'static Self> {
        let name: &str = call.arg("format")?;
        let position = NAMES.iter().position(|&known| known == name);
        position
            .map(|position| &FORMATS[position])
            .ok_or_else(|| error!(Value, "no format is called {name:?}"))
    }

    fn decode(&self, code: u8) -> f32 {
        let magnitude = code & self.sign.wrapping_sub(1);
        let (exponent, one) = (i32::from(magnitude) >> self.mantissa_bits, 1 << self.mantissa_bits);
        let fraction = f64::from(i32::from(magnitude) % one) / f64::from(one);
        let size = match exponent {
            _ if Some(magnitude) == self.infinity => f64::INFINITY,
            _ if magnitude > self.largest || (code == self.nan && self.nan == self.sign) => return f32::NAN,
            0 if self.sign != 0 => fraction * 2f64.powi(1 - self.bias),
            _ => (1.0 + fraction) * 2f64.powi(exponent - self.bias),
        };
        (if code & self.sign == 0 { size } else { -size }) as f32
    }

    /// `size` as a number below 2, unless it is too large for the format, and the power of 2 that was taken out of it.
    fn normalize<'e>(&self, size: Expr<'e>) -> (Expr<'e>, Expr<'e>) {
        let steps = (self.largest >> self.mantissa_bits).ilog2();
        (0..=steps).rev().fold((size, size.constant(0.0)), |(size, exponent), step| {
            let (is_large, factor) = (size.ge(2f64.powi(1 << step)), 2f64.powi(-(1 << step)));
            (is_large.select(size * factor, size), is_large.select(exponent + f64::from(1 << step), exponent))
        })
    }

    fn encode<'e>(&self, x: Expr<'e>, saturates: bool) -> Expr<'e> {
        let (x, one) = (x.cast(x.dtype().accumulator()), f64::from(1 << self.mantissa_bits));
        let (significand, exponent) = self.normalize(x.abs() * 2f64.powi(self.bias - 1));
        // A significand that rounds up to 2 carries into the exponent.
        let code = exponent * one + (significand * one).round();
        let overflow =
            if saturates || self.nan == 0 { self.largest } else { self.infinity.unwrap_or(self.nan) };
        let code = code.le(f64::from(self.largest)).select(code, f64::from(overflow)).cast(DType::UInt8);
        let is_negative =
            if self.nan == self.sign { x.lt(0.0) & code.ne(0.0) } else { x.lt(0.0) | (1.0 / x).lt(0.0) };
        (!x.is_nan()).select(is_negative.select(code | f64::from(self.sign), code), f64::from(self.nan))
    }

    /// For the format that has only an exponent.
    fn encode_power<'e>(&self, x: Expr<'e>, saturates: bool, rounding: &str) -> Expr<'e> {
        let (size, largest) = (x.cast(DType::Float64).abs() * 2f64.powi(self.bias), f64::from(self.largest));
        let (significand, exponent) = self.normalize(size);
        let code = match rounding {
            "up" => significand.gt(1.0).select(exponent + 1.0, exponent),
            "nearest" => significand.ge(1.5).select(exponent + 1.0, exponent),
            _ => exponent,
        };
        let has_code = if saturates { !size.is_nan() } else { size.ge(1.0) & code.le(largest) };
        has_code.select(code.min(largest), f64::from(self.nan)).cast(DType::UInt8)
    }
}

fn format_arg() -> Param {
    Param::choice("format", NAMES, "The layout of the bits, by ONNX's name.").required()
}

declare_ops![
    Op::new(
        "encode_minifloat",
        "The bits of the nearest float of 8 bits or fewer, as uint8. A tie goes to the even side. In float4e2m1, NaN gives 0."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .arg(format_arg())
    .arg(Param::bool("saturate", "Whether a number out of range gives the nearest finite one, or else infinity or NaN.").default(true))
    .arg(Param::choice("rounding", &["up", "down", "nearest"], "Only for float8e8m0, which has no sign. A tie goes up.").default("up"))
    .map(|[x], call| {
        let (format, saturates) = (Format::of(call)?, call.arg("saturate")?);
        Ok(if format.sign == 0 { format.encode_power(x, saturates, call.arg("rounding")?) } else { format.encode(x, saturates) })
    })
    .sample(Sample::new().uniform(&[3, 5], -600.0, 600.0).arg("format", "float8e4m3fn"))
    .sample(Sample::new().random(&[7]).arg("format", "float8e8m0")),
    Op::new("decode_minifloat", "The float32 for the bits of each float of 8 bits or fewer. Higher bits are ignored.")
        .input(Input::new("x", DTypeSet::of(&[DType::UInt8])))
        .arg(format_arg())
        .shape(|call| Ok(ArrayType::new(DType::Float32, call.input(0).shape.clone())))
        .composite(|scope, call| {
            let format = Format::of(call)?;
            let table = NDArray::from_slice(&Vec::from_iter((0..=255).map(|code| format.decode(code))), &[256])?;
            Ok([scope.call("gather", &[&table, call.array(0)?], &Args::new())?])
        })
        .sample(Sample::new().uniform(&[3, 5], 0.0, 120.0).arg("format", "float8e5m2")),
];
