//! How a random op takes its seed.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, DTypeSet, Result};

use super::{BoundArgs, Call, Input, Op, Param};
use crate::Args;

const SEED: &str = "seed";

/// Whether a call draws, given its args and which of its inputs are present.
pub(crate) type Draws = fn(BoundArgs<'_>, &dyn Fn(usize) -> bool) -> bool;

#[derive(Clone)]
pub(crate) struct Seeding {
    draws: Draws,
    /// For a gradient, the op whose numbers it must draw again.
    forward: Option<String>,
}

impl Seeding {
    /// That of a gradient of `forward`.
    pub(crate) fn of_gradient(forward: &Op) -> Option<Self> {
        let seeding = forward.seeding.clone()?;
        Some(Self { forward: seeding.forward.or(Some(forward.name.clone())), ..seeding })
    }
}

impl Op {
    /// Says that the op draws random numbers, and adds `seed` as its next input and as an arg.
    ///
    /// A call that has neither is given a fresh one. The body gets it from [`Call::seed`].
    pub fn seeded(self) -> Self {
        self.seeded_if(|_, _| true)
    }

    /// Like [`seeded`](Self::seeded), for an op that draws only in some calls.
    pub(crate) fn seeded_if(mut self, draws: Draws) -> Self {
        self.seeding = Some(Seeding { draws, forward: None });
        self.input(Input::new(SEED, DTypeSet::of(&[DType::Int64, DType::UInt64])).optional())
            .arg(Param::count(SEED, "Fixes the numbers. Without it, each call draws fresh ones."))
    }

    /// Says that a seeded op is the gradient of `forward`, so that a fresh seed would be the wrong one.
    pub(crate) fn repeating_draws_of(mut self, forward: &str) -> Self {
        self.seeding.iter_mut().for_each(|seeding| seeding.forward = Some(forward.into()));
        self
    }

    /// The op whose numbers this one must draw again.
    #[doc(hidden)]
    pub fn repeats_draws_of(&self) -> Option<&str> {
        self.seeding.as_ref()?.forward.as_deref()
    }

    /// The position of the `seed` input, if the op has one.
    #[doc(hidden)]
    pub fn seed_position(&self) -> Option<usize> {
        self.seeding.as_ref()?;
        self.inputs.iter().position(|input| input.name == SEED)
    }

    /// Whether a call draws random numbers and has no seed.
    #[doc(hidden)]
    pub fn lacks_seed(&self, args: &Args, is_present: &dyn Fn(usize) -> bool) -> bool {
        self.seeding.as_ref().is_some_and(|seeding| {
            args.get(SEED).is_none()
                && !self.seed_position().is_some_and(is_present)
                && (seeding.draws)(self.bind(args), is_present)
        })
    }

    /// Gives a seed to each sample that lacks one, since a check needs every run to agree.
    pub(crate) fn with_seeded_samples(mut self) -> Self {
        let mut samples = std::mem::take(&mut self.samples);
        for sample in &mut samples {
            if self.lacks_seed(&sample.args, &|at| sample.inputs.get(at).is_some_and(Option::is_some)) {
                sample.args = sample.args.clone().with(SEED, 0);
            }
        }
        Self { samples, ..self }
    }
}

impl Call<'_> {
    /// For the composite of a [seeded](Op::seeded) op: its seed, to pass on as a random op's `seed` input.
    pub fn seed(&self) -> Result<NDArray> {
        match self.args.op.seed_position().and_then(|position| self.optional_array(position)) {
            Some(seed) => Ok(seed.clone()),
            None => NDArray::scalar(self.arg::<u64>(SEED)?),
        }
    }
}
