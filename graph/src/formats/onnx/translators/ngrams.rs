//! `TfIdfVectorizer`, over integers.

use super::prelude::*;

pub(super) const TABLE: Table = &[("TfIdfVectorizer", vectorize)];

/// Each comparison of a place in an n-gram at a distance is a few nodes of the graph.
const MOST_COMPARISONS: i64 = 4096;

/// How often each of `grams`, which have `size` tokens each, occurs with its tokens `distance` apart.
fn occurrences(node: &Site<'_>, grams: &[i64], size: i64, distance: i64) -> Result<Value> {
    let matches_at = |place: i64| {
        let after = (size - 1 - place) * distance;
        let tokens =
            node.op("slice_axes", &[node.input(0)?]).arg("axes", [-1]).arg("starts", [place * distance]);
        let tokens = tokens.arg("ends", [if after == 0 { i64::MAX } else { -after }]).add()?;
        let wanted = Vec::from_iter(grams.iter().copied().skip(place as usize).step_by(size as usize));
        node.call(
            "equals",
            &[node.op("expand_dims", &[tokens]).arg("axes", [-1]).add()?, node.vector(&wanted)?],
        )
    };
    let all = (1..size)
        .try_fold(matches_at(0)?, |all, place| node.call("boolean_and", &[all, matches_at(place)?]))?;
    node.op("reduce_sum", &[node.cast(all, DType::Float32)?]).arg("axes", [-2]).add()
}

/// The count of each n-gram in the pool's order, and then a 0.
fn counts(node: &Site<'_>) -> Result<Value> {
    let no_strings = || error!(Unsupported, "only a pool of integers is supported, not strings");
    let pool: &[i64] = node.optional_attribute("pool_int64s")?.ok_or_else(no_strings)?;
    let starts: &[i64] = node.attribute("ngram_counts")?;
    let counted = node.attribute::<i64>("min_gram_length")?..=node.attribute("max_gram_length")?;
    let skips: i64 = node.attribute("max_skip_count")?;
    ensure!(
        skips >= 0
            && skips.saturating_add(1).saturating_mul((starts.len() as i64).pow(2)) <= MOST_COMPARISONS,
        Unsupported,
        "a `max_skip_count` of {skips} is not supported with n-grams of {} sizes",
        starts.len()
    );
    let none_of = |count: usize| node.call("zeros_as", &[occurrences(node, &vec![0; count], 1, 1)?]);
    let (ends, mut parts) = (starts.iter().skip(1).copied().chain([pool.len() as i64]), Vec::new());
    for (size, (&start, end)) in (1..).zip(starts.iter().zip(ends)) {
        let grams = pool.get(start as usize..end as usize).filter(|grams| grams.len() as i64 % size == 0);
        let grams = grams.ok_or_else(|| error!(Format, "`ngram_counts` {starts:?} does not fit the pool"))?;
        let distances = if size == 1 { 1 } else { skips + 1 };
        let mut total = none_of(grams.len() / size as usize)?;
        for distance in (1..=distances).filter(|_| counted.contains(&size)) {
            total = node.call("add", &[total, occurrences(node, grams, size, distance)?])?;
        }
        parts.push(total);
    }
    parts.push(none_of(1)?);
    node.op("concat", &parts).arg("axis", -1).add()
}

fn vectorize(node: &Site<'_>) -> Result<Value> {
    let (counts, columns) = (counts(node)?, node.attribute::<&[i64]>("ngram_indexes")?);
    let width = columns.iter().max().map_or(0, |last| last.saturating_add(1));
    ensure!((1..=1 << 24).contains(&width), Unsupported, "a result of {width} columns is not supported");
    let mut sources = vec![-1; width as usize];
    for (source, &column) in (0..).zip(columns) {
        let is_free = column >= 0 && std::mem::replace(&mut sources[column as usize], source) < 0;
        ensure!(is_free, Unsupported, "`ngram_indexes` must be distinct and not negative, but has {column}");
    }
    let counts = node.op("gather", &[counts, node.vector(&sources)?]).arg("axis", -1).add()?;
    let weights = node.optional_attribute::<&[f32]>("weights")?;
    let terms = match node.attribute("mode")? {
        "TF" => return Ok(counts),
        "IDF" => node.call("sign", &[counts])?,
        "TFIDF" => counts,
        other => bail!(Format, "`mode` must be TF, IDF or TFIDF, not {other:?}"),
    };
    // As in ONNX's reference, a weight belongs to a column of the result.
    let Some(weights) = weights else { return Ok(terms) };
    node.call("multiply", &[terms, node.constant(NDArray::from_slice(weights, &[weights.len()])?)])
}
