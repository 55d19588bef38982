//! Lists of integers that callers give as a host input or as an arg, and that a graph may not know yet.

use ndgraph_shape::{ErrorKind, MAX_RANK};

use crate::prelude::*;
pub(super) use crate::views::inverse_permutation;

impl Op {
    /// Adds an optional host input and an arg of the same name, which [`Call::ints`] reads.
    pub(super) fn list(self, name: &str, doc: &str) -> Self {
        self.input(host_integers(name)).arg(Param::ints(name, doc))
    }
}

pub(super) fn host_integers(name: &str) -> Input {
    Input::new(name, DTypeSet::INTEGER).optional().host()
}

/// The call's `axis`, as a position among the axes of its first input.
pub(super) fn axis_of(call: &Call<'_>) -> Result<usize> {
    normalize_axis(call.int("axis")?.unwrap_or(0), call.input(0).rank())
}

/// `None` in place of the error that says that a value is not known until the graph runs.
pub(super) fn if_determined<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Undetermined => Ok(None),
        result => result.map(Some),
    }
}

/// An extent for each element of the input at `position`, whose values are not all known.
pub(super) fn open_extents(call: &Call<'_>, position: usize) -> Result<Shape> {
    let rank: usize = call.input(position).shape.extents()?.iter().product();
    ensure!(rank <= MAX_RANK, Shape, "rank {rank} is above the limit of {MAX_RANK}");
    let entries = call.entries_of(position).unwrap_or_default();
    Ok((0..rank).map(|axis| entries.get(axis).map_or(Dim::Unknown, |entry| entry.extent())).collect())
}

/// The list called `name`, whose input is at `position`, as extents.
pub(super) fn extents_in(call: &Call<'_>, name: &str, position: usize) -> Result<Shape> {
    let Some(list) = if_determined(call.required_ints(name))? else { return open_extents(call, position) };
    ensure!(list.iter().all(|&extent| extent >= 0), Shape, "`{name}` {list:?} has a negative entry");
    Ok(list.into_iter().map(|extent| extent as usize).collect())
}

/// The type of the first input with another shape.
pub(super) fn with_shape(call: &Call<'_>, shape: Shape) -> ArrayType {
    ArrayType::new(call.input(0).dtype, shape)
}

/// The extents that the shape rule gave the first output.
pub(super) fn output_extents(call: &Call<'_>) -> Result<Extents> {
    call.output(0)?.shape.extents()
}

/// An op whose first input, `x`, may have any dtype.
pub(super) fn of_any_dtype(name: &str, doc: &str) -> Op {
    Op::new(name, doc).input(Input::new("x", DTypeSet::ALL))
}

/// Checks a number that comes as the input at `position` or as the arg `name`.
pub(super) fn check_one_element(call: &Call<'_>, position: usize, name: &str) -> Result<()> {
    let Some(ArrayType { shape, .. }) = call.optional(position) else { return Ok(()) };
    ensure!(
        call.args().given().get(name).is_none(),
        Value,
        "`{name}` is given both as an input and as an arg"
    );
    ensure!(
        shape.element_count().may_equal(1),
        Shape,
        "`{name}` must have one element, but has shape {shape}"
    );
    Ok(())
}

/// That number, where the input is read on the host.
pub(super) fn number(call: &Call<'_>, name: &str, position: usize) -> Result<Option<Scalar>> {
    check_one_element(call, position, name)?;
    match call.optional(position) {
        Some(_) => Ok(call.values(position)?.pop()),
        None => call.arg(name),
    }
}

/// The shape of the first input and the call's `axis`; without one, the shape of it as a vector and axis 0.
pub(super) fn flattened_unless_axis(call: &Call<'_>) -> Result<(Shape, usize)> {
    let x = &call.input(0).shape;
    match call.arg("axis")? {
        Some(axis) => Ok((x.clone(), normalize_axis(axis, x.len())?)),
        None => Ok(([x.element_count()].into(), 0)),
    }
}

/// The extent that comes as the host input or the arg called `name`.
pub(super) fn required_extent(call: &Call<'_>, name: &str) -> Result<Dim> {
    match if_determined(call.int(name))? {
        Some(Some(extent @ 0..)) => Ok(Dim::Known(extent as usize)),
        Some(Some(negative)) => bail!(Value, "`{name}` {negative} is negative"),
        Some(None) => bail!(Value, "`{name}` is required, as an input or as an arg"),
        None => Ok(Dim::Unknown),
    }
}
