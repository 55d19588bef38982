//! Moving a map into the matmul or convolution whose result it alone reads.

use ndgraph_kernels::expr::{Builder, Formula};
use ndgraph_ops::{
    run::Work,
    select::epilogue::{Offer, OpenKernel},
};
use ndgraph_runtime::Device;
use ndgraph_shape::{Order, Result, ShapeInfo};

use super::{Draft, Location, Step, Storage};

/// How the steps use one storage.
#[derive(Clone, Default)]
struct StorageUsage {
    /// The positions of the steps that write it, in order.
    writers: Vec<usize>,
    reads: usize,
    /// Whether a run ends by copying it to a variable.
    is_next_value: bool,
}

struct EpilogueRewriter<'a> {
    storages: &'a mut [Storage],
    /// By storage.
    usage: Vec<StorageUsage>,
    /// Those before the step at hand. A step that has moved leaves `None`, so that positions hold.
    steps: Vec<Option<Step>>,
    device: Device,
}

pub(super) fn run(draft: &mut Draft, device: Device) -> Result<()> {
    let mut usage = vec![StorageUsage::default(); draft.storages.len()];
    for (position, step) in draft.steps.iter().enumerate() {
        step.outputs.iter().for_each(|output| usage[output.storage].writers.push(position));
        for input in step.reads() {
            usage[input.storage].reads += 1;
            usage[input.storage].is_next_value |= position + draft.updates >= draft.steps.len();
        }
    }
    let mut rewriter = EpilogueRewriter { storages: &mut draft.storages, usage, steps: Vec::new(), device };
    for step in std::mem::take(&mut draft.steps) {
        rewriter.push(step)?;
    }
    draft.steps = rewriter.steps.into_iter().flatten().collect();
    Ok(())
}

impl EpilogueRewriter<'_> {
    fn push(&mut self, step: Step) -> Result<()> {
        let here = self.steps.len();
        for writer in self.candidates(&step) {
            let Some(kernel) = &self.steps[writer] else { continue };
            if self.are_unwritten(kernel, writer, here)
                && let Some([first, second]) = split_and_join(kernel, &step, self.device)?
            {
                let Location { storage, info, .. } = &first.outputs[0];
                self.storages[*storage] = Storage::Temporary(info.len() * info.dtype().size());
                self.steps[writer] = Some(first);
                self.steps.push(Some(second));
                return Ok(());
            }
            // The map moves up if its other inputs are ready by then. Otherwise the kernel moves down.
            let position = match () {
                () if self.are_unwritten(&step, writer, here) => writer,
                () if self.are_unwritten(kernel, writer, here) => here,
                () => continue,
            };
            let Some(joined) = join(kernel, &step, self.device)? else { continue };
            step.outputs.iter().for_each(|output| self.usage[output.storage].writers = vec![position]);
            self.steps[writer] = None;
            self.steps.push(None);
            self.steps[position] = Some(joined);
            return Ok(());
        }
        self.steps.push(Some(step));
        Ok(())
    }

    /// If `step` is a map that can move, the positions of the kernels whose results only it reads, the latest first.
    fn candidates(&self, step: &Step) -> Vec<usize> {
        // A map can update a variable in place, which a kernel cannot.
        let is_own = |output: &Location| {
            let StorageUsage { writers, is_next_value, .. } = &self.usage[output.storage];
            writers.len() == 1
                && !is_next_value
                && !matches!(self.storages[output.storage], Storage::Input { .. })
        };
        // A copy may have a faster kernel to itself, and a fault must name its own node.
        let is_movable =
            matches!(&step.work, Work::Map(formula) if !formula.is_copy() && !formula.can_fault());
        if !(is_movable && step.outputs.iter().all(is_own)) {
            return Vec::new();
        }
        let private_writer = |link: &Location| {
            let StorageUsage { writers, reads, .. } = &self.usage[link.storage];
            let &[writer] = &writers[..] else { return None };
            OpenKernel::of(&self.steps.get(writer)?.as_ref()?.work)?;
            let is_private = step.reads().filter(|other| other.storage == link.storage).count() == *reads;
            (is_private && self.storages[link.storage].is_temporary()).then_some(writer)
        };
        let mut writers: Vec<_> = step.reads().filter_map(private_writer).collect();
        writers.sort_unstable_by(|a, b| b.cmp(a));
        writers.dedup();
        writers
    }

    /// Whether no step after `first`, up to and including `last`, writes what `step` reads.
    fn are_unwritten(&self, step: &Step, first: usize, last: usize) -> bool {
        step.reads().all(|input| {
            let writers = &self.usage[input.storage].writers;
            writers
                .get(writers.partition_point(|&writer| writer <= first))
                .is_none_or(|&writer| writer > last)
        })
    }
}

/// One step that does the work of both, if `map` reads each element of the result once and lays its outputs out alike.
fn join(kernel: &Step, map: &Step, device: Device) -> Result<Option<Step>> {
    let (Some(open), [result], Work::Map(formula)) =
        (OpenKernel::of(&kernel.work), &kernel.outputs[..], &map.work)
    else {
        return Ok(None);
    };
    let is_link =
        |input: &&Location| input.storage == result.storage && input.info.dtype() == result.info.dtype();
    let Some(link) = map.reads().find(is_link) else { return Ok(None) };
    if map.reads().any(|input| input.storage == link.storage && input != link) {
        return Ok(None);
    }
    // With the map's axes in the order of the result's memory, the two run through their elements together.
    let shape = map.outputs[0].info.shape();
    let axes = link.info.broadcast_to(shape)?.axes_by_stride();
    let in_order = |location: &Location| -> Result<Location> {
        Ok(Location { info: location.info.broadcast_to(shape)?.permute(&axes)?, ..location.clone() })
    };
    let mut outputs = map.outputs.iter().map(in_order).collect::<Result<Vec<_>>>()?;
    let is_like_result = |location: &Location| {
        location.byte_offset == 0
            && location.info.is_dense(Order::C)
            && location.info.len() == result.info.len()
    };
    if ![result, &in_order(link)?].into_iter().chain(&outputs).all(is_like_result) {
        return Ok(None);
    }

    let further = map.reads().filter(|input| *input != link).map(in_order).collect::<Result<Vec<_>>>()?;
    let is_in_place =
        matches!(&outputs[..], [output] if open.converts() || output.info.dtype() == result.info.dtype());
    let offer = Offer {
        kernel: open,
        device,
        inputs: &Vec::from_iter(kernel.inputs.iter().map(|input| input.as_ref().map(|input| &input.info))),
        result: &result.info,
        formula: &with_link_first(formula, map, link)?,
        further: &Vec::from_iter(further.iter().map(|input| &input.info)),
        is_in_place,
    };
    let Some(work) = offer.accepted()? else { return Ok(None) };
    if is_in_place {
        outputs[0].info = ShapeInfo::dense(outputs[0].info.dtype(), result.info.shape(), Order::C)?;
    } else {
        outputs.insert(0, result.clone());
    }
    Ok(Some(Step {
        work,
        // The kernel's node comes last, since any error and most of the time are its own.
        instructions: map.instructions.iter().chain(&kernel.instructions).copied().collect(),
        inputs: kernel.inputs.iter().cloned().chain(further.into_iter().map(Some)).collect(),
        outputs,
        workspace: kernel.workspace.clone(),
    }))
}

/// For a gated unit, whose `map` reads the two halves of a matmul's columns: a matmul for the left half, and one for
/// the right half that applies the map.
fn split_and_join(kernel: &Step, map: &Step, device: Device) -> Result<Option<[Step; 2]>> {
    let (Some((work, shape)), [result], [output]) =
        (OpenKernel::of(&kernel.work).and_then(OpenKernel::halved), &kernel.outputs[..], &map.outputs[..])
    else {
        return Ok(None);
    };
    let half = ShapeInfo::dense(result.info.dtype(), &shape, Order::C)?;
    let is_in_place = output.byte_offset == 0
        && output.info.is_dense(Order::C)
        && (output.info.dtype(), output.info.len()) == (half.dtype(), half.len());
    if !(is_in_place && result.byte_offset == 0 && result.info.is_dense(Order::C)) {
        return Ok(None);
    }
    let width = shape[shape.len() - 1];
    let columns = |whole: &Location, side: usize| -> Result<Location> {
        let (info, offset) =
            whole.info.slice(whole.info.rank() - 1, (side * width..(side + 1) * width).into())?;
        let byte_offset = whole.byte_offset + offset * info.dtype().size() as isize;
        Ok(Location { storage: whole.storage, byte_offset, info })
    };
    let storages = [result.storage, output.storage];

    let mut map = map.clone();
    let sides = [columns(result, 0)?, columns(result, 1)?];
    for input in map.inputs.iter_mut().flatten().filter(|input| input.storage == result.storage) {
        let side = usize::from(input.byte_offset != 0);
        let is_whole_side = input.byte_offset == sides[side].byte_offset
            && input.info.len() == half.len()
            && input.info.reshape(&shape)?.as_ref() == Some(&sides[side].info);
        if !is_whole_side {
            return Ok(None);
        }
        let info = ShapeInfo::dense(half.dtype(), input.info.shape(), Order::C)?;
        *input = Location { storage: storages[side], byte_offset: 0, info };
    }
    let part = |side: usize| -> Result<Step> {
        let mut step = Step { work: work.clone(), ..kernel.clone() };
        // All but the left factor have the result's columns.
        for input in step.inputs.iter_mut().skip(1).flatten() {
            *input = columns(input, side)?;
        }
        step.outputs = vec![Location { storage: storages[side], byte_offset: 0, info: half.clone() }];
        Ok(step)
    };
    let first = part(0)?;
    Ok(join(&part(1)?, &map, device)?.map(|second| [first, second]))
}

/// The formula of `map`, with `link` as its first input and the others after it in their order.
fn with_link_first(formula: &Formula, map: &Step, link: &Location) -> Result<Formula> {
    let builder = Builder::default();
    let result = builder.input(link.info.dtype());
    let inputs: Vec<_> = map
        .reads()
        .map(|input| if input == link { result } else { builder.input(input.info.dtype()) })
        .collect();
    builder.finish(&builder.splice(formula, &|position| inputs[position]))
}
