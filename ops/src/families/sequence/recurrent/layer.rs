//! A layer's inputs, args and outputs, and their meaning for each direction.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::sequence::recurrence::valid_steps;

use super::{
    cell::Cell,
    entry, expect_shape,
    sweep::{Sweep, Trace},
};
use crate::{prelude::*, select::widened};

pub(super) const X: usize = 0;
pub(super) const WX: usize = 1;
pub(super) const WR: usize = 2;
pub(super) const BIAS: usize = 3;
pub(super) const LENGTHS: usize = 4;
/// h0, which an LSTM's c0 follows.
pub(super) const INITIAL: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Forward,
    Backward,
    Sum,
    Concat,
    Stack,
}

pub(super) struct Layer {
    pub(super) cell: Cell,
    direction: Direction,
    /// Which axes of x are the steps, the batch and the features.
    pub(super) axes: [usize; 3],
    /// Whether the sequence is returned, and the last of each state.
    pub(super) returns: Vec<bool>,
}

/// What all directions read.
pub(super) struct Sequences {
    x: NDArray,
    /// `[steps, batch, 1]`.
    pub(super) is_valid: Option<NDArray>,
    /// `[batch, 1]`.
    pub(super) has_steps: Option<NDArray>,
}

static VALID_STEPS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("valid_steps", "")
        .input(Input::new("lengths", DTypeSet::INTEGER))
        .arg(Param::count("steps", ""))
        .shape(|call| {
            let shape = [Dim::from(call.arg::<usize>("steps")? + 1), call.input(0).shape[0], 1.into()];
            Ok(ArrayType::new(DType::Bool, &shape[..]))
        })
        .cpu(|k| valid_steps::cpu(k.integers(0)?, k.write(0)?))
        // SAFETY: kernels get dense operands, and the shape rule gives the mask a column for each length.
        .cuda(|k| unsafe { valid_steps::cuda(k.launcher(), k.integers(0), k.outputs()[0]) })
        .into()
});

/// Writes `values` to `destination`, with zeros where `mask` is false.
pub(super) fn copy_masked(
    scope: &mut Scope<'_>,
    values: &NDArray,
    mask: Option<&NDArray>,
    destination: &NDArray,
) -> Result<()> {
    match mask {
        Some(mask) => scope.map_into(destination, [values, mask], |[value, mask]| mask.select(value, 0.0)),
        None => scope.copy_into(values, destination),
    }
}

/// `values` in the dtype that layers compute in, dense, with zeros where `mask` is false.
pub(super) fn masked(scope: &mut Scope<'_>, values: &NDArray, mask: Option<&NDArray>) -> Result<NDArray> {
    if mask.is_none() && values.dtype() == values.dtype().accumulator() {
        return scope.dense(values);
    }
    let copy = scope.allocate(values.dtype().accumulator(), values.shape())?;
    copy_masked(scope, values, mask, &copy)?;
    Ok(copy)
}

impl Layer {
    pub(super) fn new(call: &Call<'_>, cell: Cell) -> Result<Self> {
        let direction = match call.arg("direction")? {
            "forward" => Direction::Forward,
            "backward" => Direction::Backward,
            "sum" => Direction::Sum,
            "concat" => Direction::Concat,
            _ => Direction::Stack,
        };
        let layout: &str = call.arg("layout")?;
        let can_stack = direction != Direction::Stack || layout == "tbf";
        ensure!(can_stack, Value, "the direction \"stack\" needs the layout \"tbf\", not {layout:?}");
        let axes = ['t', 'b', 'f'].map(|axis| layout.find(axis).unwrap_or(0));
        let flags = &["return_sequence", "return_last_h", "return_last_c"][..=cell.states()];
        let returns = flags.iter().map(|flag| call.arg(flag)).collect::<Result<Vec<bool>>>()?;
        ensure!(returns.contains(&true), Value, "one of {} must be true", flags.join(", "));
        Ok(Self { cell, direction, axes, returns })
    }

    pub(super) fn directions(&self) -> usize {
        if matches!(self.direction, Direction::Forward | Direction::Backward) { 1 } else { 2 }
    }

    /// The position of the last input: an LSTM's peephole, or a GRU's recurrent bias.
    pub(super) fn extra_input(&self) -> Option<usize> {
        Some(INITIAL + self.cell.states()).filter(|_| !matches!(self.cell, Cell::Simple(_)))
    }

    /// Checks the inputs, and gives the type of the sequence and of each last state, returned or not.
    pub(super) fn types(&self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        let x: [Dim; 3] = call.dims(X)?;
        let [steps, mut batch, features] = self.axes.map(|axis| x[axis]);
        let leading = &[Dim::Known(2)][..self.directions() - 1];
        let expect = |position, dims: &[Dim]| expect_shape(call, position, &[leading, dims].concat());
        let hidden = match leading.len() {
            0 => call.dims::<2>(WR)?[0],
            _ => call.dims::<3>(WR)?[1],
        };
        let columns = hidden * self.cell.gates().into();
        expect(WR, &[hidden, columns])?;
        expect(WX, &[features, columns])?;
        expect(BIAS, &[columns])?;
        expect_shape(call, LENGTHS, &[batch])?;
        for position in INITIAL..INITIAL + self.cell.states() {
            expect(position, &[batch, hidden])?;
            batch = call
                .optional(position)
                .map_or(Ok(batch), |state| batch.unify(state.shape[leading.len()], ""))?;
        }
        if let Some(position) = self.extra_input() {
            expect(position, &[hidden * 3.into()])?;
            let is_misplaced = matches!(self.cell, Cell::Gru(gru) if !gru.linear_before_reset);
            ensure!(
                !is_misplaced || call.optional(position).is_none(),
                Value,
                "`recurrent_bias` needs `linear_before_reset`; without that, add it to `bias`"
            );
        }

        let mut sequence = vec![hidden; 3];
        let width = if self.direction == Direction::Concat { hidden * 2.into() } else { hidden };
        self.axes.into_iter().zip([steps, batch, width]).for_each(|(axis, dim)| sequence[axis] = dim);
        if self.direction == Direction::Stack {
            sequence.insert(1, 2.into());
        }
        let state = [leading, &[batch, hidden]].concat();
        let shapes = [&sequence, &state, &state].into_iter().take(self.returns.len());
        Ok(shapes.map(|shape| ArrayType::new(call.input(X).dtype, &shape[..])).collect())
    }

    pub(super) fn returned_types(&self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        let all = self.types(call)?.into_iter().zip(&self.returns);
        Ok(all.filter_map(|(output, is_returned)| is_returned.then_some(output)).collect())
    }

    /// One direction's part of some weights or of a state.
    pub(super) fn share(&self, array: &NDArray, direction: usize) -> Result<NDArray> {
        if self.directions() == 1 { Ok(array.clone()) } else { entry(array, direction) }
    }

    /// One direction's `[steps, batch, hidden]` of an array that is shaped like the returned sequence.
    pub(super) fn share_of_sequence(&self, array: &NDArray, direction: usize) -> Result<NDArray> {
        if self.direction == Direction::Stack {
            return entry(&array.permute(&[1, 0, 2, 3])?, direction);
        }
        let by_step = array.permute(&self.axes)?;
        let half = by_step.shape()[2] / 2;
        match self.direction {
            Direction::Concat => by_step.slice(2, direction * half..(direction + 1) * half),
            _ => Ok(by_step),
        }
    }

    pub(super) fn sequences(&self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Sequences> {
        let x = call.array(X)?.permute(&self.axes)?;
        let (steps, mut is_valid, mut has_steps) = (x.shape()[0], None, None);
        if let Some(lengths) = call.optional_array(LENGTHS) {
            let args = Args::new().with("steps", steps);
            let mask = scope.apply(&VALID_STEPS, &[Some(lengths)], &args, &[])?.remove(0);
            let order = if call.arg::<&str>("padded_at")? == "start" { -1 } else { 1 };
            is_valid = Some(mask.slice(0, 0..steps)?.slice(0, Slice::new(None, None, order))?);
            has_steps = Some(entry(&mask, 0)?);
        }
        // Padding may hold NaN, which would reach the weights' gradients even when it is multiplied by 0.
        Ok(Sequences { x: masked(scope, &x, is_valid.as_ref())?, is_valid, has_steps })
    }

    /// Runs one direction.
    pub(super) fn sweep(
        &self,
        scope: &mut Scope<'_>,
        call: &Call<'_>,
        sequences: &Sequences,
        direction: usize,
    ) -> Result<(Sweep, Trace)> {
        let mut share = |array: &NDArray| widened(scope, &self.share(array, direction)?);
        let (wx, wr) = (share(call.array(WX)?)?, share(call.array(WR)?)?);
        let mut optional = |position: Option<usize>| {
            position.and_then(|position| call.optional_array(position)).map(&mut share).transpose()
        };
        let is_lstm = matches!(self.cell, Cell::Lstm(_));
        let sweep = Sweep {
            cell: self.cell,
            is_reversed: direction == 1 || self.direction == Direction::Backward,
            x: sequences.x.clone(),
            is_valid: sequences.is_valid.clone(),
            wx,
            wr,
            bias: optional(Some(BIAS))?,
            recurrent_bias: optional(self.extra_input().filter(|_| !is_lstm))?,
            peephole: optional(self.extra_input().filter(|_| is_lstm))?,
            initial: [optional(Some(INITIAL))?, optional(is_lstm.then_some(INITIAL + 1))?],
        };
        let recipe = format!("{} gates, direction {direction}, {:?}", self.cell.gates(), call.args().given());
        let sources: Vec<_> =
            (0..=self.extra_input().unwrap_or(INITIAL)).map(|at| call.optional_array(at)).collect();
        let trace = sweep.trace(scope, recipe, &sources)?;
        Ok((sweep, trace))
    }

    pub(super) fn run(&self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
        let sequences = self.sequences(scope, call)?;
        let mut traces = Vec::new();
        for direction in 0..self.directions() {
            traces.push(self.sweep(scope, call, &sequences, direction)?.1);
        }
        let mut outputs = Vec::new();
        if self.returns[0] {
            let mut parts = traces.iter().map(|trace| trace.states[0].after()).collect::<Result<Vec<_>>>()?;
            if self.direction == Direction::Sum {
                parts = vec![scope.map([&parts[0], &parts[1]], |[forward, backward]| forward + backward)?];
            }
            outputs.push(scope.output(call, 0)?);
            for (direction, part) in parts.iter().enumerate() {
                let place = self.share_of_sequence(&outputs[0], direction)?;
                copy_masked(scope, part, sequences.is_valid.as_ref(), &place)?;
            }
        }
        for state in (0..self.cell.states()).filter(|state| self.returns[1 + state]) {
            let output = scope.output(call, outputs.len())?;
            for (direction, trace) in traces.iter().enumerate() {
                let (last, place) = (trace.states[state].last()?, self.share(&output, direction)?);
                copy_masked(scope, &last, sequences.has_steps.as_ref(), &place)?;
            }
            outputs.push(output);
        }
        Ok(outputs)
    }
}
