//! The choices of dtypes that an op is checked in.

use ndgraph_shape::{DType, DTypeSet};

use crate::{
    Args,
    record::{Op, ParamKind, Tie},
};

/// A dtype for each input and each dtype arg.
#[derive(Clone, Debug)]
pub(super) struct Typing {
    pub(super) label: Vec<DType>,
    pub(super) is_declared: bool,
    inputs: Vec<DType>,
    args: Vec<(String, DType)>,
}

impl Typing {
    pub(super) fn input(&self, position: usize) -> DType {
        self.inputs[position.min(self.inputs.len() - 1)]
    }

    /// Sets the dtype args, mapped by `adjust`.
    pub(super) fn apply(&self, args: &Args, adjust: fn(DType) -> DType) -> Args {
        self.args.iter().fold(args.clone(), |args, (name, dtype)| args.with(name.clone(), adjust(*dtype)))
    }

    /// Whether two inputs are promoted to a common dtype, of which there are many pairs.
    pub(super) fn is_mixed(&self, op: &Op) -> bool {
        op.inputs
            .iter()
            .zip(&self.inputs)
            .any(|(input, &dtype)| matches!(input.tie, Tie::Promotes(other) if self.inputs[other] != dtype))
    }

    /// The input whose dtype must be refused, if it is an input's.
    pub(super) fn offending_input(&self, op: &Op) -> Option<usize> {
        (0..op.inputs.len()).find(|&position| !is_accepted(op, &self.inputs, position))
    }
}

/// Something whose dtype a caller chooses: an input, or a dtype arg.
#[derive(Clone, Copy, PartialEq)]
enum DTypeChoice {
    Input(usize),
    Arg(usize),
}

/// The full product of the first two slots that offer a choice; the other slots take turns through their dtypes.
/// Then each dtype that a slot does not accept, which must be refused.
pub(super) fn all(op: &Op) -> Vec<Typing> {
    let inputs =
        op.inputs.iter().enumerate().filter(|(_, input)| matches!(input.tie, Tie::Free | Tie::Promotes(_)));
    let args = op.params.iter().enumerate().filter_map(|(position, param)| match param.kind {
        ParamKind::DType(dtypes) => Some((DTypeChoice::Arg(position), dtypes)),
        _ => None,
    });
    let mut slots: Vec<_> =
        inputs.map(|(position, input)| (DTypeChoice::Input(position), input.dtypes)).chain(args).collect();
    // Host inputs never reach a kernel, so they need not be crossed with the others.
    let is_minor = |&(slot, dtypes): &(DTypeChoice, DTypeSet)| {
        matches!(slot, DTypeChoice::Input(position) if op.inputs[position].is_host_only())
            || dtypes.iter().count() == 1
    };
    slots.sort_by_key(is_minor);
    let crossed = slots.iter().filter(|slot| !is_minor(slot)).count().clamp(1, 2).min(slots.len());

    let mut labels = vec![Vec::new()];
    for (_, dtypes) in &slots[..crossed] {
        labels = labels
            .iter()
            .flat_map(|label| dtypes.iter().map(move |dtype| [label.clone(), vec![dtype]].concat()))
            .collect();
    }
    let mut typings: Vec<_> =
        labels.into_iter().enumerate().map(|(turn, label)| complete(op, &slots, label, turn)).collect();

    let Some(valid) = typings.iter().rfind(|typing| typing.is_declared).cloned() else { return typings };
    for dtype in DTypeSet::ALL.iter() {
        for position in 0..op.inputs.len() {
            let mut typing = Typing { label: vec![dtype], is_declared: false, ..valid.clone() };
            typing.inputs[position] = dtype;
            for (input, tied) in op.inputs.iter().zip(&mut typing.inputs) {
                if matches!(input.tie, Tie::Same(other) | Tie::SameOrAccumulator(other) if other == position)
                {
                    *tied = dtype;
                }
            }
            if typing.offending_input(op) == Some(position) {
                typings.push(typing);
            }
        }
    }
    typings
}

/// Float64 wherever a float is allowed, but for inputs that are read on the host; otherwise the widest
/// signed integers.
pub(super) fn widest(op: &Op) -> Option<Typing> {
    preferring(op, DType::Float64)
}

/// Like [`widest`], with `float` in place of float64 where it is allowed.
pub(super) fn preferring(op: &Op, float: DType) -> Option<Typing> {
    let choose = |dtypes: DTypeSet, floats: bool| {
        let preferred = [float, DType::Float64, DType::Float32, DType::Int64, DType::Int32].into_iter();
        let preferred = preferred.filter(|dtype| floats || !dtype.is_float());
        preferred.chain(dtypes.iter()).find(|&dtype| dtypes.contains(dtype))
    };
    let input = |position| choose(op.accepted_dtypes(position), !op.inputs[position].is_host_only());
    let args = op.params.iter().filter_map(|param| match param.kind {
        ParamKind::DType(dtypes) => Some((param.name.clone(), choose(dtypes, true)?)),
        _ => None,
    });
    let inputs = (0..op.inputs.len()).map(input).collect::<Option<_>>()?;
    Some(Typing { label: vec![float], is_declared: true, inputs, args: args.collect() })
}

fn complete(op: &Op, slots: &[(DTypeChoice, DTypeSet)], label: Vec<DType>, turn: usize) -> Typing {
    let chosen = |wanted: DTypeChoice| {
        let position = slots.iter().position(|slot| slot.0 == wanted)?;
        // Dividing as well keeps a slot from moving in step with the crossed one that has as many dtypes.
        label
            .get(position)
            .copied()
            .or_else(|| slots[position].1.iter().cycle().nth(turn + turn / 8 + position))
    };
    let mut inputs = Vec::<DType>::new();
    for (position, input) in op.inputs.iter().enumerate() {
        inputs.push(match input.tie {
            Tie::SameOrAccumulator(other) if (turn + position).is_multiple_of(2) => {
                inputs[other].accumulator()
            }
            Tie::Same(other) | Tie::SameOrAccumulator(other) => inputs[other],
            _ => chosen(DTypeChoice::Input(position)).unwrap_or(DType::Float32),
        });
    }
    let args = op
        .params
        .iter()
        .enumerate()
        .filter_map(|(position, param)| Some((param.name.clone(), chosen(DTypeChoice::Arg(position))?)));
    let is_declared = (0..inputs.len()).all(|position| is_accepted(op, &inputs, position));
    Typing { args: args.collect(), label, is_declared, inputs }
}

fn is_accepted(op: &Op, dtypes: &[DType], position: usize) -> bool {
    let (input, dtype) = (&op.inputs[position], dtypes[position]);
    input.dtypes.contains(dtype)
        && match input.tie {
            Tie::Free => true,
            Tie::Same(other) => dtype == dtypes[other],
            Tie::SameOrAccumulator(other) => dtype == dtypes[other] || dtype == dtypes[other].accumulator(),
            Tie::Promotes(other) => dtype.promote(dtypes[other]).is_ok(),
        }
}
