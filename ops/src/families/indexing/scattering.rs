//! Ops that write or combine updates at indices: the inverses of the gathers.

use ndgraph_kernels::indexing::{positions::Meaning, scatter::ScatterMode};

use super::{
    gathering::{by_indices, elements_shape, on_axis_shape, tuples_shape},
    positions::whole,
    scatter_rows::{MODES, Targets},
};
use crate::{
    families::{
        lists::{axis_of, extents_in, output_extents},
        shape::creation::repeated,
    },
    prelude::*,
};

/// The names of the [`MODES`], and then one more.
const REDUCTIONS: &[&str] = &["replace", "add", "mul", "max", "min", "mean"];

/// Which gather a scatter mirrors.
#[derive(Clone, Copy)]
enum Addressing {
    FirstAxis,
    Tuples,
    Elements,
}

impl Addressing {
    fn check(self, call: &Call<'_>, x: &Shape, indices: &Shape, updates: &Shape) -> Result<()> {
        let wanted = match self {
            Self::FirstAxis => on_axis_shape(x, indices, normalize_axis(0, x.len())?),
            Self::Tuples => tuples_shape(x, indices, call.arg("batch_dims")?)?,
            Self::Elements => elements_shape(x, indices, axis_of(call)?)?,
        };
        ensure!(
            wanted.agrees_with(updates),
            Shape,
            "`updates` must have shape {wanted} for `indices` {indices} into {x}, not {updates}"
        );
        Ok(())
    }

    fn targets(
        self,
        scope: &mut Scope<'_>,
        call: &Call<'_>,
        x: &[usize],
        indices: &NDArray,
    ) -> Result<Targets> {
        match self {
            Self::FirstAxis => Targets::on_axis(scope, x, indices, 0, Meaning::Index),
            Self::Tuples => Targets::at_tuples(scope, x, indices, call.arg("batch_dims")?),
            Self::Elements => Targets::of_elements(scope, x, indices, axis_of(call)?),
        }
    }

    /// Adds the args and samples. Indices repeat in each, and one has runs that span a CUDA kernel's chunks.
    fn declare(self, op: Op) -> Op {
        let sample = |x: &[usize], indices: &[usize], updates: &[usize]| {
            Sample::new().random(x).uniform(indices, -2.0, 1.0).uniform(updates, 0.6, 2.4)
        };
        match self {
            Self::FirstAxis => op.sample(sample(&[5, 3], &[2, 2], &[2, 2, 3])).sample(
                Sample::new().random(&[3, 8]).uniform(&[140], 0.0, 1.0).uniform(&[140, 8], 0.97, 1.03),
            ),
            Self::Tuples => op
                .arg(batch_dims())
                .sample(sample(&[3, 5, 4], &[6, 2], &[6, 4]))
                .sample(sample(&[2, 3], &[2, 5, 1], &[2, 5]).arg("batch_dims", 1)),
            Self::Elements => op
                .arg(Param::int("axis", "The axis that is indexed.").default(0))
                .sample(sample(&[3, 4], &[5, 2], &[5, 2]))
                .sample(sample(&[2, 3, 4], &[2, 3, 5], &[2, 3, 5]).arg("axis", -1).arg("reduction", "add"))
                .sample(sample(&[3], &[5], &[5]).arg("reduction", "max"))
                // Enough updates for CUDA to use atomics.
                .sample(sample(&[3], &[2100], &[2100]))
                .sample(sample(&[3], &[2100], &[2100]).arg("reduction", "max")),
        }
    }
}

fn batch_dims() -> Param {
    Param::count("batch_dims", "How many leading axes the result and indices share.").default(0)
}

type Apply = fn(&mut Scope<'_>, &Call<'_>, &Targets) -> Result<NDArray>;

fn scatter(name: &str, doc: &str, dtypes: DTypeSet, addressing: Addressing, apply: Apply) -> Op {
    let op = by_indices(name, doc, dtypes)
        .input(Input::like("updates", 0))
        .shape(move |call| {
            let [x, indices, updates] = [0, 1, 2].map(|position| &call.input(position).shape);
            addressing.check(call, x, indices, updates).map(|()| call.input(0).clone())
        })
        .composite(move |scope, call| {
            let targets = addressing.targets(scope, call, call.array(0)?.shape(), call.array(1)?)?;
            Ok([apply(scope, call, &targets)?])
        })
        .tolerance(4.0);
    addressing.declare(op)
}

fn combine<const MODE: usize>(scope: &mut Scope<'_>, call: &Call<'_>, targets: &Targets) -> Result<NDArray> {
    targets.combine(scope, call.array(0)?, call.array(2)?, MODES[MODE])
}

fn subtract(scope: &mut Scope<'_>, call: &Call<'_>, targets: &Targets) -> Result<NDArray> {
    let negated = scope.map([call.array(2)?], |[update]| -update)?;
    targets.combine(scope, call.array(0)?, &negated, ScatterMode::Add)
}

fn divide(scope: &mut Scope<'_>, call: &Call<'_>, targets: &Targets) -> Result<NDArray> {
    let (x, wide) = (call.array(0)?, call.input(0).dtype.accumulator());
    let (ones, updates) = (repeated(scope, wide, whole(1), x.shape())?, scope.cast(call.array(2)?, wide)?);
    let divisors = targets.combine(scope, &ones, &updates, ScatterMode::Mul)?;
    scope.map([x, &divisors], |[x, divisor]| (x / divisor).cast(x.dtype()))
}

fn mean(scope: &mut Scope<'_>, call: &Call<'_>, targets: &Targets) -> Result<NDArray> {
    let dtype = call.input(0).dtype;
    ensure!(dtype != DType::Bool, DType, "bools have no mean");
    let wide = if dtype.is_float() || dtype.size() == 8 { dtype.accumulator() } else { DType::Int64 };
    let (x, updates) = (scope.cast(call.array(0)?, wide)?, scope.cast(call.array(2)?, wide)?);
    let totals = targets.combine(scope, &x, &updates, ScatterMode::Add)?;
    targets.with_counts(scope, &totals, |[total, count]| {
        let count = (count + 1.0).cast(wide);
        let excess = || (total % count).lt(0.0).cast(wide);
        if wide.is_float() { total / count } else { total / count - excess() }.cast(dtype)
    })
}

/// A scatter whose `reduction` is an arg.
fn reducing(name: &str, doc: &str, addressing: Addressing) -> Op {
    let apply: Apply = |scope, call, targets| {
        let reduction: &str = call.arg("reduction")?;
        match REDUCTIONS.iter().zip(MODES).find(|(name, _)| **name == reduction) {
            Some((_, mode)) => targets.combine(scope, call.array(0)?, call.array(2)?, mode),
            None => mean(scope, call, targets),
        }
    };
    let reduction = "How an element and its updates are combined: replace keeps the last update, and a mean of \
                     integers rounds down.";
    scatter(name, doc, DTypeSet::ALL, addressing, apply)
        .arg(Param::choice("reduction", REDUCTIONS, reduction).default("replace"))
}

fn of_slices(name: &str, alias: &str, outcome: &str, dtypes: DTypeSet, apply: Apply) -> Op {
    let doc = format!("A copy of x in which each slice x[indices[i]] {outcome}.");
    scatter(name, &doc, dtypes, Addressing::FirstAxis, apply).aliases([alias])
}

fn at_tuples(outcome: &str) -> String {
    format!("A copy of x in which the slice at each index tuple along the last axis of indices {outcome}.")
}

const REPLACE: Apply = combine::<{ ScatterMode::Replace as usize }>;
const ADD: Apply = combine::<{ ScatterMode::Add as usize }>;
const MUL: Apply = combine::<{ ScatterMode::Mul as usize }>;
const MAX: Apply = combine::<{ ScatterMode::Max as usize }>;
const MIN: Apply = combine::<{ ScatterMode::Min as usize }>;

declare_ops![
    of_slices("scatter_upd", "ScatterUpdate", "is updates[i], for the last such i", DTypeSet::ALL, REPLACE),
    of_slices("scatter_add", "ScatterAdd", "has updates[i] added", DTypeSet::NUMERIC, ADD),
    of_slices("scatter_sub", "ScatterSub", "has updates[i] subtracted", DTypeSet::NUMERIC, subtract),
    of_slices("scatter_mul", "ScatterMul", "is multiplied by updates[i]", DTypeSet::NUMERIC, MUL),
    of_slices("scatter_div", "ScatterDiv", "is divided by updates[i]", DTypeSet::FLOAT, divide),
    of_slices("scatter_max", "ScatterMax", "is raised to at least updates[i]", DTypeSet::NUMERIC, MAX),
    of_slices("scatter_min", "ScatterMin", "is lowered to at most updates[i]", DTypeSet::NUMERIC, MIN),
    reducing("scatter_nd_update", &at_tuples("is updated"), Addressing::Tuples),
    scatter("scatter_nd_add", &at_tuples("has its update added"), DTypeSet::NUMERIC, Addressing::Tuples, ADD),
    scatter(
        "scatter_nd_sub",
        &at_tuples("has its update subtracted"),
        DTypeSet::NUMERIC,
        Addressing::Tuples,
        subtract
    ),
    reducing(
        "scatter_elements",
        "A copy of x that takes each update at the update's own place, but at its index on one axis.",
        Addressing::Elements
    ),
    Op::new("scatter_nd", "Like scatter_nd_add, into zeros.")
        .input(Input::new("indices", DTypeSet::INTEGER))
        .input(Input::new("updates", DTypeSet::ALL))
        .list("shape", "The extents of the result.")
        .arg(batch_dims())
        .shape(|call| {
            let (shape, updates) = (extents_in(call, "shape", 2)?, call.input(1));
            Addressing::Tuples.check(call, &shape, &call.input(0).shape, &updates.shape)?;
            Ok(ArrayType::new(updates.dtype, shape))
        })
        .composite(|scope, call| {
            let shape = output_extents(call)?;
            Ok([Addressing::Tuples.targets(scope, call, &shape, call.array(0)?)?.sum(
                scope,
                &shape,
                call.array(1)?,
            )?])
        })
        .sample(Sample::new().uniform(&[6, 1], -3.0, 2.0).random(&[6, 4]).values(&[2], [3, 4])),
];
