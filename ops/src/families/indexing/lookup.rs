//! Gathers whose indices are worked out first: `embedding_lookup` and `reverse_sequence`.

use ndgraph_kernels::indexing::positions::Meaning;

use super::{
    gathering::on_axis_shape,
    positions::{counting, locate, whole},
};
use crate::{
    families::{
        lists::{inverse_permutation, of_any_dtype, with_shape},
        shape::joining::common_shape,
    },
    prelude::*,
};

fn table_count(call: &Call<'_>) -> usize {
    call.inputs().count() - 1
}

fn looked_up_type(call: &Call<'_>) -> Result<ArrayType> {
    let (count, axis) = (table_count(call), normalize_axis(0, call.input(0).rank())?);
    let whole = common_shape(call, count, Some(axis))?;
    if let (Some(rows), "mod") = (whole[0].known(), call.arg("partition_mode")?) {
        for (part, table) in call.inputs().take(count).enumerate() {
            let dealt = (rows + count - 1 - part) / count;
            ensure!(
                table.shape[0] == Dim::Known(dealt),
                Shape,
                "dealing {rows} rows to {count} tables gives table {part} {dealt}, but it has {}",
                table.shape[0]
            );
        }
    }
    Ok(with_shape(call, on_axis_shape(&whole, &call.input(count).shape, axis)))
}

fn look_up(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let count = table_count(call);
    let (mut table, mut indices) = (call.array(0)?.clone(), call.array(count)?.clone());
    if count > 1 {
        let tables = (0..count).map(|position| call.array(position)).collect::<Result<Vec<_>>>()?;
        table = scope.call("concat", &tables, &Args::new())?;
    }
    if count > 1 && call.arg::<&str>("partition_mode")? == "mod" {
        let rows = table.shape()[0];
        let ids =
            locate(scope, &indices, indices.len(), &[rows], Meaning::Index)?.reshape(indices.shape())?;
        indices = scope.map([&ids], |[id]| {
            let part = id % whole(count);
            part * whole(rows / count) + part.min(whole(rows % count)) + id / whole(count)
        })?;
    }
    Ok([scope.call("gather", &[&table, &indices], &Args::new())?])
}

/// The batch axis, the sequence axis and then the others.
fn batch_first(call: &Call<'_>) -> Result<Extents> {
    let (rank, axes) = (call.input(0).rank(), [call.arg("batch_axis")?, call.arg("sequence_axis")?]);
    let others = AxisSet::new(&axes, rank)?.complement(rank);
    axes.into_iter().map(|axis| normalize_axis(axis, rank)).chain(others.iter().map(Ok)).collect()
}

fn reverse_sequences(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<[NDArray; 1]> {
    let order = batch_first(call)?;
    let x = call.array(0)?.permute(&order)?;
    let (batches, steps) = (x.shape()[0], x.shape()[1]);
    let lengths =
        locate(scope, call.array(1)?, batches, &[steps + 1], Meaning::Length)?.reshape(&[batches, 1, 1])?;
    let places = counting(scope, steps)?.reshape(&[steps, 1])?;
    let sources = scope
        .map([&lengths, &places], |[length, place]| place.lt(length).select(length - 1.0 - place, place))?;
    let reversed = scope.call("gather_nd", &[&x, &sources], &Args::new().with("batch_dims", 1))?;
    Ok([reversed.permute(&inverse_permutation(&order))?])
}

declare_ops![
    of_any_dtype(
        "embedding_lookup",
        "The rows of a table at indices, as gather gives them. The table may come in several parts, before the indices."
    )
    .input(Input::new("parts_then_indices", DTypeSet::INTEGER).repeated_with_any_dtypes())
    .arg(
        Param::choice("partition_mode", &["mod", "div"], "Whether rows are dealt to the parts in turn, or in blocks.")
            .default("mod")
    )
    .shape(looked_up_type)
    .composite(look_up)
    .sample(Sample::new().random(&[5, 4]).uniform(&[2, 3], 0.0, 4.0)),
    of_any_dtype("reverse_sequence", "Reverses the first lengths[b] steps of each sequence b, and keeps the rest.")
        .input(Input::new("lengths", DTypeSet::INTEGER))
        .arg(Param::int("sequence_axis", "The axis of the steps.").required())
        .arg(Param::int("batch_axis", "The axis of the sequences.").default(0))
        .shape(|call| {
            let (x, [lengths]) = (call.input(0), call.dims(1)?);
            x.shape[batch_first(call)?[0]].unify(lengths, "the numbers of sequences and of lengths")?;
            Ok(x.clone())
        })
        .composite(reverse_sequences)
        .sample(Sample::new().random(&[5, 3, 2]).values(&[3], [5, 0, 2]).arg("sequence_axis", 0).arg("batch_axis", 1)),
];
