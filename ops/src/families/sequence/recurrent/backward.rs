//! The gradients of a layer.

use super::{
    cell::Cell,
    layer::{BIAS, INITIAL, Layer, WR, WX, X, masked},
    sweep::{Sweep, Trace},
    time_loop::{History, TimeLoop},
};
use crate::prelude::*;

/// A gradient for each position among a layer's inputs.
type Gradients = [Option<NDArray>; 8];

/// The gradients that the time loop finds, for every step.
struct ByStep {
    sums: Vec<NDArray>,
    states: Vec<History>,
    peephole: Option<NDArray>,
}

impl Sweep {
    /// `dy` has zeros for padding, and `d_last` has an entry for each state.
    fn unwind(
        &self,
        scope: &mut Scope<'_>,
        trace: &Trace,
        dy: Option<NDArray>,
        d_last: &[Option<NDArray>],
    ) -> Result<ByStep> {
        let (dtype, shape @ [steps, batch, hidden]) = (self.x.dtype(), self.state_shape());
        let d_states =
            d_last.iter().map(|last| History::new(scope, dtype, shape, last.as_ref(), !self.is_reversed));
        let d_states = d_states.collect::<Result<Vec<_>>>()?;
        let d_sums =
            trace.sums.iter().map(|sum| scope.allocate(dtype, sum.shape())).collect::<Result<Vec<_>>>()?;
        let d_peephole =
            self.peephole.as_ref().map(|_| scope.allocate(dtype, &[steps, batch, 3 * hidden])).transpose()?;
        let (dh, staged) = (d_states[0].after()?, self.staged_gru());

        // Where the results of `retreat` go. A reset gate between two products has a stage of its own.
        let mut places = self.by_gate(&d_sums, self.cell.gates())?.split_off(usize::from(staged.is_some()));
        let cell_reads_h = self.is_valid.is_some() || matches!(self.cell, Cell::Gru(_));
        let dh_from_cell = if staged.is_some() { scope.allocate(dtype, &shape)? } else { dh.clone() };
        places.extend(cell_reads_h.then(|| dh_from_cell.clone()));
        places.extend(d_states.get(1).map(History::after).transpose()?);
        places.extend(self.by_gate(d_peephole.as_slice(), 3)?);

        let mut time_loop = TimeLoop::new(steps, batch, !self.is_reversed);
        let mut inputs = self.cell_inputs(trace)?;
        let count = inputs.len();
        inputs
            .extend(d_states.iter().map(History::before).collect::<Result<Vec<_>>>()?.into_iter().chain(dy));
        time_loop.map(&inputs, &places, |inputs| {
            let (inputs, seeds) = inputs.split_at(count);
            let (mut seeds, dy) = (seeds[..d_states.len()].to_vec(), seeds.get(d_states.len()));
            seeds[0] = dy.map_or(seeds[0], |&dy| seeds[0] + dy);
            self.retreat(inputs, &seeds)
        })?;

        let (wr, d_sum) = (self.wr.permute(&[1, 0])?, &d_sums[d_sums.len() - 1]);
        if let Some(gru) = staged {
            let (rows, part) =
                (|from, to| wr.slice(0, from * hidden..to * hidden), |gates| self.columns(d_sum, gates));
            let d_reset_state = scope.allocate(dtype, &shape)?;
            time_loop.product(scope, [&part(2..3)?, &rows(2, 3)?, &d_reset_state])?;
            let inputs =
                [self.columns(&trace.sums[0], 0..1)?, trace.states[0].before()?, d_reset_state, dh_from_cell];
            time_loop.map(&inputs, &[part(0..1)?, dh.clone()], |at| {
                let reset = gru.gate.apply(at[0]);
                vec![reset.chain(at[2] * at[1]), at[2] * reset.y + at[3]]
            })?;
            time_loop.add_product(scope, [&part(0..2)?, &rows(0, 2)?, &dh])?;
        } else if cell_reads_h {
            time_loop.add_product(scope, [d_sum, &wr, &dh])?;
        } else {
            time_loop.product(scope, [d_sum, &wr, &dh])?;
        }
        time_loop.run(scope)?;
        Ok(ByStep { sums: d_sums, states: d_states, peephole: d_peephole })
    }

    fn gradients(&self, scope: &mut Scope<'_>, trace: &Trace, by_step: &ByStep) -> Result<Gradients> {
        let (d_input_sum, d_state_sum) = (&by_step.sums[0], &by_step.sums[by_step.sums.len() - 1]);
        let (h, mut gradients) = (trace.states[0].before()?, Gradients::default());
        gradients[X] =
            Some(scope.call("matmul", &[d_input_sum, &self.wx], &Args::new().with("transpose_y", true))?);
        gradients[WX] = Some(weight_gradient(scope, &self.x, d_input_sum)?);
        gradients[WR] = Some(match &trace.reset_state {
            Some(reset_state) => {
                let gates = weight_gradient(scope, &h, &self.columns(d_state_sum, 0..2)?)?;
                let candidate = weight_gradient(scope, reset_state, &self.columns(d_state_sum, 2..3)?)?;
                scope.call("concat", &[&gates, &candidate], &Args::new().with("axis", 1))?
            }
            None => weight_gradient(scope, &h, d_state_sum)?,
        });
        for (state, history) in by_step.states.iter().enumerate() {
            gradients[INITIAL + state] = self.initial[state].as_ref().map(|_| history.last()).transpose()?;
        }
        let mut total = |array| scope.call("reduce_sum", &[array], &Args::new().with("axes", [0, 1]));
        gradients[BIAS] = self.bias.as_ref().map(|_| total(d_input_sum)).transpose()?;
        let extra = by_step.peephole.as_ref().or(self.recurrent_bias.as_ref().map(|_| d_state_sum));
        gradients[INITIAL + self.cell.states()] = extra.map(total).transpose()?;
        Ok(gradients)
    }
}

/// The gradient of the weights that took `input` to a sum, over all steps and sequences.
pub(super) fn weight_gradient(scope: &mut Scope<'_>, input: &NDArray, d_sum: &NDArray) -> Result<NDArray> {
    let as_rows = |array: &NDArray| array.reshape(&[array.shape()[0] * array.shape()[1], array.shape()[2]]);
    scope.call("matmul", &[&as_rows(input)?, &as_rows(d_sum)?], &Args::new().with("transpose_x", true))
}

impl Layer {
    /// `seeds` has the gradient of the sequence and of each last state, where there is one.
    pub(super) fn gradients(
        &self,
        scope: &mut Scope<'_>,
        call: &Call<'_>,
        seeds: &[Option<&NDArray>],
    ) -> Result<Gradients> {
        let (sequences, mut by_direction) = (self.sequences(scope, call)?, Vec::new());
        for direction in 0..self.directions() {
            let (sweep, trace) = self.sweep(scope, call, &sequences, direction)?;
            let dy = seeds[0].map(|dy| {
                masked(scope, &self.share_of_sequence(dy, direction)?, sequences.is_valid.as_ref())
            });
            let dy = dy.transpose()?;
            let d_last = seeds[1..].iter().map(|seed| {
                seed.map(|seed| masked(scope, &self.share(seed, direction)?, sequences.has_steps.as_ref()))
                    .transpose()
            });
            let d_last = d_last.collect::<Result<Vec<_>>>()?;
            let by_step = sweep.unwind(scope, &trace, dy, &d_last)?;
            by_direction.push(sweep.gradients(scope, &trace, &by_step)?);
        }

        let (mut gradients, dtype) = (Gradients::default(), call.input(X).dtype);
        for (position, gradient) in gradients.iter_mut().enumerate() {
            let parts: Vec<_> = by_direction.iter().filter_map(|own| own[position].as_ref()).collect();
            let mut whole = match parts[..] {
                [] => continue,
                [only] => only.clone(),
                _ => scope.call(if position == X { "add" } else { "stack" }, &parts, &Args::new())?,
            };
            if position == X {
                whole = whole.permute(
                    &[0, 1, 2].map(|axis| self.axes.iter().position(|&at| at == axis).unwrap_or(0)),
                )?;
            }
            *gradient = Some(scope.cast(&whole, dtype)?);
        }
        Ok(gradients)
    }
}
