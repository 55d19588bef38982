//! `(x - x_zero) * (weights - weight_zero)` for 8-bit integers, summed in 32 bits and then rescaled.
//!
//! The tiles multiply unsigned `x` by signed weights, so an operand of the other kind is moved by 128 along with its zero
//! points. Those are applied afterwards, from the sums of the patches of `x` and of the columns of the weights.

use ndgraph_shape::Result;

use super::{
    panels::PANEL_COLS,
    sweep::{Band, Sweep, copy_len},
    tiles::{FOR_BYTES, Tiles, fastest},
};
use crate::{
    cpu::{lanes::each, math::nearest_integer, parallel::SharedSlice},
    nn::conv::Conv,
    vectorized,
};

/// int8 or uint8 numbers.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub elements: &'a [u8],
    pub is_signed: bool,
}

/// The bits whose flipping makes bytes signed, as packed weights are.
pub fn flip_of_weights(are_signed: bool) -> u8 {
    if are_signed { 0 } else { 0x80 }
}

impl Bytes<'_> {
    /// The zero point of a row or a column, which may be one for all or none, moved as its operand is.
    #[inline(always)]
    fn zero_point(self, at: usize, is_signed: bool) -> i32 {
        let byte = *self.elements.get(at).or(self.elements.first()).unwrap_or(&0);
        let byte = if self.is_signed == is_signed { byte } else { byte ^ 0x80 };
        if is_signed { byte.cast_signed().into() } else { byte.into() }
    }
}

/// A convolution of NHWC images. Each slice after the weights has no element, one for all, or one for each filter.
pub struct Product<'a> {
    pub conv: &'a Conv,
    pub x: Bytes<'a>,
    /// If there is no padding, there may be one for each output pixel.
    pub x_zero: Bytes<'a>,
    /// Packed by the convolution's [`Panels`](super::panels::Panels), with [`flip_of_weights`].
    pub weights: &'a [i32],
    pub weight_zero: Bytes<'a>,
    pub bias: &'a [i32],
    pub scale: &'a [f32],
    pub offset: &'a [f32],
}

pub enum Output<'a> {
    /// With the bias.
    Sums(&'a mut [i32]),
    /// `float32(sums) * scale + offset`.
    Floats(&'a mut [f32]),
    /// Those floats rounded to even, added to this zero point and saturated to its kind of byte.
    Bytes(&'a mut [u8], Bytes<'a>),
}

/// The bytes and the words of workspace that a product takes.
pub fn workspace_lens(conv: &Conv, x_is_signed: bool) -> [usize; 2] {
    [copy_len(conv, 1, x_is_signed), conv.window.output_pixels().saturating_mul(conv.groups)]
}

/// `float` rounded to even, plus `zero`, and saturated to the 256 numbers from `least` on.
#[inline(always)]
pub(super) fn to_byte(float: f32, least: i32, zero: i32) -> u8 {
    let (least, most) = ((least - zero) as f32, (least + 255 - zero) as f32);
    let float = if float > least { float } else { least };
    (nearest_integer(if float < most { float } else { most }) + zero) as u8
}

/// A panel's share of a slice that has no element, one for all, or one for each filter.
#[inline(always)]
pub(super) fn for_panel<T: Copy + Default>(all: &[T], first: usize) -> [T; PANEL_COLS] {
    #[inline(never)]
    fn padded<T: Copy + Default>(all: &[T], first: usize) -> [T; PANEL_COLS] {
        each(|col| all.get(first + col).copied().unwrap_or_default())
    }
    // With a choice of addresses and not of values, the compiler loads one vector.
    let spare;
    *std::hint::black_box(match all.get(first..).and_then(<[T]>::first_chunk) {
        Some(whole) => whole,
        None if all.len() < 2 => {
            spare = [all.first().copied().unwrap_or_default(); PANEL_COLS];
            &spare
        }
        None => {
            spare = padded(all, first);
            &spare
        }
    })
}

impl Product<'_> {
    pub fn run(&self, output: Output<'_>, copy: &mut [u8], patch_sums: &mut [i32]) -> Result<()> {
        self.run_with(fastest(&FOR_BYTES, self.conv.window.output_pixels()), output, copy, patch_sums)
    }

    fn run_with(
        &self,
        tiles: &Tiles,
        output: Output<'_>,
        copy: &mut [u8],
        patch_sums: &mut [i32],
    ) -> Result<()> {
        let padding =
            [self.x_zero.elements.first().copied().unwrap_or(0), flip_of_weights(!self.x.is_signed)];
        let sweep = Sweep::new(self.conv, 1, self.x.elements, padding, copy)?;
        let middle = flip_of_weights(self.weight_zero.is_signed);
        let is_centred = self.weight_zero.elements.iter().fold(0, |bits, zero| bits | zero ^ middle) == 0
            && self.weight_zero.zero_point(0, true) == 0;
        let patch_sums =
            if is_centred { None } else { Some(sweep.sum_patches(patch_sums).map(|()| &*patch_sums)?) };
        match output {
            Output::Sums(sums) => self.store(tiles, &sweep, patch_sums, sums, |sum, _| sum),
            Output::Floats(floats) => self.store(tiles, &sweep, patch_sums, floats, |_, float| float),
            Output::Bytes(bytes, zero) => {
                let (least, zero) =
                    (if zero.is_signed { -128 } else { 0 }, zero.zero_point(0, zero.is_signed));
                self.store(
                    tiles,
                    &sweep,
                    patch_sums,
                    bytes,
                    #[inline(always)]
                    move |_, float| to_byte(float, least, zero),
                )
            }
        }
    }

    /// Fills `output` with `convert` of each sum and of that sum rescaled.
    fn store<T: Copy + Default + Send>(
        &self,
        tiles: &Tiles,
        sweep: &Sweep<'_>,
        patch_sums: Option<&[i32]>,
        output: &mut [T],
        convert: impl Fn(i32, f32) -> T + Copy + Sync,
    ) -> Result<()> {
        let (filters, layout) = (self.conv.filters, sweep.layout);
        assert_eq!(output.len(), self.conv.window.output_pixels() * filters);
        let output = SharedSlice::new(output);
        sweep.run(tiles, self.weights, (output.as_ptr().addr(), size_of::<T>()), &|mut band| {
            vectorized! {
                // A copy of its own stays in registers.
                let convert = { convert };
                for (panel, col) in band.cols.clone().step_by(PANEL_COLS).enumerate() {
                    let (first, used) = (band.group * layout.columns + col, PANEL_COLS.min(band.cols.end - col));
                    let column_sums = for_panel(band.panels.0, (panel + 1) * band.panels.1 - PANEL_COLS);
                    let x_zero = self.correct_rows(&mut band, panel, first, &column_sums, patch_sums);
                    let (bias, scale, offset) = (for_panel(self.bias, first), for_panel(self.scale, first), for_panel(self.offset, first));
                    let addend: [i32; PANEL_COLS] = each(#[inline(always)] |col| bias[col].wrapping_sub(x_zero.wrapping_mul(column_sums[col])));
                    // SAFETY: the band is within the output.
                    let mut to = unsafe { output.as_ptr().cast::<T>().add(band.rows.start * filters + first) };
                    for sums in &*band.sums {
                        let values: [T; PANEL_COLS] = each(#[inline(always)] |col| {
                            let sum = sums[panel][col].wrapping_add(addend[col]);
                            convert(sum, sum as f32 * scale[col] + offset[col])
                        });
                        // SAFETY: no other thread has this part of the band's row.
                        unsafe { store_first(values, used, to) };
                        to = to.wrapping_add(filters);
                    }
                }
            }
        })
    }

    /// Takes from a panel of sums what zero points add that differs between rows. Gives the zero point of `x` that is left.
    #[inline(always)]
    fn correct_rows(
        &self,
        band: &mut Band<'_>,
        panel: usize,
        first_filter: usize,
        column_sums: &[i32; PANEL_COLS],
        patch_sums: Option<&[i32]>,
    ) -> i32 {
        if patch_sums.is_none() && self.x_zero.elements.len() < 2 {
            return self.x_zero.zero_point(0, false);
        }
        let middle = flip_of_weights(self.weight_zero.is_signed);
        let bytes = for_panel(self.weight_zero.elements, first_filter);
        let weight_zeros: [i32; PANEL_COLS] = each(
            #[inline(always)]
            |col| (bytes[col] ^ middle).cast_signed().into(),
        );
        for (row, sums) in band.rows.clone().zip(&mut *band.sums) {
            let x_zero = self.x_zero.zero_point(row, false);
            let centred = patch_sums.map_or(0, |sums| {
                sums[row * self.conv.groups + band.group]
                    .wrapping_sub(x_zero.wrapping_mul(self.conv.filter_len() as i32))
            });
            let own = sums[panel];
            sums[panel] = each(
                #[inline(always)]
                |col| {
                    own[col]
                        .wrapping_sub(x_zero.wrapping_mul(column_sums[col]))
                        .wrapping_sub(centred.wrapping_mul(weight_zeros[col]))
                },
            );
        }
        0
    }
}

/// # Safety
/// `to` is valid for `count` elements, which is at most `N`.
#[inline(always)]
pub(super) unsafe fn store_first<T: Copy, const N: usize>(values: [T; N], count: usize, to: *mut T) {
    // SAFETY: the caller's contract.
    unsafe {
        if count == N {
            to.cast::<[T; N]>().write(values);
        } else {
            // A copy, so that the others need not leave their register.
            to.copy_from_nonoverlapping(std::hint::black_box(values).as_ptr(), count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::panels::Panels, *};

    #[test]
    fn every_instruction_set_gives_exact_sums() {
        // A third of them are extremes, whose products saturate 16 bits in pairs.
        let bytes = |len: usize, seed: usize| {
            let byte = |at: usize| [255, 128, (at * 7919 + seed) as u8, 127, (at / 3 * 31) as u8][at / 2 % 5];
            Vec::from_iter((0..len).map(byte))
        };
        for (case, [m, k, n]) in
            [[1, 1, 1], [5, 67, 130], [100, 30, 17], [2, 513, 300], [37, 128, 48]].into_iter().enumerate()
        {
            for signs in 0..4 {
                let (a, b) = (bytes(m * k, 1), bytes(k * n, 2));
                let (a_zero, b_zero) = (bytes([m, 1, 0][case % 3], 3), bytes([1, 0, n][case % 3], 4));
                let [x, x_zero] = [&a, &a_zero].map(|elements| Bytes { elements, is_signed: signs & 1 == 1 });
                let [y, weight_zero] =
                    [&b, &b_zero].map(|elements| Bytes { elements, is_signed: signs & 2 == 2 });
                let number = |bytes: Bytes<'_>, at| bytes.zero_point(at, bytes.is_signed);
                let term = |row, at, col| {
                    (number(x, row * k + at) - number(x_zero, row))
                        * (number(y, at * n + col) - number(weight_zero, col))
                };
                let expected =
                    Vec::from_iter((0..m * n).map(|c| (0..k).map(|at| term(c / n, at, c % n)).sum::<i32>()));
                let (conv, flip) = (&Conv::of_matrices([m, k, n]), flip_of_weights(y.is_signed));
                let layout = Panels::of(conv, 1);
                let weights = &mut vec![-1; layout.packed_len()];
                layout.pack(&b, flip, weights).unwrap();
                let mut unpacked = vec![7; b.len()];
                layout.unpack(weights, flip, &mut unpacked);
                assert_eq!(unpacked, b);
                let product =
                    Product { conv, x, x_zero, weights, weight_zero, bias: &[], scale: &[], offset: &[] };
                for (number, tiles) in FOR_BYTES.iter().enumerate() {
                    let (mut sums, [copy, patches]) = (vec![-1; m * n], workspace_lens(conv, x.is_signed));
                    product
                        .run_with(tiles, Output::Sums(&mut sums), &mut vec![7; copy], &mut vec![7; patches])
                        .unwrap();
                    assert_eq!(sums, expected, "{m} × {k} × {n}, signs {signs}, tiles {number}");
                }
            }
        }
    }
}
