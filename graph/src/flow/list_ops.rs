//! ND4J's list ops. They are pure: one that writes gives a new list.

use ndgraph_ops::{
    Arg, Args, declare_ops,
    record::{BoundArgs, Holds, Input, Op, Param},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, DTypeSet, Dim, Order, Result, ensure, error, normalize_axis};

use super::{
    FactRule, Invocation, MOST_NESTED, Object, Premises, Runner, array_or_list, in_graphs,
    list::{List, check_len},
};
use crate::fact::{Fact, ListFact, either};

pub(super) fn list_op(op: Op, facts: FactRule, run: Runner) -> Op {
    in_graphs(op, &[], facts, run)
}

pub(super) fn list_input(name: &str) -> Input {
    Input::new(name, DTypeSet::ALL).holding(Holds::List)
}

pub(super) fn of_list(name: &str, doc: &str) -> Op {
    Op::new(name, doc).input(list_input("list"))
}

/// Adds integers that come as an input or as an arg.
fn with_integers(op: Op, name: &str, doc: &str) -> Op {
    op.input(Input::new(name, DTypeSet::INTEGER).optional().host()).arg(Param::ints(name, doc))
}

pub(super) fn with_axis(op: Op) -> Op {
    op.arg(Param::int("axis", "The axis.").default(0))
}

fn with_blank_item(op: Op) -> Op {
    op.arg(Param::dtype("dtype", DTypeSet::ALL, "The dtype that an empty list stacks to."))
        .arg(Param::ints("element_shape", "The shape that the items of an empty list are taken to have."))
}

declare_ops![
    list_op(
        with_blank_item(with_integers(
            Op::new("create_list", "A list of unwritten items."),
            "size",
            "How many; 0 if unset."
        ))
        .aliases(["TensorArrayV3", "tensorarrayv3", "TensorArrayCreateV3", "tensorarraycreatev3"]),
        |call| Ok(vec![Fact::list(None, blank_item(call.args)?)]),
        create,
    ),
    list_op(
        with_integers(
            of_list("write_list", "The list with one item set, grown if need be."),
            "index",
            "Where; unset, it appends."
        )
        .input(array_or_list("value"))
        .aliases(["TensorArrayWriteV3", "tensorarraywritev3"]),
        |call| {
            ensure!(
                call.input(2).list_depth() < MOST_NESTED,
                Unsupported,
                "lists nest deeper than the limit of {MOST_NESTED}"
            );
            Ok(vec![Fact::list(call.with_item(call.input(2))?, None)])
        },
        |call| {
            let index = call.integer(1, "index")?.unwrap_or(call.list(0)?.len() as i64);
            written(call.list(0)?.clone(), [Ok((index, call.input(2)?.clone()))])
        },
    ),
    list_op(
        with_integers(
            of_list("scatter_list", "The list with a row of values at each index."),
            "indices",
            "Where."
        )
        .input(Input::new("values", DTypeSet::ALL))
        .aliases(["TensorArrayScatterV3", "tensorarrayscatterv3"]),
        |call| {
            let row = without_axis(call.input(2), 0)?;
            Ok(vec![Fact::list(call.with_item(&row)?, Some(row))])
        },
        scatter,
    ),
    list_op(
        with_axis(with_integers(
            of_list("split_list", "The list with parts of values as its first items.")
                .input(Input::new("values", DTypeSet::ALL)),
            "sizes",
            "The extent of each part."
        ))
        .aliases(["TensorArraySplitV3", "tensorarraysplitv3"]),
        |call| {
            let part = with_open_axis(call.input(1), call.args.get("axis")?)?;
            Ok(vec![Fact::list(call.with_item(&part)?, call.list(0).if_empty)])
        },
        split,
    ),
    list_op(
        with_axis(
            Op::new("unstack_list", "The slices of x along an axis, as a list.")
                .input(Input::new("x", DTypeSet::ALL))
        ),
        |call| {
            let slice = without_axis(call.input(0), call.args.get("axis")?)?;
            Ok(vec![Fact::list(Some(slice.clone()), Some(slice))])
        },
        unstack,
    ),
    list_op(
        of_list("clone_list", "The same list.").aliases(["TensorArrayIdentityV3", "tensorarrayidentityv3"]),
        |call| Ok(vec![call.input(0).clone()]),
        |call| Ok(vec![call.input(0)?.clone()]),
    ),
    list_op(
        with_integers(
            of_list("read_list", "One item, which must have been written."),
            "index",
            "Which; a negative one counts from the end."
        )
        .aliases(["TensorArrayReadV3", "tensorarrayreadv3"]),
        |call| {
            let ListFact { item, if_empty } = call.list(0);
            Ok(vec![item.or(if_empty).unwrap_or(Fact::Unknown)])
        },
        |call| Ok(vec![
            call.list(0)?.get(call.integer(1, "index")?.ok_or_else(|| missing("index"))?)?.clone()
        ]),
    ),
    list_op(
        with_integers(of_list("gather_list", "Some of the items, stacked."), "indices", "Which.").aliases([
            "pick_list",
            "TensorArrayGatherV3",
            "tensorarraygatherv3"
        ]),
        |call| Ok(vec![with_new_axis(&call.joined_item(None)?, 0)?]),
        |call| join(call, call.list(0)?, "stack", 0, call.required_integers(1, "indices")?),
    ),
    list_op(
        with_blank_item(with_axis(of_list("stack_list", "All the items, joined along a new axis."))),
        |call| Ok(vec![with_new_axis(&call.joined_item(blank_item(call.args)?)?, call.args.get("axis")?)?]),
        |call| {
            let list = with_blank_item_of(call.list(0)?.clone(), call.args)?;
            join(call, &list, "stack", call.arg("axis")?, 0..list.len() as i64)
        },
    ),
    list_op(
        with_axis(of_list("concat_list", "All the items, joined along an axis that they have."))
            .aliases(["TensorArrayConcatV3", "tensorarrayconcatv3"]),
        |call| {
            let (item, axis) = (call.joined_item(None)?, call.args.get("axis")?);
            Ok(vec![if item.rank() == Some(0) {
                with_new_axis(&item, axis)?
            } else {
                with_open_axis(&item, axis)?
            }])
        },
        |call| join(call, call.list(0)?, "concat", call.arg("axis")?, 0..call.list(0)?.len() as i64),
    ),
    list_op(
        of_list("size_list", "The number of items, as int64.")
            .aliases(["TensorArraySizeV3", "tensorarraysizev3"])
            .stops_gradient(),
        |_| Ok(vec![Fact::scalar(DType::Int64)]),
        |call| Ok(vec![Object::Array(NDArray::scalar(call.list(0)?.len() as i64)?)]),
    ),
];

fn element_shape(args: BoundArgs<'_>) -> Result<Vec<usize>> {
    Ok(args.get::<Option<_>>("element_shape")?.unwrap_or_default())
}

/// `list`, which if it is empty holds the kind of item that `args` name, if they name one.
fn with_blank_item_of(mut list: List, args: BoundArgs<'_>) -> Result<List> {
    if let Some(dtype) = args.get("dtype")? {
        (list.dtype, list.element_shape) = (Some(dtype), element_shape(args)?);
    }
    Ok(list)
}

/// What a `stack_list` with the args `stack` gives for the empty list of a `create_list` with the args `create`.
pub(crate) fn stack_of_nothing(create: BoundArgs<'_>, stack: BoundArgs<'_>) -> Result<NDArray> {
    let list = with_blank_item_of(List::new(0, create.get("dtype")?, element_shape(create)?)?, stack)?;
    join_nothing(&list, "stack", stack.get("axis")?)
}

fn blank_item(args: BoundArgs<'_>) -> Result<Option<Fact>> {
    let shape = element_shape(args)?;
    Ok(args.get::<Option<DType>>("dtype")?.map(|dtype| Fact::array(dtype, Some(shape[..].into()))))
}

fn without_axis(array: &Fact, axis: i64) -> Result<Fact> {
    array.reshaped(|dims| normalize_axis(axis, dims.len()).map(|axis| _ = dims.remove(axis)))
}

fn with_new_axis(array: &Fact, axis: i64) -> Result<Fact> {
    array.reshaped(|dims| normalize_axis(axis, dims.len() + 1).map(|axis| dims.insert(axis, Dim::Unknown)))
}

fn with_open_axis(array: &Fact, axis: i64) -> Result<Fact> {
    with_new_axis(&without_axis(array, axis)?, axis)
}

impl Premises<'_> {
    pub(super) fn list(&self, position: usize) -> ListFact {
        match self.input(position) {
            Fact::List(list) => ListFact::clone(list),
            _ => ListFact { item: Some(Fact::Unknown), if_empty: Some(Fact::Unknown) },
        }
    }

    /// What holds for the items of input 0, once `item` is among them.
    fn with_item(&self, item: &Fact) -> Result<Option<Fact>> {
        either(&self.list(0).item, &Some(item.clone())).map_err(|error| error.context("the list's items"))
    }

    /// What holds for the items that input 0 is joined from. `blank` overrides what it takes an empty list for.
    fn joined_item(&self, blank: Option<Fact>) -> Result<Fact> {
        let ListFact { item, if_empty } = self.list(0);
        Ok(either(&item, &blank.or(if_empty))?.unwrap_or(Fact::Unknown))
    }
}

fn missing(name: &str) -> ndgraph_shape::Error {
    error!(Value, "`{name}` is required, as an input or as an arg")
}

impl Invocation<'_> {
    /// The integers of the input at `position`, or of the arg that has its `name`.
    fn integers(&self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let from_arg: Option<Vec<i64>> = self.arg(name)?;
        let Some(input) = self.optional(position) else { return Ok(from_arg) };
        ensure!(from_arg.is_none(), Value, "`{name}` is given both as an input and as an arg");
        let array = input.array()?;
        let (is_valid, info) = (array.dtype().is_integer() && array.rank() <= 1, array.shape_info());
        ensure!(is_valid, Value, "`{name}` must be an integer scalar or vector, but is {info}");
        check_len(array.len())?;
        array.to_scalars()?.into_iter().map(|value| Arg::from(value).parse()).collect::<Result<_>>().map(Some)
    }

    fn required_integers(&self, position: usize, name: &str) -> Result<Vec<i64>> {
        self.integers(position, name)?.ok_or_else(|| missing(name))
    }

    fn integer(&self, position: usize, name: &str) -> Result<Option<i64>> {
        let Some(values) = self.integers(position, name)? else { return Ok(None) };
        ensure!(values.len() == 1, Shape, "`{name}` must have exactly one element, not {}", values.len());
        Ok(Some(values[0]))
    }
}

fn create(call: &Invocation<'_>) -> Result<Vec<Object>> {
    let size = call.integer(0, "size")?.unwrap_or(0);
    let size = size.try_into().map_err(|_| error!(Value, "a list cannot have the size {size}"))?;
    Ok(vec![Object::List(List::new(size, call.arg("dtype")?, element_shape(call.args)?)?)])
}

fn written(mut list: List, items: impl IntoIterator<Item = Result<(i64, Object)>>) -> Result<Vec<Object>> {
    for item in items {
        let (index, item) = item?;
        list.set(index, item)?;
    }
    Ok(vec![Object::List(list)])
}

/// The shape of the slices of `array` along `axis`.
fn shape_without(array: &NDArray, axis: usize) -> Vec<usize> {
    [&array.shape()[..axis], &array.shape()[axis + 1..]].concat()
}

fn slices(array: &NDArray, axis: usize) -> impl Iterator<Item = Result<Object>> {
    let shape = shape_without(array, axis);
    (0..array.shape()[axis])
        .map(move |index| array.slice(axis, index..index + 1)?.reshape(&shape).map(Object::Array))
}

fn scatter(call: &Invocation<'_>) -> Result<Vec<Object>> {
    let (indices, values) = (call.required_integers(1, "indices")?, call.array(2)?);
    let (count, shape) = (indices.len(), values.shape());
    ensure!(
        shape.first() == Some(&count),
        Shape,
        "there are {count} indices, but `values` has shape {shape:?}"
    );
    let mut list = call.list(0)?.clone();
    list.dtype.get_or_insert(values.dtype());
    list.element_shape = shape_without(values, 0);
    written(list, indices.into_iter().zip(slices(values, 0)).map(|(index, slice)| Ok((index, slice?))))
}

fn unstack(call: &Invocation<'_>) -> Result<Vec<Object>> {
    let x = call.array(0)?;
    let axis = normalize_axis(call.arg("axis")?, x.rank())?;
    let list = List::new(x.shape()[axis], Some(x.dtype()), shape_without(x, axis))?;
    written(list, (0..).zip(slices(x, axis)).map(|(index, slice)| Ok((index, slice?))))
}

fn split(call: &Invocation<'_>) -> Result<Vec<Object>> {
    let (values, sizes) = (call.array(1)?, call.required_integers(2, "sizes")?);
    let axis = normalize_axis(call.arg("axis")?, values.rank())?;
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size.try_into().ok()?));
    let shape = values.shape();
    ensure!(total == Some(shape[axis]), Shape, "`sizes` {sizes:?} do not add up to axis {axis} of {shape:?}");
    let mut end = 0;
    let part = |(index, size): (i64, i64)| {
        end += size as usize;
        Ok((index, Object::Array(values.slice(axis, end - size as usize..end)?)))
    };
    written(call.list(0)?.clone(), (0..).zip(sizes).map(part))
}

/// `op`, which is `stack` or `concat`, of the items at `indices`.
fn join(
    call: &Invocation<'_>,
    list: &List,
    op: &str,
    axis: i64,
    indices: impl IntoIterator<Item = i64>,
) -> Result<Vec<Object>> {
    let items = indices.into_iter().map(|index| list.get(index)?.array()).collect::<Result<Vec<_>>>()?;
    let joined = match items.is_empty() {
        true => join_nothing(list, op, axis),
        false => call.call(op, &items, &Args::new().with("axis", axis)),
    };
    Ok(vec![Object::Array(joined?)])
}

fn join_nothing(list: &List, op: &str, axis: i64) -> Result<NDArray> {
    let unknown = || error!(Value, "the list is empty, and `create_list` was given no `dtype`");
    let any_item = list.written().next().map(|(_, item)| item.array()).transpose()?;
    let mut shape = any_item.map_or(&list.element_shape[..], NDArray::shape).to_vec();
    if op == "stack" || shape.is_empty() {
        shape.insert(normalize_axis(axis, shape.len() + 1)?, 0);
    } else {
        let axis = normalize_axis(axis, shape.len())?;
        shape[axis] = 0;
    }
    NDArray::zeros(list.dtype.ok_or_else(unknown)?, &shape, Order::C)
}
