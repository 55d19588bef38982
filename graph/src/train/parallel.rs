//! Averaging gradients over the ranks, many to a collective.

use ndgraph_ops::Args;

use super::builder::{Builder, Term};

/// Large enough to hide a collective's latency, and small enough that its copies cost little memory.
const BUCKET_BYTES: usize = 25 << 20;

/// The mean over the ranks of each of `terms`, which have the given shapes.
pub(super) fn average(builder: &mut Builder, terms: &[(Term, &[usize])]) -> Vec<Term> {
    let len = |position: usize| terms[position].1.iter().product::<usize>();
    let (mut buckets, mut bytes) = (Vec::<Vec<usize>>::new(), 0);
    for (position, (term, _)) in terms.iter().enumerate() {
        let own = len(position) * term.dtype.size();
        bytes += own;
        match buckets.last_mut().filter(|last| bytes <= BUCKET_BYTES && terms[last[0]].0.dtype == term.dtype)
        {
            Some(bucket) => bucket.push(position),
            None => {
                buckets.push(vec![position]);
                bytes = own;
            }
        }
    }
    // A collective ends a plan. With all of them together, one plan fills the buckets and one reads them.
    let fill = |bucket: &Vec<usize>| {
        let parts = Vec::from_iter(bucket.iter().map(|&at| builder.reshape(&terms[at].0, &[len(at)])));
        builder.call("concat", &Vec::from_iter(&parts), Args::new())
    };
    let filled = Vec::from_iter(buckets.iter().map(fill));
    let mean = |bucket| builder.call("all_reduce", &[bucket], Args::new().with("reduction", "mean"));
    let (means, mut averages) = (Vec::from_iter(filled.iter().map(mean)), Vec::new());
    for (bucket, mean) in buckets.iter().zip(&means) {
        let mut start = 0;
        for &position in bucket {
            let bounds = Args::new().with("starts", [start]).with("ends", [start + len(position)]);
            let part = builder.call("slice_axes", &[mean], bounds);
            averages.push(builder.reshape(&part, terms[position].1));
            start += len(position);
        }
    }
    averages
}
