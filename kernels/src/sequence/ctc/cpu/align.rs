//! Forced alignment: the best single path through an item's lattice.

use std::iter::zip;

use ndgraph_runtime::fallible::{try_collect, try_vec};
use ndgraph_shape::Result;

use super::{Scores, Transcripts, inputs::can_skip_to};
use crate::{
    cpu::{Float, Real, parallel::SharedSlice},
    sequence::ctc::{LabelSizes, Sizes},
    vectorized,
};

/// `moves` is the workspace.
pub fn align<T: Float>(
    scores: &Scores<'_, T>,
    transcripts: &Transcripts,
    paths: &mut [i64],
    totals: &mut [T::Wide],
    frame_scores: &mut [T::Wide],
    moves: &mut [u8],
) -> Result<()> {
    let (width, mut starts) = (scores.sizes.frames, try_vec(0, scores.lengths.len() + 1)?);
    for (item, &frames) in scores.lengths.iter().enumerate() {
        starts[item + 1] = starts[item] + frames * (2 * transcripts.of(item).len().min(frames) + 1);
    }
    let (paths, totals) = (SharedSlice::new(paths), SharedSlice::new(totals));
    let (frame_scores, moves) = (SharedSlice::new(frame_scores), SharedSlice::new(moves));
    scores.for_each_item(&|item, spare| {
        let row = item * width..(item + 1) * width;
        // SAFETY: each item is visited once, and these parts are its own.
        let (path, frame_scores, total, moves) = unsafe {
            let moves = moves.part(starts[item]..starts[item + 1]);
            (paths.part(row.clone()), frame_scores.part(row), &mut totals.part(item..item + 1)[0], moves)
        };
        path.fill(-1);
        frame_scores.fill(Real::of(0.0));
        let read = |frame: usize, classes: &[usize], values: &mut [f64]| {
            let x = scores.frame(item, frame);
            zip(values, classes).for_each(|(value, &class)| *value = x[class].widen().as_f64());
        };
        let path = &mut path[..scores.lengths[item]];
        if !find_best_path(transcripts.of(item), scores.options.blank, &read, moves, path)? {
            *total = Real::of(f64::NEG_INFINITY);
            return Ok(());
        }
        for (frame, (&class, score)) in zip(&*path, &mut *frame_scores).enumerate() {
            let x = T::widened(scores.frame(item, frame), spare);
            *score = scores.normalizer(x).log_prob(x[class as usize]);
        }
        *total = Real::of(frame_scores.iter().fold(0.0, |sum, score| sum + score.as_f64()));
        Ok(())
    })
}

/// How many bytes [`align`] needs: one for each state of each frame.
pub fn align_workspace_len(sizes: Sizes, labels: LabelSizes) -> usize {
    labels.strips(sizes, 1).saturating_mul(2).saturating_mul(sizes.frames)
}

/// Fills its last argument with the scores that a frame gives to some classes.
type ReadScores<'a> = &'a dyn Fn(usize, &[usize], &mut [f64]);

/// Writes each frame's class to `path`, unless there is no path.
///
/// A frame's normaliser is the same for all paths, so raw scores are compared, in float64. Ties are then not left
/// to rounding.
fn find_best_path(
    labels: &[usize],
    blank: usize,
    read: ReadScores<'_>,
    moves: &mut [u8],
    path: &mut [i64],
) -> Result<bool> {
    if labels.len() > path.len() {
        return Ok(false);
    }
    let states = 2 * labels.len() + 1;
    let classes =
        try_collect((0..states).map(|state| if state % 2 == 1 { labels[state / 2] } else { blank }))?;
    let can_skip = try_collect((0..states).map(|state| state % 2 == 1 && can_skip_to(labels, state / 2)))?;
    // Two unreachable states come first, so that every state has three predecessors.
    let mut best = try_vec(f64::NEG_INFINITY, 2 + states)?;
    let mut next = try_vec(f64::NEG_INFINITY, 2 + states)?;
    best[2] = 0.0;
    for (frame, moves) in moves.chunks_mut(states).enumerate() {
        read(frame, &classes, &mut next[2..]);
        vectorized! {
            let sources = zip(zip(&best[2..], &best[1..]), zip(&best, &can_skip));
            for ((score, moved), ((&stay, &advance), (&skip, &can_skip))) in zip(zip(&mut next[2..], moves), sources) {
                let (near, step) = if advance > stay { (advance, 1) } else { (stay, 0) };
                let (source, step) = if can_skip & (skip > near) { (skip, 2) } else { (near, step) };
                (*score, *moved) = (*score + source, step);
            }
        }
        std::mem::swap(&mut best, &mut next);
    }
    let mut state = if best[states] > best[states + 1] { states - 2 } else { states - 1 };
    if best[2 + state] == f64::NEG_INFINITY {
        return Ok(false);
    }
    for (class, moves) in zip(path, moves.chunks(states)).rev() {
        *class = classes[state] as i64;
        state -= usize::from(moves[state]);
    }
    Ok(true)
}
