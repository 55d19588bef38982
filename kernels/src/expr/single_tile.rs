//! A formula on arrays so small that setting up the tile evaluator would take longer than the arithmetic.

use ndgraph_runtime::Operand;
use ndgraph_shape::{Order, Result};

use super::{
    Formula, Operation,
    loops::{self, Tile},
    tiles::copy_strided,
};
use crate::cpu::with_scratch;

const MOST_ELEMENTS: usize = 128;
const MOST_NODES: usize = 16;

/// Whether there is one output, the last node, and every operand is a scalar or is small and dense like it.
#[inline]
pub(crate) fn fits(formula: &Formula, inputs: &[Operand<'_>], outputs: &[Operand<'_>]) -> bool {
    let ([output], last) = (outputs, formula.nodes.len() - 1) else { return false };
    let is_like_output = |operand: &Operand<'_>| operand.len() == output.len() && operand.is_dense(Order::C);
    output.len() <= MOST_ELEMENTS
        && last < MOST_NODES
        && formula.outputs[0] == last as u16
        && is_like_output(output)
        && inputs.iter().all(|input| input.len() == 1 || is_like_output(input))
}

/// # Safety
/// As for [`crate::elementwise::map::cpu::run`], with operands that pass [`fits`].
pub(crate) unsafe fn run(formula: &Formula, inputs: &[Operand<'_>], output: Operand<'_>) -> Result<()> {
    with_scratch(MOST_NODES * MOST_ELEMENTS, |registers: &mut [u64]| {
        let (registers, len) = (registers.as_mut_ptr(), output.len());
        let mut values = [std::ptr::null::<u8>(); MOST_NODES];
        let is_in_place = inputs.iter().any(|input| input.address() == output.address());
        for (position, node) in formula.nodes.iter().enumerate() {
            let is_last = position + 1 == formula.nodes.len();
            let target = if is_last && !is_in_place {
                output.address()
            } else {
                registers.wrapping_add(position * MOST_ELEMENTS).cast()
            };
            // SAFETY: each node has `len` elements of its own, and reads only those of earlier nodes.
            values[position] = unsafe {
                let splat = |value| copy_strided(node.dtype, (value, 0), (target, 1), len);
                match node.operation {
                    Operation::Input(_) if inputs[position].len() == len => {
                        values[position] = inputs[position].address();
                        continue;
                    }
                    Operation::Input(_) => splat(inputs[position].address()),
                    Operation::Constant(index) => {
                        splat((&raw const formula.constants[usize::from(index)]).cast())
                    }
                    _ => {
                        let operands = node.operands.map(|operand| values[usize::from(operand)]);
                        loops::select(formula, node)?(&Tile::new(target, operands, len))?;
                    }
                }
                target
            };
        }
        let result = values[formula.nodes.len() - 1];
        if result != output.address() {
            // SAFETY: it has `len` elements of the output's dtype, in a register or in an input.
            unsafe { output.address().copy_from(result, len * output.dtype().size()) };
        }
        Ok(())
    })
}
