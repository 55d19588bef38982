//! ND4J's other LSTM ops: `lstm` and `lstm_cell`, which may project h, `lstm_block`, and `lstm_layer_cell`.

use super::{
    activation::{Activation, Clip},
    cell::Lstm,
    expect_shape,
    lstm_states::{LSTM_STATES, cell_arrays, columns},
    sample,
    single_steps::{with_cell_args, with_inputs},
    time_loop::History,
};
use crate::{
    families::{lists::inverse_permutation, wide::Wide},
    prelude::*,
};

fn joined(scope: &mut Scope<'_>, parts: &[&NDArray]) -> Result<NDArray> {
    scope.call("concat", parts, &Args::new().with("axis", -1))
}

/// The biases of i, f, g and o as one vector, with the call's `forget_bias`.
fn joined_bias(scope: &mut Scope<'_>, call: &Call<'_>, [i, f, g, o]: [&NDArray; 4]) -> Result<NDArray> {
    let forget_bias: f64 = call.arg("forget_bias")?;
    let f = scope.map([f], |[f]| f + forget_bias)?;
    joined(scope, &[i, &f, g, o])
}

/// `leading` has the axes of x before the batch.
fn projected_types(call: &Call<'_>, leading: &[Dim], [batch, features]: [Dim; 2]) -> Result<[ArrayType; 2]> {
    let ([rows, width], [_, hidden]) = (call.dims(1)?, call.dims(2)?);
    let (batch, gates) = (batch.unify(rows, "the batch sizes of `x` and of the state")?, hidden * 4.into());
    Clip::read(call, "cell_clip").and(Clip::read(call, "projection_clip"))?;
    expect_shape(call, 2, &[batch, hidden])?;
    expect_shape(call, 3, &[features, gates])?;
    expect_shape(call, 4, &[width, gates])?;
    if call.arg("use_peephole")? {
        expect_shape(call, 5, &[hidden * 3.into()])?;
    }
    match call.arg("use_projection")? {
        true => expect_shape(call, 6, &[hidden, width])?,
        false => drop(width.unify(hidden, "without `use_projection`, the widths of h and c")?),
    }
    expect_shape(call, 7, &[gates])?;
    Ok([width, hidden]
        .map(|width| ArrayType::new(call.input(0).dtype, &[leading, &[batch, width]].concat()[..])))
}

fn run_projected(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 2]> {
    let [x, h, c, wx, wh, peephole, projection, bias] = inputs.first()?;
    let x = if x.rank() == 2 { x.reshape(&[&[1], x.shape()].concat())? } else { x.clone() };
    let biases = columns(bias, 4)?;
    let bias = joined_bias(scope, call, std::array::from_fn(|gate| &biases[gate]))?;
    let optional = [
        call.arg::<bool>("use_peephole")?.then_some(peephole),
        call.arg::<bool>("use_projection")?.then_some(projection),
    ];
    let clips = Args::new()
        .with("cell_clip", call.arg::<f64>("cell_clip")?)
        .with("projection_clip", call.arg::<f64>("projection_clip")?);
    let inputs = [&[&x, h, c, wx, wh, &bias].map(Some)[..], &optional].concat();
    let states = scope.apply(&LSTM_STATES, &inputs, &clips, &[])?;
    let [h, c] = [0, 1].map(|state| History::over(states[state].clone(), false).after());
    Ok([h?, c?])
}

/// `x` is the shape of that input in the samples.
fn projected(name: &str, summary: &str, states: [&str; 2], x: &[usize]) -> Op {
    let doc = format!(
        "{summary} x * wx + h * wh + bias holds the arguments of i, f, g and o, in that order. Then c = f * c + i * g, \
         and h = o * tanh(c), times `projection` if that is used."
    );
    let op = with_inputs(
        Op::new(name, doc),
        &[states[0], states[1], "wx", "wh", "peephole", "projection", "bias"],
    );
    let shapes =
        |width| sample(&[x, &[2, width], &[2, 5], &[3, 20], &[width, 20], &[15], &[5, width], &[20]]);
    let full = shapes(4).arg("use_peephole", true).arg("use_projection", true).arg("forget_bias", 1);
    with_cell_args(op, "the thirds of `peephole`")
        .arg(Param::bool("use_projection", "Whether h is multiplied by `projection`.").default(false))
        .arg(Clip::param("projection_clip", "the projected h"))
        .outputs(["h", "c"])
        .wide_composite(run_projected)
        .sample(shapes(5))
        .sample(full.arg("cell_clip", 0.9).arg("projection_clip", 0.3))
}

/// Which axes of x are the steps, the batch and the features.
fn block_axes(call: &Call<'_>) -> Result<[usize; 3]> {
    let layout: &str = call.arg("layout")?;
    Ok(['t', 'b', 'f'].map(|axis| layout.find(axis).unwrap_or(0)))
}

fn block_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let (mut shape, axes, [rows, hidden]) = (call.dims::<3>(1)?, block_axes(call)?, call.dims(2)?);
    let batch = shape[axes[1]].unify(rows, "the batch sizes of `x` and of the state")?;
    Clip::read(call, "cell_clip")?;
    expect_shape(call, 3, &[batch, hidden])?;
    expect_shape(call, 4, &[shape[axes[2]] + hidden, hidden * 4.into()])?;
    if call.arg("use_peephole")? {
        (5..8).try_for_each(|position| expect_shape(call, position, &[hidden]))?;
    }
    expect_shape(call, 8, &[hidden * 4.into()])?;
    (shape[axes[1]], shape[axes[2]]) = (batch, hidden);
    Ok(vec![ArrayType::new(call.input(1).dtype, shape); 7])
}

fn run_block(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<Vec<NDArray>> {
    let ([_, x, c, h, weights, peep_i, peep_f, peep_o, bias], axes) = (inputs.first()?, block_axes(call)?);
    let (x, weights, biases) = (x.permute(&axes)?, columns(weights, 4)?, columns(bias, 4)?);
    let order = [0, 2, 1, 3];
    let weights = joined(scope, &order.map(|gate| &weights[gate]))?;
    let bias = joined_bias(scope, call, order.map(|gate| &biases[gate]))?;
    let peephole =
        call.arg::<bool>("use_peephole")?.then(|| joined(scope, &[peep_i, peep_f, peep_o])).transpose()?;
    let (features, rows) = (x.shape()[2], weights.shape()[0]);
    let (wx, wh) = (weights.slice(0, 0..features)?, weights.slice(0, features..rows)?);
    let inputs = [&[&x, h, c, &wx, &wh, &bias].map(Some)[..], &[peephole.as_ref()]].concat();
    let clip = Args::new().with("cell_clip", call.arg::<f64>("cell_clip")?);
    let states = scope.apply(&LSTM_STATES, &inputs, &clip, &[])?;

    let cell = cell_arrays(&states[2], History::over(states[1].clone(), false).before()?, peephole.as_ref())?;
    let lstm = Lstm::plain(Clip::read(call, "cell_clip")?);
    let step: &dyn for<'e> Fn(&[Expr<'e>]) -> [Expr<'e>; 7] =
        &|at| lstm.step(&at[..4], at[4], &at[5..]).all();
    let outputs = match peephole {
        Some(_) => scope.map_many::<8, 7>(std::array::from_fn(|at| &cell[at]), |inputs| step(&inputs))?,
        None => scope.map_many::<5, 7>(std::array::from_fn(|at| &cell[at]), |inputs| step(&inputs))?,
    };
    outputs.iter().map(|output| output.permute(&inverse_permutation(&axes))).collect()
}

fn lstm_block() -> Op {
    let doc = "lstm_block_cell at every step of a sequence. As in ND4J, `max_steps` is not read.";
    let op = Op::new("lstm_block", doc)
        .aliases(["lstmBlock"])
        .input(Input::new("max_steps", DTypeSet::INTEGER).shape_only())
        .input(Input::new("x", DTypeSet::FLOAT));
    let op = ["c0", "h0", "w", "w_ci", "w_cf", "w_co", "bias"]
        .into_iter()
        .fold(op, |op, name| op.input(Input::like(name, 1)));
    let sample = |x: &[usize]| {
        let shapes: [&[usize]; 8] = [x, &[2, 5], &[2, 5], &[8, 20], &[5], &[5], &[5], &[20]];
        shapes
            .into_iter()
            .fold(Sample::new().values(&[], [4]), |sample, shape| sample.uniform(shape, -1.0, 1.0))
    };
    let layout = "The order of the time, batch and feature axes of x and of the results.";
    with_cell_args(op, "w_ci, w_cf and w_co")
        .arg(Param::choice("layout", &["tbf", "btf", "bft"], layout).default("tbf"))
        .outputs(["i", "c", "f", "o", "g", "tanh_c", "h"])
        .shape(block_types)
        .wide_composite(run_block)
        .tolerance(4.0)
        .sample(sample(&[4, 2, 3]))
        .sample(
            sample(&[2, 3, 4])
                .arg("layout", "bft")
                .arg("use_peephole", true)
                .arg("forget_bias", 1)
                .arg("cell_clip", 0.9),
        )
}

fn layer_cell_types(call: &Call<'_>) -> Result<[ArrayType; 2]> {
    let (x, hidden) = (&call.input(0).shape, call.dims::<2>(2)?[0]);
    ensure!(
        matches!(x.len(), 1 | 2),
        Shape,
        "input `x` must be a vector or a batch of them, but has shape {x}"
    );
    let (state, gates) = ([&x[..x.len() - 1], &[hidden]].concat(), hidden * 4.into());
    let shapes: [&[Dim]; 6] =
        [&[x[x.len() - 1], gates], &[hidden, gates], &[gates], &state, &state, &[hidden * 3.into()]];
    (1..).zip(shapes).try_for_each(|(position, shape)| expect_shape(call, position, shape))?;
    Ok([(); 2].map(|()| ArrayType::new(call.input(0).dtype, &state[..])))
}

fn run_layer_cell(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let [x, wx, wr, bias, h, c, peephole] = std::array::from_fn(|position| call.optional_array(position));
    let with_rank = |array: Option<&NDArray>, rank: usize| {
        array.map(|array| array.reshape(&[&vec![1; rank - array.rank()], array.shape()].concat())).transpose()
    };
    let (x, h, c) = (with_rank(x, 3)?, with_rank(h, 2)?, with_rank(c, 2)?);
    let args = call
        .args()
        .given()
        .clone()
        .with("return_sequence", false)
        .with("return_last_h", true)
        .with("return_last_c", true);
    let states = scope.call_all(
        "lstm_layer",
        &[x.as_ref(), wx, wr, bias, None, h.as_ref(), c.as_ref(), peephole],
        &args,
    )?;
    states.iter().map(|state| state.reshape(call.array(4)?.shape())).collect()
}

fn lstm_layer_cell() -> Op {
    let op = with_inputs(
        Op::new("lstm_layer_cell", "One step of lstm_layer, for a batch or for one vector."),
        &["wx", "wr"],
    )
    .aliases(["lstmLayerCell"])
    .input(Input::like("bias", 0).optional())
    .input(Input::like("h_prev", 0))
    .input(Input::like("c_prev", 0))
    .input(Input::like("peephole", 0).optional());
    let op = Activation::declare(
        super::layers::gate_args(op),
        "output",
        "tanh",
        "The function of c that gives h.",
    );
    op.arg(Clip::param("cell_clip", "c"))
        .outputs(["h", "c"])
        .shape(layer_cell_types)
        .composite(run_layer_cell)
        .bp_with(Bp::new().aliases(["lstmLayerCellBp"]))
        .sample(sample(&[&[2, 3], &[3, 20], &[5, 20], &[20], &[2, 5], &[2, 5], &[15]]).arg("cell_clip", 0.9))
        .sample(
            sample(&[&[3], &[3, 20], &[5, 20]])
                .absent()
                .uniform(&[5], -1.0, 1.0)
                .uniform(&[5], -1.0, 1.0)
                .absent(),
        )
}

declare_ops![
    projected(
        "lstm",
        "An LSTM over x of shape [time, batch, features], which gives h and c at every step.",
        ["h0", "c0"],
        &[4, 2, 3]
    )
    .shape(|call| call.dims(0).and_then(|[steps, batch, features]| projected_types(
        call,
        &[steps],
        [batch, features]
    ))),
    projected("lstm_cell", "One step of an LSTM.", ["h_prev", "c_prev"], &[2, 3])
        .aliases(["lstmCell"])
        .shape(|call| projected_types(call, &[], call.dims(0)?)),
    lstm_block(),
    lstm_layer_cell(),
];
