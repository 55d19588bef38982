//! The gradients of list ops. A list's gradient is a list in which an unwritten item stands for zeros.

use ndgraph_ops::Args;
use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result, error};

use super::{Reverse, Upstream};
use crate::ir::{Instruction, Value};

/// From a call and the gradient of its first output, the terms of its inputs' gradients by position.
type ListRule = fn(&mut Reverse<'_>, &Instruction, Value) -> Result<Vec<(usize, Value)>>;

const RULES: &[(&str, ListRule)] = &[
    ("after", |_, _, gradient| Ok(vec![(0, gradient)])),
    ("clone_list", |_, _, gradient| Ok(vec![(0, gradient)])),
    ("add_lists", |_, _, gradient| Ok(vec![(0, gradient), (1, gradient)])),
    ("write_list", |own, call, gradient| {
        let index = own.positions(call, "index", false)?;
        let [written, others] = own.split_off(call, gradient)?;
        Ok(vec![(0, others), (2, own.call("read_list", &[written, index])?)])
    }),
    ("scatter_list", scatter),
    ("split_list", |own, call, gradient| {
        let [parts, others] = own.split_off(call, gradient)?;
        Ok(vec![(0, others), (1, own.call_with("concat_list", &[parts], axis(call)?)?)])
    }),
    ("unstack_list", |own, call, gradient| {
        let [slices, _] = own.partition(gradient, call.outputs[0])?;
        Ok(vec![(0, own.call_with("stack_list", &[slices], axis(call)?)?)])
    }),
    ("read_list", |own, call, gradient| {
        let (empty, index) = (own.call("create_list", &[])?, own.positions(call, "index", true)?);
        Ok(vec![(0, own.call("write_list", &[empty, index, gradient])?)])
    }),
    ("gather_list", gather),
    ("stack_list", |own, call, gradient| {
        Ok(vec![(0, own.call_with("unstack_list", &[gradient], axis(call)?)?)])
    }),
    ("concat_list", |own, call, gradient| {
        let (empty, sizes) =
            (own.call("create_list", &[])?, own.call_with("extents_list", &[input(call, 0)?], axis(call)?)?);
        Ok(vec![(0, own.call_with("split_list", &[empty, gradient, sizes], axis(call)?)?)])
    }),
];

fn axis(call: &Instruction) -> Result<Args> {
    Ok(Args::new().with("axis", call.arg::<i64>("axis")?))
}

fn input(call: &Instruction, position: usize) -> Result<Value> {
    call.input(position).ok_or_else(|| error!(Value, "input {position} is missing"))
}

/// Of the rows that go to one index, only the last is kept and has a gradient.
fn scatter(own: &mut Reverse<'_>, call: &Instruction, gradient: Value) -> Result<Vec<(usize, Value)>> {
    let (indices, [written, others]) =
        (own.positions(call, "indices", false)?, own.split_off(call, gradient)?);
    let (empty, count) = (own.call("create_list", &[])?, own.call("size", &[indices])?);
    let numbers = own.call("range", &[count])?;
    let writers = own.call("scatter_list", &[empty, indices, numbers])?;
    let (kept, rows) =
        (own.call("gather_list", &[writers, indices])?, own.call("gather_list", &[written, indices])?);
    let zeros = own.call("zeros_as", &[input(call, 2)?])?;
    Ok(vec![(0, others), (2, own.call("scatter_upd", &[zeros, kept, rows])?)])
}

/// An item that is gathered twice gets the sum of its gradients, which is then written for each.
fn gather(own: &mut Reverse<'_>, call: &Instruction, gradient: Value) -> Result<Vec<(usize, Value)>> {
    let (empty, indices) = (own.call("create_list", &[])?, own.positions(call, "indices", true)?);
    let count = own.call("size", &[indices])?;
    let numbers = own.call("range", &[count])?;
    let readers = own.call("scatter_list", &[empty, indices, numbers])?;
    let (last, zeros) = (own.call("gather_list", &[readers, indices])?, own.call("zeros_as", &[gradient])?);
    let sums = own.call("scatter_add", &[zeros, last, gradient])?;
    let rows = own.call("gather", &[sums, last])?;
    Ok(vec![(0, own.call("scatter_list", &[empty, indices, rows])?)])
}

impl Reverse<'_> {
    pub(super) fn through_list_op(&mut self, call: &Instruction, upstream: Upstream<'_>) -> Result<()> {
        let name = call.op.name();
        let terms = match (RULES.iter().find(|rule| rule.0 == name), upstream) {
            (Some((_, rule)), &[Some(gradient)]) => rule(self, call, gradient)?,
            // Each part of the partition keeps what came from its own side.
            _ if name == "partition_list" => {
                let sides =
                    upstream.iter().enumerate().filter_map(|(side, gradient)| Some((side, (*gradient)?)));
                sides
                    .map(|(side, gradient)| Ok((0, self.partition(gradient, input(call, 1)?)?[side])))
                    .collect::<Result<_>>()?
            }
            _ => return Err(error!(Unsupported, "op `{name}` has no gradient")),
        };
        terms.into_iter().try_for_each(|(position, term)| self.contribute(input(call, position)?, term))
    }

    fn partition(&mut self, gradient: Value, like: Value) -> Result<[Value; 2]> {
        let call = self.ir.instruction(
            &self.origin,
            "partition_list",
            &[Some(gradient), Some(like)],
            Args::new(),
        )?;
        self.ir.add(call, 2).map(|parts| [parts[0], parts[1]])
    }

    /// The gradients of the items that `call` writes, and those of the list's other items.
    fn split_off(&mut self, call: &Instruction, gradient: Value) -> Result<[Value; 2]> {
        let mut on_blank = call.clone();
        // Without an index it appends, so the blank list must be as long.
        let appends =
            call.op.name() == "write_list" && call.input(1).is_none() && call.args.get("index").is_none();
        let size = appends.then(|| self.call("size_list", &[input(call, 0)?])).transpose()?;
        (on_blank.inputs[0], on_blank.origin) =
            (Some(self.call("create_list", size.as_slice())?), self.origin.clone());
        let written = self.ir.add(on_blank, 1)?[0];
        self.partition(gradient, written)
    }

    /// The integers that `call` takes as its input 1 or as its arg `name`, or else the list's size. If they `may_be_negative`,
    /// they are counted from the list's start.
    fn positions(&mut self, call: &Instruction, name: &str, may_be_negative: bool) -> Result<Value> {
        let size = self.call("size_list", &[input(call, 0)?])?;
        let given = match (call.input(1), call.arg::<Option<Vec<i64>>>(name)?) {
            (Some(value), _) => self.call_with("cast", &[value], Args::new().with("dtype", DType::Int64))?,
            (None, Some(list)) => self.ir.constant(NDArray::from_slice(&list, &[list.len()])?),
            (None, None) => return Ok(size),
        };
        let vector = self.call_with("reshape", &[given], Args::new().with("shape", [-1]))?;
        if may_be_negative { self.call("floormod", &[vector, size]) } else { Ok(vector) }
    }
}
