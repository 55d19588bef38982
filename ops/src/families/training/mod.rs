//! Losses, optimisers and collectives.

mod collective;
mod losses;
mod nll_loss;
mod updaters;
