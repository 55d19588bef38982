//! Turning a float graph into one whose weights, and perhaps activations, are small integers.
//!
//! `layers` finds what can be quantised, `weights` rounds it, and `rewrite` makes the new graph. `measure` runs graphs,
//! for the ranges of activations and for the errors in the [`QuantizationReport`].

mod layers;
mod measure;
mod report;
mod rewrite;
mod weights;

use std::str::FromStr;

use ndgraph_runtime::{Device, NDArray};
use ndgraph_shape::{Error, Result, did_you_mean, ensure, error};

pub use self::report::{LayerError, OutputError, QuantizationReport};
use self::{layers::Layer, rewrite::Rewriter};
use crate::definition::Graph;

/// The form that a quantised graph's layers take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// int8 weights, and activations that each run rounds to the range that they have then.
    Int8Dynamic,
    /// int8 weights, and activations that are rounded to the ranges that they have for some calibration inputs.
    Int8Static,
    /// 4-bit weights in blocks. Activations stay floats.
    Int4,
}

impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all =
            [("int8-dynamic", Self::Int8Dynamic), ("int8-static", Self::Int8Static), ("int4", Self::Int4)];
        all.iter().find(|entry| entry.0 == name).map(|entry| entry.1).ok_or_else(|| {
            let hint = did_you_mean(name, all.map(|entry| entry.0));
            error!(Value, "the scheme must be int8-dynamic, int8-static or int4, not `{name}`{hint}")
        })
    }
}

/// The settings of [`Graph::quantize`].
#[derive(Clone, Debug)]
pub struct Quantization {
    scheme: Scheme,
    block_size: Option<usize>,
    excluded: Vec<String>,
    worst_layers: usize,
    device: Device,
}

impl Quantization {
    /// Quantises every layer that can be, and measures on the CPU.
    pub fn new(scheme: Scheme) -> Self {
        Self { scheme, block_size: None, excluded: Vec::new(), worst_layers: 10, device: Device::Cpu }
    }

    /// How many 4-bit weights share a scale and a zero point: 16, 32 (the default), 64, 128 or 256.
    pub fn block_size(self, size: usize) -> Self {
        Self { block_size: Some(size), ..self }
    }

    /// Leaves in floats each layer whose name, output or weights match `pattern`, in which `*` is any text.
    pub fn exclude(mut self, pattern: impl Into<String>) -> Self {
        self.excluded.push(pattern.into());
        self
    }

    /// How many layers the report ranks; 10 by default. Ranking takes a run for every layer, which 0 saves.
    pub fn worst_layers(self, count: usize) -> Self {
        Self { worst_layers: count, ..self }
    }

    /// Where the graph runs to be calibrated and measured.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }
}

/// The inputs of one run, by name.
type Batch<'a> = &'a [(&'a str, &'a NDArray)];

impl Graph {
    /// A copy in which the matmuls, convolutions and embeddings that have constant weights are quantised.
    ///
    /// Each of `batches` is the inputs of one run. They calibrate [`Scheme::Int8Static`], which needs at least one,
    /// and the report's errors are measured on them.
    pub fn quantize(
        &self,
        settings: &Quantization,
        batches: &[Batch<'_>],
    ) -> Result<(Self, QuantizationReport)> {
        let &Quantization { scheme, block_size, worst_layers, device, .. } = settings;
        if let Some(size) = block_size {
            ensure!(scheme == Scheme::Int4, Value, "only int4 has a block size");
            let fits = size.is_power_of_two() && (16..=256).contains(&size);
            ensure!(fits, Value, "the block size must be 16, 32, 64, 128 or 256, not {size}");
        }
        let is_static = scheme == Scheme::Int8Static;
        ensure!(!(is_static && batches.is_empty()), Value, "int8-static needs inputs to calibrate with");

        let validated = self.validate()?;
        let (layers, left) = layers::find(self, &validated, settings)?;
        let mut rewriter = Rewriter::new(self, &validated, scheme);
        if is_static {
            rewriter.ranges =
                measure::ranges(self, &validated, &rewriter.rounded_values(&layers), device, batches)?;
        }
        let quantized = rewriter.rewrite(&layers)?;

        let mut report = QuantizationReport::new(self, &quantized, layers.len(), left);
        if !batches.is_empty() {
            let (outputs, first_results) = measure::errors(self, &quantized, device, batches)?;
            report.outputs = outputs;
            let alone = |layer: &Layer| {
                let graph = rewriter.rewrite(std::slice::from_ref(layer))?;
                let relative = measure::largest_error(&graph, device, batches[0], &first_results)?;
                Ok(LayerError { name: layer.name.clone(), relative })
            };
            report.layers = layers.iter().filter(|_| worst_layers > 0).map(alone).collect::<Result<_>>()?;
            report.layers.sort_by(|a, b| b.relative.total_cmp(&a.relative));
            report.layers.truncate(worst_layers);
        }
        Ok((quantized, report))
    }
}
