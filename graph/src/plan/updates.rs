//! Writing the variables' next values in place, and leaving them as they were if a run fails.
//!
//! A recorded plan ends with a copy for each variable. Where it can, the step that computes the next value writes the
//! variable instead:
//!
//! - A map does so if nothing after it can fail.
//! - A kernel that changes a few rows saves them first, and a later step puts them back if the run has failed.
//!
//! On CUDA the host learns of a kernel's fault only later. So one step reads whether there has been one, and the
//! steps that write variables obey it.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::{cuda::faults, expr::Builder};
use ndgraph_ops::{
    Args,
    record::{InPlace, Op},
    run::Work,
};
use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{DType, Order, Result, ShapeInfo};

use super::{Draft, Location, Step, Storage};

static READ_FAULT: LazyLock<Arc<Op>> = LazyLock::new(|| {
    // SAFETY: `run` gives it one bool to write.
    Op::new("read_fault", "").cuda(|k| unsafe { faults::read_flag(k.launcher(), k.outputs()[0]) }).into()
});

impl Step {
    /// Whether it must come after every earlier step, though it reads none of their results.
    pub(super) fn waits_for_all(&self) -> bool {
        matches!(&self.work, Work::Kernel(op, _) if Arc::ptr_eq(op, &READ_FAULT))
    }

    fn can_fail(&self) -> bool {
        !matches!(self.work, Work::Map(_)) || self.work.is_check()
    }

    pub(super) fn in_place(&self) -> Option<&InPlace> {
        if let Work::Kernel(op, _) = &self.work { op.in_place() } else { None }
    }

    /// Whether it takes back what `earlier` did. Its last input says whether to, and is left out to make it.
    pub(super) fn restores(&self, earlier: &Self) -> bool {
        let is_its_undoing = |undoing: &InPlace| matches!(&self.work, Work::Kernel(op, _) if Arc::ptr_eq(op, &undoing.restore));
        earlier.in_place().is_some_and(is_its_undoing)
            && self.outputs[0].storage == earlier.outputs[0].storage
    }
}

/// `may_have_faulted` says whether the run did anything before this plan.
pub(super) fn run(
    draft: &mut Draft,
    device: Device,
    is_in_place: bool,
    may_have_faulted: bool,
) -> Result<()> {
    if is_in_place {
        update_rows(draft, true);
        write_maps_in_place(draft, first_safe_position(draft));
    }
    let commit = first_safe_position(draft);
    let mut committing = draft.steps.split_off(commit);
    let has_faulted = if device == Device::Cpu || commit == 0 && !may_have_faulted {
        None
    } else {
        let flag = draft.temporary(DType::Bool, &[])?;
        let work = Work::Kernel(Arc::clone(&READ_FAULT), Args::new());
        draft.steps.push(Step {
            work,
            instructions: Default::default(),
            inputs: Vec::new(),
            outputs: vec![flag.clone()],
            workspace: None,
        });
        Some(flag)
    };
    save_and_restore_rows(draft, has_faulted.as_ref())?;
    if let Some(flag) = &has_faulted {
        committing.iter_mut().try_for_each(|step| unless(draft, step, flag))?;
    }
    draft.steps.extend(committing);
    Ok(())
}

/// For the variables of a loop, which nobody sees after a failure.
pub(super) fn write_in_place_unguarded(draft: &mut Draft) {
    update_rows(draft, false);
    write_maps_in_place(draft, 0);
}

/// The position from which no step can fail.
fn first_safe_position(draft: &Draft) -> usize {
    draft.steps.iter().rposition(Step::can_fail).map_or(0, |position| position + 1)
}

/// A copy that ends the run, from a temporary that one step writes whole.
struct Update {
    copy: usize,
    writer: usize,
    /// The writer's output, and the copy's input.
    written: Location,
    next: Location,
    variable: Location,
}

impl Draft {
    fn is_variable(&self, location: &Location) -> bool {
        matches!(self.storages[location.storage], Storage::Input { is_updated: true, .. })
    }

    fn temporary(&mut self, dtype: DType, shape: &[usize]) -> Result<Location> {
        let info = ShapeInfo::dense(dtype, shape, Order::C)?;
        self.storages.push(Storage::Temporary(info.len() * dtype.size()));
        Ok(Location { storage: self.storages.len() - 1, byte_offset: 0, info })
    }

    fn find_updates(&self) -> Vec<Update> {
        let uses = self.uses();
        let update = |(copy, step): (usize, &Step)| {
            let ([Some(next)], [variable]) = (&step.inputs[..], &step.outputs[..]) else { return None };
            let &[writer] = &uses[next.storage].writers[..] else { return None };
            let written = self.steps[writer].outputs.iter().find(|output| output.storage == next.storage)?;
            let is_whole = |at: &Location| {
                at.byte_offset == 0 && at.info.is_dense(Order::C) && at.info.len() == variable.info.len()
            };
            let is_plain =
                matches!(&step.work, Work::Map(formula) if formula.is_copy()) && self.is_variable(variable);
            (is_plain
                && self.storages[next.storage].is_temporary()
                && [next, written, variable].into_iter().all(is_whole))
            .then(|| Update {
                copy,
                writer,
                written: written.clone(),
                next: next.clone(),
                variable: variable.clone(),
            })
        };
        self.steps.iter().enumerate().filter_map(update).collect()
    }

    /// Indexed by storage: the positions of the first and the last step that read it.
    fn read_spans(&self) -> Vec<Option<(usize, usize)>> {
        let mut spans: Vec<Option<(usize, usize)>> = vec![None; self.storages.len()];
        for (position, step) in self.steps.iter().enumerate() {
            step.reads()
                .for_each(|input| spans[input.storage].get_or_insert((position, position)).1 = position);
        }
        spans
    }

    /// Has the writer of each update write its variable, just after the step at the position given with it.
    fn redirect(&mut self, updates: Vec<(Update, usize)>) {
        let mut replacements: Vec<_> = (0..self.storages.len()).collect();
        let mut places: Vec<_> = (0..self.steps.len()).map(|position| Some((position, false))).collect();
        for (Update { copy, writer, next, variable, .. }, after) in updates {
            // Two variables may have one next value.
            if replacements[next.storage] == next.storage {
                (replacements[next.storage], places[copy], places[writer]) =
                    (variable.storage, None, Some((after, after > writer)));
            }
        }
        let mut steps: Vec<_> =
            places.into_iter().zip(std::mem::take(&mut self.steps)).filter(|step| step.0.is_some()).collect();
        steps.sort_by_key(|step| step.0);
        for (_, mut step) in steps {
            let locations = step.inputs.iter_mut().flatten().chain(&mut step.outputs);
            locations.for_each(|location| location.storage = replacements[location.storage]);
            self.steps.push(step);
        }
    }
}

/// A kernel that changes some rows of a variable waits for the other readers of its old value.
fn update_rows(draft: &mut Draft, may_be_undone: bool) {
    let (spans, uses) = (draft.read_spans(), draft.uses());
    let place = |update: Update| {
        let (kernel, variable) = (&draft.steps[update.writer], update.variable.storage);
        kernel.in_place().filter(|_| kernel.outputs.len() == 1)?;
        let (Some(table), others) =
            kernel.inputs.split_first().map(|(first, others)| (first.as_ref(), others))?
        else {
            return None;
        };
        let ((_, last_read), (first_read_of_next, _)) = (spans[variable]?, spans[update.next.storage]?);
        // They are read again if it is undone, and later than before if it waits.
        let is_settled = |other: &Location| {
            !draft.is_variable(other) && uses[other.storage].writers.iter().all(|&at| at < update.writer)
        };
        let is_variable =
            table.storage == variable && table.byte_offset == 0 && table.info == kernel.outputs[0].info;
        // The copies that end the run must stay behind everything that can fail.
        let precedes_copies = last_read < draft.steps.len() - draft.updates;
        (is_variable
            && precedes_copies
            && last_read < first_read_of_next
            && (!may_be_undone
                && last_read == update.writer
                && others.iter().flatten().all(|other| other.storage != variable)
                || others.iter().flatten().all(is_settled)))
        .then_some((update, last_read))
    };
    let updates = draft.find_updates().into_iter().filter_map(place).collect();
    draft.redirect(updates);
}

/// Only a step from the position `earliest` on may write a variable.
fn write_maps_in_place(draft: &mut Draft, earliest: usize) {
    let spans = draft.read_spans();
    let place = |update: Update| {
        let (writer, variable) = (update.writer, update.variable.storage);
        let map = &draft.steps[writer];
        let is_free = spans[variable].is_none_or(|(_, reader)| {
            reader < writer || reader == writer && map.can_overwrite(variable, &update.written)
        });
        let is_alone_or_map = map.outputs.len() == 1 || matches!(map.work, Work::Map(_));
        (is_free && is_alone_or_map && writer >= earliest).then_some((update, writer))
    };
    let updates = draft.find_updates().into_iter().filter_map(place).collect();
    draft.redirect(updates);
}

/// Puts a step that saves its rows before each kernel that writes a variable, and one that restores them at the end.
fn save_and_restore_rows(draft: &mut Draft, has_faulted: Option<&Location>) -> Result<()> {
    let mut restores = Vec::new();
    for step in std::mem::take(&mut draft.steps) {
        if let (Some(InPlace { save, restore, saved_bytes }), Work::Kernel(_, args)) =
            (step.in_place(), &step.work)
            && draft.is_variable(&step.outputs[0])
        {
            let saved = draft.temporary(
                DType::UInt8,
                &[saved_bytes(&Vec::from_iter(step.reads().map(|input| &input.info)))],
            )?;
            let flag = match has_faulted {
                Some(flag) => flag.clone(),
                None => {
                    let never = NDArray::scalar(false)?;
                    let flag = Location {
                        storage: draft.storages.len(),
                        byte_offset: 0,
                        info: never.shape_info().clone(),
                    };
                    draft.storages.push(Storage::Fixed(never));
                    flag
                }
            };
            let companion = |op: &Arc<Op>, further: &[&Location], output: &Location| Step {
                work: Work::Kernel(Arc::clone(op), args.clone()),
                instructions: step.instructions.clone(),
                inputs: step
                    .inputs
                    .iter()
                    .cloned()
                    .chain(further.iter().map(|&input| Some(input.clone())))
                    .collect(),
                outputs: vec![output.clone()],
                workspace: None,
            };
            draft.steps.push(companion(save, &[], &saved));
            restores.push(companion(restore, &[&saved, &flag], &step.outputs[0]));
        }
        draft.steps.push(step);
    }
    draft.steps.extend(restores);
    Ok(())
}

/// Makes the map `step` leave the variables that it writes as they are if `flag` is true.
fn unless(draft: &Draft, step: &mut Step, flag: &Location) -> Result<()> {
    let Work::Map(formula) = &step.work else { return Ok(()) };
    if !step.outputs.iter().any(|output| draft.is_variable(output)) {
        return Ok(());
    }
    let mut position_of = |wanted: &Location| {
        step.inputs.iter().position(|input| input.as_ref() == Some(wanted)).unwrap_or_else(|| {
            step.inputs.push(Some(wanted.clone()));
            step.inputs.len() - 1
        })
    };
    let has_faulted = position_of(flag);
    let olds = Vec::from_iter(
        step.outputs.iter().map(|output| draft.is_variable(output).then(|| position_of(output))),
    );
    let builder = Builder::default();
    let inputs = Vec::from_iter(step.reads().map(|input| builder.input(input.info.dtype())));
    let nexts = builder.splice(formula, &|position| inputs[position]).into_iter().zip(olds);
    let chosen =
        nexts.map(|(next, old)| old.map_or(next, |old| inputs[has_faulted].select(inputs[old], next)));
    step.work = Work::Map(builder.finish(&Vec::from_iter(chosen))?);
    Ok(())
}
