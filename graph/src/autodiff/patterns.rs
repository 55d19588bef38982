//! Putting one op in place of each spelled-out attention, layer norm and the like, before a gradient is taken. The
//! gradient is then one op too. Afterwards it would read the pattern's inner values, and so keep it from being found.

use ndgraph_shape::Result;
use rustc_hash::FxHashSet;

use crate::{definition::Graph, options::CompileOptions, transform};

/// Each pattern has one of these.
const SIGNS: &[&str] = &["softmax", "sqrt", "erf", "tanh", "batchnorm"];
/// What the patterns become.
const FUSED: &[&str] = &["fused_attention", "layer_norm", "gelu"];

impl Graph {
    /// A graph with the same inputs, variables and outputs, though the last may have other names.
    pub(crate) fn with_patterns_fused(&self, options: &CompileOptions) -> Result<Self> {
        let mut linker = self.link(&options.registry)?;
        linker.finish(self)?;
        transform::run_for_gradient(&mut linker.ir, options)?;
        let mut fused =
            Self { functions: self.functions.clone(), inputs: self.inputs.clone(), ..linker.ir.export() };
        // No instruction reads an input's default, so the transforms have dropped those.
        let present = FxHashSet::from_iter(fused.constants.iter().map(|entry| entry.0.clone()));
        let defaults = FxHashSet::from_iter(self.inputs.iter().filter_map(|input| input.default.as_ref()));
        let missing =
            self.constants.iter().filter(|entry| defaults.contains(&entry.0) && !present.contains(&entry.0));
        fused.constants.extend(missing.cloned());
        Ok(fused)
    }

    /// This graph with the patterns before `of` fused, if it has any. Every value still has its name and its node.
    pub(super) fn fused_for(&self, of: &str, wrt: &[&str], options: &CompileOptions) -> Result<Option<Self>> {
        let count = |graph: &Self, ops: &[&str]| {
            graph.nodes.iter().filter(|node| ops.contains(&node.op.as_str())).count()
        };
        let (wrt, computed) = (FxHashSet::from_iter(wrt.iter().copied()), names_written(self));
        let is_default = |name: &str| self.inputs.iter().any(|input| input.default.as_deref() == Some(name));
        // A transform may take in or go around a value that a node computes, and its gradient would be lost.
        let are_given = wrt.iter().all(|name| !computed.contains(name) && !is_default(name));
        if count(self, SIGNS) == 0 || !computed.contains(of) || !are_given {
            return Ok(None);
        }
        // As variables, constants are not folded.
        let mut shielded =
            Self { outputs: vec![of.into()], updates: Vec::new(), carries: Vec::new(), ..self.clone() };
        shielded.variables.extend(shielded.constants.extract_if(.., |entry| wrt.contains(entry.0.as_str())));
        let fused = shielded.with_patterns_fused(options)?;
        let has_changed = count(&fused, FUSED) > count(self, FUSED)
            || count(&fused, &["batchnorm"]) < count(self, &["batchnorm"]);

        let mut names = names_written(&fused);
        names.extend(fused.constants.iter().map(|entry| entry.0.as_str()));
        let (mut nodes, mut constants) = (fused.nodes.clone(), fused.constants.clone());
        let is_lost = |name: &String| !names.contains(name.as_str());
        nodes.extend(self.nodes.iter().filter(|node| node.outputs.iter().any(is_lost)).map(|node| {
            let mut node = node.clone();
            // Some of its outputs may live on as constants.
            node.outputs.iter_mut().filter(|name| !is_lost(name)).for_each(|name| name.push_str("%unfused"));
            node
        }));
        constants.extend(self.constants.iter().filter(|entry| is_lost(&entry.0)).cloned());
        Ok(has_changed.then(|| Self { nodes, constants, ..self.clone() }))
    }
}

fn names_written(graph: &Graph) -> FxHashSet<&str> {
    graph.nodes.iter().flat_map(|node| &node.outputs).map(String::as_str).collect()
}
