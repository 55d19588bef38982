//! `strided_slice`: Python's `x[a:b:c, i, ..., None]`, as lists and bit masks.

use crate::{
    families::lists::{if_determined, of_any_dtype, output_extents, with_shape},
    prelude::*,
};

/// What happens at one place between the brackets. `None` stands for numbers that a graph does not know yet.
enum Subscript {
    Whole,
    Range(Option<Slice>),
    Index(Option<i64>),
    NewAxis,
}

fn lists(call: &Call<'_>) -> Result<Vec<[i64; 3]>> {
    let (begin, end) = (call.required_ints("begin")?, call.required_ints("end")?);
    let strides = call.ints("strides")?.unwrap_or_else(|| vec![1; begin.len()]);
    ensure!(
        end.len() == begin.len() && strides.len() == begin.len(),
        Shape,
        "`begin` {begin:?}, `end` {end:?} and `strides` {strides:?} must be equally long"
    );
    Ok((0..begin.len()).map(|at| [begin[at], end[at], strides[at]]).collect())
}

/// The entries, with the ellipsis spelled out. Without one, it comes last.
fn entries(call: &Call<'_>) -> Result<Vec<Subscript>> {
    let (x, lists) = (&call.input(0).shape, if_determined(lists(call))?);
    let len = match (&lists, call.inputs().nth(1)) {
        (None, Some(list)) => list.shape.extents()?.iter().product(),
        _ => lists.as_ref().map_or(0, Vec::len),
    };
    ensure!(len <= 64, Shape, "the masks can describe at most 64 entries, not {len}");
    let (mut entries, mut ellipsis) = (Vec::new(), None);
    for at in 0..len {
        let (is_set, numbers) = (
            |mask| call.arg::<u64>(mask).map(|bits| bits >> at & 1 == 1),
            lists.as_ref().map(|lists| lists[at]),
        );
        if is_set("ellipsis_mask")? {
            ensure!(ellipsis.replace(at).is_none(), Value, "`ellipsis_mask` may have only one bit set");
        } else if is_set("new_axis_mask")? {
            entries.push(Subscript::NewAxis);
        } else if is_set("shrink_axis_mask")? {
            entries.push(Subscript::Index(numbers.map(|[index, ..]| index)));
        } else {
            let (has_begin, has_end) = (!is_set("begin_mask")?, !is_set("end_mask")?);
            entries.push(match numbers {
                Some([_, _, 1]) if !has_begin && !has_end => Subscript::Whole,
                _ => Subscript::Range(numbers.map(|[begin, end, step]| {
                    Slice::new(has_begin.then_some(begin), has_end.then_some(end), step)
                })),
            });
        }
    }
    let indexed = entries.iter().filter(|entry| !matches!(entry, Subscript::NewAxis)).count();
    ensure!(indexed <= x.len(), Shape, "{indexed} axes are sliced, but x has shape {x}");
    let at = ellipsis.unwrap_or(len);
    entries.splice(at..at, (indexed..x.len()).map(|_| Subscript::Whole));
    Ok(entries)
}

fn sliced_type(call: &Call<'_>) -> Result<ArrayType> {
    let (x, mut shape, mut axis) = (&call.input(0).shape, Shape::default(), 0);
    for entry in entries(call)? {
        match entry {
            Subscript::NewAxis => shape.push(1),
            Subscript::Whole => shape.push(x[axis]),
            Subscript::Range(None) => shape.push(Dim::Unknown),
            Subscript::Range(Some(slice)) => {
                shape.push(x[axis].try_map(|extent| Ok(slice.resolve(extent)?.1))?)
            }
            Subscript::Index(index) => {
                if let (Some(index), Some(extent)) = (index, x[axis].known()) {
                    let is_within = (-(extent as i64)..extent as i64).contains(&index);
                    ensure!(is_within, Value, "index {index} is out of range for axis {axis} of {x}");
                }
            }
        }
        axis += usize::from(!matches!(entry, Subscript::NewAxis));
    }
    Ok(with_shape(call, shape))
}

fn view(scope: &mut Scope<'_>, call: &Call<'_>) -> Result<NDArray> {
    let mut view = call.array(0)?.clone();
    for (axis, entry) in
        entries(call)?.into_iter().filter(|entry| !matches!(entry, Subscript::NewAxis)).enumerate()
    {
        match entry {
            Subscript::Range(Some(slice)) => view = view.slice(axis, slice)?,
            Subscript::Index(Some(index)) => view = view.slice(axis, Slice::new(index, None, i64::MAX))?,
            _ => {}
        }
    }
    scope.reshape(&view, &output_extents(call)?)
}

fn mask(name: &str, meaning: &str) -> Param {
    Param::count(name, &format!("Bit i says that entry i {meaning}.")).default(0)
}

declare_ops![
    of_any_dtype(
        "strided_slice",
        "The view x[begin[0]:end[0]:strides[0], ...] as in Python, with masks for its other forms."
    )
    .aliases(["stridedslice"])
    .list("begin", "The first index of each entry.")
    .list("end", "The index that each entry stops before.")
    .list("strides", "The step of each entry; unset, 1.")
    .arg(mask("begin_mask", "leaves out its begin"))
    .arg(mask("ellipsis_mask", "stands for all the axes that the others do not"))
    .arg(mask("end_mask", "leaves out its end"))
    .arg(mask("new_axis_mask", "is a new axis of extent 1"))
    .arg(mask("shrink_axis_mask", "is the single index begin[i], and drops its axis"))
    .shape(sliced_type)
    .view(view)
    .bp_with(Bp::new().upstream_at(1))
    .sample(Sample::new().random(&[4, 7]).values(&[2], [1, 0]).values(&[2], [3, 9]).values(&[2], [1, 2]))
    .sample(
        Sample::new()
            .random(&[2, 3, 4])
            .arg("begin", [-1, 0, 0, 0])
            .arg("end", [0; 4])
            .arg("strides", [1, 1, 1, -2])
            .arg("shrink_axis_mask", 1)
            .arg("ellipsis_mask", 2)
            .arg("new_axis_mask", 4)
            .arg("begin_mask", 8)
    ),
];
