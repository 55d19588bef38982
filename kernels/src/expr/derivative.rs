//! Reverse-mode differentiation of formulas.
//!
//! At kinks the slopes are PyTorch's: `abs` has 0 at 0, and a tie of `max` or `min` is shared equally. A gradient of
//! exactly 0 stays 0 through an infinite or NaN slope, so the side of a `select` that was not taken adds nothing.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use ndgraph_shape::{DType, Result};

use super::{Binary, Builder, Expr, Formula, Operation, Unary};

/// The gradient of one value.
#[derive(Clone, Copy)]
struct Adjoint<'a> {
    value: Expr<'a>,
    /// Whether it came through a choice, which zeroes it where other values may not be finite.
    is_masked: bool,
}

impl Formula {
    /// The formula for the gradient of input `position`, or `None` if no gradient reaches it.
    ///
    /// Its inputs are chosen from this formula's, followed by the gradients of the outputs that `seeded` lists;
    /// their positions in that list are returned with it. Its result has `dtype`, unless it is a plain copy.
    pub fn gradient(
        &self,
        position: usize,
        seeded: &[usize],
        dtype: DType,
    ) -> Result<Option<(Self, Vec<usize>)>> {
        let builder = Builder::default();
        let output_dtypes: Vec<_> = self.output_dtypes().collect();
        let inputs: Vec<_> = self.input_dtypes().map(|dtype| builder.input(dtype)).collect();
        let seeds: Vec<_> =
            seeded.iter().map(|&output| (output, builder.input(output_dtypes[output]))).collect();
        let Some(gradient) = self.pull_back(&builder, &inputs, &seeds, position) else { return Ok(None) };
        let gradient = if gradient.is_input() { gradient } else { gradient.cast(dtype) };
        Ok(Some(builder.finish(&[gradient])?.pruned()))
    }

    /// Appends to `builder` the gradient of input `position`, given those of some outputs by their positions.
    pub fn pull_back<'a>(
        &self,
        builder: &'a Builder,
        inputs: &[Expr<'a>],
        seeds: &[(usize, Expr<'a>)],
        position: usize,
    ) -> Option<Expr<'a>> {
        let values = builder.copy_nodes(self, &|position| inputs[position]);
        let mut varies = Vec::<bool>::new();
        for (id, node) in self.nodes.iter().enumerate() {
            let follows = node.operands().iter().any(|&operand| varies[usize::from(operand)]);
            varies.push(node.dtype.is_float() && (id == position || follows));
        }
        let mut adjoints: Vec<Option<Adjoint<'a>>> = vec![None; values.len()];
        let add = |adjoints: &mut [Option<Adjoint<'a>>], id: usize, part: Adjoint<'a>| {
            adjoints[id] = Some(adjoints[id].map_or(part, |sum| Adjoint {
                value: sum.value + part.value,
                is_masked: sum.is_masked || part.is_masked,
            }));
        };
        for &(output, value) in seeds {
            add(&mut adjoints, self.outputs[output].into(), Adjoint { value, is_masked: false });
        }
        for (id, node) in self.nodes.iter().enumerate().rev().filter(|(id, _)| varies[*id]) {
            let Some(adjoint) = adjoints[id] else { continue };
            let ids = node.operands().iter().map(|&operand| usize::from(operand));
            let operands: Vec<_> = ids.clone().map(|operand| values[operand]).collect();
            let has_constant =
                ids.clone().any(|id| matches!(self.nodes[id].operation, Operation::Constant(_)));
            for (side, operand) in ids.enumerate().filter(|(_, operand)| varies[*operand]) {
                let Some(value) = chain(node.operation, side, &operands, values[id], adjoint.value) else {
                    continue;
                };
                let (may_blow_up, chooses) = match node.operation {
                    Operation::Select | Operation::Binary(Binary::Max | Binary::Min) => (false, true),
                    Operation::Cast
                    | Operation::Unary(Unary::Neg | Unary::Abs)
                    | Operation::Binary(Binary::Add | Binary::Sub) => (false, false),
                    Operation::Binary(Binary::Mul) => (adjoint.is_masked && !has_constant, false),
                    Operation::Binary(Binary::Div) => (side == 1 || !has_constant, false),
                    _ => (true, false),
                };
                // Only a NaN is replaced, since elsewhere a second derivative needs the slope even where this is 0.
                let value = if may_blow_up {
                    (adjoint.value.ne(0.0) | value.eq(value)).select(value, 0.0)
                } else {
                    value
                };
                add(&mut adjoints, operand, Adjoint { value, is_masked: adjoint.is_masked || chooses });
            }
        }
        Some(adjoints[position].filter(|_| varies[position])?.value)
    }

    /// Without the nodes that no output needs, and with the positions of the inputs that remain.
    fn pruned(&self) -> (Self, Vec<usize>) {
        let inputs = self.inputs_of(&self.outputs);
        (self.extract(&inputs, &self.outputs), inputs.into_iter().map(usize::from).collect())
    }
}

/// The gradient of operand `side` of a node whose value is `y` and whose gradient is `dy`.
fn chain<'a>(
    operation: Operation,
    side: usize,
    operands: &[Expr<'a>],
    y: Expr<'a>,
    dy: Expr<'a>,
) -> Option<Expr<'a>> {
    match operation {
        Operation::Input(_) | Operation::Constant(_) | Operation::Total(_) => None,
        Operation::Cast => {
            let wide = operands[0].dtype().accumulator();
            Some(if dy.dtype().accumulator() == wide { dy } else { dy.cast(wide) })
        }
        Operation::Select if side == 1 => Some(operands[0].select(dy, 0.0)),
        Operation::Select => Some(operands[0].select(dy.constant(0.0), dy)),
        Operation::Unary(unary) => through_unary(unary, operands[0], y, dy),
        Operation::Binary(binary) => through_binary(binary, side == 0, [operands[0], operands[1]], y, dy),
    }
}

fn through_unary<'a>(unary: Unary, x: Expr<'a>, y: Expr<'a>, dy: Expr<'a>) -> Option<Expr<'a>> {
    Some(match unary {
        Unary::Floor | Unary::Ceil | Unary::Round => return None,
        Unary::Neg => -dy,
        Unary::Abs => x.gt(0.0).select(dy, x.lt(0.0).select(-dy, 0.0)),
        Unary::Sqrt => dy * 0.5 / y,
        Unary::Exp => dy * y,
        Unary::Expm1 => dy * (y + 1.0),
        Unary::Log => dy / x,
        Unary::Log1p => dy / (x + 1.0),
        Unary::Sin => dy * x.cos(),
        Unary::Cos => -dy * x.sin(),
        Unary::Tan => dy * (y * y + 1.0),
        Unary::Asin => dy / (1.0 - x * x).sqrt(),
        Unary::Acos => -dy / (1.0 - x * x).sqrt(),
        Unary::Atan => dy / (x * x + 1.0),
        Unary::Sinh => dy * x.cosh(),
        Unary::Cosh => dy * x.sinh(),
        Unary::Tanh => dy * (1.0 - y * y),
        Unary::Asinh => dy / (x * x + 1.0).sqrt(),
        Unary::Acosh => dy / (x * x - 1.0).sqrt(),
        Unary::Atanh => dy / (1.0 - x * x),
        Unary::Erf => dy * (-(x * x)).exp() * FRAC_2_SQRT_PI,
        Unary::Erfc => dy * (-(x * x)).exp() * -FRAC_2_SQRT_PI,
        Unary::NormalCdf => dy * (x * x * -0.5).exp() * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0),
    })
}

fn through_binary<'a>(
    binary: Binary,
    is_left: bool,
    [a, b]: [Expr<'a>; 2],
    y: Expr<'a>,
    dy: Expr<'a>,
) -> Option<Expr<'a>> {
    let (own, other) = if is_left { (a, b) } else { (b, a) };
    let unless_beaten =
        |is_beaten: Expr<'a>| is_beaten.select(dy.constant(0.0), a.eq(b).select(dy * 0.5, dy));
    Some(match binary {
        Binary::Add => dy,
        Binary::Sub | Binary::Rem if is_left => dy,
        Binary::Sub => -dy,
        Binary::Rem => dy * ((y - a) / b).round(),
        Binary::Mul => dy * other,
        Binary::Div if is_left => dy / b,
        Binary::Div => -dy * (y / b),
        Binary::Pow if is_left => b.ne(0.0).select(dy * b * a.pow(b - 1.0), 0.0),
        Binary::Pow => (a.ne(0.0) | b.lt(0.0)).select(dy * y * a.log(), 0.0),
        Binary::Atan2 => {
            (a.ne(0.0) | b.ne(0.0)).select((if is_left { dy } else { -dy }) * other / (a * a + b * b), 0.0)
        }
        Binary::Max => unless_beaten(own.lt(other)),
        Binary::Min => unless_beaten(own.gt(other)),
        _ => return None,
    })
}
