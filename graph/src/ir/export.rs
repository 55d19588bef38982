//! From the IR to a graph as it is written, in which every value has a name.

use rustc_hash::FxHashSet;

use super::{Ir, Region, Value};
use crate::definition::{Graph, GraphInput, Node, Subgraph};

impl Ir {
    /// The graph, less the constants that nothing reads or keeps.
    pub(crate) fn export(&self) -> Graph {
        let public = self.values.iter().filter(|data| data.is_public).filter_map(|data| data.name.as_deref());
        let mut writer = Exporter {
            ir: self,
            taken: public.map(String::from).collect(),
            names: vec![None; self.value_count()],
        };
        let input = |(input, _, default): &(GraphInput, _, Option<Value>)| GraphInput {
            default: default.map(|value| writer.name(value)),
            ..input.clone()
        };
        let inputs = self.inputs.iter().map(input).collect();
        let Subgraph { nodes, mut outputs, .. } = writer.subgraph(&self.region);
        let next = outputs.split_off(outputs.len() - self.updated.len());
        let updates = self.updated.iter().map(|&variable| writer.name(variable)).zip(next).collect();
        let variables =
            self.variables.iter().map(|(value, initial)| (writer.name(*value), initial.clone())).collect();
        self.kept.iter().for_each(|&value| _ = writer.name(value));
        let named = writer.names.into_iter().enumerate();
        let constants =
            named.filter_map(|(index, name)| Some((name?, self.constant_of(Value::at(index))?.clone())));
        Graph { inputs, constants: constants.collect(), variables, nodes, outputs, updates, ..Graph::new() }
    }
}

struct Exporter<'a> {
    ir: &'a Ir,
    taken: FxHashSet<String>,
    /// Indexed by value: its name, once it has been written.
    names: Vec<Option<String>>,
}

impl Exporter<'_> {
    /// The value's public name, or else its suggested one if that is free, or else one with a number.
    fn name(&mut self, value: Value) -> String {
        let choose = || {
            let own = self.ir.name(value);
            if let Some(name) = own.filter(|&name| self.ir.is_public(value) || self.taken.insert(name.into()))
            {
                return name.into();
            }
            let mut name = format!("{}%{}", own.unwrap_or_default(), value.index());
            while !self.taken.insert(name.clone()) {
                name.push('\'');
            }
            name
        };
        self.names[value.index()].get_or_insert_with(choose).clone()
    }

    fn all(&mut self, values: &[Value]) -> Vec<String> {
        values.iter().map(|&value| self.name(value)).collect()
    }

    fn subgraph(&mut self, region: &Region) -> Subgraph {
        let (ir, inputs, mut nodes) = (self.ir, self.all(&region.inputs), Vec::new());
        for instruction in region.instructions.iter().map(|&id| &ir[id]).filter(|one| !one.outputs.is_empty())
        {
            let (outputs, names) = (self.all(&instruction.outputs), instruction.op.subgraph_names().iter());
            nodes.push(Node {
                name: Some(&instruction.origin.name).filter(|&name| *name != outputs[0]).cloned(),
                op: instruction.op.name().into(),
                inputs: instruction.inputs.iter().map(|&input| Some(self.name(input?))).collect(),
                outputs,
                args: instruction.args.clone(),
                subgraphs: names
                    .zip(&instruction.regions)
                    .map(|(&name, region)| (name.into(), self.subgraph(region)))
                    .collect(),
            });
        }
        Subgraph { inputs, nodes, outputs: self.all(&region.outputs) }
    }
}
