//! Choosing the loop of each node. Two nodes share one where they can, which saves a pass over each tile.

use ndgraph_shape::Result;

use super::{super::Variation, loops, program::Action};
use crate::{
    expr::{
        Binary, Formula, Operation,
        loops::{multiply_add, select},
    },
    reduce::Combiner,
};

/// Shorter lines are faster to spread a value over than to loop through one by one.
const SHORTEST_LINE: usize = 64;

pub(super) struct Pairs<'a> {
    formula: &'a Formula,
    /// Indexed by node: how it varies, and how often it is read or stored.
    variations: &'a [Variation],
    uses: Vec<usize>,
    /// As in the layout, and the length of a tile's lines.
    along_kept: bool,
    width: usize,
}

impl<'a> Pairs<'a> {
    pub(super) fn new(
        formula: &'a Formula,
        variations: &'a [Variation],
        along_kept: bool,
        width: usize,
    ) -> Self {
        let mut uses = vec![0; formula.nodes.len()];
        for &used in formula.nodes.iter().flat_map(|node| node.operands()).chain(&formula.outputs) {
            uses[usize::from(used)] += 1;
        }
        Self { formula, variations, uses, along_kept, width }
    }

    /// The last operand stands in for any that the node lacks.
    fn operands(&self, node: usize) -> [usize; 3] {
        let operands = self.formula.nodes[node].operands();
        [0, 1, 2].map(|position| operands[position.min(operands.len() - 1)].into())
    }

    fn is_float(&self, node: usize, binary: Binary) -> bool {
        let node = &self.formula.nodes[node];
        node.operation == Operation::Binary(binary) && node.dtype.is_float()
    }

    /// Whether `node` has a value for each element, which only one other node needs.
    fn is_lone(&self, node: usize) -> bool {
        self.uses[node] == 1 && self.variations[node].within_row
    }

    fn has_one_value_per_line(&self, node: usize) -> bool {
        let Variation { between_rows, within_row } = self.variations[node];
        between_rows && !within_row && !self.along_kept && self.width >= SHORTEST_LINE
    }

    /// The product that the loop of `total` computes too.
    pub(super) fn summed_product(&self, total: usize) -> Option<usize> {
        let [term, ..] = self.operands(total);
        let is_sum = self.formula.nodes[total].operation == Operation::Total(Combiner::Sum);
        (is_sum && !self.along_kept && self.is_lone(term) && self.is_float(term, Binary::Mul)).then_some(term)
    }

    /// The action that gives `result`: `node`, computed line by line, and perhaps multiplied by `factor`.
    fn by_line(&self, result: usize, node: usize, factor: Option<usize>) -> Option<Action> {
        let operands = self.formula.nodes[node].operands();
        let side = operands.iter().position(|&operand| self.has_one_value_per_line(operand.into()))?;
        let run = loops::by_line(&self.formula.nodes[node], side)?;
        Some(Action::ComputeByLine(result, run, [operands[1 - side].into(), operands[side].into()], factor))
    }

    /// The action that computes `node`, with nodes in place of slots, and the operand that it computes on the way.
    pub(super) fn loop_of(&self, node: usize) -> Result<(Action, Option<usize>)> {
        if let Some(action) = self.by_line(node, node, None) {
            return Ok((action, None));
        }
        let [a, b, c] = self.operands(node);
        for (inner, other) in [(a, b), (b, a)].into_iter().filter(|pair| self.is_lone(pair.0)) {
            let scales = self.is_float(node, Binary::Mul) && self.variations[other].within_row;
            if let Some(action) = self.by_line(node, inner, Some(other)).filter(|_| scales) {
                return Ok((action, Some(inner)));
            }
            if self.is_float(node, Binary::Add)
                && self.is_float(inner, Binary::Mul)
                && self.by_line(inner, inner, None).is_none()
            {
                let ([left, right, _], run) =
                    (self.operands(inner), multiply_add(self.formula.nodes[node].dtype)?);
                return Ok((Action::Compute(node, run, [left, right, other]), Some(inner)));
            }
        }
        Ok((Action::Compute(node, select(self.formula, &self.formula.nodes[node])?, [a, b, c]), None))
    }
}
