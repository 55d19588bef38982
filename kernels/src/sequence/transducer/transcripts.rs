//! A padded batch's checked labels and lengths, in the forms that maps and gathers take.

use ndgraph_runtime::Operand;
use ndgraph_shape::Result;

use super::{DeviceItems, Item, items::transducer_module};
use crate::{
    Integers,
    cuda::{ByValue, DeviceIntegers, Grid, Launcher, Module},
    launch,
    sequence::sequence_loss::LossOptions,
};

static TRANSCRIPTS: Module = transducer_module!(include_str!("transcripts.cu"));

/// Writes a row for each item to each output. `next` has the class that leads on from each step, and the blank where none
/// does. The other two say which frames and steps are valid.
pub fn cpu(
    items: &[Item],
    labels: Integers<'_>,
    (options, classes): (LossOptions, usize),
    next: &mut [i64],
    [frames, steps]: [&mut [bool]; 2],
) -> Result<()> {
    next.fill(options.blank as i64);
    for (index, item) in items.iter().enumerate() {
        let first = |len: usize| index * (len / items.len());
        for (mask, valid) in [(&mut *frames, item.frames), (&mut *steps, item.steps)] {
            let (first, end) = (first(mask.len()), first(mask.len()) + mask.len() / items.len());
            mask[first..end].iter_mut().enumerate().for_each(|(at, is_valid)| *is_valid = at < valid);
        }
        for step in 0..item.steps - 1 {
            let label = labels.get(first(labels.len()) + step);
            next[index * item.pitch + step] = options.checked_label(label, classes, index, step)? as i64;
        }
    }
    Ok(())
}

/// The same.
///
/// # Safety
/// All operands must be dense, prepared for the launcher's stream and shaped as the layout says.
pub unsafe fn cuda(
    launcher: &Launcher<'_>,
    items: DeviceItems,
    labels: Operand<'_>,
    (options, classes): (LossOptions, usize),
    [next, frames, steps]: [Operand<'_>; 3],
) -> Result<()> {
    let (max_labels, labels, grid) =
        (labels.shape()[1], DeviceIntegers::new(labels), Grid::new(items.layout.batch, 256));
    // SAFETY: the caller's contract.
    unsafe {
        launch!(
            launcher,
            TRANSCRIPTS.read_transcripts[],
            grid,
            (ByValue(items), labels, max_labels, ByValue(options), classes, next, frames, steps)
        )
    }
}
