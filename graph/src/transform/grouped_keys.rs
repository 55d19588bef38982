//! Removing the repeat of grouped keys and values, so that attention reads each of their heads where it lies.

use std::sync::{Arc, LazyLock};

use ndgraph_ops::{
    Args,
    record::{Entry, Op},
    spread_heads,
};
use ndgraph_shape::{Dim, Result};

use super::{
    Compilation,
    pattern::{Walk, swapping_last_axes},
};
use crate::ir::{Instruction, Ir, Origin, Value};

/// The axis of an expanded array along which it repeats, counted from the end.
const REPEATED_AXIS: i64 = -3;

/// `reshape(expand(x))`, where `x` is `[.., groups, 1, tokens, features]` and the reshape merges the groups with their
/// repeats.
struct Repeat {
    source: HeadsSource,
    rank: usize,
    groups: usize,
    repeats: usize,
}

enum HeadsSource {
    /// `[.., groups, tokens, features]`.
    Grouped(Value),
    /// The result of `expand`, which is not known to leave the other axes alone.
    Expanded(Value),
}

pub(super) fn share(ir: &mut Ir, compilation: &mut Compilation<'_>) -> Result<bool> {
    static SPREAD: LazyLock<Arc<Op>> = LazyLock::new(|| spread_heads().into());
    ir.rewrite(&mut |ir, id| {
        let Some((q, [k, v])) = repeats_read_by(&Walk::new(ir, compilation.records), &ir[id]) else {
            return Ok(None);
        };
        let is_fused = ir[id].calls(&compilation.records.fused_attention);
        // A graph cannot name the op that spreads the heads.
        if !is_fused && compilation.options.is_for_export {
            return Ok(None);
        }
        let mut attention = ir[id].clone();
        let origin = Arc::clone(&attention.origin);
        let mut keys = k.grouped(ir, &origin)?;
        if is_fused {
            keys = ir.call(
                &origin,
                "permute",
                &[keys],
                Args::new().with("permutation", swapping_last_axes(k.rank)),
            )?;
            attention.args = attention.args.with("repeats", k.repeats);
        } else {
            let args = Args::new().with("heads", k.groups * k.repeats);
            attention.inputs[0] =
                Some(ir.add(Instruction::new(&origin, Arc::clone(&SPREAD), &[Some(q)], args), 1)?[0]);
        }
        (attention.inputs[1], attention.inputs[2]) = (Some(keys), Some(v.grouped(ir, &origin)?));
        ir.add(attention, 1).map(Some)
    })
}

/// The queries of an attention whose keys and values are repeated alike, and those repeats.
fn repeats_read_by(walk: &Walk<'_>, attention: &Instruction) -> Option<(Value, [Repeat; 2])> {
    let k = match attention.input(1)? {
        keys if attention.calls(&walk.records.fused_attention) => walk.transpose(keys)?,
        k if attention.calls(&walk.records.attention) => k,
        _ => return None,
    };
    let (q, k, v) = (attention.input(0)?, Repeat::of(walk, k)?, Repeat::of(walk, attention.input(2)?)?);
    let fits = (k.groups, k.repeats) == (v.groups, v.repeats) && walk.ir.fact(q).rank()? >= 3;
    fits.then_some((q, [k, v]))
}

impl Repeat {
    fn of(walk: &Walk<'_>, value: Value) -> Option<Self> {
        let (ir, records, (expanded, merged)) = (walk.ir, walk.records, walk.reshape(value)?);
        let expand = walk
            .producer(expanded)
            .filter(|own| own.calls(&records.expand) || own.calls(&records.broadcast_to))?;
        let (x, target) = (expand.input(0)?, walk.list(expand, "shape", 1)?);
        let (before, after, rank) = (ir.fact(x).shape()?, ir.fact(expanded).shape()?, merged.len());
        (rank >= 3 && [before.len(), target.len()] == [rank + 1; 2] && before[rank - 2] == Dim::Known(1))
            .then_some(())?;
        let (groups, repeats) = (after[rank - 3].known()?, after[rank - 2].known()?);
        let heads = i64::try_from(groups.checked_mul(repeats).filter(|&heads| heads > 0)?).ok()?;

        // An expanded axis is at least as long as its target. So if the reshape asks for the targets, and keeps the number
        // of elements, it keeps those axes.
        let others =
            || (0..rank - 3).map(|axis| (axis, axis)).chain((rank - 2..rank).map(|axis| (axis, axis + 1)));
        let is_kept =
            |(to, from): (usize, usize)| merged[to].equals(Entry::Extent(after[from])) == Some(true);
        let is_asked_for = |(to, from): (usize, usize)| merged[to].equals(target[from]) == Some(true);
        let merges_heads = match merged[rank - 3] {
            Entry::Negative(-1) => others().all(is_kept),
            own => own == heads.into() && others().all(|axes| is_kept(axes) || is_asked_for(axes)),
        };
        merges_heads.then_some(())?;

        let grouped_shape = [&after[..rank - 2], &after[rank - 1..]].concat();
        let grouped =
            walk.producer(x).filter(|own| own.calls(&records.expand_dims)).and_then(|own| own.input(0));
        let grouped = grouped.filter(|&grouped| {
            let is_unchanged = (0..=rank).all(|axis| axis == rank - 2 || before[axis] == after[axis]);
            is_unchanged
                && !after.contains(&Dim::Unknown)
                && ir.fact(grouped).shape().is_some_and(|shape| **shape == grouped_shape)
        });
        Some(Self {
            source: grouped.map_or(HeadsSource::Expanded(expanded), HeadsSource::Grouped),
            rank,
            groups,
            repeats,
        })
    }

    /// The array with one head for each group.
    fn grouped(&self, ir: &mut Ir, origin: &Arc<Origin>) -> Result<Value> {
        let expanded = match self.source {
            HeadsSource::Grouped(grouped) => return Ok(grouped),
            HeadsSource::Expanded(expanded) => expanded,
        };
        let along = Args::new().with("axes", [REPEATED_AXIS]);
        let first =
            ir.call(origin, "slice_axes", &[expanded], along.clone().with("starts", [0]).with("ends", [1]))?;
        ir.call(origin, "squeeze", &[first], along)
    }
}
