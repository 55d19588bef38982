//! A copy of an array in which some rows are combined with updates, with a result that never varies. The copy may be the
//! array itself, and then only those rows are written.

use std::{collections::HashMap, ops::Range};

use ndgraph_runtime::{
    Element, Operand, dispatch,
    fallible::{try_collect, try_vec},
};
use ndgraph_shape::{DType, Result, error};

use super::word;
use crate::{
    accumulate::{CompensatedSum, LONGEST_CHAIN},
    cpu::{
        Float, Real,
        parallel::{SharedSlice, for_each_range},
        try_with_scratch,
    },
    cuda::{ByValue, Divisor, Grid, IntoParameter, Launcher, Module, index_dtype},
    elementwise::map,
    expr::{Builder, Formula},
    launch, vectorized,
};

static SCATTER: Module = Module(&[include_str!("../expr/primitives.cuh"), include_str!("scatter.cu")]);

/// As in `scatter.cu`.
const CHUNK: usize = 32;
/// Each task on the CPU reads all of a batch's targets, so shorter rows do not repay sharing a batch.
const SHORTEST_SHARED_ROW: usize = 16;

/// `scatter.cu` numbers them in this order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScatterMode {
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

/// A scatter from `[batches, count, row_len]` to `[batches, rows, row_len]`. All batches share the `count` targets.
#[derive(Clone, Copy)]
pub struct Scatter {
    pub batches: usize,
    pub count: usize,
    pub rows: usize,
    pub row_len: usize,
    pub mode: ScatterMode,
}

/// `Scatter` in `scatter.cu`.
#[repr(C)]
#[derive(Clone, Copy)]
struct DeviceScatter {
    targets_and_order: [*mut u8; 2],
    numbers: [usize; 4],
}

/// The sums so far of the rows that have had many updates.
#[derive(Default)]
struct EarlierParts(HashMap<usize, Vec<CompensatedSum>>);

impl EarlierParts {
    /// Adds updates to the rows of `y`, which start with row `first`. `taken` counts those of each row.
    #[inline(always)]
    fn add<T: Real>(
        &mut self,
        first: usize,
        row_len: usize,
        targets: &[i64],
        updates: &[T],
        y: &mut [T],
        taken: &mut [u8],
    ) -> Result<()> {
        const { assert!(LONGEST_CHAIN == 1 << u8::BITS) };
        for (&target, update) in targets.iter().zip(updates.chunks_exact(row_len)) {
            let row = (target as usize).wrapping_sub(first);
            let Some(taken) = taken.get_mut(row) else { continue };
            let sums = &mut y[row * row_len..][..row_len];
            sums.iter_mut().zip(update).for_each(|(sum, &term)| *sum += term);
            *taken = taken.wrapping_add(1);
            if *taken == 0 {
                self.take(row, sums)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn take<T: Real>(&mut self, row: usize, part: &mut [T]) -> Result<()> {
        let rows = self.0.len() + 1;
        self.0
            .try_reserve(1)
            .map_err(|_| error!(Memory, "the sums of {rows} rows are too large to allocate"))?;
        let sums = self.0.entry(row).or_default();
        if sums.is_empty() {
            *sums = try_vec(CompensatedSum::default(), part.len())?;
        }
        for (sum, term) in sums.iter_mut().zip(part) {
            *sum = sum.plus(std::mem::replace(term, T::zero()).as_f64());
        }
        Ok(())
    }
}

fn copy(dtype: DType) -> Result<Formula> {
    let builder = Builder::default();
    builder.finish(&[builder.input(dtype)])
}

impl Scatter {
    /// Of `count` targets into an array of `len` elements.
    pub fn new([batches, rows]: [usize; 2], len: usize, count: usize, mode: ScatterMode) -> Self {
        Self { batches, count, rows, row_len: len.checked_div(batches * rows).unwrap_or(0), mode }
    }

    /// The dtype that gives the same bits as `dtype` does, so that fewer kernels serve.
    fn working_dtype(self, dtype: DType) -> DType {
        let is_signless = match self.mode {
            ScatterMode::Replace => true,
            ScatterMode::Add | ScatterMode::Mul => !dtype.is_float(),
            ScatterMode::Max | ScatterMode::Min => dtype == DType::Bool,
        };
        if is_signless { word(dtype.size()) } else { dtype }
    }

    /// Bools cannot be added.
    ///
    /// # Safety
    /// The operands must be host arrays of one dtype, arranged as `self` says, and dense but for `x`. Nothing else may
    /// use `y`.
    pub unsafe fn cpu(
        self,
        x: Operand<'_>,
        targets: &[i64],
        updates: Operand<'_>,
        y: Operand<'_>,
    ) -> Result<()> {
        let dtype = self.working_dtype(y.dtype());
        macro_rules! with {
            ($group:ident, $combine:expr) => {
                dispatch!(dtype, T in $group => self.combine::<T>(targets, updates.as_slice()?, y.as_mut_slice()?, $combine))
            };
        }
        // SAFETY: the caller's contract.
        unsafe {
            if x.address() != y.address() {
                map::cpu::run(&copy(y.dtype())?, &[x, y])?;
            }
            match (self.mode, dtype.is_float()) {
                (ScatterMode::Replace, _) => with!(WIDTH, |_, b| b),
                (ScatterMode::Add, false) => with!(WIDTH, T::wrapping_add),
                (ScatterMode::Mul, false) => with!(WIDTH, T::wrapping_mul),
                (ScatterMode::Max, false) => with!(INTEGER, T::max),
                (ScatterMode::Min, false) => with!(INTEGER, T::min),
                _ if dtype == DType::Float16 => {
                    self.combine_halves::<half::f16>(targets, updates.as_slice()?, y.as_mut_slice()?)
                }
                _ if dtype == DType::BFloat16 => {
                    self.combine_halves::<half::bf16>(targets, updates.as_slice()?, y.as_mut_slice()?)
                }
                _ => {
                    dispatch!(dtype, T in ACCUMULATOR => self.combine_reals::<T>(targets, updates.as_slice()?, y.as_mut_slice()?))
                }
            }
        }
    }

    fn combine_reals<T: Real>(self, targets: &[i64], updates: &[T], y: &mut [T]) -> Result<()> {
        match self.mode {
            ScatterMode::Replace => self.combine(targets, updates, y, |_, b| b),
            ScatterMode::Add if self.count > LONGEST_CHAIN => self.add_in_parts(targets, updates, y),
            ScatterMode::Add => self.combine(targets, updates, y, |a, b| a + b),
            ScatterMode::Mul => self.combine(targets, updates, y, |a, b| a * b),
            ScatterMode::Max => {
                self.combine(targets, updates, y, |a, b| if a > b || a.is_nan() { a } else { b })
            }
            ScatterMode::Min => {
                self.combine(targets, updates, y, |a, b| if a < b || a.is_nan() { a } else { b })
            }
        }
    }

    /// Widens only the rows that take an update, and rounds each once.
    fn combine_halves<T: Float<Wide = f32>>(self, targets: &[i64], updates: &[T], y: &mut [T]) -> Result<()> {
        let Self { batches, rows, row_len, .. } = self;
        let mut used = try_collect(targets.iter().map(|&target| target as usize).filter(|&row| row < rows))?;
        used.sort_unstable();
        used.dedup();
        if used.is_empty() || y.is_empty() {
            return Ok(());
        }
        let slot = |&target: &i64| used.binary_search(&(target as usize)).map_or(-1, |slot| slot as i64);
        let slots = try_collect(targets.iter().map(slot))?;
        let starts =
            (0..batches).flat_map(|batch| used.iter().map(move |row| (batch * rows + row) * row_len));
        let (mut table, mut terms) =
            (try_vec(0.0, batches * used.len() * row_len)?, try_vec(0.0, updates.len())?);
        T::widen_slice(updates, &mut terms);
        for (start, wide) in starts.clone().zip(table.chunks_exact_mut(row_len)) {
            T::widen_slice(&y[start..][..row_len], wide);
        }
        Self { rows: used.len(), ..self }.combine_reals(&slots, &terms, &mut table)?;
        for (start, wide) in starts.zip(table.chunks_exact(row_len)) {
            T::narrow_slice(wide, &mut y[start..][..row_len]);
        }
        Ok(())
    }

    fn combine<T: Element>(
        self,
        targets: &[i64],
        updates: &[T],
        y: &mut [T],
        combine: impl Fn(T, T) -> T + Sync,
    ) -> Result<()> {
        let (Self { count, rows, row_len, .. }, y) = (self, SharedSlice::new(y));
        self.for_each_share(&|batch, own| {
            let first = batch * rows;
            // SAFETY: shares are disjoint.
            let y = unsafe { y.part((first + own.start) * row_len..(first + own.end) * row_len) };
            for (update, &target) in updates[batch * count * row_len..].chunks_exact(row_len).zip(targets) {
                match ((target as usize).wrapping_sub(own.start), update) {
                    (row, _) if row >= own.len() => {}
                    (row, &[only]) => y[row] = combine(y[row], only),
                    (row, _) => {
                        y[row * row_len..].iter_mut().zip(update).for_each(|(y, &b)| *y = combine(*y, b))
                    }
                }
            }
            Ok(())
        })
    }

    /// Each time that a row has taken [`LONGEST_CHAIN`] updates, it moves to an exact sum and starts again from 0.
    fn add_in_parts<T: Real>(self, targets: &[i64], updates: &[T], y: &mut [T]) -> Result<()> {
        let (Self { count, rows, row_len, .. }, y) = (self, SharedSlice::new(y));
        self.for_each_share(&|batch, own| {
            let (first, updates) = (batch * rows, &updates[batch * count * row_len..]);
            // SAFETY: shares are disjoint.
            let y = unsafe { y.part((first + own.start) * row_len..(first + own.end) * row_len) };
            let mut parts = EarlierParts::default();
            try_with_scratch(own.len(), |taken: &mut [u8]| {
                taken.fill(0);
                match row_len {
                    1 => parts.add(own.start, 1, targets, updates, y, taken),
                    _ => vectorized!(parts.add(own.start, row_len, targets, updates, y, taken)),
                }
            })??;
            for (row, earlier) in parts.0 {
                for (sum, earlier) in y[row * row_len..].iter_mut().zip(earlier) {
                    *sum = T::of(earlier.plus(sum.as_f64()).value());
                }
            }
            Ok(())
        })
    }

    /// Runs `work` on ranges of the rows of each batch.
    fn for_each_share(self, work: &(dyn Fn(usize, Range<usize>) -> Result<()> + Sync)) -> Result<()> {
        let threads = if self.row_len < SHORTEST_SHARED_ROW { 1 } else { crate::cpu::parallel::threads() };
        let shares = threads.div_ceil(self.batches);
        let share_rows = self.rows.div_ceil(shares);
        for_each_range(self.batches * shares, self.count * self.row_len / shares, &|items| {
            for item in items {
                let bound = |share: usize| self.rows.min(share * share_rows);
                work(item / shares, bound(item % shares)..bound(item % shares + 1))?;
            }
            Ok(())
        })
    }

    pub fn cuda_workspace_bytes(self, dtype: DType) -> usize {
        if self.uses_atomics() {
            return self.table_bytes(dtype);
        }
        let chunks = if self.count > CHUNK { self.count.div_ceil(CHUNK) } else { 0 };
        self.batches * chunks * self.row_len * dtype.accumulator().size()
    }

    /// `order` sorts `targets` stably, unless it [`uses_atomics`](Self::uses_atomics). A target that is out of range is
    /// skipped. Bools cannot be added.
    ///
    /// # Safety
    /// The operands must be arranged as `self` says, and be dense and aligned but for `x`. They and an aligned
    /// workspace of [`Self::cuda_workspace_bytes`] must be prepared for the launcher's stream.
    pub unsafe fn cuda(
        self,
        launcher: &Launcher<'_>,
        [x, targets, updates]: [Operand<'_>; 3],
        order: Option<Operand<'_>>,
        y: Operand<'_>,
        partials: *mut u8,
    ) -> Result<()> {
        let Self { batches, count, rows, row_len, mode } = self;
        let (dtype, lanes) = (self.working_dtype(y.dtype()), if row_len.is_multiple_of(4) { 4 } else { 1 });
        let scatter = DeviceScatter {
            targets_and_order: [targets.address(), order.into_parameter()],
            numbers: [count, rows, row_len, mode as usize],
        };
        let (row_packs, chunks) = (row_len / lanes, count.div_ceil(CHUNK));
        let [threads, chunk_threads] = [count, chunks].map(|items| batches * items * row_packs);
        let index = index_dtype(threads, &[]);
        // SAFETY: the caller's contract.
        unsafe {
            // In a dry run no array has an address.
            if x.address() != y.address() || launcher.stream().is_none() {
                map::cuda::run(launcher, &copy(y.dtype())?, &[x, y])?;
            }
            if self.uses_atomics() {
                return self.by_atomics(launcher, dtype, [targets, updates, y], partials);
            }
            if chunks > 1 {
                launch!(
                    launcher,
                    SCATTER.combine_continued_runs[dtype, lanes, index],
                    Grid::covering(chunk_threads, 256),
                    (updates, partials, chunk_threads, Divisor::new(chunks), Divisor::new(row_packs), ByValue(scatter))
                )?;
            }
            launch!(
                launcher,
                SCATTER.scatter_runs[dtype, lanes, index],
                Grid::covering(threads, 256),
                (updates, partials, y, threads, Divisor::new(count), Divisor::new(row_packs), ByValue(scatter))
            )
        }
    }
}
