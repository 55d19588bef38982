//! Recurrent layers, CTC and transducers.

pub mod ctc;
pub mod recurrence;
pub mod sequence_loss;
pub mod transducer;
