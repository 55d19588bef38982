//! `ndgraph quantize`.

use std::path::PathBuf;

use ndgraph::{NDArray, Quantization, Result, Scheme};
use ndgraph_shape::{bail, ensure};

use super::common::{Compute, Feeds, Source, borrowed, console};

#[derive(clap::Args)]
pub struct Quantize {
    #[command(flatten)]
    source: Source,
    /// int8-dynamic, int8-static (which needs inputs to calibrate with) or int4
    #[arg(long, value_name = "SCHEME")]
    to: Scheme,
    /// The file to write: .json, or .onnx if the graph is
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    feeds: Feeds,
    /// Cut the inputs along their first axis into runs of this many examples [default: one run]
    #[arg(long, value_name = "N", requires = "sources", value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: Option<u32>,
    /// Leave in floats the layers whose name, output or weights match; * is any text; may be repeated
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
    /// How many int4 weights share a scale: 16, 32, 64, 128 or 256 [default: 32]
    #[arg(long, value_name = "N")]
    block_size: Option<usize>,
    /// How many layers to rank by their error; ranking takes a run for every layer, which 0 saves
    #[arg(long, value_name = "N", default_value_t = 10)]
    worst_layers: usize,
    #[command(flatten)]
    compute: Compute,
}

type OwnedBatch = Vec<(String, NDArray)>;

/// An array with no axes is in every batch.
fn cut(examples: OwnedBatch, size: Option<u32>) -> Result<Vec<OwnedBatch>> {
    let mut lens = examples.iter().filter_map(|(name, array)| Some((name, *array.shape().first()?)));
    let (Some(size), Some((first, len))) = (size.map(|size| size as usize), lens.next()) else {
        return Ok(if examples.is_empty() { Vec::new() } else { vec![examples] });
    };
    if let Some((other, other_len)) = lens.find(|entry| entry.1 != len) {
        bail!(Shape, "`{first}` has {len} examples, but `{other}` has {other_len}");
    }
    ensure!(len > 0, Shape, "`{first}` has no examples");
    let batch = |start: usize| -> Result<OwnedBatch> {
        let part = |array: &NDArray| {
            if array.rank() == 0 { Ok(array.clone()) } else { array.slice(0, start..start + size) }
        };
        examples.iter().map(|(name, array)| Ok((name.clone(), part(array)?))).collect()
    };
    (0..len).step_by(size).map(batch).collect()
}

impl Quantize {
    pub fn execute(self) -> Result<()> {
        let graph = self.source.load()?;
        graph.check_is_not_source(&self.output).and_then(|()| graph.check_can_save(&self.output))?;
        let batches = cut(self.feeds.load(&graph.inputs)?, self.batch_size)?;
        let batches = Vec::from_iter(batches.iter().map(|batch| borrowed(batch)));

        let mut settings = Quantization::new(self.to).worst_layers(self.worst_layers);
        settings = self.block_size.into_iter().fold(settings, Quantization::block_size);
        settings = self.exclude.into_iter().fold(settings, Quantization::exclude);
        let settings = settings.device(self.compute.start()?.device());
        let (quantized, report) =
            graph.quantize(&settings, &Vec::from_iter(batches.iter().map(Vec::as_slice)))?;
        quantized.save(&self.output)?;
        console::print(report)
    }
}
