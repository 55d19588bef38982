//! ND4J's list ops. They are pure: one that writes gives a new list.

use ndgraph_ops::{
    Arg, Args,
    record::{ArrayType, Input, Op, Param},
};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, DTypeSet, Order, Result, bail, ensure, error, normalize_axis};

use super::{
    FlowOp, Inference, Invocation, Known, Value,
    list::{List, check_len},
};

/// An op whose output is a list.
const fn making(
    names: &'static [&'static str],
    declare: fn(Op, usize) -> Op,
    run: fn(&Invocation<'_>) -> Result<Vec<Value>>,
) -> FlowOp {
    FlowOp { names, subgraphs: &[], declare, infer: |_| Ok(vec![Known::list()]), run }
}

/// An op whose output is made of a list's items.
const fn reading(
    names: &'static [&'static str],
    declare: fn(Op, usize) -> Op,
    run: fn(&Invocation<'_>) -> Result<Vec<Value>>,
) -> FlowOp {
    FlowOp { names, subgraphs: &[], declare, infer: |_| Ok(vec![Known::default()]), run }
}

pub(super) const OPS: &[FlowOp] = &[
    making(
        &["create_list", "TensorArrayV3", "tensorarrayv3", "TensorArrayCreateV3", "tensorarraycreatev3"],
        |op, _| {
            with_integers(op, "size")
                .arg(Param::dtype("dtype", DTypeSet::ALL, ""))
                .arg(Param::ints("element_shape", ""))
        },
        create,
    ),
    making(
        &["write_list", "TensorArrayWriteV3", "tensorarraywritev3"],
        |op, _| with_array(with_integers(with_list(op), "index"), "value"),
        |node| {
            let index = node.integer(1, "index")?.unwrap_or(node.list()?.len() as i64);
            written(node.list()?.clone(), [Ok((index, node.array(2)?.clone()))])
        },
    ),
    making(
        &["scatter_list", "TensorArrayScatterV3", "tensorarrayscatterv3"],
        |op, _| with_array(with_integers(with_list(op), "indices"), "values"),
        scatter,
    ),
    making(
        &["split_list", "TensorArraySplitV3", "tensorarraysplitv3"],
        |op, _| with_axis(with_integers(with_array(with_list(op), "values"), "sizes")),
        split,
    ),
    making(&["unstack_list"], |op, _| with_axis(with_array(op, "x")), unstack),
    making(
        &["clone_list", "TensorArrayIdentityV3", "tensorarrayidentityv3"],
        |op, _| with_list(op),
        |node| Ok(vec![node.input(0)?.clone()]),
    ),
    reading(
        &["read_list", "TensorArrayReadV3", "tensorarrayreadv3"],
        |op, _| with_integers(with_list(op), "index"),
        |node| {
            let index = node.integer(1, "index")?.ok_or_else(|| missing("index"))?;
            Ok(vec![Value::Array(node.list()?.get(index)?.clone())])
        },
    ),
    reading(
        &["gather_list", "pick_list", "TensorArrayGatherV3", "tensorarraygatherv3"],
        |op, _| with_integers(with_list(op), "indices"),
        |node| join(node, "stack", 0, node.required_integers(1, "indices")?),
    ),
    reading(&["stack_list"], |op, _| with_axis(with_list(op)), |node| join_all(node, "stack")),
    reading(
        &["concat_list", "TensorArrayConcatV3", "tensorarrayconcatv3"],
        |op, _| with_axis(with_list(op)),
        |node| join_all(node, "concat"),
    ),
    FlowOp {
        names: &["size_list", "TensorArraySizeV3", "tensorarraysizev3"],
        subgraphs: &[],
        declare: |op, _| with_list(op),
        infer: |_: &Inference<'_>| Ok(vec![Known::array(ArrayType::new(DType::Int64, []))]),
        run: |node| Ok(vec![Value::Array(NDArray::scalar(node.list()?.len() as i64)?)]),
    },
];

fn with_list(op: Op) -> Op {
    with_array(op, "list")
}

fn with_array(op: Op, name: &str) -> Op {
    op.input(Input::new(name, DTypeSet::ALL))
}

/// Adds integers that come as an input or as an arg.
fn with_integers(op: Op, name: &str) -> Op {
    op.input(Input::new(name, DTypeSet::INTEGER).optional().host()).arg(Param::ints(name, ""))
}

fn with_axis(op: Op) -> Op {
    op.arg(Param::int("axis", "").default(0))
}

fn missing(name: &str) -> ndgraph_shape::Error {
    error!(Value, "`{name}` is required, as an input or as an arg")
}

impl Invocation<'_> {
    fn list(&self) -> Result<&List> {
        let Value::List(list) = self.input(0)? else { bail!(Value, "input 0 must be a list, not an array") };
        Ok(list)
    }

    /// The integers of the input at `position`, or of the arg that has its `name`.
    fn integers(&self, position: usize, name: &str) -> Result<Option<Vec<i64>>> {
        let from_arg: Option<Vec<i64>> = self.arg(name)?;
        let Some(input) = &self.inputs[position] else { return Ok(from_arg) };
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

fn create(node: &Invocation<'_>) -> Result<Vec<Value>> {
    let size = node.integer(0, "size")?.unwrap_or(0);
    let size = size.try_into().map_err(|_| error!(Value, "a list cannot have the size {size}"))?;
    let element_shape = node.arg::<Option<Vec<usize>>>("element_shape")?.unwrap_or_default();
    Ok(vec![Value::List(List::new(size, node.arg("dtype")?, element_shape)?)])
}

fn written(mut list: List, items: impl IntoIterator<Item = Result<(i64, NDArray)>>) -> Result<Vec<Value>> {
    for item in items {
        let (index, item) = item?;
        list.set(index, item)?;
    }
    Ok(vec![Value::List(list)])
}

/// The shape of the slices of `array` along `axis`.
fn shape_without(array: &NDArray, axis: usize) -> Vec<usize> {
    [&array.shape()[..axis], &array.shape()[axis + 1..]].concat()
}

fn slices(array: &NDArray, axis: usize) -> impl Iterator<Item = Result<NDArray>> {
    let shape = shape_without(array, axis);
    (0..array.shape()[axis]).map(move |index| array.slice(axis, index..index + 1)?.reshape(&shape))
}

fn scatter(node: &Invocation<'_>) -> Result<Vec<Value>> {
    let (indices, values) = (node.required_integers(1, "indices")?, node.array(2)?);
    let (count, shape) = (indices.len(), values.shape());
    ensure!(
        shape.first() == Some(&count),
        Shape,
        "there are {count} indices, but `values` has shape {shape:?}"
    );
    let mut list = node.list()?.clone();
    list.dtype.get_or_insert(values.dtype());
    list.element_shape = shape_without(values, 0);
    written(list, indices.into_iter().zip(slices(values, 0)).map(|(index, slice)| Ok((index, slice?))))
}

fn unstack(node: &Invocation<'_>) -> Result<Vec<Value>> {
    let x = node.array(0)?;
    let axis = normalize_axis(node.arg("axis")?, x.rank())?;
    let list = List::new(x.shape()[axis], Some(x.dtype()), shape_without(x, axis))?;
    written(list, (0..).zip(slices(x, axis)).map(|(index, slice)| Ok((index, slice?))))
}

fn split(node: &Invocation<'_>) -> Result<Vec<Value>> {
    let (values, sizes) = (node.array(1)?, node.required_integers(2, "sizes")?);
    let axis = normalize_axis(node.arg("axis")?, values.rank())?;
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size.try_into().ok()?));
    let shape = values.shape();
    ensure!(total == Some(shape[axis]), Shape, "`sizes` {sizes:?} do not add up to axis {axis} of {shape:?}");
    let mut end = 0;
    let part = |(index, size): (i64, i64)| {
        end += size as usize;
        Ok((index, values.slice(axis, end - size as usize..end)?))
    };
    written(node.list()?.clone(), (0..).zip(sizes).map(part))
}

fn join_all(node: &Invocation<'_>, op: &str) -> Result<Vec<Value>> {
    join(node, op, node.arg("axis")?, 0..node.list()?.len() as i64)
}

/// `op`, which is `stack` or `concat`, of the items at `indices`.
fn join(
    node: &Invocation<'_>,
    op: &str,
    axis: i64,
    indices: impl IntoIterator<Item = i64>,
) -> Result<Vec<Value>> {
    let list = node.list()?;
    let items = indices.into_iter().map(|index| list.get(index)).collect::<Result<Vec<_>>>()?;
    if !items.is_empty() {
        return Ok(vec![Value::Array(node.call(op, &items, &Args::new().with("axis", axis))?)]);
    }
    let unknown = || error!(Value, "the list is empty, and `create_list` was given no `dtype`");
    let mut shape = list.get(0).map_or(&list.element_shape[..], NDArray::shape).to_vec();
    if op == "stack" || shape.is_empty() {
        shape.insert(normalize_axis(axis, shape.len() + 1)?, 0);
    } else {
        let axis = normalize_axis(axis, shape.len())?;
        shape[axis] = 0;
    }
    Ok(vec![Value::Array(NDArray::zeros(list.dtype.ok_or_else(unknown)?, &shape, Order::C)?)])
}
