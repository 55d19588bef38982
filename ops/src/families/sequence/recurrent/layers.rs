//! The records of the layers.

use super::{
    activation::{Activation, Clip},
    cell::{Cell, Gru, Lstm},
    expect_shape,
    layer::Layer,
    sample,
};
use crate::prelude::*;

/// What sets one kind of layer apart.
#[derive(Clone, Copy)]
struct LayerKind {
    name: &'static str,
    doc: &'static str,
    /// The inputs after h0.
    more_inputs: &'static [&'static str],
    states: usize,
    declare_args: fn(Op) -> Op,
    cell: fn(&Call<'_>, Clip) -> Result<Cell>,
    samples: fn() -> Vec<(Sample, OutputShapes)>,
}

type OutputShapes = Vec<&'static [usize]>;

const SHARED_DOC: &str = "The returned outputs come in the order sequence, last h, last c. With two directions, every \
    input but x and lengths, and each last state, has a leading axis of 2. Padding gives zeros, and a sequence of \
    length 0 has last states of zeros.";

pub(super) fn gate_args(op: Op) -> Op {
    let op = Activation::declare(op, "gate", "sigmoid", "The function of the gates.");
    Activation::declare(op, "cell", "tanh", "The function of the candidate state.")
}

fn linear_before_reset() -> Param {
    let doc = "Whether the reset gate scales h * weights, as in PyTorch and cuDNN, and not h.";
    Param::bool("linear_before_reset", doc).default(false)
}

/// Adds the lengths of two sequences of up to four steps.
fn padded(sample: Sample) -> Sample {
    sample.values(&[2], [4, 1])
}

const RNN: LayerKind = LayerKind {
    name: "rnn_layer",
    doc: "A simple recurrent layer: h = activation(x * wx + h * wr + bias) at each step.",
    more_inputs: &[],
    states: 1,
    declare_args: |op| Activation::declare(op, "cell", "tanh", "The activation function."),
    cell: |call, clip| Activation::read(call, "cell", clip).map(Cell::Simple),
    samples: || vec![(sample(&[&[4, 2, 3], &[3, 5], &[5, 5], &[5]]), vec![&[4, 2, 5]])],
};

const GRU: LayerKind = LayerKind {
    name: "gru_layer",
    doc: "A GRU layer. The weights' columns are the reset gate r, the update gate u and the candidate c, and \
          h = (1 - u) * c + u * h at each step. recurrent_bias is added to h * wr.",
    more_inputs: &["recurrent_bias"],
    states: 1,
    declare_args: |op| gate_args(op).arg(linear_before_reset()),
    cell: |call, clip| {
        let (gate, candidate) =
            (Activation::read(call, "gate", clip)?, Activation::read(call, "cell", clip)?);
        Ok(Cell::Gru(Gru { gate, candidate, linear_before_reset: call.arg("linear_before_reset")? }))
    },
    samples: || {
        let staged = padded(sample(&[&[4, 2, 3], &[3, 15], &[5, 15], &[15]])).uniform(&[2, 5], -1.0, 1.0);
        let linear =
            sample(&[&[2, 4, 3], &[3, 15], &[5, 15]]).absent().absent().absent().uniform(&[15], -1.0, 1.0);
        let linear =
            linear.arg("linear_before_reset", true).arg("layout", "btf").arg("direction", "backward");
        vec![(staged, vec![&[4, 2, 5]]), (linear, vec![&[2, 4, 5]])]
    },
};

const LSTM: LayerKind = LayerKind {
    name: "lstm_layer",
    doc: "An LSTM layer. The weights' columns are the gates i, f, g and o, and the peephole's are i, f and o. At each \
          step, c = f * c + i * g and h = o * output_activation(c).",
    more_inputs: &["c0", "peephole"],
    states: 2,
    declare_args: |op| {
        Activation::declare(gate_args(op), "output", "tanh", "The function of c that gives h.")
            .arg(Clip::param("cell_clip", "c"))
            .arg(Param::bool("couple_gates", "Whether f is 1 - i.").default(false))
            .arg(Param::bool("return_last_c", "Whether each sequence's last c is returned.").default(false))
    },
    cell: |call, clip| {
        Ok(Cell::Lstm(Lstm {
            gate: Activation::read(call, "gate", clip)?,
            candidate: Activation::read(call, "cell", clip)?,
            output: Activation::read(call, "output", Clip::NONE)?,
            cell_clip: Clip::read(call, "cell_clip")?,
            couples_gates: call.arg("couple_gates")?,
        }))
    },
    samples: || {
        let full = padded(sample(&[&[2, 3, 4], &[2, 3, 20], &[2, 5, 20], &[2, 20]]));
        let full = [&[2, 2, 5][..], &[2, 2, 5], &[2, 15]]
            .into_iter()
            .fold(full, |full, shape| full.uniform(shape, -1.0, 1.0));
        let full = full.arg("layout", "bft").arg("direction", "concat").arg("cell_clip", 0.9);
        let full = full.arg("return_last_h", true).arg("return_last_c", true);
        vec![
            (sample(&[&[4, 2, 3], &[3, 20], &[5, 20]]), vec![&[4, 2, 5]]),
            (full, vec![&[2, 10, 4], &[2, 2, 5], &[2, 2, 5]]),
        ]
    },
};

impl LayerKind {
    fn layer(self, call: &Call<'_>) -> Result<Layer> {
        Layer::new(call, (self.cell)(call, Clip::read(call, "gate_clip")?)?)
    }

    fn input_count(self) -> usize {
        6 + self.more_inputs.len()
    }

    fn declare(self, op: Op) -> Op {
        let op = op
            .input(Input::new("x", DTypeSet::FLOAT))
            .input(Input::like("wx", 0))
            .input(Input::like("wr", 0))
            .input(Input::like("bias", 0).optional())
            .input(Input::new("lengths", DTypeSet::INTEGER).optional());
        let op = ["h0"]
            .iter()
            .chain(self.more_inputs)
            .fold(op, |op, &name| op.input(Input::like(name, 0).optional()));
        let layout_doc = "The order of the time, batch and feature axes of x and of the returned sequence.";
        let direction_doc = "The last three run both ways. The two sequences are added, joined along the features, \
                             or stacked as [time, 2, batch, hidden].";
        let padding_doc = "Where the steps beyond a sequence's length are. ND4J has them at the start for the \
                           direction \"backward\" alone.";
        let op = op
            .arg(Param::choice("layout", &["tbf", "btf", "bft"], layout_doc).default("tbf"))
            .arg(
                Param::choice("direction", &["forward", "backward", "sum", "concat", "stack"], direction_doc)
                    .default("forward"),
            )
            .arg(Param::choice("padded_at", &["end", "start"], padding_doc).default("end"))
            .arg(Clip::param("gate_clip", "the arguments of the gates and of the candidate"))
            .arg(Param::bool("return_sequence", "Whether h is returned for every step.").default(true))
            .arg(Param::bool("return_last_h", "Whether each sequence's last h is returned.").default(false));
        (self.declare_args)(op)
    }

    fn forward(self) -> Op {
        let op = self.declare(Op::new(self.name, format!("{} {SHARED_DOC}", self.doc)));
        let op = (self.samples)().into_iter().fold(op, |op, (sample, _)| op.sample(sample));
        op.tolerance(4.0)
            .shape(move |call| self.layer(call)?.returned_types(call))
            .composite(move |scope, call| self.layer(call)?.run(scope, call))
            .gradient(move |scope, backward| {
                let (layer, mut outputs) = (self.layer(backward)?, 0..);
                let seed =
                    |&is_returned: &bool| is_returned.then(|| backward.optional_upstream(outputs.next()?))?;
                let seeds: Vec<_> = layer.returns.iter().map(seed).collect();
                layer.gradients(scope, backward, &seeds)
            })
    }

    fn backward(self) -> Op {
        let doc = format!(
            "The gradients of {}, one for each of its inputs that is given; that of lengths is zeros. An output \
             whose gradient is left out adds nothing.",
            self.name
        );
        let (first, names) = (self.input_count(), &["d_sequence", "d_last_h", "d_last_c"][..=self.states]);
        let op = self.declare(Op::new(format!("{}_bp", self.name), doc));
        let op = names.iter().fold(op, |op, &name| op.input(Input::like(name, 0).optional()));
        let op = (self.samples)().into_iter().fold(op, |op, (mut sample, shapes)| {
            sample.inputs.resize(first, None);
            op.sample(shapes.into_iter().fold(sample, |sample, shape| sample.uniform(shape, -1.0, 1.0)))
        });
        op.outputs(["dx", "dwx", "dwr", "doptional"])
            .tolerance(16.0)
            .without_gradient()
            .shape(move |call| {
                let outputs = self.layer(call)?.types(call)?;
                (first..)
                    .zip(&outputs)
                    .try_for_each(|(position, output)| expect_shape(call, position, &output.shape))?;
                let has_seed = (first..first + names.len()).any(|position| call.optional(position).is_some());
                ensure!(has_seed, Value, "one of {} must be given", names.join(", "));
                Ok((0..first).filter_map(|position| call.optional(position).cloned()).collect::<Vec<_>>())
            })
            .composite(move |scope, call| {
                let seeds: Vec<_> =
                    (first..first + names.len()).map(|position| call.optional_array(position)).collect();
                let gradients = self.layer(call)?.gradients(scope, call, &seeds)?;
                let mut outputs = Vec::new();
                for (_, gradient) in
                    (0..first).zip(gradients).filter(|&(position, _)| call.optional(position).is_some())
                {
                    outputs.push(match gradient {
                        Some(gradient) => gradient,
                        None => {
                            let zeros = scope.output(call, outputs.len())?;
                            scope.fill(&zeros, Scalar::Int(0))?;
                            zeros
                        }
                    });
                }
                Ok(outputs)
            })
    }
}

/// The inputs of `gru` as those of `gru_layer`.
fn as_layer_inputs<'a>(call: &Call<'a>) -> [Option<&'a NDArray>; 7] {
    [Some(0), Some(2), Some(3), Some(4), None, Some(1), None].map(|position| call.optional_array(position?))
}

fn gru() -> Op {
    let doc = "gru_layer over x of shape [time, batch, features], with ND4J's order of inputs. By default it follows \
               the equations that ND4J documents, as gru_cell does. ND4J's code computes linear_before_reset \
               instead, so calls in ND4J's form and SameDiff files set that.";
    let op = Op::new("gru", doc).input(Input::new("x", DTypeSet::FLOAT)).arg(linear_before_reset());
    ["h0", "wx", "wh", "bias"]
        .into_iter()
        .fold(op, |op, name| op.input(Input::like(name, 0)))
        .shape(|call| {
            let ([steps, batch, features], [rows, hidden]) = (call.dims(0)?, call.dims(1)?);
            let (batch, columns) = (batch.unify(rows, "the batch sizes of `x` and `h0`")?, hidden * 3.into());
            expect_shape(call, 2, &[features, columns])?;
            expect_shape(call, 3, &[hidden, columns])?;
            expect_shape(call, 4, &[columns])?;
            Ok(ArrayType::new(call.input(0).dtype, &[steps, batch, hidden][..]))
        })
        .composite(|scope, call| scope.call_all(GRU.name, &as_layer_inputs(call), call.args().given()))
        .gradient(|scope, backward| {
            let inputs = [&as_layer_inputs(backward)[..], &[backward.optional_upstream(0)]].concat();
            let gradients = scope.call_all("gru_layer_bp", &inputs, backward.args().given())?;
            Ok([0, 4, 1, 2, 3].map(|position| gradients[position].clone()))
        })
        .sample(sample(&[&[4, 2, 3], &[2, 5], &[3, 15], &[5, 15], &[15]]))
        .tolerance(4.0)
        .bp()
}

declare_ops![
    RNN.forward(),
    RNN.backward(),
    GRU.forward(),
    GRU.backward(),
    LSTM.forward().aliases(["lstmLayer"]),
    LSTM.backward().aliases(["lstmLayer_bp"]),
    gru(),
];
