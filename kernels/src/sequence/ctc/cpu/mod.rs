//! CTC on the CPU. Items, and the rows of the scores, are shared among threads.

mod align;
mod beam;
mod decoded;
mod greedy;
mod inputs;
mod lattice;
mod loss;
mod prefixes;
mod scaled;

pub use align::{align, align_workspace_len};
pub use beam::{BeamOptions, beam_decode};
pub use decoded::Decoded;
pub use greedy::greedy_decode;
pub use inputs::{Scores, Transcripts};
pub use loss::{loss, loss_workspace_len};
