//! ND4J's four forms of `rnn_layer`: static or dynamic, in one direction or two.

use super::{expect_shape, lstm_states::columns, sample};
use crate::{families::wide::Wide, prelude::*};

#[derive(Clone, Copy)]
struct ElmanForm {
    /// A static form is time-major, and joins the two directions' sequences.
    is_static: bool,
    directions: usize,
}

impl ElmanForm {
    /// The position of a direction's wx, which its wh and bias follow.
    fn weights(self, direction: usize) -> usize {
        1 + 3 * direction
    }

    fn initial(self, direction: usize) -> usize {
        self.weights(self.directions) + direction
    }

    fn lengths(self) -> usize {
        self.initial(self.directions)
    }

    fn is_time_major(self, call: &Call<'_>) -> Result<bool> {
        Ok(self.is_static || call.arg("time_major")?)
    }

    fn types(self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        let [first, second, features] = call.dims(0)?;
        let (batch, mut widths) = (if self.is_time_major(call)? { second } else { first }, Vec::new());
        for direction in 0..self.directions {
            let at = self.weights(direction);
            let [hidden, _] = call.dims(at + 1)?;
            expect_shape(call, at, &[features, hidden])?;
            expect_shape(call, at + 1, &[hidden, hidden])?;
            expect_shape(call, at + 2, &[hidden * 2.into()])?;
            expect_shape(call, self.initial(direction), &[batch, hidden])?;
            widths.push(hidden);
        }
        expect_shape(call, self.lengths(), &[batch])?;
        let sequence_widths = match widths[..] {
            [forward, backward] if self.is_static => vec![forward + backward],
            _ => widths.clone(),
        };
        let sequences = sequence_widths.into_iter().map(|width| Shape::from([first, second, width]));
        let shapes = sequences.chain(widths.into_iter().map(|width| Shape::from([batch, width])));
        Ok(shapes.map(|shape| ArrayType::new(call.input(0).dtype, shape)).collect())
    }

    fn run(self, scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<Vec<NDArray>> {
        let (lengths, layout) =
            (call.optional_array(self.lengths()), if self.is_time_major(call)? { "tbf" } else { "btf" });
        let (mut sequences, mut last_states) = (Vec::new(), Vec::new());
        for (direction, name) in (0..self.directions).zip(["forward", "backward"]) {
            let (at, h0) = (self.weights(direction), inputs.optional(self.initial(direction)));
            let biases = columns(inputs.required(at + 2)?, 2)?;
            let bias = scope.map([&biases[0], &biases[1]], |[of_x, of_h]| of_x + of_h)?;
            let layer =
                [inputs.optional(0), inputs.optional(at), inputs.optional(at + 1), Some(&bias), lengths, h0];
            let args = Args::new().with("layout", layout).with("direction", name).with("return_last_h", true);
            let outputs = scope.call_all("rnn_layer", &layer, &args)?;
            sequences.push(outputs[0].clone());
            last_states.push(match lengths.zip(h0) {
                Some((lengths, h0)) => {
                    let lengths = lengths.reshape(&[lengths.len(), 1])?;
                    scope.map([&lengths, &outputs[1], h0], |[length, last, h0]| {
                        length.gt(0.0).select(last, h0)
                    })?
                }
                None => outputs[1].clone(),
            });
        }
        if self.is_static && self.directions == 2 {
            sequences =
                vec![scope.call("concat", &[&sequences[0], &sequences[1]], &Args::new().with("axis", 2))?];
        }
        Ok([sequences, last_states].concat())
    }

    fn declare(self, name: &str, summary: &str) -> Op {
        let doc = format!(
            "{summary} At each step h = tanh(x * wx + h * wh + b), where b is the sum of the bias's two halves. Padding \
             gives zeros, and a sequence of length 0 has h0 as its last h."
        );
        let suffixes = if self.directions == 1 { &[""][..] } else { &["_forward", "_backward"] };
        let mut op = Op::new(name, doc).input(Input::new("x", DTypeSet::FLOAT));
        let mut plain = sample(&[&[4, 4, 3]]);
        for (suffix, hidden) in suffixes.iter().zip([5, 2]) {
            for (name, shape) in
                [("wx", &[3, hidden][..]), ("wh", &[hidden, hidden]), ("bias", &[2 * hidden])]
            {
                (op, plain) =
                    (op.input(Input::like(format!("{name}{suffix}"), 0)), plain.uniform(shape, -1.0, 1.0));
            }
        }
        let mut full = plain.clone();
        for (suffix, hidden) in suffixes.iter().zip([5, 2]) {
            op = op.input(Input::like(format!("h0{suffix}"), 0).optional());
            full = full.uniform(&[4, hidden], -1.0, 1.0);
        }
        if !self.is_static {
            let doc =
                "Whether x and the sequences are [time, batch, features], and not [batch, time, features].";
            op = op.arg(Param::bool("time_major", doc).default(false));
        }
        op.input(Input::new("lengths", DTypeSet::INTEGER).optional())
            .shape(move |call| self.types(call))
            .wide_composite(move |scope, call, inputs| self.run(scope, call, inputs))
            .tolerance(4.0)
            .sample(plain)
            .sample(full.values(&[4], [4, 1, 0, 3]))
    }
}

declare_ops![
    ElmanForm { is_static: true, directions: 1 }
        .declare("static_rnn", "A simple recurrent layer over x of shape [time, batch, features].")
        .outputs(["h", "last_h"]),
    ElmanForm { is_static: false, directions: 1 }
        .declare("dynamic_rnn", "A simple recurrent layer.")
        .outputs(["h", "last_h"]),
    ElmanForm { is_static: true, directions: 2 }
        .declare(
            "static_bidirectional_rnn",
            "static_rnn in both directions, with the sequences joined along the features."
        )
        .outputs(["h", "last_h_forward", "last_h_backward"]),
    ElmanForm { is_static: false, directions: 2 }
        .declare("dynamic_bidirectional_rnn", "dynamic_rnn in both directions.")
        .outputs(["h_forward", "h_backward", "last_h_forward", "last_h_backward"]),
];
