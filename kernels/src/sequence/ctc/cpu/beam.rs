//! Prefix beam search, in float64 for every dtype.

use std::cmp::Ordering;

use ndgraph_runtime::fallible::{try_collect, try_push, try_with_capacity};
use ndgraph_shape::Result;

use super::{
    Decoded, Scores,
    prefixes::{EMPTY, Extended, PrefixId, Prefixes},
};
use crate::{
    cpu::{Float, Real},
    sequence::sequence_loss::log_add_exp,
};

const IMPOSSIBLE: f64 = f64::NEG_INFINITY;

#[derive(Clone, Copy)]
pub struct BeamOptions {
    pub width: usize,
    /// From 1 to `width`.
    pub nbest: usize,
}

pub fn beam_decode<T: Float>(
    scores: &Scores<'_, T>,
    BeamOptions { width, nbest }: BeamOptions,
    decoded: Decoded<'_, T::Wide>,
) -> Result<()> {
    scores.for_each_item(&|item, spare| {
        let (mut search, mut log_probs) =
            (Search::new(width, scores.options.blank), try_with_capacity(spare.len())?);
        for frame in 0..scores.lengths[item] {
            log_probs.clear();
            log_probs.extend(T::widened(scores.frame(item, frame), spare).iter().map(|score| score.as_f64()));
            let normalizer = scores.normalizer(&log_probs);
            log_probs.iter_mut().for_each(|score| *score = normalizer.log_prob(*score));
            search.advance(&log_probs)?;
        }
        for rank in 0..nbest {
            let (tokens, score) = search.result(rank)?;
            // SAFETY: each item is visited once, and these sequences are its own.
            unsafe { decoded.write(item * nbest + rank, &tokens, score) }
        }
        Ok(())
    })
}

/// A prefix, with the log-probabilities of its paths that end in a blank, in a label, and in either.
#[derive(Clone, Copy)]
struct Hypothesis<Prefix> {
    prefix: Prefix,
    in_blank: f64,
    in_label: f64,
    total: f64,
}

struct Search {
    width: usize,
    blank: usize,
    prefixes: Prefixes,
    /// Best first.
    beam: Vec<Hypothesis<PrefixId>>,
}

impl Search {
    fn new(width: usize, blank: usize) -> Self {
        let start = Hypothesis { prefix: EMPTY, in_blank: 0.0, in_label: IMPOSSIBLE, total: 0.0 };
        Self { width, blank, prefixes: Prefixes::new(), beam: vec![start] }
    }

    fn result(&self, rank: usize) -> Result<(Vec<usize>, f64)> {
        let Some(found) = self.beam.get(rank) else { return Ok((Vec::new(), IMPOSSIBLE)) };
        Ok((self.prefixes.tokens(found.prefix)?, found.total))
    }

    /// The log-probability of the paths of `from` that `class` would lengthen.
    fn extensible(&self, from: &Hypothesis<PrefixId>, class: usize) -> f64 {
        let repeats = self.prefixes.split_last(from.prefix).is_some_and(|(_, last)| last == class);
        if repeats { from.in_blank } else { from.total }
    }

    fn advance(&mut self, log_probs: &[f64]) -> Result<()> {
        let mut by_prefix = try_collect(&self.beam)?;
        by_prefix.sort_unstable_by_key(|kept| kept.prefix);
        let mut shortlist = Shortlist::new(self.width, &self.prefixes);
        // Extensions that give a prefix of the beam. They are added to it, and are no candidates of their own.
        let mut merged = try_with_capacity(self.beam.len())?;
        for kept in &self.beam {
            let mut in_label = IMPOSSIBLE;
            if let Some((parent, last)) = self.prefixes.split_last(kept.prefix) {
                let from = by_prefix.binary_search_by_key(&parent, |other| other.prefix);
                let entering = from.map_or(IMPOSSIBLE, |at| self.extensible(by_prefix[at], last));
                in_label = log_add_exp(kept.in_label, entering) + log_probs[last];
                merged.push((parent, last));
            }
            let in_blank = kept.total + log_probs[self.blank];
            let total = log_add_exp(in_blank, in_label);
            shortlist.offer(Hypothesis { prefix: (kept.prefix, None), in_blank, in_label, total })?;
        }
        merged.sort_unstable();
        shortlist.trim();
        for kept in &self.beam {
            for (class, &log_prob) in log_probs.iter().enumerate() {
                let may_enter = kept.total + log_prob >= shortlist.cutoff && class != self.blank;
                if may_enter && merged.binary_search(&(kept.prefix, class)).is_err() {
                    let (prefix, total) =
                        ((kept.prefix, Some(class)), self.extensible(kept, class) + log_prob);
                    shortlist.offer(Hypothesis { prefix, in_blank: IMPOSSIBLE, in_label: total, total })?;
                }
            }
        }
        shortlist.trim();
        let survivors = shortlist.candidates;
        self.prefixes.reserve(survivors.len())?;
        let keep = |Hypothesis { prefix, in_blank, in_label, total }| Hypothesis {
            prefix: self.prefixes.insert(prefix),
            in_blank,
            in_label,
            total,
        };
        self.beam = try_collect(survivors.into_iter().map(keep))?;
        Ok(())
    }
}

/// The best `width` candidates so far, and some that are yet to be trimmed.
struct Shortlist<'a> {
    width: usize,
    prefixes: &'a Prefixes,
    candidates: Vec<Hypothesis<Extended>>,
    /// No candidate below this can be among the best. Being finite, it refuses -inf and NaN too.
    cutoff: f64,
}

impl<'a> Shortlist<'a> {
    fn new(width: usize, prefixes: &'a Prefixes) -> Self {
        Self { width, prefixes, candidates: Vec::new(), cutoff: f64::MIN }
    }

    fn offer(&mut self, candidate: Hypothesis<Extended>) -> Result<()> {
        if candidate.total >= self.cutoff {
            try_push(&mut self.candidates, candidate)?;
            if self.candidates.len() / 2 >= self.width {
                self.trim();
            }
        }
        Ok(())
    }

    /// Leaves the best `width`, best first.
    fn trim(&mut self) {
        // No two are equal, and this sort allocates nothing.
        self.candidates.sort_unstable_by(|a, b| {
            let by_score = b.total.partial_cmp(&a.total).unwrap_or(Ordering::Equal);
            by_score.then_with(|| self.prefixes.compare(a.prefix, b.prefix))
        });
        self.candidates.truncate(self.width);
        self.cutoff = self.candidates.get(self.width - 1).map_or(self.cutoff, |worst| worst.total);
    }
}
