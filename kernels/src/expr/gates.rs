//! Finds sigmoids, and products with a sigmoid, a clamp or a normal distribution function, which the CPU computes in one
//! loop each. They are the tails of SiLU, hard swish, GELU and gated units. The loops round as the separate ones would.

use ndgraph_runtime::dispatch;
use ndgraph_shape::Result;
use smallvec::{SmallVec, smallvec};

use super::{
    Binary, Formula, NodeId, Operation, Unary,
    loops::{Loop, gate},
    pairing::Reads,
};

/// What one loop computes from its operands `u` and `a`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gate {
    /// `sigmoid(u)`.
    Sigmoid,
    /// `a * sigmoid(u)`.
    TimesSigmoid,
    /// `a * min(max(u, 0), 1)`.
    TimesClamped,
    /// `a * normal_cdf(u)`.
    TimesNormalCdf,
}

/// The nodes that end in a gate, with their loops. `reads` is changed to match, so the gates' inner nodes read nothing.
pub(super) fn join(formula: &Formula, reads: &mut [Reads]) -> Result<SmallVec<[(usize, Loop); 2]>> {
    let nodes = &formula.nodes;
    if !nodes.iter().any(|node| {
        matches!(
            node.operation,
            Operation::Unary(Unary::Exp | Unary::NormalCdf) | Operation::Binary(Binary::Min)
        )
    }) {
        return Ok(SmallVec::new());
    }
    let mut uses: SmallVec<[usize; 16]> = smallvec![0; nodes.len()];
    for &used in nodes.iter().flat_map(|node| node.operands()).chain(&formula.outputs) {
        uses[usize::from(used)] += 1;
    }
    // The operands of a node that does `operation` for one reader.
    let inner = |id: NodeId, operation| {
        let node = &nodes[usize::from(id)];
        (node.operation == operation && uses[usize::from(id)] == 1).then_some(node.operands)
    };
    // For `one / sum`, the sigmoid's argument and its inner nodes.
    let sigmoid = |[one, sum, _]: [NodeId; 3]| {
        let [power, other_one, _] = inner(sum, Operation::Binary(Binary::Add))?;
        let [negated, ..] = inner(power, Operation::Unary(Unary::Exp))?;
        let [u, ..] = inner(negated, Operation::Unary(Unary::Neg))?;
        (formula.is_one(one) && formula.is_one(other_one)).then_some((u, [sum, power, negated]))
    };

    // For `min(max(u, 0), 1)`, `u` and the maximum.
    let clamp = |id: NodeId| {
        let [above, one, _] = inner(id, Operation::Binary(Binary::Min))?;
        let [u, zero, _] = inner(above, Operation::Binary(Binary::Max))?;
        let Operation::Constant(at) = nodes[usize::from(zero)].operation else { return None };
        (formula.constants[usize::from(at)] == 0 && formula.is_one(one)).then_some((u, above))
    };

    let mut gates = SmallVec::<[(usize, Gate); 2]>::new();
    for (position, node) in nodes.iter().enumerate() {
        match (node.operation, reads[position]) {
            (Operation::Binary(Binary::Div), _) => {
                let Some((u, parts)) = sigmoid(node.operands) else { continue };
                parts.into_iter().for_each(|part| reads[usize::from(part)] = Reads::Nothing);
                reads[position] = Reads::Operands([u, 0, 0], 1);
                gates.push((position, Gate::Sigmoid));
            }
            // A product that its sum computes has no loop.
            (Operation::Binary(Binary::Mul), Reads::Operands([left, right, _], _)) => {
                let clamped = |(factor, a)| clamp(factor).map(|(u, above)| (u, a, [factor, above]));
                if let Some((u, a, parts)) = clamped((right, left)).or_else(|| clamped((left, right))) {
                    parts.into_iter().for_each(|part| reads[usize::from(part)] = Reads::Nothing);
                    reads[position] = Reads::Operands([u, a, 0], 2);
                    gates.push((position, Gate::TimesClamped));
                    continue;
                }
                let gate_of =
                    |(factor, a): (NodeId, NodeId)| match gates.contains(&(factor.into(), Gate::Sigmoid)) {
                        true => inner(factor, Operation::Binary(Binary::Div))
                            .map(|_| (factor, a, Gate::TimesSigmoid)),
                        false => inner(factor, Operation::Unary(Unary::NormalCdf))
                            .map(|_| (factor, a, Gate::TimesNormalCdf)),
                    };
                let Some((factor, a, kind)) = gate_of((right, left)).or_else(|| gate_of((left, right)))
                else {
                    continue;
                };
                let u = std::mem::replace(&mut reads[usize::from(factor)], Reads::Nothing).nodes()[0];
                reads[position] = Reads::Operands([u, a, 0], 2);
                gates.retain(|gate| gate.0 != usize::from(factor));
                gates.push((position, kind));
            }
            _ => {}
        }
    }
    let with_loop = |(position, kind): (usize, Gate)| dispatch!(nodes[position].dtype, T in ACCUMULATOR => Ok((position, gate::<T>(kind))));
    gates.into_iter().map(with_loop).collect()
}
