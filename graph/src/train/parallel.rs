//! Summing gradients over the ranks, many to a collective.

use ndgraph_ops::Args;
use rustc_hash::FxHashMap;

use super::builder::{Builder, Term};

/// Large enough to hide a collective's latency, and small enough that its copies cost little memory.
const BUCKET_BYTES: usize = 25 << 20;

/// The sum over the ranks of each of `terms`, which have the given shapes. If collectives `are_planned`, each starts as
/// soon as its terms are ready. Otherwise each would end a plan, so they all come after the last term.
pub(super) fn sum(builder: &mut Builder, terms: &[(Term, &[usize])], are_planned: bool) -> Vec<Term> {
    let nodes = std::mem::take(&mut builder.graph.nodes);
    let ends = (1..).zip(&nodes).flat_map(|(end, node)| node.outputs.iter().map(move |name| (name, end)));
    let ends: FxHashMap<_, usize> = ends.collect();
    // After how many nodes each term is ready.
    let ready = Vec::from_iter(terms.iter().map(|term| ends.get(&term.0.name).copied().unwrap_or(0)));
    let mut order = Vec::from_iter(0..terms.len());
    order.sort_by_key(|&position| ready[position]);

    let len = |position: usize| terms[position].1.iter().product::<usize>();
    let (mut buckets, mut bytes) = (Vec::<Vec<usize>>::new(), 0);
    for position in order {
        let dtype = terms[position].0.dtype;
        bytes += len(position) * dtype.size();
        match buckets.last_mut().filter(|last| bytes <= BUCKET_BYTES && terms[last[0]].0.dtype == dtype) {
            Some(bucket) => bucket.push(position),
            None => {
                buckets.push(vec![position]);
                bytes = len(position) * dtype.size();
            }
        }
    }
    let reduce = |builder: &mut Builder, bucket: &Term| builder.call("all_reduce", &[bucket], Args::new());
    let (mut nodes, mut done, mut totals) = (nodes.into_iter(), 0, Vec::new());
    for bucket in &buckets {
        let end = ready[bucket[bucket.len() - 1]];
        builder.graph.nodes.extend(nodes.by_ref().take(end - std::mem::replace(&mut done, end)));
        let parts = Vec::from_iter(bucket.iter().map(|&at| builder.reshape(&terms[at].0, &[len(at)])));
        let filled = builder.call("concat", &Vec::from_iter(&parts), Args::new());
        totals.push(if are_planned { reduce(builder, &filled) } else { filled });
    }
    builder.graph.nodes.extend(nodes);
    totals.iter_mut().filter(|_| !are_planned).for_each(|bucket| *bucket = reduce(builder, bucket));

    let mut sums = Vec::from_iter(terms.iter().map(|term| term.0.clone()));
    for (bucket, total) in buckets.iter().zip(&totals) {
        let mut start = 0;
        for &position in bucket {
            let bounds = Args::new().with("starts", [start]).with("ends", [start + len(position)]);
            let part = builder.call("slice_axes", &[total], bounds);
            sums[position] = builder.reshape(&part, terms[position].1);
            start += len(position);
        }
    }
    sums
}
