//! A formula over one row, printed into the kernel that reads its result.

use ndgraph_runtime::{Operand, cuda::KernelKey};
use ndgraph_shape::{Order, ShapeInfo};
use smallvec::SmallVec;

use super::{
    super::{
        RowFormula, Variation,
        passes::{Passes, Reuse},
    },
    print::{Coverage, Printer},
};
use crate::{cuda::lanes_dividing, expr::print::PRIMITIVES};

/// Every block repeats the work, which must stay less than a launch.
const MOST_ELEMENTS: usize = 16 << 10;
const MOST_NODES: usize = 48;
const MOST_INPUTS: usize = 6;
/// A thread's packs share its registers with those of the kernel around it.
const MOST_PACKS: usize = 4;

#[derive(Clone, Copy)]
pub struct Prologue<'a> {
    formula: &'a RowFormula,
    operands: &'a [Operand<'a>],
}

impl<'a> Prologue<'a> {
    /// Whether `formula` computes one short, dense row, from others like it and from scalars.
    pub fn suits(formula: &RowFormula, operands: &[&ShapeInfo]) -> bool {
        let (inner, len) = (&formula.formula, formula.shape.iter().product());
        let is_row = |info: &ShapeInfo| info.len() == len && info.is_dense(Order::C);
        len == formula.count(formula.axes)
            && (2..=MOST_ELEMENTS).contains(&len)
            && (1..=MOST_INPUTS).contains(&inner.input_count)
            && inner.node_count() <= MOST_NODES
            && !inner.can_fault()
            && matches!(operands[inner.input_count..], [output] if is_row(output))
            && operands.iter().all(|info| is_row(info) || info.reach().len() == 1)
    }

    /// `operands` are the inputs and then the output, and they must [suit](Self::suits).
    pub fn new(formula: &'a RowFormula, operands: &'a [Operand<'a>]) -> Self {
        Self { formula, operands }
    }

    pub fn has_totals(&self) -> bool {
        self.formula.totals().next().is_some()
    }

    /// The kernel's `Prologue` parameter.
    pub(crate) fn words(&self) -> SmallVec<[u64; 16]> {
        let inputs =
            self.operands[..self.operands.len() - 1].iter().map(|input| input.address().addr() as u64);
        inputs.chain(self.formula.formula.constant_words().iter().copied()).collect()
    }

    /// What prints `Prologue<true>`, and a key for that. A block has `threads`, and needs `wanted` elements.
    pub(crate) fn source(&self, threads: usize, wanted: usize) -> (KernelKey, impl Fn() -> String) {
        let (Self { formula, operands }, has_totals) = (*self, self.has_totals());
        let (len, is_row) = (formula.count(formula.axes), |operand: &Operand<'_>| operand.reach().len() > 1);
        let widest = |row: &Operand<'_>| {
            lanes_dividing(len | (row.address().addr() / row.dtype().size()), row.dtype())
        };
        let lanes = operands.iter().filter(|operand| is_row(operand)).map(widest).fold(8, usize::min);
        let packs = if has_totals { len } else { wanted }.div_ceil(lanes * threads).next_power_of_two();
        let (coverage, reuse, packs) = match packs {
            ..=MOST_PACKS => (Coverage::HeldRow, Reuse::Narrowest, packs),
            _ => (Coverage::LongRow, Reuse::Nothing, MOST_PACKS),
        };
        let mut key = KernelKey::from_slice(&[lanes as u64, packs as u64, coverage.key()]);
        formula.formula.extend_key(&mut key);
        key.push(operands.iter().fold(0, |rows, operand| rows << 1 | u64::from(is_row(operand))));
        let print = move || {
            // Inputs that differ between rows are all asked for before any is used.
            let variation =
                |operand| Variation { between_rows: is_row(operand), within_row: is_row(operand) };
            let passes =
                Passes::new(&formula.formula, &Vec::from_iter(operands.iter().map(variation)), reuse);
            format!(
                "{PRIMITIVES}namespace prologue {{\n{}{}constexpr int LANES = {lanes}, PACKS = {packs};\n\
                 constexpr bool HAS_TOTALS = {has_totals};\n{}}}\n\
                 template <> struct Prologue<true> : prologue::Printed {{}};\n",
                include_str!("share.cuh"),
                Printer { formula, passes: &passes, repeated: 0, coverage, packs }.print(),
                include_str!("prologue.cuh")
            )
        };
        (key, print)
    }
}
