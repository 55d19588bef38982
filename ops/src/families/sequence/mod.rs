//! Recurrent layers, CTC and transducers.

mod ctc;
pub(crate) mod recurrent;
mod sequence_loss;
mod sequence_mask;
pub(crate) mod transducer;
