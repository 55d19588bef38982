//! Bools from outside, whose true bytes may be anything but 0. Kernels count on 0 and 1.
//!
//! Memory that another library shares may change between any two uses and is not ours to mend, so each use converts
//! it. What a user's kernel wrote is converted in place.

use std::{cell::RefCell, rc::Rc};

use ndgraph_kernels::{
    cuda::{Launcher, PACK_BYTES},
    expr::{Builder, Formula},
};
use ndgraph_runtime::{LaunchContext, NDArray, Operand};
use ndgraph_shape::{DType, Order, Result, ShapeInfo};
use smallvec::SmallVec;

use super::{Backend, Eager, Inputs, Job, Operands, Work};

pub fn is_shared_bool(array: &NDArray) -> bool {
    array.dtype() == DType::Bool && array.is_shared()
}

/// A formula from any byte to 0 or 1.
fn truth_of_byte() -> Result<Formula> {
    let builder = Builder::default();
    builder.finish(&[builder.input(DType::UInt8).cast(DType::Bool)])
}

/// A copy of `bools` that holds only 0 and 1. It has the same strides and alignment, which work may have been made for.
pub fn normalized_bools(context: &LaunchContext, bools: &NDArray) -> Result<NDArray> {
    let (info, reach) = (bools.shape_info(), bools.shape_info().reach());
    let lead = bools.offset().wrapping_add_signed(reach.start) % PACK_BYTES;
    let storage = ShapeInfo::dense(DType::UInt8, &[lead + reach.len()], Order::C)?;
    let copy = NDArray::unfilled(storage, context.device()).bytes_as(DType::Bool)?;
    let copy = copy.view(info.clone(), lead as isize - reach.start)?;
    // Elements that overlap cannot be written one by one, so all that they span is.
    let written = |array: &NDArray| match info.may_overlap_itself() {
        true => array.view(ShapeInfo::dense(DType::Bool, &[reach.len()], Order::C)?, reach.start),
        false => Ok(array.clone()),
    };
    if !bools.is_empty() {
        let (bytes, work) = (written(bools)?.bytes_as(DType::UInt8)?, Work::Map(truth_of_byte()?));
        let job = Job { work: &work, inputs: &[Some(&bytes)], outputs: &[written(&copy)?], workspace: None };
        Eager::new(context, "a copy").submit(job)?;
    }
    Ok(copy)
}

/// Submits `job`, some of whose inputs are shared bools. A map converts them as it reads them.
#[cold]
pub(super) fn submit_normalized(
    backend: &mut Eager<'_>,
    context: &LaunchContext,
    job: Job<'_>,
) -> Result<()> {
    let convert = |input: &NDArray| match job.work {
        _ if !is_shared_bool(input) => Ok(input.clone()),
        Work::Map(_) => input.bytes_as(DType::UInt8),
        _ => normalized_bools(context, input),
    };
    let arrays = job
        .inputs
        .iter()
        .map(|input| input.map(convert).transpose())
        .collect::<Result<SmallVec<[_; 4]>>>()?;
    let inputs: Inputs<'_> = arrays.iter().map(Option::as_ref).collect();
    let Work::Map(formula) = job.work else { return backend.submit(Job { inputs: &inputs, ..job }) };
    let work = map_reading(formula, inputs.iter().flatten().map(|input| input.dtype()))?;
    backend.submit(Job { work: &work, inputs: &inputs, ..job })
}

/// The map of `formula` for inputs of `dtypes`. The last is kept, since making it costs as much as a tiny call.
fn map_reading(formula: &Formula, dtypes: impl Iterator<Item = DType> + Clone) -> Result<Rc<Work>> {
    thread_local!(static LAST: RefCell<Option<(Formula, Rc<Work>)>> = const { RefCell::new(None) });
    let reads_these = |work: &Work| matches!(work, Work::Map(made) if made.input_dtypes().eq(dtypes.clone()));
    LAST.with_borrow_mut(|last| {
        if let Some((_, work)) = last.as_ref().filter(|last| last.0 == *formula && reads_these(&last.1)) {
            return Ok(Rc::clone(work));
        }
        let work = Rc::new(Work::Map(formula.reading(dtypes.clone())?));
        Ok(Rc::clone(&last.insert((formula.clone(), work)).1))
    })
}

/// Turns each true byte of the bools among `outputs` into 1.
///
/// # Safety
/// The outputs must be prepared for writing on the host, or on the stream of `launcher`.
pub(crate) unsafe fn normalize_outputs(
    launcher: Option<&Launcher<'_>>,
    outputs: &[Operand<'_>],
) -> Result<()> {
    for &bools in outputs.iter().filter(|output| output.dtype() == DType::Bool && !output.is_empty()) {
        let bytes = ShapeInfo::strided(DType::UInt8, bools.shape(), bools.strides())?;
        let inputs = [Some(Operand::new(bools.address(), &bytes))];
        let operands = Operands { inputs: &inputs, outputs: &[bools], workspace: None };
        // SAFETY: the caller's contract, and a map may write over exactly what it reads.
        unsafe { Work::Map(truth_of_byte()?).run(launcher, operands)? };
    }
    Ok(())
}
