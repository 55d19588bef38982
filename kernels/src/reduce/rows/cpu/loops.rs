//! The typed loops that join a tile of `lines` by `width` elements with one value for each row.
//!
//! A row is a line of the tile, or a column of it if the tile runs `along_kept`.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use ndgraph_runtime::dispatch;
use ndgraph_shape::{DType, Result};

use crate::{
    cpu::Real,
    expr::{Binary, Node, Operation},
    reduce::{
        Combiner,
        cpu::{Accumulator, with_combine},
    },
    vectorized,
};

/// [`spread`] writes this many elements at a time, and so up to this many past the end of a tile.
pub(super) const OVERRUN: usize = 8;

/// How the terms of one total are combined.
#[derive(Clone, Copy)]
pub(super) struct Fold {
    pub(super) combiner: Combiner,
    pub(super) dtype: DType,
}

macro_rules! with_term {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype {
            DType::Float32 => $function::<f32>($($argument),*),
            DType::Float64 => $function::<f64>($($argument),*),
            DType::Int64 => $function::<i64>($($argument),*),
            _ => $function::<u64>($($argument),*),
        }
    };
}

impl Fold {
    /// # Safety
    /// `totals` must have room for `rows` totals.
    pub(super) unsafe fn start(self, totals: *mut u8, rows: usize) {
        unsafe fn run<T: Accumulator>(combiner: Combiner, totals: *mut u8, rows: usize) {
            // SAFETY: `start`'s contract.
            unsafe { from_raw_parts_mut(totals.cast(), rows) }.fill(T::identity(combiner));
        }
        // SAFETY: the caller's contract.
        unsafe { with_term!(self.dtype, run(self.combiner, totals, rows)) }
    }

    /// # Safety
    /// `terms` must be a tile, and `totals` one total for each of its rows, apart from it.
    pub(super) unsafe fn add(
        self,
        totals: *mut u8,
        terms: *const u8,
        lines: usize,
        width: usize,
        along_kept: bool,
    ) {
        unsafe fn run<T: Accumulator>(
            combiner: Combiner,
            (totals, rows): (*mut u8, usize),
            (terms, len): (*const u8, usize),
            along_kept: bool,
        ) {
            // SAFETY: `add`'s contract.
            let (totals, terms) =
                unsafe { (from_raw_parts_mut(totals.cast(), rows), from_raw_parts(terms.cast(), len)) };
            if along_kept {
                add_columns::<T>(combiner, totals, terms)
            } else {
                add_lines(combiner, totals, terms)
            }
        }
        let rows = if along_kept { width } else { lines };
        // SAFETY: the caller's contract.
        unsafe {
            with_term!(self.dtype, run(self.combiner, (totals, rows), (terms, lines * width), along_kept))
        }
    }
}

fn add_columns<T: Accumulator>(combiner: Combiner, totals: &mut [T], terms: &[T]) {
    with_combine!(combiner, T, |combine| for line in terms.chunks_exact(totals.len()) {
        for (total, &term) in totals.iter_mut().zip(line) {
            *total = combine(*total, term);
        }
    })
}

fn add_lines<T: Accumulator>(combiner: Combiner, totals: &mut [T], terms: &[T]) {
    let identity = T::identity(combiner);
    with_combine!(combiner, T, |combine| fold_lines(totals, [terms; 2], identity, |term, _| term, combine))
}

/// Combines `term` of the elements of two tiles into the total of each line.
#[inline(always)]
fn fold_lines<T: Copy>(
    totals: &mut [T],
    [left, right]: [&[T]; 2],
    identity: T,
    term: impl Fn(T, T) -> T + Copy,
    combine: impl Fn(T, T) -> T + Copy,
) {
    const LANES: usize = 8;
    /// Enough independent chains to hide the latency of an addition.
    const GROUP: usize = 4 * LANES;
    const BATCH: usize = 8;
    let width = left.len() / totals.len();
    for (batch, totals) in totals.chunks_mut(BATCH).enumerate() {
        let mut partials = [[identity; LANES]; BATCH];
        for (line, (total, partial)) in totals.iter_mut().zip(&mut partials).enumerate() {
            let start = (batch * BATCH + line) * width;
            let (a, b) = (&left[start..][..width], &right[start..][..width]);
            let ((a_groups, a), (b_groups, b)) = (a.as_chunks::<GROUP>(), b.as_chunks::<GROUP>());
            if !a_groups.is_empty() {
                let mut lanes = [identity; GROUP];
                for (a, b) in a_groups.iter().zip(b_groups) {
                    for lane in 0..GROUP {
                        lanes[lane] = combine(lanes[lane], term(a[lane], b[lane]));
                    }
                }
                for lane in 0..LANES {
                    let pair = |first: usize| combine(lanes[first + lane], lanes[first + LANES + lane]);
                    partial[lane] = combine(pair(0), pair(2 * LANES));
                }
            }
            let ((a_groups, a), (b_groups, b)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
            for (a, b) in a_groups.iter().zip(b_groups) {
                for lane in 0..LANES {
                    partial[lane] = combine(partial[lane], term(a[lane], b[lane]));
                }
            }
            for (&a, &b) in a.iter().zip(b) {
                *total = combine(*total, term(a, b));
            }
        }
        // Seeing the narrow end of the tree below, the compiler would give the loops above vectors of two lanes.
        for (total, lanes) in totals.iter_mut().zip(std::hint::black_box(&partials)) {
            let pair = |lane: usize| combine(lanes[lane], lanes[lane + 4]);
            *total = combine(*total, combine(combine(pair(0), pair(2)), combine(pair(1), pair(3))));
        }
    }
}

/// Adds the products of two tiles of floats to the total of each line.
///
/// # Safety
/// As for [`Fold::add`].
pub(super) unsafe fn add_products(
    dtype: DType,
    totals: *mut u8,
    factors: [*const u8; 2],
    [lines, width]: [usize; 2],
) -> Result<()> {
    dispatch!(dtype, T in ACCUMULATOR => {
        // SAFETY: the caller's contract.
        let (totals, factors) = unsafe {
            (from_raw_parts_mut(totals.cast::<T>(), lines), factors.map(|tile| from_raw_parts(tile.cast(), lines * width)))
        };
        vectorized!(fold_lines(totals, factors, 0.0, |a, b| a * b, |a, b| a + b));
        Ok(())
    })
}

/// Fills a tile with the value of each row.
///
/// # Safety
/// `values` must hold one for each row, and `tile` must have room for [`OVERRUN`] more elements than its own.
pub(super) unsafe fn spread(
    dtype: DType,
    tile: *mut u8,
    values: *const u8,
    [lines, width]: [usize; 2],
    along_kept: bool,
) {
    // SAFETY: the caller's contract; elements are moved as integers of their width.
    dispatch!(dtype, T in WIDTH => vectorized!(unsafe {
        let (tile, values) = (tile.cast::<T>(), values.cast::<T>());
        for (line, start) in (0..lines).map(|line| (line, tile.add(line * width))) {
            if along_kept {
                start.copy_from_nonoverlapping(values, width);
            } else {
                let chunk = [*values.add(line); OVERRUN];
                for index in 0..width.div_ceil(OVERRUN) {
                    start.cast::<[T; OVERRUN]>().add(index).write(chunk);
                }
            }
        }
    }))
}

/// Takes an output tile, an input tile, a value for each line, perhaps a tile to multiply the results by, and the counts of
/// lines and of their elements.
pub(super) type LineLoop = unsafe fn(*mut u8, *const u8, *const u8, Option<*const u8>, [usize; 2]);

/// The loop for `node`, if it is arithmetic, whose operand on `side` has one value for each line. It saves spreading those.
pub(super) fn by_line(node: &Node, side: usize) -> Option<LineLoop> {
    fn select<T: Real>(binary: Binary, side: usize) -> Option<LineLoop> {
        macro_rules! simd {
            (|$element:ident, $value:ident| $result:expr) => {
                Some(|output, input, values, factors, [lines, width]| {
                    for (line, start) in (0..lines).map(|line| (line, line * width)) {
                        // SAFETY: the tiles hold this dtype, and the output overlaps no other.
                        let (output, input, $value, factors) = unsafe {
                            let read = |tile: *const u8| from_raw_parts(tile.cast::<T>().add(start), width);
                            let output = from_raw_parts_mut(output.cast::<T>().add(start), width);
                            (output, read(input), *values.cast::<T>().add(line), factors.map(read))
                        };
                        vectorized!(map_line(output, input, factors, move |$element| $result));
                    }
                })
            };
        }
        match (binary, side) {
            (Binary::Add, _) => simd!(|element, value| element + value),
            (Binary::Mul, _) => simd!(|element, value| element * value),
            (Binary::Sub, 1) => simd!(|element, value| element - value),
            (Binary::Div, 1) => simd!(|element, value| element / value),
            _ => None,
        }
    }
    match (node.operation, node.dtype) {
        (Operation::Binary(binary), DType::Float32) => select::<f32>(binary, side),
        (Operation::Binary(binary), DType::Float64) => select::<f64>(binary, side),
        _ => None,
    }
}

#[inline(always)]
fn map_line<T: Real>(output: &mut [T], input: &[T], factors: Option<&[T]>, f: impl Fn(T) -> T) {
    if let Some(factors) = factors {
        for (output, (&element, &factor)) in output.iter_mut().zip(input.iter().zip(factors)) {
            *output = f(element) * factor;
        }
    } else {
        for (output, &element) in output.iter_mut().zip(input) {
            *output = f(element);
        }
    }
}
