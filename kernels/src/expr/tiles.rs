//! The CPU's evaluator: a formula runs one primitive at a time over tiles that stay in the first-level cache.

use std::ops::Range;

use ndgraph_runtime::{Operand, dispatch};
use ndgraph_shape::{DType, LoopNest, Result};
use smallvec::{SmallVec, smallvec};

use super::{
    Formula, NodeId, Operation, gates,
    loops::{self, Loop, Tile},
    pairing::{Reads, reads},
};
use crate::cpu::{simd::prefetch_run, with_scratch};

/// The most elements evaluated at once.
pub(crate) const TILE: usize = 1024;
/// One cache line more than a tile of the widest dtype, so that registers fall in different cache sets.
const REGISTER_BYTES: usize = TILE * 8 + 64;
/// Arrays with fewer elements are probably in cache.
const SMALLEST_PREFETCHED: usize = 1 << 17;

/// A formula bound to arrays, with a loop and a register chosen for each node.
pub(crate) struct TileProgram<'a> {
    formula: &'a Formula,
    /// Operand `i` of the nest is `inputs[i]`.
    nest: &'a LoopNest,
    inputs: &'a [Operand<'a>],
    steps: SmallVec<[TileLoop; 8]>,
    registers: usize,
    /// The address and element size of each input that is worth prefetching, being large and read in order.
    streams: SmallVec<[(*mut u8, usize); 4]>,
    /// In how many pieces they are fetched: one for each node that is computed.
    pieces: usize,
}

#[derive(Clone, Copy)]
struct TileLoop {
    action: Action,
    register: usize,
}

#[derive(Clone, Copy)]
enum Action {
    /// The same in every tile, so its register is filled once and never reused.
    Splat(*const u8),
    /// An input that is the same throughout each long run, such as a channel's mean. Its register is never reused, and
    /// is filled only when the element changes.
    Repeat(usize),
    /// An input that is the same short row many times over, such as a bias. Its register is never reused. It holds a
    /// tile and one more row, and is filled only when the row changes.
    Cycle(usize),
    Load(usize),
    /// With the nodes that the loop reads.
    Compute(Loop, [NodeId; 3]),
    /// The same for nodes that are the same in every tile. It runs once, and its register is never reused.
    Once(Loop, [NodeId; 3]),
    /// A node that the loop of a later sum or gate computes.
    Skip,
}

impl Action {
    fn keeps_register(self) -> bool {
        matches!(self, Self::Splat(_) | Self::Once(..) | Self::Repeat(_) | Self::Cycle(_))
    }
}

/// Whether the operand repeats a short row for several tiles.
fn cycles(nest: &LoopNest, operand: usize) -> bool {
    let Some(level) = nest.depth().checked_sub(2) else { return false };
    let row = nest.inner_extent();
    row < TILE / 4
        && nest.inner_stride(operand) != 0
        && nest.stride(operand, level) == 0
        && nest.extents()[level] * row >= 4 * TILE
}

// SAFETY: the only pointers are to the formula's constants and to inputs, which are only read.
unsafe impl Sync for TileProgram<'_> {}

impl<'a> TileProgram<'a> {
    /// # Safety
    /// `inputs` must be readable host arrays of the formula's input dtypes, and `nest` must stay within them.
    pub(crate) unsafe fn new(
        formula: &'a Formula,
        nest: &'a LoopNest,
        inputs: &'a [Operand<'a>],
    ) -> Result<Self> {
        let mut reads = reads(formula);
        let gates = gates::join(formula, &mut reads)?;
        let mut last_use: SmallVec<[usize; 8]> = smallvec![0; formula.nodes.len()];
        for (position, read) in reads.iter().enumerate() {
            read.nodes().iter().for_each(|&operand| last_use[usize::from(operand)] = position);
        }
        formula.outputs.iter().for_each(|&output| last_use[usize::from(output)] = usize::MAX);

        let mut program = Self {
            formula,
            nest,
            inputs,
            steps: SmallVec::new(),
            registers: 0,
            streams: SmallVec::new(),
            pieces: 0,
        };
        let mut free = SmallVec::<[usize; 8]>::new();
        for (position, node) in formula.nodes.iter().enumerate() {
            let action = match node.operation {
                Operation::Constant(index) => {
                    Action::Splat((&raw const formula.constants[usize::from(index)]).cast())
                }
                // A reduction over an empty axis has no element to repeat, whatever the strides.
                Operation::Input(_) if nest.uniform_stride(position) == Some(0) && !nest.is_empty() => {
                    Action::Splat(inputs[position].address())
                }
                Operation::Input(_) if nest.inner_stride(position) == 0 && nest.inner_extent() > TILE => {
                    Action::Repeat(position)
                }
                Operation::Input(_) if node.dtype.size() < 8 && cycles(nest, position) => {
                    Action::Cycle(position)
                }
                Operation::Input(_) => Action::Load(position),
                _ => match reads[position] {
                    Reads::Operands(operands, _) => match gates.iter().find(|gate| gate.0 == position) {
                        Some(&(_, gate)) => Action::Compute(gate, operands),
                        None => Action::Compute(loops::select(formula, node)?, operands),
                    },
                    Reads::FactorsAndAddend(operands) => {
                        Action::Compute(loops::multiply_add(node.dtype)?, operands)
                    }
                    Reads::Nothing => {
                        program.steps.push(TileLoop { action: Action::Skip, register: 0 });
                        continue;
                    }
                },
            };
            let is_uniform = |&node: &NodeId| {
                matches!(program.steps[usize::from(node)].action, Action::Splat(_) | Action::Once(..))
            };
            let action = match action {
                Action::Compute(run, operands) if reads[position].nodes().iter().all(is_uniform) => {
                    Action::Once(run, operands)
                }
                other => other,
            };
            let reused = if action.keeps_register() { None } else { free.pop() };
            program.steps.push(TileLoop { action, register: reused.unwrap_or(program.registers) });
            program.registers += usize::from(reused.is_none());
            for operand in reads[position].nodes().iter().map(|&operand| usize::from(operand)) {
                let step = program.steps[operand];
                if last_use[operand] == position
                    && !step.action.keeps_register()
                    && !free.contains(&step.register)
                {
                    free.push(step.register);
                }
            }
        }
        program.pieces =
            program.steps.iter().filter(|step| matches!(step.action, Action::Compute(..))).count();
        // A lone loop keeps the memory busy by itself.
        if program.pieces > 1 && nest.len() >= SMALLEST_PREFETCHED {
            let dense = inputs.iter().enumerate().filter(|&(input, _)| nest.uniform_stride(input) == Some(1));
            program.streams.extend(dense.map(|(_, input)| (input.address(), input.dtype().size())));
        }
        Ok(program)
    }

    /// For a caller whose next tile need not follow the last.
    pub(crate) fn without_prefetching(mut self) -> Self {
        self.streams.clear();
        self
    }

    /// Lends `work` an evaluator with its own registers.
    pub(crate) fn with_evaluator(
        &self,
        work: &mut dyn FnMut(&mut Evaluator<'_>) -> Result<()>,
    ) -> Result<()> {
        with_scratch(self.registers * REGISTER_BYTES, |scratch: &mut [u8]| {
            let values = smallvec![std::ptr::null(); self.steps.len()];
            let mut evaluator = Evaluator {
                program: self,
                scratch: scratch.as_mut_ptr(),
                repeated: SmallVec::clone(&values),
                values,
            };
            for (position, step) in self.steps.iter().enumerate() {
                let (register, len) = (evaluator.register(position), self.nest.len().min(TILE));
                match step.action {
                    // SAFETY: `value` is one element of the node's dtype, and a register holds a tile.
                    Action::Splat(value) => unsafe {
                        copy_strided(self.formula.nodes[position].dtype, (value, 0), (register, 1), len)
                    },
                    Action::Once(run, operands) => {
                        let inputs = operands.map(|operand| evaluator.values[usize::from(operand)]);
                        // SAFETY: the operands that the loop reads have been filled, in registers of their own.
                        run(&unsafe { Tile::new(register, inputs, len) })?;
                    }
                    _ => continue,
                }
                evaluator.values[position] = register;
            }
            work(&mut evaluator)
        })
    }
}

pub(crate) struct Evaluator<'a> {
    program: &'a TileProgram<'a>,
    scratch: *mut u8,
    /// Where each node's tile is: in its register, or in an array.
    values: SmallVec<[*const u8; 8]>,
    /// For each [`Action::Repeat`] or [`Action::Cycle`], the element or the row that fills its register, or null.
    repeated: SmallVec<[*const u8; 8]>,
}

impl Evaluator<'_> {
    fn register(&self, node: usize) -> *mut u8 {
        self.scratch.wrapping_add(self.program.steps[node].register * REGISTER_BYTES)
    }

    /// Evaluates at most a tile of the nest's iterations. If the last node is computed and there is a `direct`
    /// address, that node is written there and not to its register.
    ///
    /// # Safety
    /// `direct` must have room for the tile and overlap no input.
    pub(crate) unsafe fn evaluate(
        &mut self,
        iterations: Range<usize>,
        direct: Option<*mut u8>,
    ) -> Result<()> {
        let program = self.program;
        debug_assert!(iterations.len() <= TILE && iterations.end <= program.nest.len());
        let place = TileStart::new(program.nest, &iterations);
        let (mut ahead, piece) = (iterations.len(), iterations.len().div_ceil(program.pieces.max(1)));
        for (position, (step, node)) in program.steps.iter().zip(&program.formula.nodes).enumerate() {
            let register = self.register(position);
            match step.action {
                Action::Splat(_) | Action::Once(..) | Action::Skip => {}
                Action::Load(input) if place.is_dense(input) => {
                    self.values[position] = program.inputs[input].at(place.offset(input));
                }
                Action::Repeat(input) if place.is_one_run => {
                    let element = program.inputs[input].at(place.offset(input));
                    if std::mem::replace(&mut self.repeated[position], element) != element {
                        // SAFETY: the nest stays within the input, and a register holds a tile.
                        unsafe { copy_strided(node.dtype, (element, 0), (register, 1), TILE) };
                    }
                    self.values[position] = register;
                }
                Action::Cycle(input) if place.stays_in_matrix(iterations.len()) => {
                    let (nest, size) = (program.nest, node.dtype.size());
                    let (row, len) =
                        (program.inputs[input].at(nest.run_offset(input, place.run)), nest.inner_extent());
                    if std::mem::replace(&mut self.repeated[position], row) != row {
                        for first in (0..TILE + len).step_by(len) {
                            let to = register.wrapping_add(first * size);
                            // SAFETY: the nest stays within the input, and a register holds two tiles of this dtype.
                            unsafe {
                                copy_strided(node.dtype, (row, nest.inner_stride(input)), (to, 1), len)
                            };
                        }
                    }
                    self.values[position] = register.wrapping_add(place.column * size);
                }
                Action::Load(input) | Action::Repeat(input) | Action::Cycle(input) => {
                    self.repeated[position] = std::ptr::null();
                    let (operand, step) = (program.inputs[input], program.nest.inner_stride(input));
                    program.nest.for_each_run(input, iterations.clone(), |run| {
                        let to = register.wrapping_add(run.position * node.dtype.size());
                        // SAFETY: the nest stays within the input, and the runs fill one tile.
                        unsafe { copy_strided(node.dtype, (operand.at(run.offset), step), (to, 1), run.len) };
                    });
                    self.values[position] = register;
                }
                Action::Compute(run, operands) => {
                    if !program.streams.is_empty() {
                        self.prefetch(iterations.start, ahead..ahead + piece, direct);
                        ahead += piece;
                    }
                    let output = direct.filter(|_| position + 1 == program.steps.len()).unwrap_or(register);
                    let inputs = operands.map(|operand| self.values[usize::from(operand)]);
                    // SAFETY: a node's operands were evaluated before it, and their registers are freed after it.
                    run(&unsafe { Tile::new(output, inputs, iterations.len()) })?;
                    self.values[position] = output;
                }
            }
        }
        Ok(())
    }

    /// Fetches `elements`, counted from the tile at iteration `start`. Most loops touch only registers, and would leave
    /// the memory idle.
    #[inline]
    fn prefetch(&self, start: usize, elements: Range<usize>, direct: Option<*mut u8>) {
        let TileProgram { formula, streams, .. } = self.program;
        let fetch = |tile: *mut u8, size: usize| {
            prefetch_run(tile.wrapping_add(elements.start * size), elements.len() * size)
        };
        for &(address, size) in streams {
            fetch(address.wrapping_add(start * size), size);
        }
        if let (Some(tile), Some(last)) = (direct, formula.nodes.last()) {
            fetch(tile, last.dtype.size());
        }
    }

    /// The tile of the formula's output `position`, from the last evaluation.
    pub(crate) fn output(&self, position: usize) -> *const u8 {
        self.values[usize::from(self.program.formula.outputs[position])]
    }
}

/// Where `iterations` start in `operand`, which is operand `position` of the nest, if they follow one another there.
pub(crate) fn dense_address(
    nest: &LoopNest,
    position: usize,
    operand: Operand<'_>,
    iterations: &Range<usize>,
) -> Option<*mut u8> {
    let place = TileStart::new(nest, iterations);
    place.is_dense(position).then(|| operand.at(place.offset(position)))
}

/// Where a tile starts in a nest. All operands share the division that finds it.
struct TileStart<'a> {
    nest: &'a LoopNest,
    run: usize,
    column: usize,
    /// Whether the tile lies within one run of the innermost loop.
    is_one_run: bool,
}

impl<'a> TileStart<'a> {
    #[inline(always)]
    fn new(nest: &'a LoopNest, iterations: &Range<usize>) -> Self {
        let inner = nest.inner_extent();
        let (run, column) = (iterations.start / inner, iterations.start % inner);
        Self { nest, run, column, is_one_run: column + iterations.len() <= inner }
    }

    /// Whether a tile of `len` lies within one run of the two innermost loops.
    #[inline(always)]
    fn stays_in_matrix(&self, len: usize) -> bool {
        let (rows, inner) = (self.nest.extents()[self.nest.depth() - 2], self.nest.inner_extent());
        self.run % rows * inner + self.column + len <= rows * inner
    }

    #[inline(always)]
    fn is_dense(&self, operand: usize) -> bool {
        let nest = self.nest;
        if self.is_one_run {
            nest.inner_stride(operand) == 1
        } else {
            nest.uniform_stride(operand) == Some(1)
        }
    }

    #[inline(always)]
    fn offset(&self, operand: usize) -> isize {
        self.nest.run_offset(operand, self.run) + self.column as isize * self.nest.inner_stride(operand)
    }
}

/// Copies `len` elements between two addresses, each given with its stride.
///
/// # Safety
/// Both must be valid for those elements, which must not overlap.
pub(crate) unsafe fn copy_strided(dtype: DType, from: (*const u8, isize), to: (*mut u8, isize), len: usize) {
    // SAFETY: the caller's contract; elements are moved as integers of their width.
    dispatch!(dtype, T in WIDTH => unsafe {
        let (source, target) = (from.0.cast::<T>(), to.0.cast::<T>());
        match (from.1, to.1) {
            (1, 1) => target.copy_from_nonoverlapping(source, len),
            (0, 1) => std::slice::from_raw_parts_mut(target, len).fill(*source),
            _ => (0..len as isize).for_each(|index| *target.offset(index * to.1) = *source.offset(index * from.1)),
        }
    })
}
