//! A function's nodes, and adding them to an IR for one call. That serves its shape rule, a direct call and a graph.

use std::sync::Arc;

use ndgraph_ops::{
    Arg, Args, Registry,
    record::{ArrayType, BoundArgs, Call, Halves, Op, Typing},
    run::{Eager, Request, Scope},
};
use ndgraph_runtime::{LaunchContext, NDArray, Scalar};
use ndgraph_shape::{DType, Result, did_you_mean, ensure, error};
use rustc_hash::FxHashMap;

use crate::{
    definition::{Function, Node},
    fact::Fact,
    ir::{Instruction, Ir, Origin, Value, check_output_count},
    order::running_order,
};

/// A function's nodes in running order, over numbered terms: the inputs, then args and constants, then the nodes' outputs.
pub(crate) struct FunctionBody {
    numbers: Vec<Number>,
    statements: Vec<Statement>,
    outputs: Vec<usize>,
    term_count: usize,
}

enum Number {
    Arg(String),
    Constant(Scalar),
}

struct Statement {
    origin: Arc<Origin>,
    op: Arc<Op>,
    inputs: Vec<Option<usize>>,
    args: Args,
    outputs: std::ops::Range<usize>,
}

#[derive(Clone, Copy)]
enum BodyValue {
    /// It has no dtype until it meets an array.
    Number(Scalar),
    Array(Value),
}

impl FunctionBody {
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
            let is_for_graphs = callee.op.is_impure() || callee.op.is_graph_only();
            ensure!(
                !is_for_graphs,
                Unsupported,
                "it calls a collective op, a list op or the like, which only a graph itself may do"
            );
            Ok(Statement {
                origin: Origin::labelled(&node.outputs[0], node.label()),
                op: callee.op,
                inputs,
                args: node.args.clone(),
                outputs: first..first + node.outputs.len(),
            })
        };
        let statements = function
            .nodes
            .iter()
            .map(|node| link(node).map_err(|error: ndgraph_shape::Error| error.context(node.label())));
        let mut statements: Vec<_> =
            statements.map(|statement| statement.map(Some)).collect::<Result<_>>()?;
        let reads: Vec<_> = statements
            .iter()
            .flatten()
            .map(|statement| {
                statement.inputs.iter().flatten().filter_map(|&value| producers[value]).collect()
            })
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
            statements: order.into_iter().filter_map(|position| statements[position].take()).collect(),
            outputs: function.outputs.iter().map(find).collect::<Result<_>>()?,
            term_count: producers.len(),
        })
    }

    pub(super) fn has_host_parts(&self) -> bool {
        self.statements.iter().any(|statement| statement.op.runs_on_host())
    }

    /// An IR of just one `call`, whose region has its inputs and outputs.
    fn instantiate(&self, call: &Call<'_>, dtypes: &[Option<DType>]) -> Result<Ir> {
        let mut ir = Ir::with_foreign_symbols(Registry::global());
        let inputs: Vec<_> = call
            .inputs()
            .map(|input| ir.argument(Fact::array(input.dtype, Some(input.shape.clone()))))
            .collect();
        ir.region.outputs = self.expand(&mut ir, None, call.args(), &inputs, dtypes)?;
        Ok(ir)
    }

    pub(super) fn infer(&self, call: &Call<'_>) -> Result<Vec<ArrayType>> {
        let ir = self.instantiate(call, &[])?;
        let types = ir.region.outputs.iter().map(|&value| ir.fact(value).array_type()).collect::<Option<_>>();
        types.ok_or_else(|| error!(Undetermined, "the shapes of its outputs depend on values"))
    }

    pub(super) fn run(&self, scope: &mut Scope<'_>, call: &Call<'_>) -> Result<Vec<NDArray>> {
        let dtypes = (0..self.outputs.len()).map(|position| Ok(Some(call.output(position)?.dtype)));
        let ir = self.instantiate(call, &dtypes.collect::<Result<Vec<_>>>()?)?;
        let mut arrays: Vec<_> =
            (0..ir.value_count()).map(|index| ir.fact(Value::at(index)).values().cloned()).collect();
        for (position, input) in ir.region.inputs.iter().enumerate() {
            arrays[input.index()] = Some(call.array(position)?.clone());
        }
        for instruction in ir.region.instructions.iter().map(|&id| &ir[id]) {
            if instruction.outputs.iter().any(|output| arrays[output.index()].is_none()) {
                let results = instruction.run(scope, &|value| arrays[value.index()].as_ref())?;
                instruction
                    .outputs
                    .iter()
                    .zip(results)
                    .for_each(|(output, result)| arrays[output.index()] = Some(result));
            }
        }
        Ok(ir.region.outputs.iter().filter_map(|output| arrays[output.index()].clone()).collect())
    }

    /// Adds the nodes for a call that comes from `caller`, and gives its outputs.
    ///
    /// If the `dtypes` of those are given, halves are computed in float32 and so are rounded once, as in a built-in op.
    pub(crate) fn expand(
        &self,
        ir: &mut Ir,
        caller: Option<&Arc<Origin>>,
        args: BoundArgs<'_>,
        inputs: &[Value],
        dtypes: &[Option<DType>],
    ) -> Result<Vec<Value>> {
        let cast = |ir: &mut Ir, value: Value, dtype: Option<DType>| match dtype {
            Some(dtype) if ir.fact(value).dtype() != Some(dtype) => {
                let origin = caller.cloned().unwrap_or_else(|| Origin::labelled("cast", "a cast".into()));
                ir.call(&origin, "cast", &[value], Args::new().with("dtype", dtype))
            }
            _ => Ok(value),
        };
        // Widening would cost a matmul its speed.
        let widens = !dtypes.is_empty()
            && self.statements.iter().all(|statement| statement.op.halves() != Halves::Preferred);
        let mut terms = Vec::with_capacity(self.term_count);
        for &input in inputs {
            let wide = ir.fact(input).dtype().map(DType::accumulator).filter(|_| widens);
            terms.push(BodyValue::Array(cast(ir, input, wide)?));
        }
        for number in &self.numbers {
            terms.push(BodyValue::Number(match number {
                Number::Arg(name) => args.get(name)?,
                Number::Constant(number) => *number,
            }));
        }
        terms.resize(self.term_count, BodyValue::Number(Scalar::Int(0)));
        for statement in &self.statements {
            let label = &statement.origin.label;
            let within =
                |caller: &Arc<Origin>| Origin::labelled(&caller.name, format!("{}: {label}", caller.label));
            let origin = caller.map_or_else(|| Arc::clone(&statement.origin), within);
            let outputs = statement.add(ir, &origin, args, &terms).map_err(|error| error.context(label))?;
            terms[statement.outputs.clone()].copy_from_slice(&outputs);
        }
        let output = |(position, &term): (usize, &usize)| match terms[term] {
            BodyValue::Array(value) => cast(ir, value, dtypes.get(position).copied().flatten()),
            BodyValue::Number(number) => {
                Err(error!(Value, "an output is the plain number {number}, not an array"))
            }
        };
        self.outputs.iter().enumerate().map(output).collect()
    }
}

impl Statement {
    fn add(
        &self,
        ir: &mut Ir,
        origin: &Arc<Origin>,
        own: BoundArgs<'_>,
        terms: &[BodyValue],
    ) -> Result<Vec<BodyValue>> {
        let (op, args) = (&self.op, substitute(&self.args, &|name| own.raw(name).cloned())?);
        let inputs: Vec<_> = self.inputs.iter().map(|&input| Some(terms[input?])).collect();
        let typing = |input: &Option<BodyValue>| match *input {
            Some(BodyValue::Array(value)) => ir.fact(value).dtype().map_or(Typing::Absent, Typing::Array),
            Some(BodyValue::Number(number)) => Typing::from(number),
            None => Typing::Absent,
        };
        let typings: Vec<_> = inputs.iter().map(typing).collect();
        let numbers = inputs.iter().enumerate().map(|(position, input)| match input {
            Some(BodyValue::Number(number)) => op.adapt_number(position, *number, &typings).map(Some),
            _ => Ok(None),
        });
        let numbers = numbers.collect::<Result<Vec<_>>>()?;
        // Arithmetic on numbers alone gives a number, so that `x * (1 / alpha)` keeps the dtype of x.
        if op.is_elementwise() && !inputs.iter().any(|input| matches!(input, Some(BodyValue::Array(_)))) {
            check_output_count(self.outputs.len(), 1)?;
            if let Some(power) = whole_power(op.name(), &inputs) {
                return Ok(vec![BodyValue::Number(power)]);
            }
            let (inputs, mut host) =
                (Vec::from_iter(numbers.iter().map(Option::as_ref)), Eager::new(&LaunchContext::CPU, ""));
            let result = Scope::new(Registry::global(), &mut host).run(&Request::new(op, &inputs, &args))?;
            return Ok(result[0].to_scalars()?.into_iter().map(BodyValue::Number).collect());
        }
        let value = |(input, number): (Option<BodyValue>, Option<NDArray>)| match input {
            Some(BodyValue::Array(value)) => Some(value),
            _ => number.map(|number| ir.constant(number)),
        };
        let inputs: Vec<_> = inputs.into_iter().zip(numbers).map(value).collect();
        let outputs = ir.add(Instruction::new(origin, Arc::clone(op), &inputs, args), self.outputs.len())?;
        Ok(outputs.into_iter().map(BodyValue::Array).collect())
    }
}

/// As in Python, `true_pow` of two whole numbers is a whole number where it can be.
fn whole_power(op: &str, inputs: &[Option<BodyValue>]) -> Option<Scalar> {
    let [Some(BodyValue::Number(Scalar::Int(base))), Some(BodyValue::Number(Scalar::Int(exponent)))] =
        *inputs
    else {
        return None;
    };
    let power = i64::try_from(base).ok()?.checked_pow(u32::try_from(exponent).ok()?)?;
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
