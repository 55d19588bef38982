//! Small codes, packed into words with no gaps.

use crate::{
    families::{elementwise::bits::unsigned, indexing::bounds::below, lists::*},
    prelude::*,
    select::quantized::fields,
};

const WORDS: DTypeSet = DTypeSet::of(&[DType::UInt8, DType::UInt32]);

/// `group_size` codes are the digits of one number, which is below `limit` and takes `width` bits.
struct Packing {
    radix: usize,
    group_size: usize,
    limit: usize,
    width: usize,
}

impl Packing {
    fn of(call: &Call<'_>) -> Result<Self> {
        let (radix, group_size): (usize, usize) = (call.arg("radix")?, call.arg("group_size")?);
        ensure!((2..=256).contains(&radix), Value, "`radix` must be from 2 to 256, not {radix}");
        let limit = u32::try_from(group_size).ok().and_then(|size| (radix as i64).checked_pow(size));
        let Some(limit @ 2..) = limit else {
            bail!(Value, "a `group_size` of {group_size} must take from 1 to 63 bits in radix {radix}");
        };
        Ok(Self { radix, group_size, limit: limit as usize, width: (limit - 1).ilog2() as usize + 1 })
    }

    fn groups(&self, codes: usize) -> usize {
        codes.div_ceil(self.group_size)
    }

    fn words(&self, codes: usize, word: DType) -> usize {
        self.groups(codes).saturating_mul(self.width).div_ceil(8 * word.size())
    }

    fn group_dtype(&self) -> DType {
        // A radix of 256 must fit too.
        unsigned(self.width / 8 + 1)
    }
}

fn powers(radix: usize, count: usize, dtype: DType) -> Result<NDArray> {
    NDArray::from_scalars(
        dtype,
        &[count],
        (0..count).map(|place| Scalar::Int((radix as i128).pow(place as u32))),
    )
}

/// Each row's numbers as `count` digits each, the lowest first.
fn to_digits(scope: &mut Scope<'_>, numbers: &NDArray, radix: usize, count: usize) -> Result<NDArray> {
    let (rows, len) = (numbers.shape()[0], numbers.shape()[1]);
    let inputs = [&numbers.reshape(&[rows, len, 1])?, &powers(radix, count, numbers.dtype())?];
    let digits = scope.map(inputs, |[number, power]| (number / power % radix as f64).cast(DType::UInt8))?;
    scope.reshape(&digits, &[rows, len * count])
}

/// The inverse of [`to_digits`], for `len` numbers in each row. Digits that are missing are 0.
fn from_digits(
    scope: &mut Scope<'_>,
    digits: &NDArray,
    radix: usize,
    [len, count]: [usize; 2],
    dtype: DType,
) -> Result<NDArray> {
    let (rows, present) = (digits.shape()[0], digits.shape()[1].min(len * count));
    let padded = scope.allocate(DType::UInt8, &[rows, len * count])?;
    scope.copy_into(&digits.slice(1, 0..present)?, &padded.slice(1, 0..present)?)?;
    scope.fill(&padded.slice(1, present..len * count)?, Scalar::Int(0))?;
    let inputs = [&padded.reshape(&[rows, len, count])?, &powers(radix, count, dtype)?];
    let terms = scope.map(inputs, |[digit, power]| digit * power)?;
    scope.call("reduce_sum", &[&terms], &Args::new().with("axes", [2]).with("keep_dtype", true))
}

/// Applies `convert` to a matrix whose rows lie along the call's axis.
fn along_axis(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    convert: impl Fn(&mut Scope<'_>, &NDArray, usize) -> Result<NDArray>,
) -> Result<[NDArray; 1]> {
    let (x, axis, output) = (call.array(0)?, axis_of(call)?, scope.output(call, 0)?);
    if output.is_empty() {
        return Ok([output]);
    }
    let order: Vec<_> = (0..x.rank()).filter(|&other| other != axis).chain([axis]).collect();
    let (destination, len) = (output.permute(&order)?, output.shape()[axis]);
    let rows = scope.reshape(&x.permute(&order)?, &[output.len() / len, x.shape()[axis]])?;
    let converted = convert(scope, &rows, len)?;
    let converted = scope.reshape(&converted, destination.shape())?;
    scope.copy_into(&converted, &destination)?;
    Ok([output])
}

fn packed_type(call: &Call<'_>) -> Result<ArrayType> {
    let (packing, dtype, axis) = (Packing::of(call)?, call.arg("dtype")?, axis_of(call)?);
    let mut shape = call.input(0).shape.clone();
    shape[axis] = shape[axis].try_map(|codes| Ok(packing.words(codes, dtype)))?;
    Ok(ArrayType::new(dtype, shape))
}

fn pack(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (packing, word) = (Packing::of(call)?, call.output(0)?.dtype);
    along_axis(scope, call, |scope, codes, words| {
        let (codes, len) = (below(scope, codes, packing.radix)?, packing.groups(codes.shape()[1]));
        let groups =
            from_digits(scope, &codes, packing.radix, [len, packing.group_size], packing.group_dtype())?;
        let bits = to_digits(scope, &groups, 2, packing.width)?;
        from_digits(scope, &bits, 2, [words, 8 * word.size()], word)
    })
}

fn unpacked_type(call: &Call<'_>) -> Result<ArrayType> {
    let (packing, axis) = (Packing::of(call)?, axis_of(call)?);
    let ArrayType { dtype, mut shape, .. } = call.input(0).clone();
    let count = required_extent(call, "count")?;
    let needed = count.try_map(|count| Ok(packing.words(count, dtype)))?;
    shape[axis].unify(needed, "the numbers of words that x has and `count` needs")?;
    shape[axis] = count;
    Ok(ArrayType::new(DType::UInt8, shape))
}

fn unpack(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let packing = Packing::of(call)?;
    along_axis(scope, call, |scope, words, count| {
        if words.dtype() == DType::UInt8
            && packing.group_size == 1
            && [2, 4, 16, 256].contains(&packing.radix)
        {
            return fields(scope, words, packing.width)?.slice(1, 0..count);
        }
        let bits = to_digits(scope, words, 2, 8 * words.dtype().size())?;
        let mut groups =
            from_digits(scope, &bits, 2, [packing.groups(count), packing.width], packing.group_dtype())?;
        if !packing.limit.is_power_of_two() {
            groups = below(scope, &groups, packing.limit)?;
        }
        to_digits(scope, &groups, packing.radix, packing.group_size)?.slice(1, 0..count)
    })
}

fn with_packing(op: Op) -> Op {
    op.arg(Param::count("radix", "How many different codes there are, such as 16 for 4 bits.").required())
        .arg(Param::count("group_size", "How many codes are stored as the digits of one number.").default(1))
        .arg(Param::int("axis", "The axis that is packed.").default(-1))
}

declare_ops![
    with_packing(Op::new(
        "pack_codes",
        "Packs codes into words, the first in the lowest bits. A code that is not below the radix is an error."
    ))
    .input(Input::new("x", DTypeSet::of(&[DType::UInt8])))
    .arg(Param::dtype("dtype", WORDS, "The dtype of the words.").default(DType::UInt8))
    .shape(packed_type)
    .composite(pack)
    .sample(Sample::new().uniform(&[2, 7], 0.0, 2.0).arg("radix", 3).arg("group_size", 5)),
    with_packing(Op::new("unpack_codes", "The inverse of pack_codes."))
        .input(Input::new("x", WORDS))
        .input(host_integers("count"))
        .arg(Param::int("count", "How many codes there are along the axis."))
        .shape(unpacked_type)
        .composite(unpack)
        .sample(Sample::new().uniform(&[1, 3], 0.0, 255.0).arg("radix", 8).arg("count", 2).arg("axis", 0)),
];
