//! RNN, GRU and LSTM. Each direction becomes a layer of its own, since each has its own activations.

use ndgraph_ops::Args;

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("GRU", |node| translate(node, &GRU, operands(node)?)),
    ("LSTM", |node| translate(node, &LSTM, operands(node)?)),
    ("RNN", |node| translate(node, &RNN, operands(node)?)),
    ("com.microsoft.DynamicQuantizeLSTM", quantized_lstm),
];

struct RecurrentOp {
    op: &'static str,
    /// For each of the op's gates, its position among ONNX's.
    gates: &'static [usize],
    /// The role of each activation in the op's args, and its default.
    activations: &'static [(&'static str, &'static str)],
    states: usize,
}

const RNN: RecurrentOp =
    RecurrentOp { op: "rnn_layer", gates: &[0], activations: &[("cell", "Tanh")], states: 1 };
const GRU: RecurrentOp = RecurrentOp {
    op: "gru_layer",
    gates: &[1, 0, 2],
    activations: &[("gate", "Sigmoid"), ("cell", "Tanh")],
    states: 1,
};
const LSTM: RecurrentOp = RecurrentOp {
    op: "lstm_layer",
    gates: &[0, 2, 3, 1],
    activations: &[("gate", "Sigmoid"), ("cell", "Tanh"), ("output", "Tanh")],
    states: 2,
};
const PEEPHOLES: [usize; 3] = [0, 2, 1];

/// ONNX's name, the op's, and how many of alpha and beta it takes.
const ACTIVATIONS: [(&str, &str, usize); 11] = [
    ("Affine", "affine", 2),
    ("Elu", "elu", 1),
    ("HardSigmoid", "hard_sigmoid", 2),
    ("LeakyRelu", "leaky_relu", 1),
    ("Relu", "relu", 0),
    ("ScaledTanh", "scaled_tanh", 2),
    ("Sigmoid", "sigmoid", 0),
    ("Softplus", "softplus", 0),
    ("Softsign", "softsign", 0),
    ("Tanh", "tanh", 0),
    ("ThresholdedRelu", "thresholded_relu", 1),
];

/// The sequence, its weights and the state's weights.
type RecurrentInputs = [Value; 3];

fn operands(node: &Site<'_>) -> Result<RecurrentInputs> {
    Ok([node.input(0)?, node.input(1)?, node.input(2)?])
}

/// The sequence is rounded to 8 bits, as in ONNX Runtime. Unlike there, the state is not.
fn quantized_lstm(node: &Site<'_>) -> Result<Value> {
    let weights = |position, scale: usize| {
        let floats = |position| node.cast(node.input(position)?, DType::Float32);
        // For each direction, there is one for all columns or one for each.
        let by_column = |position| {
            node.op("reshape", &[floats(position)?])
                .arg("shape", [0, -1, 1])
                .arg("zero_copies_extent", true)
                .add()
        };
        let codes = node.op("permute", &[floats(position)?]).arg("permutation", [0, 2, 1]).add()?;
        node.call("multiply", &[node.call("subtract", &[codes, by_column(scale + 1)?])?, by_column(scale)?])
    };
    let rounded = node.op("dynamic_quantize_linear", &[node.input(0)?]).add_with_outputs(3)?;
    translate(node, &LSTM, [node.call("dequantize_linear", &rounded)?, weights(1, 8)?, weights(2, 10)?])
}

/// The args that set each direction's activations. Alphas and betas go, in order, to the functions that take them.
fn activation_args(node: &Site<'_>, kind: &RecurrentOp, directions: usize) -> Result<Vec<Args>> {
    let roles = kind.activations.iter().cycle().take(directions * kind.activations.len());
    let names = node.attribute_or("activations", roles.clone().map(|role| role.1).collect::<Vec<&str>>())?;
    let wanted = roles.clone().count();
    // RNN's own default has two entries, whatever the direction.
    let fits = names.len() == wanted || (wanted, names.len()) == (1, 2);
    ensure!(fits, Format, "`activations` must have {wanted} entries, not {}", names.len());
    let mut parameters = [
        ("alpha", node.attribute_or::<&[f32]>("activation_alpha", &[])?.iter()),
        ("beta", node.attribute_or::<&[f32]>("activation_beta", &[])?.iter()),
    ];
    let mut all = vec![Args::new(); directions];
    for (position, ((role, _), name)) in roles.zip(names).enumerate() {
        let known = ACTIVATIONS.iter().find(|known| known.0.eq_ignore_ascii_case(name));
        let &(_, function, count) = known.ok_or_else(|| error!(Format, "`{name}` is not an activation"))?;
        let args = &mut all[position / kind.activations.len()];
        *args = args.clone().with(format!("{role}_activation"), function);
        for (parameter, values) in &mut parameters[..count] {
            if let Some(&value) = values.next() {
                *args = args.clone().with(format!("{role}_{parameter}"), value);
            }
        }
    }
    Ok(all)
}

fn split(node: &Site<'_>, value: Value, axis: usize, count: usize) -> Result<Vec<Value>> {
    node.op("split", &[value]).arg("axis", axis).arg("count", count).add_with_outputs(count)
}

/// `value` with the equal parts of its first axis in another order.
fn reordered(node: &Site<'_>, value: Value, order: &[usize]) -> Result<Value> {
    let parts = split(node, value, 0, order.len())?;
    node.call("concat", &order.iter().map(|&part| parts[part]).collect::<Vec<_>>())
}

/// What one direction's layer gives: the sequence, and the last of each state.
fn one_direction(
    node: &Site<'_>,
    kind: &RecurrentOp,
    [x, w, r]: RecurrentInputs,
    [direction, directions, state_axis]: [usize; 3],
    mut args: Args,
) -> Result<Vec<Value>> {
    let share = |value, axis| {
        let part = split(node, value, axis, directions)?[direction];
        node.op("squeeze", &[part]).arg("axes", [axis]).add()
    };
    let optional = |position, axis| node.optional_input(position).map(|value| share(value, axis)).transpose();
    let weights = |all| node.call("transpose", &[reordered(node, share(all, 0)?, kind.gates)?]);

    let mut keeps_biases_apart = false;
    if kind.op == GRU.op {
        keeps_biases_apart = node.attribute_or("linear_before_reset", 0)? != 0;
        args = args.with("linear_before_reset", keeps_biases_apart);
    }
    let (mut bias, mut extra) = (None, None);
    if let Some(both) = optional(3, 0)? {
        let halves = split(node, both, 0, 2)?;
        let own = if keeps_biases_apart { halves[0] } else { node.call("add", &halves)? };
        bias = Some(reordered(node, own, kind.gates)?);
        extra = keeps_biases_apart.then(|| reordered(node, halves[1], kind.gates)).transpose()?;
    }
    if kind.op == LSTM.op {
        extra = optional(7, 0)?.map(|peepholes| reordered(node, peepholes, &PEEPHOLES)).transpose()?;
        args =
            args.with("return_last_c", true).with("couple_gates", node.attribute_or("input_forget", false)?);
    }

    let mut layer = node.op(kind.op, &[x, weights(w)?, weights(r)?]);
    layer = layer.optional_input(bias).optional_input(node.optional_input(4));
    for state in 0..kind.states {
        layer = layer.optional_input(optional(5 + state, state_axis)?);
    }
    layer.optional_input(extra).args(args.with("return_last_h", true)).add_with_outputs(1 + kind.states)
}

fn translate(node: &Site<'_>, kind: &RecurrentOp, operands: RecurrentInputs) -> Result<Value> {
    let directions: &[&str] = match node.attribute_or("direction", "forward")? {
        "forward" => &["forward"],
        "reverse" => &["backward"],
        "bidirectional" => &["forward", "backward"],
        other => bail!(Format, "`direction` must be forward, reverse or bidirectional, not {other:?}"),
    };
    let is_batch_first = node.opset >= 14 && node.attribute_or("layout", false)?;
    let state_axis = usize::from(is_batch_first);
    let clip = node.optional_attribute::<f32>("clip")?;
    ensure!(clip.is_none_or(|clip| clip > 0.0), Format, "`clip` must be positive");

    let declared = node.optional_attribute::<i64>("hidden_size")?;
    if let Some(&[leading, _, hidden]) = node.shape(operands[2]).as_deref() {
        leading.unify(directions.len(), "the first extent of R and the number of directions")?;
        let differs = |(declared, hidden): (i64, usize)| usize::try_from(declared) != Ok(hidden);
        if let Some((declared, hidden)) = declared.zip(hidden.known()).filter(|&pair| differs(pair)) {
            bail!(Shape, "`hidden_size` is {declared}, but R is for {hidden}");
        }
    }

    let mut results = Vec::new();
    for (direction, args) in activation_args(node, kind, directions.len())?.into_iter().enumerate() {
        let args = args
            .with("direction", directions[direction])
            .with("layout", if is_batch_first { "btf" } else { "tbf" })
            .with("gate_clip", clip.unwrap_or(0.0));
        results.push(one_direction(node, kind, operands, [direction, directions.len(), state_axis], args)?);
    }
    let stacked = |output: usize, axis: usize| match &results[..] {
        [only] => node.op("expand_dims", &[only[output]]).arg("axis", axis).add(),
        both => node.op("stack", &[both[0][output], both[1][output]]).arg("axis", axis).add(),
    };
    for state in 1..=kind.states {
        node.set_output(state, stacked(state, state_axis)?);
    }
    stacked(0, state_axis + 1)
}
