//! Making a segment's draft from those of its pieces, which are remembered by class and signature.

use std::sync::Arc;

use ndgraph_kernels::cuda::PACK_BYTES;
use ndgraph_ops::run::Recipe;
use ndgraph_runtime::{BufferId, Cache, Device, NDArray};
use ndgraph_shape::{DType, Order, Result, ShapeInfo, bail, error};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{
    Draft, Location, Program, Segment, Signature, Step, Storage,
    pieces::Piece,
    record::{self, Export},
    signature::{InputSignature, misalignment, stand_in},
};
use crate::ir::{InstructionId, Usage, Value};

/// How many patterns a program keeps.
pub(super) const MOST_PATTERNS: usize = 1024;

pub(super) type Patterns = Cache<(InstructionId, Signature), Arc<Pattern>>;

/// The fused steps of any piece of one class, for one signature of its inputs.
pub(crate) struct Pattern {
    draft: Draft,
    /// For each step, the positions in the piece of the instructions that it came from.
    origins: Vec<SmallVec<[usize; 2]>>,
    exports: Vec<Export>,
    /// Further inputs, after the piece's own: each is made from a view of one of its weights.
    derived: Vec<(Location, Recipe)>,
}

impl Pattern {
    fn new(program: &Program, piece: &Piece, inputs: &[&NDArray], device: Device) -> Result<Self> {
        let exported = Vec::from_iter(piece.exports.iter().map(|export| export.0));
        let record::Recording { mut draft, exports, derived } =
            record::piece(program, &piece.segment, &exported, inputs, device)?;
        // The passes must leave in memory what later pieces read, as they do a result.
        let mut kept = Vec::new();
        for (export, &(_, usage)) in exports.iter().zip(&piece.exports) {
            if let Export::Array(Location { storage, .. }) = *export
                && let Storage::Temporary(bytes) = draft.storages[storage]
                && usage != Usage::Shape
            {
                draft.storages[storage] =
                    Storage::Result(ShapeInfo::dense(DType::UInt8, &[bytes], Order::C)?);
                kept.push((storage, bytes));
            }
        }
        draft.optimise(program, device)?;
        kept.into_iter().for_each(|(storage, bytes)| draft.storages[storage] = Storage::Temporary(bytes));

        let positions: FxHashMap<_, _> = piece.segment.instructions.iter().copied().zip(0..).collect();
        let origin =
            |step: &Step| step.instructions.iter().filter_map(|id| positions.get(id).copied()).collect();
        Ok(Self { origins: draft.steps.iter().map(origin).collect(), draft, exports, derived })
    }
}

impl Export {
    fn known(&self) -> Result<&NDArray> {
        let Self::Known(array) = self else {
            bail!(Value, "shape arithmetic was not computed while planning")
        };
        Ok(array)
    }
}

struct Joiner<'a> {
    program: &'a Program,
    device: Device,
    draft: Draft,
    /// Indexed by storage: how far its first element is from an aligned address.
    misalignments: Vec<usize>,
    /// The storage of each buffer that is fixed, with the byte of the buffer that offsets count from.
    fixed: FxHashMap<BufferId, (usize, usize)>,
    values: FxHashMap<Value, Export>,
}

/// Where a storage of a pattern is in the whole draft: in which storage, and how many bytes on.
type Base = (usize, isize);

pub(super) fn draft(
    program: &Program,
    segment: &Segment,
    inputs: &[&NDArray],
    device: Device,
) -> Result<Draft> {
    let draft = Draft { results: vec![0; segment.outputs.len()], ..Draft::default() };
    let mut joiner = Joiner {
        program,
        device,
        draft,
        misalignments: Vec::new(),
        fixed: FxHashMap::default(),
        values: FxHashMap::default(),
    };
    for (position, (&value, &input)) in segment.inputs.iter().zip(inputs).enumerate() {
        let export = if program.is_shape_arithmetic(value) {
            Export::Known(input.clone())
        } else {
            let storage =
                joiner.add_storage(Storage::Input { position, is_updated: false }, misalignment(input));
            Export::Array(Location { storage, byte_offset: 0, info: input.shape_info().clone() })
        };
        joiner.values.insert(value, export);
    }
    segment.pieces.iter().try_for_each(|piece| joiner.add_piece(piece))?;
    Ok(joiner.draft)
}

impl Joiner<'_> {
    fn add_storage(&mut self, storage: Storage, misalignment: usize) -> usize {
        self.draft.storages.push(storage);
        self.misalignments.push(misalignment);
        self.misalignments.len() - 1
    }

    fn fix(&mut self, array: &NDArray) -> Base {
        let (storage, origin) = self.fixed.get(&array.buffer_id()).copied().unwrap_or_else(|| {
            let entry =
                (self.add_storage(Storage::Fixed(array.clone()), misalignment(array)), array.byte_offset());
            *self.fixed.entry(array.buffer_id()).or_insert(entry)
        });
        (storage, array.byte_offset() as isize - origin as isize)
    }

    fn value(&self, value: Value) -> Result<&Export> {
        self.values.get(&value).ok_or_else(|| error!(Value, "a value was read before it was written"))
    }

    fn pattern(&self, piece: &Piece) -> Result<Arc<Pattern>> {
        let (program, inputs) = (self.program, &piece.segment.inputs);
        let signature = |&value: &Value| match program.constant(value) {
            Some(weight) => Ok(InputSignature::Layout(weight.shape_info().clone(), misalignment(weight))),
            None => match self.value(value)? {
                Export::Known(array) => InputSignature::elements(array),
                Export::Array(Location { storage, byte_offset, info }) => {
                    let start = self.misalignments[*storage].wrapping_add_signed(*byte_offset);
                    Ok(InputSignature::Layout(info.clone(), start % PACK_BYTES))
                }
            },
        };
        let key = (piece.class, Signature(inputs.iter().map(signature).collect::<Result<_>>()?));
        program.patterns.get_or_create(key, |(_, Signature(signatures))| {
            let array = |(&value, signature): (_, &InputSignature)| match signature.layout() {
                Some((info, misalignment)) => stand_in(info, misalignment, self.device),
                None => self.value(value)?.known().cloned(),
            };
            let arrays = inputs.iter().zip(signatures).map(array).collect::<Result<Vec<_>>>()?;
            Pattern::new(program, piece, &Vec::from_iter(&arrays), self.device).map(Arc::new)
        })
    }

    /// Where the input at `position` of a piece's pattern is.
    fn input(&mut self, piece: &Piece, pattern: &Pattern, position: usize) -> Result<Base> {
        let (program, inputs) = (self.program, &piece.segment.inputs);
        let Some(&value) = inputs.get(position) else {
            let (view, recipe) = &pattern.derived[position - inputs.len()];
            let weight = match pattern.draft.storages[view.storage] {
                Storage::Input { position, .. } => program.constant(inputs[position]),
                _ => None,
            };
            let weight = weight.ok_or_else(|| error!(Value, "only a constant can be prepacked"))?;
            let source = weight.view(view.info.clone(), view.byte_offset / weight.dtype().size() as isize)?;
            return Ok(self.fix(&program.prepacked.get(&program.ir.registry, &source, recipe)?));
        };
        match program.constant(value) {
            Some(weight) => Ok(self.fix(weight)),
            None => match self.value(value)? {
                Export::Array(location) => Ok((location.storage, location.byte_offset)),
                Export::Known(array) => Ok(self.fix(&array.clone())),
            },
        }
    }

    fn add_piece(&mut self, piece: &Piece) -> Result<()> {
        let pattern = self.pattern(piece)?;
        let mut is_used = pattern.draft.used_storages();
        for export in &pattern.exports {
            if let Export::Array(location) = export {
                is_used[location.storage] = true;
            }
        }
        let mut bases = Vec::with_capacity(is_used.len());
        for (storage, is_used) in pattern.draft.storages.iter().zip(is_used) {
            bases.push(match storage {
                _ if !is_used => (usize::MAX, 0),
                &Storage::Input { position, .. } => self.input(piece, &pattern, position)?,
                &Storage::Room { position } => {
                    let base = self.input(piece, &pattern, position)?;
                    self.draft.storages[base.0].make_room();
                    base
                }
                Storage::Fixed(array) => self.fix(array),
                own => (self.add_storage(own.clone(), 0), 0),
            });
        }
        let moved = |location: &Location| {
            let (storage, shift) = bases[location.storage];
            Location { storage, byte_offset: location.byte_offset + shift, info: location.info.clone() }
        };
        self.draft.steps.extend(pattern.draft.steps.iter().zip(&pattern.origins).map(|(step, origins)| {
            Step {
                work: step.work.clone(),
                instructions: origins.iter().map(|&position| piece.segment.instructions[position]).collect(),
                inputs: step.inputs.iter().map(|input| input.as_ref().map(moved)).collect(),
                outputs: step.outputs.iter().map(moved).collect(),
                workspace: step.workspace.as_ref().map(moved),
            }
        }));
        for (&position, &storage) in piece.output_positions.iter().zip(&pattern.draft.results) {
            self.draft.results[position] = match &pattern.draft.storages[storage] {
                // It is returned as it is, and may be another view of a buffer that has a storage.
                fixed @ Storage::Fixed(_) => self.add_storage(fixed.clone(), 0),
                _ => bases[storage].0,
            };
        }
        let grown =
            pattern.draft.grown.iter().map(|(own, info)| (piece.output_positions[*own], info.clone()));
        self.draft.grown.extend(grown);
        self.values.extend(piece.exports.iter().zip(&pattern.exports).map(
            |(&(value, _), export)| match export {
                Export::Array(location) => (value, Export::Array(moved(location))),
                Export::Known(array) => (value, Export::Known(array.clone())),
            },
        ));
        Ok(())
    }
}
