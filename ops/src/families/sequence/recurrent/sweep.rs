//! One direction of a layer, forwards: a product for the inputs of all steps, and then the time loop.

use std::ops::Range;

use super::{
    cell::{Cell, CellInputs, Gru},
    time_loop::{History, TimeLoop},
};
use crate::prelude::*;

/// One direction's arrays, all of the dtype that it computes in.
pub(super) struct Sweep {
    pub(super) cell: Cell,
    pub(super) is_reversed: bool,
    /// `[steps, batch, features]`, dense, with zeros for padding.
    pub(super) x: NDArray,
    /// `[steps, batch, 1]`. Where it is false, a step hands on the states that it was handed.
    pub(super) is_valid: Option<NDArray>,
    pub(super) wx: NDArray,
    pub(super) wr: NDArray,
    pub(super) bias: Option<NDArray>,
    pub(super) recurrent_bias: Option<NDArray>,
    pub(super) peephole: Option<NDArray>,
    pub(super) initial: [Option<NDArray>; 2],
}

/// What a sweep computes, all of which its gradient reads.
pub(super) struct Trace {
    /// The arguments of the gates, side by side. A GRU with `linear_before_reset` has the state's parts apart.
    pub(super) sums: Vec<NDArray>,
    pub(super) states: Vec<History>,
    /// The state times the reset gate, for a GRU that multiplies that by the weights.
    pub(super) reset_state: Option<NDArray>,
}

impl Sweep {
    /// The shape of a state at every step.
    pub(super) fn state_shape(&self) -> [usize; 3] {
        [self.x.shape()[0], self.x.shape()[1], self.wr.shape()[0]]
    }

    /// The columns of `array` that belong to some of the gates.
    pub(super) fn columns(&self, array: &NDArray, gates: Range<usize>) -> Result<NDArray> {
        let hidden = self.wr.shape()[0];
        array.slice(array.rank() - 1, gates.start * hidden..gates.end * hidden)
    }

    /// The columns of each of the first `count` gates, for each array in turn.
    pub(super) fn by_gate(&self, arrays: &[NDArray], count: usize) -> Result<Vec<NDArray>> {
        let gates = |array| (0..count).map(move |gate| self.columns(array, gate..gate + 1));
        arrays.iter().flat_map(gates).collect()
    }

    /// The cell, if its reset gate comes between two products.
    pub(super) fn staged_gru(&self) -> Option<Gru> {
        match self.cell {
            Cell::Gru(gru) if !gru.linear_before_reset => Some(gru),
            _ => None,
        }
    }

    fn sum_count(&self) -> usize {
        if matches!(self.cell, Cell::Gru(Gru { linear_before_reset: true, .. })) { 2 } else { 1 }
    }

    /// What [`advance`](Self::advance) reads: the sums, the states, any peepholes and any mask.
    pub(super) fn cell_inputs(&self, trace: &Trace) -> Result<Vec<NDArray>> {
        let mut inputs = self.by_gate(&trace.sums, self.cell.gates())?;
        for state in &trace.states {
            inputs.push(state.before()?);
        }
        inputs.extend(self.by_gate(self.peephole.as_slice(), 3)?);
        inputs.extend(self.is_valid.clone());
        Ok(inputs)
    }

    /// Also gives the mask.
    fn split<'a, 'e>(&self, inputs: &'a [Expr<'e>]) -> (CellInputs<'a, 'e>, Option<Expr<'e>>) {
        let (sums, rest) = inputs.split_at(self.sum_count() * self.cell.gates());
        let (states, rest) = rest.split_at(self.cell.states());
        let (peepholes, is_valid) = rest.split_at(if self.peephole.is_some() { 3 } else { 0 });
        (CellInputs { sums, states, peepholes }, is_valid.first().copied())
    }

    fn advance<'e>(&self, inputs: &[Expr<'e>]) -> Vec<Expr<'e>> {
        let (at, is_valid) = self.split(inputs);
        let held = |(next, &state)| is_valid.map_or(next, |is_valid| is_valid.select(next, state));
        self.cell.advance(&at).into_iter().zip(at.states).map(held).collect()
    }

    /// The gradients of those inputs that a step reads, from `seeds`, the gradients of the next states.
    pub(super) fn retreat<'e>(&self, inputs: &[Expr<'e>], seeds: &[Expr<'e>]) -> Vec<Expr<'e>> {
        let (at, is_valid) = self.split(inputs);
        let Some(is_valid) = is_valid else {
            return self.cell.retreat(&at, seeds).into_iter().flatten().collect();
        };
        let zero = seeds[0].constant(0.0);
        let own: Vec<_> = seeds.iter().map(|&seed| is_valid.select(seed, zero)).collect();
        let mut gradients = self.cell.retreat(&at, &own);
        for (gradient, &seed) in gradients[at.sums.len()..].iter_mut().zip(seeds) {
            *gradient = Some(is_valid.select(gradient.unwrap_or(zero), seed));
        }
        gradients.into_iter().flatten().collect()
    }

    /// Runs it, unless a plan has already done so by the same `recipe` from the same `sources`.
    pub(super) fn trace(
        &self,
        scope: &mut Scope<'_>,
        recipe: String,
        sources: &[Option<&NDArray>],
    ) -> Result<Trace> {
        let arrays = scope.shared(recipe, sources, |scope| {
            let Trace { sums, states, reset_state } = self.run(scope)?;
            Ok(sums
                .into_iter()
                .chain(states.into_iter().map(History::into_slots))
                .chain(reset_state)
                .collect())
        })?;
        let mut arrays = arrays.into_iter();
        let sums = arrays.by_ref().take(self.sum_count()).collect();
        let states =
            arrays.by_ref().take(self.cell.states()).map(|slots| History::over(slots, self.is_reversed));
        Ok(Trace { sums, states: states.collect(), reset_state: arrays.next() })
    }

    fn run(&self, scope: &mut Scope<'_>) -> Result<Trace> {
        let (dtype, shape @ [steps, batch, _]) = (self.x.dtype(), self.state_shape());
        let mut sums = vec![match &self.bias {
            Some(bias) => scope.call("xw_plus_b", &[&self.x, &self.wx, bias], &Args::new())?,
            None => scope.call("matmul", &[&self.x, &self.wx], &Args::new())?,
        }];
        let initial = self.initial[..self.cell.states()].iter();
        let states = initial.map(|state| History::new(scope, dtype, shape, state.as_ref(), self.is_reversed));
        let states = states.collect::<Result<Vec<_>>>()?;
        let (h, mut reset_state) = (states[0].before()?, None);

        let mut time_loop = TimeLoop::new(steps, batch, self.is_reversed);
        if let Some(gru) = self.staged_gru() {
            let part = |array, gates| self.columns(array, gates);
            let scaled = reset_state.insert(scope.allocate(dtype, &shape)?);
            time_loop.add_product(scope, [&h, &part(&self.wr, 0..2)?, &part(&sums[0], 0..2)?])?;
            let inputs = [part(&sums[0], 0..1)?, h];
            time_loop
                .map(&inputs, std::slice::from_ref(scaled), |at| vec![gru.gate.apply(at[0]).y * at[1]])?;
            time_loop.add_product(scope, [scaled, &part(&self.wr, 2..3)?, &part(&sums[0], 2..3)?])?;
        } else if self.sum_count() == 2 {
            let sum = scope.allocate(dtype, sums[0].shape())?;
            if let Some(bias) = &self.recurrent_bias {
                scope.copy_into(bias, &sum)?;
                time_loop.add_product(scope, [&h, &self.wr, &sum])?;
            } else {
                time_loop.product(scope, [&h, &self.wr, &sum])?;
            }
            sums.push(sum);
        } else {
            time_loop.add_product(scope, [&h, &self.wr, &sums[0]])?;
        }
        let trace = Trace { sums, states, reset_state };
        let next = trace.states.iter().map(History::after).collect::<Result<Vec<_>>>()?;
        time_loop.map(&self.cell_inputs(&trace)?, &next, |inputs| self.advance(inputs))?;
        time_loop.run(scope)?;
        Ok(trace)
    }
}
