//! Running a function's nodes, on arrays or on their types.

use ndgraph_ops::{
    Arg, Args, Registry, Resolved,
    record::{ArrayType, Call, Halves, Typing},
    run::{Eager, Request, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray, Scalar};
use ndgraph_shape::{DType, Result, did_you_mean, ensure, error};
use rustc_hash::FxHashMap;

use super::Function;
use crate::{Node, order::running_order, validate::check_output_count};

/// A function's nodes in running order, over numbered values: the inputs, then args and constants, then the nodes' outputs.
pub(super) struct Body {
    numbers: Vec<Number>,
    steps: Vec<Step>,
    outputs: Vec<usize>,
    value_count: usize,
}

enum Number {
    Arg(String),
    Constant(Scalar),
}

struct Step {
    label: String,
    callee: Resolved,
    inputs: Vec<Option<usize>>,
    args: Args,
    outputs: std::ops::Range<usize>,
}

/// What a body works on: arrays, or their types.
trait Operand: Clone {
    fn of(array: NDArray) -> Self;
    fn dtype(&self) -> DType;
}

impl Operand for NDArray {
    fn of(array: NDArray) -> Self {
        array
    }

    fn dtype(&self) -> DType {
        self.dtype()
    }
}

impl Operand for ArrayType {
    fn of(array: NDArray) -> Self {
        array.shape_info().into()
    }

    fn dtype(&self) -> DType {
        self.dtype
    }
}

#[derive(Clone)]
enum Slot<T> {
    /// It has no dtype until it meets an array.
    Number(Scalar),
    Array(T),
}

impl Body {
    pub(super) fn link(function: &Function, registry: &Registry) -> Result<Self> {
        let numeric_args =
            || function.args.iter().filter(|arg| arg.1.parse::<Scalar>().is_ok()).map(|arg| arg.0);
        let given = function
            .inputs
            .iter()
            .map(|input| &*input.0)
            .chain(numeric_args())
            .chain(function.constants.iter().map(|constant| constant.0));
        let produced = function
            .nodes
            .iter()
            .enumerate()
            .flat_map(|(position, node)| node.outputs.iter().map(move |name| (&**name, Some(position))));
        let (mut ids, mut producers) = (FxHashMap::default(), Vec::new());
        for (name, producer) in given.map(|name| (name, None)).chain(produced) {
            ensure!(ids.insert(name, producers.len()).is_none(), Format, "value `{name}` is written twice");
            producers.push(producer);
        }
        let find = |name: &String| {
            ids.get(&**name).copied().ok_or_else(|| {
                error!(Name, "it has no value `{name}`{}", did_you_mean(name, ids.keys().copied()))
            })
        };
        let link = |node: &Node| {
            let callee = registry.resolve(&node.op)?;
            let mut inputs = node
                .inputs
                .iter()
                .map(|name| name.as_ref().map(find).transpose())
                .collect::<Result<Vec<_>>>()?;
            callee.reorder(&mut inputs);
            let first = find(node.outputs.first().ok_or_else(|| error!(Format, "it names no output"))?)?;
            let defaults = substitute(&node.args, &|name| function.args.get(name).cloned())?;
            callee.op.check_usage(&defaults, inputs.iter().map(Option::is_some))?;
            Ok(Step {
                label: node.label(),
                callee,
                inputs,
                args: node.args.clone(),
                outputs: first..first + node.outputs.len(),
            })
        };
        let steps = function
            .nodes
            .iter()
            .map(|node| link(node).map_err(|error: ndgraph_shape::Error| error.context(node.label())));
        let mut steps: Vec<_> = steps.map(|step| step.map(Some)).collect::<Result<_>>()?;
        let reads: Vec<_> = steps
            .iter()
            .flatten()
            .map(|step| step.inputs.iter().flatten().filter_map(|&value| producers[value]).collect())
            .collect();
        let order = running_order(&reads, |position| function.nodes[position].label())?;
        let constants = function.constants.iter().map(|(name, number)| {
            number
                .parse()
                .map(Number::Constant)
                .map_err(|error| error.context(format_args!("constant `{name}`")))
        });
        ensure!(!function.outputs.is_empty(), Format, "it has no outputs");
        Ok(Self {
            numbers: numeric_args()
                .map(|name| Ok(Number::Arg(name.into())))
                .chain(constants)
                .collect::<Result<_>>()?,
            steps: order.into_iter().filter_map(|position| steps[position].take()).collect(),
            outputs: function.outputs.iter().map(find).collect::<Result<_>>()?,
            value_count: producers.len(),
        })
    }

    pub(super) fn has_host_parts(&self) -> bool {
        self.steps.iter().any(|step| step.callee.op.runs_on_host())
    }

    pub(super) fn has_collectives(&self) -> bool {
        self.steps.iter().any(|step| step.callee.op.is_collective())
    }

    pub(super) fn infer(&self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        self.evaluate(call, call.inputs().cloned(), |Step { callee, .. }, inputs, args| {
            let no_values = vec![None; inputs.len()];
            Ok(callee.op.infer(&Call::new(callee.op.bind(args), call.device(), inputs, &no_values))?.to_vec())
        })
    }

    pub(super) fn run(&self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
        // Halves are rounded once, as in a built-in op, unless that would cost a product its speed.
        let keeps_halves = self.steps.iter().any(|step| step.callee.op.halves() == Halves::Preferred);
        let held = |dtype: DType| if keeps_halves { dtype } else { dtype.accumulator() };
        let inputs = call
            .inputs()
            .enumerate()
            .map(|(position, input)| scope.cast(call.array(position)?, held(input.dtype)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = self.evaluate(call, inputs.into_iter(), |step, inputs, args| {
            let inputs: Vec<_> = inputs.iter().map(Option::as_ref).collect();
            Ok(scope.run(&Request::new(&step.callee.op, &inputs, args))?.into_vec())
        })?;
        outputs
            .iter()
            .enumerate()
            .map(|(position, output)| scope.cast(output, call.output(position)?.dtype))
            .collect()
    }

    fn evaluate<T: Operand>(
        &self,
        call: &Call<'_>,
        inputs: impl Iterator<Item = T>,
        mut apply: impl FnMut(&Step, &[Option<T>], &Args) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let numbers = self.numbers.iter().map(|number| match number {
            Number::Arg(name) => call.arg(name).map(Slot::Number),
            Number::Constant(number) => Ok(Slot::Number(*number)),
        });
        let mut values =
            inputs.map(|input| Ok(Slot::Array(input))).chain(numbers).collect::<Result<Vec<_>>>()?;
        values.resize(self.value_count, Slot::Number(Scalar::Int(0)));
        for step in &self.steps {
            let outputs = step.run(call, &values, &mut apply).map_err(|error| error.context(&step.label))?;
            step.outputs.clone().zip(outputs).for_each(|(value, output)| values[value] = output);
        }
        let output = |&value: &usize| match &values[value] {
            Slot::Array(array) => Ok(array.clone()),
            Slot::Number(number) => {
                Err(error!(Value, "an output is the plain number {number}, not an array"))
            }
        };
        self.outputs.iter().map(output).collect()
    }
}

impl Step {
    fn run<T: Operand>(
        &self,
        call: &Call<'_>,
        values: &[Slot<T>],
        apply: &mut impl FnMut(&Step, &[Option<T>], &Args) -> Result<Vec<T>>,
    ) -> Result<Vec<Slot<T>>> {
        let (op, args) = (&self.callee.op, substitute(&self.args, &|name| call.args().raw(name).cloned())?);
        let slots: Vec<_> = self.inputs.iter().map(|&input| Some(&values[input?])).collect();
        let typing = |slot: &Option<&Slot<T>>| match slot {
            Some(Slot::Array(array)) => Typing::Array(array.dtype()),
            Some(Slot::Number(number)) => Typing::from(*number),
            None => Typing::Absent,
        };
        let typings: Vec<_> = slots.iter().map(typing).collect();
        let numbers = slots.iter().enumerate().map(|(position, slot)| match slot {
            Some(Slot::Number(number)) => op.adapt_number(position, *number, &typings).map(Some),
            _ => Ok(None),
        });
        let numbers = numbers.collect::<Result<Vec<_>>>()?;
        let has_arrays = typings.iter().any(|typing| matches!(typing, Typing::Array(_)));
        let outputs: Vec<_> = if let Some(power) = whole_power(op.name(), &slots) {
            vec![Slot::Number(power)]
        } else if op.is_elementwise() && !has_arrays {
            // Arithmetic on numbers alone gives a number, so that `x * (1 / alpha)` keeps the dtype of x.
            let (inputs, mut host) =
                (Vec::from_iter(numbers.iter().map(Option::as_ref)), Eager::new(&LaunchContext::CPU, ""));
            Scope::new(Registry::global(), &mut host).run(&Request::new(op, &inputs, &args))?[0]
                .to_scalars()?
                .into_iter()
                .map(Slot::Number)
                .collect()
        } else {
            let operand = |(slot, number): (Option<&Slot<T>>, Option<NDArray>)| match slot {
                Some(Slot::Array(array)) => Some(array.clone()),
                _ => number.map(T::of),
            };
            apply(self, &slots.into_iter().zip(numbers).map(operand).collect::<Vec<_>>(), &args)?
                .into_iter()
                .map(Slot::Array)
                .collect()
        };
        check_output_count(self.outputs.len(), outputs.len()).map(|()| outputs)
    }
}

/// As in Python, `true_pow` of two whole numbers is a whole number where it can be.
fn whole_power<T>(op: &str, inputs: &[Option<&Slot<T>>]) -> Option<Scalar> {
    let [Some(Slot::Number(Scalar::Int(base))), Some(Slot::Number(Scalar::Int(exponent)))] = inputs else {
        return None;
    };
    let power = i64::try_from(*base).ok()?.checked_pow(u32::try_from(*exponent).ok()?)?;
    (op == "true_pow").then_some(Scalar::Int(power.into()))
}

/// `args`, with the function's own arg in place of each `"$name"`.
fn substitute(args: &Args, own: &dyn Fn(&str) -> Option<Arg>) -> Result<Args> {
    args.iter().try_fold(Args::new(), |all, (name, value)| {
        let value = match value.parse::<&str>().ok().and_then(|text| text.strip_prefix('$')) {
            Some(referred) => {
                own(referred).ok_or_else(|| error!(Name, "the function has no arg `{referred}`"))?
            }
            None => value.clone(),
        };
        Ok(all.with(name.to_owned(), value))
    })
}
