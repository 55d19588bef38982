//! Greedy decoding of a transducer, as a graph around its predictor and its joint. This file checks those two.

mod label_looping;
mod writer;

use ndgraph_shape::{DType, Result, bail, ensure, error};

use self::writer::required_inputs;
use crate::definition::{Extent, Graph, GraphInput};

/// How a transducer is decoded. [`graph`](Self::graph) builds the decoder.
#[derive(Clone, Debug)]
pub struct TransducerDecoding {
    blank: i64,
    durations: Vec<u32>,
    max_symbols: u32,
    window: u32,
    is_streaming: bool,
}

impl Default for TransducerDecoding {
    fn default() -> Self {
        Self::new()
    }
}

/// One of the predictor's states.
struct State {
    dtype: DType,
    /// With 1 on the batch axis.
    extents: Vec<usize>,
    batch_axis: usize,
}

/// A predictor and a joint that fit the decoder.
struct Networks<'a> {
    predictor: &'a Graph,
    joint: &'a Graph,
    label_dtype: DType,
    /// Whether the predictor takes its labels as a column.
    takes_column: bool,
    states: Vec<State>,
    frame_dtype: DType,
    /// The extents of one frame.
    frame_shape: Vec<Extent>,
    /// How many of the joint's scores are those of tokens, if that is known.
    tokens: Option<usize>,
    blank: i64,
    /// How many frames of each item the joint is given at once.
    window: u32,
}

fn shape_of<'a>(role: &str, input: &'a GraphInput) -> Result<&'a [Extent]> {
    let shape = input.shape.as_deref().filter(|shape| !shape.is_empty());
    shape.ok_or_else(|| {
        error!(Shape, "the {role}'s input `{}` must be declared with a batch axis", input.name)
    })
}

impl State {
    /// `batch` is the first extent of the labels.
    fn of(input: &GraphInput, batch: &Extent) -> Result<Self> {
        let shape = shape_of("predictor", input)?;
        let fixed = |extent: &Extent| if let Extent::Fixed(extent) = *extent { Some(extent) } else { None };
        let candidates = Vec::from_iter((0..shape.len()).filter(|&axis| fixed(&shape[axis]) == fixed(batch)));
        let batch_axis = candidates.first().copied();
        let extents = shape
            .iter()
            .enumerate()
            .map(|(axis, extent)| if Some(axis) == batch_axis { Some(1) } else { fixed(extent) });
        // With a batch of one, each axis of that extent would serve.
        let is_clear = candidates.len() == 1 || fixed(batch) == Some(1);
        let Some((batch_axis, extents)) = batch_axis.filter(|_| is_clear).zip(extents.collect()) else {
            bail!(
                Shape,
                "the predictor's state `{}` must have exactly one axis like the labels' batch axis, and fixed extents on the others",
                input.name
            );
        };
        Ok(Self { dtype: input.dtype, extents, batch_axis })
    }
}

impl TransducerDecoding {
    /// An RNN-T whose blank is class 0, with at most 10 labels for a frame.
    pub fn new() -> Self {
        Self { blank: 0, durations: Vec::new(), max_symbols: 10, window: 8, is_streaming: false }
    }

    /// Sets the class of the blank. A negative one counts from the end of the tokens.
    pub fn blank(self, blank: i64) -> Self {
        Self { blank, ..self }
    }

    /// Decodes a token-and-duration transducer (TDT), whose joint's last scores are those of these durations.
    pub fn durations(self, durations: impl IntoIterator<Item = u32>) -> Self {
        Self { durations: durations.into_iter().collect(), ..self }
    }

    /// Sets the most labels for one frame.
    pub fn max_symbols(self, max_symbols: u32) -> Self {
        Self { max_symbols, ..self }
    }

    /// Sets how many frames of each item an RNN-T's joint is given at once, in the search for its next label. It is 1
    /// for a TDT, and for a joint whose batch size is fixed.
    pub fn window(self, window: u32) -> Self {
        Self { window, ..self }
    }

    /// Has each run go on where the thread's last one stopped, except for the items where the input `restart` is true.
    pub fn streaming(self, is_streaming: bool) -> Self {
        Self { is_streaming, ..self }
    }

    /// A graph from the encoder's frames `f` and their numbers `f_len` to `labels`, `frames`, `lengths`, `scores` and, for a
    /// TDT, `durations`.
    ///
    /// `predictor` takes each item's last label and then its states, and gives `g` and then their next values. `joint`
    /// takes a frame and `g` for each item, and gives their scores.
    pub fn graph(&self, predictor: &Graph, joint: &Graph) -> Result<Graph> {
        ensure!(self.max_symbols > 0, Value, "`max_symbols` is 0, but must be at least 1");
        ensure!(self.window > 0, Value, "`window` is 0, but must be at least 1");
        let graph = label_looping::decoder(self, &self.check(predictor, joint)?)?;
        graph.validate()?;
        Ok(graph)
    }

    fn check<'a>(&self, predictor: &'a Graph, joint: &'a Graph) -> Result<Networks<'a>> {
        for (role, graph) in [("predictor", predictor), ("joint", joint)] {
            let is_pure = graph.variables.is_empty();
            ensure!(is_pure, Unsupported, "the {role} has variables, but must take its state as inputs");
        }
        predictor.validate().map_err(|error| error.context("the predictor"))?;
        let scores = joint.validate().map_err(|error| error.context("the joint"))?;

        let (inputs, outputs) = (required_inputs(predictor), predictor.outputs.len());
        let Some((labels, states)) = inputs.split_first().filter(|_| inputs.len() == outputs) else {
            bail!(
                Value,
                "the predictor has {} inputs and {outputs} outputs, but must take labels and its states, and give `g` and \
                 their next values",
                inputs.len()
            );
        };
        let (name, label_shape) = (&labels.name, shape_of("predictor", labels)?);
        ensure!(
            labels.dtype.is_integer(),
            DType,
            "the predictor's first input `{name}` must be of integers, not {}",
            labels.dtype
        );
        ensure!(
            label_shape.len() <= 2,
            Shape,
            "the predictor's first input `{name}` must be [batch] or [batch, 1]"
        );

        let inputs = required_inputs(joint);
        let ([frame, _], [output]) = (&inputs[..], &joint.outputs[..]) else {
            bail!(
                Value,
                "the joint has {} inputs and {} outputs, but must take a frame and `g`, and give their scores",
                inputs.len(),
                joint.outputs.len()
            );
        };
        let frame_shape = shape_of("joint", frame)?;
        let classes = scores.value_type(output).and_then(|scores| scores.shape.last()?.known());
        let tokens = classes.map(|classes| classes.saturating_sub(self.durations.len()));
        let blank = match tokens.map(|tokens| tokens as i64) {
            Some(tokens) if (-tokens..tokens).contains(&self.blank) => self.blank.rem_euclid(tokens),
            Some(tokens) => bail!(Value, "`blank` is {}, but the joint has {tokens} tokens", self.blank),
            None if self.blank >= 0 && self.durations.is_empty() => self.blank,
            None => bail!(
                Shape,
                "durations and a negative `blank` need the joint to have a fixed number of scores"
            ),
        };
        let has_window = self.durations.is_empty() && !matches!(frame_shape[0], Extent::Fixed(_));
        Ok(Networks {
            predictor,
            joint,
            label_dtype: labels.dtype,
            takes_column: label_shape.len() == 2,
            states: states.iter().map(|state| State::of(state, &label_shape[0])).collect::<Result<_>>()?,
            frame_dtype: frame.dtype,
            frame_shape: frame_shape[1..].to_vec(),
            tokens,
            blank,
            window: if has_window { self.window } else { 1 },
        })
    }
}
