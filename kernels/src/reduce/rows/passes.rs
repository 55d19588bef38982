//! Cutting a row formula into passes. A node belongs to pass `n` if `n` totals in turn lead up to it.

use super::Variation;
use crate::expr::{Formula, NodeId, Operation};

/// What a pass does with a value that an earlier one computed for each element.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    /// Computes it again from the inputs.
    Nothing,
    /// Reads it from where it is held.
    Everything,
    /// The same, but a widened value is widened again, which takes fewer registers.
    Narrowest,
}

#[derive(Default)]
pub(super) struct Pass {
    /// The nodes with one value for each row that come first, and the outputs that are among them.
    pub(super) row_nodes: Vec<usize>,
    pub(super) row_outputs: Vec<usize>,
    /// For each element: the held nodes that it reads, those that it loads or computes, and the outputs that it stores.
    pub(super) recalled: Vec<usize>,
    pub(super) nodes: Vec<usize>,
    pub(super) outputs: Vec<usize>,
    /// The totals that it gives the next pass.
    pub(super) totals: Vec<usize>,
}

impl Pass {
    pub(super) fn visits_elements(&self) -> bool {
        !self.totals.is_empty() || !self.outputs.is_empty()
    }
}

pub(super) struct Passes {
    pub(super) passes: Vec<Pass>,
    /// By node.
    pub(super) variations: Vec<Variation>,
    /// Indexed by node: whether a later pass recalls it.
    pub(super) is_held: Vec<bool>,
}

impl Passes {
    /// `operands` has the variation of each input and output.
    pub(super) fn new(formula: &Formula, operands: &[Variation], reuse: Reuse) -> Self {
        let (nodes, mut passes) = (&formula.nodes, vec![Pass::default()]);
        let (mut variations, mut depths) = (Vec::<Variation>::new(), Vec::<usize>::new());
        for (position, node) in nodes.iter().enumerate() {
            let sources = || node.operands().iter().map(|&operand| usize::from(operand));
            let mut depth = sources().map(|operand| depths[operand]).max().unwrap_or(0);
            let variation = match node.operation {
                Operation::Input(_) => operands[position],
                Operation::Total(_) => Variation { between_rows: true, within_row: false },
                _ => Variation {
                    between_rows: sources().any(|operand| variations[operand].between_rows),
                    within_row: sources().any(|operand| variations[operand].within_row),
                },
            };
            if let Operation::Total(_) = node.operation {
                passes[depth].totals.push(position);
                depth += 1;
                passes.resize_with(passes.len().max(depth + 1), Pass::default);
            } else if !variation.within_row {
                passes[depth].row_nodes.push(position);
            }
            variations.push(variation);
            depths.push(depth);
        }
        for (output, &node) in formula.outputs.iter().enumerate() {
            let pass = &mut passes[depths[usize::from(node)]];
            match operands[formula.input_count + output].within_row {
                true => pass.outputs.push(output),
                false => pass.row_outputs.push(output),
            }
        }

        let is_widening = |node: usize| {
            let is_narrower =
                |&from: &NodeId| nodes[usize::from(from)].dtype.size() < nodes[node].dtype.size();
            nodes[node].operation == Operation::Cast && nodes[node].operands().iter().all(is_narrower)
        };
        let (mut is_at_hand, mut is_held) = (vec![false; nodes.len()], vec![false; nodes.len()]);
        for pass in &mut passes {
            let terms = pass.totals.iter().map(|&total| nodes[total].operands()[0]);
            let roots: Vec<_> =
                terms.chain(pass.outputs.iter().map(|&output| formula.outputs[output])).collect();
            let is_needed =
                formula.needed_by(&roots, |node| is_at_hand[node] || !variations[node].within_row);
            for node in (0..nodes.len()).filter(|&node| is_needed[node] && variations[node].within_row) {
                if is_at_hand[node] {
                    pass.recalled.push(node);
                    is_held[node] = true;
                } else {
                    pass.nodes.push(node);
                    is_at_hand[node] =
                        reuse == Reuse::Everything || reuse == Reuse::Narrowest && !is_widening(node);
                }
            }
        }
        Self { passes, variations, is_held }
    }
}
