//! Joining the matmuls of one value with several constant matrices, such as attention's three projections.
//!
//! A small matmul fills a GPU for about as long as a wide one does, so streams cannot run them together. The joined
//! one goes before the first of them, and each becomes a view of its columns.

use std::sync::Arc;

use ndgraph_ops::{
    Args,
    run::{Eager, Scope},
};
use ndgraph_runtime::{Device, LaunchContext, NDArray};
use ndgraph_shape::{DType, Result};
use rustc_hash::FxHashMap;

use super::{Compilation, Records, epilogue::FUSED};
use crate::ir::{InstructionId, Ir, Origin, Region, Value};

/// The joined result lives until its last part is read, which for the layers of a decoder would be long.
const MOST_JOINED: usize = 4;
/// Each part then starts on a pack, even in halves.
const COLUMNS_PER_PACK: usize = 8;

/// What the matmuls that are joined have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SiblingKey {
    x: Value,
    dtype: DType,
    depth: usize,
    is_transposed: bool,
    has_bias: bool,
    has_relu: bool,
}

struct Sibling {
    id: InstructionId,
    /// `[depth, columns]`, whichever way the instruction takes it.
    weights: NDArray,
    bias: Option<NDArray>,
}

pub(super) fn join(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    // The CPU has no launches to save, and would hold the joined weights twice.
    if compilation.context.device() == Device::Cpu {
        return Ok(false);
    }
    ir.count_reads();
    let mut groups = Vec::new();
    find_groups(ir, compilation.records, &ir.region, &mut groups);
    let mut places = FxHashMap::default();
    for (group, (_, siblings)) in groups.iter().enumerate() {
        let mut end = 0;
        for Sibling { id, weights, .. } in siblings {
            end += weights.shape()[1];
            places.insert(*id, (group, end - weights.shape()[1]..end));
        }
    }
    let mut results = vec![None; groups.len()];
    ir.rewrite(&mut |ir, id| {
        let Some((group, columns)) = places.get(&id) else { return Ok(None) };
        let joined = results[*group].map_or_else(|| add_joined(ir, &groups[*group]), Ok)?;
        results[*group] = Some(joined);
        let args = Args::new()
            .with("begin", [0, columns.start])
            .with("end", [0, columns.end])
            .with("ellipsis_mask", 1);
        Ok(Some(vec![ir.call(&Arc::clone(&ir[id].origin), "strided_slice", &[joined], args)?]))
    })
}

fn find_groups(ir: &Ir, records: &Records, region: &Region, groups: &mut Vec<(SiblingKey, Vec<Sibling>)>) {
    let mut families = FxHashMap::<SiblingKey, Vec<Sibling>>::default();
    for &id in &region.instructions {
        ir[id].regions.iter().for_each(|inner| find_groups(ir, records, inner, groups));
        let Some((family, sibling)) = as_sibling(ir, records, id) else { continue };
        let siblings = families.entry(family).or_default();
        siblings.push(sibling);
        if siblings.len() == MOST_JOINED {
            groups.push((family, std::mem::take(siblings)));
        }
    }
    groups.extend(families.into_iter().filter(|(_, siblings)| siblings.len() > 1));
}

/// `None` unless the instruction is a matmul with constants of its own and no residual.
fn as_sibling(ir: &Ir, records: &Records, id: InstructionId) -> Option<(SiblingKey, Sibling)> {
    let instruction = &ir[id];
    let (is_transposed, has_relu) = match instruction.calls(&FUSED[0]) {
        true => (instruction.arg("transpose_w").ok()?, instruction.arg("relu").ok()?),
        false => (instruction.transposes_weights(records)?, false),
    };
    let (x, weights) =
        (instruction.input(0)?, instruction.input(1).filter(|&weights| ir.reads(weights) == 1)?);
    let weights =
        ir.constant_of(weights).filter(|weights| weights.rank() == 2 && weights.dtype().is_float())?;
    let weights = as_taken(weights, is_transposed).ok()?;
    let bias = instruction.input(2).map_or(Some(None), |bias| ir.constant_of(bias).cloned().map(Some))?;
    let (depth, columns) = (weights.shape()[0], weights.shape()[1]);
    let is_joinable = instruction.input(3).is_none()
        && columns > 0
        && columns.is_multiple_of(COLUMNS_PER_PACK)
        && bias.as_ref().is_none_or(|bias| bias.shape() == [columns]);
    let family =
        SiblingKey { x, dtype: weights.dtype(), depth, is_transposed, has_bias: bias.is_some(), has_relu };
    is_joinable.then_some((family, Sibling { id, weights, bias }))
}

fn as_taken(weights: &NDArray, is_transposed: bool) -> Result<NDArray> {
    weights.permute(if is_transposed { &[1, 0] } else { &[0, 1] })
}

/// Adds the matmul that the siblings become views of.
fn add_joined(ir: &mut Ir, (family, siblings): &(SiblingKey, Vec<Sibling>)) -> Result<Value> {
    let weights = side_by_side(ir, siblings.iter().map(|sibling| &sibling.weights))?;
    let biases = siblings.iter().filter_map(|sibling| sibling.bias.as_ref());
    let bias = family.has_bias.then(|| side_by_side(ir, biases)).transpose()?;
    let mut joined = ir[siblings[0].id].clone();
    joined.origin =
        Origin::fused(siblings.iter().map(|sibling| Arc::clone(&ir[sibling.id].origin)).collect());
    joined.inputs.truncate(1);
    joined.inputs.extend(
        [Some(as_taken(&weights, family.is_transposed)?), bias].map(|array| Some(ir.constant(array?))),
    );
    (joined.op, joined.args) = (
        Arc::clone(&FUSED[0]),
        Args::new().with("transpose_w", family.is_transposed).with("relu", family.has_relu),
    );
    Ok(ir.add(joined, 1)?[0])
}

/// On the host, so that the parts never take up device memory.
fn side_by_side<'a>(ir: &Ir, parts: impl Iterator<Item = &'a NDArray>) -> Result<NDArray> {
    let (parts, mut backend) = (Vec::from_iter(parts), Eager::new(&LaunchContext::CPU, ""));
    let joined = Scope::new(&ir.registry, &mut backend).call("concat", &parts, &Args::new().with("axis", -1));
    parts.iter().for_each(|part| part.leave_to_file());
    joined
}
