use half::{bf16, f16};
use ndgraph_runtime::{Element, fallible::try_with_capacity};
use ndgraph_shape::Result;

use super::Sort;
use crate::{
    cpu::parallel::{SharedSlice, for_each_range},
    vectorized,
};

/// How many keys are made at a time.
const BLOCK: usize = 256;

/// An element whose key has 32 bits, or 64 if it is that wide itself.
pub trait Keyed: Element {
    fn key(self) -> u64;
}

macro_rules! keys {
    ($($($ty:ty),+ => |$x:ident| $key:expr;)+) => {$($(
        impl Keyed for $ty {
            #[inline(always)]
            fn key(self) -> u64 {
                let $x = self;
                ($key).into()
            }
        }
    )+)+};
}

macro_rules! float_key {
    ($x:ident, $bits:ty) => {{
        let (bits, sign) = (($x + 0.0).to_bits(), 1 << (<$bits>::BITS - 1));
        let ordered = if bits & sign == 0 { bits | sign } else { !bits };
        if $x.is_nan() { <$bits>::MAX } else { ordered }
    }};
}

keys! {
    bool, u8, u16, u32, u64 => |x| x;
    i8, i16 => |x| i32::from(x).key();
    i32 => |x| x as u32 ^ 1 << 31;
    i64 => |x| x as u64 ^ 1 << 63;
    f16, bf16 => |x| x.to_f32().key();
    f32 => |x| float_key!(x, u32);
    f64 => |x| float_key!(x, u64);
}

trait SortEntry: Copy + Ord {
    fn new(key: u64, position: usize) -> Self;
    fn key(self) -> u64;
    fn position(self) -> i64;
}

macro_rules! entries {
    ($($ty:ty: $half:ty),+) => {$(
        impl SortEntry for $ty {
            fn new(key: u64, position: usize) -> Self {
                Self::from(key) << <$half>::BITS | position as Self
            }

            fn key(self) -> u64 {
                (self >> <$half>::BITS) as u64
            }

            fn position(self) -> i64 {
                self as $half as i64
            }
        }
    )+};
}

entries!(u64: u32, u128: u64);

/// Writes the keys of the elements from an offset on.
type Keys<'a> = &'a (dyn Fn(usize, &mut [u64]) + Sync);

pub fn run<T: Keyed>(sort: Sort, x: &[T], positions: &mut [i64]) -> Result<()> {
    let flip = if sort.descending { u64::MAX >> if size_of::<T>() > 4 { 0 } else { 32 } } else { 0 };
    let keys = |first: usize, keys: &mut [u64]| {
        vectorized!(keys.iter_mut().zip(&x[first..]).for_each(|(key, &x)| *key = Keyed::key(x) ^ flip));
    };
    let rows = if sort.has_wide_entries(T::DTYPE) { rows::<u128> } else { rows::<u64> };
    rows(sort, &keys, positions)
}

fn rows<E: SortEntry>(sort: Sort, keys: Keys<'_>, positions: &mut [i64]) -> Result<()> {
    let (rows, positions) = (positions.len() / sort.count, SharedSlice::new(positions));
    for_each_range(rows, sort.row_len, &|rows| {
        // `first_entries` cuts them back whenever they reach twice the count.
        let (mut entries, mut block) =
            (try_with_capacity::<E>(sort.row_len.min(2 * sort.count + BLOCK))?, [0; BLOCK]);
        for row in rows {
            first_entries(sort, keys, row, &mut block, &mut entries);
            // SAFETY: one task has each row.
            let positions = unsafe { positions.part(row * sort.count..(row + 1) * sort.count) };
            positions.iter_mut().zip(&entries).for_each(|(position, entry)| *position = entry.position());
        }
        Ok(())
    })
}

/// Leaves in `entries` the first `count` of a row, in order.
fn first_entries<E: SortEntry>(
    sort: Sort,
    keys: Keys<'_>,
    row: usize,
    block: &mut [u64],
    entries: &mut Vec<E>,
) {
    let Sort { row_len, count, .. } = sort;
    // Once `count` entries are known, only a key below the last of them can matter, and few are.
    let mut limit = None;
    entries.clear();
    for first in (0..row_len).step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(row_len - first)];
        keys(row * row_len + first, block);
        let numbered = block.iter().zip(first..);
        let entry = |(&key, position): (&u64, usize)| E::new(key, position);
        match limit {
            None => entries.extend(numbered.map(entry)),
            Some(limit) => entries.extend(numbered.filter(|&(&key, _)| key < limit).map(entry)),
        }
        if entries.len() >= 2 * count {
            limit = Some(entries.select_nth_unstable(count - 1).1.key());
            entries.truncate(count);
        }
    }
    if sort.selects_last {
        entries.select_nth_unstable(count - 1);
    } else {
        entries.sort_unstable();
    }
}
