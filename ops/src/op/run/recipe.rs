//! How a constant is turned into the form that a kernel wants.

use std::sync::Arc;

use ndgraph_runtime::{Device, LaunchContext, NDArray};
use ndgraph_shape::{Result, error};

use super::{Eager, Scope, Sizing};
use crate::{Args, Registry, record::Op};

/// A derivation that can be applied to any array of the layout that it was made for.
#[derive(Clone)]
pub struct Recipe {
    /// The op with its args, and a text that tells them from others. Without one, the result is a dense copy.
    call: Option<(Arc<Op>, Args, Arc<str>)>,
}

/// The extension of an op whose result holds all of its input. It lets the input, given with the result, free its memory.
pub(crate) struct Reversible(pub(crate) fn(&NDArray, &NDArray, &Args));

impl Recipe {
    pub(super) fn dense_copy() -> Self {
        Self { call: None }
    }

    pub(super) fn call(op: &Arc<Op>, args: &Args) -> Self {
        Self { call: Some((Arc::clone(op), args.clone(), format!("{} {args:?}", op.name).into())) }
    }

    /// Equal for equal recipes.
    pub fn key(&self) -> Option<Arc<str>> {
        self.call.as_ref().map(|call| Arc::clone(&call.2))
    }

    pub(super) fn apply(&self, scope: &mut Scope<'_>, source: &NDArray) -> Result<NDArray> {
        let Some((op, args, _)) = &self.call else {
            let copy = scope.allocate(source.dtype(), source.shape())?;
            return scope.copy_into(source, &copy).map(|()| copy);
        };
        let outputs = scope.apply(op, &[Some(source)], args, &[])?;
        outputs.into_iter().next().ok_or_else(|| error!(Value, "the op has no outputs"))
    }

    /// It works on the host, so that `source` never takes up device memory. A placeholder gives a placeholder.
    pub fn compute(&self, registry: &Registry, source: &NDArray) -> Result<NDArray> {
        if source.is_placeholder() {
            return self.apply(&mut Scope::new(registry, &mut Sizing::new(Device::Cpu)), source);
        }
        let result = self
            .apply(&mut Scope::new(registry, &mut Eager::new(&LaunchContext::CPU, "")), source)?
            .into_weights()?;
        source.leave_to_file();
        if let Some((op, args, _)) = &self.call
            && let Some(Reversible(release)) = op.extension()
        {
            release(source, &result, args);
        }
        Ok(result)
    }
}
