//! Recurrent layers and cells.
//!
//! A layer (`layer`) runs one `sweep` for each direction. A sweep multiplies the inputs of all steps by their
//! weights at once, and then runs a `time_loop` of a product and a `cell`'s formula. Its gradient (`backward`) runs
//! the loop the other way, and then finds each weight's gradient in one product over all steps.
//!
//! ND4J's other forms (`elman`, `lstm_forms`, `sru`) call those layers, or build time loops of their own.

mod activation;
mod backward;
mod cell;
mod elman;
mod layer;
mod layers;
mod lstm_forms;
mod lstm_states;
mod single_steps;
mod sru;
mod sweep;
mod time_loop;

pub(crate) use activation::ACTIVATIONS;

use crate::prelude::*;

/// The view at `index` of the first axis.
fn entry(array: &NDArray, index: usize) -> Result<NDArray> {
    array.slice(0, index..index + 1)?.reshape(&array.shape()[1..])
}

/// Checks the shape of the input at `position`, if there is one.
fn expect_shape(call: &Call<'_>, position: usize, wanted: &[Dim]) -> Result<()> {
    let Some(given) = call.optional(position).map(|input| &input.shape) else { return Ok(()) };
    ensure!(
        given.agrees_with(wanted),
        Shape,
        "input `{}` must have shape {}, but has {given}",
        call.input_name(position),
        Shape::from(wanted)
    );
    Ok(())
}

/// Values small enough that no gate saturates.
fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -1.0, 1.0))
}
