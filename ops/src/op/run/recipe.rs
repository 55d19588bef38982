//! How a constant is turned into the form that a kernel wants.

use std::sync::Arc;

use ndgraph_runtime::{Device, LaunchContext, NDArray, fallible::try_vec};
use ndgraph_shape::{LoopNest, Result, error};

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

/// Frees `source`, whose bytes in c order `unpack` can write from those of the dense array `packed`.
pub(crate) fn keep_only(
    packed: &NDArray,
    source: &NDArray,
    unpack: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
) {
    let (info, first, packed) = (source.shape_info().clone(), source.offset(), packed.clone());
    source.leave_to(move |buffer| {
        let (guard, size) = (NDArray::prepare_primary_use(&[], &[&packed])?, info.dtype().size());
        let mut dense = try_vec(0u8, buffer.len())?;
        ndgraph_runtime::dispatch!(packed.dtype(), T in NUMERIC => {
            guard.slice::<T>(&packed).map(|elements| unpack(bytemuck::cast_slice(elements), &mut dense))
        })?;
        let nest = LoopNest::new(info.shape(), 0..info.rank(), &[&info]);
        nest.for_each_run(0, 0..info.len(), |run| {
            for (at, element) in dense[run.position * size..].chunks_exact(size).take(run.len).enumerate() {
                let offset = first.wrapping_add_signed(run.offset + at as isize * nest.inner_stride(0));
                buffer[offset * size..][..size].copy_from_slice(element);
            }
        });
        Ok(())
    });
}
