//! `linear_attention`.

use crate::prelude::*;

const STATE: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;

/// The larger of two numbers of heads, if it is a multiple of the smaller.
fn most_heads(a: Dim, b: Dim) -> Result<Dim> {
    let Some((a, b)) = a.known().zip(b.known()) else { return Ok(Dim::Unknown) };
    let (fewer, more) = (a.min(b), a.max(b));
    ensure!(fewer > 0 && more.is_multiple_of(fewer), Shape, "{more} heads cannot share {fewer}");
    Ok(more.into())
}

fn result_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let ([batch, steps, query_heads, width], [.., key_heads, _]) = (call.dims(0)?, call.dims::<4>(1)?);
    let [.., heads, value_width] = call.dims::<4>(2)?;
    most_heads(key_heads, heads)?.unify(heads, "the numbers of heads in the state and in `v`")?;
    let state = [batch, heads, width, value_width];
    // Each input's shape, and the axis on which it may have one element for all.
    for (position, wanted, shared) in [
        (1, [batch, steps, key_heads, width], None),
        (2, [batch, steps, heads, value_width], None),
        (STATE, state, None),
        (DECAY, [batch, steps, heads, width], Some(3)),
        (BETA, [batch, steps, heads, Dim::Known(1)], Some(2)),
    ] {
        let Some(ArrayType { shape, .. }) = call.optional(position) else { continue };
        let given = call.dims::<4>(position)?;
        let fits = |axis: usize| {
            (shared == Some(axis) && given[axis] == Dim::Known(1)) || given[axis].may_equal(wanted[axis])
        };
        let (name, wanted) = (call.input_name(position), Shape::from(wanted));
        ensure!((0..4).all(fits), Shape, "`{name}` must have shape {wanted}, not {shape}");
    }
    let (dtype, state_dtype) = (call.input(0).dtype, call.optional(STATE).unwrap_or(call.input(0)).dtype);
    let mut types = vec![
        ArrayType::new(dtype, [batch, steps, most_heads(query_heads, heads)?, value_width]),
        ArrayType::new(state_dtype, state),
    ];
    if call.arg("all_states")? {
        types.push(ArrayType::new(state_dtype, [batch, steps, heads, width, value_width]));
    }
    Ok(types)
}

/// `x` in its accumulator dtype, with each head repeated until there are `heads`.
fn with_heads(scope: &mut Scope<'_>, x: &NDArray, heads: usize) -> Result<NDArray> {
    let [batch, steps, own, width] = [0, 1, 2, 3].map(|axis| x.shape()[axis]);
    let repeated = scope.allocate(x.dtype().accumulator(), &[batch, steps, own, heads / own, width])?;
    scope.copy_into(&x.reshape(&[batch, steps, own, 1, width])?, &repeated)?;
    repeated.reshape(&[batch, steps, heads, width])
}

/// One step of `x`, as a row for each head: [batch, heads, 1, width].
fn rows_at(x: &NDArray, step: usize) -> Result<NDArray> {
    x.slice(1, step..step + 1)?.permute(&[0, 2, 1, 3])
}

fn columns_at(x: &NDArray, step: usize) -> Result<NDArray> {
    rows_at(x, step)?.permute(&[0, 1, 3, 2])
}

fn attend(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
    let count = 2 + usize::from(call.arg::<bool>("all_states")?);
    let outputs = (0..count).map(|position| scope.output(call, position)).collect::<Result<Vec<_>>>()?;
    // An empty batch can have any number of steps.
    if outputs.iter().all(NDArray::is_empty) {
        return Ok(outputs);
    }
    let [batch, heads, width, _] = [0, 1, 2, 3].map(|axis| outputs[1].shape()[axis]);
    let (steps, query_heads) = (outputs[0].shape()[1], outputs[0].shape()[2]);
    let (queries, keys) =
        (with_heads(scope, call.array(0)?, query_heads)?, with_heads(scope, call.array(1)?, heads)?);
    let (wide, scale) =
        (keys.dtype(), call.arg::<Option<f64>>("scale")?.unwrap_or((width as f64).powf(-0.5)));
    let gates = call.optional_array(DECAY).map(|decay| scope.map([decay], |[decay]| decay.cast(wide).exp()));
    let gates = gates.transpose()?;

    let mut state = scope.allocate(wide, outputs[1].shape())?;
    match call.optional_array(STATE) {
        Some(initial) => scope.copy_into(initial, &state)?,
        None => scope.fill(&state, Scalar::Int(0))?,
    }
    for step in 0..steps {
        if let Some(gates) = &gates {
            state = scope.map([&state, &columns_at(gates, step)?], |[state, gate]| state * gate)?;
        }
        let mut value = rows_at(call.array(2)?, step)?;
        if let Some(beta) = call.optional_array(BETA) {
            let recalled = scope.call("matmul", &[&rows_at(&keys, step)?, &state], &Args::new())?;
            value = scope
                .map([&value, &recalled, &rows_at(beta, step)?], |[new, old, beta]| (new - old) * beta)?;
        }
        state = scope
            .map([&state, &columns_at(&keys, step)?, &value], |[state, key, value]| state + key * value)?;
        if let Some(states) = outputs.get(2) {
            scope.copy_into(&state, &states.slice(1, step..step + 1)?.reshape(state.shape())?)?;
        }
        let queries = rows_at(&queries, step)?.reshape(&[batch, heads, query_heads / heads, width])?;
        let read = scope.call("matmul", &[&queries, &state], &Args::new().with("alpha", scale))?;
        let destination = outputs[0].slice(1, step..step + 1)?;
        scope.copy_into(&read.reshape(destination.shape())?, &destination)?;
    }
    scope.copy_into(&state, &outputs[1])?;
    Ok(outputs)
}

fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -0.7, 0.7))
}

declare_ops![
    Op::new(
        "linear_attention",
        "Attention through a recurrent state, on inputs of shape [batch, steps, heads, width]. Each step scales the \
         state S by exp(decay), adds the outer product of k and beta * (v - k S), or of k and v if there is no beta, \
         and gives scale * q S. There is a state for each head of v; neighbouring heads share where there are fewer."
    )
    .input(Input::new("q", DTypeSet::FLOAT))
    .input(Input::like("k", 0))
    .input(Input::like("v", 0))
    .input(Input::like_or_accumulator("state", 0).optional())
    .input(Input::like("decay", 0).optional())
    .input(Input::like("beta", 0).optional())
    .outputs(["y", "last_state", "states"])
    .arg(Param::float("scale", "A factor on y; unset, 1 / sqrt(width)."))
    .arg(Param::bool("all_states", "Whether the state after each step is a third output.").default(false))
    .shape(result_types)
    .composite(attend)
    .sample(sample(&[&[2, 3, 4, 5], &[2, 3, 1, 5], &[2, 3, 1, 6]]))
    .sample(
        sample(&[&[2, 3, 1, 5], &[2, 3, 1, 5], &[2, 3, 4, 6], &[2, 4, 5, 6], &[2, 3, 4, 5], &[2, 3, 4, 1]])
            .arg("all_states", true)
    ),
];
