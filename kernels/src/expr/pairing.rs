//! Finds the products that the CPU can compute in the loop of their sum, which saves a pass over each tile.

use smallvec::{SmallVec, smallvec};

use super::{Binary, Formula, NodeId, Operation};

/// What the loop of a node reads.
#[derive(Clone, Copy)]
pub(crate) enum Reads {
    /// So many of the node's own.
    Operands([NodeId; 3], usize),
    FactorsAndAddend([NodeId; 3]),
    /// It is a product, and has no loop.
    Nothing,
}

impl Reads {
    pub(crate) fn nodes(&self) -> &[NodeId] {
        match self {
            Self::Operands(operands, count) => &operands[..*count],
            Self::FactorsAndAddend(operands) => operands,
            Self::Nothing => &[],
        }
    }
}

pub(crate) fn reads(formula: &Formula) -> SmallVec<[Reads; 8]> {
    let nodes = &formula.nodes;
    let mut uses: SmallVec<[usize; 8]> = smallvec![0; nodes.len()];
    for &used in nodes.iter().flat_map(|node| node.operands()).chain(&formula.outputs) {
        uses[usize::from(used)] += 1;
    }
    let mut reads = SmallVec::<[_; 8]>::new();
    for node in nodes {
        let [a, b, _] = node.operands;
        let is_sum = node.operation == Operation::Binary(Binary::Add) && node.dtype.is_float();
        let is_lone_product =
            |node: usize| nodes[node].operation == Operation::Binary(Binary::Mul) && uses[node] == 1;
        let mut terms = [(usize::from(a), b), (usize::from(b), a)].into_iter();
        let read = match terms.find(|&(product, _)| is_sum && is_lone_product(product)) {
            Some((product, addend)) => {
                reads[product] = Reads::Nothing;
                Reads::FactorsAndAddend([nodes[product].operands[0], nodes[product].operands[1], addend])
            }
            None => Reads::Operands(node.operands, node.operands().len()),
        };
        reads.push(read);
    }
    reads
}
