//! The passes on the CPU.

use ndgraph_shape::Result;

use super::{BLOCK_CELLS, Tile};
use crate::{
    cpu::{
        Real,
        parallel::{SharedSlice, for_each_range},
    },
    sequence::{sequence_loss::Normalizer, transducer::loss::cpu::spread},
    vectorized,
};

pub struct Logits<'a, W> {
    pub tile: Tile,
    pub x: &'a [W],
    pub next: &'a [i64],
}

impl<W: Real> Logits<'_, W> {
    fn row(&self, cell: usize) -> &[W] {
        &self.x[cell * self.tile.classes..][..self.tile.classes]
    }

    /// The classes of a cell's two edges.
    fn classes(&self, cell: usize) -> [usize; 2] {
        let Tile { cells_per_item, steps, blank, .. } = self.tile;
        [blank, self.next[cell / cells_per_item * steps + cell % steps] as usize]
    }

    pub fn edges(&self, edges: &mut [[W; 2]], normalizers: &mut [W]) -> Result<()> {
        let (edges, normalizers) = (SharedSlice::new(edges), SharedSlice::new(normalizers));
        for_each_range(self.tile.cells, self.tile.classes, &|cells| {
            // SAFETY: the ranges are disjoint.
            let (edges, normalizers) =
                unsafe { (edges.part(cells.clone()), normalizers.part(cells.clone())) };
            for (cell, (edges, kept)) in cells.zip(edges.iter_mut().zip(normalizers)) {
                let normalizer = Normalizer::of(self.row(cell));
                *edges = self.classes(cell).map(|class| normalizer.log_prob(self.row(cell)[class]));
                *kept = normalizer.largest + normalizer.log_sum;
            }
            Ok(())
        })
    }

    pub fn gradient(
        &self,
        normalizers: &[W],
        slopes: &[[W; 2]],
        dloss: &[W],
        dx: &mut [W],
        sums: &mut [W],
    ) -> Result<()> {
        let (Tile { cells, classes, .. }, dx, sums) =
            (self.tile, SharedSlice::new(dx), SharedSlice::new(sums));
        for_each_range(cells.div_ceil(BLOCK_CELLS), BLOCK_CELLS * classes, &|blocks| {
            for block in blocks {
                let cells = block * BLOCK_CELLS..cells.min((block + 1) * BLOCK_CELLS);
                // SAFETY: each block has its own rows of both.
                let (dx, sums) = unsafe {
                    (
                        dx.part(cells.start * classes..cells.end * classes),
                        sums.part(block * classes..(block + 1) * classes),
                    )
                };
                sums.fill(W::zero());
                for (cell, dx) in cells.zip(dx.chunks_mut(classes)) {
                    let total = -(slopes[cell][0] + slopes[cell][1]);
                    // Products with subnormal numbers are slow. Each frame's and step's totals sum to 1 or more, so one this
                    // small is lost in rounding.
                    if total.abs() < W::min_positive_value().sqrt() {
                        dx.fill(W::zero());
                        continue;
                    }
                    let (normalizer, dloss) = (
                        Normalizer { largest: normalizers[cell], log_sum: W::zero() },
                        dloss[cell / self.tile.cells_per_item],
                    );
                    spread(self.row(cell), normalizer, total * dloss, dx);
                    self.classes(cell)
                        .into_iter()
                        .zip(slopes[cell])
                        .for_each(|(class, slope)| dx[class] += slope * dloss);
                    vectorized!(sums.iter_mut().zip(&*dx).for_each(|(sum, &term)| *sum += term));
                }
            }
            Ok(())
        })
    }
}
