//! Optimisers' rules. Each turns a gradient and its states into an update, to be subtracted from the weights, and
//! the next states.
//!
//! Each result is a map of its own, so that a plan can join the update with the subtraction and write each state
//! over its predecessor.

use ndgraph_kernels::expr::Builder;

use crate::prelude::*;

/// A number that is given as a scalar input or as an arg.
struct Setting {
    name: &'static str,
    default: f64,
    doc: &'static str,
}

const EPSILON: Setting =
    Setting { name: "epsilon", default: 1e-8, doc: "Added to the divisor, after the square root." };

const fn rate(default: f64) -> Setting {
    Setting { name: "lr", default, doc: "The learning rate." }
}

/// What a formula reads: an array, or a number that it holds as a constant.
#[derive(Clone)]
enum Term {
    Array(NDArray),
    Number(f64),
}

/// A formula of `terms`, computed in `dtype`.
fn compute<const N: usize>(
    scope: &mut Scope<'_>,
    dtype: DType,
    terms: [&Term; N],
    formula: impl for<'e> Fn([Expr<'e>; N]) -> Expr<'e>,
) -> Result<Term> {
    let builder = Builder::default();
    let arrays = terms.map(|term| if let Term::Array(array) = term { Some(array) } else { None });
    let inputs = arrays.map(|array| array.map(|array| builder.input(array.dtype())));
    let values = std::array::from_fn(|at| match (terms[at], inputs[at]) {
        (&Term::Number(number), _) => builder.constant(Scalar::Float(number), dtype),
        (_, input) => input.expect("every array has an input").cast(dtype),
    });
    let arrays: Vec<_> = arrays.into_iter().flatten().collect();
    Ok(Term::Array(scope.map_formula(builder.finish(&[formula(values)])?, &arrays)?.remove(0)))
}

/// Gives the update and the next states in `dtype`, from the inputs in their order.
type Rule = fn(&mut Scope<'_>, DType, &[Term]) -> Result<Vec<Term>>;

fn term(call: &Call<'_>, position: usize, is_setting: bool) -> Result<Term> {
    match call.optional_array(position) {
        Some(array) if is_setting => array.reshape(&[]).map(Term::Array),
        Some(array) => Ok(Term::Array(array.clone())),
        None => call.arg(call.input_name(position)).map(Term::Number),
    }
}

/// The first `arrays` inputs are the gradient and the states, and the rest are settings.
fn result_types(call: &Call<'_>, arrays: usize, inputs: usize) -> Result<Vec<ArrayType>> {
    let gradient = &call.input(0).shape;
    for (position, given) in (1..inputs).filter_map(|position| Some((position, call.optional(position)?))) {
        let (name, shape) = (call.input_name(position), &given.shape);
        if position < arrays {
            ensure!(
                shape.agrees_with(gradient),
                Shape,
                "input `{name}` has shape {shape}, but the gradient has {gradient}"
            );
        } else {
            let is_scalar = shape.element_count().may_equal(1);
            ensure!(is_scalar, Shape, "input `{name}` must have one element, but has shape {shape}");
            let is_given_once = call.args().given().get(name).is_none();
            ensure!(is_given_once, Value, "`{name}` is given both as an input and as an arg");
        }
    }
    Ok((0..arrays).map(|position| call.input(position).clone()).collect())
}

fn updater(name: &str, doc: &str, states: &[&str], settings: &[Setting], rule: Rule) -> Op {
    let doc = format!("{doc} Each arg can be given as an input of one element instead.");
    let mut op = Op::new(name, doc).input(Input::new("gradient", DTypeSet::FLOAT));
    let mut sample = Sample::new().random(&[3, 5]);
    for &state in states {
        op = op.input(Input::like_or_accumulator(state, 0));
        sample = sample.uniform(&[3, 5], 0.5, 2.0);
    }
    op = op.sample(sample.clone());
    for &Setting { name, default, doc } in settings {
        (op, sample) = if name == "iteration" {
            let op = op.input(Input::new(name, DTypeSet::INTEGER).optional());
            (op.arg(Param::count(name, doc).default(0)), sample.values(&[1], [7]))
        } else {
            let op = op.input(Input::new(name, DTypeSet::FLOAT).optional());
            (op.arg(Param::float(name, doc).default(default)), sample.uniform(&[], 0.25, 0.75))
        };
    }
    let (arrays, inputs) = (1 + states.len(), 1 + states.len() + settings.len());
    op.sample(sample).without_gradient().shape(move |call| result_types(call, arrays, inputs)).composite(
        move |scope, call| {
            let terms = (0..inputs).map(|position| term(call, position, position >= arrays));
            let results =
                rule(scope, call.input(0).dtype.accumulator(), &terms.collect::<Result<Vec<_>>>()?)?;
            let rounded = |(position, result)| match result {
                Term::Array(array) => scope.cast(&array, call.input(position).dtype),
                Term::Number(_) => bail!(Value, "the rule gave a number for an array"),
            };
            results.into_iter().enumerate().map(rounded).collect::<Result<Vec<_>>>()
        },
    )
}

/// A moving average of the gradient's squares.
fn mean_square([average, gradient, decay]: [Expr<'_>; 3]) -> Expr<'_> {
    average * decay + gradient * gradient * (1.0 - decay)
}

fn scaled<'e>([direction, squares, rate, epsilon]: [Expr<'e>; 4]) -> Expr<'e> {
    direction * rate / (squares.sqrt() + epsilon)
}

fn adam(scope: &mut Scope<'_>, dtype: DType, terms: &[Term]) -> Result<Vec<Term>> {
    let [gradient, u, m, lr, beta1, beta2, epsilon, iteration] = std::array::from_fn(|at| &terms[at]);
    // In float32, 1 - beta2 ^ t would cancel to a few digits in the first steps.
    let rate =
        compute(scope, DType::Float64, [lr, beta1, beta2, iteration], |[lr, beta1, beta2, before]| {
            (lr * (1.0 - beta2.pow(before + 1.0)).sqrt() / (1.0 - beta1.pow(before + 1.0))).cast(dtype)
        })?;
    let u = compute(scope, dtype, [u, gradient, beta2], mean_square)?;
    let m = compute(scope, dtype, [m, gradient, beta1], |[m, gradient, beta1]| {
        m * beta1 + gradient * (1.0 - beta1)
    })?;
    Ok(vec![compute(scope, dtype, [&m, &u, &rate, epsilon], scaled)?, u, m])
}

declare_ops![
    updater("sgd_updater", "Gradient descent's update: lr * gradient.", &[], &[rate(1e-3)], |scope, dtype, terms| {
        Ok(vec![compute(scope, dtype, [&terms[0], &terms[1]], |[gradient, lr]| gradient * lr)?])
    })
    .outputs(["update"]),
    updater(
        "nesterovs_updater",
        "Nesterov's momentum. The next state is momentum * state - lr * gradient, and the update is \
         lr * gradient - momentum * next_state.",
        &["state"],
        &[rate(0.1), Setting { name: "momentum", default: 0.9, doc: "The share of the state that is kept." }],
        |scope, dtype, terms| {
            let [gradient, state, lr, momentum] = std::array::from_fn(|at| &terms[at]);
            let state = compute(scope, dtype, [gradient, state, lr, momentum], |[g, v, lr, mu]| mu * v - lr * g)?;
            Ok(vec![compute(scope, dtype, [gradient, &state, lr, momentum], |[g, v, lr, mu]| lr * g - mu * v)?, state])
        },
    )
    .outputs(["update", "next_state"]),
    updater(
        "rms_prop_updater",
        "RMSProp. The state is a moving average of the gradient's squares, and the update is \
         lr * gradient / (sqrt(next_state) + epsilon).",
        &["state"],
        &[rate(0.1), Setting { name: "decay", default: 0.95, doc: "The share of the state that is kept." }, EPSILON],
        |scope, dtype, terms| {
            let [gradient, state, lr, decay, epsilon] = std::array::from_fn(|at| &terms[at]);
            let state = compute(scope, dtype, [state, gradient, decay], mean_square)?;
            Ok(vec![compute(scope, dtype, [gradient, &state, lr, epsilon], scaled)?, state])
        },
    )
    .outputs(["update", "next_state"]),
    updater(
        "adam_updater",
        "Adam. u and m are moving averages of the gradient's squares and of the gradient. With t = iteration + 1, the \
         update is lr * sqrt(1 - beta2^t) / (1 - beta1^t) * next_m / (sqrt(next_u) + epsilon). As in TensorFlow, \
         and unlike PyTorch, epsilon is added before the correction for bias. An lr of 0 gives 0, where ND4J \
         takes a step of epsilon.",
        &["u", "m"],
        &[
            rate(1e-3),
            Setting { name: "beta1", default: 0.9, doc: "The share of m that is kept." },
            Setting { name: "beta2", default: 0.999, doc: "The share of u that is kept." },
            EPSILON,
            Setting { name: "iteration", default: 0.0, doc: "How many updates came before." },
        ],
        adam,
    )
    .outputs(["update", "next_u", "next_m"]),
];
