//! Running a bound row formula on blocks of rows.

use std::ops::Range;

use ndgraph_shape::{LoopNest, Result};

use super::{
    loops,
    program::{Action, BoundPass, Register, RowProgram},
};
use crate::{
    cpu::{simd::prefetch_run, with_scratch},
    expr::{Operation, loops::Tile, tiles::copy_strided},
};

/// A rectangle of iterations of the outer and inner loops.
#[derive(Clone)]
struct Area {
    lines: Range<usize>,
    columns: Range<usize>,
}

impl Area {
    fn extents(&self) -> [usize; 2] {
        [self.lines.len(), self.columns.len()]
    }

    fn len(&self) -> usize {
        self.lines.len() * self.columns.len()
    }
}

/// The elements that come next, which are fetched a piece after each loop. Most loops touch only registers, and would
/// leave the memory idle.
struct Ahead {
    /// What is left of them starts at `column` of the first line.
    area: Area,
    column: usize,
    piece: usize,
}

/// An operand's address and element size, and the one step that the inner loops take through it, and the outer ones.
#[derive(Clone, Copy)]
struct Steps {
    first: *mut u8,
    size: usize,
    inner: Option<isize>,
    outer: Option<isize>,
}

pub(super) struct Evaluator<'a> {
    program: &'a RowProgram<'a>,
    inner: &'a LoopNest,
    outer: &'a LoopNest,
    scratch: *mut u8,
    /// Indexed by slot: where its values are.
    values: Vec<*mut u8>,
    /// By operand.
    steps: Vec<Steps>,
    /// The operands that are fetched ahead.
    streams: Vec<usize>,
    ahead: Ahead,
}

impl<'a> Evaluator<'a> {
    /// Lends `work` an evaluator with its own registers.
    ///
    /// # Safety
    /// The program's operands must be as [`RowFormula::run`](super::RowFormula::run) wants them. `work` must ask only
    /// for blocks of the program's shape, which no other task is writing.
    pub(super) unsafe fn with(
        program: &'a RowProgram<'a>,
        work: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        with_scratch(program.scratch_bytes, |scratch: &mut [u8]| {
            let (inner, outer) = program.layout.inner_and_outer();
            let steps = program.operands.iter().enumerate().map(|(position, operand)| Steps {
                first: operand.address(),
                size: operand.dtype().size(),
                inner: inner.uniform_stride(position),
                outer: outer.uniform_stride(position),
            });
            let mut evaluator = Self {
                program,
                inner,
                outer,
                scratch: scratch.as_mut_ptr(),
                values: vec![std::ptr::null_mut(); program.fixed.registers.len()],
                steps: steps.collect(),
                streams: program.passes.iter().flat_map(|pass| pass.streams.iter().copied()).collect(),
                ahead: Ahead { area: Area { lines: 0..0, columns: 0..0 }, column: 0, piece: 0 },
            };
            for (value, register) in evaluator.values.iter_mut().zip(&program.fixed.registers) {
                *value = evaluator.scratch.wrapping_add(register.offset);
            }
            evaluator.row_nodes(&program.fixed, &(0..program.block.rows))?;
            evaluator
                .elements(&program.fixed, &Area { lines: 0..program.tile[0], columns: 0..program.tile[1] })?;
            work(&mut evaluator)
        })
    }

    fn area(&self, rows: Range<usize>, terms: Range<usize>) -> Area {
        match self.program.layout.along_kept {
            true => Area { lines: terms, columns: rows },
            false => Area { lines: rows, columns: terms },
        }
    }

    /// Runs every pass over `rows`.
    pub(super) fn whole_rows(&mut self, rows: Range<usize>) -> Result<()> {
        let (program, layout) = (self.program, self.program.layout);
        // Across memory, the next block is too large to wait in cache.
        if !layout.along_kept {
            self.look_ahead(
                self.area(rows.end..layout.rows.min(rows.end + rows.len()), 0..layout.len),
                &program.passes,
            );
        }
        let block = self.area(rows.clone(), 0..layout.len);
        program.passes.iter().try_for_each(|pass| {
            self.row_nodes(pass, &rows)?;
            self.store_rows(pass, &rows);
            if layout.along_kept {
                self.look_ahead_within(&block, pass);
            }
            self.start_totals(pass, rows.len());
            self.elements(pass, &block)
        })
    }

    /// Runs one pass over `terms` of `rows`. `place` gives the address of a total's partial results for a split, and
    /// the first split has the finished totals of earlier passes.
    pub(super) fn split(
        &mut self,
        position: usize,
        rows: &Range<usize>,
        terms: Range<usize>,
        split: usize,
        place: &dyn Fn(usize, usize) -> *mut u8,
    ) -> Result<()> {
        let passes = &self.program.passes[..=position];
        for (earlier, pass) in passes.iter().enumerate() {
            self.row_nodes(pass, rows)?;
            for &(total, _) in &pass.totals {
                self.values[total] = place(total, if earlier < position { 0 } else { split });
            }
        }
        let (pass, block) = (&passes[position], self.area(rows.clone(), terms));
        if split == 0 {
            self.store_rows(pass, rows);
        }
        self.look_ahead_within(&block, pass);
        self.start_totals(pass, rows.len());
        self.elements(pass, &block)
    }

    fn start_totals(&self, pass: &BoundPass, rows: usize) {
        // SAFETY: a total has room for the rows of a block.
        pass.totals.iter().for_each(|&(total, fold)| unsafe { fold.start(self.values[total], rows) });
    }

    fn row_nodes(&self, pass: &BoundPass, rows: &Range<usize>) -> Result<()> {
        let RowProgram { formula, layout, .. } = self.program;
        for &(position, run) in &pass.row_nodes {
            let (node, register) = (&formula.nodes[position], self.values[position]);
            // SAFETY: each of these nodes has room for the rows of a block, and its operands came before it.
            unsafe {
                match (run, node.operation) {
                    (Some(run), _) => {
                        let read = node.operands();
                        let inputs = [0, 1, 2]
                            .map(|at| self.values[usize::from(read[at.min(read.len() - 1)])].cast_const());
                        run(&Tile::new(register, inputs, rows.len()))?;
                    }
                    (None, Operation::Constant(index)) => {
                        let constant = (&raw const formula.constants[usize::from(index)]).cast();
                        copy_strided(node.dtype, (constant, 0), (register, 1), rows.len());
                    }
                    (None, _) => self.copy_line(position, &layout.kept, 0, rows, register),
                }
            }
        }
        Ok(())
    }

    fn store_rows(&self, pass: &BoundPass, rows: &Range<usize>) {
        for &(operand, node) in &pass.row_outputs {
            // SAFETY: the node has a value for each of the rows, which are this task's.
            unsafe { self.copy_line(operand, &self.program.layout.kept, 0, rows, self.values[node]) };
        }
    }

    fn elements(&mut self, pass: &BoundPass, block: &Area) -> Result<()> {
        let ([tile_lines, tile_width], mut done) = (self.program.tile, 0);
        for line in block.lines.clone().step_by(tile_lines).filter(|_| !pass.actions.is_empty()) {
            for column in block.columns.clone().step_by(tile_width) {
                let tile = Area {
                    lines: line..block.lines.end.min(line + tile_lines),
                    columns: column..block.columns.end.min(column + tile_width),
                };
                let (first_row, has_new_rows) = match self.program.layout.along_kept {
                    true => (0, done == 0),
                    false => (line - block.lines.start, column == block.columns.start),
                };
                for &action in &pass.actions {
                    if has_new_rows || !matches!(action, Action::Spread(_)) {
                        // SAFETY: the tile is in this task's block, and the actions are in the program's order.
                        unsafe { self.act(action, &pass.registers, &tile, done, first_row)? };
                    }
                }
                done += tile.len();
            }
        }
        Ok(())
    }

    /// The tile has `done` elements and `first_row` rows before it in its block.
    ///
    /// # Safety
    /// The slots that `action` reads must have their values for `tile`, which no other task is writing.
    #[inline(always)]
    unsafe fn act(
        &mut self,
        action: Action,
        registers: &[Register],
        tile: &Area,
        done: usize,
        first_row: usize,
    ) -> Result<()> {
        let RowProgram { formula, layout, .. } = self.program;
        let of_rows =
            |node: usize| self.values[node].wrapping_add(first_row * formula.nodes[node].dtype.size());
        let in_array = |node: usize| self.dense_address(registers[node].operand?, tile);
        let in_scratch = |node: usize| {
            self.scratch.wrapping_add(registers[node].offset + done * registers[node].held_size)
        };
        let place = |node: usize| in_array(node).unwrap_or_else(|| in_scratch(node));
        // SAFETY: the caller's contract. A register holds a tile, and is lent to no other value while it is read.
        unsafe {
            match action {
                Action::Load(node) => {
                    self.values[node] = in_array(node).unwrap_or_else(|| {
                        self.copy_tile(node, tile, in_scratch(node));
                        in_scratch(node)
                    });
                }
                Action::Recall(node) => self.values[node] = place(node),
                Action::Spread(node) => {
                    let register = self.values[formula.nodes.len() + node];
                    loops::spread(
                        formula.nodes[node].dtype,
                        register,
                        of_rows(node),
                        tile.extents(),
                        layout.along_kept,
                    );
                }
                Action::Compute(node, run, slots) => {
                    let output = place(node);
                    run(&Tile::new(output, slots.map(|slot| self.values[slot].cast_const()), tile.len()))?;
                    self.values[node] = output;
                }
                Action::ComputeByLine(node, run, [elements, rows], factors) => {
                    let output = place(node);
                    let factors = factors.map(|slot| self.values[slot].cast_const());
                    run(output, self.values[elements], of_rows(rows), factors, tile.extents());
                    self.values[node] = output;
                }
                Action::Fold(total, fold, terms) => {
                    fold.add(
                        of_rows(total),
                        self.values[terms],
                        tile.lines.len(),
                        tile.columns.len(),
                        layout.along_kept,
                    );
                }
                Action::AddProducts(total, factors) => {
                    let factors = [self.values[factors[0]].cast_const(), self.values[factors[1]]];
                    loops::add_products(formula.nodes[total].dtype, of_rows(total), factors, tile.extents())?;
                }
                Action::Store(operand, slot)
                    if self.dense_address(operand, tile) == Some(self.values[slot]) => {}
                Action::Store(operand, slot) => self.copy_tile(operand, tile, self.values[slot]),
            }
        }
        if action.is_loop() && !self.streams.is_empty() {
            self.fetch(self.ahead.piece);
        }
        Ok(())
    }

    /// Where `tile` starts in `operand`, if its elements follow one another there.
    #[inline(always)]
    fn dense_address(&self, operand: usize, tile: &Area) -> Option<*mut u8> {
        let Steps { inner, outer, .. } = self.steps[operand];
        let is_within_run = || {
            let run = self.inner.inner_extent();
            self.inner.inner_stride(operand) == 1 && tile.columns.start % run + tile.columns.len() <= run
        };
        let is_dense = (tile.lines.len() == 1 || outer == Some(tile.columns.len() as isize))
            && (inner == Some(1) || is_within_run());
        is_dense.then(|| self.address(operand, tile.lines.start, tile.columns.start))
    }

    #[inline(always)]
    fn address(&self, operand: usize, line: usize, column: usize) -> *mut u8 {
        let Steps { first, size, inner, outer } = self.steps[operand];
        let offset = match (outer, inner) {
            (Some(outer), Some(inner)) => line as isize * outer + column as isize * inner,
            _ => self.outer.offset(operand, line) + self.inner.offset(operand, column),
        };
        first.wrapping_offset(offset * size as isize)
    }

    /// Copies `tile` from an input to `register`, or from there to an output.
    ///
    /// # Safety
    /// `register` must hold a tile.
    unsafe fn copy_tile(&self, operand: usize, tile: &Area, register: *mut u8) {
        let line_bytes = tile.columns.len() * self.program.operands[operand].dtype().size();
        for (index, line) in tile.lines.clone().enumerate() {
            let (origin, register) =
                (self.outer.offset(operand, line), register.wrapping_add(index * line_bytes));
            // SAFETY: the caller's contract.
            unsafe { self.copy_line(operand, self.inner, origin, &tile.columns, register) };
        }
    }

    /// The same for `iterations` of `nest`, which starts at `origin` in the operand.
    ///
    /// # Safety
    /// `register` must hold as many elements.
    #[inline(always)]
    unsafe fn copy_line(
        &self,
        position: usize,
        nest: &LoopNest,
        origin: isize,
        iterations: &Range<usize>,
        register: *mut u8,
    ) {
        let (operand, step) = (self.program.operands[position], nest.inner_stride(position));
        let copy = |offset: isize, before: usize, len: usize| {
            let (array, register) =
                (operand.at(origin + offset), register.wrapping_add(before * operand.dtype().size()));
            // SAFETY: the nests stay within the operand, and the runs add up to the iterations.
            unsafe {
                match position < self.program.formula.input_count {
                    true => copy_strided(operand.dtype(), (array, step), (register, 1), len),
                    false => copy_strided(operand.dtype(), (register, 1), (array, step), len),
                }
            }
        };
        match nest.depth() {
            1 => copy(iterations.start as isize * step, 0, iterations.len()),
            _ => {
                nest.for_each_run(position, iterations.clone(), |run| copy(run.offset, run.position, run.len))
            }
        }
    }

    /// Plans to fetch `area` while `passes` go over one like it.
    fn look_ahead(&mut self, mut area: Area, passes: &[BoundPass]) {
        let loops: usize =
            passes.iter().map(|pass| pass.actions.iter().filter(|action| action.is_loop()).count()).sum();
        let piece = (self.program.tile[0] * self.program.tile[1]).div_ceil(loops.max(1));
        // Short lines that follow one another are fetched as one.
        let is_dense = |&operand: &usize| {
            let Steps { inner, outer, .. } = self.steps[operand];
            (inner, outer) == (Some(1), Some(area.columns.len() as isize))
        };
        if area.len() > 0 && self.streams.iter().all(is_dense) {
            area.columns.end = area.columns.start + area.len();
            area.lines.end = area.lines.start + 1;
        }
        self.ahead = Ahead { column: area.columns.start, area, piece };
    }

    /// Plans to stay two tiles ahead of `pass` as it goes over `block`.
    fn look_ahead_within(&mut self, block: &Area, pass: &BoundPass) {
        self.streams.clone_from(&pass.streams);
        self.look_ahead(block.clone(), std::slice::from_ref(pass));
        self.fetch(2 * self.program.tile[0] * self.program.tile[1]);
    }

    fn fetch(&mut self, mut count: usize) {
        while count > 0 && self.ahead.area.len() > 0 {
            let Ahead { area: Area { lines, columns }, column, .. } = &self.ahead;
            let len = count.min(columns.end - column);
            for &operand in &self.streams {
                prefetch_run(self.address(operand, lines.start, *column), len * self.steps[operand].size);
            }
            count -= len;
            self.ahead.column += len;
            if self.ahead.column == self.ahead.area.columns.end {
                self.ahead.column = self.ahead.area.columns.start;
                self.ahead.area.lines.start += 1;
            }
        }
    }
}
