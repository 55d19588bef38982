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
enum UpdaterTerm {
    Array(NDArray),
    Number(f64),
}

impl UpdaterTerm {
    /// A rule's result as an output.
    fn rounded(self, scope: &mut Scope<'_>, dtype: DType) -> Result<NDArray> {
        match self {
            Self::Array(array) => scope.cast(&array, dtype),
            Self::Number(_) => bail!(Value, "the rule gave a number for an array"),
        }
    }
}

/// A formula of `terms`, computed in `dtype`.
fn compute<const N: usize>(
    scope: &mut Scope<'_>,
    dtype: DType,
    terms: [&UpdaterTerm; N],
    formula: impl for<'e> Fn([Expr<'e>; N]) -> Expr<'e>,
) -> Result<UpdaterTerm> {
    let builder = Builder::default();
    let arrays = terms.map(|term| if let UpdaterTerm::Array(array) = term { Some(array) } else { None });
    let inputs = arrays.map(|array| array.map(|array| builder.input(array.dtype())));
    let values = std::array::from_fn(|at| match (terms[at], inputs[at]) {
        (&UpdaterTerm::Number(number), _) => builder.constant(Scalar::Float(number), dtype),
        (_, input) => input.expect("every array has an input").cast(dtype),
    });
    let arrays: Vec<_> = arrays.into_iter().flatten().collect();
    Ok(UpdaterTerm::Array(scope.map_formula(builder.finish(&[formula(values)])?, &arrays)?.remove(0)))
}

/// Gives the update and the next states in `dtype`, from the inputs in their order.
type UpdateRule = fn(&mut Scope<'_>, DType, &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>>;

fn term(call: &Call<'_>, position: usize, is_setting: bool) -> Result<UpdaterTerm> {
    match call.optional_array(position) {
        Some(array) if is_setting => array.reshape(&[]).map(UpdaterTerm::Array),
        Some(array) => Ok(UpdaterTerm::Array(array.clone())),
        None => call.arg(call.input_name(position)).map(UpdaterTerm::Number),
    }
}

/// The first `arrays` inputs have one shape, and the rest are settings.
fn result_types(call: &Call<'_>, arrays: usize, inputs: usize) -> Result<Vec<ArrayType>> {
    let first = &call.input(0).shape;
    for (position, given) in (1..inputs).filter_map(|position| Some((position, call.optional(position)?))) {
        let (name, shape) = (call.input_name(position), &given.shape);
        if position < arrays {
            ensure!(
                shape.agrees_with(first),
                Shape,
                "input `{name}` has shape {shape}, but `{}` has {first}",
                call.input_name(0)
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

fn updater(name: &str, doc: &str, states: &[&str], settings: &[Setting], rule: UpdateRule) -> Op {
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
            let rounded =
                |(position, result): (usize, UpdaterTerm)| result.rounded(scope, call.input(position).dtype);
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

/// A moving average of the gradient.
fn mean([average, gradient, decay]: [Expr<'_>; 3]) -> Expr<'_> {
    average * decay + gradient * (1.0 - decay)
}

/// `lr` with Adam's correction for the bias of the mean, and for that of the mean square unless `beta2` is 0.
fn corrected_rate(
    scope: &mut Scope<'_>,
    dtype: DType,
    [lr, beta1, beta2, iteration]: [&UpdaterTerm; 4],
) -> Result<UpdaterTerm> {
    // In float32, 1 - beta2 ^ t would cancel to a few digits in the first steps.
    compute(scope, DType::Float64, [lr, beta1, beta2, iteration], |[lr, beta1, beta2, before]| {
        (lr * (1.0 - beta2.pow(before + 1.0)).sqrt() / (1.0 - beta1.pow(before + 1.0))).cast(dtype)
    })
}

fn adam(scope: &mut Scope<'_>, dtype: DType, terms: &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>> {
    let [gradient, u, m, lr, beta1, beta2, epsilon, iteration] = std::array::from_fn(|at| &terms[at]);
    let rate = corrected_rate(scope, dtype, [lr, beta1, beta2, iteration])?;
    let u = compute(scope, dtype, [u, gradient, beta2], mean_square)?;
    let m = compute(scope, dtype, [m, gradient, beta1], mean)?;
    Ok(vec![compute(scope, dtype, [&m, &u, &rate, epsilon], scaled)?, u, m])
}

fn ada_belief(scope: &mut Scope<'_>, dtype: DType, terms: &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>> {
    let [gradient, u, m, lr, beta1, beta2, epsilon, iteration] = std::array::from_fn(|at| &terms[at]);
    let rate = corrected_rate(scope, dtype, [lr, beta1, beta2, iteration])?;
    let m = compute(scope, dtype, [m, gradient, beta1], mean)?;
    let u = compute(scope, dtype, [u, gradient, &m, beta2, epsilon], |[u, gradient, m, beta2, epsilon]| {
        mean_square([u, gradient - m, beta2]) + epsilon
    })?;
    Ok(vec![compute(scope, dtype, [&m, &u, &rate, epsilon], scaled)?, u, m])
}

fn ada_max(scope: &mut Scope<'_>, dtype: DType, terms: &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>> {
    let [gradient, u, m, lr, beta1, beta2, epsilon, iteration] = std::array::from_fn(|at| &terms[at]);
    let rate = corrected_rate(scope, dtype, [lr, beta1, &UpdaterTerm::Number(0.0), iteration])?;
    let u = compute(scope, dtype, [u, gradient, beta2, epsilon], |[u, gradient, beta2, epsilon]| {
        (u * beta2).max(gradient.abs() + epsilon)
    })?;
    let m = compute(scope, dtype, [m, gradient, beta1], mean)?;
    Ok(vec![compute(scope, dtype, [&m, &u, &rate], |[m, u, rate]| m * rate / u)?, u, m])
}

fn nadam(scope: &mut Scope<'_>, dtype: DType, terms: &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>> {
    let [gradient, u, m, lr, beta1, beta2, epsilon, iteration] = std::array::from_fn(|at| &terms[at]);
    let rate = corrected_rate(scope, dtype, [lr, beta1, &UpdaterTerm::Number(0.0), iteration])?;
    let u = compute(scope, dtype, [u, gradient, beta2], mean_square)?;
    let m = compute(scope, dtype, [m, gradient, beta1], mean)?;
    let update = compute(
        scope,
        dtype,
        [&m, gradient, beta1, &u, &rate, epsilon],
        |[m, gradient, beta1, u, rate, epsilon]| scaled([mean([m, gradient, beta1]), u, rate, epsilon]),
    )?;
    Ok(vec![update, u, m])
}

fn ams_grad(scope: &mut Scope<'_>, dtype: DType, terms: &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>> {
    let [gradient, u, m, peak, lr, beta1, beta2, epsilon, iteration] = std::array::from_fn(|at| &terms[at]);
    let rate = corrected_rate(scope, dtype, [lr, beta1, beta2, iteration])?;
    let u = compute(scope, dtype, [u, gradient, beta2], mean_square)?;
    let m = compute(scope, dtype, [m, gradient, beta1], mean)?;
    let peak = compute(scope, dtype, [peak, &u], |[peak, u]| peak.max(u))?;
    Ok(vec![compute(scope, dtype, [&m, &peak, &rate, epsilon], scaled)?, u, m, peak])
}

fn ada_delta(scope: &mut Scope<'_>, dtype: DType, terms: &[UpdaterTerm]) -> Result<Vec<UpdaterTerm>> {
    let [gradient, u, v, rho, epsilon] = std::array::from_fn(|at| &terms[at]);
    let u = compute(scope, dtype, [u, gradient, rho], mean_square)?;
    let update = compute(scope, dtype, [gradient, &u, v, epsilon], |[gradient, u, v, epsilon]| {
        gradient * ((v + epsilon) / (u + epsilon)).sqrt()
    })?;
    let v = compute(scope, dtype, [v, &update, rho], mean_square)?;
    Ok(vec![update, u, v])
}

/// Adam's settings, with a variant's own use of epsilon.
const fn adam_settings(epsilon_doc: &'static str) -> [Setting; 5] {
    [
        rate(1e-3),
        Setting { name: "beta1", default: 0.9, doc: "The share of m that is kept." },
        Setting { name: "beta2", default: 0.999, doc: "The share of u that is kept." },
        Setting { doc: epsilon_doc, ..EPSILON },
        Setting { name: "iteration", default: 0.0, doc: "How many updates came before." },
    ]
}

fn apply_sgd() -> Op {
    Op::new("apply_sgd", "weights - lr * gradient. `lr` can be given as an input of one element instead.")
        .aliases(["ApplyGradientDescent"])
        .input(Input::new("weights", DTypeSet::FLOAT))
        .input(Input::like("gradient", 0))
        .input(Input::new("lr", DTypeSet::FLOAT).optional())
        .arg(Param::float("lr", "The learning rate.").default(1e-3))
        .shape(|call| result_types(call, 2, 3).map(|mut types| types.remove(0)))
        .composite(|scope, call| {
            let (terms, dtype) =
                ([term(call, 0, false)?, term(call, 1, false)?, term(call, 2, true)?], call.input(0).dtype);
            let next = compute(scope, dtype.accumulator(), terms.each_ref(), |[weights, gradient, lr]| {
                weights - gradient * lr
            })?;
            Ok([next.rounded(scope, dtype)?])
        })
        .sample(Sample::new().random(&[3, 5]).random(&[3, 5]).arg("lr", 0.25))
        .sample(Sample::new().random(&[3, 5]).random(&[3, 5]).uniform(&[], 0.25, 0.75))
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
        &adam_settings(EPSILON.doc),
        adam,
    )
    .outputs(["update", "next_u", "next_m"]),
    updater(
        "adabelief_updater",
        "AdaBelief: adam_updater, where u is a moving average of (gradient - next_m) squared.",
        &["u", "m"],
        &adam_settings("Added to u at each step, and to the divisor after the square root."),
        ada_belief,
    )
    .outputs(["update", "next_u", "next_m"]),
    updater(
        "ada_max_updater",
        "AdaMax. m is a moving average of the gradient, and next_u = max(beta2 * u, |gradient| + epsilon). With \
         t = iteration + 1, the update is lr / (1 - beta1^t) * next_m / next_u.",
        &["u", "m"],
        &adam_settings("Keeps u above 0, as in PyTorch. ND4J adds 1e-32 instead."),
        ada_max,
    )
    .outputs(["update", "next_u", "next_m"]),
    updater(
        "nadam_updater",
        "Adam with Nesterov's momentum. With t = iteration + 1, the update is \
         lr / (1 - beta1^t) * (beta1 * next_m + (1 - beta1) * gradient) / (sqrt(next_u) + epsilon). As in ND4J, and \
         unlike PyTorch, u is not corrected for bias and beta1 has no schedule.",
        &["u", "m"],
        &adam_settings(EPSILON.doc),
        nadam,
    )
    .outputs(["update", "next_u", "next_m"]),
    updater(
        "ams_grad_updater",
        "AMSGrad: adam_updater, which divides by the square root of the largest u so far.",
        &["u", "m", "max_u"],
        &adam_settings(EPSILON.doc),
        ams_grad,
    )
    .outputs(["update", "next_u", "next_m", "next_max_u"]),
    updater(
        "ada_grad_updater",
        "AdaGrad. The state is the sum of the gradient's squares, and the update is \
         lr * gradient / (sqrt(next_state) + epsilon).",
        &["state"],
        &[rate(0.1), Setting { default: 1e-6, ..EPSILON }],
        |scope, dtype, terms| {
            let [gradient, state, lr, epsilon] = std::array::from_fn(|at| &terms[at]);
            let state = compute(scope, dtype, [state, gradient], |[sum, gradient]| sum + gradient * gradient)?;
            Ok(vec![compute(scope, dtype, [gradient, &state, lr, epsilon], scaled)?, state])
        },
    )
    .outputs(["update", "next_state"]),
    updater(
        "ada_delta_updater",
        "AdaDelta. u and v are moving averages of the squares of the gradient and of the update, which is \
         gradient * sqrt((v + epsilon) / (next_u + epsilon)).",
        &["u", "v"],
        &[
            Setting { name: "rho", default: 0.95, doc: "The share of each state that is kept." },
            Setting { name: "epsilon", default: 1e-6, doc: "Added to each state, under the square root." },
        ],
        ada_delta,
    )
    .outputs(["update", "next_u", "next_v"]),
    apply_sgd(),
];
