//! A row formula bound to arrays, with a loop and scratch memory chosen for each node.
//!
//! A slot names a value: slot `n` is node `n`, and a node with one value for each row has a second slot, past all the
//! nodes, for those values spread over a tile.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{
    super::{
        RowLayout,
        passes::{Pass, Passes, Reuse},
    },
    BlockShape, SHORTEST_IN_PLACE,
    loops::{Fold, LineLoop, OVERRUN},
    pairs::Pairs,
};
use crate::expr::{
    Formula, Operation,
    loops::{Loop, select},
    tiles::TILE,
};

/// A step over a tile.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Load(usize),
    /// Finds a value of an earlier pass.
    Recall(usize),
    Spread(usize),
    Compute(usize, Loop, [usize; 3]),
    /// With the slot of a tile, that of a value for each line, and perhaps that of a tile of factors.
    ComputeByLine(usize, LineLoop, [usize; 2], Option<usize>),
    /// A total, and the slot of its terms.
    Fold(usize, Fold, usize),
    /// A sum along lines, and the slots of its terms' factors.
    AddProducts(usize, [usize; 2]),
    /// An operand, and its slot.
    Store(usize, usize),
}

impl Action {
    pub(super) fn is_loop(self) -> bool {
        matches!(self, Self::Compute(..) | Self::ComputeByLine(..) | Self::Fold(..) | Self::AddProducts(..))
    }
}

/// A node with one value for each row, and its loop unless it is an input or a constant.
pub(super) type RowNode = (usize, Option<Loop>);

#[derive(Default)]
pub(super) struct BoundPass {
    pub(super) row_nodes: Vec<RowNode>,
    /// Operands, each with its node.
    pub(super) row_outputs: Vec<(usize, usize)>,
    pub(super) actions: Vec<Action>,
    pub(super) totals: Vec<(usize, Fold)>,
    /// By slot. A node that several passes compute has a register in each.
    pub(super) registers: Vec<Register>,
    /// The operands that it reads or writes whole, and that are worth fetching ahead.
    pub(super) streams: Vec<usize>,
}

/// Where a slot's values are kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Register {
    /// In bytes, from the start of the scratch memory.
    pub(super) offset: usize,
    /// If it holds a whole block rather than one tile, the size of an element.
    pub(super) held_size: usize,
    /// An array that has the values, or that will. Where a tile of it is dense, that stands in for the register.
    pub(super) operand: Option<usize>,
}

pub(super) struct RowProgram<'a> {
    pub(super) formula: &'a Formula,
    pub(super) layout: &'a RowLayout,
    pub(super) operands: &'a [Operand<'a>],
    pub(super) block: BlockShape,
    /// The most lines that a tile has, and the most elements in each.
    pub(super) tile: [usize; 2],
    /// The nodes that are the same everywhere, and the actions that are the same for every tile. A task does them once.
    pub(super) fixed: BoundPass,
    pub(super) passes: Vec<BoundPass>,
    /// Indexed by slot, as the latest pass left them.
    registers: Vec<Register>,
    pub(super) scratch_bytes: usize,
}

impl<'a> RowProgram<'a> {
    pub(super) fn new(
        formula: &'a Formula,
        layout: &'a RowLayout,
        operands: &'a [Operand<'a>],
        block: BlockShape,
        reuse: Reuse,
    ) -> Result<Self> {
        let (lines, line_len) =
            if layout.along_kept { (block.terms, block.rows) } else { (block.rows, block.terms) };
        let width = line_len.div_ceil(line_len.div_ceil(TILE)).next_multiple_of(64).min(line_len);
        let is_one_line = width < layout.inner_and_outer().0.len() && width >= SHORTEST_IN_PLACE;
        let mut program = Self {
            formula,
            layout,
            operands,
            block,
            tile: [if is_one_line { 1 } else { (TILE / width).min(lines) }, width],
            fixed: BoundPass::default(),
            passes: Vec::new(),
            registers: vec![Register::default(); 2 * formula.nodes.len()],
            scratch_bytes: 0,
        };
        let passes = Passes::new(formula, &layout.variations, reuse);
        for node in (0..formula.nodes.len()).filter(|&node| !passes.variations[node].within_row) {
            program.registers[node].offset = program.reserve(node, block.rows);
        }
        let (pairs, mut spare) =
            (Pairs::new(formula, &passes.variations, layout.along_kept, width), Vec::new());
        for pass in &passes.passes {
            let mut bound = program.bind_rows(&passes, pass)?;
            bound.actions = program.bind_elements(&passes, pass, &pairs, &bound.totals)?;
            program.assign_registers(&passes, &bound.actions, &mut spare);
            bound.streams = program.streams(&bound.actions);
            bound.registers = program.registers.clone();
            program.registers.iter_mut().filter(|one| one.held_size == 0).for_each(|one| one.operand = None);
            program.passes.push(bound);
        }
        program.fixed.registers = std::mem::take(&mut program.registers);
        Ok(program)
    }

    /// The offset of new scratch memory for `len` values of `node`.
    fn reserve(&mut self, node: usize, len: usize) -> usize {
        // An odd count of cache lines, so that registers fall in different cache sets.
        let lines = ((len + OVERRUN) * self.formula.nodes[node].dtype.size()).div_ceil(64) | 1;
        self.scratch_bytes += 64 * lines;
        self.scratch_bytes - 64 * lines
    }

    fn output(&self, output: usize) -> (usize, usize) {
        (self.formula.input_count + output, self.formula.outputs[output].into())
    }

    fn bind_rows(&mut self, passes: &Passes, pass: &Pass) -> Result<BoundPass> {
        let (mut bound, nodes) = (BoundPass::default(), &self.formula.nodes);
        for &node in &pass.row_nodes {
            let is_computed = !nodes[node].operands().is_empty();
            let list = if passes.variations[node].between_rows { &mut bound } else { &mut self.fixed };
            list.row_nodes.push((node, is_computed.then(|| select(self.formula, &nodes[node])).transpose()?));
        }
        bound.row_outputs = pass.row_outputs.iter().map(|&output| self.output(output)).collect();
        for &total in &pass.totals {
            if let Operation::Total(combiner) = nodes[total].operation {
                bound.totals.push((total, Fold { combiner, dtype: nodes[total].dtype }));
            }
        }
        Ok(bound)
    }

    fn bind_elements(
        &mut self,
        passes: &Passes,
        pass: &Pass,
        pairs: &Pairs<'_>,
        totals: &[(usize, Fold)],
    ) -> Result<Vec<Action>> {
        let formula = self.formula;
        // From the last node back, since one that shares its reader's loop has none of its own.
        let mut absorbed: Vec<_> = totals.iter().filter_map(|total| pairs.summed_product(total.0)).collect();
        let mut loops = Vec::new();
        for &node in pass.nodes.iter().rev() {
            if !absorbed.contains(&node) {
                let (own, shared) =
                    (node >= formula.input_count).then(|| pairs.loop_of(node)).transpose()?.unzip();
                absorbed.extend(shared.flatten());
                loops.push((node, own));
            }
        }

        let recalled = pass.recalled.iter().filter(|&&node| !self.is_fixed(passes, node));
        let mut actions: Vec<_> = recalled.map(|&node| Action::Recall(node)).collect();
        for (node, own) in loops.into_iter().rev() {
            match own {
                None if self.is_fixed(passes, node) => {
                    self.registers[node].offset = self.reserve(node, TILE);
                    self.fixed.actions.push(Action::Load(node));
                }
                None => actions.push(Action::Load(node)),
                Some(Action::Compute(_, run, read)) => {
                    let slots = read.map(|operand| self.tile_slot(passes, operand, &mut actions));
                    actions.push(Action::Compute(node, run, slots));
                }
                Some(by_line) => actions.push(by_line),
            }
        }
        for &(total, fold) in totals {
            let mut slot = |node: usize, operand: usize| {
                self.tile_slot(passes, formula.nodes[node].operands()[operand].into(), &mut actions)
            };
            let action = match pairs.summed_product(total) {
                Some(product) => Action::AddProducts(total, [slot(product, 0), slot(product, 1)]),
                None => Action::Fold(total, fold, slot(total, 0)),
            };
            actions.push(action);
        }
        for &output in &pass.outputs {
            let (operand, node) = self.output(output);
            let slot = self.tile_slot(passes, node, &mut actions);
            if actions.iter().any(|action| matches!(*action, Action::Compute(own, ..) | Action::ComputeByLine(own, ..) if own == slot)) {
                self.registers[slot].operand = Some(operand);
            }
            actions.push(Action::Store(operand, slot));
        }
        Ok(actions)
    }

    /// Whether `node` is an input that every tile has the same of, such as the gain of several short rows.
    fn is_fixed(&self, passes: &Passes, node: usize) -> bool {
        let has_whole_rows = !self.layout.along_kept && self.tile[1] == self.layout.len;
        node < self.formula.input_count && has_whole_rows && !passes.variations[node].between_rows
    }

    /// The slot that has `node` for each element of a tile, once `actions` have run.
    fn tile_slot(&mut self, passes: &Passes, node: usize, actions: &mut Vec<Action>) -> usize {
        let (variation, slot) = (passes.variations[node], self.formula.nodes.len() + node);
        if variation.within_row {
            return node;
        }
        let is_spread = |action: &Action| matches!(*action, Action::Spread(own) if own == node);
        if !actions.iter().chain(&self.fixed.actions).any(is_spread) {
            if self.registers[slot].offset == 0 {
                self.registers[slot].offset = self.reserve(node, TILE);
            }
            if variation.between_rows { actions } else { &mut self.fixed.actions }.push(Action::Spread(node));
        }
        slot
    }

    /// Gives each value of a pass memory of its own if it is held, and else a `spare` tile, as (size, offset).
    fn assign_registers(&mut self, passes: &Passes, actions: &[Action], spare: &mut Vec<(usize, usize)>) {
        let reads = |action: &Action, slot: usize| match *action {
            Action::Compute(_, _, slots) => slots.contains(&slot),
            Action::ComputeByLine(_, _, slots, factors) => slots.contains(&slot) || factors == Some(slot),
            Action::AddProducts(_, slots) => slots.contains(&slot),
            Action::Fold(_, _, own) | Action::Store(_, own) => own == slot,
            _ => false,
        };
        let mut lent = Vec::<usize>::new();
        for (position, action) in actions.iter().enumerate() {
            if let Action::Load(node) | Action::Compute(node, ..) | Action::ComputeByLine(node, ..) = *action
            {
                let size = self.formula.nodes[node].dtype.size();
                if let Action::Load(_) = action {
                    self.registers[node].operand = Some(node);
                }
                if passes.is_held[node] {
                    self.registers[node].held_size = size;
                    self.registers[node].offset = self.reserve(node, self.block.rows * self.block.terms);
                } else {
                    let found = spare.iter().rposition(|tile| tile.0 == size).map(|at| spare.remove(at).1);
                    self.registers[node].offset = found.unwrap_or_else(|| self.reserve(node, TILE));
                    lent.push(node);
                }
            }
            let is_done = |node: &mut usize| !actions[position + 1..].iter().any(|later| reads(later, *node));
            spare.extend(
                lent.extract_if(.., is_done)
                    .map(|node| (self.formula.nodes[node].dtype.size(), self.registers[node].offset)),
            );
        }
    }

    fn streams(&self, actions: &[Action]) -> Vec<usize> {
        /// Arrays with fewer elements are probably in cache.
        const SMALLEST_FETCHED: usize = 1 << 17;
        let is_stream = |&operand: &usize| {
            self.operands[operand].reach().len().min(self.operands[operand].len()) >= SMALLEST_FETCHED
                && self.layout.inner_and_outer().0.inner_stride(operand) == 1
        };
        let operand = |action: &Action| match *action {
            Action::Load(operand) | Action::Store(operand, _) => Some(operand),
            _ => None,
        };
        actions.iter().filter_map(operand).filter(is_stream).collect()
    }
}
