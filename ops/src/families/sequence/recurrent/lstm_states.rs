//! An LSTM's time loop that keeps every step's states and gate arguments, may project h, and has a gradient for
//! all of those. `lstm_layer` returns only h at each step.

use std::sync::{Arc, LazyLock};

use super::{
    activation::Clip,
    backward::weight_gradient,
    cell::{Cell, CellInputs, Lstm},
    entry,
    time_loop::{History, TimeLoop},
};
use crate::prelude::*;

const X: usize = 0;
const H0: usize = 1;
const C0: usize = 2;
const WX: usize = 3;
const WH: usize = 4;
const BIAS: usize = 5;
const PEEPHOLE: usize = 6;
const PROJECTION: usize = 7;

/// Its inputs are float32 or float64, and its gates are in the order i, f, g, o. The outputs are h and c, each with
/// the initial state first, and the gates' arguments. A projection adds h before it, and h after it but unclipped,
/// which only the gradient reads.
pub(super) static LSTM_STATES: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let op = Op::new("lstm_states", "").input(Input::new("x", DTypeSet::FLOAT));
    ["h0", "c0", "wx", "wh", "bias"]
        .into_iter()
        .fold(op, |op, name| op.input(Input::like(name, 0)))
        .input(Input::like("peephole", 0).optional())
        .input(Input::like("projection", 0).optional())
        .arg(Clip::param("cell_clip", "c"))
        .arg(Clip::param("projection_clip", "h"))
        .shape(|call| {
            let ([steps, batch, _], [_, width], [_, hidden]) =
                (call.dims(X)?, call.dims(H0)?, call.dims(C0)?);
            let slots = steps + 1.into();
            let shapes = [
                (slots, width),
                (slots, hidden),
                (steps, hidden * 4.into()),
                (steps, hidden),
                (steps, width),
            ];
            let shapes = &shapes[..if call.optional(PROJECTION).is_some() { 5 } else { 3 }];
            let dtype = call.input(X).dtype;
            Ok(Vec::from_iter(
                shapes.iter().map(|&(rows, width)| ArrayType::new(dtype, [rows, batch, width])),
            ))
        })
        .composite(forward)
        .gradient(backward)
        .into()
});

/// The last axis of `array`, cut into `count` equal parts.
pub(super) fn columns(array: &NDArray, count: usize) -> Result<Vec<NDArray>> {
    let (last, width) = (array.rank() - 1, array.shape()[array.rank() - 1] / count);
    (0..count).map(|part| array.slice(last, part * width..(part + 1) * width)).collect()
}

/// What a cell reads: the four gates' arguments, the previous c, and any peepholes.
pub(super) fn cell_arrays(
    sums: &NDArray,
    c_prev: NDArray,
    peephole: Option<&NDArray>,
) -> Result<Vec<NDArray>> {
    Ok([columns(sums, 4)?, vec![c_prev], peephole.map_or(Ok(Vec::new()), |weights| columns(weights, 3))?]
        .concat())
}

/// The shape of the state at `position`, for every step.
fn by_step(call: &Call<'_>, position: usize) -> Result<[usize; 3]> {
    let (x, state) = (call.array(X)?.shape(), call.array(position)?.shape());
    Ok([x[0], x[1], state[1]])
}

fn forward(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let (lstm, dtype) = (Lstm::plain(Clip::read(call, "cell_clip")?), call.input(X).dtype);
    let (h_shape @ [steps, batch, _], c_shape) = (by_step(call, H0)?, by_step(call, C0)?);
    let x = scope.dense(call.array(X)?)?;
    let sums = scope.call("xw_plus_b", &[&x, call.array(WX)?, call.array(BIAS)?], &Args::new())?;
    let h = History::new(scope, dtype, h_shape, call.optional_array(H0), false)?;
    let c = History::new(scope, dtype, c_shape, call.optional_array(C0), false)?;
    let projection = call.optional_array(PROJECTION);
    let unprojected = if projection.is_some() { scope.allocate(dtype, &c_shape)? } else { h.after()? };

    let mut time_loop = TimeLoop::new(steps, batch, false);
    time_loop.add_product(scope, [&h.before()?, call.array(WH)?, &sums])?;
    let inputs = cell_arrays(&sums, c.before()?, call.optional_array(PEEPHOLE))?;
    time_loop.map(&inputs, &[unprojected.clone(), c.after()?], |at| {
        Cell::Lstm(lstm).advance(&CellInputs { sums: &at[..4], states: &[at[4]; 2], peepholes: &at[5..] })
    })?;
    let mut around_projection = Vec::new();
    if let Some(weights) = projection {
        let (unclipped, clip) = (scope.allocate(dtype, &h_shape)?, Clip::read(call, "projection_clip")?);
        time_loop.product(scope, [&unprojected, weights, &unclipped])?;
        time_loop.map(std::slice::from_ref(&unclipped), &[h.after()?], |at| vec![clip.apply(at[0])])?;
        around_projection = vec![unprojected, unclipped];
    }
    time_loop.run(scope)?;
    Ok([vec![h.into_slots(), c.into_slots(), sums], around_projection].concat())
}

fn backward(scope: &mut Scope<'_>, call: &Backward<'_>) -> Result<Gradients> {
    let (lstm, dtype) = (Lstm::plain(Clip::read(call, "cell_clip")?), call.input(X).dtype);
    let (h_shape @ [steps, batch, _], c_shape @ [.., hidden]) = (by_step(call, H0)?, by_step(call, C0)?);
    let (h, c) = (History::over(call.result(scope, 0)?, false), History::over(call.result(scope, 1)?, false));
    // What reaches each state from outside the loop, and from the later steps.
    let seeds = [call.upstream(0)?, call.upstream(1)?];
    let [seed_h, seed_c] = seeds.clone().map(|slots| History::over(slots, false).after());
    let (dh, dc) =
        (History::new(scope, dtype, h_shape, None, true)?, History::new(scope, dtype, c_shape, None, true)?);
    let d_sums = scope.allocate(dtype, &[steps, batch, 4 * hidden])?;
    let peephole = call.optional_array(PEEPHOLE);
    let d_peephole = peephole.map(|_| scope.allocate(dtype, &[steps, batch, 3 * hidden])).transpose()?;

    let mut time_loop = TimeLoop::new(steps, batch, true);
    let (mut dh_terms, mut d_unclipped) = (vec![dh.before()?, seed_h?], None);
    if let Some(weights) = call.optional_array(PROJECTION) {
        let (clip, d_unprojected) = (Clip::read(call, "projection_clip")?, scope.allocate(dtype, &c_shape)?);
        let d_unclipped = d_unclipped.insert(scope.allocate(dtype, &h_shape)?);
        dh_terms.push(call.result(scope, 4)?);
        time_loop
            .map(&dh_terms, std::slice::from_ref(d_unclipped), |at| vec![clip.chain(at[2], at[0] + at[1])])?;
        time_loop.product(scope, [d_unclipped, &weights.permute(&[1, 0])?, &d_unprojected])?;
        dh_terms = vec![d_unprojected];
    }
    let cell = cell_arrays(&call.result(scope, 2)?, c.before()?, peephole)?;
    let seed_sums = call.optional_upstream(2).map_or(Ok(Vec::new()), |seed| columns(seed, 4))?;
    let inputs = [&cell[..], &[dc.before()?, seed_c?], &dh_terms, &seed_sums].concat();
    time_loop.map(&inputs, &cell_arrays(&d_sums, dc.after()?, d_peephole.as_ref())?, |at| {
        let (at, seeds) = at.split_at(cell.len());
        let (seeds, seed_sums) = seeds.split_at(2 + dh_terms.len());
        let (dh, dc) = (seeds[3..].iter().fold(seeds[2], |sum, &term| sum + term), seeds[0] + seeds[1]);
        let cell = CellInputs { sums: &at[..4], states: &[at[4]; 2], peepholes: &at[5..] };
        let mut gradients: Vec<_> =
            Cell::Lstm(lstm).retreat(&cell, &[dh, dc]).into_iter().flatten().collect();
        gradients.iter_mut().zip(seed_sums).for_each(|(gradient, &seed)| *gradient = *gradient + seed);
        gradients
    })?;
    time_loop.product(scope, [&d_sums, &call.array(WH)?.permute(&[1, 0])?, &dh.after()?])?;
    time_loop.run(scope)?;

    let mut gradients = vec![None; PROJECTION + 1];
    let x = scope.dense(call.array(X)?)?;
    gradients[X] =
        Some(scope.call("matmul", &[&d_sums, call.array(WX)?], &Args::new().with("transpose_y", true))?);
    for ((position, carried), seed) in [(H0, dh), (C0, dc)].into_iter().zip(&seeds) {
        gradients[position] = Some(scope.map([&carried.last()?, &entry(seed, 0)?], |[a, b]| a + b)?);
    }
    gradients[WX] = Some(weight_gradient(scope, &x, &d_sums)?);
    gradients[WH] = Some(weight_gradient(scope, &h.before()?, &d_sums)?);
    if let Some(d_unclipped) = &d_unclipped {
        let unprojected = call.result(scope, 3)?;
        gradients[PROJECTION] = Some(weight_gradient(scope, &unprojected, d_unclipped)?);
    }
    // These two are summed over the steps and the batch, as broadcasting is.
    (gradients[BIAS], gradients[PEEPHOLE]) = (Some(d_sums), d_peephole);
    Ok(gradients)
}
