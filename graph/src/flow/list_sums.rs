//! The ops that the gradients of lists need. A list's gradient is a list in which an unwritten item stands for zeros,
//! so a step that touches one item costs that item.

use ndgraph_ops::{Args, declare_ops, record::Op};
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Dim, Order, Result, normalize_axis};

use super::{
    Invocation, Object,
    list::List,
    list_ops::{list_input, list_op, of_list, with_axis},
};
use crate::fact::{Fact, either};

declare_ops![
    list_op(
        Op::new("add_lists", "The sums of two lists' items, of which unwritten ones count as zeros.")
            .input(list_input("a"))
            .input(list_input("b")),
        |call| Ok(vec![Fact::list(either(&call.list(0).item, &call.list(1).item)?, None)]),
        |call| Ok(vec![sum(call, call.input(0)?, call.input(1)?)?]),
    ),
    list_op(
        of_list(
            "partition_list",
            "A list's items where `like` has one, with zeros for those that are unwritten, and then its other items."
        )
        .input(list_input("like"))
        .outputs(["inside", "outside"]),
        |call| {
            let (item, like) = (call.list(0).item, call.list(1));
            Ok(vec![Fact::list(either(&item, &like.item)?, like.if_empty), Fact::list(item, None)])
        },
        partition,
    ),
    list_op(
        with_axis(of_list("extents_list", "The extent of each item along an axis, as int64.")).stops_gradient(),
        |_| Ok(vec![Fact::array(DType::Int64, Some([Dim::Unknown].into()))]),
        |call| {
            let (list, axis) = (call.list(0)?, call.arg("axis")?);
            let extent = |index| {
                let item = list.get(index)?.array()?;
                Ok(item.shape()[normalize_axis(axis, item.rank())?] as i64)
            };
            let extents = (0..list.len() as i64).map(extent).collect::<Result<Vec<_>>>()?;
            Ok(vec![Object::Array(NDArray::from_slice(&extents, &[extents.len()])?)])
        },
    ),
];

fn sum(call: &Invocation<'_>, a: &Object, b: &Object) -> Result<Object> {
    let (Object::List(a), Object::List(b)) = (a, b) else {
        return call.call("add", &[a.array()?, b.array()?], &Args::new()).map(Object::Array);
    };
    let (few, many) = if a.written_count() < b.written_count() { (a, b) } else { (b, a) };
    let mut total = many.clone();
    for (position, term) in few.written() {
        let item = many.find(position).map_or_else(|| Ok(term.clone()), |other| sum(call, other, term))?;
        total.set(position as i64, item)?;
    }
    Ok(Object::List(total))
}

fn partition(call: &Invocation<'_>) -> Result<Vec<Object>> {
    let (list, like) = (call.list(0)?, call.list(1)?);
    let (mut inside, mut outside) = (like.blank(), list.clone());
    for (position, model) in like.written() {
        let item = match (list.find(position), model) {
            (Some(item), _) => item.clone(),
            (None, Object::List(_)) => Object::List(List::default()),
            (None, Object::Array(model)) => {
                Object::Array(NDArray::zeros(model.dtype(), &[], Order::C)?.broadcast_to(model.shape())?)
            }
        };
        inside.set(position as i64, item)?;
        outside.erase(position);
    }
    Ok(vec![Object::List(inside), Object::List(outside)])
}
