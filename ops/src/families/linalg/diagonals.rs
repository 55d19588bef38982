//! Bands of diagonals in matrices.

use std::ops::RangeInclusive;

use super::main_diagonal::matrix_dims;
use crate::{
    families::{
        indexing::positions::{counting_along, whole},
        lists::{extents_in, host_integers, if_determined, of_any_dtype, output_extents},
        shape::creation::repeated,
    },
    prelude::*,
};

/// Diagonals, by how far above the main one they are.
type Band = RangeInclusive<i64>;

/// Writes the output: the elements of `x` in `band`, and zeros.
fn keep_band(scope: &mut Scope<'_>, call: &Call<'_>, x: &NDArray, band: Band) -> Result<[NDArray; 1]> {
    let output = scope.output(call, 0)?;
    if output.is_empty() {
        return Ok([output]);
    }
    let matrix = &x.shape()[x.rank() - 2..];
    let (rows, columns) = (counting_along(scope, matrix, 0)?, counting_along(scope, matrix, 1)?);
    let [lowest, highest] = [band.start(), band.end()].map(|&diagonal| Scalar::Int(diagonal.into()));
    scope.map_into(&output, [x, &rows, &columns], |[x, row, column]| {
        ((column - row).ge(lowest) & (column - row).le(highest)).select(x, 0.0)
    })?;
    Ok([output])
}

fn ones_in_band(scope: &mut Scope<'_>, call: &Call<'_>, band: Band) -> Result<[NDArray; 1]> {
    let ones = repeated(scope, call.arg("dtype")?, whole(1), &output_extents(call)?)?;
    keep_band(scope, call, &ones, band)
}

fn banded(name: &str, doc: &str, band: fn(&Call<'_>) -> Result<Band>) -> Op {
    of_any_dtype(name, doc)
        .shape(move |call| {
            matrix_dims(call, 0)?;
            if_determined(band(call)).map(|_| call.input(0).clone())
        })
        .composite(move |scope, call| keep_band(scope, call, call.array(0)?, band(call)?))
}

fn diagonal(call: &Call<'_>) -> Result<i64> {
    Ok(call.int("diagonal")?.unwrap_or(0))
}

fn triangle(name: &str, doc: &str, band: fn(&Call<'_>) -> Result<Band>) -> Op {
    banded(name, doc, band)
        .input(host_integers("diagonal"))
        .arg(Param::int("diagonal", "How far above the main diagonal the boundary is.").default(0))
        .sample(Sample::new().random(&[2, 3, 5]).arg("diagonal", -1))
        .sample(Sample::new().random(&[4, 3]).values(&[], [1]))
}

fn central_band(call: &Call<'_>) -> Result<Band> {
    let width = |name| match call.int(name)? {
        Some(width) => Ok(if width < 0 { i64::MAX } else { width }),
        None => bail!(Value, "`{name}` is required, as an input or as an arg"),
    };
    Ok(-width("lower")?..=width("upper")?)
}

const EYE_EXTENTS: [&str; 3] = ["rows", "columns", "batch_shape"];

fn eye_type(call: &Call<'_>) -> Result<ArrayType> {
    let mut listed = Vec::new();
    for (position, name) in EYE_EXTENTS.into_iter().enumerate() {
        if position == 0 || if_determined(call.ints(name))? != Some(None) {
            listed.extend_from_slice(&extents_in(call, name, position)?);
        }
        if position == 1 && listed.len() == 1 {
            listed.push(listed[0]);
        }
    }
    ensure!(listed.len() >= 2, Shape, "`rows` has no elements");
    listed.rotate_left(2);
    Ok(ArrayType::new(call.arg("dtype")?, &listed[..]))
}

declare_ops![
    triangle("triu", "Each matrix with zeros below a diagonal.", |call| Ok(diagonal(call)?..=i64::MAX)).bp(),
    triangle("tril", "Each matrix with zeros above a diagonal.", |call| Ok(i64::MIN..=diagonal(call)?)),
    banded("matrix_band_part", "Each matrix with zeros outside a band around the main diagonal.", central_band)
        .aliases(["band_part"])
        .input(host_integers("lower"))
        .input(host_integers("upper"))
        .arg(Param::int("lower", "How many diagonals below the main one stay; if negative, all."))
        .arg(Param::int("upper", "How many diagonals above the main one stay; if negative, all."))
        .sample(Sample::new().random(&[2, 4, 5]).values(&[], [1]).values(&[], [2])),
    Op::new("tri", "A matrix with ones on and below a diagonal, and zeros above it.")
        .arg(Param::count("rows", "The number of rows.").required())
        .arg(Param::count("columns", "The number of columns; unset, that of rows."))
        .arg(Param::int("diagonal", "How far above the main diagonal the last ones are.").default(0))
        .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result.").default(DType::Float32))
        .shape(|call| {
            let rows: usize = call.arg("rows")?;
            let columns = call.arg::<Option<usize>>("columns")?.unwrap_or(rows);
            Ok(ArrayType::new(call.arg("dtype")?, [rows, columns].map(Dim::Known)))
        })
        .composite(|scope, call| ones_in_band(scope, call, i64::MIN..=diagonal(call)?))
        .sample(Sample::new().arg("rows", 3).arg("columns", 5).arg("diagonal", 1)),
    Op::new("eye", "Matrices with ones on a diagonal and zeros elsewhere. As in ND4J, the first input may list all the extents.")
        .input(host_integers("rows"))
        .input(host_integers("columns"))
        .arg(Param::count("rows", "The number of rows."))
        .arg(Param::count("columns", "The number of columns; unset, that of rows."))
        .list("batch_shape", "The extents of the axes before the matrices.")
        .arg(Param::int("diagonal", "How far above the main diagonal the ones are.").default(0))
        .arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype of the result.").default(DType::Float32))
        .shape(eye_type)
        .composite(|scope, call| ones_in_band(scope, call, diagonal(call)?..=diagonal(call)?))
        .sample(Sample::new().values(&[], [3]).values(&[], [4]).values(&[1], [2]).arg("diagonal", 1)),
];
