//! Batched matrix products of strided arrays.

pub mod cpu;
pub mod cuda;

use ndgraph_runtime::Operand;
use ndgraph_shape::{LoopNest, Result, ShapeInfo, Strides};

/// `c = relu?(alpha * a * b + bias + residual)`, all of one dtype, with any strides.
///
/// `a`, `b` and `c` have two axes or more. Their batch axes, the bias and the residual broadcast to `c`.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub a: Operand<'a>,
    pub b: Operand<'a>,
    pub c: Operand<'a>,
    pub alpha: f64,
    pub bias: Option<Operand<'a>>,
    pub residual: Option<Operand<'a>>,
    pub relu: bool,
}

// Positions in `MatmulBatch::strides` and in `MatmulBatch::nest`.
const A: usize = 0;
const B: usize = 1;
const C: usize = 2;
const BIAS: usize = 3;
const RESIDUAL: usize = 4;
const OPERANDS: usize = 5;

/// A [`Product`] as loops over `m × k` times `k × n` matrices.
struct MatmulBatch {
    m: usize,
    n: usize,
    k: usize,
    /// Between rows and between columns, for each operand. They are 0 along an extent of 1.
    strides: [[isize; 2]; OPERANDS],
    nest: LoopNest,
}

impl MatmulBatch {
    /// `b` stands in for the product's own, which may be packed.
    fn new(product: &Product<'_>, b: &ShapeInfo) -> Result<Self> {
        let (a, c) = (product.a.info(), product.c.info());
        let infos =
            [Some(a), Some(b), Some(c), product.bias.map(Operand::info), product.residual.map(Operand::info)];
        let stride =
            |operand: usize, axis| infos[operand].map_or(0, |info| info.broadcast_stride(axis, c.rank()));
        let mut axes = c.rank() - 2;
        let (mut m, n, k) = (c.shape()[axes], c.shape()[axes + 1], a.shape()[a.rank() - 1]);
        let mut strides: [_; OPERANDS] = std::array::from_fn(|i| [stride(i, axes), stride(i, axes + 1)]);

        // A batch that shares `b`, and whose rows follow on from one another, is one taller product.
        while let Some(axis) = axes.checked_sub(1) {
            let follows = |i: usize| {
                if i == B {
                    stride(B, axis) == 0
                } else {
                    m == 1 || stride(i, axis) == strides[i][0] * m as isize
                }
            };
            if c.shape()[axis] != 1 && !(0..OPERANDS).all(follows) {
                break;
            }
            if m == 1 {
                [A, C, BIAS, RESIDUAL].into_iter().for_each(|i| strides[i][0] = stride(i, axis));
            }
            (m, axes) = (m * c.shape()[axis], axis);
        }

        if axes == 0 {
            let scalar = ShapeInfo::strided(c.dtype(), &[], &[])?;
            return Ok(Self { m, n, k, strides, nest: LoopNest::new(&[], 0..0, &[&scalar; OPERANDS]) });
        }
        let shape = &c.shape()[..axes];
        let outer = |i| {
            ShapeInfo::strided(c.dtype(), shape, &(0..axes).map(|axis| stride(i, axis)).collect::<Strides>())
        };
        let outer = [outer(A)?, outer(B)?, outer(C)?, outer(BIAS)?, outer(RESIDUAL)?];
        Ok(Self { m, n, k, strides, nest: LoopNest::new(shape, 0..axes, &outer.each_ref()) })
    }
}
