//! Weights in the layouts that kernels want, made once and shared by all of a graph's plans.

use std::sync::Arc;

use ndgraph_ops::{Registry, run::Recipe};
use ndgraph_runtime::{BufferId, Cache, NDArray};
use ndgraph_shape::{Result, ShapeInfo};
use rustc_hash::FxHashSet;

pub(crate) struct Prepacked {
    constants: FxHashSet<BufferId>,
    arrays: Cache<PackingSource, NDArray>,
}

/// The view of a constant that an array was made from, and the recipe.
type PackingSource = (BufferId, usize, ShapeInfo, Option<Arc<str>>);

impl Prepacked {
    pub(super) fn new<'a>(constants: impl Iterator<Item = &'a NDArray>, instruction_count: usize) -> Self {
        let constants = constants.map(NDArray::buffer_id).collect();
        // A node repacks few of its inputs in few ways, but a slice of a constant can differ with every shape.
        Self { constants, arrays: Cache::new(4 * instruction_count + 1) }
    }

    pub(super) fn is_constant(&self, array: &NDArray) -> bool {
        self.constants.contains(&array.buffer_id())
    }

    pub(super) fn get(&self, registry: &Registry, source: &NDArray, recipe: &Recipe) -> Result<NDArray> {
        let key = (source.buffer_id(), source.offset(), source.shape_info().clone(), recipe.key());
        self.arrays.get_or_create(key, |_| recipe.compute(registry, source))
    }

    pub(crate) fn clear(&self) {
        self.arrays.clear();
    }
}
