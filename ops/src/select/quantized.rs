//! Products whose weights stay in 8 bits or fewer.

use crate::{prelude::*, views::transposed};

pub(crate) const BYTES: DTypeSet = DTypeSet::of(&[DType::Int8, DType::UInt8]);

/// About how many weights are expanded to floats at once.
const MOST_EXPANDED: usize = 1 << 23;

/// The types of the outputs of `dynamic_quantize_linear`.
pub(crate) fn dynamically_quantized(x: &ArrayType) -> [ArrayType; 3] {
    let scalar = |dtype| ArrayType::new(dtype, Shape::default());
    [ArrayType::new(DType::UInt8, x.shape.clone()), scalar(x.dtype), scalar(DType::UInt8)]
}

/// Takes a product's int32 sums to `float32(sums + bias) * scale + offset`. Each is a vector with an element for each
/// column, except that there may be one scale for all.
#[derive(Clone, Copy)]
pub(crate) struct Rescaling<'a> {
    pub bias: Option<&'a NDArray>,
    pub scale: &'a NDArray,
    pub offset: Option<&'a NDArray>,
    /// One element. With it, the result is rounded to even, added to this, and saturated to its dtype.
    pub zero_point: Option<&'a NDArray>,
}

/// `(x - x_zero) * (y - y_zero)`, as int32 unless it is rescaled.
#[derive(Clone, Copy)]
pub(crate) struct ByteProduct<'a> {
    /// `[rows, depth]`.
    pub x: &'a NDArray,
    /// The last axis holds the columns. Those before it have `depth` elements together.
    pub y: &'a NDArray,
    /// One element, or one for each row.
    pub x_zero: Option<&'a NDArray>,
    /// One element, or one for each column.
    pub y_zero: Option<&'a NDArray>,
    pub rescaling: Option<Rescaling<'a>>,
}

impl ByteProduct<'_> {
    /// The result, by maps, from `sums` whose last axis holds the columns.
    pub(crate) fn rescaled(self, scope: &mut Scope<'_>, mut sums: NDArray) -> Result<NDArray> {
        let Some(Rescaling { bias, scale, offset, zero_point }) = self.rescaling else { return Ok(sums) };
        if let Some(bias) = bias {
            sums = scope.map([&sums, bias], |[sum, bias]| sum + bias)?;
        }
        let mut y = scope.map([&sums, scale], |[sum, scale]| sum.cast(DType::Float32) * scale)?;
        if let Some(offset) = offset {
            y = scope.map([&y, offset], |[y, offset]| y + offset)?;
        }
        let Some(zero_point) = zero_point else { return Ok(y) };
        scope.map([&y, zero_point], |[y, zero]| (y.round() + zero).cast(zero.dtype()))
    }
}

/// `x * y * scale`, with the inputs and args of `matmul_float8`.
#[derive(Clone, Copy)]
pub(crate) struct Float8Product<'a> {
    /// `[rows, depth]`.
    pub x: &'a NDArray,
    pub y: &'a NDArray,
    pub scale: &'a NDArray,
    pub formats: [&'a str; 2],
    pub dtype: DType,
}

impl Float8Product<'_> {
    /// With the device's float product.
    pub(crate) fn decoded(self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let [x, y] = [(self.x, self.formats[0]), (self.y, self.formats[1])].map(|(bits, format)| {
            let numbers = scope.call("decode_minifloat", &[bits], &Args::new().with("format", format))?;
            scope.cast(&numbers, self.dtype.accumulator())
        });
        let sums = scope.call("matmul", &[&x?, &y?], &Args::new())?;
        self.scaled(scope, &sums)
    }

    pub(super) fn scaled(self, scope: &mut Scope<'_>, sums: &NDArray) -> Result<NDArray> {
        scope.map([sums, self.scale], |[sum, scale]| (sum * scale).cast(self.dtype))
    }
}

/// `x * weights`, with the inputs of `matmul_nbits`. The result is not empty.
#[derive(Clone, Copy)]
pub(crate) struct BlockProduct<'a> {
    /// `[rows, depth]`.
    pub x: &'a NDArray,
    pub codes: &'a NDArray,
    pub scales: &'a NDArray,
    pub zero_points: Option<&'a NDArray>,
    pub block_ids: Option<&'a NDArray>,
    pub bits: usize,
    /// Whether each block of a row may be rounded to 8 bits.
    pub may_round: bool,
}

/// Each row's bytes as fields of `bits` bits, the lowest first.
pub(crate) fn fields(scope: &mut Scope<'_>, bytes: &NDArray, bits: usize) -> Result<NDArray> {
    let (rows, len) = (bytes.shape()[0], bytes.shape()[1]);
    let fields = scope.allocate(DType::UInt8, &[rows, len * 8 / bits])?;
    for (place, shift) in (0..8).step_by(bits).enumerate() {
        let destination = fields.slice(1, Slice::new(place as i64, None, 8 / bits as i64))?;
        scope.map_into(&destination, [bytes], |[byte]| {
            byte >> f64::from(shift) & f64::from((1 << bits) - 1)
        })?;
    }
    Ok(fields)
}

impl BlockProduct<'_> {
    /// With formulas and the device's float product, some columns at a time.
    pub(crate) fn expanded(self, scope: &mut Scope<'_>) -> Result<NDArray> {
        self.in_parts(scope, MOST_EXPANDED, &|scope, columns| self.weights(scope, columns))
    }

    /// With the device's float product. `expand` gives about `most` weights at a time, as `[columns, depth]`.
    pub(super) fn in_parts(
        self,
        scope: &mut Scope<'_>,
        most: usize,
        expand: &dyn Fn(&mut Scope<'_>, Slice) -> Result<NDArray>,
    ) -> Result<NDArray> {
        let (depth, columns) = (self.x.shape()[1], self.codes.shape()[0]);
        let step = (most / depth.max(1)).max(1).next_multiple_of(64);
        let mut parts = Vec::new();
        for first in (0..columns).step_by(step) {
            let weights = expand(scope, Slice::from(first..first + step))?;
            parts.push(scope.call("matmul", &[self.x, &transposed(&weights)?], &Args::new())?);
        }
        match &parts[..] {
            [whole] => Ok(whole.clone()),
            parts => scope.call("concat", &Vec::from_iter(parts), &Args::new().with("axis", 1)),
        }
    }

    /// `[columns, depth]`.
    fn weights(self, scope: &mut Scope<'_>, columns: Slice) -> Result<NDArray> {
        let (codes, scales) = (self.codes.slice(0, columns)?, self.scales.slice(0, columns)?);
        let (count, blocks, bytes) = (codes.shape()[0], codes.shape()[1], codes.shape()[2]);
        let zero_points = match self.zero_points.map(|all| all.slice(0, columns)).transpose()? {
            Some(packed) if packed.dtype() == DType::UInt8 => {
                fields(scope, &packed, self.bits)?.slice(1, 0..blocks)?
            }
            Some(floats) => floats,
            None => NDArray::scalar(1u8 << (self.bits - 1))?.broadcast_to(&[count, blocks])?,
        };
        let (depth, per_byte, mask) = (self.x.shape()[1], 8 / self.bits, f64::from((1 << self.bits) - 1));
        fn weight<'e>([code, zero, scale]: [Expr<'e>; 3]) -> Expr<'e> {
            let wide = scale.dtype().accumulator();
            ((code.cast(wide) - zero.cast(wide)) * scale).cast(scale.dtype())
        }
        if let Some(ids) = self.block_ids {
            let (codes, by_id) =
                (scope.reshape(&codes, &[count, blocks * bytes])?, Args::new().with("axis", 1));
            let (codes, ids) =
                (fields(scope, &codes, self.bits)?.slice(1, 0..depth)?, ids.slice(0, 0..depth)?);
            let zero_points = scope.call("gather", &[&zero_points, &ids], &by_id)?;
            let scales = scope.call("gather", &[&scales, &ids], &by_id)?;
            return scope.map([&codes, &zero_points, &scales], weight);
        }
        let shifts = NDArray::from_slice(&Vec::from_iter((0..8u8).step_by(self.bits)), &[per_byte])?;
        let by_block = |array: &NDArray| array.reshape(&[count, blocks, 1, 1]);
        let inputs = [
            &codes.reshape(&[count, blocks, bytes, 1])?,
            &shifts,
            &by_block(&zero_points)?,
            &by_block(&scales)?,
        ];
        let weights =
            scope.map(inputs, |[byte, shift, zero, scale]| weight([byte >> shift & mask, zero, scale]))?;
        scope.reshape(&weights, &[count, blocks * bytes * per_byte])?.slice(1, 0..depth)
    }
}
