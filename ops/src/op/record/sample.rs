//! The cases that the dtype matrix runs an op on.

use crate::{Arg, Args};

/// Inputs and args for one test of an op. The dtype matrix picks the dtypes and layouts.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub(crate) inputs: Vec<Option<SampleInput>>,
    pub(crate) args: Args,
}

#[derive(Clone, Debug)]
pub(crate) struct SampleInput {
    pub(crate) shape: Vec<usize>,
    pub(crate) fill: Fill,
}

#[derive(Clone, Debug)]
pub(crate) enum Fill {
    Uniform { low: f64, high: f64 },
    Values(Vec<f64>),
}

impl Sample {
    /// A sample with no inputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an input of random values between -4 and 4.
    pub fn random(self, shape: &[usize]) -> Self {
        self.uniform(shape, -4.0, 4.0)
    }

    /// Adds an input of random values from `low` to `high`: whole ones for an integer dtype, and none below 0
    /// for an unsigned one.
    pub fn uniform(self, shape: &[usize], low: f64, high: f64) -> Self {
        self.with(shape, Fill::Uniform { low, high })
    }

    /// Adds an input with these values in c order. Dtypes that cannot hold them skip the sample.
    pub fn values<T: Into<f64>>(self, shape: &[usize], values: impl IntoIterator<Item = T>) -> Self {
        self.with(shape, Fill::Values(values.into_iter().map(Into::into).collect()))
    }

    /// Leaves out an optional input.
    pub fn absent(mut self) -> Self {
        self.inputs.push(None);
        self
    }

    /// Sets an arg.
    pub fn arg(self, name: &'static str, value: impl Into<Arg>) -> Self {
        Self { args: self.args.with(name, value), ..self }
    }

    /// Replaces all the args.
    #[doc(hidden)]
    pub fn args(self, args: Args) -> Self {
        Self { args, ..self }
    }

    fn with(mut self, shape: &[usize], fill: Fill) -> Self {
        self.inputs.push(Some(SampleInput { shape: shape.into(), fill }));
        self
    }
}
