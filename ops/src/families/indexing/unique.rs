//! The distinct elements or slices of an array.

use super::{
    positions::{RunningCounts, counting, whole},
    sorting::sorted_positions,
};
use crate::{
    families::{
        lists::{flattened_unless_axis, of_any_dtype},
        shape::creation::repeated,
    },
    prelude::*,
};

/// The elements of a vector, in sorted runs of equal ones.
struct Runs {
    order: NDArray,
    /// For each place in that order, how many runs have started.
    started: RunningCounts,
}

impl Runs {
    fn of(scope: &mut Scope<'_>, keys: &NDArray) -> Result<Self> {
        let (order, len) = (sorted_positions(scope, keys, 0, keys.len(), false)?, keys.len());
        let (sorted, is_start) = (pick(scope, keys, &order)?, scope.allocate(DType::Bool, &[len])?);
        scope.fill(&is_start.slice(0, 0..1)?, Scalar::Bool(true))?;
        let neighbours = [&sorted.slice(0, Slice::new(0, -1, 1))?, &sorted.slice(0, 1..len)?];
        // Only NaN follows NaN.
        scope.map_into(&is_start.slice(0, 1..len)?, neighbours, |[before, key]| {
            key.ne(before) & !before.is_nan()
        })?;
        Ok(Self { order, started: RunningCounts::of(scope, &is_start)? })
    }

    /// The number of each element's run.
    fn ranks(&self, scope: &mut Scope<'_>) -> Result<NDArray> {
        let ranks = scope.map([&self.started.0], |[started]| started - 1.0)?;
        unpick(scope, &ranks, &self.order)
    }
}

fn pick(scope: &mut Scope<'_>, x: &NDArray, positions: &NDArray) -> Result<NDArray> {
    scope.call("gather", &[x, positions], &Args::new())
}

/// Undoes a [`pick`] by a permutation.
fn unpick(scope: &mut Scope<'_>, picked: &NDArray, positions: &NDArray) -> Result<NDArray> {
    scope.call("scatter_upd", &[picked, positions, picked], &Args::new())
}

/// A key for each slice along `axis`, in the slices' lexicographic order. Each round ranks all elements, and joins
/// the ranks of neighbours, which halves the slices.
fn slice_keys(scope: &mut Scope<'_>, x: &NDArray, axis: usize) -> Result<NDArray> {
    let count = x.shape()[axis];
    if x.is_empty() {
        return repeated(scope, DType::Int64, whole(0), &[count]);
    }
    ensure!(
        x.len() == count || x.len() < 1 << 31,
        Unsupported,
        "slices can be compared in under 2^31 elements, not {}",
        x.len()
    );
    let order: Extents = std::iter::once(axis).chain((0..x.rank()).filter(|&other| other != axis)).collect();
    let mut keys = scope.reshape(&x.permute(&order)?, &[x.len()])?;
    while keys.len() > count {
        let (len, width) = (keys.len(), keys.len() / count);
        let ranks = Runs::of(scope, &keys)?.ranks(scope)?.reshape(&[count, width])?;
        let even = scope.call("pad", &[&ranks], &Args::new().with("paddings", [0, 0, 0, width % 2]))?;
        let [left, right] = [0, 1].map(|first| even.slice(1, Slice::new(first, None, 2)));
        let joined = scope.map([&left?, &right?], |[left, right]| left * whole(len) + right)?;
        keys = scope.reshape(&joined, &[joined.len()])?;
    }
    Ok(keys)
}

/// The values, where each first occurs, each element's place among them, and how often each occurs.
fn find_unique(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 4]> {
    let (shape, axis) = flattened_unless_axis(call)?;
    let x = scope.reshape(call.array(0)?, &shape.extents()?)?;
    let keys = slice_keys(scope, &x, axis)?;
    let runs = Runs::of(scope, &keys)?;
    let (mut inverse, starts) = (runs.ranks(scope)?, runs.started.positions(scope)?);
    let bounds =
        scope.call("pad", &[&starts], &Args::new().with("paddings", [0, 1]).with("value", keys.len()))?;
    let mut counts = scope.map([&starts, &bounds.slice(0, 1..bounds.len())?], |[start, end]| end - start)?;
    let mut firsts = pick(scope, &runs.order, &starts)?;
    if !call.arg::<bool>("sorted")? {
        let (order, places) =
            (sorted_positions(scope, &firsts, 0, firsts.len(), false)?, counting(scope, firsts.len())?);
        let new_places = unpick(scope, &places, &order)?;
        (firsts, counts) = (pick(scope, &firsts, &order)?, pick(scope, &counts, &order)?);
        inverse = pick(scope, &new_places, &inverse)?;
    }
    Ok([scope.call("gather", &[&x, &firsts], &Args::new().with("axis", axis))?, firsts, inverse, counts])
}

/// An op that gives the results of [`find_unique`] at `chosen`.
fn unique<const N: usize>(name: &str, doc: &str, outputs: [&str; N], chosen: [usize; N]) -> Op {
    of_any_dtype(name, &format!("{doc} All NaNs count as one value, above every number."))
        .outputs(outputs)
        .arg(Param::int(
            "axis",
            "The axis whose slices are compared; unset, the elements of x in c order are.",
        ))
        .arg(
            Param::bool("sorted", "Whether values rise; if not, they are in order of first occurrence.")
                .default(false),
        )
        .sized_by_data()
        .without_gradient()
        .shape(move |call| {
            let (mut shape, axis) = flattened_unless_axis(call)?;
            let (vector, len) = (
                |dim| ArrayType::new(DType::Int64, [dim]),
                std::mem::replace(&mut shape[axis], Dim::Unknown),
            );
            let all = [
                ArrayType::new(call.input(0).dtype, shape),
                vector(Dim::Unknown),
                vector(len),
                vector(Dim::Unknown),
            ];
            Ok(chosen.map(|position| all[position].clone()))
        })
        .composite(move |scope, call| {
            find_unique(scope, call).map(|all| chosen.map(|position| all[position].clone()))
        })
        .sample(Sample::new().values(&[7], [3, 1, 3, 0, 1, 3, 2]))
}

declare_ops![
    unique(
        "unique",
        "The distinct values of x, and each element's index among them.",
        ["values", "indices"],
        [0, 2]
    ),
    unique(
        "unique_with_counts",
        "Like unique, with how often each value occurs.",
        ["values", "indices", "counts"],
        [0, 2, 3]
    ),
    unique(
        "unique_all",
        "Like unique_with_counts, with where each value first occurs.",
        ["values", "first_indices", "indices", "counts"],
        [0, 1, 2, 3]
    )
    .sample(Sample::new().uniform(&[3, 6], 0.0, 1.0).arg("axis", 1).arg("sorted", true)),
];
