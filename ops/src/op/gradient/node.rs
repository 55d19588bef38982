//! The op `NAME.gradient`, which stands for the gradient of a call of `NAME` in a graph.
//!
//! Its inputs are the forward's (one for each that the record declares), then the forward's first `forward_outputs`
//! outputs, then as many gradients of those outputs. Any of the last two groups may be absent. It has the forward's
//! args, and gives the gradients of the inputs that `wrt` lists.
//!
//! It is a composite, so it has a gradient of its own if its parts do. That is `NAME.gradient.gradient`, whose own
//! args are `wrt2` and `forward_outputs2`.

use std::sync::Arc;

use ndgraph_kernels::expr::Formula;
use ndgraph_shape::{DTypeSet, ErrorKind, Result, ensure};

use super::{
    Gradient,
    backward::{Forward, filled, missing},
    bp::check_upstream,
};
use crate::{
    Args,
    record::{ArrayType, Body, Call, Input, Op, Param, Presence, Seeding},
};

pub const SUFFIX: &str = ".gradient";
/// The work of a derivative grows exponentially with its order.
const HIGHEST_ORDER: usize = 6;

/// Which derivative `op` is: 0 for an op that is not a gradient node's.
fn order(op: &Op) -> usize {
    (op.name.len() - op.name.trim_end_matches(SUFFIX).len()) / SUFFIX.len()
}

/// The names of the args `wrt` and `forward_outputs` in the gradient node of `forward`.
fn arg_names(forward: &Op) -> [String; 2] {
    let order = order(forward) + 1;
    ["wrt", "forward_outputs"].map(|name| if order == 1 { name.into() } else { format!("{name}{order}") })
}

/// The args of the gradient node of a call of `forward` that has `args` and `outputs` outputs.
pub fn args(forward: &Op, args: &Args, wrt: &[usize], outputs: usize) -> Args {
    let [wrt_name, outputs_name] = arg_names(forward);
    let args = args.clone().with(wrt_name, wrt);
    if outputs > 1 { args.with(outputs_name, outputs) } else { args }
}

/// How many inputs come before the forward's outputs, if the forward was given `count`.
pub fn input_count(forward: &Op, count: usize) -> usize {
    forward.inputs.len().max(count)
}

/// Whether the gradient may use the forward's outputs.
pub fn reads_outputs(forward: &Op) -> bool {
    matches!(forward.gradient, Gradient::Stated(_))
}

/// The formula of `call`, if the op is a map whose gradient is that formula's.
pub fn formula(call: &Call<'_>) -> Result<Option<Formula>> {
    match (&call.args.op.body, &call.args.op.gradient) {
        (Body::Map(formula), Gradient::OfBody) => formula(call).map(Some),
        _ => Ok(None),
    }
}

/// The extension of a gradient node's record.
pub struct GradientOf(pub Arc<Op>);

/// Where a node's three groups of inputs are, and the forward's args.
struct Groups {
    inputs: usize,
    outputs: usize,
    wrt: Vec<usize>,
    args: Args,
}

impl Groups {
    fn of(forward: &Op, call: &Call<'_>) -> Result<Self> {
        let [wrt_name, outputs_name] = arg_names(forward);
        let (outputs, wrt) = (call.arg::<usize>(&outputs_name)?, call.arg::<Vec<usize>>(&wrt_name)?);
        let inputs = call.types.len().saturating_sub(outputs.saturating_mul(2));
        ensure!(
            inputs >= forward.inputs.len().max(1) && outputs > 0,
            Value,
            "{} inputs are too few for those of `{}`, {outputs} outputs and their gradients",
            call.types.len(),
            forward.name
        );
        for &position in &wrt {
            let is_given = position < inputs && call.optional(position).is_some();
            ensure!(
                is_given,
                Value,
                "`{wrt_name}` lists input {position}, which `{}` is not given",
                forward.name
            );
        }
        Ok(Self {
            inputs,
            outputs,
            wrt,
            args: call.args.given.clone().without(&wrt_name).without(&outputs_name),
        })
    }
}

fn output_types(forward: &Op, call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let Groups { inputs, outputs, wrt, args } = Groups::of(forward, call)?;
    let arrays = call.arrays.get(..inputs).unwrap_or_default();
    match forward.infer(&Call::new(forward.bind(&args), call.device, &call.types[..inputs], arrays)) {
        Ok(types) => {
            let name = &forward.name;
            ensure!(outputs <= types.len(), Value, "`{name}` has {} outputs, not {outputs}", types.len());
            for (at, given) in call.types[inputs..].iter().enumerate() {
                let (Some(given), wanted) = (given, &types[at % outputs]) else { continue };
                let (output, dtype) = (forward.output_name(at % outputs, types.len()), given.dtype);
                ensure!(
                    dtype == wanted.dtype,
                    DType,
                    "output `{output}` is {wanted}, but is given as {given}"
                );
                check_upstream(given, wanted, &output, false)?;
            }
        }
        Err(error) if error.kind() == ErrorKind::Undetermined => {}
        Err(error) => return Err(error),
    }
    Ok(wrt.into_iter().map(|position| call.input(position).clone()).collect())
}

pub(crate) fn derive(forward: Arc<Op>) -> Result<Op> {
    if forward.lacks_gradient() {
        return Err(missing(&forward));
    }
    ensure!(
        order(&forward) < HIGHEST_ORDER,
        Unsupported,
        "derivatives above order {HIGHEST_ORDER} are not supported"
    );
    let doc = format!("The gradient of a call of `{}` in a graph.", forward.name);
    let mut op =
        Op::new(format!("{}{SUFFIX}", forward.name), doc).outputs(["gradient"]).with_halves(forward.halves());
    let is_single = |input: &&Input| matches!(input.presence, Presence::Required | Presence::Optional);
    op.inputs.extend(forward.inputs.iter().filter(is_single).cloned());
    op.params.clone_from(&forward.params);
    (op.has_host_parts, op.is_impure) = (forward.runs_on_host(), forward.is_impure);
    op.seeding = Seeding::of_gradient(&forward);
    op.is_sized_by_data = forward.is_sized_by_data;
    let ([wrt_name, outputs_name], [for_shapes, for_dtypes]) =
        (arg_names(&forward), [(); 2].map(|()| Arc::clone(&forward)));
    Ok(op
        .input(Input::new("outputs_and_gradients", DTypeSet::ALL).any_number())
        .arg(Param::ints(&wrt_name, "The positions of the inputs whose gradients are wanted.").required())
        .arg(Param::count(&outputs_name, "How many of the forward's outputs are passed.").default(1))
        .shape(move |call| output_types(&for_shapes, call))
        .dtypes(move |call| {
            Ok(Groups::of(&for_dtypes, call)?.wrt.iter().map(|&at| call.input(at).dtype).collect())
        })
        .with_extension(Arc::new(GradientOf(Arc::clone(&forward))))
        .composite(move |scope, call| {
            let Groups { inputs, outputs, wrt, args } = Groups::of(&forward, call)?;
            let (inputs, rest) = call.arrays.split_at(inputs);
            let (results, upstream) = rest.split_at(outputs);
            let upstream: Vec<_> = upstream.iter().map(|gradient| gradient.cloned()).collect();
            let wanted: Vec<_> = (0..inputs.len()).map(|position| wrt.contains(&position)).collect();
            let gradients = Forward { op: &forward, inputs, args: &args, results }
                .differentiate(scope, &upstream, &wanted)?;
            let gradient = |position: usize| match &gradients[position] {
                Some(gradient) => Ok(gradient.clone()),
                None => filled(call.input(position).dtype, call.array(position)?.shape(), 0),
            };
            wrt.into_iter().map(gradient).collect::<Result<Vec<_>>>()
        }))
}
