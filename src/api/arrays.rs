//! The methods that only arrays have.

use ndgraph_ops::{call_with_numbers, run::dense_copy};
use ndgraph_shape::{did_you_mean, error};

use crate::{Args, Caller, DType, Element, LaunchContext, NDArray, OpInput, Registry, Result};

/// The constructors and methods of [`NDArray`] that call ops. New arrays are on the CPU.
pub trait ArrayMethods: Sized {
    /// The numbers from `start` up to but not including `stop`, `step` apart.
    fn arange<T: Element>(start: T, stop: T, step: T) -> Result<Self>;

    /// `count` evenly spaced numbers from `start` up to and including `stop`.
    fn linspace<T: Element>(start: T, stop: T, count: usize) -> Result<Self>;

    /// Fresh numbers from 0 up to but not including 1. [`set_seed`](crate::set_seed) repeats them.
    fn random_uniform(dtype: DType, shape: &[usize]) -> Result<Self>;

    /// Fresh numbers from the standard normal distribution.
    fn random_normal(dtype: DType, shape: &[usize]) -> Result<Self>;

    /// A copy in c order with a buffer of its own, whereas `clone` shares the buffer.
    fn copy(&self) -> Result<Self>;

    /// Writes `source`, broadcast and converted, over the elements of this view.
    fn assign(&self, source: impl Into<OpInput<Self>>) -> Result<()>;
}

impl ArrayMethods for NDArray {
    fn arange<T: Element>(start: T, stop: T, step: T) -> Result<Self> {
        let inputs = [Self::scalar(start)?.into(), Self::scalar(stop)?.into(), Self::scalar(step)?.into()];
        call_with_numbers("range", &inputs, Args::new())
    }

    fn linspace<T: Element>(start: T, stop: T, count: usize) -> Result<Self> {
        let inputs = [Self::scalar(start)?.into(), Self::scalar(stop)?.into()];
        call_with_numbers("lin_space", &inputs, Args::new().with("count", count))
    }

    fn random_uniform(dtype: DType, shape: &[usize]) -> Result<Self> {
        call_with_numbers("random_uniform", &[], Args::new().with("dtype", dtype).with("shape", shape))
    }

    fn random_normal(dtype: DType, shape: &[usize]) -> Result<Self> {
        call_with_numbers("random_normal", &[], Args::new().with("dtype", dtype).with("shape", shape))
    }

    fn copy(&self) -> Result<Self> {
        dense_copy(&LaunchContext::new(self.device())?, self)
    }

    fn assign(&self, source: impl Into<OpInput<Self>>) -> Result<()> {
        let op = Registry::global().get("assign")?;
        match &op.adapt_numbers(&[self.into(), source.into()], |array: &Self| Some(array.dtype()))?[1] {
            OpInput::Value(source) | OpInput::Array(source) => {
                Caller::new("assign").inputs([self, source]).device(self.device()).in_place().run().map(drop)
            }
            _ => Err(error!(Value, "assign: there is nothing to write")),
        }
    }
}

/// Finds an array among a run's outputs, a graph's variables or a file's arrays.
pub trait ByName {
    /// The array called `name`. It shares its buffer with the one in the list.
    fn named(&self, name: &str) -> Result<NDArray>;
}

impl ByName for [(String, NDArray)] {
    fn named(&self, name: &str) -> Result<NDArray> {
        let hint = || did_you_mean(name, self.iter().map(|entry| entry.0.as_str()));
        let found = self.iter().find(|entry| entry.0 == name).map(|entry| entry.1.clone());
        found.ok_or_else(|| error!(Name, "none of the {} arrays is called `{name}`{}", self.len(), hint()))
    }
}
