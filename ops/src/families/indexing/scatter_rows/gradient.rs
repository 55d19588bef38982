//! The gradients of a scatter by its array and by its updates.

use std::{cell::OnceCell, rc::Rc};

use ndgraph_kernels::indexing::scatter::ScatterMode;

use super::{MODES, Targets};
use crate::{
    families::{
        indexing::positions::{counting, whole},
        shape::creation::repeated,
    },
    prelude::*,
};

impl Targets {
    /// For each update, in `shape`, the element of `x` that it goes to.
    fn read(&self, scope: &mut Scope<'_>, x: &NDArray, shape: &[usize]) -> Result<NDArray> {
        let rows = self.as_rows(scope, x)?;
        scope.call("gather", &[&rows, &self.positions], &Args::new().with("axis", 1))?.reshape(shape)
    }
}

/// What the rules work from. Pairs are for the array and then the updates.
struct Undoing<'a> {
    targets: Targets,
    terms: [&'a NDArray; 2],
    dy: NDArray,
}

impl Undoing<'_> {
    /// `result` itself, and what each update sees of it.
    fn beside_terms(&self, scope: &mut Scope<'_>, result: &NDArray) -> Result<[NDArray; 2]> {
        Ok([result.clone(), self.targets.read(scope, result, self.terms[1].shape())?])
    }

    /// Only the last update of a row reaches the result.
    fn replaced(&self, scope: &mut Scope<'_>) -> Result<[NDArray; 2]> {
        let (Self { targets, dy, .. }, shape) = (self, self.terms[1].shape());
        let zeros = repeated(scope, dy.dtype(), whole(0), shape)?;
        let (count, single) = (targets.positions.len(), targets.of_one_batch());
        let (places, unset) =
            (counting(scope, count)?, repeated(scope, DType::Int64, whole(0), &[targets.rows])?);
        let lasts = single.combine(scope, &unset, &places, ScatterMode::Replace)?;
        let lasts = single.read(scope, &lasts, &[count, 1])?;
        let seen =
            targets.read(scope, dy, &[targets.batches, count, dy.len() / targets.batches / targets.rows])?;
        let reached = scope.map([&seen, &lasts, &places.reshape(&[count, 1])?], |[dy, last, place]| {
            last.eq(place).select(dy, 0.0)
        })?;
        Ok([targets.combine(scope, dy, &zeros, ScatterMode::Replace)?, scope.reshape(&reached, shape)?])
    }

    /// Terms that tie for the extreme share its gradient.
    fn extreme(&self, scope: &mut Scope<'_>, y: &NDArray) -> Result<[NDArray; 2]> {
        let extremes = self.beside_terms(scope, y)?;
        let ties = both(|at| {
            scope.map([self.terms[at], &extremes[at]], |[term, y]| {
                (term.eq(y) | term.is_nan()).cast(y.dtype().accumulator())
            })
        })?;
        let counts = self.targets.combine(scope, &ties[0], &ties[1], ScatterMode::Add)?;
        let share = scope.map([&self.dy, &counts], |[dy, count]| dy / count)?;
        let shares = self.beside_terms(scope, &share)?;
        both(|at| scope.map([&ties[at], &shares[at]], |[is_tie, share]| is_tie.select(share, 0.0)))
    }

    /// A factor's slope is the product of the others. Zeros are counted apart, so that none is divided by.
    fn product(&self, scope: &mut Scope<'_>) -> Result<[NDArray; 2]> {
        let wide = self.dy.dtype().accumulator();
        let factors = both(|at| scope.map([self.terms[at]], |[term]| term.select(term, 1.0).cast(wide)))?;
        let zeros = both(|at| scope.map([self.terms[at]], |[term]| term.eq(0.0).cast(wide)))?;
        let product = self.targets.combine(scope, &factors[0], &factors[1], ScatterMode::Mul)?;
        let count = self.targets.combine(scope, &zeros[0], &zeros[1], ScatterMode::Add)?;
        let scaled = scope.map([&self.dy, &product], |[dy, product]| dy * product)?;
        let (scaled, counts) = (self.beside_terms(scope, &scaled)?, self.beside_terms(scope, &count)?);
        both(|at| {
            scope.map([&scaled[at], &factors[at], &zeros[at], &counts[at]], |[scaled, factor, own, count]| {
                count.eq(own).select(scaled / factor, 0.0)
            })
        })
    }
}

fn both(mut make: impl FnMut(usize) -> Result<NDArray>) -> Result<[NDArray; 2]> {
    Ok([make(0)?, make(1)?])
}

pub(super) fn of_scatter(scope: &mut Scope<'_>, backward: &Backward<'_>) -> Result<[Option<NDArray>; 3]> {
    let targets = Targets {
        positions: backward.array(1)?.clone(),
        order: Rc::new(backward.optional_array(3).cloned().map_or_else(OnceCell::new, OnceCell::from)),
        batches: backward.arg("batches")?,
        rows: backward.arg("rows")?,
    };
    let undoing =
        Undoing { targets, terms: [backward.array(0)?, backward.array(2)?], dy: backward.upstream(0)? };
    let [dx, dupdates] = match MODES[backward.arg::<usize>("mode")?] {
        ScatterMode::Replace => undoing.replaced(scope)?,
        ScatterMode::Add => undoing.beside_terms(scope, &undoing.dy)?,
        ScatterMode::Mul => undoing.product(scope)?,
        ScatterMode::Max | ScatterMode::Min => {
            let y = backward.result(scope, 0)?;
            undoing.extreme(scope, &y)?
        }
    };
    Ok([Some(dx), None, Some(dupdates)])
}
