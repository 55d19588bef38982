//! Nodes of other domains, which ops that users have registered serve.

use ndgraph_ops::{Arg, Args, Registry};

use super::prelude::*;
use crate::formats::onnx::proto::{NodeProto, is_standard};

/// The op called `domain.Type`, or else one called `Type` that was added while the program ran.
pub(super) fn op_for(node: &NodeProto) -> Option<String> {
    (!is_standard(&node.domain)).then_some(())?;
    let (registry, qualified) = (Registry::global(), node.qualified_op());
    let is_served = |name: &String| {
        registry.find(name).and_then(Result::ok).is_some_and(|found| *name == qualified || found.is_added)
    };
    [qualified.clone(), node.op_type.clone()].into_iter().find(is_served)
}

/// Its attributes become args of the same names.
pub(super) fn translate(node: &Site<'_>) -> Result<Value> {
    let op = op_for(node.proto()).ok_or_else(|| error!(Unsupported, "the op is not supported"))?;
    let step = (0..node.input_count())
        .fold(node.op(op, &[]), |step, position| step.optional_input(node.optional_input(position)));
    let mut args = Args::new();
    for name in node.proto().attribute.iter().map(|attribute| &attribute.name) {
        let value = node
            .attribute::<f32>(name)
            .map(Arg::from)
            .or_else(|_| node.attribute::<i64>(name).map(Arg::from))
            .or_else(|_| node.attribute::<&str>(name).map(Arg::from))
            .or_else(|_| node.attribute::<&[i64]>(name).map(|list| list.to_vec().into()));
        let value = value.map_err(|_| {
            error!(Unsupported, "attribute `{name}` is not a number, a string or a list of integers")
        })?;
        args = args.with(name.clone(), value);
    }
    node.set_outputs(&step.args(args).add_with_outputs(node.output_count())?)
}
