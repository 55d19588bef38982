//! Copies of rows or single elements that indices pick. Data moves by width, whatever its dtype.

use ndgraph_runtime::{Element, Operand};
use ndgraph_shape::{Extents, LoopNest, MAX_RANK, Result, ShapeInfo, Strides};

use super::{locate, word};
use crate::{
    Integers,
    cpu::parallel::for_each_rows,
    cuda::{
        ByValue, DeviceIntegers, DeviceNest, Divisor, Entry, Grid, Launcher, Module, Parameter, WARP,
        index_dtype, lanes_dividing,
    },
    launch,
};

static GATHER: Module = Module(&[include_str!("locate.cuh"), include_str!("gather.cu")]);

const PACKS_PER_THREAD: usize = 4;

/// A gather from `[batches, ..indexed, row_len]` to `[batches, tuples, row_len]`, where a tuple holds an index
/// for each indexed axis.
pub struct Rows {
    indexed: Extents,
    row_len: usize,
    tuples: usize,
    /// How many tuples lie between those of one batch and the next: 0 if all batches share theirs.
    batch_step: usize,
}

impl Rows {
    /// For `gather`, from the extents of its inputs.
    pub fn on_axis(x: &[usize], indices: &[usize], axis: usize) -> Self {
        let (row_len, tuples) = (x[axis + 1..].iter().product(), indices.iter().product());
        Self { indexed: x[axis..=axis].into(), row_len, tuples, batch_step: 0 }
    }

    /// For `gather_nd`, from the extents of its inputs.
    pub fn at_tuples(x: &[usize], indices: &[usize], batch_dims: usize) -> Self {
        let last = indices.len() - 1;
        let (indexed, row) = x[batch_dims..].split_at(indices[last]);
        let tuples = indices[batch_dims..last].iter().product();
        Self { indexed: indexed.into(), row_len: row.iter().product(), tuples, batch_step: tuples }
    }

    pub fn cpu<T: Element>(&self, x: &[T], indices: Integers<'_>, output: &mut [T]) -> Result<()> {
        for_each_rows(output, self.row_len, |rows, output| {
            let (mut batch, mut tuple) = (rows.start / self.tuples, rows.start % self.tuples);
            for row in output.chunks_exact_mut(self.row_len) {
                let (mut source, first) = (batch, (batch * self.batch_step + tuple) * self.indexed.len());
                for (at, &extent) in (first..).zip(&self.indexed) {
                    source = source * extent + locate(indices.get(at), extent)?;
                }
                match row {
                    [only] => *only = x[source],
                    _ => row.copy_from_slice(&x[source * self.row_len..][..self.row_len]),
                }
                (batch, tuple) = if tuple + 1 == self.tuples { (batch + 1, 0) } else { (batch, tuple + 1) };
            }
            Ok(())
        })
    }

    /// # Safety
    /// The arrays must be dense, aligned, prepared for the launcher's stream and arranged as `self` says.
    pub unsafe fn cuda(
        &self,
        launcher: &Launcher<'_>,
        x: Operand<'_>,
        indices: DeviceIntegers,
        output: Operand<'_>,
    ) -> Result<()> {
        let lanes = lanes_dividing(self.row_len, x.dtype());
        let (row_packs, pack_bytes) = (self.row_len / lanes, lanes * x.dtype().size());
        // Reading the index is slow, so a thread takes several packs, as long as a warp still moves adjacent ones.
        let row_threads = row_packs.div_ceil(PACKS_PER_THREAD).max(row_packs.min(WARP));
        let threads = output.len() / self.row_len.max(1) * row_threads;
        let mut indexed = [0; MAX_RANK];
        indexed[..self.indexed.len()].copy_from_slice(&self.indexed);
        let divisors = [row_threads, self.tuples].map(Divisor::new);
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                GATHER.gather_rows[word(pack_bytes), pack_bytes.div_ceil(8), PACKS_PER_THREAD, index_dtype(threads, &[])],
                Grid::covering(threads, 256),
                (x, indices, output, threads, divisors[0], row_packs, divisors[1], self.batch_step, self.indexed.len(), ByValue(indexed), launcher.fault())
            )
        }
    }
}

/// A gather of one element for each index.
pub struct Picks {
    /// Walks x in step with the indices, staying at the start of the indexed axis.
    nest: LoopNest,
    extent: usize,
    stride: isize,
}

impl Picks {
    /// `x` is dense in c order, and `shape`, that of the indices, is no larger on any axis but `axis`.
    pub fn new(x: &ShapeInfo, shape: &[usize], axis: usize) -> Result<Self> {
        let mut strides = Strides::from_slice(x.strides());
        let stride = std::mem::take(&mut strides[axis]);
        let nest = LoopNest::new(shape, 0..shape.len(), &[&ShapeInfo::strided(x.dtype(), shape, &strides)?]);
        Ok(Self { nest, extent: x.shape()[axis], stride })
    }

    pub fn cpu<T: Element>(&self, x: &[T], indices: Integers<'_>, output: &mut [T]) -> Result<()> {
        let step = self.nest.inner_stride(0);
        for_each_rows(output, 1, |places, output| {
            let mut outcome = Ok(());
            self.nest.for_each_run(0, places.clone(), |run| {
                let copy = |(at, element): (usize, &mut T)| {
                    let position = locate(indices.get(places.start + run.position + at), self.extent)?;
                    *element =
                        x[(run.offset + at as isize * step + position as isize * self.stride) as usize];
                    Ok(())
                };
                if outcome.is_ok() {
                    outcome = output[run.position..][..run.len].iter_mut().enumerate().try_for_each(copy);
                }
            });
            outcome
        })
    }

    /// # Safety
    /// The arrays must be dense, prepared for the launcher's stream and arranged as `self` says.
    pub unsafe fn cuda(
        &self,
        launcher: &Launcher<'_>,
        x: Operand<'_>,
        indices: DeviceIntegers,
        output: Operand<'_>,
    ) -> Result<()> {
        let (nest, count) = (DeviceNest::new(&self.nest, 1), output.len());
        let template = [word(x.dtype().size()).into(), index_dtype(count, &[x]).into(), nest.loops.into()];
        let (x, output, fault) = (x.address(), output.address(), launcher.fault());
        let parameters = [
            Parameter::new(&x),
            Parameter::new(&indices),
            Parameter::new(&output),
            Parameter::new(&count),
            Parameter::new(&self.extent),
            Parameter::new(&self.stride),
            nest.parameter(),
            Parameter::new(&fault),
        ];
        // SAFETY: the caller's contract.
        unsafe {
            launcher.launch(
                &Entry::new(&GATHER, "gather_elements", &template),
                Grid::covering(count, 256),
                &parameters,
            )
        }
    }
}
