//! Winograd's F(2×2, 3×3) convolution (Lavin and Gray, "Fast Algorithms for Convolutional Neural
//! Networks", 2015).
//!
//! A *tile* of 4×4 input pixels gives 2×2 output pixels. After a change of basis on tiles and filters,
//! each of the 16 positions is one matrix product over channels: 16 multiplications in place of 36.
//!
//! The transforms only add, subtract and halve, so rounding errors are no larger than a direct sum's.
//! That is not so for larger tiles. An infinite input may give NaN where a direct sum gives infinity.

use std::array::from_fn;
use std::ops::Range;

use super::{Conv, ConvOperands};
use crate::{
    cpu::{parallel::for_each_task, with_scratch},
    linalg::{
        epilogue::cpu::runs_of_block,
        gemm::{
            Epilogue, Gemm, Lhs, Matrix, Rhs, Tiled, copy_run, padded_stride, panel_width, part, threads_for,
        },
    },
    nn::window::{Axis, pixels},
    vectorized,
};

const POSITIONS: usize = 16;
/// Channels that are transformed together, in one register.
const LANES: usize = 8;
/// Filters that are multiplied before their results are transformed back. A multiple of any panel.
const CHUNK: usize = 64;
const MAX_CHANNELS: usize = 512;
/// With fewer tiles than this, reading the larger weights costs more than the multiplications saved.
const MIN_TILES: usize = 36;

/// Whether the method applies, and is faster than the direct one.
pub(super) fn suits(conv: &Conv) -> bool {
    let Conv { window, filters, groups } = conv;
    let plain = |axis: &Axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) && axis.output >= 4;
    (plain(&window.y) && plain(&window.x) && *groups == 1)
        && (32..=MAX_CHANNELS).contains(&window.channels)
        && (window.channels.is_multiple_of(LANES) && filters.is_multiple_of(CHUNK))
        && window.y.output.div_ceil(2) * window.x.output.div_ceil(2) >= MIN_TILES
}

pub(super) fn packed_len(conv: &Conv) -> usize {
    POSITIONS * conv.window.channels * conv.filters
}

/// Transforms HWIO weights into a packed `channels × CHUNK` matrix for each chunk and position.
#[allow(clippy::needless_range_loop, reason = "the index picks a column of three rows")]
pub(super) fn pack_weights<T: Tiled>(conv: &Conv, weights: &[T], packed: &mut [T]) {
    #[inline(always)]
    fn transform<T: Tiled>([a, b, c]: [[T; LANES]; 3]) -> [[T; LANES]; 4] {
        let half = (T::one() + T::one()).recip();
        let (ends, halved) = (add(a, c), |sum: [T; LANES]| from_fn(|i| sum[i] * half));
        [a, halved(add(ends, b)), halved(sub(ends, b)), c]
    }
    let (channels, width, to) =
        (conv.window.channels, panel_width::<T>(), Matrix::row_major(packed.as_mut_ptr(), 0));
    // A panel has whole registers, or else is a part of one.
    let run = width.min(LANES);
    for_each_task(channels, packed.len() >= 1 << 16, &|channel| {
        vectorized! {
            for filter in (0..conv.filters).step_by(LANES) {
                let mut rows = [[[T::zero(); LANES]; 4]; 3];
                for (y, row) in rows.iter_mut().enumerate() {
                    let mut taps = [[T::zero(); LANES]; 3];
                    for (x, tap) in taps.iter_mut().enumerate() {
                        tap.copy_from_slice(&weights[((y * 3 + x) * channels + channel) * conv.filters + filter..][..LANES]);
                    }
                    *row = transform(taps);
                }
                let mut positions = [[T::zero(); LANES]; POSITIONS];
                for x in 0..4 {
                    for (y, &value) in transform([rows[0][x], rows[1][x], rows[2][x]]).iter().enumerate() {
                        positions[y * 4 + x] = value;
                    }
                }
                for lane in (0..LANES).step_by(run) {
                    let (chunk, col) = (filter / CHUNK, filter % CHUNK + lane);
                    let within = (col / width * channels + channel) * width + col % width;
                    for (position, values) in positions.iter().enumerate() {
                        let first = to.at(0, (chunk * POSITIONS + position) * channels * CHUNK + within);
                        // SAFETY: the run lies within a panel's row for this channel, which is this task's alone.
                        unsafe { copy_run(values[lane..].as_ptr(), first, run) };
                    }
                }
            }
        }
    });
}

/// For the weights' gradient, writes `[16, tiles, channels]` of the input and `[16, tiles, filters]` of `dy`, from the
/// tile `first` on. The method must suit `conv`.
pub fn transform_for_gradient<T: Tiled>(
    conv: &Conv,
    first: usize,
    [input, dy]: [&[T]; 2],
    [inputs, slopes]: [&mut [T]; 2],
) {
    const TILES_IN_A_TASK: usize = 8;
    let (channels, filters) = (conv.window.channels, conv.filters);
    let count = inputs.len() / (POSITIONS * channels);
    assert!(
        suits(conv) && input.len() == conv.window.input_len() && slopes.len() == POSITIONS * count * filters
    );
    assert!(
        first + count
            <= conv.window.batch * conv.window.y.output.div_ceil(2) * conv.window.x.output.div_ceil(2)
    );
    let inputs = Matrix::row_major(inputs.as_mut_ptr(), count * channels);
    let slopes = Matrix::row_major(slopes.as_mut_ptr(), count * filters);
    for_each_task(count.div_ceil(TILES_IN_A_TASK), true, &|task| {
        let start = task * TILES_IN_A_TASK;
        let tiles = first + start..first + count.min(start + TILES_IN_A_TASK);
        // SAFETY: the lengths were just checked, and these tiles are this task's alone.
        unsafe {
            vectorized!(transform_inputs(
                conv,
                input,
                tiles.clone(),
                inputs.starting_at(0, start * channels)
            ));
            vectorized!(transform_slopes(conv, dy, tiles.clone(), slopes.starting_at(0, start * filters)));
        }
    });
}

/// The transpose of [`transform_outputs`].
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the index picks a column of two rows")]
unsafe fn transform_slopes<T: Tiled>(conv: &Conv, dy: &[T], tiles: Range<usize>, to: Matrix<T>) {
    #[inline(always)]
    fn transform<T: Tiled>([a, b]: [[T; LANES]; 2]) -> [[T; LANES]; 4] {
        [a, add(a, b), sub(a, b), sub([T::zero(); LANES], b)]
    }
    let (height, width) = (conv.window.y.output, conv.window.x.output);
    for (tile, [image, top, left]) in tile_places(conv, tiles) {
        for first in (0..conv.filters).step_by(LANES) {
            let mut rows = [[[T::zero(); LANES]; 4]; 2];
            for (y, row) in (2 * top..height).zip(&mut rows) {
                let mut pair = [[T::zero(); LANES]; 2];
                for (x, slopes) in (2 * left..width).zip(&mut pair) {
                    slopes.copy_from_slice(
                        &dy[((image * height + y) * width + x) * conv.filters + first..][..LANES],
                    );
                }
                *row = transform(pair);
            }
            for x in 0..4 {
                for (y, &value) in transform([rows[0][x], rows[1][x]]).iter().enumerate() {
                    // SAFETY: `to` has an element for each filter, tile and position.
                    unsafe {
                        to.at(4 * y + x, tile * conv.filters + first).cast::<[T; LANES]>().write(value)
                    };
                }
            }
        }
    }
}

/// # Safety
/// [`suits`] holds, and the slices have the lengths that `conv` implies.
pub(super) unsafe fn run<T: Tiled>(conv: &Conv, operands: &ConvOperands<T>, output: &mut [T]) {
    let channels = conv.window.channels;
    let tiles = conv.window.batch * conv.window.y.output.div_ceil(2) * conv.window.x.output.div_ceil(2);
    let chunks = conv.filters / CHUNK;
    let output = Matrix::row_major(output.as_mut_ptr(), conv.filters);

    // Small weights stay in L2 beside a few tiles. Large ones stream past, so more tiles should meet them.
    let block_tiles = if packed_len(conv) <= 1 << 16 { 24 } else { 54 };
    let threads = threads_for((tiles * POSITIONS * channels).saturating_mul(conv.filters));
    // Sharing tiles between threads repeats their transform, so cut only as far as there are threads.
    let blocks = tiles.div_ceil(block_tiles);
    let chunk_parts = threads.div_ceil(blocks).min(chunks);
    // Blocks get smaller only if threads would otherwise be idle.
    let tile_parts =
        blocks.max(((blocks * chunk_parts).next_multiple_of(threads) / chunk_parts).min(tiles / 12));

    for_each_task(tile_parts * chunk_parts, threads > 1, &|task| {
        let tiles = part(tiles, 6, tile_parts, task / chunk_parts);
        let chunks = part(chunks, 1, chunk_parts, task % chunk_parts);
        let input_stride = padded_stride::<T>(tiles.len() * channels);
        let product_stride = padded_stride::<T>(tiles.len() * CHUNK);
        with_scratch::<T, _>(POSITIONS * (input_stride + product_stride), |scratch| {
            // Each has a row for each position, holding a matrix with a row for each tile.
            let (inputs, products) = scratch.split_at_mut(POSITIONS * input_stride);
            let inputs = Matrix::row_major(inputs.as_mut_ptr(), input_stride);
            let products = Matrix::row_major(products.as_mut_ptr(), product_stride);
            // SAFETY: the scratch was sized for these tiles, and only this task has their chunks of output.
            unsafe {
                vectorized!(transform_inputs(conv, operands.input, tiles.clone(), inputs));
                for chunk in chunks.clone() {
                    for position in 0..POSITIONS {
                        let weights = &operands.weights[(chunk * POSITIONS + position) * channels * CHUNK..];
                        let a = Lhs::Strided(Matrix::row_major(inputs.at(position, 0), channels));
                        let (b, c) = (
                            Rhs::Packed(weights.as_ptr()),
                            Matrix::row_major(products.at(position, 0), CHUNK),
                        );
                        let epilogue = Epilogue::default();
                        Gemm { m: tiles.len(), n: CHUNK, k: channels, a, b, c, epilogue }.run_serial();
                    }
                    vectorized!(transform_outputs(
                        conv,
                        operands,
                        tiles.clone(),
                        chunk * CHUNK,
                        products,
                        output
                    ));
                }
            }
        });
        if let Some(map) = operands.map {
            let filters = chunks.start * CHUNK..chunks.end * CHUNK;
            let mut runs = pixels_of(conv, tiles)
                .flat_map(|pixels| runs_of_block(pixels, filters.clone(), conv.filters));
            // SAFETY: the caller's contract, and this task has just written those pixels' filters.
            unsafe { map.apply(output.at(0, 0).cast(), &mut runs) };
        }
    });
}

/// The runs of adjacent output pixels that `tiles` cover.
fn pixels_of(conv: &Conv, tiles: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let (height, width) = (conv.window.y.output, conv.window.x.output);
    let (down, across) = (height.div_ceil(2), width.div_ceil(2));
    (tiles.start / across..tiles.end.div_ceil(across)).flat_map(move |band| {
        let (first, end) = (tiles.start.saturating_sub(band * across), tiles.end - band * across);
        let (image, top) = (band / down, band % down * 2);
        let lines = image * height + top..image * height + height.min(top + 2);
        runs_of_block(lines, 2 * first..width.min(2 * end), width)
    })
}

#[inline(always)]
fn add<T: Tiled>(a: [T; LANES], b: [T; LANES]) -> [T; LANES] {
    from_fn(|i| a[i] + b[i])
}

#[inline(always)]
fn sub<T: Tiled>(a: [T; LANES], b: [T; LANES]) -> [T; LANES] {
    from_fn(|i| a[i] - b[i])
}

#[inline(always)]
fn tile_places(conv: &Conv, tiles: Range<usize>) -> impl Iterator<Item = (usize, [usize; 3])> {
    pixels(tiles, conv.window.y.output.div_ceil(2), conv.window.x.output.div_ceil(2)).enumerate()
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the index picks a column of four rows")]
unsafe fn transform_inputs<T: Tiled>(conv: &Conv, input: &[T], tiles: Range<usize>, to: Matrix<T>) {
    #[inline(always)]
    fn transform<T: Tiled>([a, b, c, d]: [[T; LANES]; 4]) -> [[T; LANES]; 4] {
        [sub(a, c), add(b, c), sub(c, b), sub(b, d)]
    }
    let window = conv.window;
    let padding = [T::zero(); MAX_CHANNELS];
    for (tile, [image, y, x]) in tile_places(conv, tiles) {
        let mut sources = [padding.as_ptr(); POSITIONS];
        for (i, source) in sources.iter_mut().enumerate() {
            if let (Some(y), Some(x)) = (window.y.source(2 * y, i / 4), window.x.source(2 * x, i % 4)) {
                *source = input.as_ptr().wrapping_add(window.offset(image, y, x));
            }
        }
        for first in (0..window.channels).step_by(LANES) {
            // SAFETY: each source has `channels` elements, and `to` that many for each tile and position.
            unsafe {
                let load = |i: usize| sources[i].add(first).cast::<[T; LANES]>().read();
                let mut rows = [[[T::zero(); LANES]; 4]; 4];
                for (y, row) in rows.iter_mut().enumerate() {
                    *row = transform([load(4 * y), load(4 * y + 1), load(4 * y + 2), load(4 * y + 3)]);
                }
                for x in 0..4 {
                    for (y, &value) in
                        transform([rows[0][x], rows[1][x], rows[2][x], rows[3][x]]).iter().enumerate()
                    {
                        to.at(4 * y + x, tile * window.channels + first).cast::<[T; LANES]>().write(value);
                    }
                }
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "the index picks a column of four rows")]
unsafe fn transform_outputs<T: Tiled>(
    conv: &Conv,
    operands: &ConvOperands<T>,
    tiles: Range<usize>,
    first_filter: usize,
    products: Matrix<T>,
    output: Matrix<T>,
) {
    #[inline(always)]
    fn transform<T: Tiled>([a, b, c, d]: [[T; LANES]; 4]) -> [[T; LANES]; 2] {
        [add(add(a, b), c), sub(sub(b, c), d)]
    }
    let (height, width) = (conv.window.y.output, conv.window.x.output);
    for (tile, [image, y, x]) in tile_places(conv, tiles) {
        for first in (0..CHUNK).step_by(LANES) {
            // SAFETY: `products` has `CHUNK` elements for each tile and position.
            let load = |i: usize| unsafe { products.at(i, tile * CHUNK + first).cast::<[T; LANES]>().read() };
            let mut rows = [[[T::zero(); LANES]; 2]; 4];
            for (y, row) in rows.iter_mut().enumerate() {
                *row = transform([load(4 * y), load(4 * y + 1), load(4 * y + 2), load(4 * y + 3)]);
            }
            for dx in 0..2 {
                for (dy, &sums) in
                    transform([rows[0][dx], rows[1][dx], rows[2][dx], rows[3][dx]]).iter().enumerate()
                {
                    let (y, x, filter) = (2 * y + dy, 2 * x + dx, first_filter + first);
                    if y < height && x < width {
                        let pixel = (image * height + y) * width + x;
                        let results = operands.finish(sums, filter, pixel * conv.filters + filter);
                        // SAFETY: the pixel and its filters are within the output.
                        unsafe { output.at(pixel, filter).cast::<[T; LANES]>().write(results) };
                    }
                }
            }
        }
    }
}
