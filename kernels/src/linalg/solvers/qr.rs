//! Householder QR of float64 matrices whose elements are at most about 1, with LAPACK's choice of reflections.
//!
//! Every matrix here is transposed, so that a column is contiguous. Rᵀ is left in the lower triangle of `packed`, and the
//! reflections' vectors above it.

use std::ops::Range;

use ndgraph_runtime::{Device, Operand};
use ndgraph_shape::{DType, Result};

use super::{
    Batch, GROUP_HEADER, Pieces, TakePiece,
    block::{Block, Triangle, divide, subtract_scaled},
    nothing, part,
};
use crate::{
    cpu::try_with_scratch,
    cuda::{Grid, Launcher, Module},
    launch, vectorized,
    vendor::cusolver::{Routine, Solver},
};

static QR: Module = Module(&[GROUP_HEADER, include_str!("qr.cu")]);

/// How many reflections are applied together, as products of matrices.
const PANEL: usize = 32;
/// A sum of squares below this has lost digits to underflow, and counts as 0.
const NEGLIGIBLE: f64 = 1e-290;

#[inline(always)]
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        (0..16).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    let rest: f64 = a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum();
    if a.is_empty() { rest } else { rest + sums.iter().sum::<f64>() }
}

/// Finds the reflection that clears all but the first element of `column`, and returns its tau. That element becomes
/// its image, and the rest the tail of the reflection's vector.
#[inline(always)]
pub(super) fn make_reflection(column: &mut [f64]) -> f64 {
    let (head, squares) = (column[0], dot(&column[1..], &column[1..]));
    if squares < NEGLIGIBLE {
        return 0.0;
    }
    let image = -(head * head + squares).sqrt().copysign(head);
    column[0] = image;
    divide(&mut column[1..], head - image);
    (image - head) / image
}

/// Multiplies `column` by `I - tau v vᵀ`, where v is 1 followed by `tail`.
#[inline(always)]
fn reflect(column: &mut [f64], tau: f64, tail: &[f64]) {
    let weight = tau * (column[0] + dot(&column[1..], tail));
    column[0] -= weight;
    subtract_scaled(&mut column[1..], weight, tail);
}

/// Factors the columns of `panel`, the first of which is number `first`, and writes the reflections' `taus`.
fn factor_panel(panel: &mut [f64], height: usize, first: usize, taus: &mut [f64]) {
    vectorized!(for (within, tau) in taus.iter_mut().enumerate() {
        let (column, later) = panel[within * height..].split_at_mut(height);
        *tau = make_reflection(&mut column[first + within..]);
        for other in later.chunks_exact_mut(height) {
            reflect(&mut other[first + within..], *tau, &column[first + within + 1..]);
        }
    });
}

/// Applies the reflections of `steps`, whose columns are `panel`, to `columns`: in order, or else from the last.
fn apply_panel(
    panel: &[f64],
    taus: &[f64],
    steps: Range<usize>,
    columns: &mut [f64],
    height: usize,
    in_order: bool,
) -> Result<()> {
    let (width, count, length) = (steps.len(), columns.len() / height, height - steps.start);
    if count * length <= PANEL * PANEL {
        vectorized!(for column in columns.chunks_exact_mut(height) {
            for turn in 0..width {
                let within = if in_order { turn } else { width - 1 - turn };
                let step = steps.start + within;
                reflect(&mut column[step..], taus[step], &panel[within * height..][step + 1..height]);
            }
        });
        return Ok(());
    }
    // The product of the reflections is I - V T Vᵀ, where T's inverse is the upper triangle of VᵀV with 1 / tau on its diagonal.
    try_with_scratch(width * (length + width + count), |scratch: &mut [f64]| {
        let (vectors, rest) = scratch.split_at_mut(width * length);
        let (gram, weights) = rest.split_at_mut(width * width);
        for (within, vector) in vectors.chunks_exact_mut(length).enumerate() {
            vector.copy_from_slice(&panel[within * height..][steps.start..height]);
            vector[..within].fill(0.0);
            vector[within] = 1.0;
            if taus[steps.start + within] == 0.0 {
                vector.fill(0.0);
            }
        }
        let (vectors, gram) = (Block::of(vectors, width, length), Block::of_mut(gram, width, width));
        let weights = Block::of_mut(weights, width, count);
        let columns = Block::of_mut(columns, count, height).part(0..count, steps.start..height);
        // SAFETY: the four blocks are of different slices, and those that are written are borrowed mutably.
        unsafe {
            gram.set_product(vectors, vectors.transposed());
            for (within, &tau) in taus[steps.clone()].iter().enumerate() {
                gram.row(within)[within] = if tau == 0.0 { 1.0 } else { 1.0 / tau };
            }
            weights.set_product(vectors, columns.transposed());
            weights.substitute(gram, if in_order { Triangle::LOWER } else { Triangle::UPPER });
            columns.subtract_product(weights.transposed(), vectors);
        }
    })
}

fn panels(reflections: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
    (0..reflections.div_ceil(PANEL)).map(move |panel| panel * PANEL..reflections.min((panel + 1) * PANEL))
}

/// Multiplies `columns` by the product of the reflections in `packed`.
pub(super) fn multiply_by_q(packed: &[f64], taus: &[f64], columns: &mut [f64], height: usize) -> Result<()> {
    panels(taus.len()).rev().try_for_each(|steps| {
        apply_panel(&packed[steps.start * height..], taus, steps, columns, height, false)
    })
}

/// `q` has room for as many columns of Q as are wanted: none, one for each reflection, or all.
pub fn cpu(batch: Batch, x: &[f64], packed: &mut [f64], q: &mut [f64]) -> Result<()> {
    let (height, reflections) = (batch.columns, batch.rows.min(batch.columns));
    batch.for_each_blocked((packed, q, nothing()), |index, packed, q, _| {
        try_with_scratch(reflections, |taus: &mut [f64]| {
            packed.copy_from_slice(batch.matrix(x, index));
            for steps in panels(reflections) {
                let (panel, later) = packed[steps.start * height..].split_at_mut(steps.len() * height);
                factor_panel(panel, height, steps.start, &mut taus[steps.clone()]);
                apply_panel(panel, taus, steps, later, height, true)?;
            }
            if q.is_empty() {
                return Ok(());
            }
            q.fill(0.0);
            q.iter_mut().step_by(height + 1).for_each(|diagonal| *diagonal = 1.0);
            panels(reflections).rev().try_for_each(|steps| {
                let start = steps.start * height;
                apply_panel(&packed[start..], taus, steps, &mut q[start..], height, false)
            })
        })?
    })
}

fn routine(batch: Batch, q_columns: usize) -> Routine {
    Routine::Qr { rows: batch.columns, columns: batch.rows, q_columns }
}

pub fn cuda_workspace(batch: Batch, q_columns: usize, device: Device) -> Result<Pieces> {
    let mut pieces = vec![(DType::Float64, batch.count * batch.rows.min(batch.columns))];
    if !batch.suits_groups() {
        pieces.extend(routine(batch, q_columns).workspace(device)?);
    }
    Ok(pieces)
}

/// # Safety
/// The arrays must be dense and prepared for the launcher's stream, with the types that [`cpu`] takes, and `take`
/// must give the pieces of [`cuda_workspace`].
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    x: Operand<'_>,
    [packed, q]: [Operand<'_>; 2],
    take: TakePiece<'_>,
) -> Result<()> {
    let (batch @ Batch { count, rows: width, columns: height, .. }, q_columns) =
        (Batch::of(x), Batch::of(q).rows);
    let reflections = width.min(height);
    let taus = take(DType::Float64, count * reflections)?;
    // SAFETY: the caller's contract.
    unsafe {
        if batch.suits_groups() {
            return launch!(
                launcher,
                QR.factor_qr[batch.group_size()],
                batch.groups(count, 0),
                (x, packed, q, taus, count, height as i32, width as i32, q_columns as i32, NEGLIGIBLE)
            );
        }
        let solver = Solver::new(launcher, routine(batch, q_columns), take)?;
        let copy = |from: *mut u8, to: *mut u8, len: usize, total: usize| launch!(launcher, QR.copy_padded[], Grid::covering(total, 256), (from, to, len, total));
        copy(x.address(), packed.address(), x.len(), x.len())?;
        for index in 0..count {
            let (packed, q) = (part(packed, index, count), part(q, index, count));
            solver.run(&[packed, taus])?;
            if q_columns > 0 {
                copy(packed, q, reflections * height, q_columns * height)?;
                solver.form_q([height, q_columns, reflections], q, taus)?;
            }
        }
    }
    Ok(())
}
