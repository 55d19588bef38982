//! `CTCLoss`'s default reduction. As PyTorch ops and their backward passes it takes longer than the loss itself.

use ndgraph_ops::prelude::*;

const LABEL_LENGTHS: usize = 2;

pub fn mean_and_gradient() -> Op {
    Op::new(
        "ctc_loss_mean_and_gradient",
        "The mean over the items of ctc_loss for each label, and its gradient.",
    )
    .input(Input::new("x", DTypeSet::of(&[DType::Float32, DType::Float64])))
    .input(Input::new("labels", DTypeSet::INTEGER))
    .input(Input::new("label_lengths", DTypeSet::INTEGER))
    .input(Input::new("input_lengths", DTypeSet::INTEGER))
    .arg(Param::int("blank", "As for ctc_loss."))
    .arg(Param::bool("zero_infinity", "As for ctc_loss."))
    .arg(Param::bool("apply_softmax", "As for ctc_loss."))
    .outputs(["loss", "grad"])
    .shape(|call| Ok([ArrayType::new(call.input(0).dtype, Shape::default()), call.input(0).clone()]))
    .composite(compute)
    .without_gradient()
}

fn compute(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 2]> {
    let inputs = [0, 1, 2, 3].map(|position| call.optional_array(position));
    let results = scope.call_all("ctc_loss", &inputs, call.args().given())?;
    let (losses, gradient, lengths) = (&results[0], &results[1], call.array(LABEL_LENGTHS)?);
    let shares = scope.map([losses, lengths], |[loss, length]| loss / length.cast(loss.dtype()).max(1.0))?;
    let mean = scope.call("reduce_mean", &[&shares], &Args::new())?;
    let batch = losses.len();
    let gradient = scope.map([gradient, &lengths.reshape(&[batch, 1])?], |[gradient, length]| {
        gradient / (length.cast(gradient.dtype()).max(1.0) * batch as f64)
    })?;
    Ok([mean, gradient])
}
