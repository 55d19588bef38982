//! The block formats of GGUF files.

use std::ops::Range;

use crate::prelude::*;

/// Decodes blocks to float32 with the blocks on the first axis.
type Decode = fn(&mut Blocks<'_, '_>) -> Result<NDArray>;

/// Declares each format's name, elements and bytes in a block, and decoder.
macro_rules! formats {
    ($($name:literal $elements:literal $bytes:literal $decode:expr,)+) => {
        const NAMES: &[&str] = &[$($name),+];
        const FORMATS: &[(usize, usize, Decode)] = &[$(($elements, $bytes, $decode)),+];
    };
}

formats! {
    "q4_0" 32 18 |blocks| blocks.fields(2..18, 4, 16).and_then(|codes| blocks.centred(&codes, 8.0)),
    "q4_1" 32 20 |blocks| blocks.fields(4..20, 4, 16).and_then(|codes| blocks.offset(&codes)),
    "q5_0" 32 22 |blocks| blocks.five_bit_codes(2).and_then(|codes| blocks.centred(&codes, 16.0)),
    "q5_1" 32 24 |blocks| blocks.five_bit_codes(4).and_then(|codes| blocks.offset(&codes)),
    "q8_0" 32 34 |blocks| blocks.signed(2..34).and_then(|codes| blocks.centred(&codes, 0.0)),
    "q2_k" 256 84 q2_k,
    "q4_k" 256 144 |blocks| blocks.fields(16..144, 4, 32).and_then(|codes| with_six_bit_scales(blocks, &codes)),
    "q5_k" 256 176 q5_k,
    "q6_k" 256 210 q6_k,
    "iq4_nl" 32 18 iq4_nl,
    "mxfp4" 32 17 mxfp4,
}

/// Everything here has a row for each block.
struct Blocks<'s, 'a> {
    scope: &'s mut Scope<'a>,
    bytes: NDArray,
}

impl Blocks<'_, '_> {
    fn count(&self) -> usize {
        self.bytes.shape()[0]
    }

    fn half(&mut self, at: usize) -> Result<NDArray> {
        let args = Args::new().with("dtype", DType::Float16);
        let half = self.scope.call("bitcast", &[&self.bytes.slice(1, at..at + 2)?], &args)?;
        self.scope.map([&half.reshape(&[self.count(), 1])?], |[half]| half.cast(DType::Float32))
    }

    fn signed(&mut self, bytes: Range<usize>) -> Result<NDArray> {
        self.scope.map([&self.bytes.slice(1, bytes)?], |[byte]| byte.cast(DType::Int8))
    }

    /// Fields of `bits` bits. Each `run` of bytes gives all its lowest fields, then all the next.
    fn fields(&mut self, bytes: Range<usize>, bits: usize, run: usize) -> Result<NDArray> {
        let (count, len) = (self.count(), bytes.len());
        let runs = self.bytes.slice(1, bytes)?.reshape(&[count, len / run, 1, run])?;
        let shifts = NDArray::from_slice(&Vec::from_iter((0..8u8).step_by(bits)), &[8 / bits, 1])?;
        let fields =
            self.scope.map([&runs, &shifts], |[byte, shift]| (byte >> shift) & f64::from((1 << bits) - 1))?;
        self.scope.reshape(&fields, &[count, len * 8 / bits])
    }

    fn join(&mut self, low: &NDArray, high: &NDArray) -> Result<NDArray> {
        self.scope.map([low, high], |[low, high]| low | (high << 4.0))
    }

    fn five_bit_codes(&mut self, at: usize) -> Result<NDArray> {
        let (low, high) = (self.fields(at + 4..at + 20, 4, 16)?, self.fields(at..at + 4, 1, 1)?);
        self.join(&low, &high)
    }

    fn look_up(&mut self, table: &[f32], codes: &NDArray) -> Result<NDArray> {
        self.scope.call("gather", &[&NDArray::from_slice(table, &[table.len()])?, codes], &Args::new())
    }

    fn centred(&mut self, codes: &NDArray, centre: f64) -> Result<NDArray> {
        let scale = self.half(0)?;
        self.scope.map([codes, &scale], |[code, scale]| (code.cast(DType::Float32) - centre) * scale)
    }

    fn offset(&mut self, codes: &NDArray) -> Result<NDArray> {
        let (scale, least) = (self.half(0)?, self.half(2)?);
        self.scope.map([codes, &scale, &least], |[code, scale, least]| code * scale + least)
    }

    /// `array` with its row cut into `groups` rows.
    fn grouped(&mut self, array: &NDArray, groups: usize) -> Result<NDArray> {
        self.scope.reshape(array, &[self.count(), groups, array.shape()[1] / groups])
    }

    /// Each group of codes has a scale and a depth below 0, in units of the two halves that start at byte `at`.
    fn in_groups(&mut self, codes: &NDArray, [scales, depths]: [&NDArray; 2], at: usize) -> Result<NDArray> {
        let (groups, units) = (scales.shape()[1], [self.half(at)?, self.half(at + 2)?]);
        let [scales, depths] =
            self.scope.map_many([scales, depths, &units[0], &units[1]], |[scale, depth, a, b]| {
                [scale * a, depth * b]
            })?;
        let inputs =
            [&self.grouped(codes, groups)?, &self.grouped(&scales, groups)?, &self.grouped(&depths, groups)?];
        self.scope.map(inputs, |[code, scale, depth]| code * scale - depth)
    }
}

fn q2_k(blocks: &mut Blocks<'_, '_>) -> Result<NDArray> {
    let (nibbles, codes) = (blocks.fields(0..16, 4, 16)?, blocks.fields(16..80, 2, 32)?);
    blocks.in_groups(&codes, [&nibbles.slice(1, 0..16)?, &nibbles.slice(1, 16..32)?], 80)
}

/// Twelve bytes hold eight scales and eight depths: four of each whole, and the others in the bits that those leave.
fn with_six_bit_scales(blocks: &mut Blocks<'_, '_>, codes: &NDArray) -> Result<NDArray> {
    let (nibbles, shape) = (blocks.fields(12..16, 4, 4)?, [blocks.count(), 2, 4]);
    let inputs = [&blocks.bytes.slice(1, 4..12)?.reshape(&shape)?, &nibbles.reshape(&shape)?];
    let [first, last] =
        blocks.scope.map_many(inputs, |[byte, nibble]| [byte & 63.0, nibble | (byte >> 6.0 << 4.0)])?;
    let both = blocks.scope.call("concat", &[&first, &last], &Args::new().with("axis", 2))?;
    let both = blocks.scope.reshape(&both, &[blocks.count(), 16])?;
    blocks.in_groups(codes, [&both.slice(1, 0..8)?, &both.slice(1, 8..16)?], 0)
}

fn q5_k(blocks: &mut Blocks<'_, '_>) -> Result<NDArray> {
    let (low, high) = (blocks.fields(48..176, 4, 32)?, blocks.fields(16..48, 1, 32)?);
    let codes = blocks.join(&low, &high)?;
    with_six_bit_scales(blocks, &codes)
}

fn q6_k(blocks: &mut Blocks<'_, '_>) -> Result<NDArray> {
    let (low, high) = (blocks.fields(0..128, 4, 64)?, blocks.fields(128..192, 2, 32)?);
    let (codes, scales, unit) = (blocks.join(&low, &high)?, blocks.signed(192..208)?, blocks.half(208)?);
    let inputs = [&blocks.grouped(&codes, 16)?, &blocks.grouped(&scales, 16)?, &blocks.grouped(&unit, 1)?];
    blocks.scope.map(inputs, |[code, scale, unit]| (code.cast(DType::Float32) - 32.0) * (scale * unit))
}

fn iq4_nl(blocks: &mut Blocks<'_, '_>) -> Result<NDArray> {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    let codes = blocks.fields(2..18, 4, 16)?;
    let levels = blocks.look_up(&LEVELS.map(f32::from), &codes)?;
    blocks.centred(&levels, 0.0)
}

fn mxfp4(blocks: &mut Blocks<'_, '_>) -> Result<NDArray> {
    const LEVELS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
    let powers = Vec::from_iter((-128..128).map(|exponent| 2f64.powi(exponent) as f32));
    let (codes, exponents) = (blocks.fields(1..17, 4, 16)?, blocks.bytes.slice(1, 0..1)?);
    let (levels, scales) =
        (blocks.look_up(&LEVELS.map(f32::from), &codes)?, blocks.look_up(&powers, &exponents)?);
    blocks.scope.map([&levels, &scales], |[level, scale]| level * scale)
}

fn format(call: &Call<'_>) -> Result<(usize, usize, Decode)> {
    let name: &str = call.arg("format")?;
    let position = NAMES.iter().position(|&known| known == name);
    position.map(|position| FORMATS[position]).ok_or_else(|| error!(Value, "no format is called {name:?}"))
}

fn decoded_type(call: &Call<'_>) -> Result<ArrayType> {
    let ((elements, bytes, _), [len]) = (format(call)?, call.dims(0)?);
    let count = len.try_map(|len| {
        ensure!(len.is_multiple_of(bytes), Shape, "{len} bytes are not whole blocks of {bytes}");
        Ok((len / bytes).saturating_mul(elements))
    })?;
    Ok(ArrayType::new(DType::Float32, [count]))
}

declare_ops![
    Op::new(
        "dequantize_gguf",
        "The float32 vector that a vector of bytes holds in one of GGUF's block formats."
    )
    .input(Input::new("x", DTypeSet::of(&[DType::UInt8])))
    .arg(Param::choice("format", NAMES, "The layout of a block.").required())
    .shape(decoded_type)
    .composite(|scope, call| {
        let ((elements, bytes, decode), x) = (format(call)?, call.array(0)?);
        let count = x.len() / bytes;
        let decoded = decode(&mut Blocks { bytes: x.reshape(&[count, bytes])?, scope })?;
        Ok([scope.reshape(&decoded, &[count * elements])?])
    })
    .sample(Sample::new().uniform(&[36], 0.0, 60.0).arg("format", "q4_0")),
];
