//! How often each integer from 0 up to some number of bins occurs. Others are not counted.

use std::sync::{Mutex, PoisonError};

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use crate::{
    cpu::{
        parallel::{for_each_range, threads},
        try_with_scratch,
    },
    cuda::{Grid, Launcher, Module},
    launch,
};

static TALLY: Module = Module(&[include_str!("tally.cu")]);

/// As in `tally.cu`.
const MOST_SHARED_BINS: usize = 4096;
/// A part of the values has counts of its own, which this many values for each bin repay.
const VALUES_PER_BIN: usize = 4;

pub fn cpu<T: Copy + Sync + TryInto<usize>>(values: &[T], counts: &mut [i64]) -> Result<()> {
    let count_into = |counts: &mut [i64], values: &[T]| {
        counts.fill(0);
        for bin in values.iter().filter_map(|&value| value.try_into().ok()) {
            counts.get_mut(bin).into_iter().for_each(|count| *count += 1);
        }
    };
    let bins = counts.len();
    let parts = (values.len() / (VALUES_PER_BIN * bins).max(1)).min(threads());
    if parts < 2 {
        count_into(counts, values);
        return Ok(());
    }
    counts.fill(0);
    let (part_len, counts) = (values.len().div_ceil(parts), Mutex::new(counts));
    for_each_range(parts, part_len, &|parts| {
        let [start, end] = [parts.start, parts.end].map(|part| values.len().min(part * part_len));
        try_with_scratch(bins, |own: &mut [i64]| {
            count_into(own, &values[start..end]);
            let mut counts = counts.lock().unwrap_or_else(PoisonError::into_inner);
            counts.iter_mut().zip(own).for_each(|(count, own)| *count += *own);
        })
    })
}

/// # Safety
/// `values` must be integers and `counts` int64, both dense and prepared for the launcher's stream.
pub unsafe fn cuda(launcher: &Launcher<'_>, values: Operand<'_>, counts: Operand<'_>) -> Result<()> {
    const THREADS_PER_MULTIPROCESSOR: usize = 2048;
    let (len, bins) = (values.len(), counts.len());
    let threads = len.div_ceil(16).min(launcher.properties().multiprocessors * THREADS_PER_MULTIPROCESSOR);
    let is_shared = bins <= MOST_SHARED_BINS;
    // SAFETY: the caller's contract.
    unsafe {
        launch!(launcher, TALLY.clear_counts[], Grid::covering(bins, 256), (counts, bins))?;
        launch!(launcher, TALLY.tally[values.dtype(), is_shared], Grid::covering(threads, 512), (values, counts, len, bins))
    }
}
