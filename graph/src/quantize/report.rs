//! What quantising a graph has saved and cost.

use std::fmt;

use super::layers::Left;
use crate::definition::Graph;

/// How far one output of a quantised graph is from the float graph's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutputError {
    /// The output's name.
    pub name: String,
    /// The norm of the difference, over that of the float output. It is infinite if their shapes differ.
    pub relative: f64,
    /// The largest difference of one element.
    pub largest: f64,
    /// The cosine of the angle between the two.
    pub cosine: f64,
}

/// What one layer contributes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerError {
    /// The layer's name, by which it can be [excluded](super::Quantization::exclude).
    pub name: String,
    /// The largest relative error of an output for the first batch, when no other layer is quantised.
    pub relative: f64,
}

/// What [`Graph::quantize`] has done. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizationReport {
    /// How many layers are quantised.
    pub quantized: usize,
    /// The layers that stay in floats, each with the reason.
    pub left: Vec<(String, &'static str)>,
    /// The size of the constants before and after.
    pub bytes: [usize; 2],
    /// Over all batches. It is empty if there were none.
    pub outputs: Vec<OutputError>,
    /// The layers that contribute most, the worst first.
    pub layers: Vec<LayerError>,
}

impl QuantizationReport {
    pub(super) fn new(before: &Graph, after: &Graph, quantized: usize, left: Left) -> Self {
        let size =
            |graph: &Graph| graph.constants.iter().map(|(_, array)| array.len() * array.dtype().size()).sum();
        Self { quantized, left, bytes: [size(before), size(after)], outputs: Vec::new(), layers: Vec::new() }
    }
}

impl fmt::Display for QuantizationReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, size) = if self.bytes[0] < 1_000_000 { ("kB", 1e3) } else { ("MB", 1e6) };
        let ([before, after], all) =
            (self.bytes.map(|bytes| bytes as f64 / size), self.quantized + self.left.len());
        write!(
            f,
            "{} of {all} layers quantised; constants {before:.1} {unit} -> {after:.1} {unit}",
            self.quantized
        )?;
        for (name, reason) in &self.left {
            write!(f, "\n`{name}` stays in floats: {reason}")?;
        }
        if !self.outputs.is_empty() {
            write!(f, "\n\n   error    largest    cosine  output")?;
        }
        for OutputError { name, relative, largest, cosine } in &self.outputs {
            write!(f, "\n{:7.2}%  {largest:9.2e}  {cosine:8.5}  {name}", 100.0 * relative)?;
        }
        if !self.layers.is_empty() {
            write!(f, "\n\n   error  with only this layer quantised")?;
        }
        self.layers
            .iter()
            .try_for_each(|layer| write!(f, "\n{:7.2}%  {}", 100.0 * layer.relative, layer.name))
    }
}
