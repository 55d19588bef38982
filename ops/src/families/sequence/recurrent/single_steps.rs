//! Cells that take one step, with the weights of the input above those of the state in one matrix.

use super::{
    activation::Clip,
    cell::{Lstm, blend},
    expect_shape,
};
use crate::{families::wide::Wide, prelude::*};

/// `[x, h] * weights + bias`, cut into `N` gates.
fn sums<const N: usize>(scope: &mut Scope<'_>, [x, h, weights, bias]: [&NDArray; 4]) -> Result<[NDArray; N]> {
    let joined = scope.call("concat", &[x, h], &Args::new().with("axis", 1))?;
    let sums = scope.call("xw_plus_b", &[&joined, weights, bias], &Args::new())?;
    let gates = scope.call_all("split", &[Some(&sums)], &Args::new().with("axis", 1).with("count", N))?;
    Ok(std::array::from_fn(|gate| gates[gate].clone()))
}

/// Checks x and the first state, and gives the shape of a state and the rows of the weights.
fn sizes(call: &Call<'_>) -> Result<([Dim; 2], Dim)> {
    let ([batch, features], [rows, hidden]) = (call.dims(0)?, call.dims(1)?);
    Ok(([batch.unify(rows, "the batch sizes of `x` and of the state")?, hidden], features + hidden))
}

fn gru_cell_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let (state @ [_, hidden], rows) = sizes(call)?;
    for (position, columns) in [(2, hidden * 2.into()), (3, hidden)] {
        expect_shape(call, position, &[rows, columns])?;
        expect_shape(call, position + 2, &[columns])?;
    }
    Ok(vec![ArrayType::new(call.input(0).dtype, &state[..]); 4])
}

fn gru_cell(scope: &mut Scope<'_>, _: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 4]> {
    let [x, h, w_ru, w_c, bias_ru, bias_c] = inputs.first()?;
    let [r, u] = sums(scope, [x, h, w_ru, bias_ru])?;
    let [r, u, reset] = scope.map_many([&r, &u, h], |[r, u, h]| {
        let r = r.sigmoid();
        [r, u.sigmoid(), r * h]
    })?;
    let [c] = sums(scope, [x, &reset, w_c, bias_c])?;
    let [c, h] = scope.map_many([&u, &c, h], |[u, c, h]| [c.tanh(), blend(u, c.tanh(), h)])?;
    Ok([r, u, c, h])
}

fn lstm_block_cell_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let (state @ [_, hidden], rows) = sizes(call)?;
    Clip::read(call, "cell_clip")?;
    expect_shape(call, 2, &state)?;
    expect_shape(call, 3, &[rows, hidden * 4.into()])?;
    if call.arg("use_peephole")? {
        (4..7).try_for_each(|position| expect_shape(call, position, &[hidden]))?;
    }
    expect_shape(call, 7, &[hidden * 4.into()])?;
    Ok(vec![ArrayType::new(call.input(0).dtype, &state[..]); 7])
}

fn lstm_block_cell(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 7]> {
    let [x, c, h, weights, peep_i, peep_f, peep_o, bias] = inputs.first()?;
    let [i, g, f, o] = sums(scope, [x, h, weights, bias])?;
    let lstm = Lstm::plain(Clip::read(call, "cell_clip")?);
    let forget_bias: f64 = call.arg("forget_bias")?;
    let step: &dyn for<'e> Fn(&[Expr<'e>]) -> [Expr<'e>; 7] =
        &|at| lstm.step(&[at[0], at[1] + forget_bias, at[2], at[3]], at[4], &at[5..]).all();
    match call.arg("use_peephole")? {
        true => scope.map_many([&i, &f, &g, &o, c, peep_i, peep_f, peep_o], |inputs| step(&inputs)),
        false => scope.map_many([&i, &f, &g, &o, c], |inputs| step(&inputs)),
    }
}

pub(super) fn with_inputs(op: Op, names: &[&str]) -> Op {
    let op = op.input(Input::new("x", DTypeSet::FLOAT)).tolerance(4.0);
    names.iter().fold(op, |op, &name| op.input(Input::like(name, 0)))
}

pub(super) fn with_cell_args(op: Op, peepholes: &str) -> Op {
    let peephole = format!("Whether i, f and o also see the cell state, times {peepholes}.");
    op.arg(Param::bool("use_peephole", &peephole).default(false))
        .arg(Param::float("forget_bias", "Added to the argument of f.").default(0.0))
        .arg(Clip::param("cell_clip", "c"))
}

fn block_sample() -> Sample {
    super::sample(&[&[2, 3], &[2, 5], &[2, 5], &[8, 20], &[5], &[5], &[5], &[20]])
}

declare_ops![
    with_inputs(
        Op::new(
            "gru_cell",
            "One step of a GRU. [r, u] = sigmoid([x, h_prev] * w_ru + bias_ru), \
             c = tanh([x, r * h_prev] * w_c + bias_c), and h = (1 - u) * c + u * h_prev. \
 Its _bp op takes what reaches each output from outside the cell, where ND4J's expects dr, du and dc to include what h passes back.",
        ),
        &["h_prev", "w_ru", "w_c", "bias_ru", "bias_c"],
    )
    .aliases(["gruCell"])
    .outputs(["r", "u", "c", "h"])
    .shape(gru_cell_types)
    .wide_composite(gru_cell)
    .bp_with(Bp::new().upstreams(4).aliases(["gruCell_bp"]))
    .sample(super::sample(&[&[2, 3], &[2, 5], &[8, 10], &[8, 5], &[10], &[5]])),
    with_inputs(
        with_cell_args(Op::new(
            "lstm_block_cell",
            "One step of an LSTM, as TensorFlow's LSTMBlockCell. [x, h_prev] * w + bias holds the arguments of i, g, f \
             and o, in that order. c = f * c_prev + i * g, and h = o * tanh(c).",
        ), "w_ci, w_cf and w_co"),
        &["c_prev", "h_prev", "w", "w_ci", "w_cf", "w_co", "bias"],
    )
    .aliases(["lstmBlockCell"])
    .outputs(["i", "c", "f", "o", "g", "tanh_c", "h"])
    .shape(lstm_block_cell_types)
    .wide_composite(lstm_block_cell)
    .sample(block_sample())
    .sample(block_sample().arg("use_peephole", true).arg("forget_bias", 1).arg("cell_clip", 0.5)),
];
