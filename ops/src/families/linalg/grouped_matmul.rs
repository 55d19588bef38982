//! `grouped_matmul`, the product in a mixture of experts.

use crate::{
    families::{indexing::bounds::below, lists::output_extents},
    prelude::*,
};

fn product_type(call: &Call<'_>) -> Result<ArrayType> {
    let ([rows, inner], [groups, own_inner, mut columns]) = (call.dims(0)?, call.dims(1)?);
    let [own_rows, picks] = call.dims(2)?;
    inner.unify(own_inner, "the inner dimensions of `x` and `weights`")?;
    if call.optional(3).is_some() {
        let [own_groups, own_columns] = call.dims(3)?;
        groups.unify(own_groups, "the numbers of groups in `weights` and `bias`")?;
        columns = columns.unify(own_columns, "the numbers of columns in `weights` and `bias`")?;
    }
    let rows = rows.unify(own_rows, "the numbers of rows in `x` and `groups`")?;
    Ok(ArrayType::new(call.input(0).dtype, [rows, picks, columns]))
}

fn multiply(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let (x, weights, shape, none) = (call.array(0)?, call.array(1)?, output_extents(call)?, Args::new());
    let (rows, group_count) = (shape[0], weights.shape()[0]);
    let groups = below(scope, call.array(2)?, group_count)?;
    // Which rows share a group is not known when a graph is planned. So a few picks copy their matrices, and
    // many use every matrix on every row.
    let products = if groups.len() < group_count {
        let picked = scope.call("gather", &[weights, &groups], &none)?;
        let products = scope.call("matmul", &[&x.reshape(&[rows, 1, 1, x.shape()[1]])?, &picked], &none)?;
        products.reshape(&shape)?
    } else {
        let all = scope.call("matmul", &[x, weights], &none)?.permute(&[1, 0, 2])?;
        let groups = groups.reshape(&[rows, shape[1], 1])?;
        scope.call("gather_nd", &[&all, &groups], &Args::new().with("batch_dims", 1))?
    };
    let Some(bias) = call.optional_array(3) else { return Ok([products]) };
    let bias = scope.call("gather", &[bias, &groups], &none)?;
    Ok([scope.call("add", &[&products, &bias], &none)?])
}

declare_ops![
    Op::new("grouped_matmul", "y[i, j] = x[i] @ weights[g] + bias[g], where g is groups[i, j].")
        .input(Input::new("x", DTypeSet::FLOAT))
        .input(Input::like("weights", 0))
        .input(Input::new("groups", DTypeSet::INTEGER))
        .input(Input::like("bias", 0).optional())
        .shape(product_type)
        .composite(multiply)
        .tolerance(4.0)
        .sample(
            Sample::new()
                .uniform(&[4, 6], -0.5, 0.5)
                .uniform(&[3, 6, 5], -1.0, 1.0)
                .uniform(&[4, 2], 0.0, 2.0)
                .random(&[3, 5])
        )
        .sample(Sample::new().random(&[1, 6]).uniform(&[3, 6, 5], -1.0, 1.0).uniform(&[1, 2], 0.0, 2.0)),
];
