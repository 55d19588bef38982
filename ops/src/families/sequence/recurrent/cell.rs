//! The arithmetic of one step, after its products, and its gradient.

use super::activation::{Activated, Activation, Clip};
use crate::prelude::*;

#[derive(Clone, Copy)]
pub(super) enum Cell {
    Simple(Activation),
    Gru(Gru),
    Lstm(Lstm),
}

#[derive(Clone, Copy)]
pub(super) struct Gru {
    pub(super) gate: Activation,
    pub(super) candidate: Activation,
    /// Whether the reset gate scales the state's product with the weights, and not the state.
    pub(super) linear_before_reset: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Lstm {
    pub(super) gate: Activation,
    pub(super) candidate: Activation,
    pub(super) output: Activation,
    pub(super) cell_clip: Clip,
    /// Whether the forget gate is 1 minus the input gate.
    pub(super) couples_gates: bool,
}

impl Cell {
    /// The weights' columns, as a multiple of the hidden size.
    pub(super) fn gates(self) -> usize {
        match self {
            Self::Simple(_) => 1,
            Self::Gru(_) => 3,
            Self::Lstm(_) => 4,
        }
    }

    /// How many arrays a step hands to the next: h, and an LSTM's c.
    pub(super) fn states(self) -> usize {
        if matches!(self, Self::Lstm(_)) { 2 } else { 1 }
    }

    /// The next states.
    pub(super) fn advance<'e>(self, at: &CellInputs<'_, 'e>) -> Vec<Expr<'e>> {
        match self {
            Self::Simple(activation) => vec![activation.apply(at.sums[0]).y],
            Self::Gru(gru) => {
                let (_, update, candidate) = gru.gates(at.sums);
                vec![blend(update.y, candidate.y, at.states[0])]
            }
            Self::Lstm(lstm) => {
                let step = lstm.step(at.sums, at.states[1], at.peepholes);
                vec![step.h(), step.c]
            }
        }
    }

    /// The gradients of the sums, the states and the peepholes, from `seeds`, those of the next states. What
    /// [`advance`](Self::advance) does not read has none.
    pub(super) fn retreat<'e>(self, at: &CellInputs<'_, 'e>, seeds: &[Expr<'e>]) -> Vec<Option<Expr<'e>>> {
        let dh = seeds[0];
        match self {
            Self::Simple(activation) => vec![Some(activation.apply(at.sums[0]).chain(dh)), None],
            Self::Gru(gru) => {
                let (reset, update, candidate) = gru.gates(at.sums);
                let (du, dh_prev) = (update.chain(dh * (at.states[0] - candidate.y)), dh * update.y);
                let dc = candidate.chain(dh - dh_prev);
                let Some(reset) = reset else { return vec![None, Some(du), Some(dc), Some(dh_prev)] };
                let dr = reset.chain(dc * at.sums[5]);
                [dr, du, dc, dr, du, dc * reset.y, dh_prev].map(Some).into()
            }
            Self::Lstm(lstm) => lstm.retreat(at, dh, seeds[1]),
        }
    }
}

/// What a cell reads, for one element of the state.
pub(super) struct CellInputs<'a, 'e> {
    /// Each gate's argument. With `linear_before_reset`, the input's parts of them and then the state's.
    pub(super) sums: &'a [Expr<'e>],
    pub(super) states: &'a [Expr<'e>],
    /// Those of i, f and o, or none.
    pub(super) peepholes: &'a [Expr<'e>],
}

/// A GRU's next state.
pub(super) fn blend<'e>(update: Expr<'e>, candidate: Expr<'e>, h: Expr<'e>) -> Expr<'e> {
    candidate + update * (h - candidate)
}

impl Gru {
    /// The reset gate unless it has been applied already, the update gate, and the candidate.
    fn gates<'e>(self, sums: &[Expr<'e>]) -> (Option<Activated<'e>>, Activated<'e>, Activated<'e>) {
        if !self.linear_before_reset {
            return (None, self.gate.apply(sums[1]), self.candidate.apply(sums[2]));
        }
        let [reset, update] = [0, 1].map(|gate| self.gate.apply(sums[gate] + sums[3 + gate]));
        (Some(reset), update, self.candidate.apply(sums[2] + reset.y * sums[5]))
    }
}

pub(super) struct LstmStep<'e> {
    i: Activated<'e>,
    /// `None` if it is coupled to `i`.
    own_f: Option<Activated<'e>>,
    f: Expr<'e>,
    g: Activated<'e>,
    o: Activated<'e>,
    unclipped_c: Expr<'e>,
    c: Expr<'e>,
    output: Activated<'e>,
}

impl<'e> LstmStep<'e> {
    fn h(&self) -> Expr<'e> {
        self.o.y * self.output.y
    }

    /// In the order of `lstm_block_cell`'s outputs.
    pub(super) fn all(&self) -> [Expr<'e>; 7] {
        [self.i.y, self.c, self.f, self.o.y, self.g.y, self.output.y, self.h()]
    }
}

impl Lstm {
    /// One with the usual activations.
    pub(super) fn plain(cell_clip: Clip) -> Self {
        let tanh = Activation::plain("tanh");
        Self {
            gate: Activation::plain("sigmoid"),
            candidate: tanh,
            output: tanh,
            cell_clip,
            couples_gates: false,
        }
    }

    /// `sums` has the arguments of i, f, g and o.
    pub(super) fn step<'e>(
        self,
        sums: &[Expr<'e>],
        c_prev: Expr<'e>,
        peepholes: &[Expr<'e>],
    ) -> LstmStep<'e> {
        let gate = |sum: Expr<'e>, position: usize, c: Expr<'e>| {
            self.gate.apply(peepholes.get(position).map_or(sum, |&weight| sum + weight * c))
        };
        let (i, g) = (gate(sums[0], 0, c_prev), self.candidate.apply(sums[2]));
        let own_f = (!self.couples_gates).then(|| gate(sums[1], 1, c_prev));
        let f = own_f.map_or_else(|| 1.0 - i.y, |f| f.y);
        let unclipped_c = f * c_prev + i.y * g.y;
        let c = self.cell_clip.apply(unclipped_c);
        LstmStep { i, own_f, f, g, o: gate(sums[3], 2, c), unclipped_c, c, output: self.output.apply(c) }
    }

    fn retreat<'e>(self, at: &CellInputs<'_, 'e>, dh: Expr<'e>, dc: Expr<'e>) -> Vec<Option<Expr<'e>>> {
        let c_prev = at.states[1];
        let step = self.step(at.sums, c_prev, at.peepholes);
        let and_through_peephole = |dc: Expr<'e>, position: usize, d_gate: Expr<'e>| {
            at.peepholes.get(position).map_or(dc, |&weight| dc + weight * d_gate)
        };
        let d_o = step.o.chain(dh * step.output.y);
        let dc = and_through_peephole(dc + step.output.chain(dh * step.o.y), 2, d_o);
        let dc = self.cell_clip.chain(step.unclipped_c, dc);
        let (di, df) = match step.own_f {
            Some(f) => (step.i.chain(dc * step.g.y), f.chain(dc * c_prev)),
            None => (step.i.chain(dc * (step.g.y - c_prev)), dc.constant(0.0)),
        };
        let dc_prev = and_through_peephole(and_through_peephole(dc * step.f, 0, di), 1, df);
        let mut gradients =
            vec![Some(di), Some(df), Some(step.g.chain(dc * step.i.y)), Some(d_o), None, Some(dc_prev)];
        if !at.peepholes.is_empty() {
            gradients.extend([di * c_prev, df * c_prev, d_o * step.c].map(Some));
        }
        gradients
    }
}
