//! Square linear systems: `solve`, `triangular_solve` and `matrix_inverse`.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::linalg::solvers::{
    Batch,
    substitution::{System, Triangle},
};

use super::{lu, matrices::*, samples};
use crate::{families::lists::inverse_permutation, prelude::*, record::BoundArgs};

fn triangle_of(args: BoundArgs<'_>) -> Result<Triangle> {
    Ok(Triangle { is_lower: args.get("lower")?, is_unit: args.get("unit_diagonal")? })
}

/// Adds the args that [`triangle_of`] reads.
fn with_triangle(op: Op) -> Op {
    op.arg(Param::bool("lower", "Whether the lower triangle of a is read, or the upper one.").default(true))
        .arg(Param::bool("unit_diagonal", "Whether ones stand in for the diagonal of a.").default(false))
}

fn adjoint() -> Param {
    Param::bool("adjoint", "Whether the system's matrix is the transpose of that.").default(false)
}

/// With a permutation, `x` holds LU factors. Without `b`, the result is the inverse.
static SUBSTITUTE: LazyLock<Arc<Op>> = LazyLock::new(|| {
    let system = |args: BoundArgs<'_>, is_factored: bool| -> Result<System> {
        let triangular =
            System::Triangular { triangle: triangle_of(args)?, is_transposed: args.get("adjoint")? };
        Ok(if is_factored { System::Factored } else { triangular })
    };
    with_triangle(on_stack("substitute"))
        .input(Input::new("permutation", DTypeSet::of(&[DType::Int32])).optional())
        .input(Input::like("b", 0).optional())
        .arg(adjoint())
        .shape(|call| Ok(call.optional(2).unwrap_or(call.input(0)).clone()))
        .workspace(on_cuda(|call| batch_of(call).map(System::cuda_workspace)))
        .cpu(move |k| {
            let (system, batch) = (system(k.args(), k.optional(1).is_some())?, Batch::of(k.input(0)));
            dispatch!(batch.dtype, T in ACCUMULATOR => {
                system.cpu::<T>(batch, k.read(0)?, k.read_optional(1)?, k.read_optional(2)?, k.write(0)?)
            })
        })
        .cuda(move |k| {
            let (system, take) =
                (system(k.args(), k.optional(1).is_some())?, |dtype, len| k.take_workspace(dtype, len));
            // SAFETY: kernels get dense operands, whose shapes the callers in this file match, and a permutation is `lu`'s.
            unsafe {
                system.cuda(k.launcher(), k.input(0), [k.optional(1), k.optional(2)], k.outputs()[0], &take)
            }
        })
        .into()
});

/// A private op that solves `x y = b`, for arrays of shape [count, rows, columns].
pub(super) fn solver(name: &str) -> Op {
    on_stack(name).input(Input::like("b", 0)).shape(|call| {
        let ([count, _, unknowns], [_, _, sides]) = (call.dims(0)?, call.dims(1)?);
        Ok(ArrayType::new(call.input(0).dtype, [count, unknowns, sides]))
    })
}

/// `-db yᵀ`: the gradient of a system's matrix, from that of its right-hand sides.
pub(super) fn matrix_gradient(scope: &mut Scope<'_>, db: &NDArray, y: &NDArray) -> Result<NDArray> {
    scope.call("matmul", &[db, y], &Args::new().with("transpose_y", true).with("alpha", -1.0))
}

static TRIANGULAR: LazyLock<Arc<Op>> = LazyLock::new(|| {
    with_triangle(solver("solve_triangle"))
        .composite(|scope, call| {
            // The kernel reads either order, which saves a copy.
            let (a, flipped) = (call.array(0)?, transposed(call.array(0)?)?);
            let is_flipped = !a.shape_info().is_dense(Order::C) && flipped.shape_info().is_dense(Order::C);
            let args = call.args().given().clone().with("adjoint", is_flipped);
            scope.apply(
                &SUBSTITUTE,
                &[Some(if is_flipped { &flipped } else { a }), None, Some(call.array(1)?)],
                &args,
                &[],
            )
        })
        .gradient(|scope, backward| {
            let triangle = triangle_of(backward.args())?;
            let db = substitute(
                scope,
                &transposed(backward.array(0)?)?,
                triangle.transposed(),
                &backward.upstream(0)?,
            )?;
            let da = backward.if_wanted(0, || {
                let y = backward.result(scope, 0)?;
                let (whole, skipped) = (matrix_gradient(scope, &db, &y)?, i64::from(triangle.is_unit));
                let (part, diagonal) = if triangle.is_lower { ("tril", -skipped) } else { ("triu", skipped) };
                scope.call(part, &[&whole], &Args::new().with("diagonal", diagonal))
            })?;
            Ok([da, Some(db)])
        })
        .into()
});

/// The inverse of a triangle of `a`, times `b`.
pub(super) fn substitute(
    scope: &mut Scope<'_>,
    a: &NDArray,
    triangle: Triangle,
    b: &NDArray,
) -> Result<NDArray> {
    let args = Args::new().with("lower", triangle.is_lower).with("unit_diagonal", triangle.is_unit);
    run(scope, &TRIANGULAR, &[a, b], &args).map(|[y]| y)
}

/// The inverse of `a`, times `b` if there is one.
fn eliminate(scope: &mut Scope<'_>, a: &NDArray, b: Option<&NDArray>) -> Result<NDArray> {
    let [factors, permutation] = run(scope, &lu::FACTOR, &[a], &Args::new().with("refuses_singular", true))?;
    Ok(scope.apply(&SUBSTITUTE, &[Some(&factors), Some(&permutation), b], &Args::new(), &[])?.remove(0))
}

static GENERAL: LazyLock<Arc<Op>> = LazyLock::new(|| {
    solver("solve_square")
        .composite(|scope, call| Ok([eliminate(scope, call.array(0)?, Some(call.array(1)?))?]))
        .gradient(|scope, backward| {
            let db = solve(scope, &transposed(backward.array(0)?)?, &backward.upstream(0)?)?;
            let da = backward.if_wanted(0, || {
                let y = backward.result(scope, 0)?;
                matrix_gradient(scope, &db, &y)
            })?;
            Ok([da, Some(db)])
        })
        .into()
});

pub(super) fn solve(scope: &mut Scope<'_>, a: &NDArray, b: &NDArray) -> Result<NDArray> {
    run(scope, &GENERAL, &[a, b], &Args::new()).map(|[y]| y)
}

pub(super) fn solution_type(call: &Call<'_>) -> Result<ArrayType> {
    let ((a_batch, rows, unknowns), b) = (matrix_dims(call, 0)?, &call.input(1).shape);
    let (b_batch, b_rows, sides) = match b[..] {
        [] => bail!(Shape, "`b` must have rank 1 or more, but is a scalar"),
        [b_rows] => (&[][..], b_rows, None),
        [ref batch @ .., b_rows, sides] => (batch, b_rows, Some(sides)),
    };
    rows.unify(b_rows, "the numbers of rows of `a` and `b`")?;
    let mut shape = joined(&Shape::from(a_batch).broadcast(&b_batch.into())?, &[unknowns]);
    sides.into_iter().for_each(|sides| shape.push(sides));
    Ok(ArrayType::new(call.input(0).dtype, shape))
}

/// A public op on systems `a y = b`, whose batch axes broadcast. `solve` is given arrays of shape [count, rows, columns].
///
/// Where one matrix serves several systems, their right-hand sides become more columns, so it is factored once.
pub(super) fn on_systems(
    name: &str,
    doc: &str,
    solve: fn(&mut Scope<'_>, &Call<'_>, &NDArray, &NDArray) -> Result<NDArray>,
) -> Op {
    let op = Op::new(name, doc).input(Input::new("a", DTypeSet::FLOAT)).input(Input::like("b", 0));
    op.composite(move |scope, call| {
        let (a, output) = (stacked_wide(scope, call)?, call.output(0)?.shape.extents()?);
        if a.is_empty() || output.contains(&0) {
            let zeros = scope.output(call, 0)?;
            return scope.fill(&zeros, Scalar::Int(0)).map(|()| vec![zeros]);
        }
        let ([count, rows, unknowns], b) = (extents(&a), scope.cast(call.array(1)?, a.dtype())?);
        let (b, rank) =
            if b.rank() == 1 { (b.reshape(&[rows, 1])?, output.len() - 1) } else { (b, output.len() - 2) };
        let a_shape = call.array(0)?.shape();
        let is_own =
            |axis: &usize| (axis + a_shape.len()).checked_sub(rank + 2).is_some_and(|axis| a_shape[axis] > 1);
        let (own, shared): (Vec<_>, Vec<_>) = (0..rank).partition(is_own);
        let order = [&own[..], &[rank], &shared, &[rank + 1]].concat();
        let b = b.broadcast_to(&[&output[..rank], &b.shape()[b.rank() - 2..]].concat())?.permute(&order)?;
        let sides = scope.reshape(&b, &[count, rows, b.len() / count / rows])?;
        let (y, mut shape) = (solve(scope, call, &a, &sides)?, b.shape().to_vec());
        shape[own.len()] = unknowns;
        let y = scope.reshape(&y, &shape)?.permute(&inverse_permutation(&order))?;
        unstacked(scope, call, &[y])
    })
}

fn square_solution_type(call: &Call<'_>) -> Result<ArrayType> {
    square_dims(call).and_then(|_| solution_type(call))
}

declare_ops![
    on_systems(
        "solve",
        "The y for which a @ y = b, where a is square and b is a batch of matrices or one vector. The batch axes broadcast.",
        |scope, call, a, b| if call.arg("adjoint")? { solve(scope, &transposed(a)?, b) } else { solve(scope, a, b) },
    )
    .arg(adjoint())
    .shape(square_solution_type)
    .square_samples(|shape| samples::general(shape).random(&[shape[1], 2]))
    .sample(samples::general([1, 40, 40]).random(&[40]).arg("adjoint", true))
    .sample(samples::general([2, 4, 4]).random(&[3, 1, 4, 7])),
    with_triangle(on_systems("triangular_solve", "Like solve, for one triangle of a. The other is not read.", |scope, call, a, b| {
        let triangle = triangle_of(call.args())?;
        if call.arg("adjoint")? { substitute(scope, &transposed(a)?, triangle.transposed(), b) } else { substitute(scope, a, triangle, b) }
    }))
    .arg(adjoint())
    .shape(square_solution_type)
    .square_samples(|shape| samples::dominant(shape).random(&[shape[0], shape[1], 2]))
    .sample(samples::dominant([1, 40, 40]).random(&[40]).arg("adjoint", true).arg("unit_diagonal", true))
    .sample(samples::dominant([1, 40, 40]).random(&[40, 3]).arg("adjoint", true).arg("lower", false))
    .sample(samples::dominant([2, 4, 4]).random(&[4, 21]).arg("lower", false).arg("unit_diagonal", true)),
    on_matrices("matrix_inverse", "The inverse of each matrix on the last two axes.")
        .shape(same_square)
        .composite(|scope, call| {
            let x = stacked_wide(scope, call)?;
            let inverse = eliminate(scope, &x, None)?;
            unstacked(scope, call, &[inverse])
        })
        .gradient(|scope, backward| {
            let (y, dy, rank) = (backward.result(scope, 0)?, backward.upstream(0)?, backward.input(0).rank());
            let [y, dy] = [y, dy].map(|x| flattened(scope, &x, rank - 2, x.dtype().accumulator()));
            let (y, dy) = (y?, dy?);
            let db = product(scope, &[&transposed(&y)?, &dy])?;
            let dx = matrix_gradient(scope, &db, &y)?;
            input_gradient(scope, backward, &dx)
        })
        .square_samples(samples::general),
];
