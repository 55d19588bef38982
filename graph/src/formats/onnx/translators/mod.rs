//! What each ONNX op becomes, in a file per family.
//!
//! To add an op, add a line to its family's table. A translator reads the node through its [`Site`], adds
//! registry ops, and returns the node's first output.

mod activation;
mod arithmetic;
mod attention;
mod bits;
mod block_weights;
mod control;
mod convolution;
mod custom;
mod generators;
mod heads;
mod indexing;
mod integer_products;
mod linear;
mod loss;
mod microsoft;
mod narrow;
mod ngrams;
mod normalization;
mod pooling;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod resampling;
mod retired;
mod scattering;
mod selection;
mod sequences;
mod shape;
mod signal;
mod transformer;
mod window;

use std::collections::BTreeMap;

use ndgraph_shape::{Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    functions::Functions,
    proto::{GraphProto, NodeProto},
    site::{Ints, Site},
};

use crate::ir::Value;

/// What a file of translators needs.
mod prelude {
    pub use ndgraph_runtime::{NDArray, Scalar};
    pub use ndgraph_shape::{DType, Dim, Result, Shape, bail, ensure, error, normalize_axis};

    pub(super) use super::{Table, binary, distinct, unary};
    pub use crate::formats::onnx::{
        proto::GraphProto,
        site::{Ints, PendingCall, Site},
    };
    pub use crate::ir::Value;
}

type Translator = fn(&Site<'_>) -> Result<Value>;
/// Translators by the ONNX op's name, after its domain and a dot unless that is ONNX's own.
type Table = &'static [(&'static str, Translator)];

const FAMILIES: &[Table] = &[
    activation::TABLE,
    arithmetic::TABLE,
    attention::TABLE,
    bits::TABLE,
    block_weights::TABLE,
    control::TABLE,
    convolution::TABLE,
    generators::TABLE,
    indexing::TABLE,
    integer_products::TABLE,
    linear::TABLE,
    loss::TABLE,
    microsoft::attention::TABLE,
    microsoft::fused::TABLE,
    microsoft::grouped::TABLE,
    microsoft::norms::TABLE,
    microsoft::qlinear::TABLE,
    narrow::TABLE,
    ngrams::TABLE,
    normalization::TABLE,
    pooling::TABLE,
    quantization::TABLE,
    random::TABLE,
    recurrent::TABLE,
    reduction::TABLE,
    resampling::TABLE,
    retired::TABLE,
    scattering::TABLE,
    selection::TABLE,
    sequences::TABLE,
    shape::TABLE,
    signal::TABLE,
    transformer::TABLE,
];

/// Translates to `op` of the first input.
fn unary(node: &Site<'_>, op: &'static str) -> Result<Value> {
    node.call(op, &[node.input(0)?])
}

/// Translates to `op` of the first two inputs.
fn binary(node: &Site<'_>, op: &'static str) -> Result<Value> {
    node.call(op, &[node.input(0)?, node.input(1)?])
}

/// `axes` of `x`, less those that repeat an earlier one.
fn distinct(node: &Site<'_>, x: Value, axes: Option<Ints>) -> Option<Ints> {
    let Some(Ints::Known(mut axes)) = axes else { return axes };
    let (rank, mut seen) = (node.shape(x).map_or(0, |shape| shape.len() as i64), FxHashSet::default());
    axes.retain(|&axis| seen.insert(if (-rank..0).contains(&axis) { axis + rank } else { axis }));
    Some(Ints::Known(axes))
}

pub struct Translators(FxHashMap<&'static str, Translator>);

impl Translators {
    pub fn new() -> Self {
        Self(FAMILIES.iter().copied().flatten().copied().collect())
    }

    pub fn get(&self, node: &NodeProto) -> Result<Translator> {
        // An op that the user has added takes the place of ours.
        let users = custom::op_for(node).map(|_| custom::translate as Translator);
        users
            .or_else(|| self.0.get(node.qualified_op().as_str()).copied())
            .ok_or_else(|| error!(Unsupported, "the op is not supported"))
    }

    /// Lists every unsupported op at once, so that nobody has to find them one export at a time.
    pub fn check_all_supported(&self, graph: &GraphProto, functions: &Functions<'_>) -> Result<()> {
        let mut unsupported: BTreeMap<String, Vec<&NodeProto>> = BTreeMap::new();
        let (mut bodies, mut called) = (vec![&graph.node], FxHashSet::default());
        while let Some(nodes) = bodies.pop() {
            for node in nodes {
                bodies.extend(node.subgraphs().map(|graph| &graph.node));
                match (self.get(node), functions.get(node)) {
                    (Ok(_), _) => {}
                    (_, Some(function)) => {
                        bodies.extend(called.insert(std::ptr::from_ref(function)).then_some(&function.node))
                    }
                    _ => unsupported.entry(node.qualified_op()).or_default().push(node),
                }
            }
        }
        let describe = |(op, nodes): (&String, &Vec<&NodeProto>)| match nodes.len() {
            1 => format!("{op} (node `{}`)", nodes[0].name_or_output()),
            count => format!("{op} (node `{}` and {} more)", nodes[0].name_or_output(), count - 1),
        };
        let listed: Vec<_> = unsupported.iter().map(describe).collect();
        ensure!(listed.is_empty(), Unsupported, "unsupported ONNX ops: {}", listed.join(", "));
        Ok(())
    }
}
