//! The args, outputs and checks that the transducer and CTC losses share. Their scores are input 0, with the
//! classes on the last axis.

use ndgraph_kernels::sequence::sequence_loss::{LossGradient, LossOptions};

use crate::{prelude::*, record::BoundArgs};

pub(super) fn blank_arg() -> Param {
    Param::int("blank", "The class of the blank. A negative one counts from the end.").default(0)
}

pub(super) fn zero_infinity_arg() -> Param {
    Param::bool("zero_infinity", "Whether an item with no path has loss 0, not inf.").default(false)
}

/// Adds the output names of a loss, and the arg that says whether it has both.
pub(super) fn with_loss_outputs(op: Op) -> Op {
    op.arg(Param::bool("with_grad", "Whether the gradient is an output too.").default(true))
        .outputs(["losses", "grad"])
}

/// Adds the args that say how scores are read.
pub(super) fn with_score_args(op: Op) -> Op {
    op.arg(blank_arg()).arg(
        Param::bool("apply_softmax", "Whether x holds logits rather than log-probabilities.").default(true),
    )
}

pub(super) fn with_gradient_args(op: Op) -> Op {
    let grad_wrt = "What the gradient is the derivative by: x itself, the logits behind x, or exp(x).";
    with_score_args(op)
        .arg(zero_infinity_arg())
        .arg(Param::choice("grad_wrt", &["input", "logits", "probs"], grad_wrt).default("input"))
}

/// Adds the args and output names of a loss.
pub(super) fn as_loss(op: Op) -> Op {
    with_loss_outputs(with_gradient_args(op))
}

/// Adds the args and output name of a loss's `_bp` op.
pub(super) fn as_loss_bp(op: Op) -> Op {
    with_gradient_args(op).outputs(["dx"])
}

/// The `blank` arg, as one of `classes`.
pub(super) fn blank(args: BoundArgs<'_>, classes: usize) -> Result<usize> {
    let given: i64 = args.get("blank")?;
    let class = i128::from(given) + if given < 0 { classes as i128 } else { 0 };
    let class = usize::try_from(class).ok().filter(|&class| class < classes);
    class.ok_or_else(|| error!(Value, "`blank` is {given}, but there are {classes} classes"))
}

fn gradient(args: BoundArgs<'_>) -> Result<LossGradient> {
    match (args.get("grad_wrt")?, args.get("apply_softmax")?) {
        ("probs", true) => bail!(Value, "`grad_wrt` can be \"probs\" only when `apply_softmax` is false"),
        ("probs", false) => Ok(LossGradient::Probs),
        ("input", false) => Ok(LossGradient::LogProbs),
        _ => Ok(LossGradient::Logits),
    }
}

pub(super) fn loss_options(args: BoundArgs<'_>, classes: usize) -> Result<LossOptions> {
    Ok(LossOptions {
        blank: blank(args, classes)?,
        gradient: gradient(args)?,
        apply_softmax: args.get("apply_softmax")?,
        zero_infinity: args.get("zero_infinity")?,
    })
}

pub(super) fn check_options(call: &Call<'_>) -> Result<()> {
    let classes = call.input(0).shape.last().and_then(|classes| classes.known());
    classes.map(|classes| blank(call.args(), classes)).transpose()?;
    gradient(call.args()).map(drop)
}

/// Checks that each input at `positions` that is present has one element for each item, and returns their number.
pub(super) fn check_per_item(call: &Call<'_>, mut batch: Dim, positions: &[usize]) -> Result<Dim> {
    for &position in positions.iter().filter(|&&position| call.optional(position).is_some()) {
        let [items] = call.dims(position)?;
        batch = batch
            .unify(items, "the batch size and its own")
            .map_err(|error| error.context(format_args!("input `{}`", call.input_name(position))))?;
    }
    Ok(batch)
}

/// Checks a loss's args and gives its outputs.
pub(super) fn loss_types(call: &Call<'_>, batch: Dim) -> Result<Vec<ArrayType>> {
    check_options(call)?;
    let mut types = vec![ArrayType::new(call.input(0).dtype.accumulator(), [batch])];
    types.extend(call.arg::<bool>("with_grad")?.then(|| call.input(0).clone()));
    Ok(types)
}

/// The derivative of a loss by x, whatever `grad_wrt` says. It is the forward's `grad`, scaled along `batch_axis`, if
/// that will do, and otherwise comes from the op `bp`, which takes `dloss` after the required inputs.
pub(super) fn loss_gradient(
    scope: &mut Scope<'_>,
    backward: &Backward<'_>,
    bp: &str,
    batch_axis: Option<usize>,
) -> Result<Vec<NDArray>> {
    ensure!(backward.optional_upstream(1).is_none(), Unsupported, "output `grad` has no gradient of its own");
    let dloss = backward.upstream(0)?;
    let is_derivative = backward.args().given().get("grad_wrt").is_none()
        || backward.arg::<&str>("grad_wrt")? == "input"
        || backward.arg("apply_softmax")?;
    if let Some((grad, batch_axis)) = backward.optional_result(1).filter(|_| is_derivative).zip(batch_axis) {
        let shape: Extents =
            (0..grad.rank()).map(|axis| if axis == batch_axis { dloss.len() } else { 1 }).collect();
        return Ok(vec![
            scope.map([grad, &dloss.reshape(&shape)?], |[grad, dloss]| (grad * dloss).cast(grad.dtype()))?,
        ]);
    }
    let mut inputs = backward.arrays.to_vec();
    inputs.insert(backward.args().op.required_input_count(), Some(&dloss));
    scope.call_all(bp, &inputs, &backward.args().given().clone().without("with_grad").without("grad_wrt"))
}

/// Checks a `_bp` op's args and its `dloss`, which is at `position`, and gives its output.
pub(super) fn loss_bp_type(call: &Call<'_>, batch: Dim, position: usize) -> Result<ArrayType> {
    check_options(call)?;
    check_per_item(call, batch, &[position])?;
    Ok(call.input(0).clone())
}
