//! Cutting arrays of examples into batches.

use ndgraph::{Args, NDArray, Result};
use ndgraph_runtime::random::{STRIDE, scramble};
use ndgraph_shape::{ensure, error};

#[derive(clap::Args)]
pub struct Batching {
    /// How many examples each rank takes in a step
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: u32,
    /// How many times to go through the examples
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,
    /// Take the examples in the order of the files
    #[arg(long)]
    no_shuffle: bool,
}

type Feeds = Vec<(String, NDArray)>;

impl Batching {
    /// The batches of `rank`, of `ranks` that share each one equally. An array with no axes is in every batch.
    ///
    /// The order of an epoch follows from `seed` and its number, so a command that resumes has the same batches.
    pub fn cut<'a>(
        &'a self,
        examples: &'a Feeds,
        seed: u64,
        (rank, ranks): (usize, usize),
    ) -> Result<impl ExactSizeIterator<Item = Result<Feeds>> + 'a> {
        let mut lens = examples.iter().filter_map(|(name, array)| Some((name, *array.shape().first()?)));
        let (first, len) =
            lens.next().ok_or_else(|| error!(Value, "there are no examples; give them with -i"))?;
        if let Some((other, other_len)) = lens.find(|entry| entry.1 != len) {
            return Err(error!(Shape, "`{first}` has {len} examples, but `{other}` has {other_len}"));
        }
        ensure!(len >= ranks, Shape, "`{first}` has {len} examples, but a step takes at least {ranks}");
        let (size, used) = (self.batch_size as usize * ranks, len - len % ranks);
        let (per_epoch, mut order) = (used.div_ceil(size), Vec::from_iter(0..len as i64));
        Ok((0..per_epoch * self.epochs as usize).map(move |step| {
            let start = step % per_epoch * size;
            if start == 0 && !self.no_shuffle {
                let key = scramble(scramble(seed).wrapping_add(1 + step as u64));
                order.sort_by_cached_key(|&row| scramble(key.wrapping_add(STRIDE.wrapping_mul(row as u64))));
            }
            let share = size.min(used - start) / ranks;
            let rows = NDArray::from_slice(&order[start + rank * share..][..share], &[share])?;
            let pick = |(name, array): &(String, NDArray)| match array.rank() {
                0 => Ok((name.clone(), array.clone())),
                _ => Ok((name.clone(), ndgraph::call("gather", &[array, &rows], &Args::new())?.remove(0))),
            };
            examples.iter().map(pick).collect()
        }))
    }
}
