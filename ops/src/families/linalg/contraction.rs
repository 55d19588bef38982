//! Products over chosen axes: `tensordot`, and ND4J's attention, whose arrays have time as their last axis.

use crate::{families::wide::Wide, prelude::*};

/// What a key that is masked out scores. It is finite, so a query that sees no key weighs all of them equally.
const MASKED_SCORE: f64 = -1e9;

/// For `a` and for `b`: the axes that are kept, and those that are summed over, in matching order.
fn contracted_axes(call: &Call<'_>) -> Result<[[Extents; 2]; 2]> {
    let split = |position: usize, name| {
        let (axes, rank) = (call.arg::<Vec<i64>>(name)?, call.input(position).rank());
        let summed = axes.iter().map(|&axis| normalize_axis(axis, rank)).collect::<Result<Extents>>()?;
        Ok::<_, ndgraph_shape::Error>([AxisSet::new(&axes, rank)?.complement(rank).iter().collect(), summed])
    };
    Ok([split(0, "axes_a")?, split(1, "axes_b")?])
}

fn tensordot_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([[a_kept, a_summed], [b_kept, b_summed]], a, b) =
        (contracted_axes(call)?, &call.input(0).shape, &call.input(1).shape);
    let agree = a_summed.len() == b_summed.len()
        && a_summed.iter().zip(&b_summed).all(|(&i, &j)| a[i].may_equal(b[j]));
    ensure!(agree, Shape, "axes {a_summed:?} of a {a} do not match axes {b_summed:?} of b {b}");
    let kept = a_kept.iter().map(|&axis| a[axis]).chain(b_kept.iter().map(|&axis| b[axis]));
    Ok(ArrayType::new(call.input(0).dtype, kept.collect::<Shape>()))
}

fn tensordot(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let [[a_kept, a_summed], [b_kept, b_summed]] = contracted_axes(call)?;
    let mut matrix = |x: &NDArray, sides: [&[usize]; 2]| {
        let extents = sides.map(|axes| axes.iter().map(|&axis| x.shape()[axis]).product());
        scope.reshape(&x.permute(&sides.concat())?, &extents)
    };
    let (a, b) =
        (matrix(call.array(0)?, [&a_kept, &a_summed])?, matrix(call.array(1)?, [&b_summed, &b_kept])?);
    let product = scope.call("matmul", &[&a, &b], &Args::new())?;
    Ok([scope.reshape(&product, &call.output(0)?.shape.extents()?)?])
}

/// Binds a letter to each extent of the inputs, by a word for each, and fails if two with one letter differ.
/// Returns the extents that `wanted` spells.
fn match_extents<const N: usize>(call: &Call<'_>, words: &[&str], wanted: [&str; N]) -> Result<[Shape; N]> {
    let mut bound = [Dim::Unknown; 128];
    for (position, word) in words.iter().enumerate() {
        let Some(ArrayType { shape, .. }) = call.optional(position) else { continue };
        let misfit = || {
            let name = |(position, input): (usize, &ArrayType)| {
                format!("{} {}", call.input_name(position), input.shape)
            };
            let all = call.inputs().enumerate().map(name).collect::<Vec<_>>().join(", ");
            error!(Shape, "the shape of `{}` does not fit: {all}", call.input_name(position))
        };
        if shape.len() != word.len() {
            return Err(misfit());
        }
        for (letter, &dim) in word.bytes().map(usize::from).zip(shape.iter()) {
            bound[letter] = bound[letter].unify(dim, "").map_err(|_| misfit())?;
        }
    }
    Ok(wanted.map(|word| word.bytes().map(|letter| bound[usize::from(letter)]).collect()))
}

fn attention_types(call: &Call<'_>, shapes: [Shape; 2]) -> Result<Vec<ArrayType>> {
    let count = if call.arg("with_weights")? { 2 } else { 1 };
    Ok(shapes.into_iter().take(count).map(|shape| ArrayType::new(call.input(0).dtype, shape)).collect())
}

fn multi_head_types(call: &Call<'_>) -> Result<Vec<ArrayType>> {
    let words = ["baq", "bck", "bdk", "hsa", "hsc", "hvd", "jo", "bk"];
    let [y, weights, heads, rows] = match_extents(call, &words, ["boq", "bhkq", "hv", "j"])?;
    heads.element_count().unify(rows[0], "`wo` needs a row for each feature of each head; their numbers")?;
    attention_types(call, [y, weights])
}

/// The result, and the weights as [..., keys, queries].
fn attend(
    scope: &mut Scope<'_>,
    call: &Call<'_>,
    [q, k, v]: [&NDArray; 3],
    mask: Option<&NDArray>,
) -> Result<[NDArray; 2]> {
    let rank = q.rank();
    let scale = if call.arg("scaled")? { (q.shape()[rank - 2].max(1) as f64).sqrt().recip() } else { 1.0 };
    // With the keys last, softmax runs along memory.
    let mut scores =
        scope.call("matmul", &[q, k], &Args::new().with("transpose_x", true).with("alpha", scale))?;
    if let Some(mask) = mask {
        let mask =
            scope.reshape(mask, &[&mask.shape()[..1], &[1, 1][..rank - 2], &mask.shape()[1..]].concat())?;
        scores = scope.map([&scores, &mask], |[score, mask]| mask.select(score, MASKED_SCORE))?;
    }
    let weights = scope.call("softmax", &[&scores], &Args::new())?;
    let weights = weights.permute(if rank == 3 { &[0, 2, 1] } else { &[0, 1, 3, 2] })?;
    Ok([scope.call("matmul", &[v, &weights], &Args::new())?, weights])
}

fn multi_head(scope: &mut Scope<'_>, call: &Call<'_>, inputs: &Wide) -> Result<[NDArray; 2]> {
    let [q, k, v, wq, wk, wv, wo] = inputs.first()?;
    let mut project = |w: &NDArray, x: &NDArray| {
        let ([heads, size, features], [batch, time]) =
            ([0, 1, 2].map(|axis| w.shape()[axis]), [0, 2].map(|axis| x.shape()[axis]));
        let w = scope.reshape(w, &[heads * size, features])?;
        let projected = scope.call("matmul", &[&w, x], &Args::new())?;
        scope.reshape(&projected, &[batch, heads, size, time])
    };
    let heads = [project(wq, q)?, project(wk, k)?, project(wv, v)?];
    let [attended, weights] = attend(scope, call, heads.each_ref(), inputs.optional(7))?;
    let joined = scope.reshape(&attended, &[q.shape()[0], wo.shape()[0], q.shape()[2]])?;
    Ok([scope.call("matmul", &[wo, &joined], &Args::new().with("transpose_x", true))?, weights])
}

fn attention(name: &str, doc: &str, inputs: &[&str]) -> Op {
    let op = Op::new(name, doc).input(Input::new("q", DTypeSet::FLOAT));
    let count = 1 + inputs.len();
    inputs
        .iter()
        .fold(op, |op, &name| op.input(Input::like(name, 0)))
        .input(Input::new("mask", DTypeSet::ALL).optional())
        .outputs(["y", "weights"])
        .arg(
            Param::bool("scaled", "Whether scores are divided by the square root of the number of features.")
                .default(true),
        )
        .arg(
            Param::bool("with_weights", "Whether to return the weights too, as [..., keys, queries].")
                .default(false),
        )
        .bp_with(Bp::new().upstream_at(count).of(0..count))
        .tolerance(4.0)
}

fn sample(shapes: &[&[usize]]) -> Sample {
    shapes.iter().fold(Sample::new(), |sample, shape| sample.uniform(shape, -1.0, 1.0))
}

declare_ops![
    Op::new("tensordot", "Sums products over pairs of axes. The result has the other axes of a, then those of b.")
        .aliases(["tensormmul"])
        .input(Input::new("a", DTypeSet::NUMERIC))
        .input(Input::like("b", 0))
        .arg(Param::ints("axes_a", "The axes of a that are summed over.").required())
        .arg(Param::ints("axes_b", "The matching axes of b.").required())
        .shape(tensordot_type)
        .composite(tensordot)
        .bp_with(Bp::new().aliases(["tensormmul_bp"]))
        .tolerance(4.0)
        .sample(sample(&[&[2, 3, 4], &[4, 5, 2]]).arg("axes_a", [2, 0]).arg("axes_b", [0, -1])),
    attention(
        "dot_product_attention",
        "Attention over arrays of [batch, features, time] or [batch, heads, features, time]. mask is [batch, keys], \
         and 0 hides a key.",
        &["k", "v"],
    )
    .shape(|call| {
        let shapes = match call.input(0).rank() {
            4 => match_extents(call, &["bhfq", "bhfk", "bhvk", "bk"], ["bhvq", "bhkq"]),
            _ => match_extents(call, &["bfq", "bfk", "bvk", "bk"], ["bvq", "bkq"]),
        };
        attention_types(call, shapes?)
    })
    .wide_composite(|scope, call, inputs| attend(scope, call, inputs.first()?, inputs.optional(3)))
    .sample(sample(&[&[2, 4, 5], &[2, 4, 3], &[2, 6, 3]]).values(&[2, 3], [1, 1, 0, 1, 1, 1]).arg("with_weights", true))
    .sample(sample(&[&[1, 2, 4, 5], &[1, 2, 4, 3], &[1, 2, 4, 3]]).arg("scaled", false)),
    attention(
        "multi_head_dot_product_attention",
        "dot_product_attention between projections of arrays of [batch, features, time]. wq, wk and wv are \
         [heads, size, features], and wo is [heads * size, outputs].",
        &["k", "v", "wq", "wk", "wv", "wo"],
    )
    .shape(multi_head_types)
    .wide_composite(multi_head)
    .sample(sample(&[&[1, 4, 5], &[1, 4, 3], &[1, 4, 3], &[2, 3, 4], &[2, 3, 4], &[2, 3, 4], &[6, 4]]).values(&[1, 3], [1, 0, 1])),
];
