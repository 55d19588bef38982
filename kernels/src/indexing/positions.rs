//! Vectors of int64 positions: counted, located from indices, or listed where a mask is true.

use ndgraph_runtime::Operand;
use ndgraph_shape::{MAX_RANK, Result, bail};

use super::locate;
use crate::{
    Integers,
    cpu::parallel::for_each_rows,
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module},
    launch,
};

static POSITIONS: Module = Module(&[include_str!("locate.cuh"), include_str!("positions.cu")]);

pub fn count_up_cpu(positions: &mut [i64]) -> Result<()> {
    for_each_rows(positions, 1, |places, positions| {
        positions.iter_mut().zip(places).for_each(|(position, place)| *position = place as i64);
        Ok(())
    })
}

/// # Safety
/// `positions` must be a dense int64 array that is prepared for the launcher's stream.
pub unsafe fn count_up_cuda(launcher: &Launcher<'_>, positions: Operand<'_>) -> Result<()> {
    let count = positions.len();
    // SAFETY: the caller's contract.
    unsafe { launch!(launcher, POSITIONS.count_up[], Grid::covering(count, 256), (positions, count)) }
}

/// What integers stand for, which decides the range that they may have. `positions.cu` numbers them in this order.
#[derive(Clone, Copy)]
pub enum Meaning {
    /// A negative one counts from the end.
    Index,
    SegmentId,
    /// It may reach the extent of its axis, so the extent that is given for it is one more.
    Length,
}

/// Tuples of an integer for each of some axes, which name positions among those axes' elements in c order.
pub struct Tuples {
    pub extents: Vec<usize>,
    pub meaning: Meaning,
}

impl Tuples {
    #[inline]
    fn locate(&self, index: i64, extent: usize) -> Result<usize> {
        match self.meaning {
            _ if (index as u64) < extent as u64 => Ok(index as usize),
            Meaning::Index => locate(index, extent),
            Meaning::SegmentId => bail!(Value, "segment id {index} is out of range for {extent} segments"),
            Meaning::Length => {
                bail!(Value, "length {index} is out of range for an axis of extent {}", extent - 1)
            }
        }
    }

    pub fn cpu(&self, indices: Integers<'_>, positions: &mut [i64]) -> Result<()> {
        for_each_rows(positions, 1, |tuples, positions| {
            if let [extent] = self.extents[..] {
                indices.copy_into(tuples.start, positions);
                for position in positions.iter_mut().filter(|position| **position as u64 >= extent as u64) {
                    *position = self.locate(*position, extent)? as i64;
                }
                return Ok(());
            }
            for (position, tuple) in positions.iter_mut().zip(tuples) {
                let mut flat = 0;
                for (at, &extent) in (tuple * self.extents.len()..).zip(&self.extents) {
                    flat = flat * extent + self.locate(indices.get(at), extent)?;
                }
                *position = flat as i64;
            }
            Ok(())
        })
    }

    /// # Safety
    /// The arrays must be dense and prepared for the launcher's stream, with a tuple for each int64 position.
    pub unsafe fn cuda(
        &self,
        launcher: &Launcher<'_>,
        indices: DeviceIntegers,
        positions: Operand<'_>,
    ) -> Result<()> {
        let (count, tuple_len, mut extents) = (positions.len(), self.extents.len(), [0; MAX_RANK]);
        extents[..tuple_len].copy_from_slice(&self.extents);
        // SAFETY: the caller's contract.
        unsafe {
            launch!(
                launcher,
                POSITIONS.locate_tuples[],
                Grid::covering(count, 256),
                (indices, positions, count, tuple_len, self.meaning as i32, ByValue(extents), launcher.fault())
            )
        }
    }
}

/// From the running counts of a mask: the positions at which it is true, and then zeros.
pub fn list_rises_cpu(counts: &[i64], positions: &mut [i64]) {
    let mut before = 0;
    for (at, &count) in (0..).zip(counts) {
        // Writing at every step saves a branch that cannot be predicted.
        positions[before] = at;
        before = count as usize;
    }
    positions[before..].fill(0);
}

/// # Safety
/// Both must be dense int64 vectors of one length that are prepared for the launcher's stream, and each count must
/// be 0 or 1 more than the one before.
pub unsafe fn list_rises_cuda(
    launcher: &Launcher<'_>,
    counts: Operand<'_>,
    positions: Operand<'_>,
) -> Result<()> {
    let count = counts.len();
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, POSITIONS.list_rises[], Grid::covering(count, 256), (counts, positions, count))
    }
}
