//! What all scatters and segment reductions come down to: rows of updates that are combined into rows of an array.

mod gradient;
mod in_place;

use std::{
    cell::OnceCell,
    rc::Rc,
    sync::{Arc, LazyLock},
};

use ndgraph_kernels::{
    accumulate::LONGEST_CHAIN,
    indexing::{
        positions::Meaning,
        scatter::{Scatter, ScatterMode},
    },
};

use super::{
    positions::{counting_along, locate, whole},
    sorting::sorted_positions,
};
use crate::{families::shape::creation::repeated, prelude::*, record::BoundArgs, run::workspace_bytes};

/// In the order of their numbers.
pub(crate) const MODES: [ScatterMode; 5] =
    [ScatterMode::Replace, ScatterMode::Add, ScatterMode::Mul, ScatterMode::Max, ScatterMode::Min];

fn geometry(args: BoundArgs<'_>, x_len: usize, count: usize) -> Result<Scatter> {
    let mode = MODES[args.get::<usize>("mode")?];
    Ok(Scatter::new([args.get("batches")?, args.get("rows")?], x_len, count, mode))
}

static SCATTER_ROWS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("scatter_rows", "")
        .input(Input::new("x", DTypeSet::ALL).strided())
        .input(Input::new("targets", DTypeSet::of(&[DType::Int64])))
        .input(Input::like("updates", 0))
        .input(Input::like("order", 1).optional())
        .arg(Param::count("batches", ""))
        .arg(Param::count("rows", ""))
        .arg(Param::count("mode", ""))
        .shape(|call| Ok(call.input(0).clone()))
        .workspace(|call| {
            let scatter = geometry(call.args(), call.array(0)?.len(), call.array(1)?.len())?;
            Ok(if call.device() == Device::Cpu {
                0
            } else {
                workspace_bytes([(DType::UInt8, scatter.cuda_workspace_bytes(call.input(0).dtype))])
            })
        })
        .cpu(|k| {
            let scatter = geometry(k.args(), k.input(0).len(), k.input(1).len())?;
            // SAFETY: kernels get dense operands but for x, and `Targets::combine` arranges them.
            unsafe { scatter.cpu(k.input(0), k.read(1)?, k.input(2), k.outputs()[0]) }
        })
        .cuda(|k| {
            let scatter = geometry(k.args(), k.input(0).len(), k.input(1).len())?;
            let partials =
                k.take_workspace(DType::UInt8, scatter.cuda_workspace_bytes(k.input(0).dtype()))?;
            // SAFETY: as on the CPU.
            unsafe {
                scatter.cuda(
                    k.launcher(),
                    [0, 1, 2].map(|at| k.input(at)),
                    k.optional(3),
                    k.outputs()[0],
                    partials,
                )
            }
        })
        .updates_in_place(in_place::undoing())
        .gradient(gradient::of_scatter)
        .into()
});

/// Where the rows of updates `[batches, count, row]` go in an array `[batches, rows, row]`.
#[derive(Clone)]
pub(crate) struct Targets {
    /// A row for each of the `count`.
    positions: NDArray,
    /// What sorts the positions, once a scatter on CUDA has needed it.
    order: Rc<OnceCell<NDArray>>,
    batches: usize,
    rows: usize,
}

impl Targets {
    /// From a vector of int64 `positions`, each of which is a row or else the -1 of a bad index.
    pub(crate) fn new(positions: NDArray, batches: usize, rows: usize) -> Self {
        Self { positions, order: Rc::default(), batches, rows }
    }

    fn order(&self, scope: &mut Scope<'_>) -> Result<&NDArray> {
        if let Some(order) = self.order.get() {
            return Ok(order);
        }
        let keys =
            scope.cast(&self.positions, if self.rows < 1 << 31 { DType::Int32 } else { DType::Int64 })?;
        let order = sorted_positions(scope, &keys, 0, keys.len(), false)?;
        Ok(self.order.get_or_init(|| order))
    }

    /// The slices of an array of shape `x` that `gather` reads.
    pub(crate) fn on_axis(
        scope: &mut Scope<'_>,
        x: &[usize],
        indices: &NDArray,
        axis: usize,
        meaning: Meaning,
    ) -> Result<Self> {
        let positions = locate(scope, indices, indices.len(), &x[axis..=axis], meaning)?;
        Ok(Self::new(positions, x[..axis].iter().product(), x[axis]))
    }

    /// The slices that `gather_nd` reads.
    pub(crate) fn at_tuples(
        scope: &mut Scope<'_>,
        x: &[usize],
        indices: &NDArray,
        batch_dims: usize,
    ) -> Result<Self> {
        let (tuples, tuple) = indices.shape().split_at(indices.rank() - 1);
        let indexed = &x[batch_dims..][..tuple[0]];
        let (batches, rows): (usize, usize) = (x[..batch_dims].iter().product(), indexed.iter().product());
        let mut positions = locate(scope, indices, tuples.iter().product(), indexed, Meaning::Index)?;
        if batches > 1 {
            let by_batch = positions.reshape(&[batches, positions.len() / batches])?;
            let batch = counting_along(scope, by_batch.shape(), 0)?;
            positions = offset(scope, &by_batch, 1, &batch, rows)?;
        }
        Ok(Self::new(positions, 1, batches * rows))
    }

    /// The elements that `gather_elements` reads.
    pub(crate) fn of_elements(
        scope: &mut Scope<'_>,
        x: &[usize],
        indices: &NDArray,
        axis: usize,
    ) -> Result<Self> {
        let stride = |axis: usize| x[axis + 1..].iter().product();
        let mut line_starts = repeated(scope, DType::Int64, whole(0), &[])?;
        for other in (0..x.len()).filter(|&other| other != axis) {
            let along = counting_along(scope, indices.shape(), other)?;
            line_starts =
                scope.map([&line_starts, &along], |[start, along]| start + along * whole(stride(other)))?;
        }
        let along = locate(scope, indices, indices.len(), &x[axis..=axis], Meaning::Index)?;
        let positions = offset(scope, &along.reshape(indices.shape())?, stride(axis), &line_starts, 1)?;
        Ok(Self::new(positions, 1, x.iter().product()))
    }

    /// `x` with `updates` combined into it, in their order. Both may have any shape that holds their rows.
    pub(crate) fn combine(
        &self,
        scope: &mut Scope<'_>,
        x: &NDArray,
        updates: &NDArray,
        mode: ScatterMode,
    ) -> Result<NDArray> {
        let mode = match mode {
            ScatterMode::Add if x.dtype() == DType::Bool => ScatterMode::Max,
            other => other,
        };
        // The CPU's kernel finds the rows of halves that it must widen by sorting, which repays only for few.
        let is_widened = scope.device() == Device::Cpu
            && mode != ScatterMode::Replace
            && self.positions.len() * 8 > self.rows;
        let working = match x.dtype() {
            // Every factor adds its rounding to the relative error, in whatever order they are taken.
            float if float.is_float() && mode == ScatterMode::Mul && self.positions.len() > LONGEST_CHAIN => {
                DType::Float64
            }
            dtype if is_widened => dtype.accumulator(),
            dtype => dtype,
        };
        let (wide, updates) = (scope.cast(x, working)?, scope.cast(updates, working)?);
        let scatter = Scatter::new([self.batches, self.rows], x.len(), self.positions.len(), mode);
        let is_sorted = scope.device() != Device::Cpu && !scatter.uses_atomics();
        let order = is_sorted.then(|| self.order(scope)).transpose()?;
        let inputs = [Some(&wide), Some(&self.positions), Some(&updates), order];
        let args =
            Args::new().with("batches", self.batches).with("rows", self.rows).with("mode", mode as usize);
        let result = scope.apply(&SCATTER_ROWS, &inputs, &args, &[])?.remove(0);
        scope.cast(&result, x.dtype())
    }

    /// The sums of `updates` in an array of `shape`.
    pub(crate) fn sum(&self, scope: &mut Scope<'_>, shape: &[usize], updates: &NDArray) -> Result<NDArray> {
        let zeros = repeated(scope, updates.dtype(), whole(0), shape)?;
        self.combine(scope, &zeros, updates, ScatterMode::Add)
    }

    /// `f` of `totals` and of how many updates went to each of its elements.
    pub(crate) fn with_counts(
        &self,
        scope: &mut Scope<'_>,
        totals: &NDArray,
        f: impl for<'e> Fn([Expr<'e>; 2]) -> Expr<'e>,
    ) -> Result<NDArray> {
        let ones = repeated(scope, DType::Int64, whole(1), self.positions.shape())?;
        let counts = self.of_one_batch().sum(scope, &[self.rows, 1], &ones)?;
        let rows = self.as_rows(scope, totals)?;
        let result = scope.map([&rows, &counts], f)?;
        scope.reshape(&result, totals.shape())
    }

    fn of_one_batch(&self) -> Self {
        Self { batches: 1, ..self.clone() }
    }

    fn as_rows(&self, scope: &mut Scope<'_>, x: &NDArray) -> Result<NDArray> {
        scope.reshape(
            x,
            &[self.batches, self.rows, x.len().checked_div(self.batches * self.rows).unwrap_or(0)],
        )
    }
}

/// The vector of `located * step + base * base_step`, in which the -1 of a bad index stays.
fn offset(
    scope: &mut Scope<'_>,
    located: &NDArray,
    step: usize,
    base: &NDArray,
    base_step: usize,
) -> Result<NDArray> {
    let positions = scope.map([located, base], |[located, base]| {
        located.lt(0.0).select(located, located * whole(step) + base * whole(base_step))
    })?;
    scope.reshape(&positions, &[located.len()])
}
