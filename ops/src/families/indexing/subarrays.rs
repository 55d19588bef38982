//! `scatter_update`, which combines updates into sub-arrays that span any axes.

use rustc_hash::FxHashSet;

use crate::{
    families::lists::{if_determined, inverse_permutation},
    prelude::*,
};

/// In the order of ND4J's numbers.
const OPERATIONS: &[&str] =
    &["add", "subtract", "multiply", "divide", "reverse_subtract", "reverse_divide", "assign"];

fn spanned_axes(call: &Call<'_>) -> Result<AxisSet> {
    AxisSet::new(&call.arg::<Option<Vec<i64>>>("axes")?.unwrap_or_default(), call.input(0).rank())
}

/// The number of sub-arrays in `shape`, and then their extents.
fn listed(shape: &Shape, spanned: AxisSet) -> Shape {
    let along = |axes: AxisSet| axes.iter().map(|axis| shape[axis]).collect::<Shape>();
    [along(spanned.complement(shape.len())).element_count()]
        .iter()
        .chain(along(spanned).iter())
        .copied()
        .collect()
}

fn updated_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, updates, spanned) = (call.input(0), &call.input(1).shape, spanned_axes(call)?);
    let mut wanted = listed(&x.shape, spanned);
    wanted[0] = if_determined(call.required_ints("indices"))?.map_or(Dim::Unknown, |list| list.len().into());
    ensure!(
        updates.len() == x.rank() && listed(updates, spanned).agrees_with(&wanted),
        Shape,
        "`updates` {updates} must have the rank of `x` {}, and hold {} sub-arrays of shape {}",
        x.shape,
        wanted[0],
        Shape::from(&wanted[1..])
    );
    Ok(x.clone())
}

fn update(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, spanned, indices) = (call.array(0)?, spanned_axes(call)?, call.required_ints("indices")?);
    let order: Extents = spanned.complement(x.rank()).iter().chain(spanned.iter()).collect();
    let mut as_rows = |position: usize| {
        let shape = listed(&call.input(position).shape, spanned).extents()?;
        scope.reshape(&call.array(position)?.permute(&order)?, &shape)
    };
    let (rows, mut updates) = (as_rows(0)?, as_rows(1)?);
    let (targets, no_args) = (NDArray::from_slice(&indices, &[indices.len()])?, Args::new());
    let scatter = match call.arg::<&str>("operation")? {
        "add" => "scatter_add",
        "subtract" => "scatter_sub",
        "multiply" => "scatter_mul",
        "assign" => "scatter_upd",
        operation => {
            let (mut seen, count) = (FxHashSet::default(), rows.shape()[0] as i64);
            if let Some(index) =
                indices.iter().find(|&&at| !seen.insert(if at < 0 { at + count } else { at }))
            {
                bail!(Value, "index {index} is repeated, which \"{operation}\" does not allow");
            }
            let old = scope.call("gather", &[&rows, &targets], &no_args)?;
            updates = scope.call(operation, &[&old, &updates], &no_args)?;
            "scatter_upd"
        }
    };
    let updated = scope.call(scatter, &[&rows, &targets, &updates], &no_args)?;
    let permuted: Extents = order.iter().map(|&axis| x.shape()[axis]).collect();
    Ok([scope.reshape(&updated, &permuted)?.permute(&inverse_permutation(&order))?])
}

fn sample(x: &[usize], updates: &[usize], operation: &str) -> Sample {
    Sample::new().uniform(x, 1.0, 4.0).uniform(updates, 1.0, 3.0).arg("operation", operation)
}

declare_ops![
    Op::new(
        "scatter_update",
        "A copy of x in which sub-array indices[i] is combined with sub-array i of updates. Sub-arrays span some \
         axes, and are counted in c order over the others."
    )
    .aliases(["scatterupdate"])
    .input(Input::new("x", DTypeSet::NUMERIC))
    .input(Input::like("updates", 0))
    .list("indices", "The sub-arrays of x. They must differ for a division or a reversed operation.")
    .arg(Param::ints("axes", "The axes that a sub-array spans; none means single elements."))
    .arg(Param::choice("operation", OPERATIONS, "The op on a sub-array and its update.").default("assign"))
    .shape(updated_type)
    .composite(update)
    .tolerance(4.0)
    .sample(sample(&[4, 3], &[2, 3], "add").values(&[2], [3, 3]).arg("axes", 1))
    .sample(sample(&[2, 3, 4], &[1, 3, 2], "reverse_divide").arg("indices", [7, 0]).arg("axes", 1))
    .sample(sample(&[5], &[2], "assign").arg("indices", [1, 4])),
];
