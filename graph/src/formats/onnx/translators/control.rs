//! Branches and loops.

use ndgraph_ops::Args;

use super::{
    prelude::*,
    sequences::{append, blank_shape},
};
use crate::ir::RegionBuilder;

pub(super) const TABLE: Table = &[("If", branch), ("Loop", repeat), ("Scan", scan)];

const BRANCHES: [&str; 2] = ["then_branch", "else_branch"];

fn branch(mut node: &Site<'_>) -> Result<Value> {
    let condition = node.input(0)?;
    let fixed = node.fact(condition).values().and_then(|values| values.to_vec::<bool>().ok());
    let outputs = match fixed.as_deref() {
        // What follows then knows its ranks, which often differ between the branches.
        Some(&[holds]) => {
            node.irrelevant::<&GraphProto>(BRANCHES[usize::from(holds)])?;
            node.inline(BRANCHES[usize::from(!holds)], &[])?
        }
        _ => node.add_branch(node.origin(), condition, |node, which| node.inline(BRANCHES[which], &[]))?,
    };
    node.set_outputs(&outputs)
}

type Build<'a, T> = &'a dyn Fn(Value, &[Value]) -> Result<T>;

/// A loop over a counter and some variables, which also collects a value of each iteration for each further output
/// of its body.
struct Iteration<'a> {
    initial: &'a [Value],
    goes_on: Build<'a, Value>,
    body: Build<'a, Vec<Value>>,
    /// The axis along which each of the collected values is stacked.
    axes: &'a [i64],
}

impl Iteration<'_> {
    /// The last values of the variables, and then the stacks.
    fn add(&self, mut node: &Site<'_>) -> Result<Vec<Value>> {
        let (count, zero, mut items) =
            (self.initial.len(), node.constant(NDArray::scalar(0i64)?), Vec::new());
        let lists = self.axes.iter().map(|_| node.call("create_list", &[])).collect::<Result<Vec<_>>>()?;
        let goes_on = |_: &mut &Site<'_>, all: &[Value]| (self.goes_on)(all[0], &all[1..=count]);
        let body = |node: &mut &Site<'_>, all: &[Value]| {
            let (mut next, wanted) = ((self.body)(all[0], &all[1..=count])?, count + self.axes.len());
            ensure!(
                next.len() == wanted,
                Format,
                "`body` has {} outputs, but must have {wanted}",
                next.len()
            );
            items = next.split_off(count);
            for (&item, &list) in items.iter().zip(&all[1 + count..]) {
                next.push(append(node, list, item)?);
            }
            next.insert(0, node.call("add", &[all[0], node.scalar_like(all[0], 1)?])?);
            Ok(next)
        };
        let initial = [&[zero], self.initial, &lists].concat();
        let mut results = node.add_loop(node.origin(), &initial, Args::new(), goes_on, body)?.split_off(1);
        for ((result, item), &axis) in results[count..].iter_mut().zip(items).zip(self.axes) {
            let stack = node.op("stack_list", &[*result]).arg("axis", axis).arg("dtype", node.dtype(item));
            *result =
                stack.optional_arg("element_shape", node.shape(item).as_ref().map(blank_shape)).add()?;
        }
        Ok(results)
    }
}

/// How many outputs the body has beyond the first `carried`.
fn collected_count(node: &Site<'_>, carried: usize) -> Result<usize> {
    let outputs = node.attribute::<&GraphProto>("body")?.output.len();
    outputs
        .checked_sub(carried)
        .ok_or_else(|| error!(Format, "`body` has {outputs} outputs, but needs {carried} or more"))
}

fn as_scalar(node: &Site<'_>, value: Value) -> Result<Value> {
    match node.shape(value) {
        Some(shape) if shape.is_empty() => Ok(value),
        _ => node.op("reshape", &[value]).arg("shape", [0i64; 0]).add(),
    }
}

/// As in ONNX Runtime, the body's condition ends the loop even if the node is given none to start with.
fn repeat(node: &Site<'_>) -> Result<Value> {
    let limit = node.optional_input(0).map(|limit| as_scalar(node, limit)).transpose()?;
    let condition = node.optional_input(1).unwrap_or(node.constant(NDArray::scalar(true)?));
    let carried = (2..node.input_count()).map(|position| node.input(position));
    let initial = [as_scalar(node, condition)].into_iter().chain(carried).collect::<Result<Vec<_>>>()?;
    let iteration = Iteration {
        initial: &initial,
        goes_on: &|counter, variables| match limit {
            Some(limit) => node.call("boolean_and", &[node.call("less", &[counter, limit])?, variables[0]]),
            None => Ok(variables[0]),
        },
        body: &|counter, variables| {
            let mut next = node.inline("body", &[&[counter], variables].concat())?;
            next[0] = as_scalar(node, next[0])?;
            Ok(next)
        },
        axes: &vec![0; collected_count(node, initial.len())?],
    };
    node.set_outputs(&iteration.add(node)?[1..])
}

/// How a sequence lies in an array.
#[derive(Clone, Copy, Default)]
struct Course {
    axis: i64,
    is_reversed: bool,
}

fn courses(node: &Site<'_>, axes: Option<&str>, directions: &str, count: usize) -> Result<Vec<Course>> {
    let list = |name: Option<&str>| {
        let given = name.map(|name| node.optional_attribute::<&[i64]>(name)).transpose()?.flatten();
        let list = given.map_or(vec![0; count], Vec::from);
        let name = name.unwrap_or_default();
        ensure!(list.len() == count, Format, "`{name}` has {} entries, but must have {count}", list.len());
        Ok(list)
    };
    let (axes, flags) = (list(axes)?, list(Some(directions))?);
    ensure!(
        flags.iter().all(|flag| matches!(flag, 0 | 1)),
        Format,
        "`{directions}` must hold 0 or 1, not {flags:?}"
    );
    Ok(axes.into_iter().zip(flags).map(|(axis, flag)| Course { axis, is_reversed: flag == 1 }).collect())
}

fn forwards(node: &Site<'_>, x: Value, course: Course) -> Result<Value> {
    if course.is_reversed { node.op("reverse", &[x]).arg("axes", [course.axis]).add() } else { Ok(x) }
}

fn extent(node: &Site<'_>, x: Value, axis: i64) -> Result<Value> {
    node.call("gather", &[node.call("shape_of", &[x])?, node.constant(NDArray::scalar(axis)?)])
}

/// Runs `body` on the states and a slice of each sequence. `values` are the first states, and then the sequences.
fn scan_with(
    node: &Site<'_>,
    values: &[Value],
    (inputs, outputs): (&[Course], &[Course]),
    body: &dyn Fn(&[Value]) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let (initial, sequences) = values.split_at(values.len() - inputs.len());
    let (mut sources, mut steps) = (Vec::new(), Vec::new());
    for (&x, &course) in sequences.iter().zip(inputs) {
        sources.push((forwards(node, x, course)?, course.axis));
        steps.push(node.call("range", &[extent(node, x, course.axis)?])?);
    }
    let length = match steps[..] {
        [only] => extent(node, only, 0)?,
        // Stacking refuses sequences whose lengths differ. It would not run if only its shape were read.
        _ => {
            let positions =
                node.call("gather", &[node.call("stack", &steps)?, node.scalar_like(steps[0], 0)?])?;
            node.call("reduce_sum", &[node.call("equals", &[positions, positions])?])?
        }
    };
    let iteration = Iteration {
        initial,
        goes_on: &|counter, _| node.call("less", &[counter, length]),
        body: &|counter, states| {
            let slices =
                sources.iter().map(|&(x, axis)| node.op("gather", &[x, counter]).arg("axis", axis).add());
            body(&states.iter().copied().map(Ok).chain(slices).collect::<Result<Vec<_>>>()?)
        },
        axes: &outputs.iter().map(|course| course.axis).collect::<Vec<_>>(),
    };
    let mut results = iteration.add(node)?;
    for (stack, &course) in results[initial.len()..].iter_mut().zip(outputs) {
        *stack = forwards(node, *stack, course)?;
    }
    Ok(results)
}

fn scan(node: &Site<'_>) -> Result<Value> {
    let first = usize::from(node.opset < 9);
    let values =
        (first..node.input_count()).map(|position| node.input(position)).collect::<Result<Vec<_>>>()?;
    let stated = node.attribute::<i64>("num_scan_inputs")?;
    let scanned = usize::try_from(stated).ok().filter(|count| (1..=values.len()).contains(count));
    let scanned = scanned
        .ok_or_else(|| error!(Format, "`num_scan_inputs` is {stated}, but it has {} inputs", values.len()))?;
    let collected = collected_count(node, values.len() - scanned)?;
    if node.opset < 9 {
        return node.set_outputs(&scan_batch(node, &values, scanned, collected)?);
    }
    let inputs = courses(node, Some("scan_input_axes"), "scan_input_directions", scanned)?;
    let outputs = courses(node, Some("scan_output_axes"), "scan_output_directions", collected)?;
    node.set_outputs(&scan_with(node, &values, (&inputs, &outputs), &|arguments| {
        node.inline("body", arguments)
    })?)
}

/// Opset 8 scans each item of a batch, for a length of its own if lengths are given, and pads the outputs with zeros.
fn scan_batch(node: &Site<'_>, values: &[Value], scanned: usize, collected: usize) -> Result<Vec<Value>> {
    let (states, inputs) = (values.len() - scanned, courses(node, None, "directions", scanned)?);
    let plain = |count| vec![Course::default(); count];
    let scan_item = |item: &[Value]| {
        let (mut values, length) = (item[..values.len()].to_vec(), item.get(values.len()));
        let steps = length.map(|&length| node.call("range", &[length])).transpose()?;
        if let Some(steps) = steps {
            for sequence in &mut values[states..] {
                *sequence = node.call("gather", &[*sequence, steps])?;
            }
        }
        let mut results =
            scan_with(node, &values, (&inputs, &plain(collected)), &|all| node.inline("body", all))?;
        if let Some(&length) = length {
            let missing = node.call("subtract", &[extent(node, item[states], 0)?, length])?;
            for stack in &mut results[states..] {
                let rest = node.op("shape_of", &[*stack]).arg("start", 1).add()?;
                let shape = node.call("concat", &[node.call("stack", &[missing])?, rest])?;
                *stack = node
                    .call("concat", &[*stack, node.call("fill", &[shape, node.scalar_like(*stack, 0)?])?])?;
            }
        }
        Ok(results)
    };
    let batch: Vec<_> = values.iter().copied().chain(node.optional_input(0)).collect();
    scan_with(node, &batch, (&plain(batch.len()), &plain(states + collected)), &scan_item)
}
