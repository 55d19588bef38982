//! Non-maximum suppression: the best boxes that do not overlap a better one.

use std::sync::{Arc, LazyLock};

use ndgraph_kernels::indexing::suppress::Suppression;

use crate::{
    families::{
        indexing::{
            positions::{RunningCounts, whole},
            sorting::sorted_positions,
        },
        lists::{host_integers, if_determined, number},
    },
    prelude::*,
    record::BoundArgs,
};

fn suppression(args: BoundArgs<'_>, candidates: &[usize]) -> Result<Suppression> {
    let (most, threshold, has_overlaps) =
        (args.get("most")?, args.get("threshold")?, args.get("has_overlaps")?);
    Ok(Suppression { row_len: candidates[2], most, threshold, has_overlaps })
}

static SUPPRESS: LazyLock<Arc<Op>> = LazyLock::new(|| {
    Op::new("suppress", "")
        .input(Input::new("boxes", DTypeSet::of(&[DType::Float32, DType::Float64])))
        .input(Input::new("is_candidate", DTypeSet::BOOL))
        .arg(Param::count("most", ""))
        .arg(Param::float("threshold", ""))
        .arg(Param::bool("has_overlaps", "").default(false))
        .shape(|call| Ok(call.input(1).clone()))
        .cpu(|k| {
            let suppression = suppression(k.args(), k.input(1).shape())?;
            dispatch!(k.input(0).dtype(), T in ACCUMULATOR => suppression.cpu::<T>(k.read(0)?, k.read(1)?, k.write(0)?))
        })
        // SAFETY: kernels get dense operands, and `select` gives each candidate a box or a row of overlaps.
        .cuda(|k| unsafe { suppression(k.args(), k.input(1).shape())?.cuda(k.launcher(), k.input(0), k.input(1), k.outputs()[0]) })
        .into()
});

/// The args of [`SUPPRESS`].
fn limits(call: &Call<'_>) -> Result<Args> {
    let most = call
        .int("max_count")?
        .ok_or_else(|| error!(Value, "`max_count` is required, as an input or as an arg"))?;
    ensure!(most >= 0, Value, "`max_count` {most} is negative");
    let threshold = number(call, "overlap_threshold", 3)?.map_or(0.0, Scalar::to_f64);
    ensure!(
        (0.0..=1.0).contains(&threshold),
        Value,
        "`overlap_threshold` must be from 0 to 1, not {threshold}"
    );
    Ok(Args::new().with("most", most).with("threshold", threshold))
}

/// Each of `[batches, count, 4]` boxes as its low corner and then its high one.
fn corners(scope: &mut Scope<'_>, boxes: &NDArray, is_centred: bool) -> Result<NDArray> {
    let corners = scope.allocate(boxes.dtype().accumulator(), boxes.shape())?;
    let halves = [&boxes.slice(2, 0..2)?, &boxes.slice(2, 2..4)?];
    scope.map_into(
        &corners.slice(2, 0..2)?,
        halves,
        |[a, b]| if is_centred { a - b / 2.0 } else { a.min(b) },
    )?;
    scope.map_into(
        &corners.slice(2, 2..4)?,
        halves,
        |[a, b]| if is_centred { a + b / 2.0 } else { a.max(b) },
    )?;
    Ok(corners)
}

/// What tells how much two boxes overlap.
#[derive(Clone, Copy)]
enum Geometry<'a> {
    /// As [`corners`] gives them.
    Corners(&'a NDArray),
    /// `[count, count]`, for one list of scores.
    Overlaps(&'a NDArray),
}

/// For each kept box: its place among `[batches, classes, count]` scores once those are sorted, and its index.
fn select(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    geometry: Geometry<'_>,
    scores: &NDArray,
    keeps_equal_score: bool,
) -> Result<[NDArray; 2]> {
    let order = sorted_positions(scope, scores, 2, scores.shape()[2], true)?;
    let boxes = match geometry {
        Geometry::Corners(corners) => {
            let tuples = order.reshape(&[order.shape(), &[1]].concat())?;
            scope.call("gather_nd", &[corners, &tuples], &Args::new().with("batch_dims", 1))?
        }
        Geometry::Overlaps(overlaps) => {
            let (order, wide) =
                (order.reshape(&[order.len()])?, scope.cast(overlaps, overlaps.dtype().accumulator())?);
            let rows = scope.call("gather", &[&wide, &order], &Args::new())?;
            scope.call("gather", &[&rows, &order], &Args::new().with("axis", 1))?
        }
    };
    let sorted = scope.call("gather_elements", &[scores, &order], &Args::new().with("axis", 2))?;
    let least = number(call, "score_threshold", 4)?;
    let is_candidate = scope.map([&sorted], |[score]| match least {
        Some(least) if !keeps_equal_score => score.gt(least),
        _ => score.ge(least.unwrap_or(Scalar::Float(f64::NEG_INFINITY))),
    })?;
    let args = limits(call)?.with("has_overlaps", matches!(geometry, Geometry::Overlaps(_)));
    let is_kept = scope.apply(&SUPPRESS, &[Some(&boxes), Some(&is_candidate)], &args, &[])?.remove(0);
    let places = RunningCounts::of(scope, &is_kept)?.positions(scope)?;
    let indices = scope.call("gather", &[&order.reshape(&[order.len()])?, &places], &Args::new())?;
    Ok([places, indices])
}

fn suppressing(name: &str, doc: &str, first_input: &str, dropped: &str) -> Op {
    let threshold = |name| Input::new(name, DTypeSet::FLOAT).optional().host();
    let overlap = "A box goes if its intersection over union with a kept one is above this.";
    Op::new(name, format!("{doc} Of equal scores the first wins, and a score of NaN is never kept."))
        .input(Input::new(first_input, DTypeSet::FLOAT))
        .input(Input::new("scores", DTypeSet::FLOAT))
        .input(host_integers("max_count"))
        .input(threshold("overlap_threshold"))
        .input(threshold("score_threshold"))
        .outputs(["indices"])
        .arg(Param::count("max_count", "The most boxes to keep from one list of scores."))
        .arg(Param::float("overlap_threshold", overlap).default(0.5))
        .arg(Param::float("score_threshold", &format!("A box goes if its score is {dropped} this.")))
        .sized_by_data()
}

fn check_boxes(call: &Call<'_>, [boxes, numbers, scores]: [Dim; 3]) -> Result<()> {
    ensure!(numbers.may_equal(4), Shape, "`boxes` {} must have 4 numbers for each box", call.input(0).shape);
    boxes.unify(scores, "the numbers of boxes and of scores")?;
    if_determined(limits(call)).map(drop)
}

fn of_one_list(name: &str, keeps_equal_score: bool) -> Op {
    let doc = "The int32 indices, best first, of the [count, 4] boxes that overlap no better box that is kept. A box is \
               two opposite corners.";
    suppressing(name, doc, "boxes", if keeps_equal_score { "below" } else { "not above" })
        .shape(|call| {
            let ([boxes, numbers], [scores]) = (call.dims(0)?, call.dims(1)?);
            ensure!(boxes.known() <= Some(1 << 31), Shape, "int32 cannot number {boxes} boxes");
            check_boxes(call, [boxes, numbers, scores]).map(|()| ArrayType::new(DType::Int32, [Dim::Unknown]))
        })
        .composite(move |scope, call| {
            let count = call.array(1)?.len();
            let corners = corners(scope, &call.array(0)?.reshape(&[1, count, 4])?, false)?;
            let [_, indices] = select(
                scope,
                call,
                Geometry::Corners(&corners),
                &call.array(1)?.reshape(&[1, 1, count])?,
                keeps_equal_score,
            )?;
            Ok([scope.cast(&indices, DType::Int32)?])
        })
        .sample(
            Sample::new()
                .random(&[12, 4])
                .random(&[12])
                .values(&[], [5])
                .values(&[], [0.125])
                .values(&[], [-3]),
        )
}

fn of_given_overlaps() -> Op {
    let doc = "Like non_max_suppression_v3, where overlaps[i, j] stands for the intersection over union of box i and a \
               kept box j.";
    suppressing("non_max_suppression_overlaps", doc, "overlaps", "not above")
        .shape(|call| {
            let ([rows, columns], [scores]) = (call.dims(0)?, call.dims(1)?);
            rows.unify(columns, "the rows and columns of `overlaps`")?
                .unify(scores, "the numbers of boxes and of scores")?;
            if_determined(limits(call)).map(|_| ArrayType::new(DType::Int32, [Dim::Unknown]))
        })
        .composite(|scope, call| {
            let scores = call.array(1)?.reshape(&[1, 1, call.array(1)?.len()])?;
            let [_, indices] = select(scope, call, Geometry::Overlaps(call.array(0)?), &scores, false)?;
            Ok([scope.cast(&indices, DType::Int32)?])
        })
        .sample(
            Sample::new()
                .uniform(&[9, 9], 0.0, 1.0)
                .random(&[9])
                .arg("max_count", 5)
                .arg("overlap_threshold", 0.75),
        )
}

fn in_batches(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let scores = call.array(1)?;
    let corners = corners(scope, call.array(0)?, call.arg::<&str>("box_format")? == "center")?;
    let [places, indices] = select(scope, call, Geometry::Corners(&corners), scores, false)?;
    let (classes, count) = (whole(scores.shape()[1]), whole(scores.shape()[2]));
    let [batch, class] =
        scope.map_many([&places], |[place]| [place / count / classes, place / count % classes])?;
    Ok([scope.call("stack", &[&batch, &class, &indices], &Args::new().with("axis", 1))?])
}

declare_ops![
    of_one_list("non_max_suppression", true),
    of_one_list("non_max_suppression_v3", false),
    of_given_overlaps(),
    suppressing(
        "non_max_suppression_batched",
        "Like non_max_suppression_v3, for [batches, count, 4] boxes and [batches, classes, count] scores. Each kept \
         box gives a row of its batch, class and index.",
        "boxes",
        "not above"
    )
    .arg(
        Param::choice("box_format", &["corners", "center"], "Whether a box is two corners, or its centre and its size.")
            .default("corners")
    )
    .shape(|call| {
        let ([batches, boxes, numbers], [scored_batches, _, scores]) = (call.dims(0)?, call.dims(1)?);
        batches.unify(scored_batches, "the batches of `boxes` and of `scores`")?;
        check_boxes(call, [boxes, numbers, scores]).map(|()| ArrayType::new(DType::Int64, [Dim::Unknown, Dim::Known(3)]))
    })
    .composite(in_batches)
    .sample(Sample::new().uniform(&[2, 7, 4], 0.0, 2.0).random(&[2, 3, 7]).arg("max_count", 5).arg("overlap_threshold", 0.125).arg("box_format", "center")),
];
