//! Loop nests as kernel parameters.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, LoopNest, MAX_RANK};
use smallvec::SmallVec;

use super::{PACK_BYTES, Parameter, lanes_dividing};

/// The prelude's `Divisor`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Divisor {
    value: u64,
    multiplier: u32,
    shift: u32,
}

impl Divisor {
    /// A divisor of 0 counts as 1, since an empty loop never divides.
    pub fn new(value: usize) -> Self {
        let value = value.max(1) as u64;
        let narrow = value.min(1 << 31);
        let shift = narrow.next_power_of_two().ilog2();
        Self { value, multiplier: ((((1 << shift) - narrow) << 32) / narrow + 1) as u32, shift }
    }
}

/// The prelude's `Nest<operands, loops>`.
pub struct DeviceNest {
    words: SmallVec<[u64; 32]>,
    /// The template's `LOOPS`. It has two values, so that few kernels serve all ranks.
    pub loops: usize,
}

impl DeviceNest {
    pub fn new(nest: &LoopNest, operands: usize) -> Self {
        let loops = if nest.depth() <= 4 { 4 } else { MAX_RANK };
        let mut words = SmallVec::from_elem(0, 1 + loops * (2 + operands));
        words[0] = nest.depth() as u64;
        for (level, words) in (0..nest.depth()).rev().zip(words[1..].chunks_mut(2 + operands)) {
            let divisor = Divisor::new(nest.extents()[level]);
            words[0] = divisor.value;
            words[1] = u64::from(divisor.shift) << 32 | u64::from(divisor.multiplier);
            (0..operands).for_each(|operand| words[2 + operand] = nest.stride(operand, level) as u64);
        }
        Self { words, loops }
    }

    /// Its bytes, for a struct that holds one.
    pub(crate) fn words(&self) -> &[u64] {
        &self.words
    }

    pub fn parameter(&self) -> Parameter<'_> {
        Parameter::new(&self.words[..])
    }
}

/// int32 if it can count `iterations`, with room for a last block's overshoot, and reach every element.
pub fn index_dtype(iterations: usize, operands: &[Operand<'_>]) -> DType {
    const LIMIT: usize = (1 << 31) - (1 << 20);
    let fits = iterations < LIMIT && operands.iter().all(|operand| operand.reach().len() < LIMIT);
    if fits { DType::Int32 } else { DType::Int64 }
}

/// How many elements along the inner loop of `nest` every operand can move as one aligned pack.
/// `others` holds any further loops that the operands are walked by.
pub fn widest_pack(nest: &LoopNest, others: Option<&LoopNest>, operands: &[Operand<'_>]) -> usize {
    const SMALL_OPERAND_REUSE: usize = 8;
    let lanes = |(position, operand): (usize, &Operand<'_>)| match nest.inner_stride(position) {
        0 => lanes_dividing(nest.inner_extent(), DType::UInt8),
        1 => {
            let outer = (0..nest.depth() - 1).map(|level| nest.stride(position, level));
            let moving = others.filter(|others| others.len() > 1).into_iter();
            let other = moving
                .flat_map(|others| (0..others.depth()).map(move |level| others.stride(position, level)));
            let start = operand.address().addr() / operand.dtype().size();
            let multiples = outer
                .chain(other)
                .fold(nest.inner_extent() | start, |bits, stride| bits | stride.unsigned_abs());
            // A small operand, such as a float32 for each channel of halves, must not narrow the others' accesses.
            let is_small =
                operand.reach().len() <= nest.len() * others.map_or(1, LoopNest::len) / SMALL_OPERAND_REUSE;
            let accesses = lanes_dividing(multiples, operand.dtype());
            if is_small { accesses.max(lanes_dividing(multiples, DType::Float16)) } else { accesses }
        }
        _ => 1,
    };
    let narrowest = operands.iter().map(|operand| operand.dtype().size()).min().unwrap_or(1);
    operands.iter().enumerate().map(lanes).min().unwrap_or(1).min(PACK_BYTES / narrowest)
}

/// A bit for each of the first `inputs` operands that stays where it is within a pack of `lanes`.
pub fn repeated_in_packs(nest: &LoopNest, inputs: usize, lanes: usize) -> u64 {
    (0..inputs)
        .filter(|&input| lanes > 1 && nest.inner_stride(input) == 0)
        .fold(0, |bits, input| bits | 1 << input)
}
