//! The sums of the squares of many arrays on CUDA, in parts.

use ndgraph_runtime::Operand;
use ndgraph_shape::{DType, Result};

use crate::cuda::{Entry, Grid, Launcher, Module, Parameter};

static SQUARES: Module = Module(&[include_str!("squares.cu")]);

const THREADS: usize = 256;
/// The elements in a part.
const PART: usize = 16 << 10;
/// The arrays in a launch.
const CAPACITY: usize = 256;

/// Into how many parts an array of `len` elements is cut.
pub fn parts(len: usize) -> usize {
    len.div_ceil(PART)
}

/// Writes a float64 to `sums` for each part of each array.
///
/// # Safety
/// All must be dense arrays of floats that are not empty, prepared for the launcher's stream.
pub unsafe fn cuda(launcher: &Launcher<'_>, arrays: &[Operand<'_>], sums: Operand<'_>) -> Result<()> {
    let (arguments, mut done) = ([THREADS.into(), PART.into(), CAPACITY.into()], 0);
    for arrays in arrays.chunks(CAPACITY) {
        let (mut words, mut blocks) = (vec![arrays.len()], 0);
        for array in arrays {
            let kind = array.dtype() as usize - DType::Float16 as usize;
            words.extend([array.address().addr(), array.len(), blocks, kind]);
            blocks += parts(array.len());
        }
        words.resize(1 + 4 * CAPACITY, 0);
        let (entry, first) = (Entry::new(&SQUARES, "squares", &arguments), sums.at(done as isize));
        // SAFETY: the caller's contract, and the words are those of `Arrays`.
        unsafe {
            launcher.launch(
                &entry,
                Grid::new(blocks, THREADS),
                &[Parameter::new(&words[..]), Parameter::new(&first)],
            )?
        };
        done += blocks;
    }
    Ok(())
}
