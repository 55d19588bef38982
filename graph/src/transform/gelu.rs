//! Recognising GELU, with erf or with tanh, however its products are grouped.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ndgraph_ops::Args;
use ndgraph_shape::DType;

use super::pattern::{Match, Walk};
use crate::ir::{Instruction, Value};

/// The coefficients of a cubic, lowest first.
type Cubic = [f64; 4];

const TANH_SLOPE: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// For erf and for tanh: its argument as a polynomial in x, and the `approximate` arg of that GELU.
const FORMS: [(Cubic, &str); 2] =
    [([0.0, FRAC_1_SQRT_2, 0.0, 0.0], "none"), ([0.0, TANH_SLOPE, 0.0, TANH_SLOPE * 0.044_715], "tanh")];
/// The most nested operations in any spelling of an argument.
const DEEPEST: usize = 5;

/// Matches the product of `x`, 0.5 and `1 + odd(cubic(x))`.
pub(super) fn recognize<'a>(walk: Walk<'a>, last: &'a Instruction) -> Match {
    let records = walk.records;
    last.either_way(&records.multiply).find_map(|[pair, third]| {
        let mut walk = walk.clone();
        let [a, b] = walk.call(pair, &records.multiply)?;
        let mut orders = [[a, b, third], [b, third, a], [third, a, b]]
            .into_iter()
            .flat_map(|[x, half, gate]| [[x, half, gate], [x, gate, half]]);
        orders.find_map(|[x, half, gate]| {
            let dtype = walk.ir.fact(x).dtype().filter(|dtype| dtype.is_float())?;
            let mut reader = FunctionReader { walk: walk.clone(), x, dtype };
            let (approximate, is_close) =
                reader.number(half).filter(|&half| half == 0.5).and_then(|_| reader.gate(gate))?;
            let (args, checks) =
                (Args::new().with("approximate", approximate), [(is_close, "its constants are not GELU's")]);
            reader.walk.fuse(&records.gelu, vec![Some(x)], args, &checks)
        })
    })
}

/// Reads values as functions of `x`.
struct FunctionReader<'a> {
    walk: Walk<'a>,
    x: Value,
    dtype: DType,
}

impl FunctionReader<'_> {
    /// A constant that changes neither the shape nor the dtype of what it meets.
    fn number(&self, value: Value) -> Option<f64> {
        let constant = self.walk.ir.constant_of(value)?;
        self.walk.number(value).filter(|_| constant.rank() == 0 && constant.dtype() == self.dtype)
    }

    /// Which form of GELU has `value` as its `1 + odd(cubic(x))`, and whether the cubic is that form's.
    fn gate(&mut self, value: Value) -> Option<(&'static str, bool)> {
        let records = self.walk.records;
        let [odd, _] = self
            .walk
            .step(value, 1)?
            .either_way(&records.add)
            .find(|&[_, one]| self.number(one) == Some(1.0))?;
        let odd = self.walk.step(odd, 1)?;
        let (wanted, approximate) =
            FORMS[[&records.erf, &records.tanh].into_iter().position(|op| odd.calls(op))?];
        let found = self.cubic(odd.input(0)?, DEEPEST)?;
        // Two roundings of the constants to their dtype.
        let tolerance = match self.dtype {
            DType::Float16 => 1e-3,
            DType::BFloat16 => 8e-3,
            DType::Float32 => 2e-7,
            _ => 1e-15,
        };
        let is_close = |(found, wanted): (&f64, f64)| (found - wanted).abs() <= tolerance * wanted;
        Some((approximate, found.iter().zip(wanted).all(is_close)))
    }

    fn cubic(&mut self, value: Value, depth: usize) -> Option<Cubic> {
        if value == self.x {
            return Some([0.0, 1.0, 0.0, 0.0]);
        }
        if let Some(number) = self.number(value) {
            return Some([number, 0.0, 0.0, 0.0]);
        }
        let (instruction, depth) = (self.walk.step(value, 1)?, depth.checked_sub(1)?);
        let operands = instruction.inputs.iter().flatten().map(|&input| self.cubic(input, depth));
        let (operands, records) = (operands.collect::<Option<Vec<_>>>()?, self.walk.records);
        match operands[..] {
            [a, b] if instruction.calls(&records.add) => {
                Some(std::array::from_fn(|power| a[power] + b[power]))
            }
            [a, b] if instruction.calls(&records.multiply) => product(a, b),
            [a, [divisor, 0.0, 0.0, 0.0]] if instruction.calls(&records.divide) => {
                Some(a.map(|term| term / divisor))
            }
            [a] if instruction.calls(&records.square) => product(a, a),
            [a] if instruction.calls(&records.cube) => product(product(a, a)?, a),
            _ => None,
        }
    }
}

/// `None` if it is not a cubic.
fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut terms = [0.0; 7];
    for (power, a) in a.into_iter().enumerate() {
        terms[power..].iter_mut().zip(b).for_each(|(term, b)| *term += a * b);
    }
    let (cubic, higher) = terms.split_first_chunk()?;
    higher.iter().all(|&term| term == 0.0).then_some(*cubic)
}
