//! The nodes that can be quantised.

use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result, bail, did_you_mean, normalize_axis};
use rustc_hash::FxHashMap;

use super::{
    Quantization, Scheme,
    weights::{self, Rounded},
};
use crate::{
    definition::{Graph, Node},
    ir::{Instruction, Ir, Value},
    train::weights::matches,
    transform::Records,
    validate::Validated,
};

const DEFAULT_BLOCK_SIZE: usize = 32;
/// A smaller table saves too little to be worth its error.
const SMALLEST_TABLE: usize = 1 << 12;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Matmul {
        is_transposed: bool,
    },
    Convolution,
    /// A `gather` of rows.
    Table,
}

pub(super) struct Layer {
    pub name: String,
    /// With its op's own name, and its inputs in that op's order.
    pub node: Node,
    pub kind: Kind,
    pub weights: Rounded,
    /// Of the weights in floats.
    pub len: usize,
}

/// The names of the nodes that stay in floats, each with the reason.
pub(super) type Left = Vec<(String, &'static str)>;

impl Kind {
    fn of(ir: &Ir, call: &Instruction, records: &Records) -> Option<Self> {
        if call.calls(&records.gather) {
            let takes_rows = call.inputs.iter().flatten().count() == 2
                && call.input(1).is_some()
                && ir.fact(call.input(0)?).rank() == Some(2)
                && normalize_axis(call.arg("axis").ok()?, 2) == Ok(0);
            return takes_rows.then_some(Self::Table);
        }
        let matmul = call.transposes_weights(records).map(|is_transposed| Self::Matmul { is_transposed });
        matmul.or(records.is_convolution(&call.op).then_some(Self::Convolution))
    }

    pub(super) fn weights_position(self) -> usize {
        usize::from(self != Self::Table)
    }
}

/// The array of `value`, if it is one of `stored` or only a rearrangement of one.
fn weights_of(ir: &Ir, stored: &FxHashMap<&str, &NDArray>, value: Value) -> Option<NDArray> {
    let mut steps = Vec::new();
    let mut source = value;
    while let Some(step) = ir.producer(source) {
        matches!(step.op.name(), "cast" | "identity" | "permute" | "reshape").then_some(())?;
        steps.push(step);
        source = step.input(0)?;
    }
    steps.iter().rev().try_fold((*stored.get(ir.name(source)?)?).clone(), |array, step| {
        let others = step.inputs[1..].iter().flatten().map(|&input| ir.fact(input).values());
        let inputs = [Some(&array)].into_iter().chain(others).collect::<Option<Vec<_>>>()?;
        ndgraph_ops::call(step.op.name(), &inputs, &step.args).ok()?.pop()
    })
}

fn obstacle(
    ir: &Ir,
    call: &Instruction,
    kind: Kind,
    weights: &NDArray,
    scheme: Scheme,
) -> Option<&'static str> {
    let layout = |name, start| call.arg::<&str>(name).is_ok_and(|layout| layout.starts_with(start));
    let is_convolution = kind == Kind::Convolution;
    let has_one_dtype = |&value: &Value| ir.fact(value).dtype().is_none_or(|dtype| dtype == weights.dtype());
    let checks = [
        (weights.dtype() != DType::Float64, "it is in float64"),
        (
            kind == Kind::Table || call.inputs.iter().flatten().all(has_one_dtype),
            "its inputs differ in dtype",
        ),
        (is_convolution || weights.rank() == 2, "its weights are not one matrix"),
        (!is_convolution || scheme != Scheme::Int4, "int4 has no convolutions"),
        (
            !is_convolution || (layout("layout", "NC") && layout("weight_layout", "OI")),
            "its channels or filters are not first",
        ),
    ];
    checks.into_iter().find(|check| !check.0).map(|check| check.1)
}

/// `node`, which became `call`, without its aliases.
pub(super) fn canonical(ir: &Ir, node: &Node, call: &Instruction) -> Node {
    let inputs = call.inputs.iter().map(|&input| ir.name(input?).map(String::from)).collect();
    Node { op: call.op.name().into(), inputs, args: call.args.clone(), ..node.clone() }
}

/// The layers of `graph`, in running order, with their weights rounded.
pub(super) fn find(
    graph: &Graph,
    validated: &Validated<'_>,
    settings: &Quantization,
) -> Result<(Vec<Layer>, Left)> {
    let (ir, mut stored) = (&validated.linker.ir, FxHashMap::from_iter(graph.stored()));
    graph.variables.iter().for_each(|variable| _ = stored.remove(variable.0.as_str()));
    let (records, block_size) =
        (Records::of(&ir.registry)?, settings.block_size.unwrap_or(DEFAULT_BLOCK_SIZE));
    let weighted = |call: &Instruction| {
        let kind = Kind::of(ir, call, &records)?;
        let weights = weights_of(ir, &stored, call.input(kind.weights_position())?)?;
        let smallest = if kind == Kind::Table { SMALLEST_TABLE } else { 1 };
        (weights.dtype().is_float() && weights.len() >= smallest).then_some((kind, weights))
    };
    let is_unusual_matmul = |call: &Instruction| {
        let weights = || call.input(1).and_then(|value| weights_of(ir, &stored, value));
        call.calls(&records.matmul)
            && call.transposes_weights(&records).is_none()
            && weights().is_some_and(|weights| weights.dtype().is_float())
    };

    let (mut layers, mut left, mut all_names) = (Vec::new(), Left::new(), Vec::new());
    let mut shared = FxHashMap::<_, Rounded>::default();
    for (node, call) in validated.nodes().zip(ir.region.instructions.iter().map(|&id| &ir[id])) {
        let inner = call.regions.iter().flat_map(|region| ir.walk(region)).map(|id| &ir[id]);
        let inner = inner.filter(|call| weighted(call).is_some());
        left.extend(inner.map(|call| (call.origin.name.clone(), "it is inside a branch or a loop")));
        if let Some(name) = node.name.as_ref().or(node.outputs.first()).filter(|_| is_unusual_matmul(call)) {
            left.push((name.clone(), "it has an `alpha`, or transposes its input or its result"));
            all_names.push(name.clone());
        }
        let (Some((kind, weights)), Some(output)) = (weighted(call), node.outputs.first()) else { continue };
        let (name, node) = (node.name.as_ref().unwrap_or(output).clone(), canonical(ir, node, call));
        let source = node.inputs[kind.weights_position()].clone().unwrap_or_default();
        let names = [name.clone(), output.clone(), source.clone()];
        let is_excluded =
            settings.excluded.iter().any(|pattern| names.iter().any(|name| matches(pattern, name)));
        all_names.extend(names);
        let reason = is_excluded.then_some("it is excluded");
        if let Some(reason) = reason.or_else(|| obstacle(ir, call, kind, &weights, settings.scheme)) {
            left.push((name, reason));
            continue;
        }
        let len = weights.len();
        let weights = match shared.get(&(source.clone(), kind)) {
            Some(rounded) => rounded.clone(),
            None => match kind {
                Kind::Matmul { is_transposed } if settings.scheme == Scheme::Int4 => {
                    weights::in_blocks(&weights, is_transposed, block_size)
                }
                _ => weights::in_bytes(&weights, usize::from(kind == Kind::Matmul { is_transposed: false })),
            }
            .map_err(|error| error.context(node.label()))?,
        };
        shared.insert((source, kind), weights.clone());
        layers.push(Layer { name, node, kind, weights, len });
    }

    if let Some(unmatched) =
        settings.excluded.iter().find(|own| !all_names.iter().any(|name| matches(own, name)))
    {
        let hint = did_you_mean(unmatched, all_names.iter().map(String::as_str));
        bail!(Name, "`{unmatched}` matches no layer{hint}");
    }
    match (&layers[..], left.first()) {
        ([], Some((name, reason))) => {
            bail!(Value, "no layer can be quantised; `{name}` cannot because {reason}")
        }
        ([], None) => {
            bail!(Value, "the graph has no matmul, convolution or embedding with constant float weights")
        }
        _ => Ok((layers, left)),
    }
}
