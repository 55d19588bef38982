//! Convolutions and matrix products of bfloat16, on a CPU that multiplies those in pairs. The sums are float32.

use half::bf16;
use ndgraph_shape::Result;

use super::{
    bytes::{for_panel, store_first},
    panels::PANEL_COLS,
    sweep::{Sweep, copy_len},
    tiles::{FOR_BFLOAT16, RowForm, fastest},
};
use crate::{
    accumulate::LONGEST_WHOLE_PRODUCT,
    cpu::{Float, lanes::each, parallel::SharedSlice, vector::relu},
    nn::conv::{Conv, cpu::Method},
    vectorized,
};

/// Whether this CPU computes `conv` faster so than in float32.
pub fn suits(conv: &Conv) -> bool {
    // Vector instructions at most double the speed, and Winograd's method does too.
    let is_faster = |form| form == RowForm::Tiled || Method::choose(conv) == Method::Patches;
    FOR_BFLOAT16.first().is_some_and(|tiles| is_faster(tiles.form))
        && conv.makes_good_products()
        && (1..=LONGEST_WHOLE_PRODUCT).contains(&conv.filter_len())
        && conv.filters > 0
        && conv.window.input_len() > 0
}

pub fn workspace_bytes(conv: &Conv) -> usize {
    copy_len(conv, 2, false)
}

/// `relu?(alpha * x * weights + bias + residual)`, for a convolution that [`suits`] this CPU.
pub struct Product<'a> {
    pub conv: &'a Conv,
    pub x: &'a [bf16],
    /// Packed by the convolution's [`Panels`](super::panels::Panels).
    pub weights: &'a [i32],
    pub alpha: f32,
    /// No element, or one for each filter.
    pub bias: &'a [f32],
    pub residual: Option<&'a [bf16]>,
    pub relu: bool,
}

impl Product<'_> {
    pub fn run(&self, output: &mut [bf16], workspace: &mut [u8]) -> Result<()> {
        let (rows, filters) = (self.conv.window.output_pixels(), self.conv.filters);
        assert!(output.len() == rows * filters && self.residual.is_none_or(|own| own.len() == output.len()));
        let sweep = Sweep::new(self.conv, 2, bytemuck::cast_slice(self.x), [0; 2], workspace)?;
        let output = SharedSlice::new(output);
        sweep.run(fastest(&FOR_BFLOAT16, rows), self.weights, (output.as_ptr().addr(), 2), &|band| {
            vectorized! {
                let &Self { alpha, residual, relu: rectifies, .. } = self;
                for (panel, col) in band.cols.clone().step_by(PANEL_COLS).enumerate() {
                    let (first, used) = (band.group * sweep.layout.columns + col, PANEL_COLS.min(band.cols.end - col));
                    let bias = for_panel(self.bias, first);
                    for (row, sums) in band.rows.clone().zip(&mut *band.sums) {
                        let (sums, at): (&mut [f32; PANEL_COLS], _) = (bytemuck::cast_mut(&mut sums[panel]), row * filters + first);
                        *sums = each(#[inline(always)] |col| sums[col] * alpha + bias[col]);
                        if let Some(residual) = residual {
                            let addends = for_panel(residual, at);
                            *sums = each(#[inline(always)] |col| sums[col] + addends[col].widen());
                        }
                        // The compiler would otherwise join the two branches element by element.
                        let sums = std::hint::black_box(sums);
                        let values: [bf16; PANEL_COLS] =
                            each(#[inline(always)] |col| bf16::narrow(if rectifies { relu(sums[col]) } else { sums[col] }));
                        // SAFETY: the band is within the output, and no other thread has it.
                        unsafe { store_first(values, used, output.as_ptr().cast::<bf16>().add(at)) };
                    }
                }
            }
        })
    }
}
