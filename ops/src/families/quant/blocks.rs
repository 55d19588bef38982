//! Products with weights that are quantised in blocks, and stay packed.

use crate::{prelude::*, select::quantized::BlockProduct};

const CODES: DTypeSet = DTypeSet::of(&[DType::UInt8]);
const ZERO_CODES: usize = 3;
const ZERO_POINTS: usize = 4;
const BLOCK_IDS: usize = 5;

fn product_type(call: &Call<'_>) -> Result<ArrayType> {
    let (bits, [columns, blocks, bytes]) = (call.arg::<usize>("bits")?, call.dims(1)?);
    ensure!(matches!(bits, 2 | 4 | 8), Value, "`bits` must be 2, 4 or 8, not {bits}");
    let mut result = call.input(0).clone();
    let Some(depth) = result.shape.last_mut().map(|last| std::mem::replace(last, columns)) else {
        bail!(Shape, "`x` must have rank 1 or more")
    };
    if let [Some(depth), Some(blocks), Some(bytes)] = [depth, blocks, bytes].map(Dim::known) {
        let size = bytes.saturating_mul(8 / bits);
        let fits = size > 0 && depth.div_ceil(size) == blocks;
        ensure!(fits, Shape, "rows of {depth} do not take {blocks} blocks of {size}");
    }
    let zero_bytes = blocks.try_map(|blocks| Ok(blocks.div_ceil(8 / bits)))?;
    for (position, wanted) in [
        (2, &[columns, blocks][..]),
        (ZERO_CODES, &[columns, zero_bytes]),
        (ZERO_POINTS, &[columns, blocks]),
        (BLOCK_IDS, &[depth]),
    ] {
        let (name, Some(ArrayType { shape, .. })) = (call.input_name(position), call.optional(position))
        else {
            continue;
        };
        ensure!(
            shape.agrees_with(wanted),
            Shape,
            "`{name}` must have shape {}, not {shape}",
            Shape::from(wanted)
        );
    }
    let has_both = call.optional(ZERO_CODES).and(call.optional(ZERO_POINTS)).is_some();
    ensure!(!has_both, Value, "`zero_codes` and `zero_points` cannot both be given");
    Ok(result)
}

fn multiply(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, shape) = (call.array(0)?, call.output(0)?.shape.extents()?);
    if shape.contains(&0) {
        return Ok([scope.output(call, 0)?]);
    }
    let (leading, depth) = x.shape().split_at(x.rank() - 1);
    let product = BlockProduct {
        x: &scope.reshape(x, &[leading.iter().product(), depth[0]])?,
        codes: call.array(1)?,
        scales: call.array(2)?,
        zero_points: call.optional_array(ZERO_CODES).or(call.optional_array(ZERO_POINTS)),
        block_ids: call.optional_array(BLOCK_IDS),
        bits: call.arg("bits")?,
        may_round: call.arg("may_round")?,
    };
    // The formulas have gradients, and the kernels have none.
    let y = if scope.is_taping() {
        product.expanded(scope)?
    } else {
        scope.selector().block_product(scope, product)?
    };
    Ok([scope.reshape(&y, &shape)?])
}

/// The first three inputs.
fn sample(x: &[usize], codes: [usize; 3]) -> Sample {
    Sample::new().uniform(x, -1.0, 1.0).uniform(&codes, 0.0, 255.0).uniform(&codes[..2], 0.0, 1.0 / 512.0)
}

declare_ops![
    Op::new(
        "matmul_nbits",
        "x times a matrix of weights that stay packed, each of which is (code - zero point) * scale. `codes` is \
         [columns, blocks, bytes], with a byte's first code in its lowest bits. The last block may be longer than x needs. \
         `scales` is [columns, blocks]. So is `zero_points`; `zero_codes` instead packs each column's as the codes are. \
         With neither, they are half the number of codes. `block_ids` names the block whose scale and zero point each \
         row of weights takes, if that is not its own."
    )
    .input(Input::new("x", DTypeSet::FLOAT))
    .input(Input::new("codes", CODES))
    .input(Input::like("scales", 0))
    .input(Input::new("zero_codes", CODES).optional())
    .input(Input::like("zero_points", 0).optional())
    .input(Input::new("block_ids", DTypeSet::of(&[DType::Int32])).optional())
    .arg(Param::count("bits", "The width of a code: 2, 4 or 8.").default(4))
    .arg(
        Param::bool("may_round", "Whether each block of x may be rounded to int8, which the CPU multiplies faster.")
            .default(false)
    )
    .shape(product_type)
    .composite(multiply)
    .with_extension(std::sync::Arc::new(super::NarrowProduct))
    .with_halves(Halves::Preferred)
    .sample(sample(&[2, 3, 40], [5, 3, 8]).uniform(&[5, 2], 0.0, 255.0))
    .sample(sample(&[2, 32], [3, 2, 8]))
    .sample(sample(&[17, 8], [2, 1, 4]))
    .sample(sample(&[3, 16], [3, 1, 16]).arg("bits", 8))
    .sample(sample(&[30], [3, 2, 4]).absent().uniform(&[3, 2], 0.0, 3.0).arg("bits", 2))
    .sample(sample(&[2, 3], [3, 2, 1]).absent().absent().values(&[3], [1, 0, 1])),
];
